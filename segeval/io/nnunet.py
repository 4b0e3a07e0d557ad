"""A mask with the probabilities that nnU-Net saved beside it. The .pkl file is never opened."""

import json
import math
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from segeval.core.grid import Grid
from segeval.core.mask import PROBABILITY_SLACK, Mask, ProbabilityMap
from segeval.core.region import EMPTY, Array, Runs, regions_by_value, valued_runs
from segeval.errors import InputError, pluralize
from segeval.io.formats import probe_grid, read_mask, sources_among
from segeval.io.source import DamagedFile, ReadRequest, Source, Undecided
from segeval.io.stream import MAX_DEFLATE_RATIO
from segeval.labels.names import is_number

MAX_BYTES = 2**34  # of the decompressed probabilities, which are held in memory
_MEMBER = "probabilities.npy"
_AGAIN = "If the mask or the .npz file was changed, predict again with nnU-Net v2"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, SyntaxError, TokenError, TypeError)


class Channels(NamedTuple):
    """A softmax has a channel for each value. A model of regions has one for each region, and none for 0."""

    number: int | None = None  # None without a dataset.json
    regions: tuple[frozenset[str], ...] = ()
    region_values: tuple[int, ...] = ()  # the value that each region writes, over those before it


def probe(source: Source, request: ReadRequest) -> Grid | None:
    return probe_grid(_mask_source(source), request)


def read(source: Source, request: ReadRequest) -> Mask:
    mask = read_mask(_mask_source(source), replace(request, threshold=None, threshold_flag=None))
    files = {file.name: file for file in source.files}
    archive = next(file for file in source.files if file.suffix == ".npz")
    channels, is_reoriented = _channels(files.get("dataset.json")), _is_reoriented(files.get("plans.json"))
    values = _read_array(archive, mask.grid, channels, is_reoriented=is_reoriented)
    _check_against_mask(values, channels, mask, archive)
    maps = [ProbabilityMap(channel) for channel in values]
    threshold = request.threshold
    if not channels.regions:
        by_value = {str(value): graded for value, graded in enumerate(maps) if value}
        structures = {
            name: mask.structures.get(name, EMPTY) if threshold is None else graded.above(threshold)
            for name, graded in by_value.items()
        }
        return replace(mask, structures=structures, probability_maps=by_value, threshold=threshold)
    structures = mask.structures
    if threshold is not None:
        runs = Runs.from_array(_painted(values, channels, threshold))
        structures = {str(value): region for value, region in regions_by_value(runs).items()}
    empty = dict.fromkeys(sorted(frozenset().union(*channels.regions), key=int), EMPTY)
    joint_maps = dict(zip(channels.regions, maps, strict=True))
    return replace(mask, structures=empty | structures, joint_maps=joint_maps, threshold=threshold)


def _mask_source(source: Source) -> Source:
    if not (found := sources_among([source.path])):
        raise Undecided(source.path, "nnU-Net does not write this kind of mask", "Remove --probabilities")
    return found[0]


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise Undecided(path, "it is not valid JSON", "Copy the file that nnU-Net wrote") from None


def _is_reoriented(plans: Path | None) -> bool:
    """One of nnU-Net's readers turns each image to RAS. The others keep the file's order of voxels."""
    document = None if plans is None else _read_json(plans)
    return isinstance(document, dict) and document.get("image_reader_writer") == "NibabelIOWithReorient"


def _channels(dataset: Path | None) -> Channels:
    if dataset is None:
        return Channels()
    document = _read_json(dataset)
    try:
        labels = [
            frozenset(str(int(value)) for value in (values if isinstance(values, list) else [values]))
            for name, values in document["labels"].items()
            if name != "ignore"
        ]
        if all(len(values) == 1 for values in labels):
            return Channels(len(set(labels)))
        regions = tuple(values for values in labels if values != {"0"})
        order = tuple(int(np.uint16(value)) for value, _ in zip(document["regions_class_order"], regions, strict=True))
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        cause = 'its "labels" and "regions_class_order" do not say what each channel of the probabilities is'
        raise Undecided(dataset, cause, "Copy the file that nnU-Net v2 wrote") from None
    return Channels(len(regions), regions, order)


