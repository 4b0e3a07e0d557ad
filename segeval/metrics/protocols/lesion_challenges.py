"""Stroke lesions, white-matter hyperintensities and tumours in PET."""

import math
from dataclasses import replace

from segeval.core.morphology import axes_within, boundary
from segeval.core.region import Region
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.families import lesion
from segeval.metrics.families.overlap import abs_volume_error_ml, abs_volume_error_pct, dice
from segeval.metrics.families.surface import slice_axis
from segeval.metrics.lesions import Lesions, greedy_matches
from segeval.metrics.pair import MaskPair
from segeval.metrics.protocols import Misfit, Protocol, Values, check_values, foreground, own_pair
from segeval.metrics.registry import Better
from segeval.metrics.surfaces import voxel_distances

WMH_OTHER_PATHOLOGY = "2"
_NO_CREDIT = {"dice": 0, "lesion_f1": 0}


def isles2022(case: AlignedCase, label: Label) -> Values:
    pair = own_pair(case.select(label))
    return _stroke(pair, pair.lesions) | {"abs_volume_error_ml": abs_volume_error_ml(pair)}


def isles2024(case: AlignedCase, label: Label) -> Values:
    pair = own_pair(case.select(label))
    lesions = Lesions(pair.lesions.ref, pair.lesions.pred, greedy_matches(0.2))
    return _stroke(pair, lesions) | {"abs_volume_error_ml": abs_volume_error_ml(pair)}


def atlas(case: AlignedCase, label: Label) -> Values:
    pair = own_pair(case.select(label), connectivity=6)
    return _stroke(pair, pair.lesions) | {"abs_volume_error_voxels": abs(pair.pred.voxels - pair.ref.voxels)}


def _stroke(pair: MaskPair, lesions: Lesions) -> Values:
    is_blank = not (pair.ref or pair.pred)
    return {
        "dice": 1.0 if is_blank else dice(pair),
        "lesion_f1": 1.0 if is_blank else lesions.f1,
        "abs_lesion_count_error": abs(len(lesions.pred_voxels) - len(lesions.ref_voxels)),
    }


def autopet(case: AlignedCase, label: Label) -> Values:
    pair = own_pair(case.select(label), connectivity=18)
    return {
        "dice": dice(pair) if pair.ref else None,
        "fp_lesion_ml": lesion.fp_lesion_ml(pair),
        "fn_lesion_ml": lesion.fn_lesion_ml(pair) if pair.ref else None,
    }


def wmh_labels(case: AlignedCase) -> list[Label]:
    if not case.plan.binary:
        remedy = "Name the lesions' values with --label, as in --label wmh=255"
        check_values(case.ref_names, ("1", WMH_OTHER_PATHOLOGY), remedy)
    (label,) = foreground(case)
    return [replace(label, ref=tuple(name for name in label.ref if name != WMH_OTHER_PATHOLOGY))]


def wmh2017(case: AlignedCase, label: Label) -> Values:
    pair = _wmh_pair(case, label)
    lesions = pair.lesions
    found, false, missed = lesions.counts
    recall = found / (found + missed) if pair.ref else 1.0
    precision = 1 - false / len(lesions.pred_voxels) if pair.pred else 1.0
    return {
        "dice": dice(pair) if pair.ref or pair.pred else None,
        "hd95_mm": _wmh_hd95_mm(pair),
        "abs_volume_error_pct": abs_volume_error_pct(pair) if pair.ref else None,
        "abs_log_volume_ratio": abs(math.log(pair.pred.voxels / pair.ref.voxels)) if pair.ref and pair.pred else None,
        "lesion_recall": recall,
        "lesion_f1": 2 * precision * recall / (precision + recall) if precision + recall else 0.0,
    }


