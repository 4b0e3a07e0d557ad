from segeval.metrics.declare import Better, Missed, metric
from segeval.metrics.pair import MaskPair

_FLOAT32_SLACK_MM = 1e-4  # so that a spacing stored as float32 does not decide


@metric(family="surface", unit="mm", better=Better.LOWER, when_missed=Missed.DIAGONAL)
def hd_mm(pair: MaskPair) -> float:
    """Hausdorff distance: the largest distance from either surface to the other."""
    return max(side.maximum() for side in pair.surface_distances)


@metric(family="surface", unit="mm", better=Better.LOWER, when_missed=Missed.DIAGONAL)
def hd95_mm(pair: MaskPair) -> float:
    """The larger of the two directed, area-weighted 95th percentiles of surface distance."""
    return max(side.percentile(95) for side in pair.surface_distances)


@metric(family="surface", unit="mm", better=Better.LOWER, when_missed=Missed.DIAGONAL)
def assd_mm(pair: MaskPair) -> float:
    """Average symmetric surface distance: the area-weighted mean over both surfaces together."""
    there, back = pair.surface_distances
    return (there.integral + back.integral) / (there.total + back.total)


@metric(family="surface", unit="mm", better=Better.LOWER, when_missed=Missed.DIAGONAL)
def masd_mm(pair: MaskPair) -> float:
    """Mean average surface distance: the mean of the two directed means."""
    there, back = pair.surface_distances
    return (there.mean() + back.mean()) / 2


@metric(family="surface", better=Better.HIGHER, when_missed=Missed.ZERO, needs_mm=True)
def nsd(pair: MaskPair) -> float:
    """Normalised surface Dice: the share of both surfaces that lies within --tolerance of the other."""
    there, back = pair.surface_distances
    limit_mm = pair.tolerance_mm + _FLOAT32_SLACK_MM
    return (there.weight_within(limit_mm) + back.weight_within(limit_mm)) / (there.total + back.total)
