"""Contours on their own planes: their shapes, and the slab for which each plane stands."""

import numpy as np
import shapely

from segeval.core.drawing import Drawing, Sections
from segeval.core.grid import Floats, Grid
from segeval.core.keys import Keys
from segeval.io.dicom.contours import Gap, drawn_slices, interpolated, skipped_gaps
from segeval.io.dicom.frames import THICKEST_SLICE_MM, fitted_step_mm, tolerance_mm

ON_SLICE = 0.1  # of the distance between slices
SAME_PLANE = 0.02  # likewise
_FAR = 10**6  # slices beyond a scan's ends go on as its last ones do
_GUARD_PIXELS = 256  # across a structure, to look for skipped slices and to interpolate them
_ONE_DECIMAL_MM = 0.101
_MOST_CHANGES_OF_STEP = 4


def is_on_slices(heights: Floats) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    return np.abs(heights - heights.round()) <= ON_SLICE


def own_step_mm(planes_mm: Floats) -> float | None:
    """The distance between slices that the planes show. One gap shows none: it may lie between two lesions."""
    gaps_mm = np.sort(np.diff(planes_mm))
    if len(gaps_mm) < 2 or gaps_mm[0] > THICKEST_SLICE_MM:
        return None
    narrowest_mm = gaps_mm[gaps_mm <= gaps_mm[0] + 2 * tolerance_mm(gaps_mm[0])]
    return fitted_step_mm(planes_mm, float(np.median(narrowest_mm))) if len(narrowest_mm) > 1 else None


def _rounded_step_mm(planes_mm: Floats) -> float | None:
    """For heights with one decimal, among which slices of 1.25 mm are 1.2 and 1.3 mm apart."""
    gaps_mm = np.diff(planes_mm)
    narrowest_mm = gaps_mm[gaps_mm <= gaps_mm.min() + _ONE_DECIMAL_MM]
    counts = np.append(0, (gaps_mm / narrowest_mm.mean()).round().cumsum())
    step_mm = float(np.ptp(planes_mm) / counts[-1])
    is_even = np.abs(planes_mm - planes_mm[0] - counts * step_mm).max() <= min(_ONE_DECIMAL_MM, ON_SLICE * step_mm)
    return step_mm if is_even and len(narrowest_mm) > 1 and step_mm <= THICKEST_SLICE_MM else None


def grid_around(points_mm: Floats, normal: Floats, planes_mm: Floats, listed: set[int]) -> Grid | None:
    """For contours without a scan: pixels of 1 mm on their planes. None if the planes show no thickness.

    `listed` has the number of slices that the structure set gives for its series.
    """
    gaps_mm = np.diff(planes_mm)
    if not len(gaps_mm):
        return None
    step_mm, is_uneven = own_step_mm(planes_mm) or _rounded_step_mm(planes_mm), False
    changes = np.count_nonzero(np.abs(np.diff(gaps_mm)) > 2 * tolerance_mm(gaps_mm.min()))
    has_even_parts = 0 < changes <= min(_MOST_CHANGES_OF_STEP, len(gaps_mm) / 3)
    is_gapless = step_mm is not None and gaps_mm.max() < 1.5 * step_mm
    # If even slices would be more than the scan has, the wide gaps are thicker slices and not skipped ones.
    cannot_be_even = step_mm is None or len(planes_mm) <= max(listed, default=0) <= round(np.ptp(planes_mm) / step_mm)
    # Some programs list only the slices that they drew on, so a gap between two lesions must not pass for a slice.
    may_be_slices = not is_gapless and gaps_mm.max() <= THICKEST_SLICE_MM
    if may_be_slices and (len(planes_mm) in listed or (has_even_parts and cannot_be_even)):
        step_mm, is_uneven = float(gaps_mm.min() if changes else gaps_mm.mean()), bool(changes)
    if step_mm is None:
        return None
    along = np.eye(3)[0 if abs(normal[0]) < 0.7 else 1]
    columns = -(along - (along @ normal) * normal) / np.linalg.norm(np.cross(along, normal))
    axes = np.column_stack((normal * step_mm, np.cross(normal, columns), columns))
    in_plane_mm = axes[:, 1:].T @ points_mm
    # Whole millimetres, so that the pixels of two structure sets coincide.
    low, high = np.floor(in_plane_mm.min(axis=1)) - 0.5, np.ceil(in_plane_mm.max(axis=1)) + 1
    affine = np.eye(4)
    affine[:3] = np.column_stack((axes, normal * planes_mm[0] + axes[:, 1:] @ low))
    shape = (round(np.ptp(planes_mm) / step_mm) + 1, *np.ceil(high - low))
    return Grid(shape, affine, is_crop=True, uneven_slices_mm=planes_mm if is_uneven else None)


