"""One label of a case whose masks are all contours, on a lattice of its own."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from segeval.core.drawing import Drawing, Sections
from segeval.core.grid import MAX_AXIS_VOXELS, Floats, Grid
from segeval.core.region import EMPTY, Region
from segeval.metrics.aligned import AlignedCase, AlignedLabel, ScoredArea, numbered_objects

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


Names = Mapping[str, Sequence[str]]  # structures, by role


def lattice_for(case: AlignedCase, labels: Iterable[Names]) -> Lattice | None:
    """One for all of these labels and all roles. None if nothing is drawn."""
    labels, roles = list(labels), sorted(case.masks, key=lambda role: role in case.predictions)
    drawings = [_drawing(case, role, [name for label in labels for name in label.get(role, ())]) for role in roles]
    return Lattice.fitting(list(filter(None, drawings)), case.grid) if any(drawings) else None


def drawn_label(case: AlignedCase, lattice: Lattice, name: str, role: str, names: Sequence[str]) -> AlignedLabel:
    """One role's label, as the prediction of an empty reference. Its shapes are cut to what counts before filling."""
    grid, pixel_mm = lattice.grid, lattice.grid.spacing_mm[1:]

    def sections(drawing: Drawing) -> Sections:
        return drawing.sections(lattice.first_face, lattice.step)

    def volume_ml(part: Sections) -> float:
        return float(part.area_mm2 / pixel_mm.prod() * grid.voxel_ml)

    ignored = sections(Drawing.joined(_drawing(case, own, parts) for own, parts in case.ignored_names.items()))
    view = sections(Drawing.of_view(case.grid))
    roi = None if case.area.roi is None else sections(Drawing.of_voxels(case.area.roi, case.grid))

    def counted(part: Sections) -> Sections:
        part = (part if roi is None else part & roi) - ignored
        return part & view if case.area.image_only else part

    whole = sections(_drawing(case, role, names))
    shapes = counted(whole)
    region, objects = shapes.filled(pixel_mm), None
    if case.plan.instances and names:
        parts = (counted(sections(_drawing(case, role, [own]))).centres_inside(pixel_mm) for own in names)
        objects = numbered_objects(case.masks[role], parts)
        region = Region.of(objects)
    is_outside = case.has_view and case.alignments[role].kind != "same"  # a mask's grid holds all of its contours
    return AlignedLabel(
        name,
        grid,
        EMPTY,
        region,
        ScoredArea(grid, known_voxels=round(case.area.image_voxels * case.grid.voxel_ml / grid.voxel_ml)),
        case.alignments[role].flat_axis if grid.shape[0] == 1 else None,
        pred_native_ml=region.voxels * grid.voxel_ml if shapes is whole else volume_ml(whole),
        pred_outside_ml=volume_ml(whole - view) if is_outside else 0.0,
        pred_objects=objects,
        pred_shapes=shapes,
    )


def _drawing(case: AlignedCase, role: str, names: Iterable[str]) -> Drawing:
    mask = case.masks[role]
    drawings = mask.drawings or {}
    return Drawing.joined(drawings[name] for name in names).moved(mask.grid, case.grid)
