"""Where a file's frames lie in the patient."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from segeval.errors import InputError
from segeval.masks.box import Box, Index
from segeval.masks.grid import LPS_TO_RAS, Floats, Grid
from segeval.readers.dicom.elements import Header, Item, shown_uid
from segeval.readers.dicom.identity import frame_of_reference
from segeval.readers.dicom.pixels import stored_shape
from segeval.readers.unplaced import unplaced_grid

GIVE_SERIES = "Put the DICOM series that it was drawn on beside it, or give --images DIR"
THICKEST_SLICE_MM = 10.1
_ROUNDING_MM = 0.011  # between two positions that were written with two decimals


class Frames:
    """The frames of one file."""

    def __init__(self, header: Header) -> None:
        self.header, self.shape = header, stored_shape(header)
        self._own = header.items("PerFrameFunctionalGroupsSequence")
        self._shared = header.items("SharedFunctionalGroupsSequence")
        if self._own and len(self._own) != self.shape[0]:
            raise header.damaged("PerFrameFunctionalGroupsSequence")

    def group(self, keyword: str) -> list[Item]:
        """For each frame its own functional group, else the shared one, else the header, where older images have it."""
        common = next((item for shared in self._shared for item in shared.items(keyword)), self.header)
        return [next(iter(own.items(keyword)), common) for own in self._own] or [common] * self.shape[0]

    def numbers(self, group: str, keyword: str, count: int) -> Floats | None:
        """A row for each frame, or None if no frame has the element."""
        items = self.group(group)
        parsed = {key: item.numbers(keyword, count) for key, item in {id(item): item for item in items}.items()}
        rows = [row for item in items if (row := parsed[id(item)]) is not None]
        if 0 < len(rows) < len(items):
            raise self.header.damaged(keyword)
        return np.array(rows) if rows else None

    def stated_mm(self, keyword: str) -> float | None:
        """SliceThickness or SpacingBetweenSlices, which some writers give a sign."""
        return abs(self._measures.number(keyword) or self.header.number(keyword) or 0) or None

    @cached_property
    def _measures(self) -> Item:
        return self.group("PixelMeasuresSequence")[0]


@dataclass(frozen=True)
class Planes:
    """Parallel frames of one size, in RAS millimetres."""

    size: Index  # rows and columns
    axes_mm: Floats  # two columns: the step to the next row, and that to the next column
    origins_mm: Floats  # a row for each frame
    frame_of_reference: str | None
    patient_id: str | None = field(repr=False)

    @cached_property
    def normal(self) -> Floats:
        across: Floats = np.cross(self.axes_mm[:, 1], self.axes_mm[:, 0])
        return across / np.linalg.norm(across)

    @cached_property
    def heights_mm(self) -> Floats:
        return self.origins_mm @ self.normal

    def grid(self, slices: int, step_mm: Floats, origin_mm: Floats, *, is_crop: bool = False) -> Grid:
        affine = np.eye(4)
        affine[:3] = np.column_stack((step_mm, self.axes_mm, origin_mm))
        return self.own(Grid((slices, *self.size), affine, is_crop=is_crop))

    def own(self, grid: Grid) -> Grid:
        """A grid, with the frame of reference and the patient of these frames."""
        return replace(grid, frame_of_reference=self.frame_of_reference, patient_id=self.patient_id)


def planes_of(files: Sequence[Frames]) -> Planes | None:
    """The frames of all the files, in their order. None if they give no position."""
    origins, axes = [], []
    for file in files:
        positions = file.numbers("PlanePositionSequence", "ImagePositionPatient", 3)
        directions = file.numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
        if positions is None or directions is None:
            if len(files) == 1:
                return None
            raise file.header.damaged("ImagePositionPatient" if positions is None else "ImageOrientationPatient")
        spacing = file.numbers("PixelMeasuresSequence", "PixelSpacing", 2)
        if spacing is None or spacing.min() <= 0:
            raise file.header.damaged("PixelSpacing")
        # The orientation begins with the direction along a row, and the spacing with the distance between rows.
        directions = directions.reshape(-1, 2, 3)[:, ::-1]
        lengths = np.linalg.norm(directions, axis=2, keepdims=True)
        if np.abs(lengths - 1).max() > 0.02 or np.abs(directions.prod(axis=1).sum(axis=1)).max() > 0.02:
            raise file.header.damaged("ImageOrientationPatient")
        axes.append(directions / lengths * spacing[:, :, None] * LPS_TO_RAS)
        origins.append(positions * LPS_TO_RAS)
        is_alike = np.abs(axes[-1] - axes[0][0]).max() <= 1e-3 * spacing.max() and file.shape[1:] == files[0].shape[1:]
        if not is_alike:
            cause = "its frames differ in orientation, size or pixel spacing"
            if file is not files[0]:
                cause = f"it differs from {files[0].header.path.name} in orientation, size or pixel spacing"
            raise InputError(file.header.path, cause, "Give one stack of parallel slices")
    frame = frame_uid(files[0].header)
    if len(files) > 2 and not any(frame_uid(file.header) == frame for file in files[1:]):
        frame = None  # the writer made one up for each slice
    return Planes(files[0].shape[1:], axes[0][0].T, np.concatenate(origins), frame, patient_id(files[0].header))


def frame_uid(header: Item) -> str | None:
    text = frame_of_reference(header)
    return text if shown_uid(text) == text else None


def patient_id(header: Item) -> str | None:
    """Only for comparing. It is never shown."""
    return header.text("PatientID").casefold() or None


def picture_grid(file: Frames, spacing_mm: tuple[float, ...] | None) -> Grid:
    """For one slice with no position, such as a radiograph's."""
    stored = file.numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    pixel_mm = file.header.numbers("ImagerPixelSpacing", 2) if stored is None else stored[0]
    if pixel_mm is not None:
        spacing_mm = (*pixel_mm[::-1].tolist(), file.stated_mm("SliceThickness") or 1.0)
    return unplaced_grid(file.shape[:0:-1], spacing_mm, file.header.path)


def tolerance_mm(step_mm: float) -> float:
    """How far a slice may lie from its place: 1% of a step, or what rounding explains."""
    return min(max(0.01 * step_mm, _ROUNDING_MM), 0.1 * step_mm)


def levels(heights: Floats, tolerance: float) -> tuple[Floats, NDArray[np.intp]]:
    """The distinct heights in ascending order, and which of them each height is."""
    order = heights.argsort(kind="stable")
    is_new = np.diff(heights[order], prepend=-np.inf) > tolerance
    which = np.empty(len(heights), np.intp)
    which[order] = is_new.cumsum() - 1
    return heights[order][is_new], which


def fitted_step_mm(levels_mm: Floats, step_mm: float) -> float | None:
    """The exact step near `step_mm` of which every gap between the levels is a multiple, if there is one."""
    counts = np.append(0, (np.diff(levels_mm) / step_mm).round().cumsum())
    rises_mm, tolerance = levels_mm - levels_mm[0], tolerance_mm(step_mm)
    if (np.diff(counts) < 1).any():
        return None
    for fitted in (step_mm, float(rises_mm[-1] / max(counts[-1], 1))):
        if abs(fitted - step_mm) <= tolerance and np.abs(rises_mm - counts * fitted).max() <= tolerance:
            return fitted
    return None


def extended(grid: Grid, box: Box) -> tuple[Grid, Index]:
    """The grid grown to hold the box, and what that adds to its indices."""
    whole = grid.box.hull(box)
    affine = grid.affine.copy()
    affine[:3, 3] += grid.axes_mm @ whole.low
    return replace(grid, shape=whole.shape, affine=affine), tuple(-low for low in whole.low)
