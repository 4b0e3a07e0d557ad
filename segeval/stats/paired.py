"""Methods scored on the same images: tests of their paired differences, and their ranks."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from segeval.core.grid import Floats
from segeval.stats.bootstrap import (
    RESAMPLES,
    mid_ranks,
    quantiles,
    random_bytes,
    resampled_means,
    resampled_medians,
    resampled_sums,
    whole_numbers,
)
from segeval.stats.distributions import t_quantile, two_sided_p, two_sided_t_p
from segeval.stats.intervals import FEWEST_FOR_INTERVAL, NOISE, Estimate, varies

FEWEST_FOR_TEST = 3
FEWEST_FOR_Z = 30  # below this, the bootstrap Z test gives a p that is far too small
FLIPS = 9999
_MOST_FOR_EXACT = 24
_MOST_DF_OF_TWO_RUNS = 3.0
_SIGNS_AT_A_TIME = 2**18


class SignFlip(NamedTuple):
    p: float | None = None
    # The bootstrap Z test of the same differences:
    z: float | None = None
    p_z: float | None = None
    normality_p: float | None = None


def sign_flips(differences: Floats, seed: int) -> list[SignFlip]:
    """The tests of each row, which has a difference for each subject."""
    size = differences.shape[1]
    if size < FEWEST_FOR_TEST:
        return [SignFlip()] * len(differences)
    found = list(map(SignFlip, sign_flip_p(differences, seed)))
    if size >= FEWEST_FOR_Z and (varying := varies(differences)).any():
        spreads, normalities = _spread_and_normality(resampled_means(differences[varying], seed))
        parts = (varying.nonzero()[0], differences[varying].mean(axis=1) / spreads, normalities)
        for row, z, normality in zip(*(part.tolist() for part in parts), strict=True):
            found[row] = SignFlip(found[row].p, z, two_sided_p(z), normality)
    return found


def signed_ranks(differences: Floats) -> Floats:
    """Wilcoxon's, without the zeros. Their sign-flip test is his signed-rank test, and is exact with ties."""
    ranks = np.zeros(len(differences))
    ranks[differences != 0] = mid_ranks(np.abs(differences[differences != 0]))
    return np.asarray(np.sign(differences) * ranks)


def mean_of_medians(runs: Floats) -> float:
    return float(_medians(runs).mean())


def _medians(runs: Floats) -> Floats:
    return quantiles(np.sort(runs), (0.5,))[:, 0]


class StandardError(NamedTuple):
    size: float
    df: float

    @property
    def least_detectable(self) -> float:
        """The true difference that one two-sided t test at 5% finds with a power of 80%."""
        return (t_quantile(0.975, self.df) + t_quantile(0.8, self.df)) * self.size


def standard_error(first: Floats, second: Floats) -> StandardError | None:
    """Of the difference of two methods' means. Each has a row for each run, and a column for each subject.

    The subjects' part is that of the paired t test. Each method with several runs adds the variance between its runs.
    A variance from few runs is often far too small. Without these three rules, 6 to 10% of equal methods would differ:
    Satterthwaite's degrees of freedom take each mean square of runs whole, the method with fewer runs varies at least
    as much as both together, and two runs allow few degrees of freedom.
    """
    count, differences = first.shape[1], first.mean(axis=0) - second.mean(axis=0)
    variance = float(differences.var(ddof=1)) / count if varies(differences) else 0.0
    doubt = variance**2 / (count - 1)
    repeated, most = [runs for runs in (first, second) if len(runs) > 1], max(len(first), len(second))
    spreads = [float(runs.mean(axis=1).var(ddof=1)) for runs in repeated]
    for runs, spread in zip(repeated, spreads, strict=True):
        least = float(np.average(spreads, weights=[len(own) - 1 for own in repeated])) if len(runs) < most else 0.0
        residuals = runs - runs.mean(axis=0) - runs.mean(axis=1, keepdims=True) + runs.mean()
        between = max(spread, least) / len(runs)
        within = float((residuals**2).sum()) / ((len(runs) - 1) * (count - 1) * runs.size)
        variance += max(between - within, 0)
        doubt += between**2 / (len(runs) - 1)
    if variance <= (NOISE * float(np.abs(first).max())) ** 2:
        return None
    df = max(variance**2 / doubt, 1.0)
    return StandardError(math.sqrt(variance), min(df, _MOST_DF_OF_TWO_RUNS) if most == 2 else df)


def runs_p(first: Floats, second: Floats, *, by_ranks: bool = False) -> float:
    """The t test with `standard_error`. `by_ranks` first ranks all values of both methods together."""
    if by_ranks:
        first, second = np.split(mid_ranks(np.concatenate((first, second))), [len(first)])
    difference = float(first.mean() - second.mean())
    if (error := standard_error(first, second)) is None:
        return 0.0 if abs(difference) > NOISE * abs(first.mean()) else 1.0
    return two_sided_t_p(difference / error.size, error.df)


def widened_for_runs(estimate: Estimate, first: Floats, second: Floats, *, by_medians: bool = False) -> Estimate:
    """A difference whose interval covers only the subjects, with the variation between runs added."""
    value, low, high = estimate
    if value is None or first.shape[1] < FEWEST_FOR_INTERVAL:
        return estimate
    if not by_medians:
        if (error := standard_error(first, second)) is None:
            return estimate
        half = t_quantile(0.975, error.df) * error.size
        low, high = (value if limit is None else limit for limit in (low, high))
        return Estimate(value, min(low, value - half), max(high, value + half))
    if low is None or high is None:
        return estimate
    halves = [
        t_quantile(0.975, len(runs) - 1) * float(_medians(runs).std(ddof=1)) / math.sqrt(len(runs))
        for runs in (first, second)
        if len(runs) > 1
    ]
    return Estimate(value, value - math.hypot(value - low, *halves), value + math.hypot(high - value, *halves))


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
    if units < FEWEST_FOR_INTERVAL:
        return [stable_ranks(values, None) for values in scores]
    sums = resampled_sums(scores.reshape(-1, units), seed).reshape(metrics, methods, RESAMPLES)
    return [
        stable_ranks(values, own if varies(values).any() else None) for values, own in zip(scores, sums, strict=True)
    ]


def rank_by_medians(methods: Sequence[Floats], seed: int) -> list[Rank]:
    """By the mean of each method's runs' medians. A method has a row for each run. Higher is better."""
    medians = np.array([[mean_of_medians(runs)] for runs in methods])
    if methods[0].shape[1] < FEWEST_FOR_INTERVAL or not varies(np.concatenate(methods)).any():
        return stable_ranks(medians, None)
    return stable_ranks(
        medians, np.array([np.mean([resampled_medians(run, seed) for run in runs], 0) for runs in methods])
    )


def first_rankings(ranks: Iterable[Mapping[str, Any]]) -> list[list[Mapping[str, Any]]]:
    """From a label's rows of ranks.csv, each group's first metric. By default: Dice, and the proportion clean."""
    rankings: dict[str, list[Mapping[str, Any]]] = {}
    for row in ranks:
        ranking = rankings.setdefault(row["group"], [])
        if not ranking or ranking[0]["metric"] == row["metric"]:
            ranking.append(row)
    return list(rankings.values())


def stable_ranks(values: Floats, resampled_sums: Floats | None) -> list[Rank]:
    """By the sum of each method's row of `values`. `resampled_sums` has a column for each resample."""
    tie = NOISE * float(np.abs(values).max()) * values.shape[1]
    observed = _places(values.sum(axis=1, keepdims=True), tie)
    if resampled_sums is None:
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
