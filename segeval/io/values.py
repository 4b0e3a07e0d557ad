"""Stored voxel values become structures. Every format with a voxel array ends here."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from segeval.core.grid import Box, Grid
from segeval.core.keys import Keys
from segeval.core.mask import PROBABILITY_SLACK, Mask, ProbabilityMap
from segeval.core.region import Array, Region, Runs, changes, regions_by_value
from segeval.errors import InputError
from segeval.io.chunks import changes_of_chunks, is_blank
from segeval.io.source import DamagedFile, ReadRequest
from segeval.io.value_checks import (
    LOWEST_FULL_VALUE,
    MANY_VALUES,
    MAX_LABELS,
    SAMPLED_RUNS,
    SUM_TOLERANCE,
    GradedValues,
    check_labels,
    check_not_2d_channels,
    check_not_scan,
    check_threshold,
    is_overshoot,
    threshold_remedy,
)
from segeval.notes import Note

__all__ = ["MANY_VALUES", "MAX_LABELS", "GradedValues", "Volume", "decode", "thresholded"]

ROUNDING_TOLERANCE = 0.03
_NAN = np.iinfo(np.int64).min  # stands for NaN among whole numbers
_MAX_STACKED_SLICES = 2**18
_MAX_LEADING_CHANNELS = 32  # a longer first axis is taken for x


@dataclass(frozen=True)
class Volume:
    """A file's voxels before they are understood."""

    source_name: str  # the file, for messages
    grid: Grid
    # Flat pieces in memory order, a channel after a channel. Each may be overwritten by the next.
    chunks: Iterable[Array]
    channels: int = 1
    slope: float = 1.0
    intercept: float = 0.0
    notes: tuple[Note, ...] = ()


def decode(volume: Volume, request: ReadRequest) -> Mask:
    if (chunks := iter(volume.chunks)) is not volume.chunks:
        volume = replace(volume, chunks=chunks)
    try:
        if volume.channels > 1:
            return _decode_channels(volume, request)
        if request.threshold is not None:
            return _decode_map(volume, request.threshold, request)
        regions = regions_by_value(_label_runs(volume, volume.grid.box, request))
    except InputError:
        # Odd values may be damage, which only the checksum at the end reveals.
        for _ in islice(chunks, 256):
            pass
        raise
    if len(regions) == 1:
        check_not_2d_channels(next(iter(regions.values())), None, volume.grid, volume.source_name)
    structures = {str(value): region for value, region in regions.items()}
    return Mask(volume.source_name, volume.grid, structures, notes=volume.notes, fits_grid=True)


def thresholded(
    source_name: str,
    grid: Grid,
    maps: dict[str, ProbabilityMap],
    threshold: float,
    notes: tuple[Note, ...] = (),
    flag: str | None = None,
) -> Mask:
    """A mask from graded values, which keeps them. `flag` is the option that gave the threshold."""
    if flag == "--ref-threshold" and threshold >= LOWEST_FULL_VALUE and all(map(_is_binary, maps.values())):
        threshold = 0.5  # a reference of 0 and 1 is a mask, also among references of 0 to 255
    check_threshold(maps.values(), grid, threshold, source_name, flag)
    structures = {name: graded.above(threshold) for name, graded in maps.items()}
    return Mask(source_name, grid, structures, maps, threshold, notes)


def _is_binary(graded: ProbabilityMap) -> bool:
    return graded.highest <= 1 and bool(((graded.values == 0) | (graded.values == 1)).all())


def _scaled(volume: Volume, stored: Array) -> Array:
    if stored.dtype.kind not in "biuf":
        raise InputError(
            volume.source_name,
            f"its voxels are not real numbers but colours, complex numbers or objects ({stored.dtype})",
            "Save it as a label map",
        )
    if (volume.slope, volume.intercept) == (1, 0):
        return stored
    scaled = stored.astype(np.float64) * volume.slope + volume.intercept
    return scaled.astype(np.float32) if stored.itemsize <= 2 else scaled  # the slope is no more precise


