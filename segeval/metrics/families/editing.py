"""Added path length: the contour that someone must draw to turn a prediction into the reference."""

import numpy as np

from segeval.core import keys
from segeval.core.grid import Grid
from segeval.core.morphology import axes_within, boundary
from segeval.core.region import Region
from segeval.metrics.nearest import nearest_mm
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, amount, metric
from segeval.options.settings import Settings


def added_path_length_mm(ref: Region, pred: Region, grid: Grid, tolerance_mm: float = 0.0) -> float:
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


@amount(family="editing", unit="mm", better=Better.LOWER, method=_apl_method)
def apl_mm(pair: MaskPair) -> float:
    """Added path length: the length of the reference's contours, on the acquired slices, that lies beyond
    --apl-tolerance of the prediction's."""
    return added_path_length_mm(pair.ref, pair.pred, pair.grid, pair.options.metrics.apl_tolerance)


@metric(family="editing", unit="mm", better=Better.LOWER, when_missed=Missed.MEASURED)
def apl_per_slice_mm(pair: MaskPair) -> float:
    """Added path length over the number of slices that hold either mask."""
    return apl_mm(pair) / occupied_slices(pair.ref | pair.pred, pair.grid)
