"""NIfTI-1 and NIfTI-2: nibabel parses the header, and the voxels are streamed."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header

from segeval.errors import InputError
from segeval.masks.box import Index
from segeval.masks.grid import Floats, Grid, check_shape, is_usable_affine, transform
from segeval.masks.mask import Mask
from segeval.masks.runs import Array
from segeval.readers.damage import DamagedFile, not_this_format
from segeval.readers.source import ReadRequest, Source
from segeval.readers.stream import open_stream
from segeval.readers.values import Volume, decode

_UNITS = {1: ("metres", 1000.0), 3: ("microns", 0.001)}
_CIFTI_INTENTS = range(3000, 3100)
_DISAGREEMENT_VOXELS = 0.1
_GEOMETRY_FIELDS = (
    *("pixdim", "xyzt_units", "sform_code", "srow_x", "srow_y", "srow_z", "qform_code"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)
_SOME_CORNERS = np.triu(np.ones((3, 4)), 1)
_LAST_GRID: dict[object, tuple[Grid, list[str]]] = {}


def probe(source: Source, request: ReadRequest) -> Grid:
    with _open_volume(source.path) as volume:
        return volume.grid


def read(source: Source, request: ReadRequest) -> Mask:
    with _open_volume(source.path) as volume:
        return decode(volume, request)


@contextmanager
def _open_volume(path: Path) -> Iterator[Volume]:
    with open_stream(path) as stream:
        header = parse_header(stream.file.read(Nifti2Header.sizeof_hdr), path)
        if header["magic"].item() != header.single_magic:
            raise not_this_format(path, "NIfTI")
        offset = float(header["vox_offset"])
        if not math.isfinite(offset):
            raise DamagedFile(path, "its header does not say where the voxels begin")
        first_byte = max(int(offset), header.single_vox_offset)
        yield describe(header, path, lambda dtype, count: stream.chunks(first_byte, dtype, count))


def parse_header(block: bytes, path: Path) -> Any:
    """The header as stored, with none of nibabel's silent repairs."""
    for kind in (Nifti1Header, Nifti2Header):
        for symbol, order in (("<", "little"), (">", "big")):
            size = kind.sizeof_hdr
            if len(block) >= size and block[:4] == size.to_bytes(4, order):
                return kind(block[:size], endianness=symbol, check=False)
    raise not_this_format(path, "NIfTI")


def describe(header: Any, path: Path, chunks: Callable[[np.dtype[Any], int], Iterable[Array]]) -> Volume:
    """The volume that a header describes. `chunks` reads a number of voxels of a type."""
    if int(header["intent_code"]) in _CIFTI_INTENTS:
        raise InputError(path, "it is a CIFTI file, which holds no voxel grid", "Give a volume")
    rank, *sizes = header["dim"].tolist()
    if not 1 <= rank <= 7:
        raise DamagedFile(path, f"its header gives the impossible number of {rank} axes")
    sizes = sizes[:rank] + [1] * (4 - rank)
    check_shape(tuple(sizes[::-1]))
    shape, channels = tuple(sizes[:3]), math.prod(sizes[3:])
    try:
        dtype = header.get_data_dtype()
    except KeyError:
        dtype = None
    if dtype is None or not dtype.itemsize:
        raise DamagedFile(path, f"its header gives the unknown voxel type {int(header['datatype'])}")
    grid, notes = _shared_grid(header, shape, rank, path)
    slope, intercept = float(header["scl_slope"]), float(header["scl_inter"])
    if slope == 0 or not math.isfinite(slope):
        slope, intercept = 1.0, 0.0
    intercept = intercept if math.isfinite(intercept) else 0.0
    return Volume(str(path), grid, chunks(dtype, math.prod(sizes)), channels, slope, intercept, tuple(notes))


def _shared_grid(header: Any, shape: Index, rank: int, path: Path) -> tuple[Grid, list[str]]:
    """A prediction's geometry is mostly its reference's to the byte, and then is worked out once."""
    fields = header.structarr
    key = (shape, rank, header.endianness, *(fields[name].tobytes() for name in _GEOMETRY_FIELDS))
    if (found := _LAST_GRID.get(key)) is None:
        found = _grid(header, shape, rank, path)
        _LAST_GRID.clear()
        _LAST_GRID[key] = found
    return found


def _grid(header: Any, shape: Index, rank: int, path: Path) -> tuple[Grid, list[str]]:
    """From the sform, else the qform, else the spacing alone."""
    notes = []
    pixdim = np.abs(header["pixdim"][1:4].astype(np.float64))
    pixdim[rank:][~(pixdim[rank:] > 0)] = 1  # a 2D file need not give a thickness
    sform = header.get_sform() if header["sform_code"] > 0 else None
    if sform is not None and not is_usable_affine(sform):
        sform = None
        notes.append("the sform is not invertible and was passed over")
    qform = _qform(header, pixdim) if header["qform_code"] > 0 else None
    affine = next((form for form in (sform, qform) if form is not None), np.diag([*pixdim, 1]))
    if not is_usable_affine(affine):
        spacing = " x ".join(f"{step:g}" for step in pixdim)
        cause = f"its voxel spacing ({spacing}) is zero, absurd or not a number"
        raise InputError(path, cause, "Save it again with the scan's geometry")
    if sform is not None:
        steps = np.sqrt(np.square(sform[:3, :3]).sum(axis=0))
        if not (np.abs(steps - pixdim) <= 0.001 * steps).all():
            notes.append("sform and pixdim disagree: the sform was used")
        elif qform is not None:
            apart_mm = np.abs(transform(sform - qform, np.array(shape)[:, None] * _SOME_CORNERS)).max()
            if apart_mm > _DISAGREEMENT_VOXELS * steps.max():
                notes.append("sform and qform disagree: the sform was used")
    if unit := _UNITS.get(int(header["xyzt_units"]) & 7):
        affine = np.diag([unit[1]] * 3 + [1]) @ affine
        notes.append(f"{unit[0]} were converted to mm")
    return Grid.from_xyz(shape, affine, positioned=sform is not None or qform is not None), notes


def _qform(header: Any, pixdim: Floats) -> Floats | None:
    header["pixdim"][:4] = (-1 if header["pixdim"][0] < 0 else 1, *pixdim)
    try:
        affine: Floats = header.get_qform()
    except ValueError:  # the quaternion is no rotation
        return None
    return affine if is_usable_affine(affine) else None
