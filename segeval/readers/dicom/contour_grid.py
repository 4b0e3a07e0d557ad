"""The grid on which an RTSTRUCT's contours are filled, since it has none of its own."""

from dataclasses import dataclass, replace

import numpy as np

from segeval.errors import InputError
from segeval.masks.grid import Floats, Grid, transform
from segeval.readers.dicom.elements import Header
from segeval.readers.dicom.identity import referred_series, series_uids
from segeval.readers.dicom.planes import GIVE_SERIES, THICKEST_SLICE_MM, fitted_step_mm, levels, tolerance_mm
from segeval.readers.dicom.series import source_stack
from segeval.readers.source import ReadRequest, Source
from segeval.readers.undecided import Undecided

ON_SLICE = 0.1  # of the distance between slices
SAME_PLANE = 0.02  # likewise
_MAX_SLANT_SLICES = 0.5


@dataclass(frozen=True)
class Contours:
    points_mm: Floats  # RAS, as the columns of a (3, n) array, one contour after another
    firsts: list[int]  # where each contour begins

    def heights(self, grid: Grid, axis: int = 0) -> tuple[Floats, float]:
        """Each contour's index along an axis, and how far the most slanted one reaches along it."""
        indices = transform(np.linalg.inv(grid.affine), self.points_mm)[axis]
        low, high = np.minimum.reduceat(indices, self.firsts), np.maximum.reduceat(indices, self.firsts)
        return (low + high) / 2, float((high - low).max(initial=0))


def contour_grid(
    header: Header, contours: Contours, source: Source, request: ReadRequest
) -> tuple[Grid, tuple[str, ...]] | None:
    """A grid whose slices are parallel to the contours, with notes on it. None if there is none to be had."""
    referred = referred_series(header)
    uids, listed = series_uids(referred), {len(item.items("ContourImageSequence")) for item in referred} - {0}

    def fitted(grid: Grid, notes: tuple[str, ...], *, is_scan: bool) -> tuple[Grid, tuple[str, ...]]:
        """The grid, with the contours' own planes for its slices if they were drawn on thicker or thinner ones."""
        planes = levels(contours.heights(grid)[0], SAME_PLANE)[0]
        is_whole_scan = is_scan and grid.shape[0] > 1 and (grid.series_uid in uids or not listed)
        if _is_on_slices(planes).all() and (is_whole_scan or grid.shape[0] in listed):
            return grid, notes
        if not len(planes) or _are_one_slice_apart(planes):
            return grid, notes
        step_mm = _own_step_mm(planes * grid.spacing_mm[0])
        # A scan keeps its slices for contours that are closer, or that tell no thickness.
        if step_mm and not (is_whole_scan and step_mm < grid.spacing_mm[0]):
            notes += (f"with slices {step_mm:.4g} mm apart, as its contours are",)
            return _respaced(grid, planes[0], step_mm), notes
        if is_scan:
            return grid, notes
        cause = "the thickness of its slices is unknown: its contours lie on too few planes, or on unevenly spaced ones"
        raise Undecided(source.path, cause, GIVE_SERIES)

    scan = source_stack(source).grid if source.series else None
    if scan and scan.positioned:
        grid = _facing(scan, contours)
        is_on_slices = grid is not None and _is_on_slices(contours.heights(grid)[0]).all()
        if scan.series_uid in uids:
            if grid is None:
                cause = "its contours are not parallel to the slices of the series that it refers to"
                raise InputError(source.path, cause, "Export it again with contours on those slices")
            if 1 < grid.shape[0] < max(listed, default=0) and not is_on_slices:
                cause = f"slices of its series are missing: it lists {max(listed)}, and {grid.shape[0]} were found"
                raise InputError(source.path, cause, "Copy or export the whole series again")
            return fitted(grid, (), is_scan=True)
        if grid and is_on_slices:
            note = "filled on a series that it does not name, in the same frame of reference"
            return fitted(grid, (note,), is_scan=True)
    other = request.other_grid()
    if other is None or not other.positioned:
        return None
    grid = _facing(other, contours)
    if grid is None:
        raise Undecided(source.path, "its contours are not parallel to the slices of the other mask", GIVE_SERIES)
    return fitted(grid, ("filled on the other mask's grid",), is_scan=other.series_uid in uids)


def _is_on_slices(heights: Floats) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    return np.abs(heights - heights.round()) <= ON_SLICE


def _facing(grid: Grid, contours: Contours) -> Grid | None:
    """The grid with the axis across the contours as its first."""
    slants = [contours.heights(grid, axis)[1] for axis in range(3)]
    axis = 0 if slants[0] <= ON_SLICE else int(np.argmin(slants))
    if slants[axis] > _MAX_SLANT_SLICES:
        return None
    order = [axis, *(other for other in range(3) if other != axis)]
    shape = tuple(grid.shape[n] for n in order)
    return replace(grid, shape=shape, affine=grid.affine[:, [*order, 3]], slice_axis=0)


def _are_one_slice_apart(planes: Floats) -> bool:
    """Whether planes, given as indices, are as far apart as the grid's slices."""
    gaps = np.diff(planes)
    is_one = np.abs(gaps - 1) <= SAME_PLANE
    return bool(is_one.any() and (_is_on_slices(planes).all() or is_one.mean() >= 0.5))


def _own_step_mm(planes_mm: Floats) -> float | None:
    """The distance between slices that the planes show. One gap shows none: it may lie between two lesions."""
    gaps_mm = np.sort(np.diff(planes_mm))
    if len(gaps_mm) < 2 or gaps_mm[0] > THICKEST_SLICE_MM:
        return None
    narrowest_mm = gaps_mm[gaps_mm <= gaps_mm[0] + 2 * tolerance_mm(gaps_mm[0])]
    return fitted_step_mm(planes_mm, float(np.median(narrowest_mm))) if len(narrowest_mm) > 1 else None


def _respaced(grid: Grid, plane: float, step_mm: float) -> Grid:
    """Slices `step_mm` apart, one of which lies at the index `plane`, over the same field of view."""
    step = step_mm / grid.spacing_mm[0]
    first, last = np.ceil((np.array([-0.5, grid.shape[0] - 0.5]) - plane) / step)
    to_old = np.diag([step, 1, 1, 1])
    to_old[0, 3] = plane + first * step
    shape = (max(int(last - first), 1), *grid.shape[1:])
    return replace(grid, shape=shape, affine=grid.affine @ to_old, series_uid=None)
