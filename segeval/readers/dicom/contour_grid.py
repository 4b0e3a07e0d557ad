"""The grid on which an RTSTRUCT's contours are filled, since it has none of its own."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from segeval.errors import InputError
from segeval.masks.grid import Floats, Grid, transform
from segeval.readers.dicom.elements import Header
from segeval.readers.dicom.identity import referred_series
from segeval.readers.dicom.planes import GIVE_SERIES, fitted_step_mm, levels
from segeval.readers.dicom.series import source_stack
from segeval.readers.source import ReadRequest, Source

ON_SLICE = 0.1  # of the distance between slices
SAME_PLANE = 0.02  # likewise
_MAX_SLANT_SLICES = 0.5
_THICKEST_SLICE_MM = 10.1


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
    listed = [len(item.items("ContourImageSequence")) for item in referred]
    stack = source_stack(source) if source.series else None
    if stack and stack.grid.positioned:
        grid = _facing(stack.grid, contours)
        is_referred = stack.series_uid in {item.code("SeriesInstanceUID") for item in referred}
        if is_referred and grid is None:
            cause = "its contours are not parallel to the slices of the series that it refers to"
            raise InputError(source.path, cause, "Export it again with contours on those slices")
        if grid and is_referred and grid.shape[0] > 1:
            if grid.shape[0] < max(listed) and not _is_on_slices(contours.heights(grid)[0]).all():
                cause = f"slices of its series are missing: it lists {max(listed)}, and {grid.shape[0]} were found"
                raise InputError(source.path, cause, "Copy or export the whole series again")
            return grid, ()
        if grid and (is_referred or _is_on_slices(contours.heights(grid)[0]).all()):
            notes = () if is_referred else ("filled on a series that it does not name, in the same frame of reference",)
            grid, respaced = _with_contours_spacing(grid, contours, source.path)
            return grid, (*notes, *respaced)
    other = request.other_grid()
    if other is None or not other.positioned:
        return None
    grid = _facing(other, contours)
    if grid is None:
        raise InputError(source.path, "its contours are not parallel to the slices of the other mask", GIVE_SERIES)
    notes = ("filled on the other mask's grid",)
    if grid.shape[0] in listed and _is_on_slices(contours.heights(grid)[0]).all():
        return grid, notes
    grid, respaced = _with_contours_spacing(grid, contours, source.path)
    return grid, (*notes, *respaced)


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


def _with_contours_spacing(grid: Grid, contours: Contours, path: Path) -> tuple[Grid, tuple[str, ...]]:
    """The grid with the contours' own planes for its slices, if they were drawn on thicker or thinner ones.

    Contours 3 mm apart would otherwise fill only every third slice of a 1 mm grid.
    """
    planes = levels(contours.heights(grid)[0], SAME_PLANE)[0]
    gaps, on_slices = np.diff(planes), _is_on_slices(planes)
    usual = float(np.sort(gaps)[(len(gaps) - 1) // 2]) if len(gaps) else 1.0
    slice_mm = float(grid.spacing_mm[0])
    # A single gap may as well be a skipped slice, or a second contour within one slice.
    is_telling = len(gaps) > 1 or (usual > 1 and not on_slices.all())
    if not is_telling or abs(usual - 1) <= SAME_PLANE or usual * slice_mm > _THICKEST_SLICE_MM:
        return grid, ()
    step_mm = fitted_step_mm(planes * slice_mm, usual * slice_mm)
    if step_mm is None:
        if on_slices.mean() > 0.5:
            return grid, ()
        raise InputError(
            path, "its contours are unevenly spaced, and do not lie on the other mask's slices", GIVE_SERIES
        )
    step = step_mm / slice_mm
    first, last = np.ceil((np.array([-0.5, grid.shape[0] - 0.5]) - planes[0]) / step)
    to_old = np.diag([step, 1, 1, 1])
    to_old[0, 3] = planes[0] + first * step
    respaced = replace(grid, shape=(max(int(last - first), 1), *grid.shape[1:]), affine=grid.affine @ to_old)
    return respaced, (f"with slices {step_mm:.4g} mm apart, as its contours are",)
