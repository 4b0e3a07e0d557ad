"""Methods scored on the same images: tests of their paired differences, and their ranks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from segeval.core.grid import Floats
from segeval.stats.bootstrap import RESAMPLES, random_bytes, resampled_means, resampled_sums, whole_numbers
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP, NOISE, by_size, percentile_bounds, two_sided_p, varies

FEWEST_FOR_TEST = 3
FLIPS = 9999
_MOST_FOR_EXACT = 24
_SIGNS_AT_A_TIME = 2**18


class Difference(NamedTuple):
    difference: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p: float | None = None
    z: float | None = None
    p_z: float | None = None
    normality_p: float | None = None


def paired_differences(differences: Floats, seed: int) -> list[Difference]:
    """For each row, which has a value or NaN for each subject: its mean, interval and tests."""
    found = [Difference()] * len(differences)
    p_values = sign_flip_p(np.nan_to_num(differences), seed)
    for rows, values in by_size(differences):
        size, means = values.shape[1], values.mean(axis=1)
        for row, mean in zip(rows.tolist(), means.tolist(), strict=True):
            found[row] = Difference(mean, p=p_values[row] if size >= FEWEST_FOR_TEST else None)
        if size >= FEWEST_FOR_BOOTSTRAP and (varying := varies(values)).any():
            resampled = resampled_means(values[varying], seed)
            parts = (rows[varying], means[varying], percentile_bounds(resampled), *_spread_and_normality(resampled))
            for row, mean, (low, high), sd, normality in zip(*(part.tolist() for part in parts), strict=True):
                found[row] = Difference(mean, low, high, found[row].p, mean / sd, two_sided_p(mean / sd), normality)
    return found


def sign_flip_p(differences: Floats, seed: int) -> list[float]:
    """For each row, the proportion of all changes of sign that give a sum at least as far from zero.

    It is exact for few differences, and for those of one size, where it is McNemar's exact test. Otherwise
    signs are drawn. Draws cannot give a p below 1 in 10,000, which Holm's correction of many tests needs, so
    Hoeffding's upper bound takes over there.
    """
    whole, _ = whole_numbers(differences)
    sizes = np.abs(whole)
    counts, totals = np.count_nonzero(whole, axis=1), np.abs(whole.sum(axis=1))
    limits = totals - counts  # rounding must not break a tie
    with np.errstate(invalid="ignore"):
        p_values = np.minimum(2 * np.exp(-(totals**2) / (2 * (whole**2).sum(axis=1))), 1)
    are_alike = sizes.sum(axis=1) == counts * sizes.max(axis=1)
    is_exact = are_alike | (counts <= _MOST_FOR_EXACT)
    for row in is_exact.nonzero()[0]:
        values = whole[row][whole[row] != 0]
        wins = int((values > 0).sum())
        p_values[row] = mcnemar_p(wins, len(values) - wins) if are_alike[row] else _enumerated_p(values, limits[row])
    if (drawn := ~is_exact & (p_values > 1 / (FLIPS + 1))).any():
        p_values[drawn] = _drawn_p(whole[drawn], limits[drawn], seed)
    return list(p_values.tolist())


def mcnemar_p(only_first: int, only_second: int) -> float:
    """The exact test, from the two counts of images on which the methods disagree."""
    count, ways, tail = only_first + only_second, 1, 0
    for fewer in range(min(only_first, only_second) + 1):
        tail += ways
        ways = ways * (count - fewer) // (fewer + 1)
    return min(2 * tail / (1 << count), 1.0)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjusted across those that are not None."""
    made = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for before, (p, place) in enumerate(made):
        adjusted[place] = highest = min(max(highest, p * (len(made) - before)), 1.0)
    return adjusted


def _enumerated_p(values: Floats, limit: float) -> float:
    """Each half's sums are listed, and their pairs counted without listing those."""
    if limit <= 0:
        return 1.0
    halves = []
    for part in (values[::2], values[1::2]):
        sums = np.zeros(1)
        for value in part:
            sums = np.concatenate((sums - value, sums + value))
        halves.append(np.sort(sums))
    beyond = len(halves[1]) - halves[1].searchsorted(limit - halves[0])
    return math.ldexp(2 * int(beyond.sum()), -len(values))


