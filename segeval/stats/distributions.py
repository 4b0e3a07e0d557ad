"""Quantiles of the F, beta, gamma and t distributions. Importing SciPy would take longer than a small run."""

import math
from functools import lru_cache

Z_95 = 1.959963984540054
_TINY = 1e-300
_LARGE_SHAPE = 1e5


def two_sided_p(z: float) -> float:
    """2 Phi(-|z|)."""
    return math.erfc(abs(z) / math.sqrt(2))


def two_sided_t_p(t: float, df: float) -> float:
    """The chance that Student's t is at least this far from zero."""
    a, b, x, rest = df / 2, 0.5, df / (df + t * t), t * t / (df + t * t)
    density = math.exp(math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)) * math.pow(x, a) * math.pow(rest, b)
    if x < (a + 1) / (a + b + 2):
        return density * _beta_fraction(a, b, x) / a
    return 1 - density * _beta_fraction(b, a, rest) / b


@lru_cache(maxsize=4096)
def t_quantile(share: float, df: float) -> float:
    """Of Student's t distribution, for a share above a half."""
    return math.sqrt(f_quantile(2 * share - 1, 1, df))


def f_quantile(share: float, numerator_df: float, denominator_df: float) -> float:
    return _beta_odds(share, numerator_df / 2, denominator_df / 2) * denominator_df / numerator_df


def beta_quantile(share: float, a: float, b: float) -> float:
    odds = _beta_odds(share, a, b)
    return odds / (1 + odds)


def gamma_quantile(share: float, shape: float) -> float:
    """At scale 1, as the limit of a beta distribution. It has six correct digits up to a shape of 100."""
    return (_LARGE_SHAPE + (shape - 1) / 2) * math.log1p(_beta_odds(share, shape, _LARGE_SHAPE))


def _beta_odds(share: float, a: float, b: float) -> float:
    """x / (1 - x) at a quantile x of Beta(a, b): Halley's method on its logarithm, within a shrinking bracket."""
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    low, high, log_odds = -600.0, 600.0, math.log(a / b)
    if min(a, b) > 1:  # a start from the first three moments, with Tukey's approximation of the normal quantile
        z = 4.91 * (share**0.14 - (1 - share) ** 0.14)
        log_odds += z * math.sqrt(1 / a + 1 / b) + (1 / b - 1 / a) * (z * z + 2) / 6
    for _ in range(200):
        odds = math.exp(log_odds)
        x, rest = odds / (1 + odds), 1 / (1 + odds)
        density = math.exp(a * math.log(x) + b * math.log(rest) - log_beta)
        if x < (a + 1) / (a + b + 2):
            excess = density * _beta_fraction(a, b, x) / a - share
        else:
            excess = 1 - density * _beta_fraction(b, a, rest) / b - share
        low, high = (low, log_odds) if excess > 0 else (log_odds, high)
        step = excess / max(density, _TINY)
        bend = step * (a * rest - b * x) / 2
        if abs(bend) < 0.5:
            step /= 1 - bend
        # The error after a step is about its cube, in units of the distribution's width.
        if abs(step) * math.sqrt(1 + a * b / (a + b)) < 1e-4:
            return math.exp(log_odds - step)
        if high - low < 1e-12:
            break
        log_odds = log_odds - step if low < log_odds - step < high else (low + high) / 2
    return math.exp(log_odds)


def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22), by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for index in range(1, 100_000):
        m = index // 2
        term = x * (-(a + m) * (a + b + m) if index % 2 else m * (b - m)) / ((a + index - 1) * (a + index))
        lower = 1 / (1 + term * lower or _TINY)
        upper = 1 + term / upper or _TINY
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-14:
            break
    return 1 / value
