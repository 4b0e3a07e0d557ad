"""Carrying voxels from one lattice to another. `to_target` is the affine between their indices."""

import itertools
from collections.abc import Iterator

import numpy as np

from segeval.core import keys
from segeval.core.grid import MAX_VOXELS, Box, Floats, GridError, Index, transform
from segeval.core.mask import ProbabilityMap
from segeval.core.region import Array, Region, Runs

_SLAB_VOXELS = 2**16  # keeps the coordinate arrays in the CPU's cache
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
    source_box = field.box.grown(2)
    source = field.to_array(source_box).reshape(-1)
    _, rows, columns = source_box.shape
    target = np.empty(target_box.shape, np.result_type(source.dtype, np.float32))
    for slab, coordinates in _source_coordinates(field.box.grown(1), to_target, source_box.low):
        positions, fractions, is_inside = np.zeros((1, 1, 1), np.intp), [], np.ones((1, 1, 1), bool)
        for axis, (coordinate, size) in enumerate(zip(coordinates, source_box.shape, strict=True)):
            first, last = image.low[axis] - source_box.low[axis], image.high[axis] - source_box.low[axis] - 1
            nearest = np.floor(coordinate + (0.5 + tie_shift[axis]))
            is_inside = is_inside & (nearest >= first) & (nearest <= last)
            # Rounding noise in a header must not decide a value that lies exactly on the threshold.
            halves = (coordinate * 2).round() / 2
            snapped = np.where(abs(coordinate - halves) < 1e-4, halves, coordinate).clip(
                max(first, 0), min(last, size - 2)
            )
            positions = positions * size + snapped.astype(np.intp)
            fractions.append(snapped % 1)
        offsets = itertools.product((0, rows * columns), (0, columns), (0, 1))
        corners = [source[sum(offset) :][positions] for offset in offsets]
        for fraction in reversed(fractions):
            pairs = zip(corners[0::2], corners[1::2], strict=True)
            corners = [low * (1 - fraction) + high * fraction for low, high in pairs]
        target[slab.slices_in(target_box)] = np.where(is_inside, corners[0], field.background)
    return ProbabilityMap(target, target_box.low, field.background)


def _target_box(source_box: Box, to_target: Floats) -> Box:
    box = Box.around(transform(to_target, source_box.corners()))
    if box.size > 2 * MAX_VOXELS or not keys.LATTICE.holds(box):
        raise GridError("the reference grid, extended to cover it, would be above the limit of 2^34 voxels")
    return box


def _source_coordinates(box: Box, to_target: Floats, low: Index) -> Iterator[tuple[Box, list[Array]]]:
    """Slabs of the target that cover a source box, with their voxels' source indices counted from `low`."""
    target = _target_box(box, to_target)
    to_source = np.linalg.inv(to_target)
    _, rows, columns = target.shape
    slab_shape = (max(_SLAB_VOXELS // (rows * columns), 1), max(_SLAB_VOXELS // columns, 1), columns)
    for corner in itertools.product(*map(range, target.low, target.high, slab_shape)):
        slab = Box.of_shape(slab_shape, corner).intersection(target)
        indices = np.ix_(*map(np.arange, slab.low, slab.high))
        coordinates = []
        for (*factors, offset), start in zip(to_source[:3].tolist(), low, strict=True):
            # Without the zero terms, parallel grids need only one-dimensional arrays.
            terms = (factor * index for factor, index in zip(factors, indices, strict=True) if abs(factor) > 1e-12)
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
