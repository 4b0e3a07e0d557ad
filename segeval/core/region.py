"""Sets of voxels, stored as runs along the last axis, so that cost follows the foreground and not the image."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from segeval.core import keys
from segeval.core.grid import Box, Index
from segeval.core.keys import Keys

Array = NDArray[Any]
_FEW_VOXELS = 2**15


@dataclass(frozen=True, eq=False)
class Spans:
    """Sorted runs that do not overlap, each within one row. `stops` are one past the end."""

    starts: Keys
    stops: Keys

    def __bool__(self) -> bool:
        return len(self.starts) > 0

    @cached_property
    def lengths(self) -> Keys:
        return self.stops - self.starts

    @cached_property
    def voxels(self) -> int:
        return int(np.add.reduce(self.stops - self.starts))

    @cached_property
    def first_indices(self) -> Keys:
        """The indices of each run's first voxel, as a (3, runs) array."""
        return keys.unpack(self.starts)

    def centres(self) -> NDArray[np.float64]:
        """The indices of each run's middle, as a (3, runs) array."""
        centres = self.first_indices.astype(np.float64)
        centres[2] += (self.lengths - 1) / 2
        return centres

    @cached_property
    def box(self) -> Box:
        if not self:
            return Box((0, 0, 0), (0, 0, 0))
        planes, rows, columns = self.first_indices
        return Box(
            (int(planes[0]), int(rows.min()), int(columns.min())),
            (int(planes[-1]) + 1, int(rows.max()) + 1, int((columns + self.lengths).max())),
        )

    def voxel_keys(self) -> Keys:
        return keys.ranges(self.starts, self.lengths)

    def keys_at(self, places: Keys) -> tuple[Keys, Keys]:
        """For these places among `voxel_keys`, each one's run and its key. The other voxels are not listed."""
        ends = self.lengths.cumsum()
        runs = ends.searchsorted(places, "right")
        return runs, self.stops[runs] - (ends[runs] - places)

    def holds(self, voxels: Keys) -> NDArray[np.bool_]:
        """Whether each of these keys lies in a run."""
        return self.starts.searchsorted(voxels, "right") > self.stops.searchsorted(voxels, "right")

    def touching(self, other: "Spans") -> tuple[Keys, Keys]:
        """For each two runs that share voxels: the run's number here, and its number there."""
        first = other.stops.searchsorted(self.starts, "right")
        counts = other.starts.searchsorted(self.stops, "left") - first
        return np.arange(len(first)).repeat(counts), keys.ranges(first, counts)

    def overlaps(self, other: "Spans") -> tuple[Keys, Keys, "Spans"]:
        """As `touching`, and what the two runs share."""
        here, there = self.touching(other)
        starts = np.maximum(self.starts[here], other.starts[there])
        return here, there, Spans(starts, np.minimum(self.stops[here], other.stops[there]))

    def _within(self, box: Box) -> tuple[NDArray[np.bool_], Keys, Keys]:
        """Which runs reach into the box, and their starts and stops there."""
        planes, rows, columns = self.first_indices
        starts = self.starts + np.maximum(box.low[2] - columns, 0)
        stops = np.minimum(self.stops, self.starts + (box.high[2] - columns))
        kept = (starts < stops) & (planes >= box.low[0]) & (planes < box.high[0])
        kept &= (rows >= box.low[1]) & (rows < box.high[1])
        return kept, starts[kept], stops[kept]


