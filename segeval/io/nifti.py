"""NIfTI-1, NIfTI-2 and Analyze 7.5. The voxels are streamed."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segeval.core.grid import Floats, Grid, Index, check_shape, is_usable_affine, transform
from segeval.core.mask import Mask
from segeval.core.region import Array
from segeval.errors import InputError
from segeval.io.headers import agrees_with_spacing
from segeval.io.nifti_header import NIFTI2_BYTES, Header, parse_header
from segeval.io.source import DamagedFile, ReadRequest, Source, not_this_format
from segeval.io.stream import existing, open_stream
from segeval.io.values import Volume, decode
from segeval.notes import Note

_UNITS = {1: ("metres", 1000.0), 3: ("microns", 0.001)}
_MOST_HEADER_BYTES = 2**22  # in which to look for names
_CIFTI_INTENTS = range(3000, 3100)
_DISAGREEMENT_VOXELS = 0.1
_SPACING_ROUNDING = 0.01  # some writers round pixdim to two digits
_SOME_CORNERS = np.triu(np.ones((3, 4)), 1)
_Spacing = tuple[float, ...] | None  # as --spacing gives it
_LAST_GRID: dict[tuple[Header, _Spacing], tuple[Grid, list[Note]]] = {}


def probe(source: Source, request: ReadRequest) -> Grid:
    with _open_volume(source, request.spacing_mm) as volume:
        return volume.grid


def read(source: Source, request: ReadRequest) -> Mask:
    with _open_volume(source, request.spacing_mm) as volume:
        return decode(volume, request)


def value_names(path: Path) -> dict[str, str]:
    """From the label table that TotalSegmentator and Workbench keep in an extension. Empty if none can be read."""
    names = {}
    with suppress(InputError, OSError, SyntaxError), open_stream(path) as stream:  # bad XML is a SyntaxError
        start = stream.file.read(NIFTI2_BYTES)
        header = parse_header(start, path)
        if header.least_offset < header.vox_offset < _MOST_HEADER_BYTES:
            start += stream.file.read(max(int(header.vox_offset) - len(start), 0))
            for content in header.extensions(start[: int(header.vox_offset)]):
                if b"<LabelTable" in content:
                    from xml.etree import ElementTree

                    for label in ElementTree.fromstring(content.rstrip(b"\0")).iter("Label"):
                        names[label.get("Key", "")] = (label.text or "").strip()
    return {value: name for value, name in names.items() if name}


def data_files(header: Path) -> tuple[Path, ...]:
    stem = re.sub(r"\.hdr(\.gz)?$", "", header.name, flags=re.IGNORECASE)
    spellings = ((".img", ".IMG"), (".img.gz", ".IMG.GZ", ".IMG.gz"))
    found = (existing(tuple(header.with_name(stem + ending) for ending in endings)) for endings in spellings)
    return tuple(files[0] for files in found if files)


@contextmanager
def _open_volume(source: Source, spacing_mm: _Spacing) -> Iterator[Volume]:
    path = source.path
    with open_stream(path) as stream:
        header = parse_header(stream.file.read(NIFTI2_BYTES), path)
        offset, is_pair, is_single = header.vox_offset, source.format == "analyze", header.has_magic(b"+")
        if not (is_pair or is_single):
            raise not_this_format(path, "NIfTI")
        if not math.isfinite(offset) or (is_pair and offset < 0):
            raise DamagedFile(path, "its header does not say where the voxels begin")
        if is_pair:
            while stream.file.read(2**16):  # past any extensions, to the checksum
                pass
            chunks = partial(_image_chunks, path, int(offset))
        else:
            chunks = partial(stream.chunks, max(int(offset), header.least_offset))
        if not (is_single or header.has_magic(b"i")):
            # Analyze keeps other things in these bytes. The scale is where SPM put it, and where NIfTI has it.
            # Old writers count an axis of time, and leave it empty.
            dim = (*header.dim[:4], *(size or 1 for size in header.dim[4:]))
            header = header._replace(dim=dim, intent_code=0, xyzt_units=0, qform_code=0, sform_code=0)
        yield _describe(header, path, chunks, spacing_mm)


def _image_chunks(header: Path, offset: int, dtype: np.dtype[Any], count: int) -> Iterator[Array]:
    files = data_files(header)
    if not files:
        raise DamagedFile(header, "its .img file, which holds the voxels, is missing", "Keep the two files together")
    if len(files) > 1:
        raise InputError(header, f"both {files[0].name} and {files[1].name} are in its folder", "Keep one of them")
    with open_stream(files[0]) as stream:
        yield from stream.chunks(offset, dtype, count)


def _describe(
    header: Header, path: Path, chunks: Callable[[np.dtype[Any], int], Iterable[Array]], spacing_mm: _Spacing
) -> Volume:
    """The volume that a header describes. `chunks` reads a number of voxels of a type."""
    if header.intent_code in _CIFTI_INTENTS:
        raise InputError(path, "it is a CIFTI file, which holds no voxel grid", "Give a volume")
    rank, *sizes = header.dim
    if not 1 <= rank <= 7:
        raise DamagedFile(path, f"its header gives the impossible number of {rank} axes")
    sizes = sizes[:rank] + [1] * (4 - rank)
    check_shape(tuple(sizes[::-1]))
    shape, channels = tuple(sizes[:3]), math.prod(sizes[3:])
    if (dtype := header.dtype) is None:
        raise DamagedFile(path, f"its header gives the unknown voxel type {header.datatype}")
    grid, notes = _shared_grid(header, shape, rank, path, spacing_mm)
    slope, intercept = header.scaling
    if slope == 0 or not math.isfinite(slope):
        slope, intercept = 1.0, 0.0
    intercept = intercept if math.isfinite(intercept) else 0.0
    return Volume(str(path), grid, chunks(dtype, math.prod(sizes)), channels, slope, intercept, tuple(notes))


def _shared_grid(header: Header, shape: Index, rank: int, path: Path, spacing_mm: _Spacing) -> tuple[Grid, list[Note]]:
    """A prediction's geometry is mostly its reference's to the bit, and then is worked out once."""
    key = header._replace(datatype=0, vox_offset=0, scaling=(1, 0)), spacing_mm
    if (found := _LAST_GRID.get(key)) is None:
        found = _grid(header, shape, rank, path, spacing_mm)
        _LAST_GRID.clear()
        _LAST_GRID[key] = found
    return found


def _grid(header: Header, shape: Index, rank: int, path: Path, spacing_mm: _Spacing) -> tuple[Grid, list[Note]]:
    """From the sform, else the qform, else the spacing alone."""
    notes = []
    pixdim = np.abs(header.pixdim[1:])
    pixdim[rank:][~(pixdim[rank:] > 0)] = 1  # a 2D file need not give a thickness
    sform = header.sform() if header.sform_code > 0 else None
    if sform is not None and not is_usable_affine(sform):
        sform = None
        notes.append(Note("unusable_sform", "the sform is not invertible and was ignored"))
    qform = header.qform(pixdim) if header.qform_code > 0 else None
    if qform is not None and not is_usable_affine(qform):
        qform = None
    affine = qform if sform is None else sform
    if affine is None and not is_usable_affine(affine := np.diag([*pixdim, 1])):
        spacing = " x ".join(f"{step:g}" for step in pixdim)
        cause = f"its voxel spacing ({spacing}) is zero, out of range or not a number"
        raise InputError(path, cause, "Save it again with the scan's geometry")
    unit, mm_per_unit = _UNITS.get(header.xyzt_units & 7, ("", 1.0))
    other = None
    if sform is not None:
        steps = np.sqrt(np.square(sform[:3, :3]).sum(axis=0))
        if _spacings_differ(sform, steps[:rank], pixdim[:rank]):
            given = spacing_mm and tuple(step / mm_per_unit for step in spacing_mm)
            uses_pixdim = _is_pixdim_right(steps, pixdim, shape, given, path)
            if uses_pixdim:
                affine = sform * [*(pixdim / steps), 1] if qform is None else qform
            used = "pixdim" if uses_pixdim else "the sform"
            notes.append(Note("two_spacings", "sform and pixdim disagree: {used} was used", data={"used": used}))
        elif qform is not None:
            apart = np.abs(transform(sform - qform, np.array(shape)[:, None] * _SOME_CORNERS)).max()
            if apart > _DISAGREEMENT_VOXELS * steps.max():
                other = qform
                notes.append(Note("two_positions", "sform and qform disagree"))
    if unit:
        notes.append(Note("converted_units", "{unit} were converted to mm", data={"unit": unit}))
    to_mm = np.diag([mm_per_unit] * 3 + [1])
    grid = Grid.from_xyz(shape, to_mm @ affine, positioned=sform is not None or qform is not None)
    return grid if other is None else replace(grid, qform=Grid.from_xyz(shape, to_mm @ other).affine), notes


def _spacings_differ(sform: Floats, steps: Floats, pixdim: Floats) -> bool:
    """A pixdim of 0 says nothing. With a gantry tilt, it may be measured straight across the slices."""
    differs = (np.abs(steps - pixdim) > _SPACING_ROUNDING * steps) & (pixdim > 0)
    if not differs.any():
        return False
    across = 1 / np.linalg.norm(np.linalg.inv(sform[:3, :3]), axis=1)[: len(steps)]
    return bool((np.abs(across - pixdim) > _SPACING_ROUNDING * across)[differs].any())


def _is_pixdim_right(steps: Floats, pixdim: Floats, shape: Index, given: _Spacing, path: Path) -> bool:
    """Steps of 1 are a writer's default, so the other spacing is the true one. Otherwise --spacing must choose."""
    for is_pixdim, candidate in ((False, steps), (True, pixdim)):
        if given and agrees_with_spacing(candidate, shape, given):
            return is_pixdim
    if np.allclose(pixdim, 1):
        return False
    if np.allclose(steps, 1, atol=1e-4):
        return True
    by_sform, by_pixdim = (",".join(f"{step:.5g}" for step in spacing) for spacing in (steps, pixdim))
    raise InputError(
        path,
        f"its header gives two voxel sizes (the sform has {by_sform}; pixdim has {by_pixdim})",
        "Save it again with the scan's geometry, or choose the right size with --spacing X,Y,Z in mm",
    )
