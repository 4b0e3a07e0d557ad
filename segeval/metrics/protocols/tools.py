"""The default evaluations of panoptica and nnU-Net."""

from collections.abc import Sequence

import numpy as np

from segeval.core.grid import Floats
from segeval.core.mask import Mask
from segeval.core.morphology import components
from segeval.core.region import EMPTY, Region, Runs, regions_by_value, valued_runs
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase, AlignedLabel
from segeval.metrics.families.overlap import dice, fn, fp, iou, tp
from segeval.metrics.lesions import Lesions, greedy_matches
from segeval.metrics.pair import MaskPair
from segeval.metrics.protocols import Misfit, Values, detection_counts, own_pair
from segeval.metrics.surfaces import Surfaces
from segeval.options.settings import MetricOptions

ABSENT = ""  # the label that stands for any that neither mask of a case has


def panoptica(case: AlignedCase, label: Label) -> Values:
    masks = case.select(label)
    lesions = Lesions(*_instances(case, label, masks), greedy_matches(0.5))
    refs, preds = lesions.link_ref[lesions.matches], lesions.link_pred[lesions.matches]
    ious = lesions.link_iou[lesions.matches]
    dices = 2 * ious / (1 + ious)
    surfaces = Surfaces(masks.grid.axes_mm, masks.flat_axis, "voxel-pooled")
    masd = np.array([it.masd() for it in surfaces.by_lesion(lesions.ref, lesions.pred, refs, preds).values()])
    scores = dict.fromkeys(("dice", "lesion_f1", "sq", "pq", "sq_dsc", "pq_dsc"))
    if masks.ref or masks.pred:
        f1, sq, sq_dsc = lesions.f1, _mean(ious) or 0.0, _mean(dices) or 0.0
        scores.update(dice=dice(own_pair(masks)), lesion_f1=f1, sq=sq, pq=sq * f1, sq_dsc=sq_dsc, pq_dsc=sq_dsc * f1)
    return scores | {
        "sq_assd_mm": _mean(masd),
        "sq_rvd": _mean(lesions.pred_voxels[preds] / lesions.ref_voxels[refs] - 1),
        "ref_lesions": len(lesions.ref_voxels),
        "pred_lesions": len(lesions.pred_voxels),
        **detection_counts(lesions.counts),
    }


def _instances(case: AlignedCase, label: Label, masks: AlignedLabel) -> tuple[Runs, Runs]:
    """With --instances, the files' own. Else components, and in 3D those of each value apart."""
    if case.options.instances:
        lesions = MaskPair(masks, MetricOptions()).lesions
        return lesions.ref, lesions.pred
    if masks.flat_axis is not None:
        return components(masks.ref, 6), components(masks.pred, 6)
    if case.plan.binary or max(len(label.ref), len(label.pred)) < 2:
        return components(masks.ref), components(masks.pred)
    ref, pred = _by_value(case.ref, label.ref), case.alignment.runs(_by_value(case.pred, label.pred))
    return _components_of_each(ref, masks.ref), _components_of_each(pred, masks.pred)


def _by_value(mask: Mask, names: Sequence[str]) -> Runs:
    joined = valued_runs(enumerate((mask.structures[name] for name in names), 1))
    if joined.has_overlap:
        raise Misfit("it needs one label at each voxel, but segments overlap", "Pass --binary, or --label for each")
    return joined


def _components_of_each(values: Runs, within: Region) -> Runs:
    parts, count = [EMPTY.numbered(0)], 0
    for part in map(components, regions_by_value(values.within(within)).values()):
        parts.append(Runs(part.starts, part.stops, part.values + count))
        count += int(part.values.max())
    return Runs.joined(parts)


def _mean(values: Floats) -> float | None:
    return float(values.mean()) if len(values) else None


def nnunet_labels(case: AlignedCase) -> list[Label]:
    return case.labels if case.plan.binary else [*case.labels, Label(ABSENT, (), ())]


def nnunet(case: AlignedCase, label: Label) -> Values:
    pair = own_pair(case.select(label))
    is_blank = not (pair.ref or pair.pred)
    return {
        "dice": None if is_blank else dice(pair),
        "iou": None if is_blank else iou(pair),
        "tp": tp(pair),
        "fp": fp(pair),
        "fn": fn(pair),
        "tn": pair.true_negatives,
        "ref_voxels": pair.ref.voxels,
        "pred_voxels": pair.pred.voxels,
    }
