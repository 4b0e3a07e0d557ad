"""Values that would give a wrong mask if they were taken as they are. docs/values.md has the rules."""

from collections.abc import Collection

import numpy as np

from segeval.core.grid import Grid
from segeval.core.keys import Keys
from segeval.core.mask import PROBABILITY_SLACK, ProbabilityMap
from segeval.core.region import Array, Region, changes
from segeval.errors import InputError

MAX_LABELS = 65_535
MANY_VALUES = 32
SAMPLED_RUNS = 2**19
SUM_TOLERANCE = 0.02  # of a softmax that was saved at a low precision
_BYTE_VALUES = 256
LOWEST_FULL_VALUE = 16  # of a graded scale; a few small numbers are labels
_LOWEST_NOISY_VALUE = 100  # below this, a step of 1 is no small ripple
_SMALLEST_IMAGE_SIDE = 8
_FOR_BYTES = "127 for values from 0 to 255 (on another scale, half of its full value)"


class GradedValues(InputError):
    """Not damage but a forgotten or wrong threshold, so no rule for missing predictions covers it."""


def threshold_remedy(flag: str | None, value: str = _FOR_BYTES) -> str:
    """A threshold makes one structure, so it is no remedy for several labels."""
    for_labels = "save it without loss, and resize it only by nearest neighbour"
    if not flag:
        return f"Give a mask of whole labels: {for_labels}"
    return f"If it shows one structure, pass {flag} {value}. If it holds several labels, {for_labels}"


def check_labels(positions: Keys, values: Array, source_name: str, flag: str | None) -> None:
    """Refuse whole numbers that are intensities. Each value runs from its position to the next."""
    check_not_scan(positions, values, source_name, flag)
    if _is_graded(positions, values):
        cause = "its values are shades and not labels: it has soft edges or JPEG noise, or is a probability map or scan"
        raise GradedValues(source_name, cause, threshold_remedy(flag))


def check_not_scan(positions: Keys, values: Array, source_name: str, flag: str | None) -> None:
    if len(values) <= MANY_VALUES or int(values.max()) - int(values.min()) < MANY_VALUES:
        return
    is_set = values != 0
    is_noisy = _is_noisy(positions, is_set)
    if not is_noisy and values.min() >= 0 and values.max() <= _BYTE_VALUES:
        return
    distinct = np.unique(values[is_set])
    if len(distinct) > _BYTE_VALUES and not is_noisy:
        # An enlarged scan has no lone voxels. But an object has few neighbours, and meets each in many rows.
        ranks = distinct.searchsorted(values[:SAMPLED_RUNS]) + 1
        meetings = (ranks[:-1] * (len(distinct) + 2) + ranks[1:])[is_set[: len(ranks) - 1] & is_set[1 : len(ranks)]]
        usual = min(MANY_VALUES * len(distinct), max(2 * len(distinct), 0.7 * len(meetings)))
        is_noisy = len(np.unique(meetings)) > usual
    if (is_noisy and len(distinct) > MANY_VALUES) or np.count_nonzero(distinct < 0) > MANY_VALUES:
        cause = f"it looks like a scan, not a mask: it has over {MANY_VALUES} distinct values, and neighbours differ"
        remedy = "Give the segmentation in its place"
        if distinct[0] < 0:
            raise InputError(source_name, cause, remedy)
        if flag:
            remedy += f". If it is a probability map or a JPEG mask, pass {flag} {_FOR_BYTES}"
        raise GradedValues(source_name, cause, remedy)
    if len(distinct) > MAX_LABELS:
        raise InputError(source_name, f"it holds more than the limit of {MAX_LABELS:,} labels", "Save fewer labels")


def _is_noisy(positions: Keys, is_set: Array) -> bool:
    """In a scan, most voxels differ from both of their neighbours, neither of which is background."""
    lone = is_set[:-2] & is_set[1:-1] & is_set[2:] & (np.diff(positions[1:]) == 1)
    return bool(2 * np.count_nonzero(lone) > np.count_nonzero(is_set))


