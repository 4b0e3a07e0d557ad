"""The grid of a SEG, which stores only the frames that hold something."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from segeval.core import keys
from segeval.core.alignment import Alignment
from segeval.core.grid import Box, Floats, Grid, transform
from segeval.core.keys import Keys
from segeval.core.mask import Mask, ProbabilityMap
from segeval.core.region import Array, Region, Runs
from segeval.errors import InputError
from segeval.io.dicom.frames import (
    GIVE_SERIES,
    THICKEST_SLICE_MM,
    Frames,
    Planes,
    extended,
    fitted_step_mm,
    levels,
    picture_grid,
    planes_of,
    runs_of,
    tolerance_mm,
)
from segeval.io.dicom.header import Header, join_namesakes, quietly, read_header
from segeval.io.dicom.series import SAME_PLANE_MM, source_stack
from segeval.io.source import ReadRequest, Source, Undecided
from segeval.io.values import thresholded
from segeval.notes import Note

_SNAP_VOXELS = 0.05  # positions are decimal text, often with few digits


@dataclass(frozen=True)
class Placement:
    corners: Keys  # each frame's first voxel on the frames' own grid, as the columns of a (3, frames) array
    grid: Grid
    onto_grid: Alignment  # from the frames' own grid
    notes: tuple[Note, ...] = ()


def place_frames(file: Frames, source: Source, request: ReadRequest) -> Placement:
    """On the grid of the source series, else on that of the other mask, else on a grid around the frames."""
    planes = planes_of([file])
    if planes is None:
        return _place_picture(file, request)
    heights_mm = levels(planes.heights_mm, SAME_PLANE_MM)[0]
    notes: tuple[Note, ...] = ()
    hosts = []
    if source.series:
        try:
            hosts.append(source_stack(source).grid)
        except InputError:
            notes = (Note("series_ignored", "its source series is damaged or unevenly spaced, and was ignored"),)
    if hosts and (placement := _on_host(planes, heights_mm, hosts[0])):
        return placement
    with suppress(InputError):  # the other mask reports its own faults
        hosts += filter(None, [request.other_grid()])
    stated = _stated_steps(file, heights_mm)
    for host in hosts:
        placement = _on_host(planes, heights_mm, host)
        if placement and not _contradicts(stated, _step_across(planes, placement.grid), heights_mm):
            return replace(placement, notes=notes)
    steps = [*stated.items(), *(("", step) for host in hosts for step in _host_steps(planes, heights_mm, host))]
    if not steps:
        cause = "the distance between its slices is unknown: no stated distance fits the positions of its frames"
        raise Undecided(source.path, cause, GIVE_SERIES)
    keyword, step_mm = steps[0]
    if keyword != "SpacingBetweenSlices":
        # A scan may leave space between its slices.
        gaps_mm = np.diff(heights_mm)
        nearest_mm = gaps_mm.min(initial=np.inf)
        if 1.5 * step_mm < nearest_mm <= THICKEST_SLICE_MM and np.median(gaps_mm) < nearest_mm + step_mm / 4:
            cause = f"the distance between its slices is unknown: it may be {step_mm:.4g} mm or {nearest_mm:.4g} mm"
            raise Undecided(source.path, cause, GIVE_SERIES)
        basis = "its slice thickness" if keyword else "the image"
        wording = "the distance between slices is taken from {source}: {mm:.4g} mm"
        notes += (Note("slice_distance", wording, data={"source": basis, "mm": step_mm}),)
    for step in _step_vectors(planes, step_mm):
        if placement := _on_own_grid(planes, step):
            return replace(placement, notes=notes)
    raise InputError(source.path, "its frames do not lie on one regular grid", "Export it again from the scan")


def _place_picture(file: Frames, request: ReadRequest) -> Placement:
    header = file.header
    if header.has("TotalPixelMatrixRows"):
        cause = "it segments a microscope slide, and has no place in the patient's coordinates"
        raise InputError(header.path, cause, "Export the region as a TIFF or PNG")
    segments = [item.integer("ReferencedSegmentNumber") for item in file.group("SegmentIdentificationSequence")]
    if len(set(segments)) < len(segments):
        raise InputError(header.path, "its frames have no positions", "Export it again with the scan's geometry")
    grid = picture_grid(file, request.spacing_mm)
    return Placement(np.zeros((3, len(segments)), np.int64), grid, Alignment("same", grid, np.eye(4), None))


def _stated_steps(file: Frames, heights_mm: Floats) -> dict[str, float]:
    """The file's own words on the distance between slices, as far as they fit its frames."""
    stated = {keyword: file.stated_mm(keyword) for keyword in ("SpacingBetweenSlices", "SliceThickness")}
    return {keyword: step for keyword, mm in stated.items() if mm and (step := fitted_step_mm(heights_mm, mm))}


