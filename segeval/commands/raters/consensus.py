"""The raters' votes, their consensus, and the files that show both."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from segeval.commands.raters import ConsensusOptions
from segeval.core.grid import Floats, Grid
from segeval.core.region import EMPTY, Array, Region, Runs, Spans, regions_by_value
from segeval.io.writing import default_extension, label_map, mask_bytes, structure_file
from segeval.labels.names import is_number

_STAPLE_MOST_ROUNDS = 1000
_STAPLE_SETTLED = 1e-7


@dataclass(frozen=True, eq=False)
class Votes:
    """`values` has a row for each rater and a column for each stretch: a label's number, or 0 for background."""

    stretches: Spans
    values: Array
    image_voxels: int

    @classmethod
    def of(cls, masks: Sequence[Runs], image_voxels: int) -> "Votes":
        edges = np.sort(np.concatenate([ends for mask in masks for ends in (mask.starts, mask.stops)]), kind="stable")
        firsts = (edges[1:] != edges[:-1]).nonzero()[0]
        starts, stops = edges[firsts], edges[firsts + 1]
        values = np.zeros((len(masks), len(starts)), np.int32)
        for row, mask in zip(values, masks, strict=True):
            if mask:
                run = mask.starts.searchsorted(starts, "right") - 1
                row[:] = mask.values[run] * ((run >= 0) & (starts < mask.stops[run]))
        marked = values.any(axis=0)
        return cls(Spans(starts[marked], stops[marked]), values[:, marked], image_voxels)

    def support(self) -> Runs:
        """How many raters gave each voxel its most frequent label."""
        return self._runs(self._leading()[1])

    def consensus(self, labels: Sequence[str], options: ConsensusOptions) -> dict[str, Region]:
        """The labels that it does not leave empty. `labels` has the name of each number, from 1."""
        return {labels[number - 1]: region for number, region in regions_by_value(self._winners(options)).items()}

    def _winners(self, options: ConsensusOptions) -> Runs:
        if options.consensus == "staple":
            return self._runs(self._staple())
        label, votes = self._leading()
        raters = len(self.values)
        if options.consensus == "union":
            return self._runs(label)
        if options.consensus == "intersection":
            return self._runs(label * (votes == raters))
        against = raters - np.count_nonzero(self.values, axis=0)
        # A label that ties with the background wins if the voxel is foreground to most.
        wins_tie = (2 * against < raters) | (options.ties == "foreground")
        return self._runs(label * ((votes > against) | ((votes == against) & wins_tie)))

    def _leading(self) -> tuple[Array, Array]:
        """The most frequent label, the lowest if several tie, and its votes."""
        votes = np.array([(self.values == row).sum(axis=0) * (row > 0) for row in self.values])
        most = votes.max(axis=0)
        return np.where(votes == most, self.values, np.iinfo(np.int32).max).min(axis=0), most

    def _staple(self) -> Array:
        """Each label is estimated against all else. A voxel takes the likeliest one, if that is above a half."""
        chosen, best = np.zeros(len(self.stretches.starts), np.int32), np.full(len(self.stretches.starts), 0.5)
        for label in range(1, int(self.values.max(initial=0)) + 1):
            where = (self.values == label).any(axis=0).nonzero()[0]
            if len(where):
                chance = staple(self.values[:, where] == label, self.stretches.lengths[where], self.image_voxels)
                wins = chance > best[where] + 1e-9  # two raters who mirror each other leave exactly a half
                chosen[where[wins]], best[where[wins]] = label, chance[wins]
        return chosen

    def _runs(self, values: Array) -> Runs:
        return Runs(self.stretches.starts, self.stretches.stops, values).select(values.nonzero()[0])


