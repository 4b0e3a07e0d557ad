"""Exact distances from voxels or voxel corners to the nearest of some others.

Most points of a good segmentation have their nearest a few steps away. Looking there, in order of length,
settles them at a fraction of the cost of a k-d tree. Where many are left, a table settles those within 15 voxels.
A tree takes the rest. It is slow for far points, so many of those are searched an axis at a time.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from pykdtree.kdtree import KDTree

from segeval.core import keys
from segeval.core.grid import Box, Floats, Index, is_sheared, shear
from segeval.core.keys import Keys
from segeval.core.morphology import boundary, dilated
from segeval.core.region import Array, Region, changes
from segeval.metrics.near_table import near_mm
from segeval.metrics.separable import SeparableSearch

NEARBY_STEPS = 7
_CANDIDATES = np.indices((2 * NEARBY_STEPS + 1,) * 3).reshape(3, -1) - NEARBY_STEPS
_ROUND_ENDS = (6, 18, 42, 90, 170, 250)  # offsets are tried in rounds, and ranked in a byte
# The shorter the offset, the higher its rank, so that a maximum picks the nearest hit. Rank 0 is none.
_RANKS = ~np.arange(_ROUND_ENDS[-1], dtype=np.uint8)[:, None]
_LOOKS_PER_TREE_QUERY = 400  # what a query costs, in look-ups
_TABLE_VOXELS_PER_TARGET = 250  # in an emptier box, the table costs more than it saves
_FEW_QUERIES = 5000  # the tree takes these without a look at what else would cost
_FEW_TARGETS = 8000
_TARGETS_PER_QUERY = 20  # with fewer, choosing among them costs more than it saves
_MANY_QUERIES = 2**16
_FEW_LOOKS = 4000
_BATCH_LOOKS = 2**16  # keeps the temporary arrays in the CPU's cache
_MOST_DENSE_VOXELS = 2**27
# What a search for one voxel's nearest costs, in steps of one voxel of the dense transform.
_STEPS_PER_SEARCH = 4000
_SLAB_BYTES = 2**18  # stays in the CPU's cache through all of its shifts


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
    if (near := near_mm(queries[left], targets, axes_mm, box)) is not None:
        distances[left] = near
        left = left[np.isinf(near)]
    if len(left):
        if len(targets) > _TARGETS_PER_QUERY * len(left) + _FEW_TARGETS and box.size < _MOST_DENSE_VOXELS * 8:
            targets = _within_reach(queries[left], targets, axes_mm, box)
        (distances[left],) = nearest_of_each_mm(queries[left], [targets], axes_mm)
    return distances


def _within_reach(queries: Keys, targets: Keys, axes_mm: Floats, box: Box) -> Keys:
    """Without the targets that are too far from every query to be its nearest. Their tree is quicker to build."""
    groups = keys.coarse(queries, 3)
    order = groups.argsort()
    queries, firsts = queries[order], changes(groups[order])[0]
    # No query's nearest is further away than the nearest of a sample.
    reach_mm = nearest_positions_mm(_positions_mm(queries, axes_mm), _positions_mm(targets[::61], axes_mm))
    reach = (np.linalg.norm(np.linalg.inv(axes_mm), axis=1)[:, None] * reach_mm + 0.01).astype(np.int64)
    cells = Box(tuple(low >> 2 for low in box.low), tuple((high >> 2) + 1 for high in box.high))
    indices = keys.unpack(queries) - 4 * np.array(cells.low)[:, None]
    lows = np.minimum.reduceat(indices - reach, firsts, axis=1).clip(0) >> 2
    highs = (np.maximum.reduceat(indices + reach, firsts, axis=1) >> 2) + 1
    is_near = np.zeros(cells.shape, bool)
    for plane, row, column, planes, rows, columns in np.concatenate((lows, highs)).T.tolist():
        is_near[plane:planes, row:rows, column:columns] = True
    near: Keys = targets[is_near.take(keys.positions_in(cells, keys.coarse(targets, 2)))]
    return near


def nearest_of_each_mm(queries: Keys, target_sets: Iterable[Keys], axes_mm: Floats) -> Iterator[Floats]:
    """For each set of targets, each query's distance to the nearest. For queries of which most are far from it."""
    # Oblique axes in a float32 header are at right angles only to 1e-6. Ignoring that changes the eighth digit of a
    # distance, so it is done only where a tree would take long.
    most_shear = 1e-6 if len(queries) > _MANY_QUERIES else 1e-13
    is_separable = len(queries) > _FEW_QUERIES and shear(axes_mm) < most_shear
    search = SeparableSearch(queries, axes_mm) if is_separable else None
    for targets in target_sets:
        if search is not None:
            ordered = np.sort(targets, kind="stable")
            if search.steps(ordered) < _tree_steps(queries, targets, axes_mm):
                yield search.nearest_mm(ordered)
                continue
        yield nearest_positions_mm(_positions_mm(queries, axes_mm), _positions_mm(targets, axes_mm))


