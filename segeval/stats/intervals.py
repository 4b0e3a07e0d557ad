"""Means and proportions with 95% intervals. NaN marks a value that is undefined, and is left out.

`subjects` gives each value's subject as a number from 0. Whole subjects are then resampled.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segeval.core.grid import Floats
from segeval.stats.bootstrap import quantiles, resampled_means, resampled_sums

Subjects = NDArray[np.intp] | None

FEWEST_FOR_INTERVAL = 5
FEWEST_FOR_BOOTSTRAP = FEWEST_FOR_INTERVAL
SMALL_SAMPLE = 30  # below this, a bootstrap interval of Dice covers the truth less than nine times in ten
Z_95 = 1.959963984540054
NOISE = 1e-12  # relative differences below this come from rounding
_TINY = 1e-300


class Estimate(NamedTuple):
    """None where the data cannot say."""

    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None

    def within(self, lowest: float, highest: float) -> "Estimate":
        """With limits that stay in the range of the values."""
        if self.ci_low is None or self.ci_high is None or (lowest <= self.ci_low and self.ci_high <= highest):
            return self
        return Estimate(self.value, max(self.ci_low, float(lowest)), min(self.ci_high, float(highest)))


def subject_numbers(names: Iterable[str]) -> NDArray[np.intp]:
    """Each name's place among the sorted names."""
    listed = list(names)
    places = {name: place for place, name in enumerate(sorted(set(listed)))}
    return np.array([places[name] for name in listed], np.intp)


def wilson(successes: float, count: int) -> tuple[float, float]:
    """The interval of a proportion of independent trials."""
    centre = successes + Z_95**2 / 2
    spread = Z_95 * math.sqrt(successes * (count - successes) / count + Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (count + Z_95**2) for sign in (-1, 1))
    return (low if successes else 0.0), (high if successes < count else 1.0)


def mean_estimate(values: ArrayLike, subjects: Subjects = None, seed: int = 0) -> Estimate:
    """The mean of the subjects' means, with a percentile bootstrap interval if there are enough and they vary."""
    return mean_estimates(np.asarray(values, np.float64)[None], subjects, seed)[0]


def mean_estimates(samples: Floats, subjects: Subjects = None, seed: int = 0) -> list[Estimate]:
    """`mean_estimate` of each row, far sooner than one by one."""
    estimates = [Estimate()] * len(samples)
    # Sorted, so that an interval follows from the values alone, whatever the cases are called.
    for rows, ordered in by_size(np.sort(subject_means(samples, subjects))):
        size = ordered.shape[1]
        for row, mean in zip(rows.tolist(), ordered.mean(axis=1).tolist(), strict=True):
            estimates[row] = Estimate(mean)
        if size >= FEWEST_FOR_BOOTSTRAP and (varying := varies(ordered)).any():
            # From the other end if negative, so that errors of one sign and their sizes get mirrored intervals.
            kept = np.where(ordered.sum(axis=1, keepdims=True) < 0, ordered[:, ::-1], ordered)[varying]
            bounds = percentile_bounds(resampled_means(kept, seed))
            for row, (low, high) in zip(rows[varying].tolist(), bounds.tolist(), strict=True):
                estimates[row] = Estimate(estimates[row].value, low, high)
    return estimates


def share_estimate(flags: ArrayLike, subjects: Subjects = None, seed: int = 0) -> Estimate:
    """The mean of values that are 0 or 1, with Wilson's interval unless a subject has several."""
    successes, counts = _defined_sums(np.asarray(flags, np.float64), subjects)
    return _wilson_estimate(successes, counts) or mean_estimate(successes / counts, None, seed)


def pooled_share(successes: Floats, counts: Floats, subjects: Subjects = None, seed: int = 0) -> Estimate:
    """All successes over all trials, where an image may hold several, as it does lesions."""
    parts = subject_sums(np.nan_to_num(np.array([successes, counts])), subjects)
    successes, counts = parts[:, parts[1] > 0]
    return _wilson_estimate(successes, counts) or _ratio(successes, counts, seed)


def pooled_mean(values: Floats, subjects: Subjects, seed: int = 0) -> Estimate:
    """The mean in which each value counts once, however many its subject has."""
    totals, counts = _defined_sums(values, subjects)
    return _ratio(totals, counts, seed) if len(counts) else Estimate()


def percentile_estimate(value: float, resampled: Floats) -> Estimate:
    """With no interval if the resamples are all alike, or if over a twentieth of them have no value."""
    usable = resampled[np.isfinite(resampled)]
    if len(usable) < 0.95 * len(resampled) or not varies(usable):
        return Estimate(value)
    return Estimate(value, *percentile_bounds(usable).tolist())


def percentile_bounds(resampled: Floats) -> Floats:
    return quantiles(np.sort(resampled), (0.025, 0.975))


def varies(samples: Floats) -> NDArray[np.bool_]:
    """For each row, whether it holds more than one value."""
    low, high = samples.min(axis=-1), samples.max(axis=-1)
    return np.asarray(high - low > NOISE * np.maximum(-low, high))


def by_size(samples: Floats) -> Iterator[tuple[NDArray[np.intp], Floats]]:
    """Rows with equally many defined values: their numbers, and those values in order."""
    defined = ~np.isnan(samples)
    sizes = defined.sum(axis=1)
    for size in sorted(set(sizes.tolist()) - {0}):
        rows = (sizes == size).nonzero()[0]
        yield rows, samples[rows][defined[rows]].reshape(-1, size)


def subject_sums(samples: Floats, subjects: Subjects) -> Floats:
    """A column for each subject that occurs."""
    if subjects is None or not len(subjects):
        return samples
    order = subjects.argsort(kind="stable")
    firsts = np.diff(subjects[order], prepend=-1).nonzero()[0]
    return np.add.reduceat(samples[..., order], firsts, axis=-1)


def subject_means(samples: Floats, subjects: Subjects) -> Floats:
    if subjects is None:
        return samples
    with np.errstate(invalid="ignore"):
        return subject_sums(np.nan_to_num(samples), subjects) / subject_sums(1.0 - np.isnan(samples), subjects)


def _defined_sums(values: Floats, subjects: Subjects) -> Floats:
    """The total and the count of each subject that has a defined value."""
    defined = ~np.isnan(values)
    parts = np.array([values, defined])[:, defined]
    return subject_sums(parts, None if subjects is None else subjects[defined])


def _wilson_estimate(successes: Floats, counts: Floats) -> Estimate | None:
    """For independent trials. Also where all or none succeeded, with each subject counted as one trial."""
    units, found, trials = len(counts), float(successes.sum()), float(counts.sum())
    if not units:
        return Estimate()
    if trials == units or (found in (0, trials) and units >= FEWEST_FOR_BOOTSTRAP):
        return Estimate(found / trials, *wilson(found * units / trials, units))
    return None


def _ratio(totals: Floats, counts: Floats, seed: int) -> Estimate:
    parts = np.array([totals, counts])[:, np.lexsort((counts, totals))]
    value = float(parts[0].sum() / parts[1].sum())
    if len(counts) < FEWEST_FOR_BOOTSTRAP or not varies(totals / counts):
        return Estimate(value)
    sums = resampled_sums(parts, seed)
    return percentile_estimate(value, sums[0] / sums[1])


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
