"""The default evaluations of panoptica and nnU-Net."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from segeval.core.grid import Floats
from segeval.core.mask import Mask
from segeval.core.morphology import components
from segeval.core.region import EMPTY, Region, Runs, regions_by_value, valued_runs
from segeval.labels.names import is_number
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase, AlignedLabel
from segeval.metrics.families.overlap import dice, fn, fp, iou, tp
from segeval.metrics.lesions import Lesions, greedy_matches
from segeval.metrics.pair import MaskPair
from segeval.metrics.protocols import ABSENT, Misfit, Protocol, ProtocolResults, Values, detection_counts, own_pair
from segeval.metrics.registry import Better
from segeval.metrics.surfaces import SurfaceDistances, Surfaces
from segeval.options.settings import Settings
from segeval.table import Table

_PANOPTICA_SCORES = ("dice", "lesion_f1", "sq", "pq", "sq_dsc", "pq_dsc")
_FOREGROUND_MEAN = "foreground_mean"
_NNUNET_NAMES = {"dice": "Dice", "iou": "IoU", "ref_voxels": "n_ref", "pred_voxels": "n_pred"}


def panoptica(case: AlignedCase, label: Label) -> Values:
    masks = case.select(label)
    lesions = Lesions(*_instances(case, label, masks), greedy_matches(0.5))
    refs, preds = lesions.link_ref[lesions.matches], lesions.link_pred[lesions.matches]
    ious = lesions.link_iou[lesions.matches]
    dices = 2 * ious / (1 + ious)
    surfaces = Surfaces(masks.grid.axes_mm, masks.flat_axis, "voxel-pooled")
    masd = np.array(list(surfaces.by_lesion(lesions.ref, lesions.pred, refs, preds, SurfaceDistances.masd).values()))
    scores = dict.fromkeys(_PANOPTICA_SCORES)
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
    if case.options.labels.instances:
        lesions = MaskPair(masks, Settings()).lesions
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
        raise Misfit(
            "it requires one label at each voxel, but segments overlap",
            "Pass --binary, or one --label for each segment",
        )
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


def _foreground_means(summary: Table) -> Iterator[dict[str, Any]]:
    """The plain mean of the labels' means. As in nnU-Net, one undefined mean leaves it undefined."""
    for metric, rows in summary.group_by("metric").items():
        means = rows["value"]
        yield {"label": _FOREGROUND_MEAN, "metric": metric, "value": None if None in means else sum(means) / len(means)}


def _nnunet_keys(results: ProtocolResults) -> dict[str, str]:
    """nnU-Net reads each key back as a value, "3", or as a region, "(1, 2)". Only a segment keeps its name."""
    defined = results.settings.labels.defined
    values = {
        label.name: tuple(dict.fromkeys(int(value) for value in label.ref if is_number(value)))
        for label in results.settings.labels.named
    }
    has_regions = any(len(members) > 1 for members in values.values())
    keys = {label: label for label in results.labels}
    for label, members in values.items():
        if members:
            is_region = has_regions and (len(members) > 1 or not isinstance(defined.get(label), int))
            keys[label] = str(members if is_region else members[0])
    # Labels may differ only in the prediction's values.
    return keys if len(set(keys.values())) == len(keys) else {label: label for label in results.labels}


def _nnunet_summary(results: ProtocolResults) -> dict[str, Any]:
    """summary.json as nnU-Net writes it, with NaN for an undefined value."""
    targets = _nnunet_keys(results)
    by_case: dict[str | None, dict[str, Values]] = defaultdict(lambda: defaultdict(dict))  # the means under None
    for row in (*results.cases.rows(), *results.summary.rows()):
        name = _NNUNET_NAMES.get(row["metric"], row["metric"].upper())
        target = targets.get(row["label"], _FOREGROUND_MEAN)
        by_case[row.get("case")][target][name] = math.nan if row["value"] is None else row["value"]
    per_case = [
        {"metrics": by_case[case], "prediction_file": paths.get("pred"), "reference_file": paths.get("ref")}
        for case, paths in results.paths.items()
        if case in by_case
    ]
    means = by_case[None]
    return {_FOREGROUND_MEAN: means.pop(_FOREGROUND_MEAN, {}), "mean": means, "metric_per_case": per_case}


PROTOCOLS = [
    Protocol(
        name="panoptica",
        definition="panoptica's defaults: components of each value, matched greedily at IoU >= 0.5; lesion_f1 is its "
        "RQ. Two empty masks are left out.",
        score=panoptica,
        ranked={"pq": Better.HIGHER},
        worst=dict.fromkeys(_PANOPTICA_SCORES, 0),
    ),
    Protocol(
        name="nnunet",
        definition="nnU-Net v2: voxel overlap for each label or region. Two empty masks are left out, while a "
        "lesion-free image with any prediction counts as 0.",
        score=nnunet,
        ranked={"dice": Better.HIGHER},
        own_labels=nnunet_labels,
        worst={"dice": 0, "iou": 0},
        further_rows=_foreground_means,
        files={"summary.json": _nnunet_summary},
    ),
]
