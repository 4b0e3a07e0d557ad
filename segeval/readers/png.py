"""A PNG file as one page, with the checks that Pillow leaves out."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile
from zlib_ng import zlib_ng

from segeval.errors import InputError
from segeval.masks.runs import Array
from segeval.readers.damage import DamagedFile
from segeval.readers.storage import inflated_pieces

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type


class PngPages:
    def __init__(self, path: Path, stored: bytes) -> None:
        self._path, self._compressed = path, _checked_pixel_data(path, stored)
        self._image = PngImageFile(io.BytesIO(stored))
        self._depth, self._samples = stored[24], _SAMPLES[stored[25]]
        self.sizes = (*self._image.size, 1)

    def load(self, notes: set[str]) -> Iterator[tuple[Image.Image, Array]]:
        image, path = self._image, self._path
        if image.n_frames > 1:
            raise InputError(path, "it is an animation", "Save slices as the pages of a TIFF file")
        if self._depth > 8 and self._samples > 1:  # Pillow would keep only the high byte, which erases small labels
            raise InputError(path, "it has several channels of 16 bits", "Save it with one channel")
        row_bytes = 1 + (image.width * self._depth * self._samples + 7) // 8
        if sum(map(len, inflated_pieces(self._compressed, path))) < image.height * row_bytes:
            cause = f"it is truncated, or its header is wrong: it holds fewer than {image.width}x{image.height} pixels"
            raise DamagedFile(path, cause)
        yield image, np.asarray(image)


def _checked_pixel_data(path: Path, stored: bytes) -> bytes:
    """A chunk is a length, a name, the data and a checksum. Pillow passes over the checksums of the pixels."""
    start, name, parts = len(PNG_SIGNATURE), b"", []
    while name != b"IEND":
        name, end = stored[start + 4 : start + 8], start + 8 + int.from_bytes(stored[start : start + 4])
        if end + 4 > len(stored):
            raise DamagedFile(path, "it is truncated: the PNG data ended early")
        if zlib_ng.crc32(stored[start + 4 : end]) != int.from_bytes(stored[end : end + 4]):
            raise DamagedFile(path, "it is corrupt: a PNG checksum is bad")
        parts += [stored[start + 8 : end]] if name == b"IDAT" else []
        start = end + 4
    return b"".join(parts)
