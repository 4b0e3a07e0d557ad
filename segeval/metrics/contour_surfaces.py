"""Distances and path lengths between contours, measured on the polygons and not on pixels.

A structure is a stack of slabs. Its surface has walls, which stand on the outlines, and flat parts, where a slab is not
covered by the next. Like the surface elements of a voxel mask, all of it is measured on the faces between slices. Face
`n` is the lower one of slice `n`, and each wall gives half of its area to each of its two faces.
"""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import shapely
from pykdtree.kdtree import KDTree

from segeval.core import keys
from segeval.core.drawing import Sections
from segeval.core.grid import Floats, Grid
from segeval.core.keys import Keys
from segeval.core.region import Region
from segeval.metrics.surfaces import DirectedDistances, SurfaceDistances

_SAMPLES = 20_000  # of the walls, and of the flat parts
_PIECE_RANGE_MM = (0.05, 2.0)
_SAME_PATH_MM = 0.05  # the rounding of coordinates must not make an untouched contour an added one
_GOLDEN = (5**0.5 - 1) / 2  # its multiples never fall into step with a row's length


class _Outlines:
    """Outlines cut into short straight pieces. Each vertex begins one."""

    def __init__(self, sections: Sections) -> None:
        first, last, ring = sections.edges
        lengths_mm = np.hypot(*(last - first).T)
        counts = np.ceil(lengths_mm / np.clip(lengths_mm.sum() / _SAMPLES, *_PIECE_RANGE_MM)).astype(np.int64)
        edge, place = np.arange(len(counts)).repeat(counts), keys.ranges(np.zeros_like(counts), counts)
        self.steps_mm = ((last - first) / counts[:, None]).take(edge, axis=0)
        self.starts_mm = first.take(edge, axis=0) + place[:, None] * self.steps_mm
        self.lengths_mm, ring = (lengths_mm / counts)[edge], ring[edge]
        self.slices = sections.rings[2][ring]
        firsts = np.flatnonzero(np.diff(ring, prepend=-1))
        self.before = np.arange(len(ring)) - 1
        self.before[firsts] = np.append(firsts[1:], len(ring)) - 1

    def in_plane_mm(self, points_mm: Floats, vertices: Keys) -> Floats:
        """From each point to the two pieces that meet at its vertex."""
        squares = []
        for piece in (vertices, self.before[vertices]):
            (down, across), (rise, run) = (points_mm - self.starts_mm.take(piece, 0)).T, self.steps_mm.take(piece, 0).T
            along = ((down * rise + across * run) / np.square(self.lengths_mm[piece])).clip(0, 1)
            squares.append(np.square(down - along * rise) + np.square(across - along * run))
        distances_mm: Floats = np.sqrt(np.minimum(*squares))
        return distances_mm


class _Surface:
    def __init__(self, sections: Sections, region: Region, grid: Grid, cut_faces: Collection[int]) -> None:
        self.outlines, self.slice_mm, self.pixel_mm = _Outlines(sections), grid.spacing_mm[0], grid.spacing_mm[1:]
        flat = region ^ region.shifted((1, 0, 0))
        is_kept = ~np.isin(keys.along(flat.starts, 0), list(cut_faces))
        self.flat = Region(flat.starts[is_kept], flat.stops[is_kept])

    @cached_property
    def samples(self) -> tuple[Floats, Keys, Floats]:
        """Places in the plane, their faces, and the areas for which they stand."""
        outlines, flat = self.outlines, self.flat
        areas = (outlines.lengths_mm + outlines.lengths_mm[outlines.before]) / 2 * self.slice_mm
        if len(areas) > _SAMPLES * 2:  # so dense that the vertices can take turns
            parts = [(outlines.starts_mm, outlines.slices + np.arange(len(areas)) % 2, areas)]
        else:
            parts = [(outlines.starts_mm, outlines.slices + upper, areas / 2) for upper in (0, 1)]
        if count := min(flat.voxels, _SAMPLES):
            places = np.arange(count)
            places = ((places + places * _GOLDEN % 1) * (flat.voxels / count)).astype(np.int64)
            indices = keys.unpack(flat.keys_at(places)[1])
            area = flat.voxels / count * self.pixel_mm.prod()
            parts.append(((indices[1:].T + 0.5) * self.pixel_mm, indices[0], np.full(count, area)))
        points_mm, faces, weights = map(np.concatenate, zip(*parts, strict=True))
        return points_mm, faces, weights

    def distances_mm(self, points_mm: Floats, faces: Keys) -> Floats:
        """From some places to this surface."""
        outlines = self.outlines
        own_faces = np.concatenate((outlines.slices, outlines.slices + 1))
        tree = KDTree(np.column_stack((np.tile(outlines.starts_mm, (2, 1)), own_faces * self.slice_mm)), leafsize=32)
        nearest = tree.query(np.column_stack((points_mm, faces * self.slice_mm)))[1].astype(np.int64)
        in_plane_mm = outlines.in_plane_mm(points_mm, nearest % len(outlines.slices))
        distances_mm: Floats = np.hypot(in_plane_mm, (own_faces[nearest] - faces) * self.slice_mm)
        if not self.flat:
            return distances_mm
        # The nearest point of a flat part is on a wall, or straight above or below.
        pixels = keys.pack((faces, *np.floor(points_mm / self.pixel_mm).T))
        rise, left = 0, np.arange(len(pixels))
        while len(left := left[distances_mm[left] > rise * self.slice_mm]):
            for step in {rise, -rise}:
                places = pixels[left] + step * keys.STEPS[0]
                distances_mm[left[self.flat.holds(places)]] = rise * self.slice_mm
            rise += 1
            left = left[(faces[left] + rise < self.flat.box.high[0]) | (faces[left] - rise >= self.flat.box.low[0])]
        return distances_mm


def contour_distances(
    ref: tuple[Sections, Region], pred: tuple[Sections, Region], grid: Grid, cut_faces: Collection[int] = ()
) -> SurfaceDistances:
    """Each side is its shapes with their filling on the grid, and is not empty."""
    surfaces = [_Surface(*side, grid, cut_faces) for side in (ref, pred)]
    there, back = (
        DirectedDistances(target.distances_mm(*source.samples[:2]).round(9), source.samples[2])
        for source, target in (surfaces, surfaces[::-1])
    )
    return SurfaceDistances(there, back)


def uncovered_path_mm(ref: Sections, pred: Sections, tolerance_mm: float) -> float:
    """The length of the reference's outlines that is beyond the tolerance of the prediction's in the same plane."""
    reach_mm = max(tolerance_mm, _SAME_PATH_MM) + 1e-6
    added = shapely.boundary(ref.shapes)
    _, here, there = np.intersect1d(ref.slices, pred.slices, return_indices=True)
    added[here] = shapely.difference(added[here], shapely.buffer(shapely.boundary(pred.shapes[there]), reach_mm))
    return float(shapely.length(added) @ ref.shares)
