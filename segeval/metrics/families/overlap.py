"""Metrics that count voxels: overlap, background, volume, and the confusion between labels."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from segeval.core.region import Region, valued_runs
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.families import DIRECT_MEASUREMENT
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, amount, describes, in_words, metric
from segeval.options.settings import Settings

BACKGROUND = "0"
_STANDARD_LOAD = 0.001  # the proportion of lesion voxels at which normalised Dice equals Dice
_VOLUME_ERROR = "Volume error was the predicted minus the reference volume."


@describes("overlap")
def _sentences(_: Settings, formulas: list[str]) -> Iterator[str]:
    if formulas:
        yield f"From counts of true-positive, false-positive and false-negative voxels, {in_words(formulas)}."


@metric(
    family="overlap",
    better=Better.HIGHER,
    when_missed=Missed.ZERO,
    title="Dice",
    headline=True,
    method="Dice = 2TP/(2TP+FP+FN)",
    citation="MedPy, dc",
)
def dice(pair: MaskPair) -> float:
    """2 TP / (2 TP + FP + FN), over voxels."""
    return 2 * pair.shared_voxels / (pair.ref.voxels + pair.pred.voxels)


@metric(
    family="overlap",
    better=Better.HIGHER,
    when_missed=Missed.ZERO,
    title="IoU",
    method="IoU = TP/(TP+FP+FN)",
    citation="MedPy, jc",
)
def iou(pair: MaskPair) -> float:
    """TP / (TP + FP + FN): intersection over union, the Jaccard index."""
    return pair.shared_voxels / (pair.ref.voxels + pair.pred.voxels - pair.shared_voxels)


@metric(
    family="overlap",
    better=Better.HIGHER,
    when_missed=Missed.EMPTY,
    title="Precision",
    headline=True,
    method="precision = TP/(TP+FP)",
    citation="MedPy, precision",
)
def precision(pair: MaskPair) -> float:
    """TP / (TP + FP): the proportion of predicted voxels that are right."""
    return pair.shared_voxels / pair.pred.voxels


@metric(
    family="overlap",
    better=Better.HIGHER,
    when_missed=Missed.ZERO,
    title="Recall",
    headline=True,
    method="recall = TP/(TP+FN)",
    citation="MedPy, recall",
)
def recall(pair: MaskPair) -> float:
    """TP / (TP + FN): the proportion of reference voxels that were found."""
    return pair.shared_voxels / pair.ref.voxels


@amount(family="overlap", unit="voxels", better=Better.HIGHER, title="Agreed voxels", citation=DIRECT_MEASUREMENT)
def tp(pair: MaskPair) -> int:
    """Voxels in both masks."""
    return pair.shared_voxels


@amount(family="overlap", unit="voxels", better=Better.LOWER, title="Extra voxels", citation=DIRECT_MEASUREMENT)
def fp(pair: MaskPair) -> int:
    """Voxels in the prediction only."""
    return pair.pred.voxels - pair.shared_voxels


@amount(family="overlap", unit="voxels", better=Better.LOWER, title="Missed voxels", citation=DIRECT_MEASUREMENT)
def fn(pair: MaskPair) -> int:
    """Voxels in the reference only."""
    return pair.ref.voxels - pair.shared_voxels


@metric(
    family="background",
    better=Better.HIGHER,
    when_missed=Missed.MEASURED,
    lesion_free=True,
    title="Specificity",
    citation="MedPy, specificity",
)
def specificity(pair: MaskPair) -> float | None:
    """TN / (TN + FP), over voxels. It rises with the field of view."""
    negatives = pair.true_negatives + fp(pair)
    return pair.true_negatives / negatives if negatives and not pair.grid.is_crop else None


@metric(
    family="background",
    better=Better.HIGHER,
    when_missed=Missed.MEASURED,
    title="Normalised Dice",
    citation="Shifts, dice_norm_metric",
)
def normalised_dice(pair: MaskPair) -> float | None:
    """2 TP / (2 TP + k FP + FN), with k = 999 (TP + FN) / (TN + FP): Dice as if lesions filled 0.1% of the image."""
    if pair.grid.is_crop:
        return None
    scale = (1 / _STANDARD_LOAD - 1) * pair.ref.voxels / max(pair.true_negatives + fp(pair), 1)
    return 2 * tp(pair) / (2 * tp(pair) + scale * fp(pair) + fn(pair))


@amount(family="volume", unit="mL", better=Better.NEITHER, title="Reference, mL", citation=DIRECT_MEASUREMENT)
def ref_volume_ml(pair: MaskPair) -> float:
    """The reference's volume."""
    return pair.ref.voxels * pair.grid.voxel_ml


