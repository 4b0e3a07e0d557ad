"""A DICOM file's header: pydicom's data set, with checked values, and errors that quote nothing from the file."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from pydicom.datadict import dictionary_description, keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileDataset
from pydicom.filereader import read_partial

from segeval.errors import SegevalError
from segeval.masks.grid import Floats
from segeval.readers.damage import DamagedFile, not_this_format
from segeval.readers.dicom.marker import DICOM_HEAD_BYTES, starts_like_dicom

UNDEFINED_LENGTH = 0xFFFFFFFF
_PIXEL_TAGS = {keyword_dict[keyword]: keyword for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")}
_UID = re.compile(r"[0-9]+(\.[0-9]+)+")


@contextmanager
def quietly() -> Iterator[None]:
    """pydicom warns of every departure from the standard, and quotes the values."""
    with warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def parsing(path: Path, cause: str = "it is cut short, or its DICOM header is damaged") -> Iterator[None]:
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
        parts = [value] if isinstance(value, str | bytes | int | float) else value or []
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
