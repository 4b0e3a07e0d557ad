"""Structures as they were drawn: polygons on planes, which can be filled on a lattice of any fineness.

Polygons are in millimetres along their grid's rows and columns, from the outer corner of its first pixel.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from segeval.core import keys
from segeval.core.grid import Floats, Grid
from segeval.core.keys import Keys
from segeval.core.morphology import boundary, components, dilated
from segeval.core.region import EMPTY, Region, Spans

Shape = Any  # a valid polygon or multipolygon of shapely
Shapes = NDArray[np.object_]

_AREA_ERROR = 0.001  # above this proportion, a filled structure is corrected
_CRUMB_PIXELS = 20
_SLIVER_MM2 = 1e-6
_IN_PLANE = (1, 2)


@dataclass(frozen=True, eq=False)
class Drawing:
    """Each shape stands for a slab, whose lower and upper face are given as indices of the grid's slices."""

    shapes: Shapes
    slabs: Floats  # a row for each shape

    @classmethod
    def joined(cls, parts: Iterable["Drawing"]) -> "Drawing":
        drawings = [cls(np.empty(0, object), np.empty((0, 2))), *parts]
        shapes = np.concatenate([drawing.shapes for drawing in drawings])
        return cls(shapes, np.concatenate([drawing.slabs for drawing in drawings]))

    @classmethod
    def of_view(cls, grid: Grid) -> "Drawing":
        shape = shapely.box(0, 0, *grid.spacing_mm[1:] * grid.shape[1:])
        return cls(np.array([shape]), np.array([[-0.5, grid.shape[0] - 0.5]]))

    @classmethod
    def of_voxels(cls, region: Region, grid: Grid) -> "Drawing":
        """Outlines along the voxels' edges."""
        slices, rows, columns = region.first_indices
        row_mm, column_mm = grid.spacing_mm[1:]
        runs = shapely.box(
            rows * row_mm, columns * column_mm, (rows + 1) * row_mm, (columns + region.lengths) * column_mm
        )
        drawn = np.unique(slices)
        shapes = [shapely.union_all(runs[slices == index]).simplify(0) for index in drawn]
        return cls(np.array(shapes, object), drawn[:, None] + np.array([-0.5, 0.5]))

    def __bool__(self) -> bool:
        return len(self.shapes) > 0

    @property
    def thicknesses(self) -> Floats:
        return self.slabs[:, 1] - self.slabs[:, 0]

    def moved(self, source: Grid, target: Grid) -> "Drawing":
        """The same drawing on another grid, whose slices are parallel."""
        to_target = np.linalg.inv(target.affine) @ source.affine
        if np.abs(to_target - np.eye(4)).max() < 1e-9 or not self:
            return self
        points_mm, owners = shapely.get_coordinates(self.shapes, return_index=True)
        indices = np.column_stack((self.slabs.mean(axis=1)[owners], points_mm / source.spacing_mm[1:] - 0.5))
        moved_mm = (indices @ to_target[1:3, :3].T + to_target[1:3, 3] + 0.5) * target.spacing_mm[1:]
        middle = to_target[0, 1:3] @ indices[:, 1:].mean(axis=0)  # the rounding of a header tilts the planes a little
        slabs = np.sort(self.slabs * to_target[0, 0] + to_target[0, 3] + middle, axis=1)
        return Drawing(shapely.set_coordinates(self.shapes.copy(), moved_mm), slabs)

    def sections(self, first_face: float = -0.5, step: float = 1.0) -> "Sections":
        """Slices `step` thick, of which slice 0 begins at `first_face`. Each takes the slabs that hold its centre."""
        ends = np.ceil((self.slabs - first_face) / step - 0.501).astype(np.int64)
        found = defaultdict(list)
        shares: dict[int, float] = {}
        for shape, (first, stop) in zip(self.shapes, ends.tolist(), strict=True):
            for index in range(first, stop):
                found[index].append(shape)
                shares[index] = max(shares.get(index, 0.0), 1 / (stop - first))
        slices = sorted(found)
        shapes = [found[index][0] if len(found[index]) == 1 else shapely.union_all(found[index]) for index in slices]
        return Sections(np.array(slices, np.int64), np.array(shapes, object), np.array([shares[n] for n in slices]))


