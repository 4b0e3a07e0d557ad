"""NRRD, with its voxels attached or in other files. The header is a few lines of text; the voxels are streamed."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from segeval.errors import InputError
from segeval.masks.grid import LPS_TO_RAS, Grid
from segeval.masks.mask import Mask
from segeval.readers import slicer
from segeval.readers.damage import DamagedFile, not_this_format
from segeval.readers.source import ReadRequest, Source
from segeval.readers.storage import AT_THE_END, Encoding, Storage, existing
from segeval.readers.text_headers import (
    Fields,
    bare_grid,
    header_lines,
    mm_per_unit,
    named_files,
    placed_grid,
)
from segeval.readers.unplaced import unplaced_grid
from segeval.readers.values import Volume, decode

# Without the endings "_t" and " int", which the format also allows.
_TYPES = {
    name: code
    for code, names in {
        "i1": "signed char, int8",
        "u1": "uchar, unsigned char, uint8",
        "i2": "short, signed short, int16",
        "u2": "ushort, unsigned short, uint16",
        "i4": "int, signed, int32",
        "u4": "uint, unsigned, uint32",
        "i8": "longlong, long long, signed long long, int64",
        "u8": "ulonglong, unsigned long long, uint64",
        "f4": "float",
        "f8": "double",
    }.items()
    for name in names.split(", ")
}
_ENCODINGS: dict[str, Encoding] = {
    "raw": "raw",
    "gzip": "gzip",
    "gz": "gzip",
    "bzip2": "bzip2",
    "bz2": "bzip2",
    "ascii": "text",
    "text": "text",
    "txt": "text",
}
# A space that names no anatomy is LPS, as ITK writes and reads it.
_SIGNS_TO_RAS = {
    name: signs
    for signs, names in (
        ((1, 1, 1), ("right-anterior-superior", "ras", "rast")),
        ((-1, 1, 1), ("left-anterior-superior", "las", "last")),
        (LPS_TO_RAS, ("left-posterior-superior", "lps", "lpst", "scanner-xyz", "3d-right-handed", "3d-left-handed")),
        (LPS_TO_RAS, ("", "right-up", "right-down")),
    )
    for name in names
}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_LINE = re.compile(r"(.+?)(:=|: |:$)(.*)")


@dataclass(frozen=True)
class _Header:
    fields: Fields
    keys: Fields  # the writer's own "key:=value" lines
    files: tuple[Path, ...]
    start: int


def data_files(header: Path) -> tuple[Path, ...]:
    try:
        return existing(_read_header(header).files)
    except (InputError, OSError):
        return ()


def probe(source: Source, request: ReadRequest) -> Grid | None:
    header = _read_header(source.path)
    grid = _volume(header, request).grid
    return slicer.segmentation_grid(grid, header.keys) if slicer.is_segmentation(header.keys) else grid


def read(source: Source, request: ReadRequest) -> Mask:
    header = _read_header(source.path)
    volume = _volume(header, request)
    if slicer.is_segmentation(header.keys):
        return slicer.read_segments(volume, header.keys, request)
    return decode(volume, request)


def _read_header(path: Path) -> _Header:
    fields, keys = Fields(path, {}), Fields(path, {})
    with path.open("rb") as file:
        lines = header_lines(file, path)
        if not file.peek(7).startswith(b"NRRD000"):
            raise not_this_format(path, "NRRD")
        next(lines)
        files: tuple[Path, ...] = ()
        for number, line in enumerate(lines, 2):
            if not line:
                return _Header(fields, keys, files or (path,), 0 if files else file.tell())
            if line.startswith("#"):
                continue
            if not (parts := _LINE.match(line)):
                raise DamagedFile(path, f"line {number} of its NRRD header is no field: it is cut short or damaged")
            name, value = Fields.key(parts[1]), parts[3].strip()
            (keys if parts[2] == ":=" else fields).values[name] = value
            if name == "datafile" and parts[2] != ":=":
                files = named_files(path, value, lines)
    if not files:
        raise DamagedFile(path, "it is truncated: its header has no end, and names no data file")
    return _Header(fields, keys, files, 0)


def _volume(header: _Header, request: ReadRequest) -> Volume:
    """Nothing is read until the chunks are taken."""
    fields = header.fields
    sizes = fields.sizes("sizes", "dimension")
    spatial = _spatial_axes(fields, len(sizes))
    before, after = math.prod(sizes[: spatial[0]]), math.prod(sizes[spatial[-1] + 1 :])
    voxels, channels = math.prod(sizes[axis] for axis in spatial), before * after
    if min(before, after) > 1 or voxels * channels != math.prod(sizes):
        cause = "it has an axis that is not spatial among the others, or several such axes"
        raise InputError(fields.path, cause, "Save one 3D label map for each case")
    grid, notes = _grid(header, sizes, spatial, request)
    chunks = _storage(header).channels(voxels, channels, interleaved=before > 1)
    return Volume(str(fields.path), grid, chunks, channels, notes=notes)


def _directions(fields: Fields) -> list[str]:
    return re.findall(r"none|\([^()]*\)", fields.get("space directions").lower())


def _spatial_axes(fields: Fields, rank: int) -> list[int]:
    """At most three. Any others count channels."""
    if fields.get("space directions"):
        name, is_spatial = "space directions", [direction != "none" for direction in _directions(fields)]
    else:
        kinds = fields.get("kinds", "domain " * rank).lower().split()
        name, is_spatial = "kinds", [kind in _SPATIAL_KINDS for kind in kinds]
    if len(is_spatial) != rank or not any(is_spatial):
        raise fields.invalid(name)
    return [axis for axis in range(rank) if is_spatial[axis]][:3]


def _grid(header: _Header, sizes: list[int], spatial: list[int], request: ReadRequest) -> tuple[Grid, tuple[str, ...]]:
    fields, shape = header.fields, [sizes[axis] for axis in spatial]
    if not fields.get("space directions"):
        spacings = fields.numbers("spacings", len(sizes))[spatial] if fields.get("spacings") else np.array([np.nan])
        if np.isnan(spacings).all():
            return bare_grid(shape, request.spacing_mm, fields.path)
        units = [unit for axis, unit in enumerate(_quoted(fields.get("units"))) if axis in spatial]
        factors, notes = mm_per_unit(units, fields.path)
        return unplaced_grid(shape, (np.abs(spacings) * factors[: len(shape)]).tolist(), fields.path), notes
    vectors = [direction for direction in _directions(fields) if direction != "none"]
    space_rank = vectors[0].count(",") + 1
    steps = fields.numbers("space directions", len(vectors) * space_rank).reshape(-1, space_rank)[: len(shape)]
    origin = fields.numbers("space origin", space_rank) if fields.get("space origin") else np.zeros(space_rank)
    if space_rank < len(shape):
        raise fields.invalid("space directions")
    signs = _SIGNS_TO_RAS.get(fields.get("space").lower().replace("_", "-").removesuffix("-time"))
    if signs is None:
        raise fields.invalid("space")
    if len(shape) == 3 and (corner := slicer.early_form_corner(header.keys)):
        origin = origin + corner @ steps
        signs = signs if fields.get("space") else (1, 1, 1)  # Slicer wrote its own coordinates, which are RAS
    factors, notes = mm_per_unit(_quoted(fields.get("space units")), fields.path)
    return placed_grid(shape, steps, origin, factors * signs), notes


def _quoted(text: str) -> list[str]:
    return re.findall(r'"([^"]*)"', text) or text.split()


def _storage(header: _Header) -> Storage:
    fields = header.fields
    if (encoding := _ENCODINGS.get(fields.get("encoding").lower())) is None:
        cause = f"its encoding {fields.get('encoding')[:40]!r} is not raw, gzip, bzip2 or ascii"
        raise InputError(fields.path, cause, "Save it again with one of those")
    return Storage(
        fields.path,
        header.files,
        encoding,
        _dtype(fields, encoding),
        header.start,
        fields.integer("line skip", 0),
        fields.integer("byte skip", 0, least=AT_THE_END),
    )


def _dtype(fields: Fields, encoding: Encoding) -> np.dtype[Any]:
    if (code := _TYPES.get(fields.get("type").lower().removesuffix("_t").removesuffix(" int"))) is None:
        raise fields.invalid("type")
    order = {"little": "<", "big": ">"}.get(fields.get("endian").lower())
    if order is None and code[1] != "1" and encoding != "text":
        raise fields.invalid("endian")
    return np.dtype((order or "=") + code)
