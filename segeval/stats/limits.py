"""The formulas of the 95% confidence limits, from moments. docs/reference/statistics.md gives their coverage."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from segeval.core.grid import Floats
from segeval.stats.distributions import Z_95, beta_quantile, gamma_quantile, t_quantile
from segeval.stats.intervals import varies

Limits = tuple[float, float]

FEWEST_FOR_MEDIAN = 6  # the range of five values covers their median in only 93.75% of samples
MOST_FOR_GAMMA = 49  # values above zero


class Moments(NamedTuple):
    n: int
    mean: float
    variance: float  # with n - 1, and exactly 0 for a constant sample
    skewness: float
    largest: float
    nonzero: int


def moments(samples: Floats) -> Iterator[Moments]:
    """Of each row."""
    n, means = samples.shape[1], samples.mean(axis=1)
    offsets = samples - means[:, None]
    squares = offsets * offsets
    variances = squares.sum(axis=1) / n * varies(samples)
    skewness = (squares * offsets).sum(axis=1) / n / np.where(variances > 0, variances, 1) ** 1.5
    columns = (means, variances * n / (n - 1), skewness, samples.max(axis=1), (samples != 0).sum(axis=1))
    return (Moments(n, *row) for row in zip(*(column.tolist() for column in columns), strict=True))


def outer_limits(limits: Limits, others: Limits | None) -> Limits:
    return limits if others is None else (min(limits[0], others[0]), max(limits[1], others[1]))


def wilson(successes: float, count: float) -> Limits:
    """Of a proportion of independent trials."""
    centre = successes + Z_95**2 / 2
    spread = Z_95 * math.sqrt(max(successes * (count - successes), 0) / count + Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (count + Z_95**2) for sign in (-1, 1))
    return (low if successes else 0.0), (high if successes < count else 1.0)


def bounded_limits(mean: float, mean_square_deviation: float, n: float) -> Limits:
    """Of the mean of values from 0 to 1: a Bayesian bootstrap, matched to a beta distribution by two moments.

    A small sample often holds no failure, so each limit adds half a case at its own end of the range.
    """

    def limit(end: float, share: float) -> float:
        weight = n / (n + 0.5)
        centre = weight * mean + (1 - weight) * end
        variance = weight * (mean_square_deviation + (1 - weight) * (mean - end) ** 2) / (n + 1.5)
        if abs(mean - end) < 1e-9:
            return end
        size = centre * (1 - centre) / variance - 1
        return beta_quantile(share, centre * size, (1 - centre) * size)

    return min(limit(0.0, 0.025), mean), max(limit(1.0, 0.975), mean)


def score_limits(sample: Moments) -> Limits:
    return bounded_limits(sample.mean, sample.variance * (sample.n - 1) / sample.n, sample.n)


def count_limits(sample: Moments) -> Limits:
    """The score interval of a Poisson mean, widened for counts that vary more than Poisson's do.

    Where a few images have very many, it is still too narrow. So it also holds the limits of Student and Hall.
    """
    dispersion = max(1, sample.variance / sample.mean) if sample.mean else 1
    k = t_quantile(0.975, sample.n - 1) ** 2 * dispersion / sample.n
    high = sample.mean + k / 2 + math.sqrt(k * sample.mean + k * k / 4)
    low, high = outer_limits((sample.mean**2 / high, high), signed_limits(sample))
    return max(low, 0.0), high


def amount_limits(sample: Moments) -> Limits | None:
    """Fay and Feuer's gamma interval, for values from 0 upwards. Zeros alone give no scale for a limit."""
    if not sample.nonzero:
        return None
    if sample.nonzero > MOST_FOR_GAMMA and (limits := signed_limits(sample)):
        return max(limits[0], 0.0), limits[1]

    def limit(share: float, added: float) -> float:
        total = sample.n * sample.mean + added
        squares = (sample.n - 1) * sample.variance + sample.n * sample.mean**2 + added**2
        return gamma_quantile(share, total**2 / squares) * squares / total / sample.n

    return limit(0.025, 0.0), limit(0.975, sample.largest)


def signed_limits(sample: Moments) -> Limits | None:
    """The outer limits of Student's t and of Hall's t, which corrects for skewness. A constant gives no scale."""
    if not sample.variance:
        return None
    t, a = t_quantile(0.975, sample.n - 1), sample.skewness / math.sqrt(sample.n)

    def hall(quantile: float) -> float:
        root = math.cbrt(1 + a * (quantile - a / 6))
        return 3 * (quantile - a / 6) / (root * root + root + 1)  # 3 (root - 1) / a, also where a is 0

    error = math.sqrt(sample.variance / sample.n)
    return sample.mean - max(t, hall(t)) * error, sample.mean - min(-t, hall(-t)) * error


def auroc_limits(area: float, positives: int, negatives: int) -> Limits:
    """Newcombe's score interval: the areas from which this one lies within 1.96 of their own standard errors."""
    others = (positives + negatives) / 2 - 1

    def limit(outside: float) -> float:
        inside = area
        for _ in range(50):
            a = (inside + outside) / 2
            variance = a * (1 - a) * (1 + others * ((1 - a) / (2 - a) + a / (1 + a))) / (positives * negatives)
            inside, outside = (a, outside) if (area - a) ** 2 <= Z_95**2 * variance else (inside, a)
        return inside

    return limit(0.0), limit(1.0)


@lru_cache(maxsize=4096)
def median_rank(n: int) -> int:
    """The median's limits are the values of this rank from either end: the 2.5% quantile of Binomial(n, 1/2)."""
    rank, ways, tail, outcomes = 0, 1, 1, 1 << n
    while 40 * tail < outcomes:
        ways = ways * (n - rank) // (rank + 1)
        rank, tail = rank + 1, tail + ways
    return rank