def nearest_positions_mm(queries_mm: Floats, targets_mm: Floats) -> Floats:
    """By a k-d tree. Each has a row for each point."""
    # With few queries, building the tree is most of the cost, and large leaves make that cheap.
    leaf_size = min(max(2 * len(targets_mm) // len(queries_mm), 32), 2048)
    distances: Floats = KDTree(targets_mm, leafsize=leaf_size).query(queries_mm)[0]
    return distances


def _tree_steps(queries: Keys, targets: Keys, axes_mm: Floats) -> float:
    """What a tree costs, in the steps of a `SeparableSearch`. The constants are fitted to timings."""
    some_queries = _positions_mm(queries[:: len(queries) // 16], axes_mm)
    some_targets = _positions_mm(targets[:: len(targets) // 4096 + 1], axes_mm)
    voxels_away = KDTree(some_targets, leafsize=4096).query(some_queries)[0] / np.abs(axes_mm).max(axis=0).min()
    per_query = 1000 + 0.7 * math.sqrt(len(targets)) * float(voxels_away.clip(max=64).mean())
    return 300 * len(targets) + per_query * len(queries)


def nearby_in_plane_mm(queries: Keys, targets: Keys, axes_mm: Floats, box: Box) -> Floats:
    """As `nearest_mm` in a box of one plane, but infinite beyond a few steps. No query's value depends on another."""
    distances = np.full(len(queries), np.inf)
    offsets = _shortest_offsets((axes_mm * (1e6, 1, 1)).tobytes())  # no step that leaves the plane is short
    if len(queries) and len(offsets.lengths_mm):
        distances[_look_nearby(queries, targets, offsets, box, distances, may_give_up=False)] = np.inf
    return distances


def _look_nearby(
    queries: Keys, targets: Keys, offsets: _Offsets, box: Box, distances: Floats, *, may_give_up: bool = True
) -> Keys:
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
        is_in_vain = may_give_up and settled_share * _LOOKS_PER_TREE_QUERY < 2 * (end - first)
        if not len(left) or end >= len(steps) or is_in_vain:
            break
        first = end
    return left


@lru_cache(maxsize=16)
def _shortest_offsets(axes: bytes) -> _Offsets:
    axes_mm = np.frombuffer(axes).reshape(3, 3)
    squares = np.square(axes_mm @ _CANDIDATES).sum(axis=0)
    # Only within this distance do the candidates hold every offset that there is.
    complete_square = (NEARBY_STEPS + 1) ** 2 / np.square(np.linalg.inv(axes_mm)).sum(axis=1).max()
    order = (squares < complete_square).nonzero()[0]
    order = order[squares[order].argsort()][1 : _ROUND_ENDS[-1] + 1]
    steps = _CANDIDATES[:, order]
    return _Offsets(steps, np.sqrt(squares[order]), tuple(np.abs(steps).max(axis=1, initial=0).tolist()))


def _positions_mm(points: Keys, axes_mm: Floats) -> Floats:
    return keys.unpack(points).astype(np.float64).T @ axes_mm.T


def gaps_mm(voxels: Region, region: Region, axes_mm: Floats) -> Floats:
    """For each of the voxels, which lie outside the region, the distance to the region."""
    if not voxels:
        return np.empty(0)
    box = voxels.box.hull(region.box)
    if is_sheared(axes_mm):  # the nearest voxel may then be an inner one
        return nearest_mm(voxels.voxel_keys(), region.voxel_keys(), axes_mm, box)
    if _is_worth_a_transform(voxels, box, sum(box.shape[:2])):
        return _transform(voxels, _filled(box) - region, box, axes_mm)
    return nearest_mm(voxels.voxel_keys(), boundary(region).voxel_keys(), axes_mm, box)


def depths_mm(voxels: Region, region: Region, axes_mm: Floats, within: Box) -> Floats:
    """For each of the voxels, which lie in the region, the distance to the rest of `within`. There must be some."""
    if not voxels:
        return np.empty(0)
    spacing = np.linalg.norm(axes_mm, axis=0)
    if is_sheared(axes_mm):
        box = region.box.grown(tuple(math.ceil(spacing.max() / step) for step in spacing)).intersection(within)
        return nearest_mm(voxels.voxel_keys(), (_filled(box) - region).voxel_keys(), axes_mm, box)
    box = region.box.grown(1).intersection(within)
    # The transform stops at the greatest depth, and searches from deep inside are slow.
    if _is_worth_a_transform(voxels, box, 40):
        return _transform(voxels, region, box, axes_mm)
    return nearest_mm(voxels.voxel_keys(), (dilated(region, 6) - region).clipped(box).voxel_keys(), axes_mm, box)


def _is_worth_a_transform(voxels: Region, box: Box, shifts: int) -> bool:
    return box.size <= _MOST_DENSE_VOXELS and box.size * shifts < _STEPS_PER_SEARCH * voxels.voxels


def _filled(box: Box) -> Region:
    starts = keys.pack(np.indices((*box.shape[:2], 1)).reshape(3, -1)) + keys.step(box.low)
    return Region(starts, starts + box.shape[2])


def _transform(voxels: Region, region: Region, box: Box, axes_mm: Floats) -> Floats:
    """The distance from some voxels of a region to the rest of the box, an axis at a time."""
    spacing = np.linalg.norm(axes_mm, axis=0)
    weights, far = np.square(spacing / spacing[2]), np.inf
    dtype: type[np.number] = np.float64
    # Where squared distances are small whole numbers, four times as many fit in a register.
    if (weights % 1 == 0).all() and weights @ np.square(box.shape) < 2**15:
        dtype, far = np.uint16, 2**15 - 1
    elif (weights % 1 == 0).all() and weights @ np.square(box.shape) < 2**31:
        dtype, far = np.uint32, 2**31 - 1
    squares = _along_rows(region, box, dtype, far)
    _spread(squares.transpose(1, 0, 2), weights[1])
    _spread(squares, weights[0])
    distances: Floats = np.sqrt(squares[voxels.to_array(box)], dtype=np.float64) * spacing[2]
    return distances


def _along_rows(region: Region, box: Box, dtype: type[np.number], far: float) -> Array:
    """Each voxel's squared number of steps to the nearer end of its run. An end on the box's side is none."""
    first, lengths = region.first_indices[2] - box.low[2], region.lengths
    columns = box.shape[2]
    before = np.where(first > 0, first - 1, -2 * columns).astype(np.int32).repeat(lengths)
    after = np.where(first + lengths < columns, first + lengths, 3 * columns).astype(np.int32).repeat(lengths)
    inside = region.to_array(box)
    own = np.broadcast_to(np.arange(columns, dtype=np.int32), box.shape)[inside]
    square_of = np.append(np.arange(columns) ** 2, far).astype(dtype)
    squares = np.zeros(box.shape, dtype)
    squares[inside] = square_of.take(np.minimum(own - before, after - own), mode="clip")
    return squares


def _spread(squares: Array, weight: float) -> None:
    """Lower each value to the least of weight * k² plus the value k steps away along the first axis."""
    size = len(squares)
    thickness = max(_SLAB_BYTES // squares[:, 0].nbytes, 1)
    for start in range(0, squares.shape[1], thickness):
        source = squares[:, start : start + thickness].copy()
        best, raised = source.copy(), np.empty_like(source)
        for steps in range(1, size):
            cost = squares.dtype.type(weight * steps**2)
            if steps % 4 == 1 and cost >= best.max():
                break
            np.add(source, cost, out=raised)
            np.minimum(best[steps:], raised[:-steps], out=best[steps:])
            np.minimum(best[:-steps], raised[steps:], out=best[:-steps])
        squares[:, start : start + thickness] = best
