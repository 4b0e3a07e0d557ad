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
from segeval.readers.dicom.filling import fill
from segeval.readers.dicom.planes import GIVE_SERIES, extended, frame_uid, levels
from segeval.readers.source import ReadRequest, Source

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "INTERPOLATED_PLANAR")  # the last is not in the standard
_NOT_CLOSED = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")


@dataclass(frozen=True)
class Roi:
    name: str
    closed: list[Floats]  # each with a line of RAS millimetres for each vertex
    has_others: bool  # points or open lines, which enclose nothing


@quietly()
def probe(source: Source, request: ReadRequest) -> Grid | None:
    header = read_header(source.path)
    found = contour_grid(header, _joined(_read_rois(header)), source, request)
    return found and replace(found[0], frame_of_reference=frame_uid(header))


@quietly()
def read(source: Source, request: ReadRequest) -> Mask:
    header = read_header(source.path)
    rois = _read_rois(header)
    contours = _joined(rois)
    found = contour_grid(header, contours, source, request)
    if found is None:
        cause = "an RTSTRUCT has no voxel grid, and neither its image series nor the other mask gives one"
        raise InputError(source.path, cause, GIVE_SERIES)
    grid, notes = found
    _check_reach(grid, contours, source)
    parts: dict[str, list[Region]] = defaultdict(list)
    remarks: dict[str, list[str]] = defaultdict(list)
    for roi in rois:
        if roi.has_others:
            remarks["points and open contours were passed over"].append(roi.name)
        if roi.closed or not roi.has_others:
            region, oddities = _filled(roi, grid) if roi.closed else (EMPTY, [])
            parts[roi.name].append(region)
            for oddity in oddities:
                remarks[oddity].append(roi.name)
    notes += tuple(f"{remark} ({listing(names, 3)})" for remark, names in remarks.items())
    structures = {name: Region.union(regions) for name, regions in parts.items()}
    # Contours may reach beyond a cropped grid.
    box = reduce(Box.hull, (region.box for region in structures.values() if region), grid.box)
    grid, shift = extended(replace(grid, frame_of_reference=frame_uid(header)), box)
    structures = {name: region.shifted(shift) for name, region in structures.items()}
    return Mask(str(source.path), grid, structures, notes=notes)


def _read_rois(header: Header) -> list[Roi]:
    described = header.items("StructureSetROISequence")
    names = {roi.integer("ROINumber"): roi.text("ROIName") for roi in described}
    if None in names or len(names) < len(described):
        raise header.damaged("ROINumber")
    if described and not header.has("ROIContourSequence"):
        raise header.damaged("ROIContourSequence")
    if len({roi.code("ReferencedFrameOfReferenceUID") for roi in described} - {""}) > 1:
        cause = "its structures lie in different frames of reference"
        raise InputError(header.path, cause, "Export the structures of one scan")
    drawn: dict[int | None, list[Item]] = {number: [] for number in names}
    for roi in header.items("ROIContourSequence"):
        if (number := roi.integer("ReferencedROINumber")) not in drawn:
            raise header.damaged("ReferencedROINumber")
        drawn[number] += roi.items("ContourSequence")
    rois = [_roi(names[number] or str(number), contours) for number, contours in drawn.items()]
    # A structure with no contour at all is an empty one, as in a lesion-free image.
    if all(roi.has_others and not roi.closed for roi in rois):
        held = "only points or open lines" if rois else "no structure at all"
        raise InputError(header.path, f"it holds no closed contour: {held}", "Export it again with its structures")
    return rois


def _roi(name: str, contours: list[Item]) -> Roi:
    closed, has_others = {}, False
    for contour in contours:
        kind = contour.code("ContourGeometricType")
        if kind in _NOT_CLOSED:
            has_others = True
            continue
        if kind not in _CLOSED:
            raise contour.damaged("ContourGeometricType")
        numbers = contour.numbers("ContourData")
        if numbers is None and contour.number("NumberOfContourPoints") == 0:
            continue
        if numbers is None or len(numbers) % 3:
            raise contour.damaged("ContourData")
        closed[numbers.tobytes()] = numbers.reshape(-1, 3) * LPS_TO_RAS  # one that is stored twice is no hole
    return Roi(name, list(closed.values()), has_others)


def _joined(rois: list[Roi]) -> Contours:
    closed = [contour for roi in rois for contour in roi.closed]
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
    region = fill([outlines[number] for number in kept], slices[plane_of_contour[kept]].tolist())
    oddities = {
        "contours between slices went to the nearest": distances.max() > ON_SLICE or len(nearest) < len(planes),
        "slices without a contour were left empty": np.ptp(slices) >= len(nearest),
        "too small to hold a voxel's centre": not region,
    }
    return region, [text for text, applies in oddities.items() if applies]
