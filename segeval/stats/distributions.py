"""The few tail areas that the statistics need. SciPy takes longer to import than a cohort takes to score."""

import math

_TINY = 1e-300


def two_sided_p(z: float) -> float:
    """2 Phi(-|z|)."""
    return math.erfc(abs(z) / math.sqrt(2))


def f_quantile(share: float, numerator_df: float, denominator_df: float) -> float:
    """Of Fisher's F distribution: Newton's method on log F, kept within a shrinking bracket."""
    a, b = numerator_df / 2, denominator_df / 2
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    low, high, log_f = -600.0, 600.0, 0.0
    for _ in range(200):
        odds = math.exp(log_f) * a / b
        x, rest = odds / (1 + odds), 1 / (1 + odds)
        density = math.exp(a * math.log(x) + b * math.log(rest) - log_beta)
        if x < (a + 1) / (a + b + 2):
            excess = density * _beta_fraction(a, b, x) / a - share
        else:
            excess = 1 - density * _beta_fraction(b, a, rest) / b - share
        low, high = (low, log_f) if excess > 0 else (log_f, high)
        step = excess / max(density, _TINY)
        if min(abs(step), high - low) < 1e-12:
            break
        log_f = log_f - step if low < log_f - step < high else (low + high) / 2
    return math.exp(log_f)


def _beta_fraction(a: float, b: float, x: float) -> float:
    """The continued fraction of the incomplete beta function (DLMF 8.17.22), by Lentz's method."""
    value, upper, lower = 1.0, 1.0, 0.0
    for index in range(1, 100_000):
        m, is_odd = divmod(index, 2)
        term = x * (-(a + m) * (a + b + m) if is_odd else m * (b - m)) / ((a + index - 1) * (a + index))
        lower = 1 / (1 + term * lower or _TINY)
        upper = 1 + term / upper or _TINY
        value *= upper * lower
        if abs(upper * lower - 1) < 1e-15:
            break
    return 1 / value