def _contradicts(stated: dict[str, float], step_mm: float, heights_mm: Floats) -> bool:
    """Whether the frames are thicker or thinner than another grid's slices, although they lie on them."""

    def is_near(first_mm: float, second_mm: float) -> bool:
        return abs(first_mm - second_mm) <= tolerance_mm(second_mm)

    nearest_mm = float(np.diff(heights_mm).min(initial=np.inf))
    if any(is_near(mm, step_mm) for mm in (*stated.values(), nearest_mm)):
        return False
    return "SpacingBetweenSlices" in stated or any(is_near(nearest_mm, mm) for mm in stated.values())


def _step_across(planes: Planes, grid: Grid) -> float:
    return float(np.abs(planes.normal @ grid.axes_mm).max())


def _host_steps(planes: Planes, heights_mm: Floats, host: Grid) -> list[float]:
    """The distance between the host's slices, if the frames are parallel to them and it fits."""
    step_mm = _step_across(planes, host)
    is_parallel = host.positioned and np.abs(planes.normal @ host.axes_mm).sum() < 1.001 * step_mm
    return list(filter(None, [fitted_step_mm(heights_mm, step_mm)])) if is_parallel else []


def _step_vectors(planes: Planes, step_mm: float) -> Iterator[Floats]:
    yield planes.normal * step_mm
    if rise_mm := np.ptp(planes.heights_mm):  # under a tilted gantry
        low, high = planes.origins_mm[[planes.heights_mm.argmin(), planes.heights_mm.argmax()]]
        yield (high - low) * step_mm / rise_mm


def _on_own_grid(planes: Planes, step_mm: Floats) -> Placement | None:
    first = planes.grid(1, step_mm, planes.origins_mm[(planes.origins_mm @ step_mm).argmin()], is_crop=True)
    indices = transform(np.linalg.inv(first.affine), planes.origins_mm.T)
    if np.abs(indices - indices.round()).max() > _SNAP_VOXELS:
        return None
    corners = indices.round().astype(np.int64)
    grid, shift = extended(first, Box(tuple(corners.min(axis=1)), tuple(corners.max(axis=1) + first.shape)))
    return Placement(corners + np.array(shift)[:, None], grid, Alignment("same", grid, np.eye(4), None))


def _on_host(planes: Planes, heights_mm: Floats, host: Grid) -> Placement | None:
    """The placement if the frames' pixels are voxels of the host."""
    if not _host_steps(planes, heights_mm, host):
        return None
    own = _on_own_grid(planes, host.axes_mm[:, np.abs(planes.normal @ host.axes_mm).argmax()])
    if own is None:
        return None
    to_host = np.linalg.inv(host.affine) @ own.grid.affine
    whole, corners = to_host.round(), own.grid.box.corners()
    if np.abs(whole[:3, :3]).sum() != 3 or np.abs(transform(to_host - whole, corners)).max() > _SNAP_VOXELS:
        return None
    box = Box.around(transform(whole, corners)).grown(-1)
    if not box.intersection(host.box).size:
        return own
    grid, shift = extended(planes.own(host), box)
    whole[:3, 3] += shift
    return Placement(own.corners, grid, Alignment("reindexed", own.grid, whole, None))


DEFAULT_THRESHOLD = 0.5


@quietly()
def probe(source: Source, request: ReadRequest) -> Grid:
    return place_frames(Frames(read_header(source.path)), source, request).grid


