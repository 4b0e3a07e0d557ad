"""DICOM RTSTRUCT: contours in the patient's coordinates, which are filled on a grid from elsewhere."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

import numpy as np
import shapely

from segeval.core import keys
from segeval.core.drawing import Drawing, Sections
from segeval.core.grid import LPS_TO_RAS, Box, Floats, Grid, check_shape, transform
from segeval.core.mask import Mask
from segeval.core.region import EMPTY, Region
from segeval.errors import InputError, format_list
from segeval.io.dicom.contours import drawn_slices, fill, fill_nested, interpolated, plane_shapes, skipped_gaps
from segeval.io.dicom.frames import GIVE_SERIES, extended, frame_uid, levels, patient_id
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
from segeval.io.dicom.planes import ON_SLICE, SAME_PLANE, Skips, grid_around, is_on_slices, ladder_for, own_step_mm
from segeval.io.dicom.series import source_stack
from segeval.io.source import ReadRequest, Source, Undecided
from segeval.notes import Note

_MAX_SLANT_SLICES = 0.5
_SAME_PLANE_MM = 0.03
_DOT_MM = 0.05  # the radius of a contour that encloses nothing


@dataclass(frozen=True)
class Contours:
    points_mm: Floats  # RAS, as the columns of a (3, n) array, one contour after another
    firsts: list[int]  # where each contour begins
    counts: list[int]  # of the contours of each structure

    def heights(self, grid: Grid, axis: int = 0) -> tuple[Floats, float]:
        """Each contour's index along an axis, and how far the most slanted one reaches along it."""
        indices = transform(np.linalg.inv(grid.affine), self.points_mm)[axis]
        low, high = np.minimum.reduceat(indices, self.firsts), np.maximum.reduceat(indices, self.firsts)
        return (low + high) / 2, float((high - low).max(initial=0))

    def normal(self) -> Floats:
        """The direction across the planes: an axis of the patient, unless the contours are oblique."""
        offsets = self.points_mm - self.points_mm[:, self.firsts].repeat(
            np.diff([*self.firsts, self.points_mm.shape[1]]), axis=1
        )
        if (is_flat := np.abs(offsets).max(axis=1) <= _SAME_PLANE_MM).any():
            return np.asarray(np.eye(3)[is_flat][-1])
        normal: Floats = np.linalg.eigh(offsets @ offsets.T)[1][:, 0]
        return normal if normal[np.abs(normal).argmax()] > 0 else -normal


