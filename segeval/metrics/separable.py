"""Exact distances to far targets, an axis at a time. The axes must be at right angles.

A squared distance is a sum of three squares. So the nearest target is found within each row of targets, then within
each plane of targets, and last among the planes. Unlike in a k-d tree, the cost does not depend on the distance.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from segeval.core import keys
from segeval.core.grid import Floats
from segeval.core.keys import Keys
from segeval.core.region import Array

_BATCH_VALUES = 2**16  # keeps the temporary arrays in the CPU's cache
_STEPS_PER_QUERY = 5  # for each plane of targets
_STEPS_PER_ROW_CELL = 40
_STEPS_PER_PLANE = 50_000
_MOST_CELLS = 2**22


class SeparableSearch:
    """From the same queries to any targets. A cell is a row and a column of the queries' box."""

    def __init__(self, queries: Keys, axes_mm: Floats) -> None:
        self._queries = queries
        self._weights = np.square(axes_mm).sum(axis=0)
        self._planes, self._rows, self._columns = (_span(keys.along(queries, axis)) for axis in range(3))

    def steps(self, targets: Keys) -> float:
        """What the search costs, in additions. The targets are in order."""
        cells = len(self._rows) * len(self._columns)
        if cells > _MOST_CELLS:
            return np.inf
        planes, rows = (len(_firsts(targets >> (keys.AXIS_BITS * axes))) for axes in (2, 1))
        per_plane = _STEPS_PER_QUERY * len(self._queries) + _STEPS_PER_PLANE
        return planes * per_plane + rows * (cells + _STEPS_PER_ROW_CELL * len(self._columns))

    def nearest_mm(self, targets: Keys) -> Floats:
        """For each query, the distance to the nearest target. The targets are in order."""
        best = np.full(len(self._queries), np.inf)
        own_planes, own_cells = self._places
        planes = keys.along(targets, 0)
        for first, last in pairwise([*_firsts(planes).tolist(), len(targets)]):
            within = self._within_plane(targets[first:last])
            across = self._weights[0] * np.square(self._planes - planes[first])
            for start in range(0, len(best), _BATCH_VALUES // 4):
                batch = slice(start, start + _BATCH_VALUES // 4)
                squares = within.take(own_cells[batch], mode="wrap")
                squares += across.take(own_planes[batch], mode="wrap")
                np.minimum(best[batch], squares, out=best[batch])
        np.sqrt(best, out=best)
        return best

    @cached_property
    def _places(self) -> tuple[Keys, Keys]:
        planes, rows, columns = (keys.along(self._queries, axis) for axis in range(3))
        return planes - self._planes[0], (rows - self._rows[0]) * len(self._columns) + (columns - self._columns[0])

    def _within_plane(self, targets: Keys) -> Floats:
        """Each cell's squared distance to the nearest of one plane's targets."""
        row_keys = targets[_firsts(targets >> keys.AXIS_BITS)]
        places = (row_keys - keys.along(row_keys, 2))[:, None] + self._columns
        # A neighbour in another row is further away in keys than any in the same row.
        after = targets.searchsorted(places)
        before_gap, after_gap = (np.abs(targets.take(near, mode="clip") - places) for near in (after - 1, after))
        along: Array = np.square(np.minimum(before_gap, after_gap))
        across: Array = np.square(self._rows - keys.along(row_keys, 1)[:, None])
        unit = 1.0
        if self._weights[1] == self._weights[2]:  # small whole numbers are added several times as fast
            dtype = np.min_scalar_type(along.max() + across.max())
            along, across, unit = along.astype(dtype), across.astype(dtype), self._weights[2]
        else:
            along, across = along * self._weights[2], across * self._weights[1]
        best = across[0, :, None] + along[0]
        count = max(_BATCH_VALUES // best.size, 1)
        for start in range(1, len(along), count):
            sums = across[start : start + count, :, None] + along[start : start + count, None]
            np.minimum(best, sums.min(axis=0) if count > 1 else sums[0], out=best)
        squares: Floats = best.reshape(-1) * unit
        return squares


def _span(indices: Keys) -> Keys:
    return np.arange(indices.min(), indices.max() + 1)


def _firsts(ordered: Keys) -> Keys:
    """Where each distinct value begins."""
    return np.append(True, ordered[1:] != ordered[:-1]).nonzero()[0]
