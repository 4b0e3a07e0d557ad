"""What became of each lesion between two visits on one lattice."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from segeval.commands.changes import ChangeLimits
from segeval.core.region import Array, Runs
from segeval.metrics.lesions import Lesions

CHANGES = ("new", "enlarging", "stable", "shrinking", "gone")
_SLACK = 1 - 1e-6  # so that a spacing stored as float32 does not decide


@dataclass(frozen=True)
class Tracks:
    """A track joins the lesions of both visits that overlap, so lesions that merge or split are one.

    The runs hold each lesion's track, from 1. The arrays have a value for each track.
    """

    before: Runs
    after: Runs
    before_voxels: Array
    after_voxels: Array
    changes: NDArray[np.str_]

    def with_change(self, change: str) -> Runs:
        """These tracks, as they are at the visit where they are larger."""
        runs = self.before if change in ("shrinking", "gone") else self.after
        return runs.select(self.changes[runs.values - 1] == change)


def follow(visits: Lesions, voxel_ml: float, limits: ChangeLimits) -> Tracks:
    """`visits` has the earlier lesions as its reference, and the later ones as its prediction."""
    earlier = len(visits.ref_voxels)
    tracks = _linked_groups(earlier + len(visits.pred_voxels), visits.link_ref, visits.link_pred + earlier)
    count = int(tracks.max(initial=-1)) + 1
    before = np.bincount(tracks[:earlier], visits.ref_voxels, count)
    after = np.bincount(tracks[earlier:], visits.pred_voxels, count)
    difference = np.abs(after - before)
    is_changed = difference >= np.minimum(before, after) * limits.min_change_pct / 100 * _SLACK
    is_changed &= (difference > 0) & (difference * voxel_ml >= limits.min_change_ml * _SLACK)
    changes = np.select(
        [before == 0, after == 0, ~is_changed, after > before], ["new", "gone", "stable", "enlarging"], "shrinking"
    )

    def numbered(lesions: Runs, first: int) -> Runs:
        return Runs(lesions.starts, lesions.stops, tracks[lesions.values + (first - 1)] + 1)

    return Tracks(numbered(visits.ref, 0), numbered(visits.pred, earlier), before, after, changes)


def _linked_groups(count: int, ones: Array, others: Array) -> Array:
    """Each item's group, from 0. Written out because importing SciPy takes longer than a small cohort does."""
    roots = np.arange(count)
    while (roots[ones] != roots[others]).any():
        ends = np.array([roots[ones], roots[others]])
        np.minimum.at(roots, ends.max(axis=0), ends.min(axis=0))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    groups: Array = np.unique(roots, return_inverse=True)[1]
    return groups
