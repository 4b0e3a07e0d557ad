"""Values that would give a wrong mask if they were taken as they are. docs/reference/values.md has the rules."""

from collections.abc import Collection

import numpy as np

from segeval.core.grid import Grid, Index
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
_OVERSHOT_ONE = 1.5  # cubic resampling takes a mask of 0 and 1 no higher
_MAX_12_BITS = 4095
_SAMPLED_VOXELS = 4096


class GradedValues(InputError):
    """Not damage but a forgotten or wrong threshold, so no rule for missing predictions covers it."""


def advised_threshold(highest: float) -> str:
    """Half of the scale that a file's highest value suggests, for a remedy."""
    if highest < LOWEST_FULL_VALUE:
        return "0.5 for labels or for values from 0 to 1"
    if 95 <= highest <= 100:
        return "50 for values from 0 to 100 (127 if the scale is 0 to 255)"
    if highest <= 255 * _OVERSHOT_ONE:
        return "127 for values from 0 to 255 (on another scale, half of its full value)"
    full = 65_535 if _MAX_12_BITS < highest <= 65_535 else highest
    return f"{full // 2:.0f} for values from 0 to {full:.0f} (on another scale, half of its full value)"


def threshold_remedy(flag: str | None, value: str) -> str:
    """A threshold makes one structure, so it is no remedy for several labels."""
    for_labels = "save it in a lossless format, and resize it only by nearest neighbour"
    if not flag:
        return f"Give a mask of whole labels: {for_labels}"
    return f"If it shows one structure, pass {flag} {value}. If it holds several labels, {for_labels}"


def are_plain_labels(values: Array) -> bool:
    """Whether these are one structure's value, or small whole numbers. Such values are never intensities."""
    lowest, highest = values.item(values.argmin()), values.item(values.argmax())
    if not 0 <= lowest <= highest <= MAX_LABELS or (values.dtype.kind == "f" and (values % 1).any()):
        return False
    return bool(highest < LOWEST_FULL_VALUE or np.count_nonzero(values) == np.count_nonzero(values == highest))


def check_labels(positions: Keys, values: Array, shape: Index, source_name: str, flag: str | None) -> None:
    """Refuse whole numbers that are intensities. Each value runs from its position to the next."""
    if are_plain_labels(values):
        return
    check_not_scan(positions, values, source_name, flag)
    if _is_graded(positions, values, shape):
        cause = "its values are shades and not labels: it has soft edges or JPEG noise, or is a probability map or scan"
        raise GradedValues(source_name, cause, threshold_remedy(flag, advised_threshold(values.max())))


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
            remedy += f". If it is a probability map or a JPEG mask, pass {flag} {advised_threshold(distinct[-1])}"
        raise GradedValues(source_name, cause, remedy)
    if len(distinct) > MAX_LABELS:
        raise InputError(source_name, f"it holds more than the limit of {MAX_LABELS:,} labels", "Save fewer labels")


def _is_noisy(positions: Keys, is_set: Array) -> bool:
    """In a scan, most voxels differ from both of their neighbours, neither of which is background."""
    lone = is_set[:-2] & is_set[1:-1] & is_set[2:] & (np.diff(positions[1:]) == 1)
    return bool(2 * np.count_nonzero(lone) > np.count_nonzero(is_set))


def _is_graded(positions: Keys, values: Array, shape: Index) -> bool:
    full = int(values.max())
    if full < LOWEST_FULL_VALUE or len(values) < 3:
        return False
    steps = (shape[2], shape[1] * shape[2])  # to the next row and slice
    return _is_graded_in_rows(positions, values, full) or any(
        _is_graded_across(positions, values, full, step) for step in steps
    )


def _is_graded_across(positions: Keys, values: Array, full: int, step: int) -> bool:
    """Whether a sample of the values between 0 and the highest lies on slopes from one row or slice to the next."""
    stride = len(values) // _SAMPLED_VOXELS | 1
    sample = values[:-1:stride]
    runs = ((sample > 0) & (sample < full)).nonzero()[0] * stride
    middles, here = (positions[runs] + positions[runs + 1]) // 2, values[runs]
    before, after = (values[positions.searchsorted(middles + shift, "right") - 1] for shift in (-step, step))
    rises, falls = (before < here) & (here < after), (before > here) & (here > after)
    shades = np.unique(here[(rises | falls) & (here >= full / 8) & (here <= full * 0.875)])
    if len(shades) < (2 if full == 255 else 3):
        return False
    # Slopes go both up and down, unlike objects that are numbered from top to bottom.
    return bool((rises | falls).mean() > 0.7 and min(rises.mean(), falls.mean()) > 0.15)


def _is_graded_in_rows(positions: Keys, values: Array, full: int) -> bool:
    """Whether the values between 0 and the highest are mostly steps of a slope, or ripples.

    Labels fill areas, and meet in any order. So few of their runs are either.
    """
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


