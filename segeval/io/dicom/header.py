"""A DICOM file's header, and what it says that the file is and belongs to."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple

import numpy as np
from pydicom import uid
from pydicom.datadict import dictionary_description, keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileDataset
from pydicom.filereader import read_file_meta_info, read_partial
from pydicom.valuerep import PersonName

from segeval.core.grid import Floats
from segeval.core.region import EMPTY, Region
from segeval.errors import InputError, SegevalError
from segeval.io.dicom import DICOM_HEAD_BYTES, starts_like_dicom
from segeval.io.source import DamagedFile, ReadRequest, not_this_format

UNDEFINED_LENGTH = 0xFFFFFFFF
_PIXEL_TAGS = {keyword_dict[keyword]: keyword for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")}
_UID = re.compile(r"[0-9]+(\.[0-9]+)+")


@contextmanager
def quietly() -> Iterator[None]:
    """pydicom warns of every departure from the standard, and quotes the values."""
    with warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def parsing(path: Path, cause: str = "it is truncated, or its DICOM header is damaged") -> Iterator[None]:
    """pydicom meets damage with errors of every kind. Their text is dropped, since it may quote a patient's name."""
    try:
        yield
    except (SegevalError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise DamagedFile(path, cause) from None


@dataclass(frozen=True)
class Item:
    """A data set, or an item of one of its sequences. An absent element reads as empty."""

    path: Path
    dataset: Dataset

    def has(self, keyword: str) -> bool:
        return keyword_dict[keyword] in self.dataset

    def text(self, keyword: str) -> str:
        value = self._value(keyword)
        parts = [value] if isinstance(value, str | bytes | int | float | PersonName) else value or []
        return "\\".join(map(str, parts)).strip(" \0")

    def code(self, keyword: str) -> str:
        """A UID or a code string, which need no character set."""
        return self._bytes(keyword).decode("ascii", "replace").strip(" \0")

    def integer(self, keyword: str) -> int | None:
        with parsing(self.path):
            value = self._value(keyword)
            return None if value in (None, "") else int(value)

    def numbers(self, keyword: str, count: int | None = None) -> Floats | None:
        """Decimal strings, from their bytes: pydicom's object for each coordinate would take 30 times as long."""
        stored = self._bytes(keyword).strip(b" \0\\")
        if not stored:
            return None
        try:
            numbers = np.array(stored.split(b"\\"), np.float64)
        except ValueError:
            raise self.damaged(keyword) from None
        if not (np.abs(numbers) < 1e9).all() or count not in (None, len(numbers)):
            raise self.damaged(keyword)
        return numbers

    def number(self, keyword: str) -> float | None:
        numbers = self.numbers(keyword, 1)
        return None if numbers is None else float(numbers[0])

    def items(self, *keywords: str) -> list["Item"]:
        """The items of a sequence; with more keywords, those of the sequences within them."""
        with parsing(self.path):
            stored = self.dataset.get_item(keyword_dict[keywords[0]])
            if isinstance(stored, RawDataElement) and stored.VR == "UN":  # pydicom leaves those over 64 kB as bytes
                self.dataset[stored.tag] = stored._replace(VR="SQ", is_implicit_VR=True, is_little_endian=True)
            found = [Item(self.path, dataset) for dataset in self._value(keywords[0]) or ()]
            if any(_is_cut(item.dataset) for item in found):
                raise self.damaged(keywords[0])
        return [inner for item in found for inner in item.items(*keywords[1:])] if keywords[1:] else found

    def damaged(self, keyword: str) -> DamagedFile:
        return DamagedFile(self.path, f"its {dictionary_description(keyword)} is missing or damaged")

    def _value(self, keyword: str) -> Any:
        with parsing(self.path):
            return self.dataset[keyword_dict[keyword]].value if self.has(keyword) else None

    def _bytes(self, keyword: str) -> bytes:
        element = self.dataset.get_item(keyword_dict[keyword], keep_deferred=True)
        if element is None or isinstance(element, RawDataElement):
            return b"" if element is None else element.value or b""
        return self.text(keyword).encode()  # pydicom has converted it already


class PixelElement(NamedTuple):
    keyword: str
    vr: str | None
    offset: int
    length: int


@dataclass(frozen=True)
class Header(Item):
    """All that comes before the pixels."""

    dataset: FileDataset
    pixels: PixelElement | None

    def open_pixels(self) -> BinaryIO:
        """The file, at the first byte of its pixels."""
        assert self.pixels is not None
        inflated: Any = self.dataset.buffer  # pydicom keeps a file that was deflated as a whole
        stream = self.path.open("rb") if inflated is None else io.BytesIO(inflated.getvalue())
        stream.seek(self.pixels.offset)
        return stream


def read_header(path: Path) -> Header:
    stops: list[tuple[str, str | None, int]] = []

    def is_pixels(tag: int, vr: str | None, length: int) -> bool:
        if keyword := _PIXEL_TAGS.get(int(tag)):
            stops.append((keyword, vr, length))
        return keyword is not None

    with BoundedFile(path) as file, parsing(path):
        if not starts_like_dicom(file.peek(DICOM_HEAD_BYTES)):
            raise not_this_format(path, "DICOM")
        dataset = read_partial(file, is_pixels, force=True)
        if _is_cut(dataset):
            raise DamagedFile(path, "it is truncated: it ends in the middle of an element")
        if not stops:
            return Header(path, dataset, None)
        keyword, vr, length = stops[-1]
        stream: Any = dataset.buffer or file  # at the element's tag, which its type and its length follow
        return Header(path, dataset, PixelElement(keyword, vr, stream.tell() + (12 if vr else 8), length))


def _is_cut(dataset: Dataset) -> bool:
    """pydicom returns what there is of an element's value, and says nothing."""
    return any(
        isinstance(element, RawDataElement) and len(element.value or b"") < element.length < UNDEFINED_LENGTH
        for element in dataset.values()
    )


def shown_uid(text: str) -> str:
    """For messages: after damage, an element can hold those that follow it."""
    return text if len(text) <= 64 and _UID.fullmatch(text) else "(no valid UID)"


class BoundedFile(io.BufferedReader):
    """A damaged length must not make a read reserve gigabytes."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(path))
        self._size = path.stat().st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return io.BufferedReader.read(self, -1 if size is None or size > self._size else size)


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


def identify_all(paths: Iterable[Path], parse: Callable[[Path], Identity]) -> list[Identity]:
    """Of a series, only the first slice is parsed. The others show the same class and series in their first bytes."""
    known: dict[tuple[bytes, ...], Identity] = {}
    identities = []
    for path in paths:
        head = b""
        with suppress(OSError), path.open("rb", buffering=0) as file:
            head = file.read(_HEAD_BYTES)
        marks = (*_CLASS_ELEMENT.findall(head), *_SERIES_ELEMENT.findall(head))
        found = replace(known[marks], path=path) if marks in known else parse(path)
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


OR_OTHER_LABELS = "If you do not need this structure, choose the others with --label"
_MAX_OVERLAP = 0.1  # of the smaller one: neighbouring lesions may share their edge


def join_namesakes(name: str, regions: Sequence[Region], path: Path, request: ReadRequest) -> Region:
    """Those that lie apart are parts of one structure. Those that overlap are versions of it, unless they are equal."""
    joined = EMPTY
    for number, region in enumerate(regions):
        overlaps = bool(joined) and (joined & region).voxels > _MAX_OVERLAP * min(joined.voxels, region.voxels)
        if overlaps and all(region ^ other for other in regions[:number]) and request.is_scored(name):
            raise InputError(
                path,
                f"it has {len(regions)} structures named {name}, which overlap like a draft and a final version",
                f"Rename or delete all but one, and export it again. {OR_OTHER_LABELS}",
            )
        joined = joined | region if joined else region
    return joined
