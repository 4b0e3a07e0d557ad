"""Dilation, boundaries and connected components, on runs."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import Literal

import cc3d
import numpy as np

from segeval.core import keys
from segeval.core.grid import Box
from segeval.core.keys import Keys
from segeval.core.region import EMPTY, Region, Runs, Spans, paint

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


# Below this many voxels per run, labelling the whole box is quicker than linking the runs.
_SPARSE_VOXELS_PER_RUN = 100
_NO_COMPONENTS = EMPTY.numbered(0)


def components(region: Region, connectivity: Connectivity = 26) -> Runs:
    """The region's runs, each with the number of its component: from 1, in the order of their first runs."""
    if not region:
        return _NO_COMPONENTS
    box = region.box
    if box.size > _SPARSE_VOXELS_PER_RUN * len(region.starts) + 2**16:
        return Runs(region.starts, region.stops, _by_run_graph(region, connectivity))
    positions = keys.positions_in(box, region.starts)
    # Not bool: cc3d's path for those runs out of labels where an odd-sized array is full of separate voxels.
    image = paint(positions, region.lengths, np.ones(1, np.uint8), box.shape)
    numbers = cc3d.connected_components(image, connectivity=connectivity)
    return Runs(region.starts, region.stops, numbers.reshape(-1)[positions].astype(np.int64))


def _by_run_graph(region: Region, connectivity: Connectivity) -> Keys:
    """Each run's component, from the runs that it touches in the neighbouring rows that follow it."""
    roots = np.arange(len(region.starts))  # the first run that each run is known to be connected to
    for step, is_wide in row_steps(connectivity, ALL_AXES if region.box.shape[0] > 1 else axes_within(0)):
        if step > 0:
            neighbours = Spans(region.starts + (step - is_wide), region.stops + (step + is_wide))
            roots = _joined(roots, *neighbours.touching(region))
    numbers: Keys = (roots == np.arange(len(roots))).cumsum()[roots]
    return numbers


def _joined(roots: Keys, here: Keys, there: Keys) -> Keys:
    """Union-find on all links at once. SciPy's takes longer to import than a cohort takes to label."""
    while len(apart := (roots[here] != roots[there]).nonzero()[0]):
        here, there = roots[here[apart]], roots[there[apart]]
        np.minimum.at(roots, np.maximum(here, there), np.minimum(here, there))
        while ((higher := roots[roots]) != roots).any():
            roots = higher
    return roots
