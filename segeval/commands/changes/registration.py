"""Whether two visits plainly are not registered. Only references can show it: a bad model is a result."""

from collections.abc import Iterator

import numpy as np

from segeval.core import keys
from segeval.core.grid import Floats, Grid, transform
from segeval.core.region import Array, Runs
from segeval.metrics.lesions import Lesions, centroids

_MANY_LESIONS = 5
_LEAST_IN_PLACE = 0.25  # the proportion of many lesions
_MOST_OVERLAPPING = 2 / 3
_LEAST_IOU = 0.1  # with less, a speck may lie in a large lesion by chance
_LEAST_GAIN_DICE = 0.2
_GOOD_DICE = 0.5
_LEAST_MOVE_VOXELS = 1.5  # registered visits still differ by about one
_LANDMARKS = 30  # the largest lesions of each visit
_SEEDS = 3  # of those, the ones that are tried as each other's match
_SAMPLED_VOXELS = 4000
_FITS = 6


def misregistration(visits: Lesions, links: Array, grid: Grid) -> str | None:
    """The evidence, in words. `visits` has the earlier lesions as `ref`, and the later ones as `pred`."""
    before, after = len(visits.ref_voxels), len(visits.pred_voxels)
    stayed, was_there = np.bincount(links[0], minlength=before) > 0, np.bincount(links[1], minlength=after) > 0
    if stayed.all() or was_there.all():  # no lesion can have moved away from itself
        return None
    to_dice = 2 * visits.ref.voxels / (visits.ref.voxels + visits.pred.voxels)
    dice = to_dice * visits.link_voxels.sum() / visits.ref.voxels
    in_place, fewer = np.count_nonzero(visits.link_iou >= _LEAST_IOU), min(before, after)
    overlapping = max(np.mean(visits.links_per_ref > 0), np.mean(visits.links_per_pred > 0))
    is_alike = dice >= _GOOD_DICE or overlapping >= _MOST_OVERLAPPING  # the pieces of a lesion that broke up lie in it
    is_alike |= min(stayed.mean(), was_there.mean()) >= _MOST_OVERLAPPING
    if fewer >= _MANY_LESIONS and in_place < _LEAST_IN_PLACE * fewer and not is_alike:
        return f"of {before:,} reference lesions before and {after:,} after, only {in_place:,} stay in place"
    needed = max(dice + _LEAST_GAIN_DICE, _GOOD_DICE)
    if needed > min(to_dice, 2 - to_dice):
        return None
    numbers, voxels = _sample(visits.ref)
    indices, to_indices = keys.unpack(voxels), np.linalg.inv(grid.affine)

    def overlap(motion: Floats) -> tuple[float, int, float]:
        """The Dice, the number of earlier lesions that meet a later one, and how many voxels they moved."""
        places = transform(to_indices @ motion @ grid.affine, indices)
        moved = keys.pack(np.floor(places + 0.5))
        meets = visits.pred.holds(moved)
        distance = float(np.abs(places - indices).max(axis=0).mean())
        return to_dice * float(meets.mean()), len(np.unique(numbers[meets])), distance

    meeting = np.count_nonzero(stayed[np.unique(numbers) - 1])
    sides = ((visits.ref, visits.ref_voxels), (visits.pred, visits.pred_voxels))
    earlier, later = (
        grid.to_ras_mm(centroids(runs, sizes))[:, (-sizes).argsort()[:_LANDMARKS]] for runs, sizes in sides
    )
    for motion in _rigid_motions(earlier, later):
        moved_dice, moved_meeting, distance_voxels = overlap(motion)
        if moved_dice >= needed and moved_meeting > meeting and distance_voxels > _LEAST_MOVE_VOXELS:
            distance_mm = np.linalg.norm(transform(motion, earlier) - earlier, axis=0).mean()
            gain = f"raises their Dice with the later ones from {dice:.2f} to {min(moved_dice, 1):.2f}"
            return f"moving the earlier reference lesions by about {distance_mm:.0f} mm {gain}"
    return None


def _sample(lesions: Runs) -> tuple[Array, Array]:
    """The lesions' numbers and the keys of evenly spaced voxels."""
    count = min(lesions.voxels, _SAMPLED_VOXELS)
    runs, voxels = lesions.keys_at(np.arange(count) * lesions.voxels // count)
    return lesions.values[runs], voxels


def _rigid_motions(earlier: Floats, later: Floats) -> Iterator[Floats]:
    """Affines that may carry the earlier points onto the later: shifts, and fits of nearest points from each."""
    shifts = (later[:, None, :_SEEDS] - earlier[:, :_SEEDS, None]).reshape(3, -1).T
    motions = np.tile(np.eye(4), (len(shifts) + 1, 1, 1))
    motions[1:, :3, 3] = shifts
    yield from motions[1:].copy()
    if min(earlier.shape[1], later.shape[1]) < 3:
        return
    for _ in range(_FITS):
        moved = motions[:, :3, :3] @ earlier + motions[:, :3, 3:]
        distances = np.linalg.norm(moved[..., None] - later[:, None], axis=1)
        targets, gaps = later.T[distances.argmin(axis=2)], distances.min(axis=2)
        weights = 1 / (1 + gaps[..., None] ** 2)  # a lesion that is gone has no near match
        weights /= weights.sum(axis=1, keepdims=True)
        sources, ends = ((weights * points).sum(axis=1, keepdims=True) for points in (earlier.T, targets))
        # Kabsch's rotation.
        left, _, right = np.linalg.svd((weights * (targets - ends)).swapaxes(1, 2) @ (earlier.T - sources))
        left[..., 2] *= np.linalg.det(left @ right)[:, None]
        motions[:, :3, :3] = left @ right
        motions[:, :3, 3:] = ends.swapaxes(1, 2) - motions[:, :3, :3] @ sources.swapaxes(1, 2)
    yield from motions
