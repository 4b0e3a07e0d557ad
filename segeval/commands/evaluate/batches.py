"""A training loop's batch as cases: tensors become arrays, and channels become structures."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise, product
from typing import Any, Literal, NamedTuple

import numpy as np

from segeval.commands.evaluate.arrays import grid_of
from segeval.core import keys
from segeval.core.grid import Box, Grid
from segeval.core.keys import Keys
from segeval.core.mask import Mask, ProbabilityMap
from segeval.core.region import EMPTY, Array, Region, Runs, changes, regions_by_value
from segeval.errors import InputError, UsageError, format_list, pluralize
from segeval.io.chunks import chunks_of
from segeval.io.value_checks import MAX_LABELS, are_plain_labels
from segeval.io.values import Volume, decode
from segeval.labels.names import is_number
from segeval.metrics.aligned import AlignedCase
from segeval.notes import Note
from segeval.options.settings import Settings
from segeval.pipeline.batching import MOST_CASES
from segeval.pipeline.loading import as_prediction, as_reference, keeps_maps, read_request

Channels = Literal["argmax", "sigmoid"] | None

_VOXELS_IN_CACHE = 2**16
_VOXELS_AT_ONCE = 2**19
_NAN = Note("nan_is_background", "NaN was taken as background")
_LAYOUT = "Put the batch axis first, then any channel axis, then the 2 or 3 axes of the image"


def to_array(value: Any) -> Array:
    """A tensor is known by its methods, so that torch is never imported."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if "float" in str(value.dtype) and value.element_size() < 4:  # NumPy has no bfloat16
            value = value.float()
        value = value.numpy()
    return np.asarray(value)


def batch_items(batch: Any, name: str) -> list[Array]:
    """Each case's array. In a list, the cases may differ in shape."""
    items = list(map(to_array, batch)) if isinstance(batch, list | tuple) else list(np.atleast_1d(to_array(batch)))
    if any(item.dtype.kind not in "biuf" for item in items):
        raise InputError(name, "it is not an array of real numbers", "Give an array, a tensor, or a list of them")
    return items


def case_names(case: Any, count: int) -> list[str | None]:
    if case is None:
        return [None] * count
    given = case if isinstance(case, list | tuple) else np.atleast_1d(to_array(case))
    names: list[str | None] = [str(to_array(name).item()) for name in given]
    if len(names) != count or not all(names):
        cause = f"it has {pluralize(sum(map(bool, names)), 'name')} for a batch of {pluralize(count, 'case')}"
        raise UsageError("case", cause, f"Give one name for each case. {_LAYOUT}")
    return names


def case_spacings(spacing: Any, count: int) -> list[list[float] | None]:
    """From one number, one for each axis, or a row for each case."""
    if spacing is None:
        return [None] * count
    remedy = "Give the voxel size in mm along each axis, or one such row for each case"
    is_list = isinstance(spacing, list | tuple)
    try:
        rows = np.array(list(map(to_array, spacing)) if is_list else to_array(spacing), float, ndmin=1)
    except (TypeError, ValueError):
        raise UsageError("spacing", "it is not a table of numbers", remedy) from None
    if not ((rows >= 1e-6) & (rows <= 1e6)).all():
        raise UsageError("spacing", "its values must be from 1e-6 to 1e6", remedy)
    if rows.ndim == 1:
        return [rows.tolist()] * count
    # A DataLoader turns each case's tuple into a tensor for each axis. MONAI's pixdim has a tensor for each case.
    if is_list and hasattr(spacing[0], "detach") and rows.shape[1] == count > 1 and not np.array_equal(rows, rows.T):
        remedy = "If each is an axis, pass torch.stack(spacing, dim=1). If each is a case, pass torch.stack(spacing)"
        raise UsageError("spacing", "its tensors may each be one axis or one case", remedy)
    if rows.ndim > 2 or len(rows) != count:
        raise UsageError("spacing", f"its shape is {rows.shape}, for a batch of {pluralize(count, 'case')}", remedy)
    return list(rows.tolist())


class Item(NamedTuple):
    """One case of a batch."""

    name: str
    ref: Array
    pred: Array
    spacing_mm: list[float] | None


