"""Long sequences as plain dictionaries of pydicom's raw elements, which cost a fraction of its data sets."""

import io
import struct
from typing import Any, BinaryIO, NamedTuple

from pydicom.datadict import keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.filereader import data_element_generator

Elements = dict[int, Any]
Syntax = tuple[bool, bool]  # whether it is implicit VR, and whether little endian

UNDEFINED_LENGTH = 0xFFFFFFFF
_PIXEL_TAGS = {keyword_dict[keyword]: keyword for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")}
_ITEM, _END_OF_SEQUENCE = (0xFFFE, 0xE000), (0xFFFE, 0xE0DD)


class PixelElement(NamedTuple):
    keyword: str
    vr: str | None
    offset: int
    length: int


def read_elements(stream: BinaryIO, syntax: Syntax, *, is_item: bool = False) -> tuple[Elements, PixelElement | None]:
    """Up to the end of an item, or up to the file's pixels. A sequence of undefined length becomes its items."""
    elements: Elements = {}
    stops: list[tuple[int, str | None, int, int]] = []

    def must_stop(tag: int, vr: str | None, length: int) -> bool:
        # An item's pixels are an icon, which pydicom steps over.
        stopping = not is_item if int(tag) in _PIXEL_TAGS else length == UNDEFINED_LENGTH
        if stopping:
            stops.append((int(tag), vr, stream.tell(), length))
        return stopping

    while True:
        elements.update((int(it.tag), it) for it in data_element_generator(stream, *syntax, stop_when=must_stop))
        if not stops:
            return elements, None
        tag, vr, offset, length = stops.pop()
        if tag in _PIXEL_TAGS:
            return elements, PixelElement(_PIXEL_TAGS[tag], vr, offset, length)
        stream.seek(offset)
        elements[tag] = _read_items(stream, _content_syntax(vr, syntax), None)


def items_of(sequence: Any) -> list[Elements]:
    """Of an element in any of its forms: absent, read here, still raw, or parsed by pydicom."""
    if sequence is None or type(sequence) is list:
        return sequence or []
    if not isinstance(sequence, RawDataElement):
        return [dict(item.items()) for item in sequence.value]
    stored, syntax = sequence.value or b"", (sequence.is_implicit_VR, sequence.is_little_endian)
    return _read_items(io.BytesIO(stored), _content_syntax(sequence.VR, syntax), len(stored))


def is_cut(element: Any) -> bool:
    is_sized = isinstance(element, RawDataElement) and element.length != UNDEFINED_LENGTH
    return is_sized and len(element.value or b"") < element.length


def _content_syntax(vr: str | None, syntax: Syntax) -> Syntax:
    return (True, True) if vr == "UN" else syntax


def _read_items(stream: BinaryIO, syntax: Syntax, end: int | None) -> list[Elements]:
    items = []
    while end is None or stream.tell() < end:
        group, number, length = struct.unpack("<HHL" if syntax[1] else ">HHL", stream.read(8))
        if (group, number) == _END_OF_SEQUENCE:
            break
        content = stream if length == UNDEFINED_LENGTH else io.BytesIO(stream.read(length))
        items.append(read_elements(content, syntax, is_item=True)[0])
        if (group, number) != _ITEM or any(map(is_cut, items[-1].values())):
            raise ValueError("the lengths within a sequence do not add up")
    return items
