"""Boxes of voxel indices."""

import itertools
import math
from operator import add, le, sub
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Index = tuple[int, ...]


class Box(NamedTuple):
    """The indices from `low` up to, but not including, `high`. They may lie outside any image."""

    low: Index
    high: Index

    @classmethod
    def of_shape(cls, shape: Index, low: Index = (0, 0, 0)) -> "Box":
        return cls(low, tuple(map(add, low, shape)))

    @classmethod
    def around(cls, points: ArrayLike) -> "Box":
        """The smallest box of whole indices that spans the points, which are the columns of a (3, n) array."""
        low, high = np.floor(np.min(points, axis=1)), np.ceil(np.max(points, axis=1))
        return cls(tuple(map(int, low)), tuple(int(end) + 1 for end in high))

    @property
    def shape(self) -> Index:
        low, high = self
        return max(high[0] - low[0], 0), max(high[1] - low[1], 0), max(high[2] - low[2], 0)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def corners(self) -> NDArray[np.float64]:
        """The eight outer corners of the voxels, as the columns of a (3, 8) array of indices."""
        return np.array(list(itertools.product(*zip(self.low, self.high, strict=True))), np.float64).T - 0.5

    def grown(self, margin: int | Index) -> "Box":
        margins = (margin,) * 3 if isinstance(margin, int) else margin
        return Box(tuple(map(sub, self.low, margins)), tuple(map(add, self.high, margins)))

    def intersection(self, other: "Box") -> "Box":
        return Box(tuple(map(max, self.low, other.low)), tuple(map(min, self.high, other.high)))

    def hull(self, other: "Box") -> "Box":
        return Box(tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high)))

    def holds(self, other: "Box") -> bool:
        return all(map(le, self.low + other.high, other.low + self.high))

    def slices_in(self, outer: "Box") -> tuple[slice, ...]:
        """Where this box lies in an array that covers `outer`."""
        return tuple(
            slice(low - start, high - start) for low, high, start in zip(self.low, self.high, outer.low, strict=True)
        )
