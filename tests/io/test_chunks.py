"""The changes of a stream of chunks are those of the whole array."""

import numpy as np
import pytest

from segeval.io.chunks import changes_of_chunks


@pytest.mark.parametrize("dtype", ["u1", "<i2", ">i2", ">f4", "f8", bool])
@pytest.mark.parametrize("seed", range(6))
def test_values_begin_and_end_where_they_do(dtype, seed):
    rng, itemsize = np.random.default_rng(seed), np.dtype(dtype).itemsize
    # Chunks that are and are not made of whole blocks, and runs that begin and end at the edges of both.
    ends = np.cumsum(rng.choice([2**17, 2**18, 2**17 + 8, 512], 12) // itemsize)
    flat = np.zeros(ends[-1], dtype)
    for start in (*rng.integers(0, len(flat), 4), *rng.choice(ends, 4) - rng.choice([0, 1, 64 // itemsize], 4)):
        flat[start : start + rng.choice([1, 64 // itemsize, 100, 2**17])] = rng.choice([1, 2, 128])

    def chunks():
        for chunk in np.split(flat, ends[:-1]):
            yield (own := chunk.copy())
            own[:] = 99  # a reader may use its buffer again

    positions, values = map(np.concatenate, zip(*changes_of_chunks(chunks()), strict=True))
    assert positions[0] == 0 and len(positions) < 100
    assert np.array_equal(values.repeat(np.diff(positions, append=len(flat))), flat)
