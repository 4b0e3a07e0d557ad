"""What each image's lesions come to: the totals that the metrics need, and the rows of lesions.csv.

Both are worked out for a stack of images at once. One image is a stack of one.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from segeval.core.grid import Grid
from segeval.core.keys import Keys
from segeval.core.mask import ProbabilityMap
from segeval.core.region import Array, Runs
from segeval.metrics.lesion_extent import axial_diameters_mm, touches_border
from segeval.metrics.lesions import Lesions, centroids, kept_lesions, large_to_small

LESION_COLUMNS = (
    *("lesion", "outcome", "ref_volume_ml", "pred_volume_ml", "dice", "split", "merged"),
    *("x_mm", "y_mm", "z_mm", "diameter_mm", "touches_border"),
)
_OUTCOMES = np.array(["missed", "detected", "false_positive"], object)
_ONE_IMAGE = np.zeros(1, np.int64)

Columns = dict[str, list[Any]]
Namer = Callable[[Runs], list[str]]  # gives each lesion's region


class LesionTotals(NamedTuple):
    refs: int = 0
    preds: int = 0
    detected: int = 0
    false_positives: int = 0
    splits: int = 0
    merges: int = 0
    missed_voxels: int = 0
    false_voxels: int = 0
    dice: float = 0.0  # summed over the reference lesions
    iou: float = 0.0  # summed over the links above 0.5


class LesionRows(NamedTuple):
    """One image's reference lesions, then its false positives, each from large to small."""

    order: list[int]  # each row's lesion, from 0. The false positives are counted among themselves.
    columns: Columns


