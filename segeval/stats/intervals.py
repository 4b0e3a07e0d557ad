"""95% confidence intervals."""

import math

import numpy as np

from segeval.masks.grid import Floats

RESAMPLES = 2000
FEWEST_FOR_BOOTSTRAP = 5
Z_95 = 1.959963984540054


def wilson(successes: float, count: int) -> tuple[float, float]:
    centre = successes + Z_95**2 / 2
    spread = Z_95 * math.sqrt(successes * (count - successes) / count + Z_95**2 / 4)
    low, high = ((centre + sign * spread) / (count + Z_95**2) for sign in (-1, 1))
    return (low if successes else 0.0), (high if successes < count else 1.0)


def resampled_sums(values: Floats, seed: int) -> Floats:
    """Each column's sum in each resample of the rows. The draws depend only on the seed and the row count."""
    count = len(values)
    generator = np.random.default_rng([seed, count])
    sums = np.empty((RESAMPLES, values.shape[1]))
    batch = max(2**16 // count, 1)
    for first in range(0, RESAMPLES, batch):
        size = min(batch, RESAMPLES - first)
        draws = generator.integers(count, size=(size, count)) + np.arange(size)[:, None] * count
        sums[first : first + size] = np.bincount(draws.ravel(), minlength=size * count).reshape(size, count) @ values
    return sums
