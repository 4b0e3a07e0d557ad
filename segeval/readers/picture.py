"""PNG and TIFF, through Pillow. A picture has no position, and no physical size but that of --spacing."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from segeval.errors import InputError
from segeval.masks.grid import Grid, GridError
from segeval.masks.mask import Mask
from segeval.masks.runs import Array
from segeval.readers.damage import DamagedFile, not_this_format
from segeval.readers.png import PNG_SIGNATURE, PngPages
from segeval.readers.source import ReadRequest, Source
from segeval.readers.tiff import TiffPages, is_tiff
from segeval.readers.unplaced import unplaced_grid
from segeval.readers.values import Volume, chunks_of, decode

_AS_LABELS = "Save it as a greyscale or palette picture whose values are the labels"
_PILLOW_ERRORS = (OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, ArithmeticError, struct.error)


def probe(source: Source, request: ReadRequest) -> Grid:
    with _opened(source.path) as pages:
        return unplaced_grid(pages.sizes, request.spacing_mm, source.path)


def read(source: Source, request: ReadRequest) -> Mask:
    path = source.path
    notes: set[str] = set()
    with _opened(path) as pages:
        grid = unplaced_grid(pages.sizes, request.spacing_mm, path)
        slices = (
            _greys(image, pixels) if request.is_scan else _labels(image, pixels, path, notes)
            for image, pixels in pages.load(notes)
        )
        mask = decode(Volume(str(path), grid, (chunk for it in slices for chunk in chunks_of(it))), request)
    return Mask(mask.origin, grid, mask.structures, mask.fields, mask.threshold, tuple(sorted(notes)))


@contextmanager
def _opened(path: Path) -> Iterator[PngPages | TiffPages]:
    """Goes by the content, not the name."""
    with path.open("rb") as file, _strict_pillow():
        head = file.peek(8)[:8]
        if head.startswith(b"\xff\xd8\xff"):
            raise InputError(path, "it is a JPEG file, whose compression alters labels", "Save the mask as PNG")
        if not (is_tiff(head) or head == PNG_SIGNATURE):
            raise not_this_format(path, "PNG or TIFF")
        try:
            yield TiffPages(path, file) if is_tiff(head) else PngPages(path, file.read())
        except GridError:
            raise
        except (*_PILLOW_ERRORS, UserWarning) as error:
            raise DamagedFile(path, f"it is truncated or corrupt ({str(error).strip()})") from None


@contextmanager
def _strict_pillow() -> Iterator[None]:
    """Our own limits apply in place of Pillow's, and a cut file is an error whatever the caller has set."""
    settings = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = None, False
    try:
        with warnings.catch_warnings(action="ignore"):
            warnings.filterwarnings("error", "(possibly )?corrupt|truncated")  # or later pages are silently lost
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = settings


def _greys(image: Image.Image, pixels: Array) -> Array:
    """A scan's brightness, for display."""
    return np.asarray(image.convert("L")) if pixels.ndim > 2 or image.mode in ("1", "P") else pixels


def _labels(image: Image.Image, pixels: Array, path: Path, notes: set[str]) -> Array:
    """One value for each pixel."""
    if pixels.dtype == bool:
        return np.minimum(pixels.view(np.uint8), 1)  # Pillow's "true" is the byte 255
    if image.mode == "P":
        _refuse_shuffled_greys(image, path)
    if pixels.ndim == 2:
        return pixels
    values = np.ascontiguousarray(pixels[..., 0])
    is_grey = image.mode in ("LA", "PA") or (
        image.mode.startswith("RGB") and all((pixels[..., channel] == values).all() for channel in (1, 2))
    )
    if not is_grey:
        raise InputError(path, "it is a colour picture, and colours do not say which label is which", _AS_LABELS)
    alpha = pixels[..., -1]
    if not image.mode.endswith("A") or alpha.min() == alpha.max():
        return values
    if values.min() == values.max():
        notes.add("the picture has one shade, so its opacity was read as the mask")
        return np.ascontiguousarray(alpha)
    if values[alpha == 0].any():
        raise InputError(path, "it has values under transparent pixels, which may or may not count", _AS_LABELS)
    return values


def _refuse_shuffled_greys(image: Image.Image, path: Path) -> None:
    """Optimisers turn black and white into a palette in any order, so index 0 may be the foreground."""
    palette: Any = image.getpalette() or []
    if not any(palette[:3]):
        return
    used = [palette[3 * index : 3 * index + 3] for index, count in enumerate(image.histogram()) if count]
    if [0, 0, 0] in used and all(len(set(colour)) == 1 for colour in (palette[:3], *used)):
        cause = "its palette is grey and black is not index 0, so either may be the background"
        raise InputError(path, cause, "Save it as a greyscale picture")
