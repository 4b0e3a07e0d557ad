"""2D images and TIFF stacks. They have no position, and no physical size but that of --spacing."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import imagecodecs
import numpy as np

from segeval.core.grid import Grid, GridError
from segeval.core.mask import Mask
from segeval.core.region import Array
from segeval.errors import InputError
from segeval.io.chunks import chunks_of
from segeval.io.headers import unplaced_grid
from segeval.io.source import DamagedFile, ReadRequest, Source
from segeval.io.value_checks import GradedValues
from segeval.io.values import Volume, decode
from segeval.notes import Note

_AS_LABELS = "Save it as a greyscale image whose values are the labels, with 0 for the background"
_AS_BINARY = (
    "Pass --binary to score all that is not black as one structure. "
    "To score the colours apart, save it as a greyscale image whose values are the labels"
)
_DARKEST_VISIBLE = 32  # nobody draws with a darker shade, so smaller values are labels or compression noise
_LUMA = (0.299, 0.587, 0.114)
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_END = b"IEND\xaeB`\x82"
_SMALL_SIDE = 2048
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# The decoders of Pillow, tifffile and imagecodecs have no common class of error.
_NOT_DAMAGE = (InputError, GridError, MemoryError, ImportError)
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # or libpng's warnings would reach the terminal


@dataclass(frozen=True)
class Page:
    pixels: Array  # row, column and perhaps channel: grey and alpha, RGB, or RGB and alpha
    palette: Array | None = None  # a row of RGB for each index, from 0 to 255; transparent entries are black
    is_lossy: bool = False
    is_turned: bool = False  # an orientation tag tells viewers to rotate or mirror it


class Pages(Protocol):
    """An open image file."""

    sizes: tuple[int, int, int]  # columns, rows, slices
    is_lossy: bool

    def load(self, notes: set[Note]) -> Iterator[Page]: ...


def probe(source: Source, request: ReadRequest) -> Grid:
    with _opened(source.path) as pages:
        return unplaced_grid(pages.sizes, request.spacing_mm, source.path)


def read(source: Source, request: ReadRequest) -> Mask:
    path = source.path
    notes: set[Note] = set()
    with _opened(path) as pages:
        grid = unplaced_grid(pages.sizes, request.spacing_mm, path)
        if pages.is_lossy and request.threshold is None:
            raise _needs_threshold(path, request)
        palettes = []

        def chunks() -> Iterator[Array]:
            for page in pages.load(notes):
                values = brightness(page) if request.is_scan else pixel_values(page, path, request, notes)
                if page.palette is not None and values is page.pixels:
                    palettes.append(page.palette)
                yield from chunks_of(np.ascontiguousarray(values))

        mask = decode(Volume(str(path), grid, chunks()), request)
    if palettes and not request.binary and request.threshold is None:
        mask = replace(mask, colours={name: tuple(palettes[0][int(name)].tolist()) for name in mask.structures})
    return replace(mask, notes=(*mask.notes, *sorted(notes, key=str))) if notes else mask


def _needs_threshold(path: Path, request: ReadRequest) -> InputError:
    remedy = "Save the original mask as PNG"
    if flag := request.threshold_flag:
        remedy = (
            f"If it shows one structure in white on black, pass {flag} 127. Otherwise, save the original mask as PNG"
        )
    return GradedValues(path, "it has JPEG or other lossy compression, which alters labels", remedy)


@contextmanager
def _opened(path: Path) -> Iterator[Pages]:
    """Goes by the content, not the name."""
    with path.open("rb", buffering=0) as file:
        start = file.read(4)
        try:
            if start in _TIFF_SIGNATURES:
                from segeval.io import tiff

                file.seek(0)
                with tiff.open_pages(path, io.BufferedReader(file)) as pages:
                    yield pages
            elif (pixels := _plain_png(stored := start + file.read())) is not None:
                yield _OnePage(pixels)
            else:
                from segeval.io import bitmap

                with bitmap.open_pages(path, stored) as pages:
                    yield pages
        except _NOT_DAMAGE:
            raise
        except Exception as error:
            raise DamagedFile(path, f"it is truncated or corrupt ({str(error).strip()})") from None


def brightness(page: Page) -> Array:
    """Of a scan, for display."""
    pixels = page.pixels if page.palette is None else page.palette[page.pixels]
    if pixels.ndim == 2:
        return pixels
    greys: Array = pixels[..., 0] if pixels.shape[2] < 3 else pixels[..., :3] @ np.array(_LUMA, np.float32)
    return greys


def pixel_values(page: Page, path: Path, request: ReadRequest, notes: set[Note]) -> Array:
    """Of a mask."""
    pixels = page.pixels
    if page.is_turned:
        cause = "its orientation tag rotates or mirrors it, which some programs apply and others ignore"
        raise InputError(path, cause, "Save it without that tag, with the pixels in the order of the other mask")
    if page.palette is not None:
        return _from_palette(pixels, page.palette, path, request)
    if pixels.ndim == 2:
        return pixels
    has_alpha = pixels.shape[2] in (2, 4)
    values = _from_colours(pixels[..., :-1] if has_alpha else pixels, path, request, is_lossy=page.is_lossy)
    alpha = pixels[..., -1]
    if not has_alpha or alpha.min() == alpha.max():
        return values
    if values.min() == values.max():
        notes.add(Note("opacity_as_mask", "the image has one shade, so its opacity was read as the mask"))
        return alpha
    if values[alpha == 0].any():
        raise InputError(path, "it has values under transparent pixels, which may or may not count", _AS_LABELS)
    return values


def _from_colours(pixels: Array, path: Path, request: ReadRequest, *, is_lossy: bool) -> Array:
    """The grey value, or a colour's strongest channel."""
    channels = np.moveaxis(pixels, -1, 0)
    if all(np.array_equal(channel, channels[0]) for channel in channels[1:]):
        return pixels[..., 0]
    values: Array = np.maximum.reduce(list(channels))
    noise = _DARKEST_VISIBLE if is_lossy else 0
    if is_lossy and (values - np.minimum.reduce(list(channels))).max() < noise:
        return values
    if pixels.dtype != np.uint8 or values.max() < _DARKEST_VISIBLE:
        cause = "the last axis of its pixels may hold colours, classes or slices"
        raise InputError(path, cause, "Save one label map, with slices as the first axis")
    # A drawing on black may fill most of the image, and a drawing on white may have black lines.
    if values.min() > noise or np.mean(pixels[_border(values)].min(axis=-1) >= 255 - noise) >= 0.5:
        raise GradedValues(path, "it is a colour image whose background is not black", _AS_LABELS)
    if not request.binary:
        raise GradedValues(path, "it is a colour image, and colours do not say which label is which", _AS_BINARY)
    if request.threshold is not None:
        drawn = values[values >= _DARKEST_VISIBLE]
        if 2 * np.count_nonzero(drawn < 1.25 * request.threshold) > drawn.size:  # more than soft edges
            remedy = f"Pass {request.threshold_flag} {int(np.median(drawn)) // 2}, which is half of their brightness"
            raise GradedValues(path, "its colours are too dark for this threshold", remedy)
    return values


