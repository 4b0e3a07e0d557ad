"""Metrics that weigh each voxel, by its probability or by its distance from the boundary."""

import math

import numpy as np

from segeval.core import keys
from segeval.core.grid import Box
from segeval.metrics.families import OWN_DEFINITION
from segeval.metrics.nearest import depths_mm, gaps_mm
from segeval.metrics.pair import MaskPair
from segeval.metrics.probabilities import probabilities
from segeval.metrics.registry import Better, Kind, Missed, metric


@metric(
    family="soft",
    better=Better.HIGHER,
    when_missed=Missed.MEASURED,
    title="Soft Dice",
    headline=True,
    citation="boundary-loss, DiceLoss (which is 1 minus this)",
)
def soft_dice(pair: MaskPair) -> float | None:
    """2 sum(gp) / (sum(g) + sum(p)), for the probabilities p and the reference g, which may be fractional."""
    soft = probabilities(pair.masks)
    total = float(soft.truth.sum()) + soft.total
    return 2 * soft.shared / total if soft.in_range and total else None


@metric(
    family="soft",
    better=Better.HIGHER,
    when_missed=Missed.MEASURED,
    title="Continuous Dice",
    citation="Shamir et al., Continuous Dice Coefficient",
)
def continuous_dice(pair: MaskPair) -> float | None:
    """2 sum(gp) / (c sum(g) + sum(p)), with c the g-weighted mean of p where both are above 0. It ignores the
    scale of p, so read it with soft_dice."""
    soft = probabilities(pair.masks)
    if not soft.in_range:
        return None
    if soft.shared <= 0:
        return 0.0
    scale = soft.shared / float(soft.truth[soft.on_support > 0].sum())
    return 2 * soft.shared / (scale * float(soft.truth.sum()) + soft.total)


@metric(
    family="soft",
    better=Better.LOWER,
    when_missed=Missed.MEASURED,
    lesion_free=True,
    kind=Kind.AMOUNT,
    title="Brier score",
    citation="MetricsReloaded, brier_score (which is twice this)",
)
def brier(pair: MaskPair) -> float | None:
    """Brier score: the mean of (p - g)^2 over the reference's field of view, or over --roi. More background
    lowers it."""
    soft = probabilities(pair.masks)
    return soft.squared_error / soft.voxels if soft.in_range and soft.voxels else None


@metric(
    family="soft",
    better=Better.LOWER,
    when_missed=Missed.MEASURED,
    lesion_free=True,
    kind=Kind.AMOUNT,
    title="Calibration error",
    citation="MetricsReloaded, expectation_calibration_error",
)
def calibration_error(pair: MaskPair) -> float | None:
    """Expected calibration error: |mean p - mean g| in ten equal bins of p, weighted by their voxels, over the
    same region as brier."""
    soft = probabilities(pair.masks)
    if not (soft.in_range and soft.voxels):
        return None
    return float(np.abs(soft.calibration.predicted - soft.calibration.observed).sum()) / soft.voxels


@metric(
    family="boundary",
    unit="mm",
    better=Better.LOWER,
    when_missed=Missed.MEASURED,
    range=(-math.inf, math.inf),
    title="Boundary loss",
    citation="boundary-loss, BoundaryLoss",
)
def boundary_loss(pair: MaskPair) -> float | None:
    """The predicted voxels' signed distances from the reference, negative inside it, summed and divided by the
    image's voxels. Probabilities weigh the distances, where there are any. It is negative for a perfect mask, and
    depends on the field of view."""
    grid = pair.grid
    if grid.is_crop or pair.ref.voxels == grid.box.size:
        return None
    if pair.masks.pred_field is not None and (soft := probabilities(pair.masks)).in_range:
        outer, inner = soft.possible - pair.ref, soft.possible & pair.ref
        outside_mm = gaps_mm(outer, pair.ref, grid.axes_mm) @ soft.at(outer)
        inside_mm = depths_mm(inner, pair.ref, grid.axes_mm, grid.box) @ soft.at(inner)
        return float(outside_mm - inside_mm) / pair.masks.area.image_voxels
    inside = depths_mm(pair.ref & pair.pred, pair.ref, grid.axes_mm, grid.box)
    return (pair.false_voxel_gaps_mm - float(inside.sum())) / pair.masks.area.image_voxels


@metric(
    family="boundary",
    unit="mm x mL",
    better=Better.LOWER,
    when_missed=Missed.MEASURED,
    needs_mm=True,
    title="Boundary error",
    citation=OWN_DEFINITION,
)
def boundary_error(pair: MaskPair) -> float:
    """Each wrong voxel's volume times its distance from the nearest voxel of the class that it was given, summed.
    It is 0 only for a perfect mask, and padding does not change it."""
    missed = depths_mm(pair.ref - pair.pred, pair.ref, pair.grid.axes_mm, _surroundings(pair))
    return (pair.false_voxel_gaps_mm + float(missed.sum())) * pair.grid.voxel_ml


def _surroundings(pair: MaskPair) -> Box:
    """Beyond the image lies background, but a flat image has none above or below it."""
    shape = pair.grid.shape
    is_flat = pair.masks.flat_axis is not None and max(shape) > 1
    return pair.grid.box.grown(tuple(0 if is_flat and size == 1 else keys.BIAS for size in shape))
