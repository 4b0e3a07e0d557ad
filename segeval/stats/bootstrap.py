"""Seeded resamples whose sums are the same on every machine.

Values are first rounded to whole multiples of a power of two, so small that ten digits are untouched. Every
sum is then exact, and neither the BLAS nor its threads can change a bit by adding in another order.
"""

import random
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from segeval.core.grid import Floats

RESAMPLES = 2000
_CELLS_AT_A_TIME = 2**20

Counts = NDArray[np.uint8]


def random_bytes(seed: int, stream: str, count: int) -> bytes:
    """Python's generator loads sooner than NumPy's."""
    return random.Random(f"{seed}/{stream}").randbytes(count)


@lru_cache(maxsize=16)
def resample_counts(units: int, seed: int) -> Counts:
    """How often each resample (a row) draws each unit (a column). The draws are those of scipy.stats.bootstrap."""
    generator, counts = np.random.default_rng(seed), np.empty((RESAMPLES, units), np.uint8)
    for block in _blocks(counts):
        cells = generator.integers(0, units, block.shape) + units * np.arange(len(block))[:, None]
        block[:] = np.bincount(cells.reshape(-1), minlength=block.size).reshape(block.shape)
    return counts


def _blocks(counts: Counts) -> list[Counts]:
    return np.array_split(counts, min(counts.size // _CELLS_AT_A_TIME + 1, len(counts)))


def whole_numbers(samples: Floats) -> tuple[Floats, Floats]:
    """Each row as whole numbers, and the step that turns them back. Sums of twice as many are exact."""
    largest = np.abs(samples).max(axis=1, keepdims=True)
    step = np.ldexp(1.0, np.maximum(np.frexp(largest)[1] + samples.shape[1].bit_length() - 52, -1000))
    return np.rint(samples / step), step


def resampled_sums(samples: Floats, seed: int) -> Floats:
    """For each row of values, its sum in each resample. All rows share the draws."""
    whole, step = whole_numbers(samples)
    blocks = _blocks(resample_counts(samples.shape[1], seed))
    return np.asarray(np.hstack([whole @ block.T.astype(np.float64) for block in blocks]) * step)


def resampled_means(samples: Floats, seed: int) -> Floats:
    return np.asarray(resampled_sums(samples, seed) / samples.shape[1])


def resampled_medians(values: Floats, seed: int) -> Floats:
    order, n = values.argsort(), len(values)
    drawn = resample_counts(n, seed)[:, order].cumsum(axis=1, dtype=np.int32)
    lower, upper = (values[order][(drawn > place).argmax(axis=1)] for place in ((n - 1) // 2, n // 2))
    return np.asarray((lower + upper) / 2)


def quantiles(ordered: Floats, shares: tuple[float, ...]) -> Floats:
    """Linear quantiles of sorted rows, a column for each share. np.quantile would import numpy.ma."""
    last = ordered.shape[-1] - 1
    places = np.array(shares) * last
    below = places.astype(np.intp)
    low, high = ordered[..., below], ordered[..., np.minimum(below + 1, last)]
    between: Floats = low + (high - low) * (places - below)
    return between


def mid_ranks(values: Floats) -> Floats:
    """From 1, among all of the values. Ties share the mean of their ranks."""
    ordered = np.sort(values, axis=None)
    return np.asarray((ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") + 1) / 2)
