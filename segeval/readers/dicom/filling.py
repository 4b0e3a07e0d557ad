"""Closed contours become voxels, by the position of each voxel's centre."""

from collections.abc import Sequence

import numpy as np
import shapely

from segeval.masks import keys
from segeval.masks.grid import Floats
from segeval.masks.keys import Keys
from segeval.masks.region import Region
from segeval.masks.runs import Spans

# Vertices are snapped to this many parts of a pixel, so that rounding in the file cannot move an edge off a centre.
_PARTS = 1000


def fill(outlines: Sequence[Floats], slices: Sequence[int]) -> Region:
    """The centres that lie on a contour, or within an odd number of them.

    Each outline has a line of (row, column) for each vertex, and lies on its slice.
    """
    # Closed, and with the four points that a ring needs even if it is only a point or a line.
    rings = [np.concatenate((outline, outline[[0] * max(4 - len(outline), 1)])) for outline in outlines]
    vertices = (np.concatenate(rings) * _PARTS).round()
    ring_of_vertex = np.arange(len(rings)).repeat([len(ring) for ring in rings])
    polygons = shapely.polygons(shapely.linearrings(vertices, indices=ring_of_vertex))
    shapely.prepare(polygons)
    ring, row, column = tested = _beside_outlines(vertices, ring_of_vertex)
    centres = (polygons[ring], row * _PARTS, column * _PARTS)
    covered = shapely.intersects_xy(*centres)
    # Each answer holds up to the next centre that was tested. The last one of each row lies outside.
    tested[0] = np.asarray(slices)[ring]
    places = keys.pack(tested)
    starts, stops = places[:-1], places[1:]
    on_line = covered.copy()
    on_line[covered] = ~shapely.contains_xy(*(values[covered] for values in centres))
    ends = np.sort(np.concatenate((starts[covered[:-1]], stops[covered[:-1]])))
    is_run = ends[0::2] < ends[1::2]
    odd = Region.of(Spans(ends[0::2][is_run], ends[1::2][is_run]))
    return odd | Region.from_runs(starts[on_line[:-1]], stops[on_line[:-1]])


def _beside_outlines(vertices: Floats, ring_of_vertex: Keys) -> Keys:
    """The sorted (ring, row, column) of the centres at which a row can enter or leave a ring.

    Only these need a test, so the cost follows the outline and not the area.
    """
    is_edge = ring_of_vertex[:-1] == ring_of_vertex[1:]
    first, last = vertices[:-1][is_edge] / _PARTS, vertices[1:][is_edge] / _PARTS
    top = np.ceil(np.minimum(first[:, 0], last[:, 0])).astype(np.int64)
    counts = np.floor(np.maximum(first[:, 0], last[:, 0])).astype(np.int64) + 1 - top
    edge, rows = np.arange(len(top)).repeat(counts), keys.ranges(top, counts)
    rise, run = (last - first)[edge].T
    columns = first[edge, 1] + run * (rows - first[edge, 0]) / np.where(rise, rise, 1)
    crossings = keys.pack((ring_of_vertex[1:][is_edge][edge], rows, columns.round()))
    places = np.sort(np.concatenate((crossings, crossings + 1)))
    return keys.unpack(places[np.diff(places, prepend=0) > 0])
