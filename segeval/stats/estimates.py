"""Means, medians and proportions, each with the 95% interval that suits its kind of value.

NaN marks a value that is undefined, and is left out. `subjects` gives each value's subject as a number from 0.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from segeval.core.grid import Floats
from segeval.metrics.registry import Kind
from segeval.stats import limits
from segeval.stats.bootstrap import quantiles, resampled_means, resampled_medians, resampled_sums
from segeval.stats.distributions import Z_95, t_quantile
from segeval.stats.intervals import (
    FEWEST_FOR_INTERVAL,
    NOISE,
    Estimate,
    Subjects,
    by_size,
    percentile_estimate,
    subject_means,
    subject_sums,
)

_MEAN_LIMITS: dict[Kind, Callable[[limits.Moments], limits.Limits | None]] = {
    Kind.SCORE: limits.score_limits,
    Kind.COUNT: limits.count_limits,
    Kind.DISTANCE: limits.amount_limits,
    Kind.AMOUNT: limits.amount_limits,
    Kind.SIGNED: limits.signed_limits,
}


class IntervalMethod(NamedTuple):
    """--interval and --seed."""

    name: str = "auto"
    seed: int = 0

    @property
    def is_bootstrap(self) -> bool:
        return self.name == "bootstrap"


AUTO = IntervalMethod()


def mean_estimate(values: ArrayLike, kind: Kind, subjects: Subjects = None, method: IntervalMethod = AUTO) -> Estimate:
    """The mean of the subjects' means."""
    return mean_estimates(np.asarray(values, np.float64)[None], [kind], subjects, method)[0]


def mean_estimates(
    samples: Floats, kinds: Sequence[Kind], subjects: Subjects = None, method: IntervalMethod = AUTO
) -> list[Estimate]:
    """`mean_estimate` of each row, far sooner than one by one."""
    estimates = [Estimate()] * len(samples)
    for rows, values in by_size(subject_means(samples, subjects)):
        if values.shape[1] < FEWEST_FOR_INTERVAL:
            found = list(map(Estimate, values.mean(axis=1).tolist()))
        elif method.is_bootstrap:
            found = list(map(percentile_estimate, values.mean(axis=1).tolist(), resampled_means(values, method.seed)))
        else:
            values.sort()  # so that not even the last bit depends on the order of the cases
            found = [
                Estimate(sample.mean, *(_MEAN_LIMITS[kinds[row]](sample) or ()))
                for row, sample in zip(rows.tolist(), limits.moments(values), strict=True)
            ]
        for row, estimate in zip(rows.tolist(), found, strict=True):
            estimates[row] = estimate
    return estimates


def median_estimate(values: ArrayLike, subjects: Subjects = None, method: IntervalMethod = AUTO) -> Estimate:
    """The median of the subjects' means, between two of their order statistics."""
    return median_estimates(np.asarray(values, np.float64)[None], subjects, method)[0]


def median_estimates(samples: Floats, subjects: Subjects = None, method: IntervalMethod = AUTO) -> list[Estimate]:
    estimates = [Estimate()] * len(samples)
    for rows, values in by_size(subject_means(samples, subjects)):
        n, ordered = values.shape[1], np.sort(values)
        medians = quantiles(ordered, (0.5,))[:, 0].tolist()
        if n < limits.FEWEST_FOR_MEDIAN:
            found = map(Estimate, medians)
        elif method.is_bootstrap:
            found = map(percentile_estimate, medians, (resampled_medians(row, method.seed) for row in values))
        else:
            rank = limits.median_rank(n)
            found = map(Estimate, medians, ordered[:, rank - 1].tolist(), ordered[:, n - rank].tolist())
        for row, estimate in zip(rows.tolist(), found, strict=True):
            estimates[row] = estimate
    return estimates


def share_estimate(flags: ArrayLike, subjects: Subjects = None, method: IntervalMethod = AUTO) -> Estimate:
    """The mean of values that are 0 or 1, with Wilson's interval. If a subject has several, its mean is a score."""
    successes, counts = _totals(np.asarray(flags, np.float64), 1.0, subjects)
    if len(counts) and counts.max() == 1:
        return Estimate(float(successes.mean()), *limits.wilson(float(successes.sum()), len(counts)))
    return mean_estimate(successes / counts, Kind.SCORE, None, method)


