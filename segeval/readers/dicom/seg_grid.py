"""The grid of a SEG, which stores only the frames that hold something."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from segeval.errors import InputError
from segeval.masks.alignment import Alignment
from segeval.masks.box import Box
from segeval.masks.grid import Floats, Grid, transform
from segeval.masks.keys import Keys
from segeval.readers.dicom.planes import (
    GIVE_SERIES,
    THICKEST_SLICE_MM,
    Frames,
    Planes,
    extended,
    fitted_step_mm,
    levels,
    picture_grid,
    planes_of,
    tolerance_mm,
)
from segeval.readers.dicom.series import SAME_PLANE_MM, source_stack
from segeval.readers.source import ReadRequest, Source
from segeval.readers.undecided import Undecided

_SNAP_VOXELS = 0.05  # positions are decimal text, often with few digits


@dataclass(frozen=True)
class Placement:
    corners: Keys  # each frame's first voxel on the frames' own grid, as the columns of a (3, frames) array
    grid: Grid
    onto_grid: Alignment  # from the frames' own grid
    notes: tuple[str, ...] = ()


def place_frames(file: Frames, source: Source, request: ReadRequest) -> Placement:
    """On the grid of the source series, else on that of the other mask, else on a grid around the frames."""
    planes = planes_of([file])
    if planes is None:
        return _place_picture(file, request)
    heights_mm = levels(planes.heights_mm, SAME_PLANE_MM)[0]
    notes: tuple[str, ...] = ()
    hosts = []
    if source.series:
        try:
            hosts.append(source_stack(source).grid)
        except InputError:
            notes = ("its source series is damaged or unevenly spaced, and was ignored",)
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
        cause = "the distance between its slices is unknown: it states none that fits the positions of its frames"
        raise Undecided(source.path, cause, GIVE_SERIES)
    keyword, step_mm = steps[0]
    if keyword != "SpacingBetweenSlices":
        # A scan may leave space between its slices.
        gaps_mm = np.diff(heights_mm)
        nearest_mm = gaps_mm.min(initial=np.inf)
        if 1.5 * step_mm < nearest_mm <= THICKEST_SLICE_MM and np.median(gaps_mm) < nearest_mm + step_mm / 4:
            cause = f"the distance between its slices is unknown: it may be {step_mm:.4g} mm or {nearest_mm:.4g} mm"
            raise Undecided(source.path, cause, GIVE_SERIES)
        whence = "its slice thickness" if keyword else "that of the image"
        notes += (f"the distance between slices is taken to be {whence}, {step_mm:.4g} mm",)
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
