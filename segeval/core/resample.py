"""Carrying voxels from one lattice to another. `to_target` is the affine between their indices."""

import itertools
from collections.abc import Iterator

import numpy as np

from segeval.core import keys
from segeval.core.grid import MAX_VOXELS, Box, Floats, GridError, Index, transform
from segeval.core.mask import ProbabilityMap
from segeval.core.region import Array, Region, Runs

_SLAB_VOXELS = 2**16  # keeps the coordinate arrays in the CPU's cache
_LEAST_SLAB_PLANES = 8  # neighbouring planes read the same source voxels
_ZERO_FACTOR = 1e-12
_WORTH_SPLITTING_VOXELS = 2**18
_WORTH_SPLITTING_GAP = 8


def reindex(region: Region, to_target: Floats) -> Region:
    """Flip, swap and shift without loss. `to_target` must hold whole numbers."""
    if not region:
        return region
    _target_box(region.box, to_target)
    matrix, offset = to_target[:3, :3].astype(np.int64), to_target[:3, 3:].astype(np.int64)
    if (matrix == np.eye(3)).all():
        return region.shifted(tuple(offset[:, 0].tolist()))
    # A run begins or ends where a voxel differs from the one before it, along the axis that becomes the last.
    axis = int(np.abs(matrix[2]).argmax())
    edges = (region ^ region.shifted(tuple(int(axis == other) for other in range(3)))).voxel_keys()
    edges = np.sort(keys.pack(matrix @ keys.unpack(edges) + offset)) + int(matrix[2, axis] < 0)
    return Region(edges[0::2].copy(), edges[1::2].copy())


def reindex_field(field: ProbabilityMap, to_target: Floats) -> ProbabilityMap:
    matrix = to_target[:3, :3]
    values = field.values.transpose(np.abs(matrix).argmax(axis=1))
    values = values[tuple(slice(None, None, int(direction)) for direction in matrix.sum(axis=1))]
    low = transform(to_target, field.box.corners()).min(axis=1) + 0.5
    return ProbabilityMap(values, tuple(map(int, low)), field.background)


def resample_nearest(runs: Runs, to_target: Floats, tie_shift: Floats) -> Runs:
    """Each target voxel takes the value at floor(index + 0.5 + tie_shift), with a shift for each source axis."""
    corners = runs.box.grown(1).corners()
    moves = transform(to_target, corners) - corners
    shift = moves[:, :1].round()
    if np.abs(moves - shift).max() < 0.49:  # the lattices nearly coincide, so every voxel moves by the same step
        _target_box(runs.box, to_target)
        step = keys.step(shift[:, 0].astype(np.int64))
        return Runs(runs.starts + step, runs.stops + step, runs.values)
    parts = [runs.select(np.empty(0, np.intp))]
    for cluster in _clusters(runs):
        source_box = cluster.box.grown(1)  # a rim of background, for all that falls outside
        source = cluster.to_array(source_box).reshape(-1)
        for slab, coordinates in _source_coordinates(cluster.box, to_target, source_box.low):
            positions = np.zeros((1, 1, 1), np.intp)
            for coordinate, size, shift in zip(coordinates, source_box.shape, tie_shift, strict=True):
                positions = positions * size + (coordinate + (0.5 + shift)).clip(0, size - 1).astype(np.intp)
            parts.append(Runs.from_array(np.broadcast_to(source[positions], slab.shape), slab.low))
    return Runs.joined(parts)


def resample_linear(field: ProbabilityMap, image: Box, to_target: Floats, tie_shift: Floats) -> ProbabilityMap:
    """Trilinear interpolation. The source image's outer voxels reach to its edge, and background lies beyond."""
    target_box = _target_box(field.box.grown(1), to_target)
    source_box = field.box.grown(2).intersection(image)
    source = np.ascontiguousarray(field.values if source_box == field.box else field.to_array(source_box))
    target = np.empty(target_box.shape, np.result_type(source.dtype, np.float32))
    is_moved = np.abs(np.linalg.inv(to_target)[:3, :3]) > _ZERO_FACTOR  # by source axis and target axis
    for slab, coordinates in _source_coordinates(field.box.grown(1), to_target, source_box.low):
        indices, outside = [], []
        for axis, (coordinate, size) in enumerate(zip(coordinates, source_box.shape, strict=True)):
            if coordinate.min() < 0 or coordinate.max() > size - 1:
                first, stop = image.low[axis] - source_box.low[axis], image.high[axis] - source_box.low[axis]
                nearest = coordinate + (0.5 + tie_shift[axis])
                outside.append((nearest < first) | (nearest >= stop))
                coordinate.clip(0, size - 1, out=coordinate)
            # Rounding noise in a header must not decide a value that lies exactly on the threshold.
            doubled = coordinate + coordinate
            halves = np.rint(doubled)
            doubled -= halves
            is_near = (np.abs(doubled, out=doubled) < 2e-4).reshape(-1).nonzero()[0]
            coordinate.put(is_near, halves.take(is_near) / 2)
            indices.append(np.floor(coordinate, out=halves))
            coordinate -= halves
        if is_moved.sum() == 3:
            values = _interpolate_by_axes(source, [index.astype(np.intp) for index in indices], coordinates)
            values = values.transpose(is_moved.argmax(axis=0))
        else:
            values = _interpolate_by_voxels(source, indices, coordinates)
        for is_outside in outside:
            np.copyto(values, field.background, where=is_outside)
        target[slab.slices_in(target_box)] = values
    return ProbabilityMap(target, target_box.low, field.background)


