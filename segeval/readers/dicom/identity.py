"""What a DICOM file is and what it belongs to, from the first part of its header."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydicom import uid
from pydicom.datadict import keyword_dict
from pydicom.filereader import read_file_meta_info, read_partial

from segeval.errors import InputError
from segeval.readers.dicom.elements import BoundedFile, Item, parsing, quietly, read_header

Kind = Literal["image", "seg", "rtstruct", "other", "unknown"]

_KINDS: dict[str, Kind] = {
    uid.SegmentationStorage: "seg",
    "1.2.840.10008.5.1.4.1.1.66.7": "seg",  # label maps
    uid.RTStructureSetStorage: "rtstruct",
    uid.RTImageStorage: "other",
    uid.ParametricMapStorage: "image",
}
_KINDS_BY_MODALITY: dict[str, Kind] = {"SEG": "seg", "RTSTRUCT": "rtstruct"}
_COLUMNS, _ROIS = keyword_dict["Columns"], keyword_dict["StructureSetROISequence"]
_REFERRED_SERIES = ("RTReferencedStudySequence", "RTReferencedSeriesSequence")

NOT_CLOSED = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")  # contours that enclose nothing

_HEAD_BYTES = 2**14
_CLASS_ELEMENT = re.compile(rb"\x02\0\x02\0UI..([0-9.]+)", re.DOTALL)
_SERIES_ELEMENT = re.compile(rb"\x20\0\x0e\0(?:UI..|..\0\0)([0-9.]+)", re.DOTALL)


@dataclass(frozen=True)
class Identity:
    path: Path
    kind: Kind  # "unknown" if the file is too damaged to tell
    series_uid: str | None = None  # None if the file is damaged
    frame_of_reference: str = ""
    refers_to: frozenset[str] = frozenset()  # the series that it was drawn on
    is_multi_frame: bool = False
    patient_id: str = field(default="", repr=False)  # only ever compared
    mentions: frozenset[str] = frozenset()  # all series that it names, also those in other frames of reference


def identify_all(paths: Iterable[Path]) -> list[Identity]:
    """Of a series, only the first slice is parsed. The others show the same class and series in their first bytes."""
    known: dict[tuple[bytes, ...], Identity] = {}
    identities = []
    for path in paths:
        head = b""
        with suppress(OSError), path.open("rb", buffering=0) as file:
            head = file.read(_HEAD_BYTES)
        marks = (*_CLASS_ELEMENT.findall(head), *_SERIES_ELEMENT.findall(head))
        found = replace(known[marks], path=path) if marks in known else identify(path)
        if found.kind == "image" and len(marks) == 2 and marks[1].decode() == found.series_uid:
            known[marks] = found
        identities.append(found)
    return identities


@quietly()
def identify(path: Path) -> Identity:
    """It never raises: reading the file says what is wrong with it."""
    with suppress(InputError, OSError), parsing(path):
        with BoundedFile(path) as file:
            dataset = read_partial(file, lambda tag, *_: int(tag) == _COLUMNS or int(tag) > _ROIS, force=True)
        header = Item(path, dataset)
        kind = _kind(header.code("SOPClassUID"))
        if kind == "unknown":
            kind = _kind(dataset.file_meta.get("MediaStorageSOPClassUID", ""))
        if kind == "unknown":  # a private class, or a damaged one
            kind = _KINDS_BY_MODALITY.get(header.code("Modality"), "image" if header.has("Rows") else kind)
            kind = "other" if kind == "unknown" and header.has("SeriesInstanceUID") else kind
        if kind == "unknown" or (kind == "image" and not header.has("Rows")):
            return Identity(path, kind)
        # Some have an image's Columns before their structures. And of several frames, the contours tell which counts.
        if kind == "rtstruct" and len(set(roi_frames(header).values())) != 1:
            header = read_header(path)
        is_multi_frame = (header.number("NumberOfFrames") or 1) > 1
        series_uid = header.code("SeriesInstanceUID")
        frame, patient_id = frame_of_reference(header), header.code("PatientID")
        found = Identity(path, kind, series_uid, frame, is_multi_frame=is_multi_frame, patient_id=patient_id)
        if kind == "image":
            return found
        own, every = referred_series(header), header.items("ReferencedFrameOfReferenceSequence", *_REFERRED_SERIES)
        return replace(found, refers_to=series_uids(own), mentions=series_uids(own + every))
    with suppress(InputError, OSError), parsing(path):
        return Identity(path, _kind(read_file_meta_info(path).get("MediaStorageSOPClassUID", "")))
    return Identity(path, "unknown")


def referred_series(header: Item) -> list[Item]:
    """The series that an RTSTRUCT or a SEG was drawn on."""
    frames, own = header.items("ReferencedFrameOfReferenceSequence"), frame_of_reference(header)
    frames = [frame for frame in frames if frame.code("FrameOfReferenceUID") == own] or frames
    found = [series for frame in frames for series in frame.items(*_REFERRED_SERIES)]
    return found or header.items("ReferencedSeriesSequence")


def series_uids(items: Iterable[Item]) -> frozenset[str]:
    return frozenset(item.code("SeriesInstanceUID") for item in items) - {""}


def roi_frames(header: Item) -> dict[int | None, str]:
    """The frame of reference of each structure that states one, by its number."""
    rois = header.items("StructureSetROISequence")
    return {roi.integer("ROINumber"): frame for roi in rois if (frame := roi.code("ReferencedFrameOfReferenceUID"))}


def frame_of_reference(header: Item) -> str:
    """That of an RTSTRUCT is the one in which most of its structures have closed contours."""
    frames = roi_frames(header)
    if len(set(frames.values())) > 1:
        drawn = {
            roi.integer("ReferencedROINumber")
            for roi in header.items("ROIContourSequence")
            if any(contour.code("ContourGeometricType") not in NOT_CLOSED for contour in roi.items("ContourSequence"))
        }
        frames = {number: frame for number, frame in frames.items() if number in drawn} or frames
    if frames:
        return Counter(frames.values()).most_common(1)[0][0]
    listed = (item.code("FrameOfReferenceUID") for item in header.items("ReferencedFrameOfReferenceSequence"))
    return next(filter(None, listed), header.code("FrameOfReferenceUID"))


def _kind(sop_class: str) -> Kind:
    known = uid.UID_dictionary.get(sop_class)  # type: ignore[attr-defined]
    if sop_class in _KINDS or known is None:
        return _KINDS.get(sop_class, "unknown")
    return "image" if "Image Storage" in known[0] else "other"
