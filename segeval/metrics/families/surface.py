"""Metrics of shape: the distances between surfaces, and the overlap of centrelines."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from segeval.core.grid import Grid
from segeval.core.morphology import components
from segeval.core.region import Region, regions_by_value
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, describes, in_words, metric
from segeval.options.settings import Settings

_VOXELS_PER_CALL = 3000  # thinning this much background costs as much as a call for one more lesion


@describes("surface")
def _sentences(settings: Settings, clauses: list[str]) -> Iterator[str]:
    between = "surface elements weighted by their area"
    if settings.metrics.surface != "surfel":
        between = (
            f"the centres of voxels with background among their {settings.metrics.surface_connectivity} neighbours"
        )
    if clauses:
        yield f"Surface distances were measured between {between}: {in_words(clauses)}."


def percentile_method(percent: str, settings: Settings) -> str:
    percentile = "95th percentile" if percent == "95" else "percentile"
    if settings.metrics.surface == "voxel-pooled":
        return f"HD{percent} was the {percentile} of both directions pooled"
    return f"HD{percent} was the larger of the two directed {percentile}s"


def _nsd_method(settings: Settings) -> str:
    tolerance = f"{settings.metrics.nsd_tolerance_mm:g} mm"
    if own := [f"{label}: {mm:g} mm" for label, mm in settings.labels.tolerances_mm.items()]:
        tolerance += f" (for {'; '.join(own)})"
    return f"surface Dice (NSD) was the proportion of both surfaces within {tolerance} of the other"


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
    """Normalised surface Dice: the proportion of both surfaces that lies within --tolerance of the other."""
    return pair.surface_distances.nsd(pair.tolerance_mm)


@metric(family="topology", better=Better.HIGHER, when_missed=Missed.ZERO)
def cldice(pair: MaskPair) -> float:
    """Centreline Dice, for vessels and airways: the harmonic mean of the proportions of each mask's skeleton that lie
    in the other mask."""
    if not pair.shared_voxels:
        return 0.0
    shares = []
    for mask, other in ((pair.ref, pair.pred), (pair.pred, pair.ref)):
        # Thinning can erase a compact shape of even width, which then stands for its own skeleton.
        skeleton = _skeleton(mask, pair.grid, pair.masks.flat_axis) or mask
        shares.append((skeleton & other).voxels / skeleton.voxels)
    return 2 * shares[0] * shares[1] / sum(shares) if any(shares) else 0.0


def _skeleton(region: Region, grid: Grid, flat_axis: int | None) -> Region:
    """Thinning depends on the order of the axes, so they are turned to point right, anterior and superior."""
    from skimage.morphology import skeletonize

    directions = grid.axes_mm / grid.spacing_mm
    order = max(itertools.permutations(range(3)), key=lambda axes: np.abs(directions[range(3), axes]).sum())
    flips = tuple(np.flatnonzero(directions[range(3), order] < 0).tolist())
    lesions = components(region)
    is_sparse = region.box.size > _VOXELS_PER_CALL * int(lesions.values.max())
    skeletons = []
    for part in regions_by_value(lesions).values() if is_sparse else [region]:
        array = part.to_array(part.box)
        view = np.flip(array.transpose(order), flips)
        view = view if flat_axis is None else view.squeeze(order.index(flat_axis))
        view[...] = skeletonize(np.ascontiguousarray(view))
        skeletons.append(Region.from_array(array, part.box.low))
    return Region.union(skeletons)