def contour_grid(
    header: Header, contours: Contours, source: Source, request: ReadRequest
) -> tuple[Grid, tuple[Note, ...]] | None:
    """A grid whose slices are parallel to the contours, with notes on it. None if there is none to be had."""
    referred = referred_series(header)
    uids, listed = series_uids(referred), {len(item.items("ContourImageSequence")) for item in referred} - {0}

    def around_contours() -> tuple[Grid, tuple[Note, ...]] | None:
        grid = _grid_without_scan(contours, listed) if request.own_planes and contours.firsts else None
        return None if grid is None else (replace(grid, series_uid=min(uids, default=None)), ())

    def fitted(grid: Grid, notes: tuple[Note, ...], *, is_scan: bool) -> tuple[Grid, tuple[Note, ...]]:
        """The grid, with the contours' own planes for its slices if they were drawn on thicker or thinner ones."""
        planes = levels(contours.heights(grid)[0], SAME_PLANE)[0]
        if grid.uneven_slices_mm is not None:
            # Where slices were lost in copying, the contours were drawn on even ones.
            is_incomplete = _is_part_of_even_scan(grid, max(listed, default=0))
            return replace(grid, uneven_slices_mm=None) if is_incomplete else grid, notes
        is_whole_scan = is_scan and grid.shape[0] > 1 and (grid.series_uid in uids or not listed)
        if is_on_slices(planes).all() and (is_whole_scan or grid.shape[0] in listed):
            return grid, notes
        if not len(planes) or _are_one_slice_apart(planes):
            return grid, notes
        step_mm = own_step_mm(planes * grid.spacing_mm[0])
        is_around_contours = request.own_planes and grid.is_crop
        # A scan keeps its slices for contours that are closer, or that tell no thickness.
        if step_mm and not (is_whole_scan and not is_around_contours and step_mm < grid.spacing_mm[0]):
            notes += (Note("own_slices", "with slices {mm:.4g} mm apart, as its contours are", data={"mm": step_mm}),)
            return _respaced(grid, planes[0], step_mm), notes
        if is_scan:
            return grid, notes
        if own := around_contours():
            return own
        cause = "the thickness of its slices is unknown: its contours lie on too few planes, or on unevenly spaced ones"
        raise Undecided(source.path, cause, GIVE_SERIES)

    scan = source_stack(source, may_be_uneven=request.own_planes).grid if source.series else None
    if scan and scan.positioned:
        grid = _facing(scan, contours)
        lies_on_slices = grid is not None and is_on_slices(contours.heights(grid)[0]).all()
        if scan.series_uid in uids:
            if grid is None:
                cause = "its contours are not parallel to the slices of the series that it refers to"
                raise InputError(source.path, cause, "Export it again with contours on those slices")
            if 1 < grid.shape[0] < max(listed, default=0) and not (lies_on_slices or request.own_planes):
                cause = f"slices of its series are missing: it lists {max(listed)}, and {grid.shape[0]} were found"
                raise InputError(source.path, cause, "Copy or export the whole series again")
            return fitted(grid, (), is_scan=True)
        if grid and (lies_on_slices or grid.uneven_slices_mm is not None):
            note = Note("unnamed_series", "filled on a series that it does not name, in the same frame of reference")
            return fitted(grid, (note,), is_scan=True)
    other = request.other_grid()
    if other is None or not other.positioned:
        return around_contours()
    grid = _facing(other, contours)
    if grid is None:
        raise Undecided(source.path, "its contours are not parallel to the slices of the other mask", GIVE_SERIES)
    # Each file shows the slices of an uneven scan only as far as its contours reach.
    own = around_contours() if other.is_crop else None
    if own and _uneven_slice_count(own[0]) > _uneven_slice_count(other):
        return own
    notes = () if request.own_planes else (Note("borrowed_grid", "filled on the other mask's grid"),)
    return fitted(grid, notes, is_scan=other.series_uid in uids)


def _grid_without_scan(contours: Contours, listed: set[int]) -> Grid | None:
    """From the planes of all structures. Where some lie between the slices, the longest structure shows the slices."""
    normal = contours.normal()
    heights_mm = normal @ contours.points_mm[:, contours.firsts]
    longest_mm = max(np.split(heights_mm, np.cumsum(contours.counts)[:-1]), key=np.ptp)
    of_all, of_longest = (levels(heights, _SAME_PLANE_MM)[0] for heights in (heights_mm, longest_mm))
    for planes_mm in (of_longest,) if len(of_longest) in listed else (of_all, of_longest):
        if grid := grid_around(contours.points_mm, normal, planes_mm, listed):
            return grid if contours.heights(grid)[1] <= _MAX_SLANT_SLICES else None
    return None


def _uneven_slice_count(grid: Grid) -> int:
    return 0 if grid.uneven_slices_mm is None else len(grid.uneven_slices_mm)


def _is_part_of_even_scan(grid: Grid, count: int) -> bool:
    """Whether an uneven scan's slices may be some of an even one's that has this many."""
    assert grid.uneven_slices_mm is not None
    gaps = np.abs(np.diff(grid.uneven_slices_mm) / (grid.slice_normal @ grid.axes_mm[:, 0]))
    return bool(is_on_slices(gaps).all() and gaps.round().sum() < count)


