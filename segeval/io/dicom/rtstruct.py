"""DICOM RTSTRUCT: contours in the patient's coordinates, which are filled on a grid from elsewhere."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

import numpy as np

from segeval.core import keys
from segeval.core.grid import LPS_TO_RAS, Box, Floats, Grid, check_shape, transform
from segeval.core.mask import Mask
from segeval.core.region import EMPTY, Region
from segeval.errors import InputError, format_list
from segeval.io.dicom.contours import drawn_slices, fill, fill_nested, interpolated, skipped_gaps
from segeval.io.dicom.frames import (
    GIVE_SERIES,
    THICKEST_SLICE_MM,
    extended,
    fitted_step_mm,
    frame_uid,
    levels,
    patient_id,
    tolerance_mm,
)
from segeval.io.dicom.header import (
    NOT_CLOSED,
    OR_OTHER_LABELS,
    Header,
    Item,
    frame_of_reference,
    join_namesakes,
    quietly,
    read_header,
    referred_series,
    roi_frames,
    series_uids,
)
from segeval.io.dicom.series import source_stack
from segeval.io.source import ReadRequest, Source, Undecided
from segeval.notes import Note

ON_SLICE = 0.1  # of the distance between slices
SAME_PLANE = 0.02  # likewise
_MAX_SLANT_SLICES = 0.5


@dataclass(frozen=True)
class Contours:
    points_mm: Floats  # RAS, as the columns of a (3, n) array, one contour after another
    firsts: list[int]  # where each contour begins

    def heights(self, grid: Grid, axis: int = 0) -> tuple[Floats, float]:
        """Each contour's index along an axis, and how far the most slanted one reaches along it."""
        indices = transform(np.linalg.inv(grid.affine), self.points_mm)[axis]
        low, high = np.minimum.reduceat(indices, self.firsts), np.maximum.reduceat(indices, self.firsts)
        return (low + high) / 2, float((high - low).max(initial=0))


def contour_grid(
    header: Header, contours: Contours, source: Source, request: ReadRequest
) -> tuple[Grid, tuple[Note, ...]] | None:
    """A grid whose slices are parallel to the contours, with notes on it. None if there is none to be had."""
    referred = referred_series(header)
    uids, listed = series_uids(referred), {len(item.items("ContourImageSequence")) for item in referred} - {0}

    def fitted(grid: Grid, notes: tuple[Note, ...], *, is_scan: bool) -> tuple[Grid, tuple[Note, ...]]:
        """The grid, with the contours' own planes for its slices if they were drawn on thicker or thinner ones."""
        planes = levels(contours.heights(grid)[0], SAME_PLANE)[0]
        is_whole_scan = is_scan and grid.shape[0] > 1 and (grid.series_uid in uids or not listed)
        if _is_on_slices(planes).all() and (is_whole_scan or grid.shape[0] in listed):
            return grid, notes
        if not len(planes) or _are_one_slice_apart(planes):
            return grid, notes
        step_mm = _own_step_mm(planes * grid.spacing_mm[0])
        # A scan keeps its slices for contours that are closer, or that tell no thickness.
        if step_mm and not (is_whole_scan and step_mm < grid.spacing_mm[0]):
            notes += (Note("own_slices", "with slices {mm:.4g} mm apart, as its contours are", data={"mm": step_mm}),)
            return _respaced(grid, planes[0], step_mm), notes
        if is_scan:
            return grid, notes
        cause = "the thickness of its slices is unknown: its contours lie on too few planes, or on unevenly spaced ones"
        raise Undecided(source.path, cause, GIVE_SERIES)

    scan = source_stack(source).grid if source.series else None
    if scan and scan.positioned:
        grid = _facing(scan, contours)
        is_on_slices = grid is not None and _is_on_slices(contours.heights(grid)[0]).all()
        if scan.series_uid in uids:
            if grid is None:
                cause = "its contours are not parallel to the slices of the series that it refers to"
                raise InputError(source.path, cause, "Export it again with contours on those slices")
            if 1 < grid.shape[0] < max(listed, default=0) and not is_on_slices:
                cause = f"slices of its series are missing: it lists {max(listed)}, and {grid.shape[0]} were found"
                raise InputError(source.path, cause, "Copy or export the whole series again")
            return fitted(grid, (), is_scan=True)
        if grid and is_on_slices:
            note = Note("unnamed_series", "filled on a series that it does not name, in the same frame of reference")
            return fitted(grid, (note,), is_scan=True)
    other = request.other_grid()
    if other is None or not other.positioned:
        return None
    grid = _facing(other, contours)
    if grid is None:
        raise Undecided(source.path, "its contours are not parallel to the slices of the other mask", GIVE_SERIES)
    note = Note("borrowed_grid", "filled on the other mask's grid")
    return fitted(grid, (note,), is_scan=other.series_uid in uids)


