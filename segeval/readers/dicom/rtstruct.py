"""DICOM RTSTRUCT: contours in the patient's coordinates, which are filled on a grid from elsewhere."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

import numpy as np

from segeval.errors import InputError, listing
from segeval.masks.box import Box
from segeval.masks.grid import LPS_TO_RAS, Floats, Grid, check_shape, transform
from segeval.masks.mask import Mask
from segeval.masks.region import EMPTY, Region
from segeval.readers.dicom.contour_grid import ON_SLICE, SAME_PLANE, Contours, contour_grid
from segeval.readers.dicom.elements import Header, Item, quietly, read_header
from segeval.readers.dicom.filling import fill, fill_nested
from segeval.readers.dicom.identity import NOT_CLOSED, frame_of_reference, roi_frames
from segeval.readers.dicom.namesakes import OR_OTHER_LABELS, join_namesakes
from segeval.readers.dicom.planes import GIVE_SERIES, extended, frame_uid, levels, patient_id
from segeval.readers.dicom.skipped_slices import drawn_slices, interpolated, skipped_gaps
from segeval.readers.source import ReadRequest, Source
from segeval.readers.undecided import Undecided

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
            remarks["points and open contours were ignored"].append(roi.name)
        if roi.closed and roi.is_elsewhere:
            remarks["structures in another frame of reference were ignored"].append(roi.name)
        elif roi.closed or not roi.has_others:
            region, oddities = _filled(roi, grid) if roi.closed else (EMPTY, [])
            gaps = [] if request.keep_contour_gaps else skipped_gaps(region, grid.spacing_mm[0])
            if gaps and request.interpolate_contours:
                region = interpolated(region, gaps, grid)
                oddities.append("skipped slices were interpolated")
            elif gaps and request.is_scored(roi.name):
                skipping.append(roi.name)
            if region and region.box.shape[0] > len(drawn_slices(region)):
                oddities.append("slices without a contour were left empty")
            parts[roi.name].append(region)
            for oddity in oddities:
                remarks[oddity].append(roi.name)
    structures = {}
    for name, regions in parts.items():
        if sum(map(bool, regions)) > 1:
            remarks["structures of one name were joined"].append(name)
        structures[name] = join_namesakes(name, regions, source.path, request)
    if skipping:
        raise Undecided(
            source.path,
            f"its contours skip slices, so a part of the volume is missing ({listing(skipping, 3)})",
            "Pass --interpolate-contours to fill those slices, or --keep-contour-gaps if they are truly empty",
        )
    notes += tuple(f"{remark} ({listing(names, 3)})" for remark, names in remarks.items())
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
        cause = f"some of its structures lie in another frame of reference than the rest: {listing(elsewhere, 3)}"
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
    fill_outlines = fill if roi.is_xor else fill_nested
    region = fill_outlines([outlines[number] for number in kept], slices[plane_of_contour[kept]].tolist())
    oddities = {
        "contours between slices went to the nearest": distances.max() > ON_SLICE or len(nearest) < len(planes),
        "too small to hold a voxel's centre": not region,
    }
    return region, [text for text, applies in oddities.items() if applies]
