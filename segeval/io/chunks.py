"""Voxels as flat chunks, and the places at which their value changes."""

from collections.abc import Iterable, Iterator

import numpy as np

from segeval.core.keys import Keys
from segeval.core.region import Array, changes

CHUNK_BYTES = 2**19  # small enough to stay in the CPU's cache between decompressing and scanning
_BLOCK_BYTES = 64  # eight words, whose eight flags are a word again
_FEW_BYTES = 2**16  # in a smaller chunk, leaving out the blank blocks saves nothing
_GATHERED_BYTES = 2**18  # searched at a time


def chunks_of(array: Array) -> Iterator[Array]:
    """An array of (channel,) slice, row, column, for `Volume.chunks`."""
    flat = array.reshape(-1)
    step = CHUNK_BYTES // flat.itemsize
    return (flat[start : start + step] for start in range(0, len(flat), step))


def is_blank(chunk: Array) -> bool:
    """Whether all of its bytes are 0."""
    return not chunk.dtype.hasobject and not np.maximum.reduce(chunk.view(np.uint8), initial=0)


def changes_of_chunks(chunks: Iterable[Array]) -> Iterator[tuple[Keys, Array]]:
    """As `changes` for the chunks one after another, a part at a time. A value may follow an equal one.

    Most of a mask is blank. So the blocks that are not are gathered, and then searched together.
    """
    firsts: list[Keys] = []
    blocks: list[Array] = []
    filled, gathered_bytes, was_blank = 0, 0, False
    for chunk in chunks:
        if not (was_blank and is_blank(chunk)):
            has_blocks = chunk.nbytes > _FEW_BYTES and not chunk.nbytes % _BLOCK_BYTES and chunk.dtype.kind in "biuf"
            if blocks and (gathered_bytes > _GATHERED_BYTES or not has_blocks):
                yield _changes_of_blocks(firsts, blocks)
                firsts, blocks, gathered_bytes = [], [], 0
            if has_blocks:
                own, kept = chunk.reshape(-1, _BLOCK_BYTES // chunk.itemsize), _needed_blocks(chunk)
                firsts.append(kept * own.shape[1] + filled)
                blocks.append(own.take(kept, axis=0))
                gathered_bytes, was_blank = gathered_bytes + blocks[-1].nbytes, len(kept) == 1
            else:
                positions, values = changes(chunk)
                yield positions + filled, values
                was_blank = len(values) == 1 and is_blank(values)
        filled += len(chunk)
    if blocks:
        yield _changes_of_blocks(firsts, blocks)


def _needed_blocks(chunk: Array) -> Keys:
    """The first block, each that is not blank, and the one after it, in which the value returns to 0."""
    is_used = (chunk.view(np.uint64) != 0).view(np.uint64) != 0
    is_needed = np.ones(len(is_used), bool)
    np.logical_or(is_used[1:], is_used[:-1], out=is_needed[1:])
    return is_needed.nonzero()[0]


def _changes_of_blocks(firsts: list[Keys], blocks: list[Array]) -> tuple[Keys, Array]:
    """`firsts` has the position of each block's first voxel."""
    positions, values = changes(np.concatenate(blocks, dtype=blocks[0].dtype).reshape(-1))
    bits = blocks[0].shape[1].bit_length() - 1
    return np.concatenate(firsts).take(positions >> bits) + (positions & (2**bits - 1)), values