def aligned_cases(items: list[Item], channels: Channels, settings: Settings) -> Iterator[list[AlignedCase]]:
    """In order, and a few at a time. Small cases of one shape are turned into masks together.

    The reference is checked as a file is. Nothing is guessed from a prediction's values: noise is a result.
    """
    most_cases = 1 if keeps_maps(settings) else MOST_CASES
    for start in range(0, len(items), most_cases):
        cases: list[AlignedCase] = []
        for _, group in groupby(items[start : start + most_cases], _layout):
            alike = list(group)
            count = max(_VOXELS_AT_ONCE // max(alike[0].pred.size, 1), 1)
            for first in range(0, len(alike), count):
                cases += _aligned_alike(alike[first : first + count], channels, settings)
        yield cases


def _layout(item: Item) -> tuple[object, ...]:
    return item.ref.shape, item.pred.shape, item.ref.dtype, item.pred.dtype, len(item.spacing_mm or ())


def _aligned_alike(items: list[Item], channels: Channels, settings: Settings) -> Iterator[AlignedCase]:
    spacing_count = len(items[0].spacing_mm or ())
    ref, pred = _with_channel_axis(items[0].ref, items[0].pred, channels, spacing_count)
    shape = pred.shape[1:]
    if spacing_count not in (0, 1, len(shape)):
        cause = f"it has {spacing_count} values, but each image has {len(shape)} axes: {shape}"
        raise UsageError("spacing", cause, f"Give one value for each axis. {_LAYOUT}")
    order = tuple(range(len(shape)))
    grids = [grid_of(shape, tuple(item.spacing_mm) if item.spacing_mm else None, order) for item in items]
    refs, preds = (
        np.ascontiguousarray(arrays[0] if len(items) == 1 else arrays).reshape(len(items), len(own), *grids[0].shape)
        for arrays, own in (([item.ref for item in items], ref), ([item.pred for item in items], pred))
    )
    masks = _references(refs, grids, channels, settings), _predictions(preds, grids, channels, settings)
    for item, ref_mask, pred_mask in zip(items, *masks, strict=True):
        by_role = {"ref": as_reference(ref_mask, settings), "pred": as_prediction(pred_mask, settings)}
        yield AlignedCase(item.name, by_role, settings)


def voxel_digest(mask: Mask) -> str:
    """In place of a file's hash, to tell whether two cases have one reference."""
    digest = hashlib.sha256(repr((mask.grid.shape, mask.grid.physical)).encode())
    digest.update(mask.grid.affine.astype(np.float32).tobytes())
    unions = {repr(sorted(names)): joint.above(0) for names, joint in mask.joint_maps.items()}
    for name, region in (mask.structures | unions).items():
        digest.update(name.encode() + region.starts.tobytes() + region.stops.tobytes())
    return digest.hexdigest()


def _with_channel_axis(ref: Array, pred: Array, channels: Channels, spacing_count: int) -> tuple[Array, Array]:
    shapes = f"each case has the shape {ref.shape} in ref and {pred.shape} in pred"
    if channels is None:
        has_channel = pred.ndim > ref.ndim or pred.ndim == 4 or (pred.ndim == 3 and spacing_count != 3)
        pred = pred if has_channel and len(pred) == 1 else pred[None]
    ref = ref[None] if ref.ndim < pred.ndim else ref
    if pred.ndim not in (3, 4) or ref.shape[1:] != pred.shape[1:] or len(ref) not in (1, len(pred)) or not pred.size:
        hint = ". If pred has channels, pass channels='argmax' or channels='sigmoid'"
        raise InputError("pred", shapes, _LAYOUT + (hint if channels is None else ""))
    if channels == "argmax" and len(pred) == 1:
        remedy = "Pass channels='sigmoid' for one structure's logits. Leave out channels for a label map"
        raise InputError("pred", "it has only one channel, so its argmax is always the background", remedy)
    return ref, pred


def _references(refs: Array, grids: list[Grid], channels: Channels, settings: Settings) -> list[Mask]:
    """The axes of `refs` are the case, the channel, and those of the grid."""
    if refs.shape[1] == 1:
        request = read_request(settings, is_prediction=False)
        if len(refs) > 1 and request.threshold is None and grids[0].flat_axis is not None:
            positions, values = changes(refs.reshape(-1))
            if are_plain_labels(values):  # so reading each as a file would refuse none
                return _of_changes("ref", positions, values, grids)
        return [decode(Volume("ref", grid, chunks_of(ref)), request) for ref, grid in zip(refs, grids, strict=True)]
    if not all(((channel == 0) | (channel == 1)).all() for channel in refs.swapaxes(0, 1)):
        raise InputError("ref", "its channels hold values other than 0 and 1", "Give ref first, and then pred")
    if channels == "sigmoid":
        masks = (
            _of_channels("ref", list(map(ProbabilityMap, ref)), grid, 0.5, settings)
            for ref, grid in zip(refs, grids, strict=True)
        )
        return [replace(mask, probability_maps={}) for mask in masks]
    if np.count_nonzero(refs, axis=1).max() > 1:
        raise InputError("ref", "its channels overlap, so they are not one-hot", "Pass channels='sigmoid'")
    return _of_changes("ref", *changes(_argmax(refs)), grids)


def _predictions(preds: Array, grids: list[Grid], channels: Channels, settings: Settings) -> list[Mask]:
    """The axes are as for `_references`."""
    has_nan = np.zeros(len(preds), bool)
    if preds.dtype.kind == "f" and (has_nan := np.isnan(preds.reshape(len(preds), -1).min(axis=1))).any():
        preds = np.where(np.isnan(preds), -np.inf if channels else 0, preds)
    threshold = read_request(settings, is_prediction=True).threshold
    if channels == "argmax" or threshold is None:
        masks = _of_changes("pred", *changes(_argmax(preds) if channels == "argmax" else preds.reshape(-1)), grids)
    else:
        masks = [_graded(pred, grid, channels, threshold, settings) for pred, grid in zip(preds, grids, strict=True)]
    return [replace(mask, notes=(_NAN,)) if flag else mask for mask, flag in zip(masks, has_nan.tolist(), strict=True)]


def _graded(pred: Array, grid: Grid, channels: Channels, threshold: float, settings: Settings) -> Mask:
    if channels == "sigmoid":
        return _of_channels("pred", list(map(ProbabilityMap, _probabilities(pred))), grid, threshold, settings)
    graded = ProbabilityMap(pred[0], background=min(float(pred.min()), threshold, 0))
    return Mask("pred", grid, {"1": graded.above(threshold)}, {"1": graded}, threshold)


def _argmax(cases: Array) -> Array:
    """Flat. Several times as fast as NumPy's along the channels' axis. Of equal channels, the first wins."""
    flat = cases.reshape(*cases.shape[:2], -1).swapaxes(0, 1)
    labels = np.zeros(flat.shape[1:], np.min_scalar_type(len(flat)))
    step = max(_VOXELS_IN_CACHE // flat.shape[2], 1)
    for case, start in product(range(0, len(cases), step), range(0, flat.shape[2], _VOXELS_IN_CACHE)):
        part = slice(case, case + step), slice(start, start + _VOXELS_IN_CACHE)
        own, best = labels[part], flat[0][part].copy()
        for label in range(1, len(flat)):
            np.maximum(own, (flat[label][part] > best).view(np.uint8) * labels.dtype.type(label), out=own)
            np.maximum(best, flat[label][part], out=best)
    return labels.reshape(-1)


def _probabilities(channels: Array) -> Iterator[Array]:
    """Values that all lie from 0 to 1 have been through the sigmoid already."""
    are_logits = channels.max() > 1 or channels.min(where=channels != -np.inf, initial=0) < 0
    for channel in channels.astype(np.result_type(channels.dtype, np.float32), copy=False):
        with np.errstate(over="ignore"):
            probabilities = 1 / (1 + np.exp(-channel)) if are_logits else np.maximum(channel, 0)
        yield probabilities


def _of_changes(role: str, positions: Keys, values: Array, grids: list[Grid]) -> list[Mask]:
    """From the `changes` of label maps of one shape, which follow each other in memory."""
    if values.dtype.kind == "f" and not ((values == values.round()) & (np.abs(values) < 2**31)).all():
        remedy = "For a network's output, pass channels='argmax' or channels='sigmoid'"
        raise InputError(role, "it holds values that are not integer labels", remedy)
    values = values if values.dtype.kind == "u" else values.astype(np.int64)
    planes, rows, columns = grids[0].shape
    runs = Runs.from_changes(positions, values, Box.of_shape((len(grids) * planes, rows, columns)))
    structures: list[dict[str, Region]] = [{} for _ in grids]
    for value, region in regions_by_value(runs).items():
        cases = keys.along(region.starts, 0) // planes
        starts, stops = (ends - cases * (planes * keys.STEPS[0]) for ends in (region.starts, region.stops))
        firsts, found = changes(cases)
        for case, (first, last) in zip(found.tolist(), pairwise([*firsts.tolist(), len(cases)]), strict=True):
            structures[case][str(value)] = Region(starts[first:last], stops[first:last])
    if max(map(len, structures)) > MAX_LABELS:
        raise InputError(role, f"it holds more than the limit of {MAX_LABELS:,} labels", "Give a label map")
    return [Mask(role, grid, own, fits_grid=True) for grid, own in zip(grids, structures, strict=True)]


def _of_channels(role: str, maps: list[ProbabilityMap], grid: Grid, threshold: float, settings: Settings) -> Mask:
    """The channels are the chosen labels in order, or else the values 1, 2 and so on."""
    named = settings.labels.named
    if named and len(named) != len(maps):
        names = format_list(label.name for label in named)
        cause = f"it has {pluralize(len(maps), 'channel')} for {pluralize(len(named), 'label')}: {names}"
        raise InputError(role, cause, "Give one label for each channel, in their order, and no background channel")
    sides = [label.ref if role == "ref" else label.pred for label in named]
    parts = [[*filter(is_number, side)] or side[:1] for side in sides] or [[str(at + 1)] for at in range(len(maps))]
    single = {own[0]: graded for own, graded in zip(parts, maps, strict=True) if len(own) == 1}
    joint = {frozenset(own): graded for own, graded in zip(parts, maps, strict=True) if len(own) > 1}
    if len(single) + len(joint) < len(maps):
        raise UsageError("label", "two channels have the same values", "Give each label its own values")
    if joint and (settings.metrics.protocol or settings.metrics.confusion):
        cause = "it needs each value by itself, but a channel is a union of values"
        raise UsageError("protocol" if settings.metrics.protocol else "confusion", cause, "Give label maps")
    structures: dict[str, Region] = {part: EMPTY for own in parts for part in own}
    structures |= {part: graded.above(threshold) for part, graded in single.items()}
    return Mask(role, grid, structures, single, threshold, joint_maps=joint)
