"""Structures that were drawn on only some of their slices, for the planning system to interpolate."""

from collections.abc import Iterator
from itertools import pairwise
from operator import and_
from statistics import median_low

import numpy as np

from segeval.masks import keys
from segeval.masks.box import Box
from segeval.masks.grid import Floats, Grid
from segeval.masks.region import Region

Gap = tuple[int, int]  # the drawn slices below and above some empty ones

_WIDEST_GAP_MM = 30.1
_WIDEST_SINGLE_GAP_MM = 10.1


def drawn_slices(region: Region) -> list[int]:
    return list(np.unique(keys.along(region.starts, 0)).tolist())


def skipped_gaps(region: Region, slice_mm: float) -> list[Gap]:
    """The gaps that look like skipped slices, and not like the space between two lesions.

    Their sign is a lone slice, with no drawn neighbour, whose outline goes on beyond the gaps.
    """
    drawn = drawn_slices(region)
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
    box = Region.union(ends).box.grown(1)
    below, above = (_depth_mm(end, box, grid) for end in ends)
    for index in range(low + 1, high):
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
