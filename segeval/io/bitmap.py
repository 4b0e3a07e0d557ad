"""PNG, BMP, GIF and JPEG files, through Pillow."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from PIL.PngImagePlugin import ChunkStream, PngImageFile
from zlib_ng import zlib_ng

from segeval.core.grid import check_shape
from segeval.core.region import Array
from segeval.errors import InputError
from segeval.io.picture import PNG_SIGNATURE, Page, Pages
from segeval.io.source import DamagedFile, not_this_format
from segeval.io.stream import MAX_DEFLATE_RATIO
from segeval.notes import Note

_PNG_SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}  # by colour type
_MAX_PIXELS_PER_BYTE = 8 * MAX_DEFLATE_RATIO
_FORMATS = ("PNG", "BMP", "GIF", "JPEG")


@contextmanager
def open_pages(path: Path, stored: bytes) -> Iterator[Pages]:
    with _strict_pillow():
        yield _Bitmap(path, stored)


def is_photograph(path: Path) -> bool:
    """Whether its shades are spread out. Most pixels of a mask have one of a few shades, even in a JPEG file."""
    try:
        with _strict_pillow(), Image.open(path, formats=(*_FORMATS, "WEBP")) as image:
            if image.width * image.height > _MAX_PIXELS_PER_BYTE * path.stat().st_size:
                return False
            image.draft("L", (256, 256))
            counts = np.reshape(image.convert("L").histogram(), (32, 8)).sum(axis=1)
    except (OSError, SyntaxError, ValueError):
        return False
    return bool(np.sort(counts)[-6:].sum() < 0.8 * counts.sum())


@contextmanager
def _strict_pillow() -> Iterator[None]:
    """Our own limits apply in place of Pillow's, and a cut file is an error whatever the caller has set."""
    settings = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = None, False
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = settings


class _Png(PngImageFile):
    """Keeps the compressed pixels. If they hold too few rows, Pillow fills the rest with zeros and says nothing."""

    compressed: bytearray

    def load_prepare(self) -> None:
        super().load_prepare()
        self.compressed = bytearray()

    def load_read(self, read_bytes: int) -> bytes:
        piece = super().load_read(read_bytes)
        self.compressed += piece
        return piece


class _Bitmap:
    def __init__(self, path: Path, stored: bytes) -> None:
        self._path, self._stored = path, stored
        self._image: Any
        if stored.startswith(PNG_SIGNATURE):
            self._image = _Png(io.BytesIO(stored))
            ChunkStream(io.BytesIO(stored[len(PNG_SIGNATURE) :])).verify()  # loading ignores the pixels' checksums
        else:
            try:
                self._image = Image.open(io.BytesIO(stored), formats=_FORMATS)
            except UnidentifiedImageError:
                raise not_this_format(path, "PNG, TIFF, BMP, GIF or JPEG") from None
        self.sizes = (self._image.width, self._image.height, 1)
        self.is_lossy = self._image.format in ("JPEG", "MPO")
        check_shape(self.sizes[::-1])

    def load(self, notes: set[Note]) -> Iterator[Page]:
        image = self._image
        if image.width * image.height > _MAX_PIXELS_PER_BYTE * len(self._stored):
            raise self._too_few_pixels()
        if not self.is_lossy and getattr(image, "is_animated", False):
            raise InputError(self._path, "it is an animation", "Save slices as the pages of a TIFF file")
        if isinstance(image, _Png):
            self._load_png(image)
        is_turned = self.is_lossy and image.getexif().get(ExifTags.Base.Orientation, 1) > 1
        if image.format == "GIF" or image.mode == "CMYK":  # writers number a GIF's colours anew
            image = image.convert("RGBA")
        pixels = np.asarray(image)
        if pixels.dtype == bool:
            pixels = np.minimum(pixels.view(np.uint8), 1)  # Pillow's "true" is the byte 255
        yield Page(pixels, _palette(image) if image.mode == "P" else None, self.is_lossy, is_turned)

    def _load_png(self, image: _Png) -> None:
        depth, samples = self._stored[24], _PNG_SAMPLES[self._stored[25]]
        if depth > 8 and samples > 1:  # Pillow would keep only the high byte, which erases small labels
            raise InputError(self._path, "it has several channels of 16 bits", "Save it with one channel")
        image.load()
        needed_bytes = image.height * (1 + (image.width * depth * samples + 7) // 8)
        if len(zlib_ng.decompressobj().decompress(image.compressed, needed_bytes)) < needed_bytes:
            raise self._too_few_pixels()

    def _too_few_pixels(self) -> DamagedFile:
        width, height, _ = self.sizes
        cause = f"it is truncated, or its header is wrong: it holds fewer than {width}x{height} pixels"
        return DamagedFile(self._path, cause)


def _palette(image: Image.Image) -> Array:
    image.apply_transparency()
    entries = np.array(image.getpalette("RGBA"), np.uint8).reshape(-1, 4)
    palette = np.full((256, 3), 255, np.uint8)  # an index without an entry is a label, not black
    palette[: len(entries)] = entries[:, :3] * (entries[:, 3:] > 0)
    return palette