def _is_on_slices(heights: Floats) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    return np.abs(heights - heights.round()) <= ON_SLICE


def _facing(grid: Grid, contours: Contours) -> Grid | None:
    """The grid with the axis across the contours as its first."""
    slants = [contours.heights(grid, axis)[1] for axis in range(3)]
    axis = 0 if slants[0] <= ON_SLICE else int(np.argmin(slants))
    if slants[axis] > _MAX_SLANT_SLICES:
        return None
    order = [axis, *(other for other in range(3) if other != axis)]
    shape = tuple(grid.shape[n] for n in order)
    return replace(grid, shape=shape, affine=grid.affine[:, [*order, 3]], slice_axis=0)


def _are_one_slice_apart(planes: Floats) -> bool:
    """Whether planes, given as indices, are as far apart as the grid's slices."""
    gaps = np.diff(planes)
    is_one = np.abs(gaps - 1) <= SAME_PLANE
    return bool(is_one.any() and (_is_on_slices(planes).all() or is_one.mean() >= 0.5))


def _own_step_mm(planes_mm: Floats) -> float | None:
    """The distance between slices that the planes show. One gap shows none: it may lie between two lesions."""
    gaps_mm = np.sort(np.diff(planes_mm))
    if len(gaps_mm) < 2 or gaps_mm[0] > THICKEST_SLICE_MM:
        return None
    narrowest_mm = gaps_mm[gaps_mm <= gaps_mm[0] + 2 * tolerance_mm(gaps_mm[0])]
    return fitted_step_mm(planes_mm, float(np.median(narrowest_mm))) if len(narrowest_mm) > 1 else None


def _respaced(grid: Grid, plane: float, step_mm: float) -> Grid:
    """Slices `step_mm` apart, one of which lies at the index `plane`, over the same field of view."""
    step = step_mm / grid.spacing_mm[0]
    first, last = np.ceil((np.array([-0.5, grid.shape[0] - 0.5]) - plane) / step)
    to_old = np.diag([step, 1, 1, 1])
    to_old[0, 3] = plane + first * step
    shape = (max(int(last - first), 1), *grid.shape[1:])
    return replace(grid, shape=shape, affine=grid.affine @ to_old, series_uid=None)


# The notes on single structures, by code.
_REMARKS = {
    "open_contours": "points and open contours were ignored ({names})",
    "other_frame": "structures in another frame of reference were ignored ({names})",
    "contours_moved": "contours between slices were moved to the nearest slice ({names})",
    "below_one_voxel": "a structure that holds no voxel's centre was given the nearest voxel ({names})",
    "interpolated": "skipped slices were interpolated ({names})",
    "empty_slices": "slices without a contour were left empty ({names})",
    "namesakes_joined": "structures of one name were joined ({names})",
}
_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR")  # the last is not in the standard


