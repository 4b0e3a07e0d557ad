"""Two-sided tests of paired differences."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from segeval.masks.grid import Floats
from segeval.stats.distributions import two_sided_p
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP, by_size, percentile_bounds, varies
from segeval.stats.resampling import random_bytes, resampled_means, whole_numbers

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
    """For each row, the share of all changes of sign that give a sum at least as far from zero.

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
