"""The pages of a TIFF file as slices, with the checks that Pillow leaves out."""

import json
import logging
import re
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from itertools import starmap
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageSequence
from PIL import TiffImagePlugin as tiff

from segeval.errors import InputError
from segeval.masks.grid import check_shape
from segeval.masks.runs import Array
from segeval.readers.damage import DamagedFile
from segeval.readers.native_output import captured_stderr
from segeval.readers.storage import inflated_pieces
from segeval.readers.stream import MAX_DEFLATE_RATIO

_NEW_SUBFILE_TYPE = 254
_ORIENTATION = 274
_PREVIEW_OR_ALPHA = 0b101
_WHITE_IS_ZERO = 0
_KINDS = {1: "u", 2: "i", 3: "f"}  # by sample format
# How many bytes one stored byte can stand for.
_MAX_RATIO = {"raw": 1, "packbits": 128, "deflate": MAX_DEFLATE_RATIO, "lzw": 4096}
_MAX_OTHER_RATIO = 2**18

logging.getLogger(tiff.__name__).addHandler(logging.NullHandler())  # Pillow also raises what it logs


def is_tiff(head: bytes) -> bool:
    return head[:4] in tiff.PREFIXES


def _dtype(tags: Any) -> np.dtype[Any] | None:
    """None unless each pixel is one number of whole bytes."""
    depths, kind = tags.get(tiff.BITSPERSAMPLE, ()), _KINDS.get(tags.get(tiff.SAMPLEFORMAT, (1,))[0])
    if kind is None or depths not in ((8,), (16,), (32,), (64,)) or tags.get(tiff.SAMPLESPERPIXEL, 1) != 1:
        return None
    return np.dtype(f"{'<' if tags.prefix == tiff.II else '>'}{kind}{depths[0] // 8}")


class _AnyNumbers(tiff.TiffImageFile):
    """Pillow refuses some kinds of number, among them NumPy's 64-bit defaults. Those pages get an `own_dtype`."""

    own_dtype: np.dtype[Any] | None = None

    def _setup(self) -> None:
        tags, self.own_dtype = self.tag_v2, None
        try:
            super()._setup()
        except SyntaxError:
            self.own_dtype = _dtype(tags)
            if self.own_dtype is None:
                raise
            tags[tiff.BITSPERSAMPLE], tags[tiff.SAMPLEFORMAT] = (8,), (1,)
            super()._setup()


class TiffPages:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file, self._file_bytes = path, file, path.stat().st_size
        try:
            self._image: Any = _AnyNumbers(file)
        except SyntaxError as error:
            if "unknown pixel mode" not in str(error):
                raise
            raise InputError(
                path, "its pixels are neither single numbers nor RGB", "Save it with one channel"
            ) from None
        description, size = str(self._image.tag_v2.get(tiff.IMAGEDESCRIPTION, "")), self._image.size
        self._numbers = []
        for number, _ in enumerate(ImageSequence.Iterator(self._image)):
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
            compression = image.info["compression"].removeprefix("tiff_").removeprefix("adobe_")
            strips = self._checked_strips(compression)
            white_is_zero = image.tag_v2.get(tiff.PHOTOMETRIC_INTERPRETATION, _WHITE_IS_ZERO) == _WHITE_IS_ZERO
            if white_is_zero:
                notes.add("the file shows 0 as white: the stored values were used")
            if (dtype := self._plain_dtype(compression)) is not None:
                yield image, self._from_strips(strips, compression, dtype)
                continue
            for strip in strips if compression == "deflate" else ():  # libtiff stops short of the checksum
                deque(inflated_pieces(strip, self._path), maxlen=0)
            pixels = self._from_pillow()
            yield image, ~pixels if white_is_zero and image.mode in ("1", "L") else pixels  # Pillow inverts these

    def _from_pillow(self) -> Array:
        layout, by_libtiff = str(self._image.tile[0][3][0]), self._image.use_load_libtiff
        with captured_stderr() if by_libtiff else nullcontext():  # libtiff prints what Pillow raises
            pixels = np.asarray(self._image)
        if pixels.shape[1::-1] != self.sizes[:2]:
            raise DamagedFile(self._path, "its pixels do not have the size that its header gives")
        if by_libtiff and layout in ("I;16BS", "I;32BS", "F;32BF"):  # libtiff and Pillow both swap these bytes
            return (pixels.astype(np.int16) if "16" in layout else pixels).byteswap()
        return pixels

    def _plain_dtype(self, compression: str) -> np.dtype[Any] | None:
        """The page's type, if its strips are simply its rows. Those are several times quicker without Pillow."""
        tags = self._image.tag_v2
        dtype: np.dtype[Any] | None = self._image.own_dtype
        is_plain = compression in ("raw", "deflate") and tiff.TILEOFFSETS not in tags and self._image.mode != "P"
        if is_plain and all(tags.get(tag, 1) == 1 for tag in (tiff.PREDICTOR, tiff.FILLORDER, _ORIENTATION)):
            return _dtype(tags) if dtype is None else dtype
        if dtype is not None:
            cause = f"its {dtype.name} pixels are read only from plain or deflated strips"
            raise InputError(self._path, cause, "Save it with 8 or 16 bits")
        return None

    def _from_strips(self, strips: Iterator[bytes], compression: str, dtype: np.dtype[Any]) -> Array:
        width, height = self.sizes[:2]
        strip_bytes = self._image.tag_v2.get(tiff.ROWSPERSTRIP, height) * width * dtype.itemsize
        if compression == "deflate":
            strips = (b"".join(inflated_pieces(strip, self._path)) for strip in strips)
        rows = b"".join(strip[:strip_bytes] for strip in strips)
        return np.frombuffer(rows, dtype, width * height).reshape(height, width)

    def _checked_strips(self, compression: str) -> Iterator[bytes]:
        """The page's stored strips or tiles, which are read only if they are taken."""
        tags, path = self._image.tag_v2, self._path
        if "jpeg" in compression or compression == "webp":
            raise InputError(path, f"its {compression} compression alters labels", "Save it with deflate or LZW")
        depths = tags.get(tiff.BITSPERSAMPLE, (1,))
        if len(self._image.getbands()) > 1 and max(depths) > 8:  # Pillow would keep only the high byte
            raise InputError(path, "it has several channels of 16 bits", "Save it with one channel")
        starts = tags.get(tiff.STRIPOFFSETS) or tags[tiff.TILEOFFSETS]
        lengths = tags.get(tiff.STRIPBYTECOUNTS) or tags[tiff.TILEBYTECOUNTS]
        places = list(zip(starts, lengths, strict=True))
        if max(map(sum, places)) > self._file_bytes:
            raise DamagedFile(path, "it is truncated: the pixels end before the header says they do")
        claimed = self.sizes[0] * self.sizes[1] * sum(depths) // 8
        if claimed > sum(lengths) * _MAX_RATIO.get(compression, _MAX_OTHER_RATIO):
            cause = f"it is truncated, or its header is wrong: a page claims {claimed:,} bytes, more than it can hold"
            raise DamagedFile(path, cause)
        return starmap(self._read, places)

    def _read(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)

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
