"""The rarer volume formats, through SimpleITK: VTK, GIPL, MRC, MINC, ITK's HDF5 and Bio-Rad PIC."""

import gzip
import locale
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from segeval.core.grid import LPS_TO_RAS, Grid, check_shape
from segeval.core.mask import Mask
from segeval.errors import InputError
from segeval.io.chunks import chunks_of
from segeval.io.headers import placed_grid, unplaced_grid
from segeval.io.source import DamagedFile, ReadRequest, Source, Undecided
from segeval.io.stream import captured_stderr, decompressing
from segeval.io.value_checks import GradedValues
from segeval.io.values import Volume, decode

_WITHOUT_DIRECTION = ("VTKImageIO", "GiplImageIO", "MRCImageIO")
_GIPL_HEADER_BYTES = 256
_MRC_HEADER_BYTES = 1024
_VTK_HEADER = re.compile(rb".*?\n(ASCII|BINARY)\s.*?\n(?:LOOKUP_TABLE|COLOR_SCALARS|VECTORS)[^\n]*\n", re.DOTALL | re.I)
_TOLERANCE_MM = 1e-3
_AS_NIFTI = "Save the mask as NIfTI or NRRD, with the scan's geometry"


def probe(source: Source, request: ReadRequest) -> Grid | None:
    reader = _header(source.path)
    if reader.GetImageIO() == "MRCImageIO" and not request.spacing_mm:
        return None  # its unit is unknown
    return _grid(reader, source.path, request)


def read(source: Source, request: ReadRequest) -> Mask:
    path = source.path
    reader = _header(path)
    grid = _grid(reader, path, request)
    _check_length(reader, path, grid.box.size * reader.GetNumberOfComponents())
    grid = _oriented(grid, reader.GetImageIO(), path, request)
    with _quietly(DamagedFile(path, "it is truncated or corrupt")):
        image = reader.Execute()
    voxels = sitk.GetArrayViewFromImage(image).reshape(-1, reader.GetNumberOfComponents()).T
    channels = voxels.size // grid.box.size
    return decode(Volume(str(path), grid, chunks_of(np.array(voxels, order="C")), channels), request)


@contextmanager
def _quietly(error: InputError) -> Iterator[None]:
    """ITK and HDF5 print pages about a file that they cannot read. ITK's VTK reader sets the locale to "C"."""
    callers_locale = locale.setlocale(locale.LC_ALL)
    try:
        with captured_stderr():
            yield
    except RuntimeError:
        raise error from None
    finally:
        locale.setlocale(locale.LC_ALL, callers_locale)


def _header(path: Path) -> Any:
    path.stat()  # a broken link gets the usual error
    cause = "it holds no image that ITK can read: it is truncated, a mesh, or plain arrays without geometry"
    reader = sitk.ImageFileReader()
    with _quietly(GradedValues(path, cause, _AS_NIFTI)):
        reader.SetImageIO(reader.GetImageIOFromFileName(str(path)))
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
    check_shape((*reader.GetSize()[::-1], reader.GetNumberOfComponents()))
    return reader


def _grid(reader: Any, path: Path, request: ReadRequest) -> Grid:
    sizes, rank = reader.GetSize()[:3], reader.GetDimension()
    # Bio-Rad PIC stores one spacing for all axes, and MRC no unit.
    if reader.GetImageIO() == "BioRadImageIO" or (reader.GetImageIO() == "MRCImageIO" and request.spacing_mm):
        return unplaced_grid(sizes, request.spacing_mm, path)
    steps = (np.reshape(reader.GetDirection(), (rank, rank)) * reader.GetSpacing()).T
    return placed_grid(sizes, steps[:3], np.array(reader.GetOrigin()), np.array(LPS_TO_RAS, float))


def _oriented(grid: Grid, image_io: str, path: Path, request: ReadRequest) -> Grid:
    """Where the format leaves the directions of the axes open, the other mask must settle them."""
    if image_io not in (*_WITHOUT_DIRECTION, "MINCImageIO") or not grid.positioned:
        return grid
    other = request.other_grid()
    if image_io == "MRCImageIO" and not (other and other.positioned and _is_same_lattice(grid, other, image_io)):
        cause = "an MRC file's lengths are in angstroms, but ITK writes mm, and the other mask does not show which"
        raise Undecided(path, cause, f"{_AS_NIFTI}, or give the voxel size in mm with --spacing X,Y,Z")
    if other is None or not other.positioned:
        return grid
    if _is_same_lattice(grid, other, image_io):
        return other
    has_same_axes = _is_near(grid.axes_mm / grid.spacing_mm, other.axes_mm / other.spacing_mm)
    if image_io in _WITHOUT_DIRECTION and (has_same_axes or _is_near(_centre(grid), _centre(other))):
        return grid
    cause = "its format does not fix the directions of its axes, and it is not on the other mask's grid"
    raise GradedValues(path, cause, _AS_NIFTI)


def _is_same_lattice(grid: Grid, other: Grid, image_io: str) -> bool:
    """Whether this is what the format keeps of the other grid."""
    if grid.shape != other.shape:
        return False
    if image_io == "MINCImageIO":  # its coordinates are RAS, but ITK may store LPS in their place
        return any(_is_near(np.diag([*signs, 1]) @ grid.affine, other.affine) for signs in ((1, 1, 1), LPS_TO_RAS))
    return _is_near(grid.spacing_mm, other.spacing_mm) and _is_near(grid.affine[:, 3], other.affine[:, 3])


def _centre(grid: Grid) -> Any:
    return grid.affine @ [*((size - 1) / 2 for size in grid.shape), 1]


def _is_near(first_mm: Any, second_mm: Any) -> bool:
    return bool(np.allclose(first_mm, second_mm, atol=_TOLERANCE_MM))


def _check_length(reader: Any, path: Path, value_count: int) -> None:
    """ITK reads these formats past the end of a cut file."""
    if reader.GetImageIO() not in _WITHOUT_DIRECTION:
        return
    stored = path.read_bytes()
    if path.name.lower().endswith(".gz"):
        with decompressing(path):
            stored = gzip.decompress(stored)
    value_bytes, start = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent(), _GIPL_HEADER_BYTES
    is_text = False
    if reader.GetImageIO() == "MRCImageIO":  # the length of an extended header, in either byte order
        start = _MRC_HEADER_BYTES + min(int.from_bytes(stored[92:96], "little"), int.from_bytes(stored[92:96], "big"))
    elif reader.GetImageIO() == "VTKImageIO":
        if not (header := _VTK_HEADER.match(stored[:4096])):
            raise DamagedFile(path, "it is truncated, or its voxels are not stored as VTK scalars", _AS_NIFTI)
        start, is_text = header.end(), header[1].upper() == b"ASCII"
    if (len(stored[start:].split()) if is_text else (len(stored) - start) // value_bytes) < value_count:
        raise DamagedFile(path, "it is truncated: the voxels end before the header says they do")
