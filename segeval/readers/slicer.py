"""3D Slicer's segmentations: NRRD files whose keys name segments, which lie in one or more layers."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from segeval.errors import InputError, listing
from segeval.masks.alignment import TOLERANCE_VOXELS
from segeval.masks.grid import Grid, transform
from segeval.masks.mask import Mask
from segeval.masks.region import EMPTY, Region
from segeval.masks.runs import Array
from segeval.readers.damage import DamagedFile
from segeval.readers.source import ReadRequest
from segeval.readers.text_headers import Fields
from segeval.readers.values import Volume, decode

_SEGMENT_KEY = re.compile(r"segment([0-9]{1,9})_(?:id|name)")
_SOURCE_GEOMETRY = re.compile(r"Reference image geometry\|((?:[-+.e0-9]+;){21}[-0-9]+)")


def is_segmentation(keys: Fields) -> bool:
    return any(_SEGMENT_KEY.fullmatch(key) or key.startswith("segmentation_") for key in keys.values)


def early_form_corner(keys: Fields) -> list[int] | None:
    """The first voxel's indices in the early forms, whose origin is that of the uncropped image."""
    if keys.get("Segmentation_ReferenceImageExtentOffset") or not keys.get("Segmentation_Extent"):
        return None
    return keys.integers("Segmentation_Extent", 6)[::2]


def segmentation_grid(stored: Grid, keys: Fields) -> Grid | None:
    """None for a single voxel, which is how Slicer saves a segmentation that holds nothing."""
    if stored.box.size == 1:
        return None
    return _whole_image(stored, keys) or replace(stored, is_crop=True)


def read_segments(volume: Volume, keys: Fields, request: ReadRequest) -> Mask:
    representation = keys.get("Segmentation_SourceRepresentation") or keys.get("Segmentation_MasterRepresentation")
    if "fractional" in representation.lower():
        raise InputError(volume.origin, "it is a fractional labelmap", "Save it from Slicer as a binary labelmap")
    layers = [
        decode(replace(volume, chunks=chunks, channels=1), replace(request, threshold=None)).structures
        for chunks in _by_layer(volume)
    ]
    parts, unnamed = _segments(layers, keys)
    notes = volume.notes
    if unnamed:
        notes += (f"values that belong to no segment are labels of their own: {listing(unnamed)}",)
    structures = {name: Region.union(regions) for name, regions in parts.items()}
    crop = replace(volume.grid, is_crop=True)
    grid = segmentation_grid(volume.grid, keys)
    if grid is None:
        grid = crop if any(structures.values()) else request.other_grid() or crop
    elif not grid.is_crop:
        corner = tuple(int(index) for index in _to_indices(crop, grid)[:3, 3].round())
        structures = {name: region.shifted(corner) for name, region in structures.items()}
    return Mask(volume.origin, grid, structures, notes=notes)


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
