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
FEWEST_FOR_POISSON = 50
_UNITS_AT_A_TIME = 50  # their counts stay within the CPU's cache
# A count for each value of a random byte: Poisson's distribution with mean 1, in 256ths.
_POISSON = bytes(count for count, share in enumerate((94, 94, 47, 16, 4, 1)) for _ in range(share))

Counts = NDArray[np.uint8]


def random_bytes(seed: int, stream: str, count: int) -> bytes:
    """Python's generator loads sooner than NumPy's."""
    return random.Random(f"{seed}/{stream}").randbytes(count)


def resample_counts(units: int, seed: int) -> list[Counts]:
    """How often each unit (a row) is drawn in each resample (a column), in blocks of some units.

    Few units are drawn with replacement, as many as there are. For many, each unit's count is drawn by itself
    (the Poisson bootstrap). That gives nearly the same intervals, and samples of every size can share the draws.
    """
    if units < FEWEST_FOR_POISSON:
        return [_multinomial_counts(units, seed)]
    return [_poisson_counts(first, seed)[: units - first] for first in range(0, units, _UNITS_AT_A_TIME)]


@lru_cache(maxsize=FEWEST_FOR_POISSON)
def _multinomial_counts(units: int, seed: int) -> Counts:
    words = np.frombuffer(random_bytes(seed, f"{units} draws", 4 * units * RESAMPLES), "<u4").reshape(units, RESAMPLES)
    cells = (words.astype(np.int64) * units >> 32) * RESAMPLES + np.arange(RESAMPLES)
    return np.bincount(cells.reshape(-1), minlength=cells.size).astype(np.uint8).reshape(cells.shape)


@lru_cache(maxsize=1000)
def _poisson_counts(first_unit: int, seed: int) -> Counts:
    drawn = random_bytes(seed, f"from {first_unit}", _UNITS_AT_A_TIME * RESAMPLES)
    return np.frombuffer(drawn.translate(_POISSON), np.uint8).reshape(-1, RESAMPLES)


def shuffled_places(ordered: Floats) -> NDArray[np.intp]:
    """For each sorted row that is not all zero, an order that follows from its values alone.

    Left sorted, all cohorts of a size would meet the draws alike, and share one error in their intervals' width.
    """
    size = ordered.shape[-1]
    places = np.frombuffer(random_bytes(0, "order", 4 * size), "<u4").argsort(kind="stable")
    sizes = np.abs(ordered)
    turns = np.rint(1e6 * np.pi * sizes.mean(axis=-1) / sizes.max(axis=-1)).astype(np.intp) % size
    return np.asarray(np.tile(places, 2)[turns[..., None] + np.arange(size)])


def whole_numbers(samples: Floats) -> tuple[Floats, Floats]:
    """Each row as whole numbers, and the step that turns them back. Sums of twice as many are exact."""
    largest = np.abs(samples).max(axis=1, keepdims=True)
    step = np.ldexp(1.0, np.maximum(np.frexp(largest)[1] + samples.shape[1].bit_length() - 52, -1000))
    return np.rint(samples / step), step


def resampled_sums(samples: Floats, seed: int) -> Floats:
    """For each row of values, its sum in each resample. All rows share the draws."""
    whole, step = whole_numbers(samples)
    if (samples == np.rint(samples)).all() and np.abs(samples).max() * samples.shape[1] < 2**21:
        whole, step = samples.astype(np.float32), np.ones_like(step)  # counts are exact in float32, which is quicker
    sums, part = np.zeros((2, len(samples), RESAMPLES), whole.dtype)
    block = np.empty((_UNITS_AT_A_TIME, RESAMPLES), whole.dtype)
    for number, counts in enumerate(resample_counts(samples.shape[1], seed)):
        weights, first = block[: len(counts)], number * _UNITS_AT_A_TIME
        weights[:] = counts
        sums += np.matmul(whole[:, first : first + len(counts)], weights, out=part)
    return np.asarray(sums * step)


def resampled_means(samples: Floats, seed: int) -> Floats:
    sums = resampled_sums(np.concatenate((samples, np.ones_like(samples[:1]))), seed)
    return np.asarray(sums[:-1] / sums[-1])


def resampled_medians(values: Floats, seed: int) -> Floats:
    order = values.argsort()
    drawn = np.concatenate(resample_counts(len(values), seed))[order].cumsum(axis=0, dtype=np.int32)
    lower, upper = (values[order][(drawn <= place).sum(axis=0)] for place in ((drawn[-1] - 1) // 2, drawn[-1] // 2))
    return np.asarray((lower + upper) / 2)


def quantiles(ordered: Floats, shares: tuple[float, ...]) -> Floats:
    """Linear quantiles of sorted rows, a column for each share. np.quantile would import numpy.ma."""
    last = ordered.shape[-1] - 1
    places = np.array(shares) * last
    below = places.astype(np.intp)
    low, high = ordered[..., below], ordered[..., np.minimum(below + 1, last)]
    between: Floats = low + (high - low) * (places - below)
    return between
