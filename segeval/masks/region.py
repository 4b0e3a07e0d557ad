"""A set of voxels, with the operations of sets."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from segeval.masks import keys
from segeval.masks.box import Box, Index
from segeval.masks.keys import Keys
from segeval.masks.runs import Array, Runs, Spans


@dataclass(frozen=True, eq=False)
class Region(Spans):
    """Voxels as runs that do not touch, so that equal sets have equal runs."""

    @classmethod
    def of(cls, spans: Spans) -> "Region":
        """The voxels of any sorted runs, whatever their values."""
        starts, stops = spans.starts, spans.stops
        apart = starts[1:] > stops[:-1]
        if apart.all():
            return cls(starts, stops)
        return cls(starts[np.concatenate(((True,), apart))], stops[np.concatenate((apart, (True,)))])

    @classmethod
    def of_box(cls, box: Box) -> "Region":
        runs = Runs.from_changes(np.zeros(1, np.int64), np.ones(1, bool), box)
        return cls(runs.starts, runs.stops)

    @classmethod
    def from_array(cls, array: Array, low: Index = (0, 0, 0)) -> "Region":
        """The non-zero voxels of a 3D array whose first voxel has the indices `low`."""
        runs = Runs.from_array(array.astype(bool, copy=False), low)
        return cls(runs.starts, runs.stops)

    @classmethod
    def from_runs(cls, starts: Keys, stops: Keys) -> "Region":
        """The voxels of runs in any order, which may overlap."""
        # A gap between runs stays a gap when starts and stops are sorted apart.
        return cls.of(Spans(np.sort(starts), np.sort(stops)))

    @classmethod
    def union(cls, regions: Iterable["Region"]) -> "Region":
        parts = [region for region in regions if region]
        if len(parts) < 2:
            return parts[0] if parts else EMPTY
        starts = np.concatenate([part.starts for part in parts])
        return cls.from_runs(starts, np.concatenate([part.stops for part in parts]))

    def __or__(self, other: "Region") -> "Region":
        return Region.union((self, other))

    def __and__(self, other: "Region") -> "Region":
        shared = self.overlaps(other)[2]
        return Region(shared.starts, shared.stops)

    def __sub__(self, other: "Region") -> "Region":
        return self & other.complement() if other else self

    def __xor__(self, other: "Region") -> "Region":
        return (self - other) | (other - self)

    def complement(self) -> "Region":
        """Everything else. It has no bounds, so it serves only to intersect with."""
        return Region(np.append(0, self.stops), np.append(self.starts, np.iinfo(np.int64).max))

    def shifted(self, offset: Index) -> "Region":
        step = keys.step(offset)
        return Region(self.starts + step, self.stops + step)

    def clipped(self, box: Box) -> "Region":
        return self if not self or box.holds(self.box) else Region(*self._within(box)[1:])

    def numbered(self, number: int) -> Runs:
        """The runs, each with this value."""
        return Runs(self.starts, self.stops, np.full(len(self.starts), number))

    def to_array(self, box: Box) -> NDArray[np.bool_]:
        return self.numbered(True).to_array(box)


EMPTY = Region(np.empty(0, np.int64), np.empty(0, np.int64))


def valued_runs(parts: Iterable[tuple[int, Region]]) -> Runs:
    """The runs of all regions, each with its region's value. `has_overlap` tells whether regions shared a voxel."""
    return Runs.joined([EMPTY.numbered(0), *(region.numbered(value) for value, region in parts)])


def regions_by_value(runs: Runs) -> dict[int, Region]:
    """A region for each value, in order of value, from one sort and with no pass per value."""
    if not runs:
        return {}
    values = runs.values
    if values.min() == values.max():
        return {int(values[0]): Region.of(runs)}
    order = values.argsort(kind="stable")
    starts, stops, values = runs.starts[order], runs.stops[order], values[order]
    bounds = [0, *((values[1:] != values[:-1]).nonzero()[0] + 1).tolist(), len(values)]
    return {
        int(values[first]): Region.of(Spans(starts[first:last], stops[first:last])) for first, last in pairwise(bounds)
    }