def staple(marks: NDArray[np.bool_], voxels: Array, image_voxels: int) -> Floats:
    """The chance that each column is foreground, by the estimate of Warfield, Zou and Wells, started as ITK does.

    Voxels with the same pattern of marks behave alike, so each pattern is one weighted row, the unmarked one too.
    """
    packed = np.ascontiguousarray(np.packbits(marks, axis=0).T)
    _, firsts, pattern_of = np.unique(packed.view(f"S{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    patterns = np.vstack((marks[:, firsts].T, np.zeros(len(marks), bool)))
    weights = np.append(np.bincount(pattern_of, voxels), max(image_voxels - voxels.sum(), 1))
    chance: Floats = patterns.mean(axis=1)
    prior = np.average(chance, weights=weights)
    rates = np.zeros((2, len(marks)))
    for _ in range(_STAPLE_MOST_ROUNDS):
        inside, outside = weights * chance, weights * (1 - chance)
        earlier, rates = rates, np.array([inside @ patterns / inside.sum(), outside @ ~patterns / outside.sum()])
        sensitivity, specificity = rates.clip(1e-15, 1 - 1e-15)
        in_favour = np.log(prior) + np.log(np.where(patterns, sensitivity, 1 - sensitivity)).sum(axis=1)
        against = np.log1p(-prior) + np.log(np.where(patterns, 1 - specificity, specificity)).sum(axis=1)
        chance = np.exp(in_favour - np.logaddexp(in_favour, against))
        if np.abs(rates - earlier).max() < _STAPLE_SETTLED:
            break
    return chance[pattern_of]


def pack(runs: Runs) -> bytes:
    """Compressed, since every case's record keeps its maps."""
    numbers = np.concatenate((np.diff(runs.starts, prepend=0), runs.lengths, runs.values), dtype="<i8")
    return zlib_ng.compress(numbers.tobytes(), 2)


def _unpack(packed: bytes) -> Runs:
    steps, lengths, values = np.frombuffer(zlib_ng.decompress(packed), "<i8").reshape(3, -1)
    starts = steps.cumsum()
    return Runs(starts, starts + lengths, values)


@dataclass(frozen=True)
class Maps:
    """One case's maps, as packed runs. They become files only when the labels of the whole cohort are known."""

    grid: Grid
    axes: int  # of the first rater's file
    is_label_map: bool  # whether the labels are numbers that share no voxel, and so compete for each
    consensus: dict[str, bytes]  # by label
    support: dict[str, bytes]  # the raters behind each voxel, by label; for a label map, all under its first
    ignored: bytes

    def label_map_files(self, case: str, raters: int, ignored: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """A cohort's only label takes the value 1 if it has a name. Ignored voxels keep their value."""
        parts = [(int(name) if is_number(name) else 1, self._region(name)) for name in self.consensus]
        parts += [(int(value), Region.of(_unpack(self.ignored))) for value in ignored if is_number(value)][:1]
        support = next(filter(None, map(_unpack, self.support.values())), label_map(()))
        for folder, extension, content in self._files(label_map(parts), support, raters):
            yield f"{folder}/{case}.{extension}", content

    def structure_files(self, case: str, raters: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
        """`raters` has each label's number of raters."""
        for label, count in raters.items():
            support = _unpack(self.support[label]) if label in self.support else label_map(())
            for folder, extension, content in self._files(label_map([(1, self._region(label))]), support, count):
                yield f"{folder}/{structure_file(case, label, extension)}", content

    def _region(self, label: str) -> Region:
        return Region.of(_unpack(self.consensus[label])) if label in self.consensus else EMPTY

    def _files(self, consensus: Runs, support: Runs, raters: int) -> Iterator[tuple[str, str, bytes]]:
        """Each file's folder, extension and content."""
        extension = default_extension(self.grid)
        yield "consensus", extension, mask_bytes(consensus, self.grid, extension, axes=self.axes)
        if self.grid.physical:
            # Counts with a slope, which is rounded down so that half of the raters are never above 0.5.
            counts = Runs(support.starts, support.stops, support.values.astype(np.min_scalar_type(raters)))
            slope = np.float32(1 / raters)
            slope = np.nextafter(slope, np.float32(0)) if float(slope) > 1 / raters else slope
            yield "agreement", "nii.gz", mask_bytes(counts, self.grid, slope=float(slope), axes=self.axes)
        else:
            proportions = Runs(support.starts, support.stops, (support.values / raters).astype(np.float32))
            yield "agreement", "tif", mask_bytes(proportions, self.grid, "tif")
