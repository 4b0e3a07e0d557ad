"""A training loop's batch as cases: tensors become arrays, and channels become structures."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from segeval.commands.evaluate.arrays import grid_of
from segeval.core.grid import Grid
from segeval.core.mask import Mask, ProbabilityMap
from segeval.core.region import EMPTY, Array, Region, Runs, changes, regions_by_value
from segeval.errors import InputError, UsageError, format_list, pluralize
from segeval.io.chunks import chunks_of
from segeval.io.value_checks import MAX_LABELS
from segeval.io.values import Volume, decode
from segeval.labels.names import is_number
from segeval.metrics.aligned import AlignedCase
from segeval.notes import Note
from segeval.options.settings import Settings
from segeval.pipeline.loading import as_prediction, as_reference, read_request

Channels = Literal["argmax", "sigmoid"] | None

_VOXELS_IN_CACHE = 2**16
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


def aligned_case(
    name: str, ref: Array, pred: Array, spacing_mm: list[float] | None, channels: Channels, settings: Settings
) -> AlignedCase:
    """The reference is checked as a file is. Nothing is guessed from a prediction's values: noise is a result."""
    ref, pred = _with_channel_axis(ref, pred, channels, len(spacing_mm or ()))
    axes = pred.ndim - 1
    if spacing_mm and len(spacing_mm) not in (1, axes):
        cause = f"it has {len(spacing_mm)} values, but each image has {axes} axes: {pred.shape[1:]}"
        raise UsageError("spacing", cause, f"Give one value for each axis. {_LAYOUT}")
    grid = grid_of(pred.shape[1:], tuple(spacing_mm) if spacing_mm else None, tuple(range(axes)))
    ref, pred = (np.ascontiguousarray(array).reshape(-1, *grid.shape) for array in (ref, pred))
    masks = {
        "ref": as_reference(_reference(ref, grid, channels, settings), settings),
        "pred": as_prediction(_prediction(pred, grid, channels, settings), settings),
    }
    return AlignedCase(name, masks, settings)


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


def _reference(ref: Array, grid: Grid, channels: Channels, settings: Settings) -> Mask:
    if len(ref) == 1:
        return decode(Volume("ref", grid, chunks_of(ref)), read_request(settings, is_prediction=False))
    if not all(((channel == 0) | (channel == 1)).all() for channel in ref):
        raise InputError("ref", "its channels hold values other than 0 and 1", "Give ref first, and then pred")
    if channels == "sigmoid":
        mask = _of_channels("ref", [ProbabilityMap(channel) for channel in ref], grid, 0.5, settings)
        return replace(mask, probability_maps={})
    if np.count_nonzero(ref, axis=0).max() > 1:
        raise InputError("ref", "its channels overlap, so they are not one-hot", "Pass channels='sigmoid'")
    return _of_label_map("ref", _argmax(ref), grid)


def _prediction(pred: Array, grid: Grid, channels: Channels, settings: Settings) -> Mask:
    notes: tuple[Note, ...] = ()
    if pred.dtype.kind == "f" and np.isnan(pred.min()):
        pred, notes = np.where(np.isnan(pred), -np.inf if channels else 0, pred), (_NAN,)
    threshold = read_request(settings, is_prediction=True).threshold
    if channels == "argmax":
        mask = _of_label_map("pred", _argmax(pred), grid)
    elif threshold is None:
        mask = _of_label_map("pred", pred, grid)
    elif channels == "sigmoid":
        mask = _of_channels("pred", list(map(ProbabilityMap, _probabilities(pred))), grid, threshold, settings)
    else:
        graded = ProbabilityMap(pred[0], background=min(float(pred.min()), threshold, 0))
        mask = Mask("pred", grid, {"1": graded.above(threshold)}, {"1": graded}, threshold)
    return replace(mask, notes=notes) if notes else mask


def _argmax(channels: Array) -> Array:
    """Several times as fast as NumPy's along the first axis. Of equal channels, the first wins."""
    flat = channels.reshape(len(channels), -1)
    labels = np.zeros(flat.shape[1], np.min_scalar_type(len(channels)))
    for start in range(0, len(labels), _VOXELS_IN_CACHE):
        block, own = flat[:, start : start + _VOXELS_IN_CACHE], labels[start : start + _VOXELS_IN_CACHE]
        best = block[0].copy()
        for label in range(1, len(block)):
            np.maximum(own, (block[label] > best).view(np.uint8) * labels.dtype.type(label), out=own)
            np.maximum(best, block[label], out=best)
    return labels


def _probabilities(channels: Array) -> Iterator[Array]:
    """Values that all lie from 0 to 1 have been through the sigmoid already."""
    are_logits = channels.max() > 1 or channels.min(where=channels != -np.inf, initial=0) < 0
    for channel in channels.astype(np.result_type(channels.dtype, np.float32), copy=False):
        with np.errstate(over="ignore"):
            probabilities = 1 / (1 + np.exp(-channel)) if are_logits else np.maximum(channel, 0)
        yield probabilities


def _of_label_map(role: str, labels: Array, grid: Grid) -> Mask:
    positions, values = changes(labels.reshape(-1))
    if values.dtype.kind == "f" and not ((values == values.round()) & (np.abs(values) < 2**31)).all():
        remedy = "For a network's output, pass channels='argmax' or channels='sigmoid'"
        raise InputError(role, "it holds values that are not integer labels", remedy)
    values = values if values.dtype.kind == "u" else values.astype(np.int64)
    regions = regions_by_value(Runs.from_changes(positions, values, grid.box))
    if len(regions) > MAX_LABELS:
        raise InputError(role, f"it holds more than the limit of {MAX_LABELS:,} labels", "Give a label map")
    return Mask(role, grid, {str(value): region for value, region in regions.items()}, fits_grid=True)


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