@dataclass(frozen=True)
class Roi:
    name: str
    closed: list[Floats]  # each with a line of RAS millimetres for each vertex
    has_others: bool  # points or open lines, which enclose nothing
    is_xor: bool  # contours cancel where they overlap
    is_elsewhere: bool  # in another frame of reference than the other structures


@quietly()
def probe(source: Source, request: ReadRequest) -> Grid | None:
    header = read_header(source.path)
    found = contour_grid(header, _joined(_read_rois(header, request)), source, request)
    return found and _own(found[0], header)


@quietly()
def read(source: Source, request: ReadRequest) -> Mask:
    header = read_header(source.path)
    rois = _read_rois(header, request)
    contours = _joined(rois)
    found = contour_grid(header, contours, source, request)
    if found is None:
        cause = "an RTSTRUCT has no voxel grid, and neither its image series nor the other mask gives one"
        raise Undecided(source.path, cause, GIVE_SERIES)
    grid, notes = found
    _check_reach(grid, contours, source)
    parts: dict[str, list[Region]] = defaultdict(list)
    remarks: dict[str, list[str]] = defaultdict(list)
    skipping = []
    for roi in rois:
        if roi.has_others:
            remarks["open_contours"].append(roi.name)
        if roi.closed and roi.is_elsewhere:
            remarks["other_frame"].append(roi.name)
        elif roi.closed or not roi.has_others:
            region, oddities = _filled(roi, grid) if roi.closed else (EMPTY, [])
            gaps = [] if request.keep_contour_gaps else skipped_gaps(region, grid.spacing_mm[0])
            if gaps and request.interpolate_contours:
                region = interpolated(region, gaps, grid)
                oddities.append("interpolated")
            elif gaps and request.is_scored(roi.name):
                skipping.append(roi.name)
            if region and region.box.shape[0] > len(drawn_slices(region)):
                oddities.append("empty_slices")
            parts[roi.name].append(region)
            for oddity in oddities:
                remarks[oddity].append(roi.name)
    structures = {}
    for name, regions in parts.items():
        if sum(map(bool, regions)) > 1:
            remarks["namesakes_joined"].append(name)
        structures[name] = join_namesakes(name, regions, source.path, request)
    if skipping:
        cause = f"its contours skip slices, so a part of the volume is missing ({format_list(skipping, 3)})"
        remedy = "Pass --interpolate-contours to fill those slices, or --keep-contour-gaps if they are truly empty"
        if any(note.code == "borrowed_grid" for note in notes):
            remedy = f"These are the other mask's slices, so first check its spacing, or give --images. {remedy}"
        raise Undecided(source.path, cause, remedy)
    notes += tuple(Note(code, _REMARKS[code], data={"names": format_list(names, 3)}) for code, names in remarks.items())
    # Contours may reach beyond a cropped grid.
    box = reduce(Box.hull, (region.box for region in structures.values() if region), grid.box)
    grid, shift = extended(_own(grid, header), box)
    structures = {name: region.shifted(shift) for name, region in structures.items()}
    return Mask(str(source.path), grid, structures, notes=notes)


def _own(grid: Grid, header: Header) -> Grid:
    return replace(grid, frame_of_reference=frame_uid(header), patient_id=patient_id(header))