def _interpolate_by_axes(source: Array, indices: list[Array], fractions: list[Floats]) -> Floats:
    """Between parallel grids, whole rows and planes share their weights. The axes stay in the source's order."""
    values = source[tuple(slice(index.min(), index.max() + 2) for index in indices)].astype(np.float64)
    for axis in (2, 1, 0):
        index, fraction = indices[axis].reshape(-1), fractions[axis].reshape(-1, *[1] * (2 - axis))
        low, high = (values.take(index - index.min() + step, axis, mode="clip") for step in (0, 1))
        values = _blend(low, high, 1 - fraction, fraction)
    return values


def _interpolate_by_voxels(source: Array, indices: list[Array], fractions: list[Floats]) -> Floats:
    _, rows, columns = source.shape
    positions = (indices[0] * (rows * columns) + indices[1] * columns + indices[2]).astype(np.intp)
    # A step beyond the source has a weight of 0. Of the ways to allow it, wrapping is the quickest.
    steps = [
        (0, step if size > 1 else 0) for step, size in zip((rows * columns, columns, 1), source.shape, strict=True)
    ]
    flat = source.reshape(-1)
    corners: Iterator[Floats]
    corners = (flat[sum(own) :].take(positions, mode="wrap").astype(np.float64) for own in itertools.product(*steps))
    for fraction in reversed(fractions):  # lazily, so that few arrays are in use at a time
        corners = map(_blend, corners, corners, itertools.repeat(1 - fraction), itertools.repeat(fraction))
    return next(corners)


def _blend(low: Floats, high: Floats, low_weight: Floats, high_weight: Floats) -> Floats:
    """Overwrites both. Their difference could overflow, so each has its own weight."""
    low *= low_weight
    high *= high_weight
    low += high
    return low


def _target_box(source_box: Box, to_target: Floats) -> Box:
    box = Box.around(transform(to_target, source_box.corners()))
    if box.size > 2 * MAX_VOXELS or not keys.LATTICE.holds(box):
        raise GridError("the reference grid, extended to cover it, would be above the limit of 2^34 voxels")
    return box


def _source_coordinates(box: Box, to_target: Floats, low: Index) -> Iterator[tuple[Box, list[Array]]]:
    """Slabs of the target that cover a source box, with their voxels' source indices counted from `low`."""
    target = _target_box(box, to_target)
    to_source = np.linalg.inv(to_target)
    planes, rows, columns = target.shape
    slab_planes = max(_SLAB_VOXELS // (rows * columns), min(planes, _LEAST_SLAB_PLANES))
    slab_shape = (slab_planes, max(_SLAB_VOXELS // (slab_planes * columns), 1), columns)
    for corner in itertools.product(*map(range, target.low, target.high, slab_shape)):
        slab = Box.of_shape(slab_shape, corner).intersection(target)
        indices = np.ix_(*map(np.arange, slab.low, slab.high))
        coordinates = []
        for (*factors, offset), start in zip(to_source[:3].tolist(), low, strict=True):
            # Without the zero terms, parallel grids need only one-dimensional arrays.
            terms = (
                factor * index for factor, index in zip(factors, indices, strict=True) if abs(factor) > _ZERO_FACTOR
            )
            coordinates.append(sum(terms, np.full((1, 1, 1), offset - start)))
        yield slab, coordinates


def _clusters(runs: Runs) -> Iterator[Runs]:
    """The runs, split at wide gaps, so that the space between far-apart parts costs nothing."""
    pending = [runs] if runs else []
    while pending:
        part = pending.pop()
        widest, before_gap = _WORTH_SPLITTING_GAP, None
        if part.box.size > _WORTH_SPLITTING_VOXELS:
            for axis, first in enumerate(part.first_indices):
                starts, stops = np.sort(first), np.sort(first + (part.lengths if axis == 2 else 1))
                gaps = np.append(starts[1:] - stops[:-1], 0)
                if gaps.max() > widest:
                    widest, before_gap = gaps.max(), first <= starts[gaps.argmax()]
        if before_gap is None:
            yield part
        else:
            pending += [part.select(before_gap), part.select(~before_gap)]