@dataclass(frozen=True, eq=False)
class Sections:
    """A structure's shape on each slice of a lattice that it reaches."""

    slices: Keys  # in order
    shapes: Shapes
    shares: Floats  # of a drawn plane: a third, if its slab spans three slices

    def within(self, first: int, stop: int) -> "Sections":
        kept = (self.slices >= first) & (self.slices < stop)
        return Sections(self.slices[kept], self.shapes[kept], self.shares[kept])

    def __and__(self, other: "Sections") -> "Sections":
        _, here, there = np.intersect1d(self.slices, other.slices, return_indices=True)
        shapes = np.full(len(self.slices), shapely.Polygon())
        shapes[here] = shapely.intersection(self.shapes[here], other.shapes[there])
        return self._with(shapes)

    def __sub__(self, other: "Sections") -> "Sections":
        _, here, there = np.intersect1d(self.slices, other.slices, return_indices=True)
        shapes = self.shapes.copy()
        shapes[here] = shapely.difference(self.shapes[here], other.shapes[there])
        return self._with(shapes) if len(here) else self

    def _with(self, shapes: Shapes) -> "Sections":
        shapes = np.array(list(map(without_lines, shapes)), object)
        kept = ~shapely.is_empty(shapes)
        return Sections(self.slices[kept], shapes[kept], self.shares[kept])

    @cached_property
    def rings(self) -> tuple[Floats, Keys, Keys]:
        """The vertices of all closed outlines, the outline of each vertex, and the slice of each outline."""
        polygons, shape_of_polygon = shapely.get_parts(self.shapes, return_index=True)
        rings, polygon_of_ring = shapely.get_rings(polygons, return_index=True)
        vertices, ring_of_vertex = shapely.get_coordinates(rings, return_index=True)
        return vertices, ring_of_vertex, self.slices[shape_of_polygon[polygon_of_ring]]

    @cached_property
    def edges(self) -> tuple[Floats, Floats, Keys]:
        """Each edge's first and last vertex, and its outline."""
        vertices, ring_of_vertex, _ = self.rings
        is_edge = (ring_of_vertex[:-1] == ring_of_vertex[1:]) & (vertices[:-1] != vertices[1:]).any(axis=1)
        return vertices[:-1][is_edge], vertices[1:][is_edge], ring_of_vertex[1:][is_edge]

    @cached_property
    def area_mm2(self) -> float:
        return float(shapely.area(self.shapes).sum())

    def centroid(self, pixel_mm: Floats) -> Floats:
        """As indices of the lattice."""
        in_plane = shapely.get_coordinates(shapely.centroid(self.shapes)) / pixel_mm - 0.5
        return np.asarray(np.average(np.column_stack((self.slices, in_plane)), 0, shapely.area(self.shapes)))

    def centres_inside(self, pixel_mm: Floats) -> Region:
        """The pixels whose centres lie inside. A centre on an edge counts for one side only, so areas are unbiased."""
        if not len(self.slices):
            return EMPTY
        first, last, ring = self.edges
        first, last = (first / pixel_mm - 0.5).round(6), (last / pixel_mm - 0.5).round(6)
        top = np.ceil(np.minimum(first[:, 0], last[:, 0])).astype(np.int64)
        counts = np.ceil(np.maximum(first[:, 0], last[:, 0])).astype(np.int64) - top
        rise, run = (last - first).T
        edge, rows = np.arange(len(top)).repeat(counts), keys.ranges(top, counts)
        columns = first[:, 1][edge] + (run / np.where(rise, rise, 1))[edge] * (rows - first[:, 0][edge])
        ends = np.sort(keys.pack((self.rings[2][ring][edge], rows, np.ceil(columns))))
        is_run = ends[0::2] < ends[1::2]
        return Region.of(Spans(ends[0::2][is_run], ends[1::2][is_run]))

    def filled(self, pixel_mm: Floats) -> Region:
        """The centres inside, corrected to the polygons' area.

        A long edge that runs along the lattice puts a whole row of centres on one side. However fine the pixels are,
        this would make a thin plate too thin or too thick.
        """
        return self._without_crumbs(self._true_to_area(self.centres_inside(pixel_mm), pixel_mm), pixel_mm)

    def _true_to_area(self, region: Region, pixel_mm: Floats) -> Region:
        areas = shapely.area(self.shapes) / pixel_mm.prod()
        if abs(region.voxels - areas.sum()) <= _AREA_ERROR * areas.sum():
            return region
        firsts = keys.along(region.starts, 0).searchsorted(self.slices).tolist()
        parts = []
        for number, (first, stop) in enumerate(zip(firsts, [*firsts[1:], None], strict=True)):
            part = Region(region.starts[first:stop], region.stops[first:stop])
            if not part:
                inside = shapely.get_coordinates(shapely.point_on_surface(self.shapes[number]))[0]
                pixel = keys.pack(np.append(self.slices[number], np.floor(inside / pixel_mm))[:, None])
                part = Region(pixel, pixel + 1)
            parts.append(_resized(part, max(round(areas[number]), 1), self.shapes[number], pixel_mm))
        return Region.union(parts)

    def _without_crumbs(self, region: Region, pixel_mm: Floats) -> Region:
        """A sharp tip falls apart into single pixels, which would count as lesions."""
        if not region:
            return region
        pieces = components(region)
        numbers, first_runs = np.unique(pieces.values, return_index=True)
        sizes, crumbs = np.bincount(pieces.values, pieces.lengths), []
        for number, run in zip(numbers, first_runs, strict=True):
            if sizes[number] <= _CRUMB_PIXELS:
                index, *pixel = pieces.first_indices[:, run]
                polygons = shapely.get_parts(self.shapes[self.slices.searchsorted(index)])
                distances_mm = shapely.distance(polygons, shapely.Point((np.array(pixel) + 0.5) * pixel_mm))
                if polygons[distances_mm.argmin()].area > 10 * sizes[number] * pixel_mm.prod():
                    crumbs.append(number)
        return Region.of(pieces.select(~np.isin(pieces.values, crumbs))) if crumbs else region


def without_lines(shape: Shape) -> Shape:
    """Repairing or cutting a polygon may leave lines, points and slivers beside it."""
    parts = shapely.get_parts(shapely.get_parts(shape))
    return shapely.MultiPolygon(list(parts[shapely.area(parts) > _SLIVER_MM2]))


def _resized(part: Region, pixels: int, shape: Shape, pixel_mm: Floats) -> Region:
    """One slice with the pixels nearest to the outline added or removed, until it has this many."""
    surplus = part.voxels - pixels
    if abs(surplus) <= _AREA_ERROR * pixels:
        return part
    rim = (boundary(part, 6, _IN_PLANE) if surplus > 0 else dilated(part, 6, _IN_PLANE) - part).voxel_keys()
    centres = shapely.points((keys.unpack(rim)[1:].T + 0.5) * pixel_mm)
    nearest = rim[shapely.distance(centres, shape.boundary).round(6).argsort(kind="stable")[: abs(surplus)]]
    return part ^ Region.from_runs(nearest, nearest + 1)
