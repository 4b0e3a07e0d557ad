"""A DICOM file's header, as pydicom parses it.

Values are taken from the raw elements: making pydicom's objects for thousands of frames or a million coordinates
would cost ten times as much as all the rest.
"""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pydicom.charset import convert_encodings
from pydicom.datadict import dictionary_description, keyword_dict
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.dataset import FileDataset
from pydicom.filereader import read_partial

from segeval.errors import SegevalError
from segeval.masks.grid import Floats
from segeval.readers.damage import DamagedFile, not_this_format
from segeval.readers.dicom.marker import DICOM_HEAD_BYTES, starts_like_dicom
from segeval.readers.dicom.sequences import PixelElement, is_cut, items_of, read_elements

_FIRST_BULKY_TAG = 0x30060000  # contours, functional groups and pixels all come after it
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
    elements: dict[int, Any]
    encodings: list[str]

    def has(self, keyword: str) -> bool:
        return keyword_dict[keyword] in self.elements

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
        """Decimal strings."""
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
            parts = items_of(self.elements.get(keyword_dict[keywords[0]]))
        found = [Item(self.path, elements, self.encodings) for elements in parts]
        return [inner for item in found for inner in item.items(*keywords[1:])] if keywords[1:] else found

    def damaged(self, keyword: str) -> DamagedFile:
        return DamagedFile(self.path, f"its {dictionary_description(keyword)} is missing or damaged")

    def _value(self, keyword: str) -> Any:
        element = self.elements.get(keyword_dict[keyword])
        if isinstance(element, RawDataElement):
            with parsing(self.path):
                element = convert_raw_data_element(element, encoding=self.encodings)
        return None if element is None else element.value

    def _bytes(self, keyword: str) -> bytes:
        value = getattr(self.elements.get(keyword_dict[keyword]), "value", None)
        return value if isinstance(value, bytes) else b""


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
    with BoundedFile(path) as file, parsing(path):
        if not starts_like_dicom(file.peek(DICOM_HEAD_BYTES)):
            raise not_this_format(path, "DICOM")
        dataset = read_partial(file, lambda tag, *_: int(tag) >= _FIRST_BULKY_TAG, force=True)
        stream: Any = dataset.buffer or file
        is_implicit, is_little_endian = map(bool, dataset.original_encoding)
        # Some files are not in the syntax that they declare. pydicom notices, and notes it on each element.
        last = next((it for it in reversed(raw_elements(dataset).values()) if isinstance(it, RawDataElement)), None)
        bulky, pixels = read_elements(stream, (last.is_implicit_VR if last else is_implicit, is_little_endian))
        elements = raw_elements(dataset) | bulky
        if any(map(is_cut, elements.values())):
            raise DamagedFile(path, "it is truncated: it ends in the middle of an element")
        return Header(path, elements, convert_encodings(dataset.get("SpecificCharacterSet")), dataset, pixels)


def raw_elements(dataset: FileDataset) -> dict[int, Any]:
    return {int(tag): element for tag, element in dataset.items()}  # pydicom's tags are slow to compare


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