@dataclass(frozen=True, eq=False)
class Runs(Spans):
    """Runs that each hold one non-zero value: a label, or the number of a lesion."""

    values: Array

    @classmethod
    def from_array(cls, array: Array, low: Index = (0, 0, 0)) -> Self:
        """The runs of a 3D array whose first voxel has the indices `low`."""
        positions, values = changes(array.reshape(-1))
        return cls.from_changes(positions, values, Box.of_shape(array.shape, low))

    @classmethod
    def from_changes(cls, positions: Keys, values: Array, box: Box) -> Self:
        """Runs from the positions, in a flat array that covers the box, at which each value begins."""
        kept = values.nonzero()[0]
        if not len(kept):
            return cls(kept, kept, values[:0])
        starts, stops = positions.take(kept), positions.take(kept + 1, mode="clip")
        if values[-1]:
            stops[-1] = box.size
        (planes, rows, columns), values = box.shape, values.take(kept)
        row = starts // columns
        row_starts = row * columns
        if np.count_nonzero(stops - row_starts > columns):  # a value went on from the end of one row into the next
            row_counts = (stops - 1) // columns - row + 1
            row, values = keys.ranges(row, row_counts), values.repeat(row_counts)
            row_starts = row * columns
            starts = np.maximum(starts.repeat(row_counts), row_starts)
            stops = np.minimum(stops.repeat(row_counts), row_starts + columns)
        to_key = row * (keys.STEPS[1] - columns) + (keys.ORIGIN + keys.step(box.low))
        if planes > 1:
            to_key += (row // rows) * (keys.STEPS[0] - rows * keys.STEPS[1])
        return cls(starts + to_key, stops + to_key, values)

    @classmethod
    def joined(cls, parts: "list[Runs]") -> Self:
        """Parts that share no voxel, as one."""
        starts = np.concatenate([part.starts for part in parts])
        order = starts.argsort(kind="stable")
        stops = np.concatenate([part.stops for part in parts])
        return cls(starts[order], stops[order], np.concatenate([part.values for part in parts])[order])

    @property
    def has_overlap(self) -> bool:
        """Whether the parts that were joined did share a voxel."""
        return bool((self.starts[1:] < self.stops[:-1]).any())

    def select(self, which: Array) -> "Runs":
        return Runs(self.starts[which], self.stops[which], self.values[which])

    def within(self, other: Spans) -> "Runs":
        here, _, shared = self.overlaps(other)
        return Runs(shared.starts, shared.stops, self.values[here])

    def clipped(self, box: Box) -> "Runs":
        if box.holds(self.box):
            return self
        kept, starts, stops = self._within(box)
        return Runs(starts, stops, self.values[kept])

    def to_array(self, box: Box) -> Array:
        runs = self.clipped(box)
        return paint(keys.positions_in(box, runs.starts), runs.lengths, runs.values, box.shape)


def changes(flat: Array) -> tuple[Keys, Array]:
    """The positions at which a flat array takes a new value, from position 0, and those values."""
    differs = np.empty(len(flat) + -len(flat) % 8, bool)
    differs[:1], differs[len(flat) :] = True, False
    # Whole numbers differ in either byte order, and swapping it is slow.
    compared = flat if flat.dtype.isnative or flat.dtype.kind == "f" else flat.view(flat.dtype.newbyteorder())
    np.not_equal(compared[1:], compared[:-1], out=differs[1 : len(flat)])
    if len(flat) < _FEW_VOXELS:
        positions = differs.nonzero()[0]
    else:  # changes are rare, so eight flags at a time are skipped first
        words = differs.view(np.uint64)
        used = (words != 0).nonzero()[0]
        within = words.take(used).view(bool).nonzero()[0]
        positions = (used.take(within >> 3) << 3) + (within & 7)
    return positions, flat.take(positions)


def paint(positions: Keys, lengths: Keys, values: Array, shape: Index) -> Array:
    """An array of zeros with a run of each value, from each position in the flat array."""
    edges = np.empty(2 * len(positions) + 2, np.int64)
    edges[0], edges[-1] = 0, shape[0] * shape[1] * shape[2]
    edges[1:-1:2] = positions
    edges[2:-1:2] = positions + lengths
    fills = np.zeros(len(edges) - 1, values.dtype)
    fills[1::2] = values
    return fills.repeat(edges[1:] - edges[:-1]).reshape(shape)


@dataclass(frozen=True, eq=False)
class Region(Spans):
    """Voxels as runs that do not touch, so that equal sets have equal runs."""

    @classmethod
    def of(cls, spans: Spans) -> "Region":
        """The voxels of any sorted runs, whatever their values."""
        starts, stops = spans.starts, spans.stops
        apart = starts[1:] > stops[:-1]
        if np.count_nonzero(apart) == len(apart):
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
        starts, stops = np.concatenate([part.starts for part in parts]), np.concatenate([part.stops for part in parts])
        if len(parts) > 2:
            return cls.from_runs(starts, stops)
        return cls.of(Spans(np.sort(starts, kind="stable"), np.sort(stops, kind="stable")))  # merges them in one pass

    def __or__(self, other: "Region") -> "Region":
        return Region.union((self, other))

    def __and__(self, other: "Region") -> "Region":
        shared = self.overlaps(other)[2]
        return Region(shared.starts, shared.stops)

    def __sub__(self, other: "Region") -> "Region":
        return self & other.complement() if other else self

    def __xor__(self, other: "Region") -> "Region":
        edges = np.concatenate((self.starts, self.stops, other.starts, other.stops))
        edges.sort()
        kept = (edges[0::2] != edges[1::2]).nonzero()[0]
        return Region.of(Spans(edges[0::2].take(kept), edges[1::2].take(kept)))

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


def stacked(regions: Sequence[Spans], steps: Keys) -> Region:
    """As one region, each moved by its step of the keys. The steps must put them in order, and apart."""
    moves = steps.repeat([len(region.starts) for region in regions])
    return Region(
        np.concatenate([region.starts for region in regions]) + moves,
        np.concatenate([region.stops for region in regions]) + moves,
    )


def valued_runs(parts: Iterable[tuple[int, Region]]) -> Runs:
    """The runs of all regions, each with its region's value. `has_overlap` tells whether regions shared a voxel."""
    return Runs.joined([EMPTY.numbered(0), *(region.numbered(value) for value, region in parts)])


def regions_by_value(runs: Runs) -> dict[int, Region]:
    """A region for each value, in order of value, from one sort and with no pass per value."""
    if not runs:
        return {}
    values = runs.values
    if not np.count_nonzero(values != values[0]):
        return {int(values[0]): Region.of(runs)}
    order = values.argsort(kind="stable")
    starts, stops, values = runs.starts[order], runs.stops[order], values[order]
    bounds = [0, *((values[1:] != values[:-1]).nonzero()[0] + 1).tolist(), len(values)]
    return {
        int(values[first]): Region.of(Spans(starts[first:last], stops[first:last])) for first, last in pairwise(bounds)
    }
