"""DICOM SEG: binary, fractional and label map."""

import numpy as np

from segeval.errors import InputError
from segeval.masks import keys
from segeval.masks.box import Box
from segeval.masks.grid import Grid
from segeval.masks.mask import Field, Mask
from segeval.masks.region import Region
from segeval.masks.runs import Array, Runs
from segeval.readers.dicom.elements import Header, quietly, read_header
from segeval.readers.dicom.namesakes import join_namesakes
from segeval.readers.dicom.pixels import runs_of
from segeval.readers.dicom.planes import Frames
from segeval.readers.dicom.seg_grid import Placement, place_frames
from segeval.readers.source import ReadRequest, Source
from segeval.readers.undecided import Undecided
from segeval.readers.values import thresholded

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
                notes += (f"fractions above {threshold:g} are foreground",)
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


def _field(runs: Runs, full: int, placement: Placement) -> Field:
    """The fractions in their own box. Where segments of one name overlap, the highest counts."""
    box = Region.from_runs(runs.starts, runs.stops).box if runs else Box.of_shape((1, 1, 1))
    stored = np.zeros(box.size, runs.values.dtype)
    positions = keys.ranges(keys.positions_in(box, runs.starts), runs.lengths)
    np.maximum.at(stored, positions, runs.values.repeat(runs.lengths))
    return placement.onto_grid.field(Field(stored.reshape(box.shape) / np.float32(full), box.low))
