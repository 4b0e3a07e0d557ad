"""MetaImage: .mha, and .mhd with its data file. The header is a few lines of text; the voxels are streamed."""

import math
import re
from pathlib import Path

import numpy as np

from segeval.core.grid import LPS_TO_RAS, Grid, check_shape
from segeval.core.mask import Mask
from segeval.errors import InputError
from segeval.io.headers import Fields, bare_grid, header_lines, mm_per_unit, named_files, placed_grid, unplaced_grid
from segeval.io.source import DamagedFile, ReadRequest, Source, not_this_format
from segeval.io.stream import AT_THE_END, Encoding, Storage, existing
from segeval.io.values import Volume, decode
from segeval.notes import Note

_TYPES = {
    "CHAR": "i1",
    "UCHAR": "u1",
    "SHORT": "i2",
    "USHORT": "u2",
    "INT": "i4",
    "UINT": "u4",
    "LONG": "i4",
    "ULONG": "u4",
    "LONG_LONG": "i8",
    "ULONG_LONG": "u8",
    "FLOAT": "f4",
    "DOUBLE": "f8",
}
# Where several names mean one field, the first that a header has counts.
_SPACING = ("ElementSpacing", "ElementSize")
_ORIGIN = ("Origin", "Offset", "Position")
_AXES = ("TransformMatrix", "Rotation", "Orientation")
_LINE = re.compile(r"\s*([^=:]+?)\s*[=:](.*)")


def data_files(header: Path) -> tuple[Path, ...]:
    try:
        return existing(_read_header(header)[1])
    except (InputError, OSError):
        return ()


def probe(source: Source, request: ReadRequest) -> Grid:
    return _volume(source.path, request).grid


def read(source: Source, request: ReadRequest) -> Mask:
    return decode(_volume(source.path, request), request)


def _read_header(path: Path) -> tuple[Fields, tuple[Path, ...], int]:
    """The fields, the files that hold the voxels, and the byte at which those begin."""
    entries: dict[str, str] = {}
    with path.open("rb") as file:
        lines = header_lines(file, path)
        for parts in filter(None, map(_LINE.match, lines)):
            name, value = parts[1].lstrip("\ufeff"), parts[2].strip()
            entries[name] = value
            if Fields.key(name) == "elementdatafile":  # always the last field
                fields = _fields(path, entries)
                if value.upper() == "LOCAL":
                    return fields, (path,), file.tell()
                return fields, named_files(path, value, lines), 0
    fields = _fields(path, entries)
    raise fields.invalid("ElementDataFile") if fields.get("NDims") else not_this_format(path, "MetaImage")


def _fields(path: Path, entries: dict[str, str]) -> Fields:
    """Writers add keys of their own, such as "origin". These never replace a field in the format's own spelling."""
    values = {Fields.key(name): entries[name] for name in sorted(entries, key=_is_camel_case)}
    for synonyms in (_SPACING, _ORIGIN, _AXES):
        if entries.keys() & synonyms:
            values |= {Fields.key(name): entries.get(name, "") for name in synonyms}
    return Fields(path, values)


def _is_camel_case(name: str) -> bool:
    return name[:1].isupper() and not name.isupper() and " " not in name


def _volume(path: Path, request: ReadRequest) -> Volume:
    """Nothing is read until the chunks are taken."""
    fields, files, start = _read_header(path)
    sizes = fields.sizes("DimSize", "NDims")
    components, volumes = fields.integer("ElementNumberOfChannels", 1, least=1), math.prod(sizes[3:])
    check_shape((*sizes[::-1], components))
    if min(components, volumes) > 1:
        raise InputError(path, "it has both channels and a fourth axis", "Save one 3D label map for each case")
    grid, notes = _grid(fields, sizes, request)
    channels = components * volumes
    chunks = _storage(fields, files, start).channels(grid.box.size, channels, interleaved=components > 1)
    return Volume(str(path), grid, chunks, channels, notes=notes)


def _given(fields: Fields, *synonyms: str) -> str | None:
    return next((name for name in synonyms if fields.get(name)), None)


def _grid(fields: Fields, sizes: list[int], request: ReadRequest) -> tuple[Grid, tuple[Note, ...]]:
    rank, shape = len(sizes), sizes[:3]
    spacing_name = _given(fields, *_SPACING)
    origin_name = _given(fields, *_ORIGIN)
    axes_name = _given(fields, *_AXES)
    if not (spacing_name or origin_name or axes_name):
        return bare_grid(shape, request.spacing_mm, fields.path)
    factors, notes = mm_per_unit([fields.get("DistanceUnits")] * 3, fields.path)
    spacing = fields.numbers(spacing_name, rank) if spacing_name else np.ones(rank)
    if not spacing_name:
        notes += (Note("default_spacing", "its header gives a position but no spacing, which in MetaImage means 1"),)
    if not (origin_name or axes_name):
        return unplaced_grid(shape, (np.abs(spacing[:3]) * factors[0]).tolist(), fields.path), notes
    origin = fields.numbers(origin_name, rank) if origin_name else np.zeros(rank)
    axes = fields.numbers(axes_name, rank * rank).reshape(rank, rank) if axes_name else np.eye(rank)
    return placed_grid(shape, (axes * spacing[:, None])[:3], origin, factors * LPS_TO_RAS), notes


def _is_set(fields: Fields, name: str | None) -> bool:
    value = fields.get(name or "", "false").lower()
    if value not in ("true", "t", "1", "false", "f", "0"):
        raise fields.invalid(name or "")
    return value in ("true", "t", "1")


def _storage(fields: Fields, files: tuple[Path, ...], start: int) -> Storage:
    code = _TYPES.get(fields.get("ElementType").upper().removeprefix("MET_").removesuffix("_ARRAY"))
    if code is None:
        raise fields.invalid("ElementType")
    is_big_endian = _is_set(fields, _given(fields, "BinaryDataByteOrderMSB", "ElementByteOrderMSB"))
    encoding: Encoding = "zlib" if _is_set(fields, "CompressedData") else "raw"
    if fields.get("BinaryData") and not _is_set(fields, "BinaryData"):
        encoding = "text"
    dtype = np.dtype((">" if is_big_endian else "<") + code)
    header_bytes = fields.integer("HeaderSize", 0, least=AT_THE_END)
    if header_bytes == AT_THE_END:
        return Storage(fields.path, files, encoding, dtype, start, skipped_bytes=AT_THE_END)
    if 0 < header_bytes < start:
        raise DamagedFile(fields.path, "its HeaderSize puts the voxels inside the header")
    return Storage(fields.path, files, encoding, dtype, header_bytes or start)