def _read_rois(header: Header, request: ReadRequest) -> list[Roi]:
    described = header.items("StructureSetROISequence")
    names = {roi.integer("ROINumber"): roi.text("ROIName") for roi in described}
    if None in names or len(names) < len(described):
        raise header.damaged("ROINumber")
    if described and not header.has("ROIContourSequence"):
        raise header.damaged("ROIContourSequence")
    drawn: dict[int | None, list[Item]] = {number: [] for number in names}
    for roi in header.items("ROIContourSequence"):
        if (number := roi.integer("ReferencedROINumber")) not in drawn:
            raise header.damaged("ReferencedROINumber")
        drawn[number] += roi.items("ContourSequence")
    frames, own_frame = roi_frames(header), frame_of_reference(header)
    rois = [
        _roi(names[number] or str(number), contours, is_elsewhere=frames.get(number, own_frame) != own_frame)
        for number, contours in drawn.items()
    ]
    if elsewhere := [roi.name for roi in rois if roi.is_elsewhere and roi.closed and request.is_scored(roi.name)]:
        cause = f"some of its structures lie in another frame of reference than the rest: {format_list(elsewhere, 3)}"
        raise InputError(header.path, cause, f"Export the structures of one scan. {OR_OTHER_LABELS}")
    # A structure with no contour at all is an empty one, as in a lesion-free image.
    if all(roi.has_others and not roi.closed for roi in rois):
        held = "only points or open lines" if rois else "no structure at all"
        raise InputError(header.path, f"it holds no closed contour: {held}", "Export it again with its structures")
    return rois


def _roi(name: str, contours: list[Item], *, is_elsewhere: bool) -> Roi:
    closed, has_others, is_xor = [], False, False
    for contour in contours:
        kind = contour.code("ContourGeometricType")
        if kind in NOT_CLOSED:
            has_others = True
            continue
        if kind not in _CLOSED:
            raise contour.damaged("ContourGeometricType")
        numbers = contour.numbers("ContourData")
        if numbers is None and contour.number("NumberOfContourPoints") == 0:
            continue
        if numbers is None or len(numbers) % 3:
            raise contour.damaged("ContourData")
        closed.append(numbers.reshape(-1, 3) * LPS_TO_RAS)
        is_xor |= kind == "CLOSEDPLANAR_XOR"
    return Roi(name, closed, has_others, is_xor, is_elsewhere)


def _joined(rois: list[Roi]) -> Contours:
    closed = [contour for roi in rois if not roi.is_elsewhere for contour in roi.closed]
    firsts = list(accumulate(map(len, closed), initial=0))[:-1]
    return Contours(np.concatenate([np.empty((0, 3)), *closed]).T, firsts)


def _check_reach(grid: Grid, contours: Contours, source: Source) -> None:
    if not contours.firsts:
        return
    box = Box.around(transform(np.linalg.inv(grid.affine), contours.points_mm))
    if not (grid.is_crop or box.intersection(grid.box).size):
        cause = f"its contours and the field of view of their grid do not overlap (the grid has {grid})"
        raise InputError(source.path, cause, f"Check that both belong to one scan. {GIVE_SERIES}")
    check_shape(box.hull(grid.box).shape)


def _filled(roi: Roi, grid: Grid) -> tuple[Region, list[str]]:
    """The voxels, and what was odd. Each slice takes the nearest plane of contours: two planes never cancel."""
    contours = _joined([roi])
    planes, plane_of_contour = levels(contours.heights(grid)[0], SAME_PLANE)
    slices = np.floor(planes + 0.501).astype(np.int64)
    distances = np.abs(planes - slices)
    nearest = {int(slices[plane]): plane for plane in distances.argsort(kind="stable")[::-1].tolist()}
    vertices = transform(np.linalg.inv(grid.affine), contours.points_mm)[1:].T
    outlines = np.split(vertices, contours.firsts[1:])
    kept = np.isin(plane_of_contour, list(nearest.values())).nonzero()[0]
    outlines, indices = [outlines[number] for number in kept], slices[plane_of_contour[kept]].tolist()
    region = fill(outlines, indices) if roi.is_xor else fill_nested(outlines, indices, grid.spacing_mm[1:].max())
    remarks = []
    if distances.max() > ON_SLICE or len(nearest) < len(planes):
        remarks.append("contours_moved")
    if not region and not any(fill([outline], [0]) for outline in outlines):
        # It was drawn, so it must not make its image lesion-free or clean.
        voxel = keys.pack(np.array([indices[0], *outlines[0].mean(axis=0).round()])[:, None])
        region = Region(voxel, voxel + 1)
        remarks.append("below_one_voxel")
    return region, remarks