def _border(image: Array) -> tuple[Array, Array]:
    """The indices of the outermost pixels."""
    is_border = np.ones(image.shape, bool)
    is_border[1:-1, 1:-1] = False
    rows, columns = is_border.nonzero()
    return rows, columns


def _from_palette(indices: Array, palette: Array, path: Path, request: ReadRequest) -> Array:
    """The indices are the labels, unless a program that shrinks files has numbered the colours anew."""
    used = palette[np.bincount(indices.ravel(), minlength=len(palette)).nonzero()[0]]
    is_grey = (used == used[:, :1]).all()
    shades: Array = palette.max(axis=1)
    if shades[0] and not used.any(axis=1).all():
        is_black = shades[indices] == 0
        cause = "black is not index 0 of its palette, so either may be the background"
        if is_black[_border(indices)].mean() < 0.5:
            raise GradedValues(path, cause, _AS_LABELS)
        if not request.binary and not (is_grey and request.threshold is not None):
            raise GradedValues(path, cause, _AS_BINARY)
        return np.take(shades, indices)
    if is_grey and not shades[0] and (request.threshold is not None or 0 < used.max() < _DARKEST_VISIBLE):
        return np.take(shades, indices)
    return indices


class _OnePage:
    is_lossy = False

    def __init__(self, pixels: Array) -> None:
        self._pixels, self.sizes = pixels, (pixels.shape[1], pixels.shape[0], 1)

    def load(self, notes: set[Note]) -> Iterator[Page]:
        yield Page(self._pixels)


def _plain_png(stored: bytes) -> Array | None:
    """The pixels of the usual 2D mask, which libpng reads in half of Pillow's time. Pillow judges any other file."""
    is_grey = stored.startswith(PNG_SIGNATURE) and stored[24:26] in (b"\x08\0", b"\x10\0")
    is_small = max(int.from_bytes(stored[16:20]), int.from_bytes(stored[20:24])) <= _SMALL_SIDE
    if is_grey and is_small and stored.endswith(_PNG_END) and b"tRNS" not in stored and b"acTL" not in stored:
        with suppress(imagecodecs.PngError, ValueError):
            return imagecodecs.png_decode(stored)
    return None
