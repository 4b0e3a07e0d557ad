"""What a DICOM file is and what it belongs to, from the first part of its header."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from pydicom import uid
from pydicom.datadict import keyword_dict
from pydicom.filereader import read_file_meta_info, read_partial

from segeval.errors import InputError
from segeval.readers.dicom.elements import BoundedFile, Item, parsing, quietly, raw_elements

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
_REFERRED_SERIES = ("ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence")

_HEAD_BYTES = 2**14
_CLASS_ELEMENT = re.compile(rb"\x02\0\x02\0UI..([0-9.]+)", re.DOTALL)
_SERIES_ELEMENT = re.compile(rb"\x20\0\x0e\0(?:UI..|..\0\0)([0-9.]+)", re.DOTALL)


@dataclass(frozen=True)
class Identity:
    path: Path
    kind: Kind  # "unknown" if the file is too damaged to tell
    series_uid: str | None = None  # None if the file is damaged
    frame_of_reference: str = ""
    refers_to: frozenset[str] = frozenset()  # series
    is_multi_frame: bool = False
    patient_id: str = field(default="", repr=False)  # only ever compared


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
    with suppress(InputError, OSError), parsing(path), BoundedFile(path) as file:
        dataset = read_partial(file, lambda tag, *_: int(tag) == _COLUMNS or int(tag) > _ROIS, force=True)
        header = Item(path, raw_elements(dataset), [])
        kind = _kind(header.code("SOPClassUID"))
        if kind == "unknown":
            kind = _kind(dataset.file_meta.get("MediaStorageSOPClassUID", ""))
        if kind == "unknown":  # a private class, or a damaged one
            kind = _KINDS_BY_MODALITY.get(header.code("Modality"), "image" if header.has("Rows") else kind)
            kind = "other" if kind == "unknown" and header.has("SeriesInstanceUID") else kind
        if kind == "unknown" or (kind == "image" and not header.has("Rows")):
            return Identity(path, kind)
        is_multi_frame = (header.number("NumberOfFrames") or 1) > 1
        series_uid = header.code("SeriesInstanceUID")
        refers_to = frozenset(item.code("SeriesInstanceUID") for item in referred_series(header) if kind != "image")
        frame, patient_id = frame_of_reference(header), header.code("PatientID")
        return Identity(path, kind, series_uid, frame, refers_to - {""}, is_multi_frame, patient_id)
    with suppress(InputError, OSError), parsing(path):
        return Identity(path, _kind(read_file_meta_info(path).get("MediaStorageSOPClassUID", "")))
    return Identity(path, "unknown")


def referred_series(header: Item) -> list[Item]:
    """The series that an RTSTRUCT or a SEG was drawn on."""
    return header.items(*_REFERRED_SERIES) or header.items("ReferencedSeriesSequence")


def frame_of_reference(header: Item) -> str:
    rois = (roi.code("ReferencedFrameOfReferenceUID") for roi in header.items("StructureSetROISequence"))
    listed = (item.code("FrameOfReferenceUID") for item in header.items("ReferencedFrameOfReferenceSequence"))
    return next(filter(None, (*rois, *listed)), header.code("FrameOfReferenceUID"))


def _kind(sop_class: str) -> Kind:
    known = uid.UID_dictionary.get(sop_class)  # type: ignore[attr-defined]
    if sop_class in _KINDS or known is None:
        return _KINDS.get(sop_class, "unknown")
    return "image" if "Image Storage" in known[0] else "other"
