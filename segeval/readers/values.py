"""Stored voxel values become structures. Every format with a voxel array ends here."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from segeval.errors import InputError
from segeval.masks.box import Box
from segeval.masks.grid import Grid
from segeval.masks.keys import Keys
from segeval.masks.mask import Field, Mask
from segeval.masks.region import Region, regions_by_value
from segeval.masks.runs import Array, Runs, changes
from segeval.readers.damage import DamagedFile
from segeval.readers.source import ReadRequest

MAX_LABELS = 65_535
ROUNDING_TOLERANCE = 0.03
CHUNK_BYTES = 2**19  # small enough to stay in the CPU's cache between inflating and scanning
MANY_VALUES = 32
_FIRST_SCAN_CHECK_RUNS = 2**19
_BYTE_VALUES = 256


class GradedValues(InputError):
    """Not damage but a forgotten threshold, so no rule for missing predictions covers it."""


@dataclass(frozen=True)
class Volume:
    """A file's voxels before they are understood."""

    origin: str  # the file, for messages
    grid: Grid
    # Flat pieces in memory order, a channel after a channel. Each may be overwritten by the next.
    chunks: Iterable[Array]
    channels: int = 1
    slope: float = 1.0
    intercept: float = 0.0
    notes: tuple[str, ...] = ()


def chunks_of(array: Array) -> Iterator[Array]:
    """An array of (channel,) slice, row, column, for `Volume.chunks`."""
    flat = array.reshape(-1)
    step = CHUNK_BYTES // flat.itemsize
    return (flat[start : start + step] for start in range(0, len(flat), step))


def decode(volume: Volume, request: ReadRequest) -> Mask:
    chunks = iter(volume.chunks)
    volume = replace(volume, chunks=chunks)
    try:
        if volume.channels > 1:
            return _decode_one_hot(volume, request)
        if request.threshold is not None and request.threshold < 0:
            # A field is zero outside its box, which would be foreground. So only the mask is kept.
            above = (_scaled(volume, chunk) > request.threshold for chunk in chunks)
            return decode(Volume(volume.origin, volume.grid, above, notes=volume.notes), ReadRequest())
        if request.threshold is not None:
            return thresholded(volume.origin, volume.grid, {"1": _field(volume)}, request.threshold, volume.notes)
        regions = regions_by_value(_label_runs(volume, volume.grid.box, request))
    except InputError:
        # Odd values may be damage, which only the checksum at the end reveals.
        for _ in islice(chunks, 256):
            pass
        raise
    structures = {str(value): region for value, region in regions.items()}
    return Mask(volume.origin, volume.grid, structures, notes=volume.notes)


def thresholded(
    origin: str, grid: Grid, fields: dict[str, Field], threshold: float, notes: tuple[str, ...] = ()
) -> Mask:
    """A mask from graded values, which keeps them."""
    structures = {name: field.above(threshold) for name, field in fields.items()}
    return Mask(origin, grid, structures, fields, threshold, notes)


def _is_blank(chunk: Array) -> bool:
    return not chunk.dtype.hasobject and not chunk.view(np.uint8).max(initial=0)


def _scaled(volume: Volume, stored: Array) -> Array:
    if stored.dtype.kind not in "biuf":
        raise InputError(
            volume.origin,
            f"its voxels are no real numbers but colours, complex numbers or objects ({stored.dtype})",
            "Save it as a label map",
        )
    if (volume.slope, volume.intercept) == (1, 0):
        return stored
    scaled = stored.astype(np.float64) * volume.slope + volume.intercept
    return scaled.astype(np.float32) if stored.itemsize <= 2 else scaled  # the slope is no more precise


def _field(volume: Volume) -> Field:
    """The values, cropped to the box of those that are not zero. NaN is background."""
    flat, filled = None, 0
    for chunk in volume.chunks:
        if flat is None:  # zeroed pages take no memory until they are written
            flat = np.zeros(volume.grid.box.size, _scaled(volume, chunk[:0]).dtype.newbyteorder("="))
        if volume.intercept or not _is_blank(chunk):
            values = _scaled(volume, chunk)
            flat[filled : filled + len(chunk)] = np.nan_to_num(values) if values.dtype.kind == "f" else values
        filled += len(chunk)
    assert flat is not None
    array: Any = flat.reshape(volume.grid.shape)
    used_rows = array.any(axis=2)
    planes, rows = used_rows.any(axis=1).nonzero()[0], used_rows.any(axis=0).nonzero()[0]
    if not len(planes):
        return Field(array[:1, :1, :1].copy())
    array = array[planes[0] : planes[-1] + 1, rows[0] : rows[-1] + 1]
    columns = array.any(axis=(0, 1)).nonzero()[0]
    low = (int(planes[0]), int(rows[0]), int(columns[0]))
    return Field(np.ascontiguousarray(array[:, :, columns[0] : columns[-1] + 1]), low)


