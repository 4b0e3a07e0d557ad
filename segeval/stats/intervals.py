"""What all estimates share: a value with its 95% interval, and samples by subject.

NaN marks a value that is undefined. `subjects` gives each value's subject as a number from 0.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from segeval.core.grid import Floats
from segeval.stats.bootstrap import quantiles

Subjects = NDArray[np.intp] | None

FEWEST_FOR_INTERVAL = 5
SMALL_SAMPLE = 30  # below this, a sample may well lack the rare failures that decide a mean
NOISE = 1e-12  # relative differences below this come from rounding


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


def group_cells(group: str, estimate: Estimate, n: int) -> dict[str, float | None]:
    """One group's part of a row that keeps lesioned and lesion-free apart."""
    return {
        group: estimate.value,
        f"{group}_n": n,
        f"{group}_ci_low": estimate.ci_low,
        f"{group}_ci_high": estimate.ci_high,
    }