def _decode_map(volume: Volume, threshold: float, request: ReadRequest) -> Mask:
    (array,) = _channel_arrays(volume)
    graded = _cropped(np.nan_to_num(array, copy=False)) if request.is_scan else _probability_map(array, threshold)
    mask = thresholded(volume.source_name, volume.grid, {"1": graded}, threshold, volume.notes, request.threshold_flag)
    if not request.is_scan:
        check_not_2d_channels(mask.structures["1"], graded, volume.grid, volume.source_name)
    if 0 < threshold < 1 and graded.lowest >= 0 and graded.highest > LOWEST_FULL_VALUE and not graded.holds_labels:
        # Shades were refused, so these are many labels. Interpolating between them would swell the mask.
        return replace(mask, probability_maps={"1": ProbabilityMap((graded.values > 0).view(np.uint8), graded.low)})
    return mask


def _channel_arrays(volume: Volume) -> Iterator[Array]:
    """The scaled values, one channel at a time."""
    size, filled = volume.grid.box.size, 0
    for chunk in volume.chunks:
        while len(chunk):
            if not filled:  # zeroed pages take no memory until they are written
                flat = np.zeros(size, _scaled(volume, chunk[:0]).dtype.newbyteorder("="))
            part, chunk = chunk[: size - filled], chunk[size - filled :]
            if volume.intercept or not is_blank(part):
                flat[filled : filled + len(part)] = _scaled(volume, part)
            filled = (filled + len(part)) % size
            if not filled:
                yield flat.reshape(volume.grid.shape)


def _probability_map(array: Array, threshold: float) -> ProbabilityMap:
    """NaN is background: 0, or among signed values such as logits the lowest, since 0 is then in the middle."""
    graded = _cropped(array)
    if not np.isfinite([graded.lowest, graded.highest]).all():
        graded = _cropped(np.nan_to_num(graded.values, copy=True), graded.low)
    if graded.lowest >= -PROBABILITY_SLACK and threshold >= 0:
        return graded
    background = min(graded.lowest, threshold)
    values = np.nan_to_num(array.astype(np.result_type(array.dtype, np.float32), copy=False), False, background)
    is_masked = np.mean(values[np.ix_(*[[0, -1]] * 3)] == 0) >= 0.5  # zeros in the corners, as around a brain
    if is_masked and graded.lowest < 0 and not is_overshoot(graded.values, graded.lowest, graded.highest):
        values = np.where(values == 0, values.dtype.type(background), values)
    return ProbabilityMap(values, background=background)


def _cropped(array: Any, low: tuple[int, ...] = (0, 0, 0)) -> ProbabilityMap:
    """The values, in the box of those that are not zero, unless that saves too little to pay for a copy."""
    used_rows = array.any(axis=2)
    planes, rows = used_rows.any(axis=1).nonzero()[0], used_rows.any(axis=0).nonzero()[0]
    if not len(planes):
        return ProbabilityMap(array[:1, :1, :1].copy())
    kept = array[planes[0] : planes[-1] + 1, rows[0] : rows[-1] + 1]
    columns = kept.any(axis=(0, 1)).nonzero()[0]
    kept = kept[:, :, columns[0] : columns[-1] + 1]
    if kept.size > 0.9 * array.size:
        return ProbabilityMap(np.ascontiguousarray(array), low)
    low = (low[0] + int(planes[0]), low[1] + int(rows[0]), low[2] + int(columns[0]))
    return ProbabilityMap(np.ascontiguousarray(kept), low)


