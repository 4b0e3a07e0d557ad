"""Distances between the two masks' surfaces."""

from collections.abc import Iterator
from functools import partial

from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, describes, in_words, metric
from segeval.options.settings import Settings


@describes("surface")
def _sentences(settings: Settings, clauses: list[str]) -> Iterator[str]:
    between = "surface elements weighted by their area"
    if settings.surface != "surfel":
        between = f"the centres of voxels with background among their {settings.surface_connectivity} neighbours"
    if clauses:
        yield f"Surface distances were measured between {between}: {in_words(clauses)}."


def percentile_method(percent: str, settings: Settings) -> str:
    percentile = "95th percentile" if percent == "95" else "percentile"
    if settings.surface == "voxel-pooled":
        return f"HD{percent} was the {percentile} of both directions pooled"
    return f"HD{percent} was the larger of the two directed {percentile}s"


def _nsd_method(settings: Settings) -> str:
    tolerance = f"{settings.nsd_tolerance_mm:g} mm"
    if own := [f"{label}: {mm:g} mm" for label, mm in settings.label_tolerances_mm.items()]:
        tolerance += f" (for {'; '.join(own)})"
    return f"surface Dice (NSD) was the share of both surfaces within {tolerance} of the other"


@metric(
    family="surface",
    unit="mm",
    better=Better.LOWER,
    when_missed=Missed.DIAGONAL,
    title="Hausdorff, mm",
    method="the Hausdorff distance was the largest in either direction",
)
def hd_mm(pair: MaskPair) -> float:
    """Hausdorff distance: the largest distance from either surface to the other."""
    return pair.surface_distances.hausdorff()


@metric(
    family="surface",
    unit="mm",
    better=Better.LOWER,
    when_missed=Missed.DIAGONAL,
    title="HD95, mm",
    headline=True,
    method=partial(percentile_method, "95"),
)
def hd95_mm(pair: MaskPair) -> float:
    """The larger of the two directed, area-weighted 95th percentiles of surface distance."""
    return pair.surface_distances.hausdorff(95)


@metric(
    family="surface",
    unit="mm",
    better=Better.LOWER,
    when_missed=Missed.DIAGONAL,
    title="ASSD, mm",
    headline=True,
    method="ASSD was the mean over both surfaces together",
)
def assd_mm(pair: MaskPair) -> float:
    """Average symmetric surface distance: the area-weighted mean over both surfaces together."""
    return pair.surface_distances.assd()


@metric(
    family="surface",
    unit="mm",
    better=Better.LOWER,
    when_missed=Missed.DIAGONAL,
    title="MASD, mm",
    method="MASD was the mean of the two directed means",
)
def masd_mm(pair: MaskPair) -> float:
    """Mean average surface distance: the mean of the two directed means."""
    return pair.surface_distances.masd()


@metric(
    family="surface",
    better=Better.HIGHER,
    when_missed=Missed.ZERO,
    needs_mm=True,
    title="Surface Dice (NSD)",
    headline=True,
    method=_nsd_method,
)
def nsd(pair: MaskPair) -> float:
    """Normalised surface Dice: the share of both surfaces that lies within --tolerance of the other."""
    return pair.surface_distances.nsd(pair.tolerance_mm)