def is_overshoot(values: Array, lowest: float, highest: float) -> bool:
    """Whether the negative values are the ringing of cubic resampling. In logits they are large."""
    if lowest <= -0.4 * highest:
        return False
    sample = values.reshape(-1)[:: values.size // _SAMPLED_VOXELS | 1]
    negative = sample[sample < 0]
    return not len(negative) or float(negative.mean(dtype=np.float64)) > -0.1 * highest


def check_threshold(
    maps: Collection[ProbabilityMap], grid: Grid, threshold: float, source_name: str, flag: str | None
) -> None:
    """Refuse a threshold that is meant for another scale. A map that is merely unsure, or too sure, is a result."""
    if not maps or threshold == np.inf:
        return
    lowest = min(part.lowest if part.box.holds(grid.box) else min(part.lowest, 0) for part in maps)
    highest = max(part.highest for part in maps)
    if lowest < 0 <= threshold and all(is_overshoot(part.values, lowest, highest) for part in maps):
        lowest = 0
    option = flag or "a threshold of"
    is_for_bytes = threshold >= LOWEST_FULL_VALUE
    is_unit_scale = lowest >= -PROBABILITY_SLACK and highest <= (
        _OVERSHOT_ONE if is_for_bytes else 1 + PROBABILITY_SLACK
    )
    is_too_low = (0 < threshold < 1 and highest >= LOWEST_FULL_VALUE) or (
        1 <= threshold <= 255 and highest > _MAX_12_BITS
    )
    remedy = f"Pass {option} {advised_threshold(highest)}"
    # A prediction in bytes that finds nothing may reach just 1. Only other masks tell it from a mask of 0 and 1.
    may_be_bytes = flag == "--threshold" and all(part.values.dtype == np.uint8 for part in maps)
    if threshold >= 1 and is_unit_scale and highest > 0 and not may_be_bytes:
        cause = f"its values range from 0 to 1, so none can be above the threshold of {threshold:g}"
    elif threshold >= 255 and lowest >= 0 and (highest == 255 or may_be_bytes):
        cause = f"its values range from 0 to 255, so none can be above the threshold of {threshold:g}"
        remedy = f"Pass {option} {advised_threshold(255)}"
    elif flag == "--ref-threshold" and is_for_bytes and 0 < highest <= threshold:
        cause = f"its values reach only {highest:g}, so the threshold of {threshold:g} would make it lesion-free"
        remedy += ". If other references require the higher threshold, save this one as 0 and 255"
    elif threshold < 0 <= lowest or (threshold == 0 < lowest < highest and is_unit_scale):
        cause = f"its values are not logits, and their whole range is above the threshold of {threshold:g}"
    elif is_too_low and lowest >= 0 and any(map(_has_shades, maps)):
        cause = f"the threshold of {threshold:g} is for a smaller range of values: its shades reach {highest:g}"
        remedy += f". Only if the values are labels, pass {option} 0 to join them"
    elif threshold < 1 <= lowest < highest and all(part.holds_labels for part in maps):
        cause = f"it has no background of 0, so its whole range is above the threshold of {threshold:g}"
        remedy = f"Pass {option} {lowest:g} if {lowest:g} is the background"
    else:
        return
    raise GradedValues(source_name, cause, remedy)


def _has_shades(probability_map: ProbabilityMap) -> bool:
    positions, values = changes(probability_map.values.reshape(-1))
    if (values % 1 != 0).any() or _is_graded(positions, values, probability_map.values.shape):
        return True
    return _is_noisy(positions, values != 0) and len(np.unique(values)) > MANY_VALUES


def check_not_2d_channels(region: Region, graded: ProbabilityMap | None, grid: Grid, source_name: str) -> None:
    """Refuse a 2D one-hot mask or softmax, which looks like a thin volume.

    Its slices sum to 1 at most pixels, and to 0 at the ignored ones.
    """
    depth, *sides = sorted(grid.shape)
    if not 1 < depth < sides[0] or sides[0] < _SMALLEST_IMAGE_SIDE:
        return
    axis, pixels = grid.shape.index(depth), sides[0] * sides[1]
    if graded is None:
        if not pixels / 2 < region.voxels <= pixels:
            return
        is_stack = region.box.shape[axis] > 1 or (region.voxels == pixels and region.box.low[axis] == 0)
        is_stack = is_stack and np.count_nonzero(region.to_array(grid.box).any(axis=axis)) == region.voxels
    else:
        lines = np.moveaxis(graded.values, axis, -1)
        if lines[..., 0].size <= pixels / 2 or graded.lowest == graded.highest or lines.shape[-1] == 1:
            return
        for part in (lines[len(lines) // 2], lines):  # one row first, which settles most volumes
            sums = part.sum(axis=-1)
            if not ((abs(sums - 1) <= SUM_TOLERANCE) | (sums == 0)).all():
                return
        is_stack = bool(np.count_nonzero(sums) > pixels / 2)
    if is_stack:
        raise GradedValues(
            source_name,
            f"its {depth} slices sum to 1 at most pixels, so they are the one-hot or softmax channels of a 2D image",
            "Give the 2D label map: the argmax over the channels, with the background as 0",
        )