def _is_graded(positions: Keys, values: Array) -> bool:
    """Whether the values between 0 and the highest are mostly steps of a slope, or ripples.

    Labels fill areas, and meet in any order. So few of their runs are either.
    """
    full = int(values.max())
    if full < LOWEST_FULL_VALUE or len(values) < 3:
        return False
    positions, values = positions[:SAMPLED_RUNS], values[:SAMPLED_RUNS]
    inner = values[1:-1]
    is_between = (inner > 0) & (inner < full)
    count = np.count_nonzero(is_between)
    if not count:
        return False
    is_single = is_between & (np.diff(positions[1:]) == 1)
    rises = values[1:] > values[:-1]
    is_slope = is_between & (rises[:-1] == rises[1:])

    def shades(which: Array, low: float, high: float) -> int:
        found = np.unique(inner[which])
        return int(np.count_nonzero((found >= low * full) & (found <= high * full)))

    # A wide slope goes both up and down, unlike objects that are numbered from left to right.
    if np.count_nonzero(is_slope) > 0.7 * count:
        upward = np.count_nonzero(is_slope & rises[1:]) / np.count_nonzero(is_slope)
        if 0.25 < upward < 0.75 and shades(is_slope, 0, 1) > LOWEST_FULL_VALUE:
            return True
    if np.count_nonzero(is_single) <= 0.4 * count:
        return False
    is_edge = is_single & is_slope
    if np.count_nonzero(is_edge) > 0.4 * count and shades(is_edge, 1 / 8, 7 / 8) >= 3:
        return True
    if full < _LOWEST_NOISY_VALUE:
        return False
    is_small_step = np.abs(np.diff(values.astype(np.float64))) <= full / 8
    is_ripple = is_single & is_small_step[:-1] & is_small_step[1:]
    is_nearly_full = shades(is_ripple, 7 / 8, 1) or (shades(is_edge, 7 / 8, 1) and shades(is_edge, 0, 1 / 8))
    return bool(is_nearly_full and np.count_nonzero(is_edge | is_ripple) > 0.4 * count)


def check_threshold(
    fields: Collection[ProbabilityMap], grid: Grid, threshold: float, source_name: str, flag: str | None
) -> None:
    """Refuse a threshold that is meant for another scale. A map that is merely unsure, or too sure, is a result."""
    if not fields or threshold == np.inf:
        return
    lowest = min(field.lowest if field.box.holds(grid.box) else min(field.lowest, 0) for field in fields)
    highest = max(field.highest for field in fields)
    option = flag or "a threshold of"
    is_unit_scale = lowest >= -PROBABILITY_SLACK and highest <= 1 + PROBABILITY_SLACK
    remedy = f"Pass {option} {'0.5 for values from 0 to 1' if is_unit_scale else _FOR_BYTES}"
    # A prediction in bytes that finds nothing may reach just 1. Only its cohort tells it from a mask of 0 and 1.
    may_be_bytes = flag == "--threshold" and all(field.values.dtype == np.uint8 for field in fields)
    if threshold >= 1 and is_unit_scale and highest > 0 and not may_be_bytes:
        cause = f"its values range from 0 to 1, so none can be above the threshold of {threshold:g}"
    elif threshold >= 255 and lowest >= 0 and (highest == 255 or may_be_bytes):
        cause = f"its values range from 0 to 255, so none can be above the threshold of {threshold:g}"
    elif threshold < 0 <= lowest or (threshold == 0 < lowest < highest and is_unit_scale):
        cause = f"its values are not logits, and their whole range is above the threshold of {threshold:g}"
    elif 0 < threshold < 1 and lowest >= 0 and highest >= LOWEST_FULL_VALUE and any(map(_has_shades, fields)):
        cause = f"the threshold of {threshold:g} is for values from 0 to 1, but its shades have a wider range"
        remedy += f", or {option} 0 for all that is not 0"
    elif threshold < 1 <= lowest < highest and all(field.holds_labels for field in fields):
        cause = f"it has no background of 0, so its whole range is above the threshold of {threshold:g}"
        remedy = f"Pass {option} {lowest:g} if {lowest:g} is the background"
    else:
        return
    raise GradedValues(source_name, cause, remedy)


def _has_shades(field: ProbabilityMap) -> bool:
    positions, values = changes(field.values.reshape(-1))
    if (values % 1 != 0).any():
        return True
    return _is_graded(positions, values) or (_is_noisy(positions, values != 0) and len(np.unique(values)) > MANY_VALUES)


def check_not_2d_channels(region: Region, field: ProbabilityMap | None, grid: Grid, source_name: str) -> None:
    """Refuse a 2D one-hot mask or softmax, which looks like a thin volume: its slices sum to 1 at every pixel."""
    depth, *sides = sorted(grid.shape)
    if not 1 < depth < sides[0] or sides[0] < _SMALLEST_IMAGE_SIDE:
        return
    axis, pixels = grid.shape.index(depth), sides[0] * sides[1]
    if field is None:
        is_stack = region.voxels == pixels and bool(region.to_array(grid.box).any(axis=axis).all())
        is_stack = is_stack and (region.box.low[axis] == 0 or region.box.shape[axis] > 1)
    else:
        lines = np.moveaxis(field.values, axis, -1)
        is_stack = lines[..., 0].size == pixels and all(
            (abs(part.sum(axis=-1) - 1) <= SUM_TOLERANCE).all() for part in (lines[0, 0], lines)
        )
        is_stack = is_stack and field.lowest < field.highest
    if is_stack:
        raise GradedValues(
            source_name,
            f"its {depth} slices sum to 1 at every pixel, so they are the one-hot or softmax channels of a 2D image",
            "Give the 2D label map: the argmax over the channels, with the background as 0",
        )
