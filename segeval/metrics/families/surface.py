from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, metric


@metric(family="surface", unit="mm", better=Better.LOWER, when_missed=Missed.DIAGONAL)
def hd_mm(pair: MaskPair) -> float:
    """Hausdorff distance: the largest distance from either surface to the other."""
    return pair.surface_distances.hausdorff()


@metric(family="surface", unit="mm", better=Better.LOWER, when_missed=Missed.DIAGONAL)
def hd95_mm(pair: MaskPair) -> float:
    """The larger of the two directed, area-weighted 95th percentiles of surface distance."""
    return pair.surface_distances.hausdorff(95)


@metric(family="surface", unit="mm", better=Better.LOWER, when_missed=Missed.DIAGONAL)
def assd_mm(pair: MaskPair) -> float:
    """Average symmetric surface distance: the area-weighted mean over both surfaces together."""
    return pair.surface_distances.assd()


@metric(family="surface", unit="mm", better=Better.LOWER, when_missed=Missed.DIAGONAL)
def masd_mm(pair: MaskPair) -> float:
    """Mean average surface distance: the mean of the two directed means."""
    return pair.surface_distances.masd()


@metric(family="surface", better=Better.HIGHER, when_missed=Missed.ZERO, needs_mm=True)
def nsd(pair: MaskPair) -> float:
    """Normalised surface Dice: the share of both surfaces that lies within --tolerance of the other."""
    return pair.surface_distances.nsd(pair.tolerance_mm)
