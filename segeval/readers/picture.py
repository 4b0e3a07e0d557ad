"""2D images and TIFF stacks. They have no position, and no physical size but that of --spacing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from segeval.errors import InputError
from segeval.masks.grid import Grid, GridError
from segeval.masks.mask import Mask
from segeval.readers.colours import Pages, brightness, pixel_values
from segeval.readers.damage import DamagedFile
from segeval.readers.source import ReadRequest, Source
from segeval.readers.unplaced import unplaced_grid
from segeval.readers.value_checks import GradedValues
from segeval.readers.values import Volume, chunks_of, decode

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# The decoders of Pillow, tifffile and imagecodecs have no common class of error.
_NOT_DAMAGE = (InputError, GridError, MemoryError, ImportError)


def probe(source: Source, request: ReadRequest) -> Grid:
    with _opened(source.path) as pages:
        return unplaced_grid(pages.sizes, request.spacing_mm, source.path)


def read(source: Source, request: ReadRequest) -> Mask:
    path = source.path
    notes: set[str] = set()
    with _opened(path) as pages:
        grid = unplaced_grid(pages.sizes, request.spacing_mm, path)
        if pages.is_lossy and request.threshold is None:
            raise _needs_threshold(path, request)
        slices = (
            brightness(page) if request.is_scan else pixel_values(page, path, request, notes)
            for page in pages.load(notes)
        )
        chunks = (chunk for pixels in slices for chunk in chunks_of(np.ascontiguousarray(pixels)))
        mask = decode(Volume(str(path), grid, chunks), request)
    return replace(mask, notes=(*mask.notes, *sorted(notes)))


def _needs_threshold(path: Path, request: ReadRequest) -> InputError:
    remedy = "Save the original mask as PNG"
    if flag := request.threshold_flag:
        remedy = f"If it shows one structure in white on black, pass {flag} 127. Else save the original mask as PNG"
    return GradedValues(path, "it has JPEG or other lossy compression, which alters labels", remedy)


@contextmanager
def _opened(path: Path) -> Iterator[Pages]:
    """Goes by the content, not the name."""
    with path.open("rb") as file:
        if file.peek(4).startswith(_TIFF_SIGNATURES):
            from segeval.readers.tiff import open_pages
        else:
            from segeval.readers.bitmap import open_pages
        try:
            with open_pages(path, file) as pages:
                yield pages
        except _NOT_DAMAGE:
            raise
        except Exception as error:
            raise DamagedFile(path, f"it is truncated or corrupt ({str(error).strip()})") from None
