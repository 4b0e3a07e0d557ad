"""Votes on voxels, counted once for each stretch of a row on which no rater's mask changes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segeval.masks.grid import Floats
from segeval.masks.runs import Array, Runs, Spans
from segeval.options.raters import ConsensusOptions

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

    def without(self, rater: int) -> "Votes":
        return Votes(self.stretches, np.delete(self.values, rater, axis=0), self.image_voxels)

    def support(self) -> Runs:
        """How many raters gave each voxel its most frequent label."""
        return self._runs(self._leading()[1].astype(np.min_scalar_type(len(self.values))))

    def consensus(self, options: ConsensusOptions) -> Runs:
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
        for_it = np.log(prior) + np.log(np.where(patterns, sensitivity, 1 - sensitivity)).sum(axis=1)
        against = np.log1p(-prior) + np.log(np.where(patterns, 1 - specificity, specificity)).sum(axis=1)
        chance = np.exp(for_it - np.logaddexp(for_it, against))
        if np.abs(rates - earlier).max() < _STAPLE_SETTLED:
            break
    return chance[pattern_of]
