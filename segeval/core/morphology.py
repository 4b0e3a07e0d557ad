"""Dilation, boundaries and connected components, on runs."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Literal

import numpy as np

from segeval.core import keys
from segeval.core.grid import Box
from segeval.core.keys import Keys
from segeval.core.region import EMPTY, Region, Runs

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


_NO_COMPONENTS = EMPTY.numbered(0)
_PLANE, _ROW, _ = keys.STEPS
# By how much runs are widened, and the steps that are then taken one after another.
_LINKING_STEPS = {
    6: [(0, [_ROW]), (0, [_PLANE])],
    18: [(1, [_ROW]), (1, [_PLANE]), (0, [_PLANE + _ROW]), (0, [_PLANE - _ROW])],
    26: [(1, [_ROW, _PLANE])],
}


def components(region: Region, connectivity: Connectivity = 26) -> Runs:
    """The region's runs, each with the number of its component: from 1, in the order of their first runs."""
    if not region:
        return _NO_COMPONENTS
    numbers = np.arange(len(region.starts))
    for widening, steps in _LINKING_STEPS[connectivity]:
        # Runs are connected if they overlap once one of them is moved by a step. Those go on as one run.
        starts, stops, parts = region.starts, region.stops + widening, numbers
        for step in steps:
            both = np.concatenate((starts, starts + step))
            order = both.argsort(kind="stable")  # merges the two halves in one pass
            starts, parts = both.take(order), np.concatenate((parts, parts)).take(order)
            stops = np.concatenate((stops, stops + step))
            stops.sort(kind="stable")  # a gap stays a gap when starts and stops are sorted apart
            is_gap = np.ones(len(starts) + 1, bool)
            np.greater_equal(starts[1:], stops[:-1], out=is_gap[1:-1])
            links = ((parts[1:] != parts[:-1]) > is_gap[1:-1]).nonzero()[0]
            joined = _joined(int(numbers.max()) + 1, parts.take(links), parts[1:].take(links))
            numbers = joined.take(numbers)
            if step != steps[-1]:
                gaps = is_gap.nonzero()[0]
                starts, stops = starts.take(gaps[:-1]), stops.take(gaps[1:] - 1)
                parts = joined.take(parts.take(gaps[:-1]))
    return Runs(region.starts, region.stops, numbers + 1)


def _joined(count: int, here: Keys, there: Keys) -> Keys:
    """A number for each of `count` parts, from 0 and in order, which linked parts share.

    This is union-find on all links at once. SciPy's takes longer to import than a cohort takes to label.
    """
    own = np.arange(count)
    roots = own.copy()
    while len(here):
        np.minimum.at(roots, np.maximum(here, there), np.minimum(here, there))
        while np.count_nonzero((higher := roots.take(roots)) != roots):
            roots = higher.take(higher)
        here, there = roots.take(here), roots.take(there)
        apart = (here != there).nonzero()[0]
        here, there = here.take(apart), there.take(apart)
    numbers: Keys = (roots == own).cumsum().take(roots) - 1
    return numbers
