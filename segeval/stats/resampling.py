"""Seeded resamples whose sums are the same on every machine.

Values are first rounded to whole multiples of a power of two, so small that ten digits are untouched. Every
sum is then exact, and neither the BLAS nor its threads can change a bit by adding in another order.
"""

import random
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from segeval.masks.grid import Floats

RESAMPLES = 2000
_PAGE_WORDS = 2**15  # the draws that are worked on at a time, within the CPU's cache


@lru_cache(maxsize=128)
def random_words(seed: int, page: int, count: int) -> NDArray[np.uint32]:
    """Python's generator loads sooner than NumPy's, and samples of all sizes share these pages."""
    return np.frombuffer(random.Random(f"{seed}/{page}").randbytes(4 * count), "<u4")


def resample_counts(units: int, seed: int) -> Iterator[Floats]:
    """How often each unit (a column) is drawn in each resample (a row), some resamples at a time."""
    batch = min(max(_PAGE_WORDS // units, 1), RESAMPLES)
    row_starts = np.arange(0, batch * units, units).repeat(units)
    for page, first in enumerate(range(0, RESAMPLES, batch)):
        size = min(batch, RESAMPLES - first) * units
        draws = random_words(seed, page, max(_PAGE_WORDS, units))[:size].astype(np.int64)
        draws *= units
        draws >>= 32
        draws += row_starts[:size]
        yield np.bincount(draws, minlength=size).astype(np.float64).reshape(-1, units)


def whole_numbers(samples: Floats) -> tuple[Floats, Floats]:
    """Each row as whole numbers whose sums are exact, and the step that turns them back."""
    largest = np.abs(samples).max(axis=1, keepdims=True)
    step = np.ldexp(1.0, np.maximum(np.frexp(largest)[1] + samples.shape[1].bit_length() - 53, -1000))
    return np.rint(samples / step), step


def resampled_sums(samples: Floats, seed: int) -> Floats:
    """For each row of values, its sum in each resample. All rows share the draws."""
    whole, step = whole_numbers(samples)
    sums: Floats = np.concatenate([counts @ whole.T for counts in resample_counts(samples.shape[1], seed)]).T
    return np.multiply(sums, step, order="C")


def quantiles(ordered: Floats, shares: tuple[float, ...]) -> Floats:
    """Linear quantiles of sorted rows, a column for each share. np.quantile would import numpy.ma."""
    last = ordered.shape[-1] - 1
    places = np.array(shares) * last
    below = places.astype(np.intp)
    low, high = ordered[..., below], ordered[..., np.minimum(below + 1, last)]
    between: Floats = low + (high - low) * (places - below)
    return between
