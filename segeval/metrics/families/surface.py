"""Metrics of shape: the distances between surfaces, and the overlap of centrelines."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from segeval.core import keys
from segeval.core.grid import Grid
from segeval.core.morphology import axes_within, boundary, components
from segeval.core.region import Region, regions_by_value
from segeval.metrics.nearest import nearest_mm
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, amount, describes, in_words, metric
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
    citation="surface-distance, compute_robust_hausdorff",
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
    citation="surface-distance, compute_robust_hausdorff",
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
    citation="MetricsReloaded, measured_average_distance (here weighted by area)",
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
    citation="MetricsReloaded, measured_masd (here weighted by area)",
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
    citation="surface-distance, compute_surface_dice_at_tolerance",
)
def nsd(pair: MaskPair) -> float:
    """Normalised surface Dice: the proportion of both surfaces that lies within --tolerance of the other."""
    return pair.surface_distances.nsd(pair.tolerance_mm)


@metric(
    family="topology", better=Better.HIGHER, when_missed=Missed.ZERO, title="clDice", citation="jocpae/clDice, clDice"
)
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


def added_path_mm(pair: MaskPair, tolerance_mm: float = 0.0) -> float:
    drawn_mm = pair.drawn_path_mm(tolerance_mm)
    return added_path_length_mm(pair.ref, pair.pred, pair.grid, tolerance_mm) if drawn_mm is None else drawn_mm


def added_path_length_mm(ref: Region, pred: Region, grid: Grid, tolerance_mm: float) -> float:
    """The reference's contour pixels that the prediction's contour does not cover, times the mean pixel size.

    A pixel is covered if a predicted contour pixel of its slice is within the tolerance. Either region may be empty.
    """
    across = slice_axis(grid)
    in_plane = axes_within(across)
    pixel_mm = float(grid.spacing_mm[list(in_plane)].mean())
    supplied = boundary(pred, 6, in_plane)
    added = boundary(ref, 6, in_plane) - supplied
    if not (tolerance_mm and added and supplied):
        return added.voxels * pixel_mm
    box = added.box.hull(supplied.box)
    # The slack keeps a spacing stored as float32 from deciding.
    reach_mm = min(tolerance_mm * (1 + 1e-6), float(grid.spacing_mm @ box.shape))
    steps_mm = grid.axes_mm.copy()
    normal = np.cross(*steps_mm.T[list(in_plane)])
    steps_mm[:, across] = normal / np.linalg.norm(normal) * (reach_mm + pixel_mm)  # other slices are out of reach
    distances_mm = nearest_mm(added.voxel_keys(), supplied.voxel_keys(), steps_mm, box)
    return int(np.count_nonzero(distances_mm > reach_mm)) * pixel_mm


def slice_axis(grid: Grid) -> int:
    """The axis across the slices on which contours are drawn."""
    is_other_plane = grid.flat_axis is not None and grid.shape[grid.slice_axis] > 1
    return grid.shape.index(1) if is_other_plane else grid.slice_axis


def occupied_slices(region: Region, grid: Grid) -> int:
    axis = slice_axis(grid)
    return len(np.unique(keys.along(region.voxel_keys() if axis == 2 else region.starts, axis)))


def _apl_method(settings: Settings) -> str:
    reach = f", widened by {settings.metrics.apl_tolerance:g} mm," if settings.metrics.apl_tolerance else ""
    return f"Added path length was that of the reference's contours which the prediction's{reach} did not cover."


@amount(
    family="editing",
    unit="mm",
    better=Better.LOWER,
    method=_apl_method,
    title="Added path length, mm",
    citation="platipy, compute_metric_total_apl",
)
def apl_mm(pair: MaskPair) -> float:
    """Added path length: the length of the reference's contours, on the acquired slices, that lies beyond
    --apl-tolerance of the prediction's."""
    return added_path_mm(pair, pair.options.metrics.apl_tolerance)


@metric(
    family="editing",
    unit="mm",
    better=Better.LOWER,
    when_missed=Missed.MEASURED,
    title="Added path per slice, mm",
    citation="platipy, compute_metric_mean_apl",
)
def apl_per_slice_mm(pair: MaskPair) -> float:
    """Added path length over the number of slices that hold either mask."""
    return apl_mm(pair) / (pair.drawn_planes or occupied_slices(pair.ref | pair.pred, pair.grid))
