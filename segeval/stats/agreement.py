"""Agreement between measurements: ICC(A,1), and Bland and Altman's limits."""

import math

import numpy as np
from numpy.typing import ArrayLike

from segeval.core.grid import Floats
from segeval.stats.bootstrap import mid_ranks, resampled_sums
from segeval.stats.distributions import f_quantile, t_quantile
from segeval.stats.estimates import AUTO, IntervalMethod
from segeval.stats.intervals import (
    FEWEST_FOR_INTERVAL,
    NOISE,
    Estimate,
    Subjects,
    percentile_estimate,
    subject_sums,
    varies,
)
from segeval.stats.limits import Limits, moments, outer_limits, signed_limits

_FEWEST_FOR_AGREEMENT = 3
_LIMIT_SDS = 1.96


def icc(ratings: ArrayLike, subjects: Subjects = None, method: IntervalMethod = AUTO) -> Estimate:
    """Absolute agreement of single ratings, from a row for each image and a column for each rater.

    The F interval needs normal values, which volumes are not. So it is widened to that of a jackknife of the subjects.
    """
    table = np.asarray(ratings, np.float64)
    if len(table) < _FEWEST_FOR_AGREEMENT or not varies(table.T).any():
        return Estimate()
    count, raters = table.shape
    table = table - table.mean()
    row_means = table.mean(axis=1)
    offsets = table.T - row_means
    sums = subject_sums(np.array([np.ones(count), row_means, row_means**2, (offsets**2).sum(0), *offsets]), subjects)
    totals = sums.sum(axis=1, keepdims=True)
    between, across, error, value = np.ravel(_mean_squares(totals)).tolist()
    if sums.shape[1] < FEWEST_FOR_INTERVAL or min(error, between) <= NOISE * max(error, between):
        return Estimate(value)
    if method.is_bootstrap:
        return percentile_estimate(value, _mean_squares(resampled_sums(sums, method.seed))[3])
    # Where one subject holds all of the disagreement, the others' ICC is 1, and the limits are the whole range.
    without_each = np.nan_to_num(_mean_squares(totals - sums)[3]).clip(NOISE - 1, 1 - NOISE)
    low, high = _jackknife_limits(math.atanh(min(max(value, NOISE - 1), 1 - NOISE)), np.arctanh(without_each))
    jackknife = min(math.tanh(low), value), math.tanh(high)
    return Estimate(value, *outer_limits(jackknife, f_limits(value, between, across, error, count, raters)))


def f_limits(value: float, between: float, across: float, error: float, count: int, raters: int) -> Limits | None:
    """McGraw and Wong's interval of an ICC(A,1), from its mean squares."""
    weight = raters * value / (count * (1 - value))
    parts = weight * across, (1 + weight * (count - 1)) * error
    df = sum(parts) ** 2 / (parts[0] ** 2 / (raters - 1) + parts[1] ** 2 / ((count - 1) * (raters - 1)))
    if df < 0.1:  # Satterthwaite's approximation has broken down, as it can for a negative ICC
        return None
    rest = raters * across + (raters * count - raters - count) * error
    scaled = (between / f_quantile(share, count - 1, df) for share in (0.975, 0.025))
    low, high = (count * (bound - error) / (rest + count * bound) for bound in scaled)
    return low, high


def _mean_squares(sums: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Of the images, the raters and the error, and then the ICC, for each column of summed moments."""
    count, total, squares, within = sums[:4]
    raters = len(sums) - 4
    between = raters * (squares - total**2 / count) / (count - 1)
    across = (sums[4:] ** 2).sum(axis=0) / count / (raters - 1)
    error = np.maximum(within / (raters - 1) - across, 0) / (count - 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = (between - error) / (between + (raters - 1) * error + raters * (across - error) / count)
    return between, across, error, value


def limits_of_agreement(
    differences: Floats, subjects: Subjects = None, method: IntervalMethod = AUTO
) -> tuple[Estimate, Estimate]:
    """The mean difference less and plus 1.96 standard deviations.

    Their intervals are the outer limits of a jackknife and of Bland and Altman's, which needs normal values.
    """
    if len(differences) < _FEWEST_FOR_AGREEMENT:
        return Estimate(), Estimate()
    n, centre, sd = len(differences), float(differences.mean()), float(differences.std(ddof=1))
    offsets = differences - centre
    sums = subject_sums(np.array([np.ones(n), offsets, offsets**2]), subjects)

    def limit(sds: float) -> Estimate:
        value = centre + sds * sd
        if sums.shape[1] < FEWEST_FOR_INTERVAL or not varies(differences):
            return Estimate(value)
        count, total, squares = (
            resampled_sums(sums, method.seed) if method.is_bootstrap else sums.sum(axis=1)[:, None] - sums
        )
        others = centre + total / count + sds * np.sqrt(np.maximum(squares - total**2 / count, 0) / (count - 1))
        if method.is_bootstrap:
            return percentile_estimate(value, others)
        half = t_quantile(0.975, n - 1) * sd * math.sqrt(1 / n + sds**2 / (2 * (n - 1)))
        return Estimate(value, *outer_limits((value - half, value + half), _jackknife_limits(value, others)))

    return limit(-_LIMIT_SDS), limit(_LIMIT_SDS)


def _jackknife_limits(value: float, without_each: Floats) -> Limits:
    """Student's and Hall's limits of the pseudo-values, centred on the value."""
    pseudo_values = value + (len(without_each) - 1) * (without_each.mean() - without_each)
    return signed_limits(next(moments(pseudo_values[None]))) or (value, value)


def rank_correlation(first: Floats, second: Floats) -> float | None:
    """Spearman's."""
    both = np.array([first, second])
    if len(first) < _FEWEST_FOR_AGREEMENT or not varies(both).all():
        return None
    ranks = [mid_ranks(values) - (len(values) + 1) / 2 for values in both]  # centred on 0
    return float((ranks[0] * ranks[1]).sum() / math.sqrt((ranks[0] ** 2).sum() * (ranks[1] ** 2).sum()))