@quietly()
def read(source: Source, request: ReadRequest) -> Mask:
    header = read_header(source.path)
    file, names, kind = Frames(header), _segment_names(header), header.code("SegmentationType")
    placement = place_frames(file, source, request)
    stored = runs_of(header)
    if stored.values.dtype.kind not in "ui":
        raise header.damaged("PixelData")
    frames = keys.along(stored.starts, 0)
    moves = (keys.step(placement.corners) - np.arange(file.shape[0]) * keys.STEPS[0])[frames]
    runs = Runs(stored.starts + moves, stored.stops + moves, stored.values)
    if kind == "LABELMAP":
        for background in _backgrounds(header, names):
            names.pop(background, None)
            runs = runs.select(runs.values != background)
        segments = runs.values
    else:
        segments = _segment_of_each_frame(file, names)[frames]
    parts = _split(runs, segments, names)
    origin, notes = str(source.path), placement.notes
    if kind == "FRACTIONAL":
        full = header.integer("MaximumFractionalValue") or 0
        if runs.values.max(initial=1) > full:
            raise header.damaged("MaximumFractionalValue")
        if request.threshold is None and full > 1 and runs.values.max(initial=0) == 1:
            cause = f"it stores only 0 and 1, on a scale up to {full}, so it may be a binary mask or nearly empty"
            remedy = "Export it again as a binary SEG"
            if request.threshold_flag:
                remedy += f", or pass {request.threshold_flag} 0 if 1 is the foreground"
            raise Undecided(source.path, cause, remedy)
        if request.threshold is not None or (runs.values != full).any():
            threshold = DEFAULT_THRESHOLD if request.threshold is None else request.threshold
            if request.threshold is None:
                notes += (Note("fractions_cut", "fractions above {limit:g} are foreground", data={"limit": threshold}),)
            fields = {name: _field(Runs.joined(group), full, placement) for name, group in parts.items()}
            return thresholded(origin, placement.grid, fields, threshold, notes, request.threshold_flag)
    regions = {
        name: join_namesakes(name, [Region.from_runs(part.starts, part.stops) for part in group], source.path, request)
        for name, group in parts.items()
    }
    structures = {name: placement.onto_grid.region(region) for name, region in regions.items()}
    return Mask(origin, placement.grid, structures, notes=notes)


def _segment_names(header: Header) -> dict[int, str]:
    segments = header.items("SegmentSequence")
    numbers = [segment.integer("SegmentNumber") for segment in segments]
    names = {
        number: segment.text("SegmentLabel") or str(number)
        for number, segment in zip(numbers, segments, strict=True)
        if number is not None
    }
    if not names or len(names) < len(segments):
        raise header.damaged("SegmentSequence")
    return names


def _backgrounds(header: Header, names: dict[int, str]) -> set[int]:
    """A label map's padding value, and 0 unless that is the number of a real segment."""
    padding = header.integer("PixelPaddingValue") or 0
    if padding and names.get(0, "background").casefold() != "background":
        cause = f"its background is {padding}, and 0 is the number of a segment"
        raise InputError(header.path, cause, "Export it again with 0 as the background")
    return {0, padding}


def _segment_of_each_frame(file: Frames, names: dict[int, str]) -> Array:
    only = next(iter(names)) if len(names) == 1 else None
    numbers = [item.integer("ReferencedSegmentNumber") for item in file.group("SegmentIdentificationSequence")]
    numbers = [only if number is None else number for number in numbers]
    if not set(numbers) <= names.keys():
        raise file.header.damaged("ReferencedSegmentNumber")
    return np.array(numbers)


def _split(runs: Runs, segments: Array, names: dict[int, str]) -> dict[str, list[Runs]]:
    """The runs of each name's segments, in no order. A value that the file does not describe is named by its number."""
    order = segments.argsort(kind="stable")
    numbers, firsts = np.unique(segments[order], return_index=True)
    chosen: dict[str, list[Array]] = {name: [] for name in names.values()}
    for number, part in zip(numbers.tolist(), np.split(order, firsts[1:]), strict=False):
        chosen.setdefault(names.get(number, str(number)), []).append(part)
    return {name: [runs.select(part) for part in parts or [order[:0]]] for name, parts in chosen.items()}


def _field(runs: Runs, full: int, placement: Placement) -> ProbabilityMap:
    """The fractions in their own box. Where segments of one name overlap, the highest counts."""
    box = Region.from_runs(runs.starts, runs.stops).box if runs else Box.of_shape((1, 1, 1))
    stored = np.zeros(box.size, runs.values.dtype)
    positions = keys.ranges(keys.positions_in(box, runs.starts), runs.lengths)
    np.maximum.at(stored, positions, runs.values.repeat(runs.lengths))
    return placement.onto_grid.field(ProbabilityMap(stored.reshape(box.shape) / np.float32(full), box.low))
