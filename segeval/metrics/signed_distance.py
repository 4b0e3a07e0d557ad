"""Distances from voxels to a region's inside or outside: only where they are needed, and exact."""

import math

import numpy as np

from segeval.masks import keys
from segeval.masks.box import Box
from segeval.masks.grid import Floats, is_sheared
from segeval.masks.morphology import boundary, dilated
from segeval.masks.region import Region
from segeval.masks.runs import Array
from segeval.metrics.nearest import nearest_mm

_MOST_DENSE_VOXELS = 2**27
# What a search for one voxel's nearest costs, in steps of one voxel of the dense transform.
_STEPS_PER_SEARCH = 4000
_SLAB_BYTES = 2**18  # stays in the CPU's cache through all of its shifts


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
