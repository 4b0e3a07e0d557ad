"""Exact distances from voxels or voxel corners to the nearest of some others.

Most points of a good segmentation have their nearest a few steps away. Looking there, in order of length,
settles them at a fraction of the cost of a k-d tree, which takes the rest. Only where far points
fill the box, as scattered noise does, is a distance transform quicker than the tree.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from segeval.masks import keys
from segeval.masks.box import Box, Index
from segeval.masks.grid import Floats, shear
from segeval.masks.keys import Keys

_REACH = 7
_CANDIDATES = np.indices((2 * _REACH + 1,) * 3).reshape(3, -1) - _REACH
_ROUND_ENDS = (6, 18, 42, 90, 170, 250)  # offsets are tried in rounds, and ranked in a byte
# The shorter the offset, the higher its rank, so that a maximum picks the nearest hit. Rank 0 is none.
_RANKS = ~np.arange(_ROUND_ENDS[-1], dtype=np.uint8)[:, None]
_LOOKS_PER_TREE_QUERY = 400  # what a query costs, in look-ups
_TABLE_VOXELS_PER_TARGET = 250  # in an emptier box, the table costs more than it saves
_TRANSFORM_VOXELS_PER_QUERY = 30  # what a far query costs, in voxels of a distance transform
_TRANSFORM_IMPORT_VOXELS = 2**21
_FEW_LOOKS = 4000
_BATCH_LOOKS = 2**16  # keeps the temporary arrays in the CPU's cache


class _Offsets(NamedTuple):
    """The shortest steps on a lattice, in order of length."""

    steps: Keys
    lengths_mm: Floats
    reach: Index


def nearest_mm(queries: Keys, targets: Keys, axes_mm: Floats, box: Box) -> Floats:
    """For each query, the distance to the nearest target. All lie in the box, and none is both."""
    distances = np.empty(len(queries))
    left = np.arange(len(queries))
    offsets = _shortest_offsets(axes_mm.tobytes())
    if len(left) and len(offsets.lengths_mm) and box.size < _TABLE_VOXELS_PER_TARGET * len(targets) + 2**20:
        left = _look_nearby(queries, targets, offsets, box, distances)
    if len(left) * _TRANSFORM_VOXELS_PER_QUERY > box.size + _TRANSFORM_IMPORT_VOXELS and _is_rectangular(axes_mm):
        distances[left] = _by_transform(queries[left], targets, axes_mm, box)
    elif len(left):
        # With few queries, building the tree is most of the cost, and large leaves make that cheap.
        tree = KDTree(_positions_mm(targets, axes_mm), leafsize=min(max(2 * len(targets) // len(left), 32), 2048))
        distances[left] = tree.query(_positions_mm(queries[left], axes_mm))[0]
    return distances


def _look_nearby(queries: Keys, targets: Keys, offsets: _Offsets, box: Box, distances: Floats) -> Keys:
    """Fill in the distances that one of the offsets settles, and return the other queries' numbers."""
    box = box.grown(offsets.reach)
    _, rows, columns = box.shape
    is_target = np.zeros(box.size, np.uint8)
    is_target[keys.positions_in(box, targets)] = 255
    steps = (np.array([rows * columns, columns, 1]) @ offsets.steps)[:, None]
    ranks = _RANKS[: len(steps)]
    left, positions, first = np.arange(len(queries)), keys.positions_in(box, queries), 0
    for end in _ROUND_ENDS:
        if len(left) * end < _FEW_LOOKS and end < min(len(steps), _ROUND_ENDS[-1]):
            continue  # so few that starting a round costs more than the looks
        batch = _BATCH_LOOKS // (end - first)
        best = np.concatenate(
            [
                (is_target.take(steps[first:end] + positions[at : at + batch], mode="wrap") & ranks[first:end]).max(0)
                for at in range(0, len(left), batch)
            ]
        )
        distances[left] = offsets.lengths_mm.take(~best, mode="clip")
        unsettled = (best == 0).nonzero()[0]
        settled_share = 1 - len(unsettled) / len(left)
        left, positions = left[unsettled], positions[unsettled]
        if not len(left) or end >= len(steps) or settled_share * _LOOKS_PER_TREE_QUERY < 2 * (end - first):
            break
        first = end
    return left


def _by_transform(queries: Keys, targets: Keys, axes_mm: Floats, box: Box) -> Floats:
    from scipy.ndimage import distance_transform_edt

    is_free = np.ones(box.size, bool)
    is_free[keys.positions_in(box, targets)] = False
    spacing_mm = np.linalg.norm(axes_mm, axis=0)
    nearest = distance_transform_edt(
        is_free.reshape(box.shape), spacing_mm, return_distances=False, return_indices=True
    )
    found = nearest.reshape(3, -1).take(keys.positions_in(box, queries), axis=1) + np.array(box.low)[:, None]
    distances: Floats = np.linalg.norm(axes_mm @ (found - keys.unpack(queries)), axis=0)
    return distances


def _is_rectangular(axes_mm: Floats) -> bool:
    """To the precision of a float32 header."""
    return shear(axes_mm) < 1e-6


@lru_cache(maxsize=16)
def _shortest_offsets(axes: bytes) -> _Offsets:
    axes_mm = np.frombuffer(axes).reshape(3, 3)
    squares = np.square(axes_mm @ _CANDIDATES).sum(axis=0)
    # Only within this distance do the candidates hold every offset that there is.
    complete_square = (_REACH + 1) ** 2 / np.square(np.linalg.inv(axes_mm)).sum(axis=1).max()
    order = (squares < complete_square).nonzero()[0]
    order = order[squares[order].argsort()][1 : _ROUND_ENDS[-1] + 1]
    steps = _CANDIDATES[:, order]
    return _Offsets(steps, np.sqrt(squares[order]), tuple(np.abs(steps).max(axis=1, initial=0).tolist()))


def _positions_mm(points: Keys, axes_mm: Floats) -> Floats:
    return keys.unpack(points).astype(np.float64).T @ axes_mm.T
