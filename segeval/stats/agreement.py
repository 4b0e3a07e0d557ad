"""How well measurements of the same things agree: ICC(A,1), and Bland and Altman's limits."""

import numpy as np
from numpy.typing import ArrayLike

from segeval.masks.grid import Floats
from segeval.stats.distributions import f_quantile
from segeval.stats.intervals import (
    FEWEST_FOR_BOOTSTRAP,
    NOISE,
    Estimate,
    Subjects,
    percentile_estimate,
    subject_sums,
    varies,
)
from segeval.stats.resampling import resampled_sums, shuffled_places

_FEWEST_FOR_AGREEMENT = 3
_LIMIT_SDS = 1.96


def icc(ratings: ArrayLike, subjects: Subjects = None, seed: int = 0) -> Estimate:
    """Absolute agreement of single ratings, from a row for each image and a column for each rater.

    The interval is McGraw and Wong's, or a bootstrap of whole subjects if one has several images.
    """
    table = np.asarray(ratings, np.float64)
    if len(table) < _FEWEST_FOR_AGREEMENT or not varies(table.T).any():
        return Estimate()
    count, raters = table.shape
    table = table - table.mean()
    row_means = table.mean(axis=1)
    offsets = table.T - row_means
    moments = subject_sums(np.array([np.ones(count), row_means, row_means**2, (offsets**2).sum(0), *offsets]), subjects)
    between, across, error, value = (float(it[0]) for it in _mean_squares(moments.sum(axis=1, keepdims=True)))
    if moments.shape[1] < FEWEST_FOR_BOOTSTRAP or min(error, between) <= NOISE * max(error, between):
        return Estimate(value)
    if moments.shape[1] < count:
        return percentile_estimate(value, _mean_squares(resampled_sums(moments, seed))[3])
    weight = raters * value / (count * (1 - value))
    parts = weight * across, (1 + weight * (count - 1)) * error
    df = sum(parts) ** 2 / (parts[0] ** 2 / (raters - 1) + parts[1] ** 2 / ((count - 1) * (raters - 1)))
    if df < 0.1:  # Satterthwaite's approximation has broken down, as it can for a negative ICC
        return Estimate(value)
    rest = raters * across + (raters * count - raters - count) * error
    scaled = (between / f_quantile(share, count - 1, df) for share in (0.975, 0.025))
    return Estimate(value, *(count * (it - error) / (rest + count * it) for it in scaled))


def limits_of_agreement(differences: Floats, subjects: Subjects = None, seed: int = 0) -> tuple[Estimate, Estimate]:
    """The mean difference less and plus 1.96 standard deviations, with bootstrap intervals."""
    if len(differences) < _FEWEST_FOR_AGREEMENT:
        return Estimate(), Estimate()
    centre, spread = float(differences.mean()), _LIMIT_SDS * float(differences.std(ddof=1))
    offsets = differences - centre
    moments = subject_sums(np.array([np.ones(len(offsets)), offsets, offsets**2]), subjects)
    if moments.shape[1] < FEWEST_FOR_BOOTSTRAP or not varies(differences):
        return Estimate(centre - spread), Estimate(centre + spread)
    moments = moments[:, np.lexsort(moments)]
    count, total, squares = resampled_sums(moments[:, shuffled_places(moments[2])], seed)
    centres = centre + total / count
    spreads = _LIMIT_SDS * np.sqrt(np.maximum(squares - total**2 / count, 0) / (count - 1))
    lower, upper = (percentile_estimate(centre + sign * spread, centres + sign * spreads) for sign in (-1, 1))
    return lower, upper


def _mean_squares(moments: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Of the images, the raters and the error, and then the ICC, for each column of summed moments."""
    count, total, squares, within = moments[:4]
    raters = len(moments) - 4
    between = raters * (squares - total**2 / count) / (count - 1)
    across = (moments[4:] ** 2).sum(axis=0) / count / (raters - 1)
    error = np.maximum(within / (raters - 1) - across, 0) / (count - 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = (between - error) / (between + (raters - 1) * error + raters * (across - error) / count)
    return between, across, error, value
