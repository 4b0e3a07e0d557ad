"""How the greys, colours and palettes of a 2D image become one value for each pixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from segeval.errors import InputError
from segeval.masks.runs import Array
from segeval.readers.source import ReadRequest
from segeval.readers.value_checks import GradedValues

_AS_LABELS = "Save it as a greyscale image whose values are the labels, with 0 for the background"
_AS_BINARY = (
    "Pass --binary to score all that is not black as one structure. "
    "To score the colours apart, save it as a greyscale image whose values are the labels"
)
_DARKEST_VISIBLE = 32  # nobody draws with a darker shade, so smaller values are labels or compression noise
_LUMA = (0.299, 0.587, 0.114)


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

    def load(self, notes: set[str]) -> Iterator[Page]: ...


def brightness(page: Page) -> Array:
    """Of a scan, for display."""
    pixels = page.pixels if page.palette is None else page.palette[page.pixels]
    if pixels.ndim == 2:
        return pixels
    greys: Array = pixels[..., 0] if pixels.shape[2] < 3 else pixels[..., :3] @ np.array(_LUMA, np.float32)
    return greys


def pixel_values(page: Page, path: Path, request: ReadRequest, notes: set[str]) -> Array:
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
        notes.add("the picture has one shade, so its opacity was read as the mask")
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