@amount(family="volume", unit="mL", better=Better.NEITHER, title="Predicted, mL", citation=DIRECT_MEASUREMENT)
def pred_volume_ml(pair: MaskPair) -> float:
    """The prediction's volume on the reference grid."""
    return pair.pred.voxels * pair.grid.voxel_ml


@amount(
    family="volume",
    unit="mL",
    better=Better.NEITHER,
    title="Predicted on its own grid, mL",
    citation=DIRECT_MEASUREMENT,
)
def pred_native_ml(pair: MaskPair) -> float:
    """The whole prediction's volume on its own grid."""
    return pair.masks.pred_native_ml


@amount(
    family="volume",
    unit="mL",
    better=Better.NEAR_ZERO,
    title="Volume error, mL",
    mean_title="Volume bias, mL",
    headline=True,
    method=_VOLUME_ERROR,
    citation=DIRECT_MEASUREMENT,
)
def volume_error_ml(pair: MaskPair) -> float:
    """Predicted minus reference volume. Its mean is the bias."""
    return (pair.pred.voxels - pair.ref.voxels) * pair.grid.voxel_ml


@metric(
    family="volume",
    unit="%",
    better=Better.NEAR_ZERO,
    when_missed=Missed.MEASURED,
    range=(-100, math.inf),
    title="Volume error, %",
    mean_title="Volume bias, %",
    headline=True,
    method=_VOLUME_ERROR,
    citation="MetricsReloaded, rel_vol_error",
)
def volume_error_pct(pair: MaskPair) -> float:
    """Predicted minus reference volume, as a percentage of the reference."""
    return 100 * (pair.pred.voxels - pair.ref.voxels) / pair.ref.voxels


@amount(
    family="volume",
    unit="mL",
    better=Better.LOWER,
    title="Absolute volume error, mL",
    mean_title="Abs. volume error, mL",
    headline=True,
    method=_VOLUME_ERROR,
    citation="ISLES 2022, compute_absolute_volume_difference",
)
def abs_volume_error_ml(pair: MaskPair) -> float:
    """The volume error without its sign."""
    return abs(volume_error_ml(pair))


@metric(
    family="volume",
    unit="%",
    better=Better.LOWER,
    when_missed=Missed.MEASURED,
    method=_VOLUME_ERROR,
    title="Abs. volume error, %",
    citation="MetricsReloaded, vol_diff (as a percentage)",
)
def abs_volume_error_pct(pair: MaskPair) -> float:
    """The percentage volume error without its sign."""
    return abs(volume_error_pct(pair))


def case_confusion(case: AlignedCase) -> dict[str, Any]:
    """Which labels were taken for which.

    Each cell has the reference's label, the prediction's, and the voxels with both. Labels may overlap.
    """
    labels = [case.select(label) for label in case.labels]
    refs, preds = [label.ref for label in labels], [label.pred for label in labels]
    any_ref, any_pred = Region.union(refs), Region.union(preds)
    names = [BACKGROUND, *(label.name for label in labels)]
    refs, preds = [any_pred - any_ref, *refs], [any_ref - any_pred, *preds]
    ref, pred = valued_runs(enumerate(refs)), valued_runs(enumerate(preds))
    # Only the runs that are searched must be free of overlap.
    layers = [pred.select(pred.values == number) for number in range(len(names))] if pred.has_overlap else [pred]
    grid = case.ref.grid
    neither = case.area.image_voxels - (any_ref | any_pred).clipped(grid.box).voxels
    cells = [[BACKGROUND, BACKGROUND, neither]] if neither else []
    for layer in layers:
        here, there, shared = ref.overlaps(layer)
        codes, which = np.unique(ref.values[here] * len(names) + layer.values[there], return_inverse=True)
        for code, voxels in zip(codes.tolist(), np.bincount(which, shared.lengths).tolist(), strict=True):
            cells.append([names[code // len(names)], names[code % len(names)], int(voxels)])
    sizes = {name: region.voxels for name, region in zip(names, refs, strict=True)}
    sizes[BACKGROUND] += neither
    return {"cells": cells, "ref_voxels": sizes, "voxel_ml": grid.voxel_ml if grid.physical else None}
