"""Two masks' lesions and how they overlap: one table, from which every lesion metric follows."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segeval.masks.grid import Floats, Grid
from segeval.masks.runs import Array, Runs

Flags = NDArray[np.bool_]


class Lesions:
    """`ref` and `pred` number their lesions from 1, without gaps. A link is two lesions that share voxels."""

    def __init__(self, ref: Runs, pred: Runs) -> None:
        self.ref, self.pred = ref, pred
        self.ref_voxels = np.bincount(ref.values, ref.lengths)[1:]
        self.pred_voxels = np.bincount(pred.values, pred.lengths)[1:]
        here, there, shared = ref.overlaps(pred)
        stride = len(self.pred_voxels) + 1
        codes = (ref.values[here] - 1) * stride + (pred.values[there] - 1)
        links = np.unique(codes)
        self.link_ref, self.link_pred = np.divmod(links, stride)
        self.link_voxels = np.bincount(links.searchsorted(codes), shared.lengths)

    def _sum_by_ref(self, link_values: Array | None = None) -> Array:
        return np.bincount(self.link_ref, link_values, len(self.ref_voxels))

    @cached_property
    def link_iou(self) -> Floats:
        union = self.ref_voxels[self.link_ref] + self.pred_voxels[self.link_pred] - self.link_voxels
        return self.link_voxels / union

    @cached_property
    def links_per_ref(self) -> NDArray[np.intp]:
        return self._sum_by_ref()

    @cached_property
    def links_per_pred(self) -> NDArray[np.intp]:
        return np.bincount(self.link_pred, minlength=len(self.pred_voxels))

    @cached_property
    def detected(self) -> Flags:
        return self.links_per_ref > 0

    @cached_property
    def false_positive(self) -> Flags:
        return ~self.links_per_pred.astype(bool)

    @cached_property
    def counts(self) -> tuple[int, int, int]:
        """True positives, false positives and false negatives."""
        found = int(np.count_nonzero(self.detected))
        return found, int(np.count_nonzero(self.false_positive)), len(self.detected) - found

    @cached_property
    def matched_voxels(self) -> Floats:
        """For each reference lesion, the size of all the predicted lesions that overlap it."""
        return self._sum_by_ref(self.pred_voxels[self.link_pred])

    @cached_property
    def dice(self) -> Floats:
        dice: Floats = 2 * self._sum_by_ref(self.link_voxels) / (self.ref_voxels + self.matched_voxels)
        return dice

    def table(self, grid: Grid) -> dict[str, list[Any]]:
        """The columns of lesions.csv: reference lesions, then false positives, each from large to small."""
        ref_count, false = len(self.ref_voxels), self.false_positive
        if not ref_count and not len(false):
            return {}
        none = np.zeros(np.count_nonzero(false))
        centres = [_centroids(self.ref, self.ref_voxels)]
        if len(none):
            centres.append(_centroids(self.pred, self.pred_voxels)[:, false])
        # Rounded, so that noise in the last bits neither shows nor decides the order.
        x, y, z = (grid.to_ras_mm(np.concatenate(centres, axis=1)).round(6) + 0.0)[:3]
        sizes = np.concatenate((self.ref_voxels, self.pred_voxels[false]))
        order = np.lexsort((z.round(2), y.round(2), x.round(2), -sizes, np.arange(len(sizes)) >= ref_count))
        in_ref = order[:ref_count]
        merged = self._sum_by_ref(self.links_per_pred[self.link_pred] > 1) > 0

        def measured(values: Array) -> list[Any]:
            return list(values[order].tolist()) if grid.physical else [None] * len(order)

        return {
            "lesion": list(range(1, len(order) + 1)),
            "outcome": ["detected" if found else "missed" for found in self.detected[in_ref].tolist()]
            + ["false_positive"] * len(none),
            "ref_volume_ml": measured(np.concatenate((self.ref_voxels, none)) * grid.voxel_ml),
            "pred_volume_ml": measured(np.concatenate((self.matched_voxels, sizes[ref_count:])) * grid.voxel_ml),
            "dice": self.dice[in_ref].tolist() + [None] * len(none),
            "split": (self.links_per_ref[in_ref] > 1).astype(int).tolist() + [0] * len(none),
            "merged": merged[in_ref].astype(int).tolist() + [0] * len(none),
            "x_mm": measured(x),
            "y_mm": measured(y),
            "z_mm": measured(z),
        }


LESION_COLUMNS = (
    *("lesion", "outcome", "ref_volume_ml", "pred_volume_ml", "dice", "split", "merged"),
    *("x_mm", "y_mm", "z_mm"),
)


def _centroids(lesions: Runs, voxels: Array) -> Floats:
    """Mean indices, as a (3, lesions) array."""
    moments = lesions.first_indices * lesions.lengths
    moments[2] += lesions.lengths * (lesions.lengths - 1) // 2
    centroids: Floats = np.array([np.bincount(lesions.values, axis)[1:] for axis in moments]) / voxels
    return centroids
