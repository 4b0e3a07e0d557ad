"""The lattice on which one label's contours are filled: the case's voxels, divided as finely as the label needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from segeval.core.drawing import Drawing
from segeval.core.grid import MAX_AXIS_VOXELS, Floats, Grid

_OUTLINE_PIXELS = 50_000  # filling costs as much as there are pixels along the outlines
_VOXELS = 2**20  # a few metrics visit each voxel
_PIXEL_RANGE_MM = (0.02, 1.0)
_MOST_FINER = 4  # than another mask can afford
_MOST_SUBSLICES = 8
_MOST_SUBSLICES_FOR_OTHERS = 4
_FACE_SLACK = 0.03  # of a slice, for the rounding of coordinates


class FineGrid(Grid):
    """It has no limit on its voxels, since only the runs of one label are ever stored."""

    def _check_size(self) -> None:
        pass


@dataclass(frozen=True, eq=False)
class Lattice:
    base: Grid
    parts: tuple[int, ...]  # of a pixel, along the rows and the columns
    first_face: float  # where slice 0 begins, as an index of the base's slices
    step: float  # in the base's slices

    @classmethod
    def fitting(cls, drawings: Sequence[Drawing], base: Grid) -> "Lattice":
        """The first drawing decides where it can, so that a reference is filled alike for every prediction."""
        first_face, step = _slices(drawings)
        pixels_mm = [_affordable_pixel_mm(drawing, step) for drawing in drawings]
        pixel_mm = np.clip(max(pixels_mm[0], max(pixels_mm) / _MOST_FINER), *_PIXEL_RANGE_MM)
        parts = np.minimum(np.ceil(base.spacing_mm[1:] / pixel_mm), MAX_AXIS_VOXELS // np.array(base.shape[1:]))
        return cls(base, tuple(map(int, parts)), first_face, step)

    @cached_property
    def grid(self) -> Grid:
        base, steps = self.base, np.array([self.step, *(1 / part for part in self.parts)])
        to_base = np.diag([*steps, 1])
        to_base[:3, 3] = np.array([self.first_face, -0.5, -0.5]) + steps / 2
        shape = (max(round(base.shape[0] / self.step), 1), *np.multiply(base.shape[1:], self.parts))
        return FineGrid(shape, base.affine @ to_base, is_crop=base.is_crop)


def _affordable_pixel_mm(drawing: Drawing, step: float) -> float:
    slices = drawing.thicknesses / step
    length_mm, area_mm2 = shapely.length(drawing.shapes) @ slices, shapely.area(drawing.shapes) @ slices
    # A thin wall, such as a couch's, keeps two pixels across it.
    return float(min(max(length_mm / _OUTLINE_PIXELS, math.sqrt(area_mm2 / _VOXELS)), area_mm2 / length_mm))


def _slices(drawings: Sequence[Drawing]) -> tuple[float, float]:
    """The first face and the step of the thickest slices that meet the faces of all slabs, or else of the first's."""
    first, faces = drawings[0], Drawing.joined(drawings).slabs
    thinnest, anchor = float(first.thicknesses.min()), float(first.slabs[first.thicknesses.argmin(), 0])
    fewest = math.ceil(thinnest / np.diff(faces).min() - _FACE_SLACK)

    def fitting(slabs: Floats, most: int) -> float | None:
        for count in range(fewest, max(most, fewest) + 1):
            places = (slabs - anchor) / thinnest * count
            if np.abs(places - places.round()).max() <= _FACE_SLACK:
                return thinnest / count
        return None

    step = fitting(faces, _MOST_SUBSLICES_FOR_OTHERS) or fitting(first.slabs, 3 * _MOST_SUBSLICES)
    step = step or thinnest / max(_MOST_SUBSLICES, fewest)
    return anchor - round((anchor + 0.5) / step) * step, step