def _facing(grid: Grid, contours: Contours) -> Grid | None:
    """The grid with the axis across the contours as its first."""
    slants = [contours.heights(grid, axis)[1] for axis in range(3)]
    axis = 0 if slants[0] <= ON_SLICE else int(np.argmin(slants))
    if slants[axis] > _MAX_SLANT_SLICES:
        return None
    order = [axis, *(other for other in range(3) if other != axis)]
    shape = tuple(grid.shape[n] for n in order)
    uneven_mm = None if axis else grid.uneven_slices_mm
    return replace(grid, shape=shape, affine=grid.affine[:, [*order, 3]], slice_axis=0, uneven_slices_mm=uneven_mm)


def _are_one_slice_apart(planes: Floats) -> bool:
    """Whether planes, given as indices, are as far apart as the grid's slices."""
    gaps = np.diff(planes)
    is_one = np.abs(gaps - 1) <= SAME_PLANE
    return bool(is_one.any() and (is_on_slices(planes).all() or is_one.mean() >= 0.5))


def _respaced(grid: Grid, plane: float, step_mm: float) -> Grid:
    """Slices `step_mm` apart, one of which lies at the index `plane`, over the same field of view."""
    step = step_mm / grid.spacing_mm[0]
    first, last = np.ceil((np.array([-0.5, grid.shape[0] - 0.5]) - plane) / step)
    to_old = np.diag([step, 1, 1, 1])
    to_old[0, 3] = plane + first * step
    shape = (max(int(last - first), 1), *grid.shape[1:])
    return replace(grid, shape=shape, affine=grid.affine @ to_old, series_uid=grid.series_uid if grid.is_crop else None)


