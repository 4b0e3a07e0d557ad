"""NRRD, with 3D Slicer's segmentations: files whose keys name segments, which lie in one or more layers."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from segeval.core.alignment import TOLERANCE_VOXELS
from segeval.core.grid import LPS_TO_RAS, Grid, transform
from segeval.core.mask import Mask
from segeval.core.region import EMPTY, Array, Region
from segeval.errors import InputError, format_list
from segeval.io.headers import Fields, bare_grid, header_lines, mm_per_unit, named_files, placed_grid, unplaced_grid
from segeval.io.source import DamagedFile, ReadRequest, Source, not_this_format
from segeval.io.stream import AT_THE_END, Encoding, Storage, existing
from segeval.io.values import Volume, decode
from segeval.notes import Note

_SEGMENT_KEY = re.compile(r"segment([0-9]{1,9})_(?:id|name)")
_SOURCE_GEOMETRY = re.compile(r"Reference image geometry\|((?:[-+.e0-9]+;){21}[-0-9]+)")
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
    return _segmentation_grid(grid, header.keys) if _is_segmentation(header.keys) else grid


def read(source: Source, request: ReadRequest) -> Mask:
    header = _read_header(source.path)
    volume = _volume(header, request)
    if _is_segmentation(header.keys):
        return _read_segments(volume, header.keys, request)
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
                raise DamagedFile(
                    path, f"line {number} of its NRRD header is not a valid field: it is truncated or damaged"
                )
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


def _grid(header: _Header, sizes: list[int], spatial: list[int], request: ReadRequest) -> tuple[Grid, tuple[Note, ...]]:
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
    if len(shape) == 3 and (corner := _early_form_corner(header.keys)):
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


def _is_segmentation(keys: Fields) -> bool:
    return any(_SEGMENT_KEY.fullmatch(key) or key.startswith("segmentation_") for key in keys.values)


def _early_form_corner(keys: Fields) -> list[int] | None:
    """The first voxel's indices in the early forms, whose origin is that of the uncropped image."""
    if keys.get("Segmentation_ReferenceImageExtentOffset") or not keys.get("Segmentation_Extent"):
        return None
    return keys.integers("Segmentation_Extent", 6)[::2]


def _segmentation_grid(stored: Grid, keys: Fields) -> Grid | None:
    """None for a single voxel, which is how Slicer saves a segmentation that holds nothing."""
    if stored.box.size == 1:
        return None
    return _whole_image(stored, keys) or replace(stored, is_crop=True)


def _read_segments(volume: Volume, keys: Fields, request: ReadRequest) -> Mask:
    representation = keys.get("Segmentation_SourceRepresentation") or keys.get("Segmentation_MasterRepresentation")
    if "fractional" in representation.lower():
        raise InputError(volume.source_name, "it is a fractional labelmap", "Save it from Slicer as a binary labelmap")
    layers = [
        decode(replace(volume, chunks=chunks, channels=1), replace(request, threshold=None)).structures
        for chunks in _by_layer(volume)
    ]
    parts, unnamed = _segments(layers, keys)
    notes = volume.notes
    if unnamed:
        notes += (
            Note(
                "values_without_segment",
                "values that belong to no segment are labels of their own: {values}",
                data={"values": format_list(unnamed)},
            ),
        )
    structures = {name: Region.union(regions) for name, regions in parts.items()}
    crop = replace(volume.grid, is_crop=True)
    grid = _segmentation_grid(volume.grid, keys)
    if grid is None:
        grid = crop if any(structures.values()) else request.other_grid() or crop
    elif not grid.is_crop:
        corner = tuple(int(index) for index in _to_indices(crop, grid)[:3, 3].round())
        structures = {name: region.shifted(corner) for name, region in structures.items()}
    return Mask(volume.source_name, grid, structures, notes=notes)


def _segments(layers: list[dict[str, Region]], keys: Fields) -> tuple[dict[str, list[Region]], list[str]]:
    """The parts of each name, and the values that no segment claims. Segments that share a name are one."""
    parts: dict[str, list[Region]] = defaultdict(list)
    unclaimed = {(number, value): region for number, layer in enumerate(layers) for value, region in layer.items()}
    for number in sorted({int(match[1]) for match in map(_SEGMENT_KEY.fullmatch, keys.values) if match}):
        prefix = f"Segment{number}_"
        name = keys.get(prefix + "Name") or keys.get(prefix + "ID") or prefix[:-1]
        # Before layers were shared, each segment had its own, and any value in it counted.
        has_value = bool(keys.get(prefix + "LabelValue"))
        layer = keys.integer(prefix + "Layer", 0 if has_value else number)
        if layer >= len(layers) and any(layers):
            raise DamagedFile(keys.path, f"its segment {name} lies in layer {layer}, which the file does not have")
        held = layers[layer] if layer < len(layers) else {}
        values = [str(keys.integers(prefix + "LabelValue", 1)[0])] if has_value else list(held)
        parts[name] += [held.get(value, EMPTY) for value in values]
        for value in values:
            unclaimed.pop((layer, value), None)
    for (_, value), region in unclaimed.items():
        parts[value].append(region)
    return parts, list(dict.fromkeys(value for _, value in unclaimed))


def _by_layer(volume: Volume) -> Iterator[Iterator[Array]]:
    """Each layer's chunks. They must be taken in order."""
    chunks, rest = iter(volume.chunks), np.empty(0)

    def layer() -> Iterator[Array]:
        nonlocal rest
        wanted = volume.grid.box.size
        while wanted:
            chunk = rest if len(rest) else next(chunks)
            piece, rest = chunk[:wanted], chunk[wanted:]
            wanted -= len(piece)
            yield piece

    for _ in range(volume.channels):
        yield layer()
    next(chunks, None)  # on to the checksum


def _whole_image(stored: Grid, keys: Fields) -> Grid | None:
    """The grid of the image that was segmented, if the file stores all of it or it is 2D."""
    if not (geometry := _SOURCE_GEOMETRY.search(keys.get("Segmentation_ConversionParameters"))):
        return None
    try:
        numbers = np.array(geometry[1].split(";"), np.float64)
        affine, low, high = numbers[:16].reshape(4, 4), numbers[16::2], numbers[17::2]
        affine[:3, 3:] = transform(affine, low[:, None])
        image = Grid.from_xyz(tuple(map(int, high - low + 1)), affine)
        to_image = _to_indices(stored, image)
    except (ValueError, OverflowError):
        return None
    corners = transform(to_image, stored.box.corners()) - stored.box.corners()
    corner = to_image[:3, 3].round()
    if not np.abs(corners - corner[:, None]).max() <= TOLERANCE_VOXELS:
        return None
    if image.shape == stored.shape and not corner.any():
        return stored
    is_inside = (corner >= 0).all() and (corner + stored.shape <= image.shape).all()
    return image if is_inside and image.flat_axis is not None else None


def _to_indices(source: Grid, target: Grid) -> Array:
    return np.linalg.inv(target.affine) @ source.affine


# Without the endings "_t" and " int", which the format also allows.