class LesionStack:
    """The lesions of images whose grids are alike but for their origins and shapes.

    Image i was moved by `steps[i]`, and now begins at `first_keys[i]`.
    """

    def __init__(
        self, lesions: Lesions, grids: Sequence[Grid], first_keys: Keys = _ONE_IMAGE, steps: Keys = _ONE_IMAGE
    ) -> None:
        self._lesions, self._grids, self._steps = lesions, grids, steps
        self._ref_images, self._pred_images = (
            np.zeros(len(voxels), np.intp) for voxels in (lesions.ref_voxels, lesions.pred_voxels)
        )
        if len(grids) > 1:
            for images, runs in ((self._ref_images, lesions.ref), (self._pred_images, lesions.pred)):
                images[runs.values - 1] = first_keys[1:].searchsorted(runs.starts, "right")

    def totals(self) -> list[LesionTotals]:
        lesions, refs, preds, count = self._lesions, self._ref_images, self._pred_images, len(self._grids)
        counted = (
            (refs, None),
            (preds, None),
            (refs, lesions.detected),
            (preds, lesions.false_positive),
            (refs, lesions.links_per_ref > 1),
            (preds, lesions.links_per_pred > 1),
            (refs, lesions.ref_voxels * ~lesions.detected),
            (preds, lesions.pred_voxels * lesions.false_positive),
        )
        summed = (refs, lesions.dice), (refs[lesions.link_ref], lesions.link_iou * (lesions.link_iou > 0.5))
        counts = np.array([np.bincount(images, values, count) for images, values in counted], np.int64)
        sums = np.array([np.bincount(images, values, count) for images, values in summed], np.float64)
        return list(map(LesionTotals, *counts.tolist(), *sums.tolist()))

    def rows(self) -> list[LesionRows]:
        lesions, grid, is_false = self._lesions, self._grids[0], self._lesions.false_positive
        ref_count, false_count = len(lesions.ref_voxels), lesions.counts[1]
        images = np.concatenate((self._ref_images, self._pred_images[is_false]))
        if not len(images):
            return [LesionRows([], {}) for _ in self._grids]

        def listed(of_refs: Array, of_false_positives: Any = 0) -> Array:
            values = np.empty(len(images), np.result_type(of_refs, of_false_positives))
            values[:ref_count], values[ref_count:] = of_refs, of_false_positives
            return values

        runs = self._listed_runs(images)
        voxels = listed(lesions.ref_voxels, lesions.pred_voxels[is_false])
        origins = np.array([own.affine[:3, 3] for own in self._grids]).T.take(images, axis=1)
        shapes = np.array([own.shape for own in self._grids]).T.take(images, axis=1)
        # Rounded, so that noise in the last bits neither shows nor decides the order.
        places = (grid.axes_mm @ centroids(runs, voxels) + origins).round(6) + 0.0
        order = large_to_small(voxels, places, np.arange(len(images)) >= ref_count, images)
        is_merged = lesions.sum_by_ref(lesions.links_per_pred[lesions.link_pred] > 1) > 0
        values = {
            "outcome": _OUTCOMES[listed(lesions.detected, 2)],
            "ref_volume_ml": listed(lesions.ref_voxels * grid.voxel_ml),
            "pred_volume_ml": listed(lesions.matched_voxels, voxels[ref_count:]) * grid.voxel_ml,
            "dice": listed(lesions.dice, np.full(false_count, None)),
            "split": listed(lesions.links_per_ref > 1),
            "merged": listed(is_merged),
            **dict(zip(("x_mm", "y_mm", "z_mm"), places, strict=True)),
            "diameter_mm": axial_diameters_mm(grid, runs).round(6),
            "touches_border": touches_border(runs, shapes).view(np.uint8),
        }
        columns = {name: cells[order].tolist() for name, cells in values.items()}
        if grid.is_crop:
            columns["touches_border"] = [None] * len(order)
        if not grid.physical:
            columns |= {name: [None] * len(order) for name in columns if name.endswith(("_mm", "_ml"))}
        numbers = listed(_places_within(images[:ref_count]), _places_within(images[ref_count:]))[order].tolist()
        rows = []
        for low, high in pairwise([0, *np.bincount(images, minlength=len(self._grids)).cumsum().tolist()]):
            own = {"lesion": list(range(1, high - low + 1))}
            own |= {name: cells[low:high] for name, cells in columns.items()}
            rows.append(LesionRows(numbers[low:high], own if high > low else {}))
        return rows

    def _listed_runs(self, images: Array) -> Runs:
        """Those of the reference lesions and then of the false positives, each back in its own image."""
        lesions = self._lesions
        runs = lesions.ref
        if lesions.counts[1]:
            falses = kept_lesions(lesions.pred, lesions.false_positive)
            runs = Runs(
                np.concatenate((runs.starts, falses.starts)),
                np.concatenate((runs.stops, falses.stops)),
                np.concatenate((runs.values, falses.values + len(lesions.ref_voxels))),
            )
        if len(self._grids) == 1:
            return runs
        steps = self._steps[images].take(runs.values - 1)
        return Runs(runs.starts - steps, runs.stops - steps, runs.values)


def _places_within(ordered: Array) -> Array:
    """Each value's place among the equal ones."""
    return np.arange(len(ordered)) - ordered.searchsorted(ordered)


def further_columns(
    lesions: Lesions, order: list[int], of_refs: Columns, field: ProbabilityMap | None, namer: Namer | None
) -> Columns:
    """For one image's rows. `of_refs` has columns with a value for each reference lesion.

    A `field` adds the lesions' confidence, and a `namer` their region.
    """
    refs, falses = order[: len(lesions.ref_voxels)], order[len(lesions.ref_voxels) :]
    columns: Columns = {}
    if namer is not None:
        listed = (lesions.ref, refs), (kept_lesions(lesions.pred, lesions.false_positive), falses)
        named = ((namer(runs), own) for runs, own in listed if runs)
        columns["region"] = [names[lesion] for names, own in named for lesion in own]
    if field is not None:
        of_ref, of_pred = lesions.confidences(field)
        found = [None if value == -np.inf else value for value in of_ref[refs].tolist()]
        columns["confidence"] = found + of_pred[lesions.false_positive][falses].tolist()
    return columns | {name: [cells[ref] for ref in refs] + [None] * len(falses) for name, cells in of_refs.items()}
