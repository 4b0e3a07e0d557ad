"""Closed contours become voxels, by the position of each voxel's centre."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from itertools import pairwise
from operator import and_
from statistics import median_low

import numpy as np
import shapely
from numpy.typing import NDArray

from segeval.core import keys
from segeval.core.drawing import Shapes, without_lines
from segeval.core.grid import Box, Floats, Grid
from segeval.core.keys import Keys
from segeval.core.region import Region, Spans

# Vertices are snapped to this many parts of a pixel, so that rounding in the file cannot move an edge off a centre.
_PARTS = 1000
_THINNEST_WALL_MM = 0.5  # an outline that is closer than this to another everywhere was drawn twice
_MAX_OUTSIDE = 0.02  # of a hole's area: smoothing may push a hole's edge through the outer contour


def fill_nested(outlines: Sequence[Floats], slices: Sequence[int], pixel_mm: float = 1.0) -> Region:
    """As `fill`, but only a contour that lies within another is a hole. Contours that overlap in part are joined."""
    on_slice = defaultdict(list)
    for outline, index in zip(outlines, slices, strict=True):
        on_slice[index].append(outline)
    parts: list[Region] = []
    for index, group in list(on_slice.items()):
        if len(group) > 1 and (within := _nesting_if_overlapping(group, pixel_mm)) is not None:
            parts += _without_holes(on_slice.pop(index), index, within)
    plain = [number for number, index in enumerate(slices) if index in on_slice]
    if plain:
        parts.append(fill([outlines[number] for number in plain], [slices[number] for number in plain]))
    return Region.union(parts)


def plane_shapes(outlines_mm: Sequence[Floats], planes: Keys, *, is_xor: bool) -> Shapes:
    """What the outlines of each plane enclose, by the rules of `fill` or `fill_nested`. Planes count from 0."""
    polygons = _polygons(outlines_mm, is_snapped=False)[0]
    for number in np.flatnonzero(~shapely.is_valid(polygons)):  # an outline may cross or touch itself
        polygons[number] = without_lines(shapely.make_valid(polygons[number]))
    shapes = np.empty(planes.max() + 1, object)
    for plane in range(len(shapes)):
        numbers = np.flatnonzero(planes == plane).tolist()
        group, within = polygons[numbers], None
        if len(numbers) > 1 and not is_xor:
            within = _nesting_if_overlapping([outlines_mm[number] for number in numbers], 1.0)
        if within is None:
            shapes[plane] = reduce(shapely.symmetric_difference, group)
        else:
            solids = (group[outer].difference(shapely.union_all(group[holes])) for outer, holes in _solids(within))
            shapes[plane] = shapely.union_all(list(solids))
    return shapes


def _nesting_if_overlapping(outlines: Sequence[Floats], pixel_mm: float) -> list[set[int]] | None:
    """For each outline, those that it lies within. None if any two are either nested or apart."""
    polygons = _polygons(outlines)[0]
    pairs = shapely.STRtree(polygons).query(polygons)
    within: list[set[int]] = [set() for _ in outlines]
    pairs = pairs[:, pairs[0] < pairs[1]]
    if not pairs.size:
        return None
    shapes = shapely.make_valid(polygons)  # an outline may cross or touch itself
    areas, is_overlapping = shapely.area(shapes), False
    for pair in pairs.T.tolist():
        inner, outer = sorted(pair, key=lambda number: areas[number])
        if not (shared := shapely.intersection(shapes[inner], shapes[outer]).area):
            continue
        is_copy = (
            areas[inner] > 0.7 * areas[outer]
            and shapely.hausdorff_distance(*polygons[pair]) / _PARTS * pixel_mm < _THINNEST_WALL_MM
        )
        if shared >= (1 - _MAX_OUTSIDE) * areas[inner] and not is_copy:
            within[inner].add(outer)
        else:
            is_overlapping = True
    return within if is_overlapping else None


def _without_holes(outlines: Sequence[Floats], index: int, within: list[set[int]]) -> Iterator[Region]:
    """The voxels of each outline that is no hole itself."""
    for number, holes in _solids(within):
        region = fill([outlines[number]], [index])
        for hole in holes:
            region &= fill([outlines[number], outlines[hole]], [index, index])
        yield region


def _solids(within: list[set[int]]) -> Iterator[tuple[int, list[int]]]:
    """Each outline that is no hole, with its holes."""

    @cache
    def depth(number: int) -> int:
        return max((depth(outer) + 1 for outer in within[number]), default=0)

    for number in range(len(within)):
        if depth(number) % 2 == 0:
            yield number, [hole for hole, outers in enumerate(within) if number in outers and depth(hole) % 2]


def fill(outlines: Sequence[Floats], slices: Sequence[int]) -> Region:
    """The centres that lie on a contour, or within an odd number of them.

    Each outline has a line of (row, column) for each vertex, and lies on its slice.
    """
    polygons, vertices, ring_of_vertex = _polygons(outlines)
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


def _polygons(outlines: Sequence[Floats], *, is_snapped: bool = True) -> tuple[NDArray[np.object_], Floats, Keys]:
    """A polygon for each outline, all their vertices, and the outline of each vertex."""
    # Closed, and with the four points that a ring needs even if it is only a point or a line.
    rings = [np.concatenate((outline, outline[[0] * max(4 - len(outline), 1)])) for outline in outlines]
    vertices = (np.concatenate(rings) * _PARTS).round() if is_snapped else np.concatenate(rings)
    ring_of_vertex = np.arange(len(rings)).repeat([len(ring) for ring in rings])
    polygons = shapely.polygons(shapely.linearrings(vertices, indices=ring_of_vertex))
    return np.asarray(polygons), vertices, ring_of_vertex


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


Gap = tuple[int, int]  # the drawn slices below and above some empty ones

_WIDEST_GAP_MM = 30.1
_WIDEST_SINGLE_GAP_MM = 10.1


def drawn_slices(region: Region) -> list[int]:
    return list(np.unique(keys.along(region.starts, 0)).tolist())


def skipped_gaps(region: Region, slice_mm: float) -> list[Gap]:
    """The gaps that look like skipped slices, and not like the space between two lesions.

    Their sign is an outline that goes on beyond the gaps, around a lone slice or in a regular pattern.
    """
    drawn = drawn_slices(region)
    return sorted({*_gaps_around_lone_slices(region, drawn, slice_mm), *_regular_gaps(region, drawn, slice_mm)})


def _regular_gaps(region: Region, drawn: list[int], slice_mm: float) -> Iterator[Gap]:
    """Narrow gaps of one width, with one or two drawn slices between them."""
    chains: list[list[Gap]] = []
    for low, high in pairwise(drawn):
        if high - low > 1 and (high - low) * slice_mm <= _WIDEST_SINGLE_GAP_MM and and_(*_ends(region, (low, high))):
            last_low, last_high = chains[-1][-1] if chains else (0, 0)
            if last_high - last_low == high - low and low - last_high <= 1:
                chains[-1].append((low, high))
            else:
                chains.append([(low, high)])
    for chain in chains:
        if len(chain) > 2 or (len(chain) == 2 and all(_are_alike(*_ends(region, gap)) for gap in chain)):
            yield from chain


def _gaps_around_lone_slices(region: Region, drawn: list[int], slice_mm: float) -> list[Gap]:
    """A lone slice has no drawn neighbour."""
    lone = {index for index in drawn if index - 1 not in drawn and index + 1 not in drawn}
    gaps = [
        (low, high)
        for low, high in pairwise(drawn)
        if lone & {low, high} and (high - low) * slice_mm <= _WIDEST_GAP_MM and and_(*_ends(region, (low, high)))
    ]
    enclosed = {low for low, _ in gaps} & {high for _, high in gaps}
    skipped = [
        (low, high)
        for low, high in gaps
        if enclosed & {low, high} or (lone >= {low, high} and (high - low) * slice_mm <= _WIDEST_SINGLE_GAP_MM)
    ]
    if not any(_are_alike(*_ends(region, gap)) for gap in skipped):
        return []
    # A gap that is much wider than the others lies between two lesions.
    widths = [high - low for low, high in skipped]
    return [(low, high) for low, high in skipped if high - low <= 2 * median_low(widths)]


def interpolated(region: Region, gaps: list[Gap], grid: Grid) -> Region:
    """Shape-based interpolation (Raya and Udupa 1990): linear in the signed distance to the outline."""
    return Region.union([region, *(part for gap in gaps for part in _between(region, gap, grid))])


def _between(region: Region, gap: Gap, grid: Grid) -> Iterator[Region]:
    low, high = gap
    ends = _ends(region, gap)
    # A thin structure that slants moves as a whole. Without this step, only the part that both ends share is filled.
    first, last = (np.average(end.centres(), axis=1, weights=end.lengths) for end in ends)
    drift = np.zeros(3) if _are_alike(*ends) else last - first
    box = Region.union(ends).box.grown((1, *(int(abs(step)) + 2 for step in drift[1:])))
    for index in range(low + 1, high):
        part = (index - low) / (high - low)
        below, above = (
            _depth_mm(end.shifted(tuple((drift * way).round().astype(int).tolist())), box, grid)
            for end, way in zip(ends, (part, part - 1), strict=True)
        )
        depth_mm = (high - index) * below + (index - low) * above
        yield Region.from_array(depth_mm[None] > 0, (index, *box.low[1:]))


def _ends(region: Region, gap: Gap) -> list[Region]:
    """The drawn slices on each side of the gap, both moved to the first slice."""
    slices = keys.along(region.starts, 0)
    return [
        Region(region.starts[slices == index], region.stops[slices == index]).shifted((-index, 0, 0)) for index in gap
    ]


def _are_alike(first: Region, second: Region) -> bool:
    """Whether their Dice is at least 0.5, or one lies within the other, as at the tip of a structure."""
    shared = (first & second).voxels
    return 4 * shared >= first.voxels + second.voxels or shared >= 0.9 * min(first.voxels, second.voxels)


def _depth_mm(first_slice: Region, box: Box, grid: Grid) -> Floats:
    """The distance to the outline, which runs half a pixel from the nearest centres. It is negative outside."""
    from scipy.ndimage import distance_transform_edt

    inside, pixel_mm = first_slice.to_array(box)[1], grid.spacing_mm[1:]
    distance_mm = distance_transform_edt(inside, pixel_mm) + distance_transform_edt(~inside, pixel_mm)
    depth_mm: Floats = np.where(inside, 1, -1) * (distance_mm - pixel_mm.min() / 2)
    return depth_mm
