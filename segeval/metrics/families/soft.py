import numpy as np

from segeval.metrics.declare import Better, Missed, metric
from segeval.metrics.pair import MaskPair
from segeval.metrics.probabilities import probabilities


@metric(family="soft", better=Better.HIGHER, when_missed=Missed.MEASURED)
def soft_dice(pair: MaskPair) -> float | None:
    """2 sum(gp) / (sum(g) + sum(p)), for the probabilities p and the reference g, which may be fractional."""
    soft = probabilities(pair.masks)
    total = float(soft.truth.sum()) + soft.total
    return 2 * soft.shared / total if soft.in_range and total else None


@metric(family="soft", better=Better.HIGHER, when_missed=Missed.MEASURED)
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


@metric(family="soft", better=Better.LOWER, when_missed=Missed.MEASURED, lesion_free=True)
def brier(pair: MaskPair) -> float | None:
    """Brier score: the mean of (p - g)^2 over the reference's field of view, or over --roi. More background
    lowers it."""
    soft = probabilities(pair.masks)
    return soft.squared_error / soft.voxels if soft.in_range and soft.voxels else None


@metric(family="soft", better=Better.LOWER, when_missed=Missed.MEASURED, lesion_free=True)
def calibration_error(pair: MaskPair) -> float | None:
    """Expected calibration error: |mean p - mean g| in ten equal bins of p, weighted by their voxels, over the
    same region as brier."""
    soft = probabilities(pair.masks)
    if not (soft.in_range and soft.voxels):
        return None
    return float(np.abs(soft.calibration.predicted - soft.calibration.observed).sum()) / soft.voxels