def _drawn_p(whole: Floats, limits: Floats, seed: int) -> Floats:
    units, totals = whole.shape[1], whole.sum(axis=1)
    batch = min(max(_SIGNS_AT_A_TIME // units, 1), FLIPS)
    beyond = np.ones(len(whole))  # the signs as observed
    for first in range(0, FLIPS, batch):
        size = min(batch, FLIPS - first) * units
        flipped = np.unpackbits(np.frombuffer(random_bytes(seed, f"flip {first}", size // 8 + 1), np.uint8), count=size)
        sums = flipped.reshape(-1, units).astype(np.float64) @ whole.T
        beyond += ((sums <= (totals - limits) / 2) | (sums >= (totals + limits) / 2)).sum(axis=0)
    return beyond / (FLIPS + 1)


def _spread_and_normality(resampled: Floats) -> tuple[Floats, Floats]:
    """Each row's standard deviation, and the p of Jarque and Bera's test of normality."""
    count = resampled.shape[1]
    offsets = resampled - resampled.mean(axis=1, keepdims=True)
    squares = offsets**2
    variance = squares.mean(axis=1)
    skew, kurtosis = (squares * offsets).mean(axis=1) / variance**1.5, (squares**2).mean(axis=1) / variance**2
    return np.sqrt(variance * count / (count - 1)), np.exp(-count / 12 * (skew**2 + (kurtosis - 3) ** 2 / 4))


class Rank(NamedTuple):
    rank: int  # tied methods share the best of their places
    rank_low: int | None = None
    rank_high: int | None = None
    share_first: float | None = None
    kendall_tau: float | None = None  # of the whole ranking: the mean tau-b between it and the resampled ones


def rank_methods(scores: Floats, seed: int) -> list[list[Rank]]:
    """`scores` is indexed by metric, method and subject. Higher is better, and none is NaN."""
    metrics, methods, units = scores.shape
    if units < FEWEST_FOR_BOOTSTRAP:
        return [_ranks(values, None) for values in scores]
    sums = resampled_sums(scores.reshape(-1, units), seed).reshape(metrics, methods, RESAMPLES)
    return [_ranks(values, resampled) for values, resampled in zip(scores, sums, strict=True)]


def first_rankings(ranks: Iterable[Mapping[str, Any]]) -> list[list[Mapping[str, Any]]]:
    """From a label's rows of ranks.csv, each group's first metric. By default: Dice, and the proportion clean."""
    rankings: dict[str, list[Mapping[str, Any]]] = {}
    for row in ranks:
        ranking = rankings.setdefault(row["group"], [])
        if not ranking or ranking[0]["metric"] == row["metric"]:
            ranking.append(row)
    return list(rankings.values())


def _ranks(values: Floats, resampled_sums: Floats | None) -> list[Rank]:
    tie = NOISE * float(np.abs(values).max()) * values.shape[1]
    observed = _places(values.sum(axis=1, keepdims=True), tie)
    if resampled_sums is None or not varies(values).any():
        return [Rank(place) for place in observed[:, 0].tolist()]
    places = _places(resampled_sums, tie)
    ordered, tail = np.sort(places), RESAMPLES // 40
    columns = observed[:, 0], ordered[:, tail], ordered[:, -1 - tail], (places == 1).mean(axis=1)
    tau = _mean_tau(observed, places)
    return [
        Rank(*cells)._replace(kendall_tau=tau) for cells in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _places(sums: Floats, tie: float) -> Floats:
    return np.asarray(1 + np.count_nonzero(sums[:, None] - tie > sums, axis=0))


def _mean_tau(observed: Floats, resampled: Floats) -> float | None:
    """A resample in which all methods tie agrees with nothing, and counts as 0."""
    firsts, seconds = np.triu_indices(len(observed), 1)
    expected, orders = (np.sign(places[firsts] - places[seconds]) for places in (observed, resampled))
    if not expected.any():
        return None
    untied = np.count_nonzero(expected) * np.count_nonzero(orders, axis=0)
    return float(((expected * orders).sum(axis=0) / np.sqrt(np.maximum(untied, 1))).mean())