def pooled_share(
    successes: Floats, trials: Floats, subjects: Subjects = None, method: IntervalMethod = AUTO
) -> Estimate:
    """All successes over all trials, where an image may hold several, as it does lesions.

    Wilson's interval then counts only as many trials as would vary this much if they were independent.
    """
    successes, trials = _totals(successes, trials, subjects)
    units = len(trials)
    if units and trials.max() == 1:
        return share_estimate(successes)
    if units < FEWEST_FOR_INTERVAL or method.is_bootstrap:
        return pooled_score(successes, trials, None, method)
    share, variance, effective = _ratio_moments(successes, trials)
    if variance > NOISE**2:
        independent = share * (1 - share) / (variance * units / (units - 1))
        effective = min(float(trials.sum()), independent * (Z_95 / t_quantile(0.975, units - 1)) ** 2)
    return Estimate(share, *limits.wilson(share * effective, effective))


def pooled_score(
    parts: Floats, wholes: ArrayLike, subjects: Subjects = None, method: IntervalMethod = AUTO
) -> Estimate:
    """The sum of the parts over the sum of the wholes: a mean of scores from 0 to 1, weighted by the wholes."""
    parts, weights = _totals(parts, wholes, subjects)
    if not len(weights):
        return Estimate()
    score, variance, effective = _ratio_moments(parts, weights)
    if len(weights) < FEWEST_FOR_INTERVAL:
        return Estimate(score)
    if method.is_bootstrap:
        sums = resampled_sums(np.array([parts, weights]), method.seed)
        return percentile_estimate(score, sums[0] / sums[1])
    # No scores from 0 to 1 can vary more than zeros and ones do.
    return Estimate(score, *limits.bounded_limits(score, min(variance * effective, score * (1 - score)), effective))


def _totals(parts: Floats, wholes: ArrayLike, subjects: Subjects) -> Floats:
    """Both sums for each subject that has a defined part of a whole above zero."""
    both = np.array(np.broadcast_arrays(parts, wholes), np.float64)
    kept = ~np.isnan(parts) & (both[1] > 0)
    return subject_sums(both[:, kept], None if subjects is None else subjects[kept])


def _ratio_moments(parts: Floats, wholes: Floats) -> tuple[float, float, float]:
    """The ratio of the sums, its variance, and the number of equal units that would be worth as much."""
    total = float(wholes.sum())
    ratio = float(parts.sum()) / total
    return ratio, float(((parts - ratio * wholes) ** 2).sum()) / total**2, total**2 / float((wholes**2).sum())


def paired_share_difference(differences: ArrayLike) -> Estimate:
    """The mean of independent differences that are -1, 0 or 1, with Bonett and Price's interval."""
    values = np.asarray(differences, np.float64)
    values = values[~np.isnan(values)]
    if not len(values):
        return Estimate()
    mean, size = float(values.mean()), len(values) + 2
    gains, losses = ((int((values == sign).sum()) + 1) / size for sign in (1, -1))
    half = Z_95 * math.sqrt((gains + losses - (gains - losses) ** 2) / size)
    return Estimate(mean, max(gains - losses - half, -1.0), min(gains - losses + half, 1.0))


def independent_difference(first: Estimate, second: Estimate) -> Estimate:
    """First minus second, for groups that share no subject. The limits follow from theirs (Zou and Donner's MOVER)."""
    if first.value is None or second.value is None:
        return Estimate()
    difference = first.value - second.value
    if first.ci_low is None or first.ci_high is None or second.ci_low is None or second.ci_high is None:
        return Estimate(difference)
    below = math.hypot(first.value - first.ci_low, second.ci_high - second.value)
    above = math.hypot(first.ci_high - first.value, second.value - second.ci_low)
    return Estimate(difference, difference - below, difference + above)
