"""Dilation and boundaries, on runs."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Literal

from segeval.masks import keys
from segeval.masks.box import Box
from segeval.masks.region import Region

Connectivity = Literal[6, 18, 26]
ALL_AXES = (0, 1, 2)


def axes_within(across: int | None) -> tuple[int, ...]:
    """The two axes of a slice, or all three."""
    return tuple(axis for axis in ALL_AXES if axis != across)


def dilated(region: Region, connectivity: Connectivity, axes: tuple[int, ...] = ALL_AXES) -> Region:
    """The region and its neighbours along these axes. Within a slice, 6 means 4, and the others 8."""
    return Region.union(_neighbour_rows(region, connectivity, axes, 1))


def boundary(
    region: Region, connectivity: Connectivity = 6, axes: tuple[int, ...] = ALL_AXES, *, image: Box | None = None
) -> Region:
    """The voxels with a neighbour in the background. Given an `image`, what lies beyond it is no background."""
    if image is not None and not image.holds(region.box.grown(1)):
        background = (dilated(region, connectivity, axes) - region).clipped(image)
        return region & dilated(background, connectivity, axes)
    core = region
    for row in _neighbour_rows(region, connectivity, axes, -1):
        core &= row
    return region - core


def _neighbour_rows(region: Region, connectivity: Connectivity, axes: tuple[int, ...], sign: int) -> Iterator[Region]:
    """The region moved to each neighbouring row, with its runs widened (sign 1) or narrowed (-1) where due."""
    starts, stops = region.starts - sign, region.stops + sign
    resized = Region.from_runs(starts, stops) if sign > 0 else Region(starts[starts < stops], stops[starts < stops])
    for step, is_wide in row_steps(connectivity, axes):
        row = resized if is_wide else region
        yield Region(row.starts + step, row.stops + step)


@cache
def row_steps(connectivity: Connectivity, axes: tuple[int, ...]) -> list[tuple[int, bool]]:
    """The key step to each row that holds neighbours, and whether it holds three of them."""
    most_axes = {6: 1, 18: 2, 26: 3}[connectivity]
    offsets = itertools.product(*((0, -1, 1) if axis in axes else (0,) for axis in (0, 1)))
    moved = {keys.step((*offset, 0)): sum(map(abs, offset)) for offset in offsets}
    return [(step, 2 in axes and count < most_axes) for step, count in moved.items() if count <= most_axes]
