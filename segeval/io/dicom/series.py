"""An image series: a mask with a file for each slice or with many frames in a file, or a scan."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from segeval.core.grid import Floats, Grid, GridError
from segeval.core.mask import Mask
from segeval.core.region import Array
from segeval.errors import InputError, format_list, pluralize
from segeval.io.dicom.frames import (
    Frames,
    Planes,
    frames_of,
    levels,
    picture_grid,
    planes_of,
    stored_shape,
    tolerance_mm,
)
from segeval.io.dicom.header import quietly, read_header
from segeval.io.source import ReadRequest, Source
from segeval.io.values import MANY_VALUES, Volume, decode
from segeval.notes import Note

SAME_PLANE_MM = 0.005


@dataclass(frozen=True)
class Stack:
    grid: Grid
    files: list[Frames]
    slices: NDArray[np.intp]  # for each frame of one file after another
    notes: tuple[Note, ...] = ()


@quietly()
def probe(source: Source, request: ReadRequest) -> Grid:
    return _mask_stack(source, request).grid


@quietly()
def read(source: Source, request: ReadRequest) -> Mask:
    stack = _mask_stack(source, request)
    moved_zeros: list[float] = []
    chunks = (values.reshape(-1) for values in _rescaled_slices(stack, moved_zeros))
    mask = decode(Volume(str(source.path), stack.grid, chunks, notes=stack.notes), request)
    if moved_zeros and request.threshold is None:
        zero = moved_zeros[0]
        raise InputError(
            source.path,
            f"its Rescale Intercept turns the stored 0 into {zero:g}, so it is unclear which value is the background",
            "Save it with an intercept of 0"
            + (f", or pass {request.threshold_flag} {zero:g} for all above it" if request.threshold_flag else ""),
        )
    return mask


def source_stack(source: Source, *, may_be_uneven: bool = False) -> Stack:
    """The series that a SEG or an RTSTRUCT was drawn on. It may repeat its slices, as echoes and phases do."""
    folder = source.series[0].parent
    try:
        return _stack(_read_headers(source.series), folder, None, may_be_uneven=may_be_uneven)
    except GridError as error:
        raise InputError(folder, str(error), "Export the series again") from None


@quietly()
def is_scan(paths: Sequence[Path]) -> bool:
    """By one slice, which is in colour, or has many values that change from pixel to pixel."""
    with suppress(InputError, OSError):
        header = read_header(paths[len(paths) // 2])
        if header.integer("SamplesPerPixel") == 3:
            return True
        pixels = next(islice(frames_of(header), stored_shape(header)[0] // 2, None))
        values, counts = np.unique(pixels, return_counts=True)
        changes = np.count_nonzero(pixels[:, 1:] != pixels[:, :-1])
        return len(values) > MANY_VALUES and bool(2 * changes > pixels.size - counts.max())
    return False


@quietly()
def is_one_stack(paths: Sequence[Path]) -> bool:
    """Whether slices that share no UID line up all the same. ITK makes new UIDs for each file that it writes."""
    with suppress(InputError, GridError, OSError):
        # Two slices settle it for most folders of unrelated images.
        stacks = (_stack(_read_headers(some), paths[0], None) for some in (paths[:2], paths))
        return len(paths) > 2 and all(stack.grid.shape[0] == len(stack.files) for stack in stacks)
    return False


def _mask_stack(source: Source, request: ReadRequest) -> Stack:
    files = _read_headers(source.files)
    sizes = Counter(file.header.code("SeriesInstanceUID") for file in files)
    if len(sizes) > 1 and not (len(sizes) == len(files) and is_one_stack(source.files)):
        firsts = {file.header.code("SeriesInstanceUID"): file.header.path.name for file in reversed(files)}
        found = format_list((f"{pluralize(size, 'file')} from {firsts[series]}" for series, size in sizes.items()), 4)
        raise InputError(source.path, f"it holds {len(sizes)} DICOM series ({found})", "Give each a folder of its own")
    stack = _stack(files, source.path, request.spacing_mm)
    if len(stack.slices) > stack.grid.shape[0]:
        twins = np.flatnonzero(stack.slices == np.bincount(stack.slices).argmax())
        names = _frame_names(files)
        cause = f"two slices have the same position: {names[twins[0]]} and {names[twins[1]]}"
        raise InputError(source.path, cause, "Keep one image for each slice")
    return stack


def _read_headers(paths: Sequence[Path]) -> list[Frames]:
    files = [Frames(read_header(path)) for path in paths]
    return [file for file in files if "LOCALIZER" not in file.header.code("ImageType")] or files


def _stack(
    files: list[Frames], origin: Path, spacing_mm: tuple[float, ...] | None, *, may_be_uneven: bool = False
) -> Stack:
    planes = planes_of(files)
    if planes is None:
        if files[0].shape[0] > 1:
            raise InputError(origin, "its frames have no positions", "Save it with the scan's geometry")
        return Stack(picture_grid(files[0], spacing_mm), files, np.zeros(1, np.intp))
    heights_mm, slices = levels(planes.heights_mm, SAME_PLANE_MM)
    first_mm, last_mm = planes.origins_mm[[slices.argmin(), slices.argmax()]]
    notes: tuple[Note, ...] = ()
    series_uid = files[0].header.code("SeriesInstanceUID") or None
    if len(heights_mm) > 1:
        try:
            _check_even_steps(heights_mm, slices, files, origin)
        except InputError:
            if not may_be_uneven:
                raise
            steps = np.ptp(heights_mm) / np.quantile(np.diff(heights_mm), 0.1, method="lower")
            grid = planes.grid(round(steps) + 1, (last_mm - first_mm) / steps, first_mm)
            uneven_mm = heights_mm * np.sign(planes.normal @ grid.slice_normal)
            return Stack(replace(grid, series_uid=series_uid, uneven_slices_mm=uneven_mm), files, slices)
        step_mm = (last_mm - first_mm) / (len(heights_mm) - 1)  # under a tilted gantry, not along the normal
    else:
        thickness_mm = files[0].stated_mm("SpacingBetweenSlices") or files[0].stated_mm("SliceThickness")
        notes = () if thickness_mm else (Note("no_thickness", "the only slice has no thickness: 1 mm was used"),)
        step_mm = planes.normal * (thickness_mm or 1)
    grid = replace(planes.grid(len(heights_mm), step_mm, first_mm), series_uid=series_uid)
    _check_in_line(planes, grid, slices, files, origin)
    return Stack(grid, files, slices, notes)


def _check_even_steps(heights_mm: Floats, slices: NDArray[np.intp], files: list[Frames], origin: Path) -> None:
    gaps_mm = np.diff(heights_mm)
    usual_mm = float(np.sort(gaps_mm)[(len(gaps_mm) - 1) // 2])
    worst = int(np.abs(gaps_mm - usual_mm).argmax())
    if abs(gaps_mm[worst] - usual_mm) <= tolerance_mm(usual_mm):
        return
    names = dict(zip(slices.tolist(), _frame_names(files), strict=True))
    where = f"{names[worst]} and {names[worst + 1]} are {gaps_mm[worst]:.4g} mm apart, and others {usual_mm:.4g} mm"
    steps = gaps_mm[worst] / usual_mm
    if steps > 1.5 and abs(steps - round(steps)) < 0.02:
        lost = round(steps) - 1
        cause = f"{pluralize(lost, 'slice')} of the series {'is' if lost == 1 else 'are'} missing: {where}"
        raise InputError(origin, cause, "Copy or export the whole series again")
    raise InputError(origin, f"its slices are unevenly spaced: {where}", "Resample it to one slice spacing")


def _check_in_line(planes: Planes, grid: Grid, slices: NDArray[np.intp], files: list[Frames], origin: Path) -> None:
    offsets_mm = planes.origins_mm - grid.affine[:3, 3] - np.outer(slices, grid.axes_mm[:, 0])
    offsets = np.abs(np.linalg.solve(grid.axes_mm, offsets_mm.T)).max(axis=0)
    if offsets.max() > 0.1:
        cause = f"its slices are not a regular stack: {_frame_names(files)[offsets.argmax()]} lies out of line"
        raise InputError(origin, cause, "Resample it to a regular grid")


def _frame_names(files: list[Frames]) -> list[str]:
    return [
        file.header.path.name + (f" frame {number + 1}" if file.shape[0] > 1 else "")
        for file in files
        for number in range(file.shape[0])
    ]


def _rescaled_slices(stack: Stack, moved_zeros: list[float]) -> Iterator[Array]:
    """The slices in order, all of one type. Where a stored 0 becomes another value, that is added to `moved_zeros`."""
    scales = [
        (item.number("RescaleSlope") or 1.0, item.number("RescaleIntercept") or 0.0)
        for file in stack.files
        for item in file.group("PixelValueTransformationSequence")
    ]
    dtype = _common_type(stack.files, scales)
    firsts = accumulate((file.shape[0] for file in stack.files), initial=0)
    waiting: dict[int, tuple[Array, int]] = {}  # frames that are stored before their turn
    done = 0
    for first, file in sorted(zip(firsts, stack.files, strict=False), key=lambda entry: stack.slices[entry[0]]):
        for frame, stored in enumerate(frames_of(file.header), first):
            waiting[int(stack.slices[frame])] = stored, frame
            while done in waiting:
                values, number = waiting.pop(done)
                slope, intercept = scales[number]
                if intercept and not values.all():
                    moved_zeros.append(intercept)
                yield (values if (slope, intercept) == (1, 0) else values * slope + intercept).astype(dtype)
                done += 1


def _common_type(files: list[Frames], scales: list[tuple[float, float]]) -> np.dtype[np.generic]:
    """A small one, since a whole scan is kept in it."""
    formats = {
        (file.header.integer("BitsAllocated") or 0, file.header.integer("PixelRepresentation")) for file in files
    }
    bits, is_signed = max(formats, key=lambda pixel_format: pixel_format[0])
    if bits > 16:
        return np.dtype(np.float64)
    if len(formats) > 1 or set(scales) != {(1, 0)}:
        return np.dtype(np.float32)  # exact for whole numbers of 24 bits
    return np.dtype(f"{'i' if is_signed else 'u'}{2 if bits > 8 else 1}")
