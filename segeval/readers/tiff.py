"""The pages of a TIFF file as slices, with the checks that Pillow leaves out."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL import TiffImagePlugin as tiff
from zlib_ng import zlib_ng

from segeval.errors import InputError
from segeval.masks.grid import check_shape
from segeval.masks.runs import Array
from segeval.readers.damage import DamagedFile
from segeval.readers.storage import ZlibFile
from segeval.readers.values import CHUNK_BYTES

_NEW_SUBFILE_TYPE = 254
_PREVIEW_OR_ALPHA = 0b101
_WHITE_IS_ZERO = 0
# How many bytes one stored byte can stand for.
_MAX_RATIO = {"raw": 1, "packbits": 128, "deflate": 1032, "lzw": 4096}
_MAX_OTHER_RATIO = 2**18


def is_tiff(head: bytes) -> bool:
    return head[:4] in tiff.PREFIXES


def refuse_claim(path: Path, claimed_bytes: int, stored_bytes: int, compression: str) -> None:
    if claimed_bytes > stored_bytes * _MAX_RATIO.get(compression, _MAX_OTHER_RATIO):
        cause = f"it is truncated, or its header is wrong: it claims {claimed_bytes:,} bytes, more than it can hold"
        raise DamagedFile(path, cause)


class TiffPages:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file, self._file_bytes = path, file, path.stat().st_size
        try:
            self._image: Any = tiff.TiffImageFile(file)
        except SyntaxError as error:
            if "unknown pixel mode" not in str(error):
                raise
            cause = "its kind of pixel is not read, such as 64 bits or several channels that are not RGB"
            raise InputError(path, cause, "Save it with one channel of 8, 16 or 32 bits") from None
        description, size = str(self._image.tag_v2.get(tiff.IMAGEDESCRIPTION, "")), self._image.size
        self._numbers = []
        for number in range(self._image.n_frames):
            self._image.seek(number)
            if number and self._image.tag_v2.get(_NEW_SUBFILE_TYPE, 0) & _PREVIEW_OR_ALPHA:
                continue
            if self._image.size != size:
                raise InputError(path, "its pages differ in size", "Save one page for each slice, all of one size")
            self._numbers.append(number)
        self.sizes = (*size, len(self._numbers))
        check_shape(self.sizes[::-1])
        self._refuse_other_stack(description)

    def load(self, notes: set[str]) -> Iterator[tuple[Image.Image, Array]]:
        """Each page, and its values as they are stored."""
        image = self._image
        for number in self._numbers:
            image.seek(number)
            self._check_page()
            layout = str(image.tile[0][3][0])
            is_compressed = image.use_load_libtiff
            with _without_stderr() if is_compressed else nullcontext():
                pixels = np.asarray(image)
            if pixels.shape[1::-1] != self.sizes[:2]:
                raise DamagedFile(self._path, "its pixels do not have the size that its header gives")
            if is_compressed and layout in ("I;16BS", "I;32BS", "F;32BF"):  # libtiff and Pillow both swap these bytes
                pixels = (pixels.astype(np.int16) if "16" in layout else pixels).byteswap()
            if image.tag_v2.get(tiff.PHOTOMETRIC_INTERPRETATION, _WHITE_IS_ZERO) == _WHITE_IS_ZERO:
                notes.add("the file shows 0 as white: the stored values were used")
                if image.mode in ("1", "L"):  # Pillow inverts these
                    pixels = ~pixels
            yield image, pixels

    def _check_page(self) -> None:
        tags, path = self._image.tag_v2, self._path
        compression = self._image.info["compression"].removeprefix("tiff_").removeprefix("adobe_")
        if "jpeg" in compression or compression == "webp":
            raise InputError(path, f"its {compression} compression alters labels", "Save it with deflate or LZW")
        depths = tags.get(tiff.BITSPERSAMPLE, (1,))
        if len(self._image.getbands()) > 1 and max(depths) > 8:  # Pillow would keep only the high byte
            raise InputError(path, "it has several channels of 16 bits", "Save it with one channel")
        starts = tags.get(tiff.STRIPOFFSETS) or tags[tiff.TILEOFFSETS]
        lengths = tags.get(tiff.STRIPBYTECOUNTS) or tags[tiff.TILEBYTECOUNTS]
        pieces = list(zip(starts, lengths, strict=True))
        if max(map(sum, pieces)) > self._file_bytes:
            raise DamagedFile(path, "it is truncated: the pixels end before the header says they do")
        refuse_claim(path, self.sizes[0] * self.sizes[1] * sum(depths) // 8, sum(lengths), compression)
        for start, length in pieces if compression == "deflate" else ():  # libtiff stops short of the checksum
            self._file.seek(start)
            stream = ZlibFile(io.BytesIO(self._file.read(length)))
            try:
                while stream.read(CHUNK_BYTES):
                    pass
            except (EOFError, zlib_ng.error):  # type: ignore[misc]
                raise DamagedFile(path, "it is corrupt: the compressed data or its checksum is bad") from None

    def _refuse_other_stack(self, description: str) -> None:
        """ImageJ, OME and tifffile describe what the pages stand for."""
        axes = [int(size) for size in re.findall(r'\b(?:slices=|frames=|Size[ZT]=")([0-9]{1,9})', description)]
        channels = [int(size) for size in re.findall(r'\b(?:channels=|SizeC=")([0-9]{1,9})', description)]
        is_grey = len(self._image.getbands()) == 1
        with suppress(ValueError, TypeError, KeyError):
            axes = [int(size) for size in json.loads(description)["shape"] if size != 1][: -2 if is_grey else -3]
        if sum(size > 1 for size in axes) > 1 or (is_grey and max(channels, default=1) > 1):
            cause = "its pages are channels or a fourth axis, not only slices"
            raise InputError(self._path, cause, "Save one label map for each case")
        if max(axes, default=0) > self.sizes[2]:
            cause = f"it is truncated, or not a plain TIFF: it describes {max(axes)} slices, and lists {self.sizes[2]}"
            raise DamagedFile(self._path, cause)


@contextmanager
def _without_stderr() -> Iterator[None]:
    """libtiff prints its complaints there. Pillow raises them too."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
