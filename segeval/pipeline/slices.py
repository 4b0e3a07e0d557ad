"""With --slices, each slice of a scan is scored as a 2D image."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from segeval.core import keys
from segeval.core.grid import Box, Grid
from segeval.core.mask import ProbabilityMap
from segeval.core.region import Region, Runs
from segeval.errors import InputError
from segeval.metrics.aligned import AlignedLabel, ScoredArea
from segeval.metrics.pair import MaskPair
from segeval.metrics.together import measure_together
from segeval.options.settings import Settings
from segeval.results.records import LabelDetails, LabelScores, SliceScores

_SLICES_AT_ONCE = 32
_RAS_AXIS = {"sagittal": 0, "coronal": 1, "axial": 2}
_OF_WHOLE_SCANS = ("pred_native_ml", "pred_lesions_lost")  # the prediction's own grid has other slices


def score_slices(masks: AlignedLabel, settings: Settings, score: Callable[[MaskPair], LabelScores]) -> LabelScores:
    """A few facts of the scan, and in `details.slices` each set of scores with its slices."""
    axis = _axis_across(masks.grid, settings.slices or "")
    marked = _slices_of(masks.ref, axis) | _slices_of(masks.pred | masks.lost_places, axis)
    indices = set(range(masks.grid.shape[axis]))
    if masks.area.roi is not None:
        indices &= _slices_of(masks.area.of(masks.area.roi), axis)
    # Slices without a marked voxel score alike, unless their values or their counted voxels bear on calibration.
    is_masked = settings.has_maps and (masks.area.roi is not None or masks.area.ignored)
    are_alike = masks.pred_field is None and masks.ref_field is None and not is_masked
    blank = sorted(indices - marked) if are_alike else []
    groups = [[index] for index in sorted((indices | marked).difference(blank))] + ([blank] if blank else [])
    stored = []
    for first in range(0, len(groups), _SLICES_AT_ONCE):
        some = groups[first : first + _SLICES_AT_ONCE]
        pairs = [MaskPair(_slice(masks, axis, group[0]), settings) for group in some]
        measure_together(pairs, settings.metrics)
        for group, scores in zip(some, map(score, pairs), strict=True):
            scores.values.update((name, None) for name in _OF_WHOLE_SCANS if name in scores.values)
            stored.append(SliceScores(group, scores))
    return LabelScores(
        {"clean": masks.clean, "pred_outside_ml": masks.pred_outside_ml, "pred_lesions_lost": masks.pred_lesions_lost},
        details=LabelDetails(slices=stored),
    )


def _axis_across(grid: Grid, plane: str) -> int:
    """The grid's axis that is nearest to the plane's normal, so that no slice is interpolated."""
    if grid.is_crop:
        cause = "the reference stores only a crop of its scan, so its lesion-free slices cannot be counted"
        raise InputError("--slices", cause, "Give the scan with --images, or save the reference on the whole grid")
    axis = int(np.abs(grid.axes_mm[_RAS_AXIS[plane]] / grid.spacing_mm).argmax())
    if grid.flat_axis is None or grid.shape[axis] == 1:
        return axis
    if grid.positioned:
        raise InputError("--slices", f"the reference is one slice, which is not {plane}", "Name its plane")
    return grid.flat_axis


def _slices_of(region: Region, axis: int) -> set[int]:
    first = region.first_indices[axis]
    if axis < 2 or not region:
        return set(first.tolist())
    low, size = region.box.low[2], region.box.shape[2] + 1
    opened = np.bincount(first - low, minlength=size) - np.bincount(first - low + region.lengths, minlength=size)
    return set((opened.cumsum().nonzero()[0] + low).tolist())


def _slice(masks: AlignedLabel, axis: int, index: int) -> AlignedLabel:
    """On a grid of its own, one voxel thick."""

    def along(values: tuple[int, ...], value: int) -> tuple[int, ...]:
        return (*values[:axis], value, *values[axis + 1 :])

    slab = Box(along(keys.LATTICE.low, index), along(keys.LATTICE.high, index + 1))
    offset = along((0, 0, 0), -index)

    def region(whole: Region) -> Region:
        return whole.clipped(slab).shifted(offset)

    def objects(whole: Runs | None) -> Runs | None:
        if whole is None:
            return None
        part = whole.clipped(slab)
        return Runs(part.starts + keys.step(offset), part.stops + keys.step(offset), part.values)

    def field(whole: ProbabilityMap | None) -> ProbabilityMap | None:
        if whole is None:
            return None
        box = whole.box.intersection(slab)
        if box.size:
            return ProbabilityMap(whole.to_array(box), along(box.low, 0), whole.background)
        # Without a field the slice would score 0, which is high for logits.
        return (
            ProbabilityMap(np.full((1, 1, 1), whole.background), background=whole.background)
            if whole.background
            else None
        )

    affine = masks.grid.affine.copy()
    affine[:, 3] += index * affine[:, axis]
    grid = replace(masks.grid, shape=along(masks.grid.shape, 1), affine=affine, slice_axis=axis)
    area, pred = masks.area, region(masks.pred)
    inside = pred.clipped(grid.box).voxels if 0 <= index < masks.grid.shape[axis] else 0
    return AlignedLabel(
        masks.name,
        grid,
        region(masks.ref),
        pred,
        ScoredArea(grid, region(area.ignored), None if area.roi is None else region(area.roi), area.image_only),
        axis,
        pred_outside_ml=(pred.voxels - inside) * grid.voxel_ml,
        pred_lesions_lost=int(bool(region(masks.lost_places))),  # so that the slice is not clean
        ref_objects=objects(masks.ref_objects),
        pred_objects=objects(masks.pred_objects),
        ref_field=field(masks.ref_field),
        pred_field=field(masks.pred_field),
    )