def _label_runs(volume: Volume, box: Box, request: ReadRequest) -> Runs:
    """Reduce each chunk to the places where its value changes, so that the volume is never in memory."""
    all_positions: list[Keys] = []
    all_values: list[Array] = []
    filled, run_count, next_scan_check, was_blank = 0, 0, _FIRST_SCAN_CHECK_RUNS, False
    for chunk in volume.chunks:
        is_blank = _is_blank(chunk)
        if not (is_blank and was_blank):
            positions, values = changes(chunk[:1] if is_blank else chunk)
            values = _scaled(volume, values)
            if values.dtype.kind == "f":
                kept, values = changes(_whole_numbers(values, volume.origin, request))
                positions = positions[kept]
            all_positions.append(positions + filled)
            all_values.append(values)
            run_count += len(values)
            if run_count > next_scan_check:  # stop before a scan's runs fill the memory
                _refuse_scan(np.concatenate(all_positions), np.concatenate(all_values), volume.origin)
                next_scan_check *= 4
        filled, was_blank = filled + len(chunk), is_blank
    positions, values = all_positions[0], all_values[0]
    if len(all_values) > 1:
        kept, values = changes(np.concatenate(all_values))
        positions = np.concatenate(all_positions)[kept]
    _refuse_scan(positions, values, volume.origin)
    return Runs.from_changes(positions, values, box)


def _whole_numbers(values: Array, origin: str, request: ReadRequest) -> Array:
    remedy = "Give a mask of whole numbers"
    if request.threshold_flag:
        remedy += f", or pass {request.threshold_flag} T (0.5 for probabilities): values above T are then foreground"
    if not np.isfinite(values).all():
        raise InputError(origin, "it holds NaN or infinite values", remedy)
    rounded = values.round()
    errors = np.abs(values - rounded)
    if errors.max() > ROUNDING_TOLERANCE or float(np.abs(rounded).max()) > 2.0**53:
        raise GradedValues(
            origin,
            f"it holds values that are no integer labels, such as {values[errors.argmax()]:.4g}: it is a "
            "probability map, an interpolated mask or a scan",
            remedy,
        )
    return rounded.astype(np.int64)


def _refuse_scan(positions: Keys, values: Array, origin: str) -> None:
    if len(values) <= MANY_VALUES or int(values.max()) - int(values.min()) < MANY_VALUES:
        return
    # In a scan, most voxels differ from both of their neighbours, neither of which is background.
    is_set = values != 0
    lone = is_set[:-2] & is_set[1:-1] & is_set[2:] & (np.diff(positions[1:]) == 1)
    is_noisy = bool(2 * np.count_nonzero(lone) > np.count_nonzero(is_set))
    if not is_noisy and values.min() >= 0 and values.max() <= _BYTE_VALUES:
        return
    distinct = np.unique(values[is_set])
    if len(distinct) > _BYTE_VALUES and not is_noisy:
        # An enlarged scan has no lone voxels. But an object has few neighbours, and meets each in many rows.
        ranks = distinct.searchsorted(values[:_FIRST_SCAN_CHECK_RUNS]) + 1
        meetings = (ranks[:-1] * (len(distinct) + 2) + ranks[1:])[is_set[: len(ranks) - 1] & is_set[1 : len(ranks)]]
        usual = min(MANY_VALUES * len(distinct), max(2 * len(distinct), 0.7 * len(meetings)))
        is_noisy = len(np.unique(meetings)) > usual
    if (is_noisy and len(distinct) > MANY_VALUES) or np.count_nonzero(distinct < 0) > MANY_VALUES:
        raise InputError(
            origin,
            f"it looks like a scan, not a mask: {len(distinct):,} distinct values, and neighbouring voxels differ",
            "Give the segmentation in its place or, if it is a probability map, a threshold "
            "(--threshold or --ref-threshold)",
        )
    if len(distinct) > MAX_LABELS:
        raise InputError(origin, f"it holds more than the limit of {MAX_LABELS:,} labels", "Save fewer labels")


def _decode_one_hot(volume: Volume, request: ReadRequest) -> Mask:
    """Channel N is label N. If there is no channel for the background, the first is label 1."""
    grid = volume.grid
    remedy = "Save one 3D label map for each case"
    refusal = InputError(
        volume.origin, f"it is a 4D image of {volume.channels} volumes, and not a one-hot mask", remedy
    )
    stacked = Box.of_shape((grid.shape[0] * volume.channels, *grid.shape[1:]))
    if stacked.shape[0] > 2**18:
        raise refusal
    try:
        runs = _label_runs(volume, stacked, request)
    except DamagedFile:
        raise
    except InputError:
        raise refusal from None
    whole = Region.of(runs)
    channels = [whole.shifted((-n * grid.shape[0], 0, 0)).clipped(grid.box) for n in range(volume.channels)]
    covered = Region.union(channels).voxels
    if (runs.values != 1).any() or covered != whole.voxels:
        raise refusal
    notes = volume.notes
    if covered == grid.box.size:
        channels = channels[1:]
    elif covered and not channels[0]:
        cause = "its first channel is empty, so it may stand for the background or for label 1"
        raise InputError(volume.origin, cause, remedy)
    else:
        notes += ("one-hot without a background channel: the first channel is label 1",)
    structures = {str(label): region for label, region in enumerate(channels, 1) if region}
    return Mask(volume.origin, grid, structures, notes=notes)