def _label_runs(volume: Volume, box: Box, request: ReadRequest) -> Runs:
    """Reduce each chunk to the places where its value changes, so that the volume is never in memory."""
    all_positions: list[Keys] = []
    all_values: list[Array] = []
    run_count, next_scan_check = 0, SAMPLED_RUNS
    has_values, has_nan, flag = False, False, request.threshold_flag
    for positions, stored in changes_of_chunks(volume.chunks):
        values = _scaled(volume, stored)
        if values.dtype.kind == "f":
            step = abs(volume.slope) if stored.dtype.kind != "f" and volume.slope != 1 else 0.0
            whole = _whole_numbers(values, step, volume.source_name, flag)
            has_values = has_values or bool((np.abs(values) > step / 2).any())
            has_nan = has_nan or whole.min() == _NAN
            kept, values = changes(whole)
            positions = positions[kept]
        all_positions.append(positions)
        all_values.append(values)
        run_count += len(values)
        if run_count > next_scan_check:  # stop before a scan's runs fill the memory
            so_far = np.concatenate(all_values)
            so_far = np.where(so_far == _NAN, 0, so_far) if has_nan else so_far
            with _unless_named(so_far, request):
                check_not_scan(np.concatenate(all_positions), so_far, volume.source_name, flag)
            next_scan_check *= 4
    positions, values = all_positions[0], all_values[0]
    if len(all_values) > 1:
        kept, values = changes(np.concatenate(all_values))
        positions = np.concatenate(all_positions)[kept]
    if has_nan:
        _check_nan_is_background(positions, values, box, volume.source_name, flag)
        kept, values = changes(np.where(values == _NAN, 0, values))
        positions = positions[kept]
    if has_values and not values.any():
        remedy = "Save it with whole labels"
        if flag:
            remedy = f"If it is a probability map, pass {flag} 0.5. If it is a mask of one structure that was scaled "
            remedy += f"down, pass {flag} 0. If it holds several labels, save them as whole numbers"
        raise GradedValues(
            volume.source_name, f"its values are all within {ROUNDING_TOLERANCE} of 0, but not 0", remedy
        )
    with _unless_named(values, request):
        check_labels(positions, values, box.shape, volume.source_name, flag)
    return Runs.from_changes(positions, values, box)


@contextmanager
def _unless_named(values: Array, request: ReadRequest) -> Iterator[None]:
    """An untrained model of many classes looks like a scan, but the user's labels list all of its values."""
    try:
        yield
    except GradedValues:
        if not request.names_all(np.unique(values).tolist()):
            raise


def _whole_numbers(values: Array, step: float, source_name: str, flag: str | None) -> Array:
    """`step` is the slope of scaled integers. Their writer has moved each label by up to half of it."""
    is_nan = np.isnan(values)
    values = np.where(is_nan, 0, values)
    rounded = values.round()
    tolerance = max(ROUNDING_TOLERANCE, 0.501 * step if step < 1 else 0)
    is_finite = float(np.abs(rounded).max()) <= 2.0**53
    if not is_finite or np.abs(values - rounded).max() > tolerance:
        if is_finite and step > 1:
            cause = "its header scales the values in steps of more than 1, so it is a scan or has lost its labels"
            raise InputError(source_name, cause, "Save the mask again as integers of 16 bits or more, without scaling")
        kind = "values that are not integer labels" if is_finite else "infinite or huge values"
        raise GradedValues(
            source_name,
            f"it holds {kind}: it is a probability map, an interpolated mask or a scan",
            threshold_remedy(flag, "0.5 for values from 0 to 1 (127 for 0 to 255, and 0 for logits)"),
        )
    return np.where(is_nan, _NAN, rounded.astype(np.int64))


def _check_nan_is_background(positions: Keys, values: Array, box: Box, source_name: str, flag: str | None) -> None:
    """NaN stands for 0, or for the space around a brain or a graded of view. An island of it may hide a lesion."""
    reach = Runs.from_changes(positions, values == _NAN, box).box
    sides = zip(reach.low, reach.high, box.shape, strict=True)
    if values.all() or any(size > 1 and (low == 0 or high == size) for low, high, size in sides):
        return
    remedy = "If they are background, save them as 0"
    if flag and len(np.unique(values[(values != 0) & (values != _NAN)])) == 1 and values.max() > 0:
        remedy += f", or pass {flag} 0"
    cause = "it holds NaN only inside the image, where it may be background or a failed computation"
    raise InputError(source_name, cause, remedy)