class Ladder:
    """The heights at which a structure's planes can lie, as indices of a grid. Rungs are numbered."""

    def __init__(self, rungs: Floats) -> None:
        last = len(rungs) - 1
        ends = [rungs[0] - _FAR * (rungs[1] - rungs[0]), rungs[-1] + _FAR * (rungs[-1] - rungs[-2])]
        self._heights = np.concatenate((ends[:1], rungs, ends[1:]))
        self._numbers = np.concatenate(((-_FAR,), np.arange(last + 1), (last + _FAR,)))

    def numbers(self, heights: Floats) -> Floats:
        return np.asarray(np.interp(heights, self._heights, self._numbers))

    def slabs(self, numbers: Keys) -> Floats:
        """Each reaches halfway to the next rung."""
        return np.asarray(np.interp(numbers[:, None] + np.array([-0.5, 0.5]), self._numbers, self._heights))


def ladder_for(planes: Floats, grid: Grid, step_of_set: float | None) -> Ladder:
    """The scan's slices if the structure lies on them, else its own evenly spaced planes, else the slices again.

    `step_of_set` is the distance between the planes of all structures, in slices, if it is even.
    """
    rungs = np.arange(2.0)
    if grid.uneven_slices_mm is not None:
        normal = grid.slice_normal
        rungs = np.sort((grid.uneven_slices_mm - normal @ grid.affine[:3, 3]) / (normal @ grid.axes_mm[:, 0]))
    slices = Ladder(rungs)
    if is_on_slices(slices.numbers(planes)).all():
        return slices
    slice_mm, gaps = grid.spacing_mm[0], np.diff(planes)
    step = (own_step_mm(planes * slice_mm) or 0) / slice_mm
    if not step and is_on_slices(planes - planes[0]).all():
        step = step_of_set or 1
    elif not step and len(gaps) == 1 and gaps[0] < 1:
        step = gaps[0]
    elif np.mean(gaps < 1.5 * step) < 0.5 and step < 0.75:  # a stray plane between two slices
        step = 0
    return Ladder(planes[0] + step * np.arange(2.0)) if step else slices


class Skips:
    """The gaps of a structure that look like skipped slices."""

    def __init__(self, sections: Sections, slice_mm: float) -> None:
        self._sections = sections
        self.gaps: list[Gap] = []
        if np.diff(sections.slices).max(initial=1) > 1:
            self._pixel_mm = float(min(np.ptp(sections.rings[0], axis=0).max() / _GUARD_PIXELS, 1))
            self._region = sections.centres_inside(np.full(2, self._pixel_mm))
            self.gaps = skipped_gaps(self._region, slice_mm)

    def interpolated(self) -> Sections:
        grid = Grid((1, 1, 1), np.diag([1, self._pixel_mm, self._pixel_mm, 1]))
        added = interpolated(self._region, self.gaps, grid) - self._region
        traced = shapely.simplify(Drawing.of_voxels(added, grid).shapes, self._pixel_mm)  # without the pixels' steps
        slices = np.append(self._sections.slices, np.array(drawn_slices(added), np.int64))
        shapes = np.append(self._sections.shapes, traced)
        return Sections(np.sort(slices), shapes[slices.argsort()], np.ones(len(slices)))
