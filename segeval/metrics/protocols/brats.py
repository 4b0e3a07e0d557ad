"""The lesion-wise scores of BraTS 2023."""

from functools import partial

import numpy as np

from segeval.core.morphology import axes_within, components, dilated
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.families.overlap import dice, recall, ref_volume_ml, specificity
from segeval.metrics.families.surface import hd95_mm
from segeval.metrics.lesions import Lesions
from segeval.metrics.pair import MaskPair
from segeval.metrics.protocols import Misfit, Protocol, Values, check_values, detection_counts, own_pair
from segeval.metrics.registry import CROP_MISS_DISTANCE_MM as PENALTY_MM
from segeval.metrics.registry import Better

_REGIONS = {"WT": ("1", "2", "3"), "TC": ("1", "3"), "ET": ("3",)}


def _task(*, name: str, dilations: int, least_mm3: float) -> Protocol:
    return Protocol(
        name=name,
        definition=f"BraTS 2023 {name[-3:].upper()}: reference lesions grouped by a {dilations}-voxel dilation and "
        f"counted above {least_mm3:g} mm3. A miss or a false positive scores Dice 0 and HD95 374 mm; two empty masks, "
        "1 and 0.",
        score=partial(_score, dilations=dilations, least_mm3=least_mm3),
        own_labels=_regions,
        ranked={"lesion_dice": Better.HIGHER, "lesion_hd95_mm": Better.LOWER},
        worst={"recall": 0, "dice": 0, "hd95_mm": PENALTY_MM, "lesion_dice": 0, "lesion_hd95_mm": PENALTY_MM},
    )


def _regions(case: AlignedCase) -> list[Label]:
    if case.plan.binary:
        return case.labels
    ref, pred = case.ref_names, list(case.pred.structures)
    remedy = "Name the regions with --label. For BraTS 2020, use --label WT=1,2,4 --label TC=1,4 --label ET=4"
    check_values([*ref, *pred], _REGIONS["WT"], remedy)
    return [
        Label(name, tuple(value for value in values if value in ref), tuple(value for value in values if value in pred))
        for name, values in _REGIONS.items()
    ]


def _score(case: AlignedCase, label: Label, *, dilations: int, least_mm3: float) -> Values:
    pair = own_pair(case.select(label))
    if not pair.grid.physical:
        raise Misfit("it requires volumes, but a 2D image has no pixel size", "Pass --spacing")
    is_blank = not (pair.ref or pair.pred)
    return _lesion_wise(pair, dilations, least_mm3) | {
        "dice": 1.0 if is_blank else dice(pair),
        "hd95_mm": hd95_mm(pair) if pair.ref and pair.pred else 0.0 if is_blank else PENALTY_MM,
        "recall": recall(pair) if pair.ref else float(is_blank),
        "specificity": specificity(pair),
        "ref_volume_ml": ref_volume_ml(pair),
    }


def _lesion_wise(pair: MaskPair, dilations: int, least_mm3: float) -> Values:
    grown = pair.ref
    for _ in range(dilations):
        grown = dilated(grown, 18, axes_within(pair.masks.flat_axis))
    footprints, pred = components(grown), components(pair.pred)
    near, lesions = Lesions(footprints, pred), Lesions(footprints.within(pair.ref), pred)
    # The slack keeps rounding from lifting a lesion of exactly the limit above it.
    kept = lesions.ref_voxels * pair.grid.voxel_ml * 1000 > least_mm3 * (1 + 1e-6)
    links = kept[near.link_ref]
    hd95s_mm = pair.surfaces.by_lesion(
        lesions.ref, pred, near.link_ref[links], near.link_pred[links], lambda lesion: lesion.hausdorff(95)
    )
    found, false, missed = len(hd95s_mm), near.counts[1], int(np.count_nonzero(kept)) - len(hd95s_mm)
    dice_sum = float(
        (2 * lesions.sum_by_ref(lesions.link_voxels) / (lesions.ref_voxels + near.matched_voxels))[kept].sum()
    )
    hd95_sum = sum(hd95s_mm.values()) + PENALTY_MM * (false + missed)
    count = found + false + missed
    return {
        "lesion_dice": dice_sum / count if count else 1.0,
        "lesion_hd95_mm": hd95_sum / count if count else 0.0,
        **detection_counts((found, false, missed)),
    }


PROTOCOLS = [
    _task(name="brats2023-gli", dilations=3, least_mm3=50),
    _task(name="brats2023-ssa", dilations=3, least_mm3=50),
    _task(name="brats2023-ped", dilations=3, least_mm3=50),
    _task(name="brats2023-men", dilations=1, least_mm3=50),
    _task(name="brats2023-met", dilations=1, least_mm3=2),
]
