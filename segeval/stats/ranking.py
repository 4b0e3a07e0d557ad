"""The ranking schemes of challenges (Wiesenfarth et al., Sci Rep 2021), for the observed units and for resamples.

`values` has a row for each method and a column for each unit, and higher is better. `counts` has a row for each draw,
with how often it takes each unit. What is returned has a row for each method and a column for each draw.
"""

from itertools import combinations
from typing import Literal

import numpy as np

from segeval.core.grid import Floats
from segeval.stats.intervals import NOISE

Scheme = Literal["cases", "means", "wins"]
_ONE_SIDED_Z = 1.6448536269514722  # for a p of 0.05


def scheme_scores(scheme: Scheme, values: Floats, counts: Floats) -> Floats:
    """Minus the mean rank, the mean, or the proportion of the other methods that are beaten. Higher is better."""
    if scheme == "wins":
        return _wins(values, counts) / max(len(values) - 1, 1)
    by_unit = -1.0 - _count_above(values) if scheme == "cases" else values
    return np.asarray(by_unit @ counts.T / np.maximum(counts.sum(axis=1), 1))


def mid_places(scores: Floats) -> Floats:
    """1 for the highest in each column. Tied methods share the mean of their places."""
    return np.asarray((len(scores) + 1 + _count_above(scores) - _count_above(-scores)) / 2)


def _count_above(scores: Floats) -> Floats:
    """For each method and column, how many methods are higher by more than rounding."""
    tie = NOISE * np.abs(scores).max(axis=0, initial=0)
    return np.asarray(np.count_nonzero(scores[:, None] - tie > scores, axis=0), np.float64)


def _wins(values: Floats, counts: Floats) -> Floats:
    wins = np.zeros((len(values), len(counts)))
    by_unit = np.ascontiguousarray(counts.T)
    for first, second in combinations(range(len(values)), 2):
        z = signed_rank_z(values[first], values[second], by_unit)
        wins[first] += z >= _ONE_SIDED_Z
        wins[second] += z <= -_ONE_SIDED_Z
    return wins


def signed_rank_z(first: Floats, second: Floats, by_unit: Floats) -> Floats:
    """Wilcoxon's test by the normal approximation: without zeros, and corrected for ties and for continuity.

    `by_unit` has the counts, with a row for each unit.
    """
    sizes, tie = np.abs(first - second), NOISE * np.maximum(np.abs(first), np.abs(second))
    used = (sizes > tie).nonzero()[0]
    if not len(used):
        return np.zeros(by_unit.shape[1])
    used = used[sizes[used].argsort()]
    starts = np.append(True, np.diff(sizes[used]) > tie[used][1:]).nonzero()[0]  # of the groups of equal sizes
    tied = by_unit[used]
    signed = tied * np.sign(first - second)[used, None]
    if len(starts) < len(used):
        tied, signed = np.add.reduceat(tied, starts), np.add.reduceat(signed, starts)
    ranks = tied.cumsum(axis=0) - (tied - 1) / 2
    excess = np.einsum("ij,ij->j", ranks, signed) / 2  # of the positive ranks' sum over its expected value
    variance = np.einsum("ij,ij,ij->j", ranks, ranks, tied) / 4
    return np.asarray((excess - np.sign(excess) / 2) / np.sqrt(np.where(variance > 0, variance, 1)))