def _wmh_pair(case: AlignedCase, label: Label) -> MaskPair:
    """The masks without the other pathology. The challenge's ranges of values include their ends."""
    masks = case.select(label)
    ref, pred = masks.ref, masks.pred
    others = [name for name in case.ref_names if name == WMH_OTHER_PATHOLOGY and name not in label.ref]
    other = Region.union(case.ref.structures[name] for name in others)
    if (field := masks.ref_field) is not None and (threshold := case.ref.threshold) is not None and threshold < 1.5:
        if (field.values > 2.5).any():
            remedy = "Name the lesions' values with --label, as in --label wmh=255, and remove --ref-threshold"
            raise Misfit("it accepts only reference values up to 2.5, but the masks hold higher ones", remedy)
        if threshold == 0.5:
            ref = masks.area.of(Region.from_array(field.values >= 0.5, field.low))
        ref -= Region.from_array(field.values > 1.5, field.low)
        other = Region.from_array(field.values >= 1.5, field.low)
    if (field := masks.pred_field) is not None and case.pred.threshold == 0.5:
        pred = masks.area.of(Region.from_array(field.values >= 0.5, field.low))
    return own_pair(replace(masks, ref=ref, pred=pred - other))


def _wmh_hd95_mm(pair: MaskPair) -> float | None:
    """Between contours of 8 neighbours within each slice. As in ITK, the image's edge is no contour."""
    grid = pair.grid
    ref, pred = (
        boundary(mask, 26, axes_within(slice_axis(grid)), image=grid.box.hull(mask.box))
        for mask in (pair.ref, pair.pred)
    )
    return voxel_distances(ref, pred, grid.axes_mm, "voxel").hausdorff(95) if ref and pred else None


PROTOCOLS = [
    Protocol(
        name="isles2022",
        definition="ISLES 2022: 26-connected lesions, detected by any overlap. Two empty masks score 1.",
        score=isles2022,
        ranked={
            "dice": Better.HIGHER,
            "lesion_f1": Better.HIGHER,
            "abs_lesion_count_error": Better.LOWER,
            "abs_volume_error_ml": Better.LOWER,
        },
        worst=_NO_CREDIT,
    ),
    Protocol(
        name="isles2024",
        definition="ISLES 2024: 26-connected lesions, matched greedily at IoU >= 0.2. Two empty masks score 1.",
        score=isles2024,
        ranked={
            "dice": Better.HIGHER,
            "lesion_f1": Better.HIGHER,
            "abs_lesion_count_error": Better.LOWER,
            "abs_volume_error_ml": Better.LOWER,
        },
        worst=_NO_CREDIT,
    ),
    Protocol(
        name="atlas",
        definition="ATLAS v2: 6-connected lesions, detected by any overlap; volumes in voxels. "
        "Two empty masks score 1.",
        score=atlas,
        ranked={
            "dice": Better.HIGHER,
            "lesion_f1": Better.HIGHER,
            "abs_lesion_count_error": Better.LOWER,
            "abs_volume_error_voxels": Better.LOWER,
        },
        worst=_NO_CREDIT,
    ),
    Protocol(
        name="wmh2017",
        definition="WMH 2017: reference value 2 is erased from the prediction; HD95 between in-slice contours, "
        "undefined for an empty mask; lesion F1 from the proportions of each mask's 26-connected lesions that touch "
        "the other.",
        score=wmh2017,
        ranked={
            "dice": Better.HIGHER,
            "hd95_mm": Better.LOWER,
            "abs_log_volume_ratio": Better.LOWER,
            "lesion_recall": Better.HIGHER,
            "lesion_f1": Better.HIGHER,
        },
        own_labels=wmh_labels,
        ref_only_labels=(WMH_OTHER_PATHOLOGY,),
        worst=_NO_CREDIT,
    ),
    Protocol(
        name="autopet",
        definition="autoPET III: 18-connected lesions, cleared by any overlap. Lesion-free images count only for the "
        "false-positive volume.",
        score=autopet,
        ranked={"dice": Better.HIGHER, "fp_lesion_ml": Better.LOWER, "fn_lesion_ml": Better.LOWER},
        rank_weights={"dice": 2},
    ),
]