def _decode_channels(volume: Volume, request: ReadRequest) -> Mask:
    """A one-hot mask or, with a threshold, a softmax."""
    *other_sides, first_side = volume.grid.shape
    remedy = "Save one 3D label map for each case"
    refusal = InputError(
        volume.source_name,
        f"it is a 4D image of {volume.channels} volumes, and not a one-hot mask or a softmax",
        f"{remedy}, or one file for each structure",
    )
    if has_leading_axis := first_side < min(volume.channels, max(other_sides), _MAX_LEADING_CHANNELS):
        cause = f"its first axis, of size {first_side}, seems to be a batch or channel axis, but x, y and z come first"
        refusal = InputError(
            volume.source_name, cause, f"{remedy}: drop a batch axis, and take the argmax over channels"
        )
    if request.is_scan or volume.grid.shape[0] * volume.channels > _MAX_STACKED_SLICES:
        raise refusal
    if request.threshold is None:
        try:
            channels = _binary_channels(volume)
        except DamagedFile:
            raise
        except InputError as error:
            if has_leading_axis or not isinstance(error, GradedValues):
                raise refusal from None
            if request.threshold_flag:
                remedy += f" (the argmax) or, if they are a softmax, pass {request.threshold_flag} 0.5"
            cause = f"it is a 4D image whose {volume.channels} channels hold graded values, so not a one-hot mask"
            raise GradedValues(volume.source_name, cause, remedy) from None
    else:
        maps = [_cropped(np.nan_to_num(array, copy=False)) for array in _channel_arrays(volume)]
        if not all(map(_is_binary, maps)):
            return _softmax_mask(volume, maps, request.threshold, request, refusal)
        channels = [graded.above(0) for graded in maps]
    covered = Region.union(channels).voxels
    if not channels or covered != sum(channel.voxels for channel in channels):
        raise refusal
    notes = volume.notes
    if covered == volume.grid.box.size:
        channels = channels[1:]
    elif has_leading_axis and first_side == 1:
        raise refusal
    elif covered and not channels[0]:
        cause = "its first channel is empty, so it may stand for the background or for label 1"
        raise InputError(volume.source_name, cause, remedy)
    elif channels[0].box.holds(volume.grid.box) and channels[0].voxels > volume.grid.box.size - covered:
        cause = "its first channel looks like the background, but some voxels are in no channel, so it may be label 1"
        raise InputError(volume.source_name, cause, remedy)
    else:
        notes += (Note("no_background_channel", "one-hot without a background channel: the first channel is label 1"),)
    structures = {str(label): region for label, region in enumerate(channels, 1) if region}
    return Mask(volume.source_name, volume.grid, structures, notes=notes)


def _binary_channels(volume: Volume) -> list[Region]:
    """An empty list if a value is neither 0 nor 1."""
    grid = volume.grid
    runs = _label_runs(
        volume, Box.of_shape((grid.shape[0] * volume.channels, *grid.shape[1:])), ReadRequest(threshold_flag=None)
    )
    if (runs.values != 1).any():
        return []
    whole = Region.of(runs)
    return [whole.shifted((-n * grid.shape[0], 0, 0)).clipped(grid.box) for n in range(volume.channels)]


def _softmax_mask(
    volume: Volume, channels: list[ProbabilityMap], threshold: float, request: ReadRequest, refusal: InputError
) -> Mask:
    """Only channels that sum to 1 are known to include the background, which is then the first."""
    box = volume.grid.box
    foreground = np.zeros(box.shape, np.result_type(channels[0].values.dtype, np.float32))
    for channel in channels[1:]:
        foreground[channel.box.slices_in(box)] += channel.values
    total = foreground + channels[0].to_array(box)
    if not any(np.abs(total - full).max() <= SUM_TOLERANCE * full for full in (1, 255)):
        raise GradedValues(refusal.subject, refusal.cause, refusal.remedy)
    channels = [_cropped(foreground)] if request.binary and len(channels) > 2 else channels[1:]
    maps = {str(label): channel for label, channel in enumerate(channels, 1)}
    return thresholded(volume.source_name, volume.grid, maps, threshold, volume.notes, request.threshold_flag)
