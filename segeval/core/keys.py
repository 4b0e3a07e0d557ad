"""A voxel's three indices packed into one integer.

Keys sort in memory order, and a step along an axis adds a constant. They do not depend on an image's
shape, so a region may reach beyond its field of view.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segeval.core.grid import Box

Keys = NDArray[np.int64]

AXIS_BITS = 20  # three axes leave three bits of an int64 free, for tags in a sort
AXIS_MASK = (1 << AXIS_BITS) - 1
BIAS = 1 << (AXIS_BITS - 1)
STEPS = (1 << (2 * AXIS_BITS), 1 << AXIS_BITS, 1)
ORIGIN = BIAS * sum(STEPS)
# Indices that can be packed, with room to spare for margins.
LATTICE = Box((-BIAS + 1024,) * 3, (BIAS - 1024,) * 3)


def step(offset: Any) -> Any:
    """What an offset of three indices (numbers or arrays) adds to a key."""
    return offset[0] * STEPS[0] + offset[1] * STEPS[1] + offset[2]


def pack(indices: ArrayLike) -> Keys:
    """Keys for the columns of a (3, n) array."""
    keys: Keys = step(np.asarray(indices, np.int64)) + ORIGIN
    return keys


def along(keys: Keys, axis: int) -> Keys:
    """The keys' indices on one axis."""
    return ((keys >> (AXIS_BITS * (2 - axis))) & AXIS_MASK) - BIAS


def unpack(keys: Keys) -> Keys:
    """The keys' indices, as a (3, n) array."""
    indices = np.empty((3, len(keys)), np.int64)
    np.right_shift(keys, 2 * AXIS_BITS, out=indices[0])
    np.right_shift(keys, AXIS_BITS, out=indices[1])
    indices[2] = keys
    indices &= AXIS_MASK
    indices -= BIAS
    return indices


def coarse(keys: Keys, bits: int) -> Keys:
    """The keys with each index divided by 2**bits, rounded down."""
    return ((keys >> bits) & ((AXIS_MASK >> bits) * sum(STEPS))) + (ORIGIN - (ORIGIN >> bits))


def positions_in(box: Box, keys: Keys) -> Keys:
    """Where the keys, which must lie in the box, fall in a flat array that covers it."""
    _, rows, columns = box.shape
    relative = keys - (ORIGIN + step(box.low))
    # Squeeze out the unused part of each axis' bits.
    positions: Keys = relative - (relative >> AXIS_BITS) * (STEPS[1] - columns)
    positions -= (relative >> (2 * AXIS_BITS)) * ((STEPS[1] - rows) * columns)
    return positions


def inside(box: Box, keys: Keys) -> NDArray[np.bool_]:
    found = np.ones(len(keys), bool)
    for axis in range(3):
        indices = along(keys, axis)
        found &= (indices >= box.low[axis]) & (indices < box.high[axis])
    return found


def ranges(starts: Keys, lengths: Keys) -> Keys:
    """Every number of each range, one range after another."""
    ends = lengths.cumsum()
    numbers: Keys = (starts - ends + lengths).repeat(lengths)
    numbers += np.arange(len(numbers))
    return numbers