def _read_array(path: Path, grid: Grid, channels: Channels, *, is_reoriented: bool) -> Array:
    """Channel first, then in the mask's order of voxels. The header is checked before any memory is taken."""
    if not path.exists():
        remedy = "Validate with `nnUNetv2_train --val --npz`, or predict with `nnUNetv2_predict --save_probabilities`"
        raise Undecided(path, "there is no such file, which --probabilities requires", remedy)
    turn = _from_ras(grid) if is_reoriented else None
    expected = grid.shape if turn is None else tuple(grid.shape[::-1][int(axis)] for axis in turn[::-1, 0])
    try:
        with zipfile.ZipFile(path) as archive:
            if _MEMBER not in archive.namelist():
                raise Undecided(path, 'it has no array named "probabilities"', _AGAIN)
            if archive.getinfo(_MEMBER).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise DamagedFile(path, "it is not compressed as NumPy compresses")
            with archive.open(_MEMBER) as file:
                if npy.read_magic(file) != (1, 0):  # later versions may claim a header of gigabytes
                    raise DamagedFile(path, "its array has an unknown header")
                shape, _, dtype = npy.read_array_header_1_0(file)
                _check_header(path, shape, dtype, expected, channels)
                file.seek(0)
                values = npy.read_array(file, allow_pickle=False)
                if file.read(1):  # the checksum is only tested at the end
                    raise DamagedFile(path, "it holds more data than its header states")
    except _DAMAGE:
        raise DamagedFile(path, "it is truncated, damaged or not a NumPy .npz file") from None
    if turn is not None:
        from nibabel.orientations import apply_orientation

        values = apply_orientation(values.T, turn).T
    return np.ascontiguousarray(values, np.float32)


def _from_ras(grid: Grid) -> Array:
    """For each RAS axis, the file's axis and its direction."""
    from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform

    return np.asarray(ornt_transform(axcodes2ornt("RAS"), io_orientation(grid.xyz_affine)))


def _check_header(
    path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], expected: tuple[int, ...], channels: Channels
) -> None:
    if dtype.kind != "f":
        raise InputError(path, f"it holds values of type {dtype}, which are not probabilities", _AGAIN)
    count = math.prod(shape)
    if count * max(dtype.itemsize, 4) > MAX_BYTES:
        cause = f"its array of shape {shape} is over the limit of {MAX_BYTES // 2**30} GiB"
        raise Undecided(path, cause, "Score the masks without --probabilities")
    if count * dtype.itemsize > MAX_DEFLATE_RATIO * path.stat().st_size:
        raise DamagedFile(path, f"its array of shape {shape} is more than the file can hold")
    if shape[1:] != expected or shape[0] < 1:
        cause = f"its shape is {shape}, but the mask requires (channels, {', '.join(map(str, expected))})"
        raise Undecided(path, cause, f"Keep nnU-Net's plans.json with the masks. {_AGAIN}")
    if channels.number not in (None, shape[0]):
        cause = f"it has {pluralize(shape[0], 'channel')}, but dataset.json defines {channels.number}"
        raise Undecided(path, cause, "Use the dataset.json of this model")


def _painted(values: Array, channels: Channels, threshold: float) -> Array:
    labels = np.zeros(values.shape[1:], np.uint16)
    for channel, value in zip(values, channels.region_values, strict=True):
        labels[channel > threshold] = value
    return labels


def _check_against_mask(values: Array, channels: Channels, mask: Mask, path: Path) -> None:
    """The probabilities must give the mask, except where rounding may decide. This shows a wrong order of axes too."""
    if not (values.min() >= -PROBABILITY_SLACK and values.max() <= 1 + PROBABILITY_SLACK):
        raise InputError(path, "it holds NaN or values outside 0 to 1, which are not probabilities", _AGAIN)
    known = channels.region_values or range(len(values))
    differing = sum(
        region.voxels for name, region in mask.structures.items() if not is_number(name) or int(name) not in known
    )
    if not differing:
        runs = valued_runs((int(name), region) for name, region in mask.structures.items())
        labels = Runs(runs.starts, runs.stops, runs.values.astype(np.uint16)).to_array(mask.grid.box)
        if channels.regions:
            others = values[:, _painted(values, channels, 0.5) != labels]
            differing = int(np.count_nonzero((np.abs(others - 0.5) > PROBABILITY_SLACK).all(axis=0)))
        else:
            chosen = np.take_along_axis(values, labels[None], axis=0)[0]
            differing = int(np.count_nonzero(chosen < values.max(axis=0) - PROBABILITY_SLACK))
    if differing:
        cause = f"it does not give the mask {mask.source_name}: they differ in {pluralize(differing, 'voxel')}"
        remedy = f"Keep nnU-Net's dataset.json and plans.json with the masks. {_AGAIN}"
        raise Undecided(path, cause, remedy)
