"""The pages of a TIFF file as slices, through tifffile."""

import json
import logging
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile

from segeval.core.grid import check_shape
from segeval.errors import InputError
from segeval.io.picture import Page, Pages
from segeval.io.source import DamagedFile
from segeval.io.stream import MAX_DEFLATE_RATIO
from segeval.notes import Note

# How many bytes one stored byte can stand for.
_MAX_RATIO = {
    COMPRESSION.NONE: 1,
    COMPRESSION.PACKBITS: 128,
    COMPRESSION.DEFLATE: MAX_DEFLATE_RATIO,
    COMPRESSION.ADOBE_DEFLATE: MAX_DEFLATE_RATIO,
    COMPRESSION.LZW: 4096,
}
_MAX_OTHER_RATIO = 2**18
_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
_NAME_THE_AXES = 'If they are slices, save it with tifffile.imwrite(..., photometric="minisblack")'

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # the damage that it logs is checked for below


@contextmanager
def open_pages(path: Path, file: BinaryIO) -> Iterator[Pages]:
    with warnings.catch_warnings(action="ignore"), TiffFile(file) as tiff:
        yield _Stack(path, tiff)


class _Stack:
    def __init__(self, path: Path, tiff: Any) -> None:
        self._path, self._file_bytes = path, tiff.filehandle.size
        first, *rest = (page.aspage() for page in tiff.pages)
        self._check_last_page(tiff)
        self._pages = [first, *(page for page in rest if not (page.is_reduced or page.is_mask))]
        if any((page.shaped, page.dtype) != (first.shaped, first.dtype) for page in self._pages):
            raise InputError(path, "its pages differ in size or type", "Save one page for each slice, all alike")
        planes, depth, height, width, samples = first.shaped
        array_shape, array_axes = _described_array(first.description)
        # tifffile stores an array of 3 or 4 slices as the planes of one RGB image.
        self._planes_are_slices = planes > 1 and bool(array_shape) and not {"C", "S"} & set(array_axes)
        self._channels = samples if self._planes_are_slices else planes * samples
        self.sizes = (width, height, len(self._pages) * depth * (planes if self._planes_are_slices else 1))
        self.is_lossy = any(re.search("JPEG|WEBP", getattr(page.compression, "name", "")) for page in self._pages)
        check_shape(self.sizes[::-1])
        self._check_axes(first.description, array_shape, array_axes)

    def load(self, notes: set[Note]) -> Iterator[Page]:
        for page in self._pages:
            self._check_stored_bytes(page)
            self._check_channels(page)
            if page.photometric == PHOTOMETRIC.MINISWHITE:
                notes.add(Note("white_is_zero", "the file shows 0 as white: the stored values were used"))
            stored = page.asarray(squeeze=False, maxworkers=1)
            stored = stored.view(np.uint8) if stored.dtype == bool else stored
            if len(stored) > 1 and not self._planes_are_slices:
                if not (stored[1:3] == stored[0]).all():
                    cause = "its planes may be colours, classes or slices"
                    raise InputError(self._path, cause, f"{_NAME_THE_AXES}. Otherwise, save one label map")
                stored = stored.swapaxes(0, -1)
            palette = None
            if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
                palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
            is_turned = page.tags.valueof("Orientation", 1) > 1
            for pixels in stored.reshape(-1, *stored.shape[2:]):
                yield Page(pixels if self._channels > 1 else pixels[..., 0], palette, self.is_lossy, is_turned)

    def _check_last_page(self, tiff: Any) -> None:
        """tifffile stops at a page that it cannot reach. In a whole file, the last page points to no next one."""
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        if tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise DamagedFile(self._path, f"it is truncated or corrupt after page {len(tiff.pages)}")

    def _check_stored_bytes(self, page: Any) -> None:
        """tifffile fills missing strips and tiles with zeros."""
        starts, lengths = page.dataoffsets, page.databytecounts
        ends = [start + length for start, length in zip(starts, lengths, strict=True)]
        if len(ends) < math.prod(page.chunked) or max(ends) > self._file_bytes:
            raise DamagedFile(self._path, "it is truncated: the pixels end before the header says they do")
        claimed = max(page.size, math.prod(page.chunks) if page.is_tiled else 0) * page.bitspersample // 8
        if claimed > sum(lengths) * _MAX_RATIO.get(page.compression, _MAX_OTHER_RATIO):
            cause = f"it is truncated, or its header is wrong: a page claims {claimed:,} bytes, more than it can hold"
            raise DamagedFile(self._path, cause)

    def _check_channels(self, page: Any) -> None:
        if page.photometric in _GREY:
            is_known = self._channels == 1 or (self._channels == 2 and all(page.extrasamples))
        else:
            is_rgb = page.photometric == PHOTOMETRIC.RGB or (page.photometric == PHOTOMETRIC.YCBCR and self.is_lossy)
            is_known = is_rgb and self._channels <= 4
        if not is_known:
            raise InputError(self._path, "its pixels are neither single numbers nor RGB", "Save it with one channel")

    def _check_axes(self, description: str, array_shape: list[int], array_axes: str) -> None:
        """ImageJ, OME and tifffile describe what the pages stand for."""
        axes = [int(size) for size in re.findall(r'\b(?:slices=|frames=|Size[ZT]=")([0-9]{1,9})', description)]
        channels = [int(size) for size in re.findall(r'\b(?:channels=|SizeC=")([0-9]{1,9})', description)]
        channels += [size for size, axis in zip(array_shape, array_axes, strict=False) if axis == "C"]
        if array_shape:
            in_page = sum(size > 1 for size in (*self.sizes[:2], self._channels))
            axes = [size for size in array_shape if size > 1][::-1][in_page:]
        if sum(size > 1 for size in axes) > 1:
            raise InputError(self._path, "it has a fourth axis, not only slices", "Save one label map for each case")
        if self._channels == 1 and max(channels, default=1) > 1:
            remedy = 'If they are slices, save it with the axes "ZYX". Otherwise, save one label map for each case'
            raise InputError(self._path, "its header says that its pages are channels", remedy)
        if max(axes, default=0) > self.sizes[2]:
            cause = f"it is truncated, or not a plain TIFF: it describes {max(axes)} slices, and lists {self.sizes[2]}"
            raise DamagedFile(self._path, cause)


def _described_array(description: str) -> tuple[list[int], str]:
    """The shape and the axes that tifffile records for the array that it was given."""
    with suppress(ValueError, TypeError, KeyError):
        described = json.loads(description)
        return [int(size) for size in described["shape"]], str(described.get("axes", ""))
    return [], ""