# The notes on single structures, by code.
_REMARKS = {
    "open_contours": "points and open contours were ignored ({names})",
    "other_frame": "structures in another frame of reference were ignored ({names})",
    "contours_moved": "contours between slices were moved to the nearest slice ({names})",
    "below_one_voxel": "a structure that holds no voxel's centre was given the nearest voxel ({names})",
    "no_area": "a structure whose contours enclose nothing was taken as a dot ({names})",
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
    drawings: dict[str, list[Drawing]] = defaultdict(list)
    skipping = []
    step_mm = own_step_mm(levels(contours.heights(grid)[0], SAME_PLANE)[0] * grid.spacing_mm[0])
    for roi in rois:
        if roi.has_others:
            remarks["open_contours"].append(roi.name)
        if roi.closed and roi.is_elsewhere:
            remarks["other_frame"].append(roi.name)
        elif roi.closed or not roi.has_others:
            if not roi.closed:
                region, oddities = EMPTY, list[str]()
            elif request.own_planes:
                drawing, oddities = _as_drawn(roi, grid, request, step_mm)
                region = _coarse_copy(drawing, grid)
                drawings[roi.name].append(drawing)
            else:
                region, oddities = _on_voxels(roi, grid, request)
            if "skips" in oddities:
                oddities.remove("skips")
                if request.is_scored(roi.name):
                    skipping.append(roi.name)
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
        elif request.own_planes and grid.is_crop:
            remedy = f"Thicker slices look the same, so first give the scan with --images. {remedy}"
        raise Undecided(source.path, cause, remedy)
    notes += tuple(Note(code, _REMARKS[code], data={"names": format_list(names, 3)}) for code, names in remarks.items())
    # Contours may reach beyond a cropped grid.
    box = reduce(Box.hull, (region.box for region in structures.values() if region), grid.box)
    whole, shift = extended(_own(grid, header), box)
    structures = {name: region.shifted(shift) for name, region in structures.items()}
    drawn = {name: Drawing.joined(drawings[name]).moved(grid, whole) for name in structures}
    return Mask(str(source.path), whole, structures, notes=notes, drawings=drawn if request.own_planes else None)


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
    rois = [roi for roi in rois if roi.closed and not roi.is_elsewhere]
    closed = [contour for roi in rois for contour in roi.closed]
    firsts = list(accumulate(map(len, closed), initial=0))[:-1]
    return Contours(np.concatenate([np.empty((0, 3)), *closed]).T, firsts, [len(roi.closed) for roi in rois])


def _check_reach(grid: Grid, contours: Contours, source: Source) -> None:
    if not contours.firsts:
        return
    box = Box.around(transform(np.linalg.inv(grid.affine), contours.points_mm))
    if not (grid.is_crop or box.intersection(grid.box).size):
        cause = f"its contours and the field of view of their grid do not overlap (the grid has {grid})"
        raise InputError(source.path, cause, f"Check that both belong to one scan. {GIVE_SERIES}")
    check_shape(box.hull(grid.box).shape)


def _as_drawn(roi: Roi, grid: Grid, request: ReadRequest, step_of_set_mm: float | None) -> tuple[Drawing, list[str]]:
    """The structure on its own planes, and what was odd."""
    contours, slice_mm = _joined([roi]), grid.spacing_mm[0]
    planes, plane_of_contour = levels(contours.heights(grid)[0], min(SAME_PLANE, 2 * _SAME_PLANE_MM / slice_mm))
    ladder = ladder_for(planes, grid, step_of_set_mm and step_of_set_mm / slice_mm)
    heights = ladder.numbers(planes)
    rungs = np.floor(heights + 0.501).astype(np.int64)
    nearest = {int(rungs[plane]): plane for plane in np.abs(heights - rungs).argsort(kind="stable")[::-1].tolist()}
    oddities = [] if is_on_slices(heights).all() and len(nearest) == len(planes) else ["contours_moved"]
    vertices_mm = (transform(np.linalg.inv(grid.affine), contours.points_mm)[1:].T + 0.5) * grid.spacing_mm[1:]
    shapes = plane_shapes(np.split(vertices_mm, contours.firsts[1:]), plane_of_contour, is_xor=roi.is_xor)
    kept = [plane for plane in sorted(nearest.values()) if shapes[plane].area > 0]
    if not kept:
        # It was drawn, so it must not make its image lesion-free or clean.
        kept = [int(plane_of_contour[0])]
        shapes[kept[0]] = shapely.Point(vertices_mm[0]).buffer(_DOT_MM)
        oddities.append("no_area")
    sections = Sections(rungs[kept], shapes[kept], np.ones(len(kept)))
    if not request.keep_contour_gaps:
        skips = Skips(sections, float(np.median(np.diff(ladder.slabs(sections.slices)))) * slice_mm)
        if skips.gaps:
            oddities.append("interpolated" if request.interpolate_contours else "skips")
            sections = skips.interpolated() if request.interpolate_contours else sections
    if np.diff(sections.slices).max(initial=1) > 1:
        oddities.append("empty_slices")
    return Drawing(sections.shapes, ladder.slabs(sections.slices)), oddities


def _coarse_copy(drawing: Drawing, grid: Grid) -> Region:
    """The voxels that a picture or a written mask shows. There is at least one."""
    vertices_mm, ring_of_vertex, slices = drawing.sections().rings
    outlines = np.split(vertices_mm / grid.spacing_mm[1:] - 0.5, np.flatnonzero(np.diff(ring_of_vertex)) + 1)
    if len(slices) and (region := fill(outlines, slices.tolist())):
        return region
    middle = shapely.get_coordinates(drawing.shapes[0].centroid)[0] / grid.spacing_mm[1:] - 0.5
    voxel = keys.pack(np.append(drawing.slabs[0].mean(), middle).round()[:, None])
    return Region(voxel, voxel + 1)


def _on_voxels(roi: Roi, grid: Grid, request: ReadRequest) -> tuple[Region, list[str]]:
    region, oddities = _filled(roi, grid)
    if gaps := [] if request.keep_contour_gaps else skipped_gaps(region, grid.spacing_mm[0]):
        oddities.append("interpolated" if request.interpolate_contours else "skips")
        region = interpolated(region, gaps, grid) if request.interpolate_contours else region
    if region and region.box.shape[0] > len(drawn_slices(region)):
        oddities.append("empty_slices")
    return region, oddities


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
