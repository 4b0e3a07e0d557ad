"""What became of each lesion between two visits, on each side, and which of those changes agree."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segeval.commands.changes import ChangeLimits
from segeval.commands.changes.registration import misregistration
from segeval.core import keys
from segeval.core.grid import FLOAT32_SLACK, Grid
from segeval.core.morphology import ALL_AXES, Connectivity, components, dilated, row_steps
from segeval.core.region import EMPTY, Array, Region, Runs, Spans
from segeval.dataset.cases import PRED, REF
from segeval.errors import InputError
from segeval.metrics.aligned import AlignedCase, Members
from segeval.metrics.lesion_extent import axial_diameters_mm
from segeval.metrics.lesions import Lesions, centroids, large_to_small
from segeval.metrics.pair import MaskPair

CHANGES = ("new", "enlarging", "stable", "shrinking", "gone")


@dataclass(frozen=True)
class Tracks:
    """A track joins the lesions of both visits that are linked, so lesions that merge or split are one.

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


def links_between(visits: Lesions, connectivity: Connectivity) -> Array:
    """A row of earlier and a row of later lesions, from 0. `visits` has them as its reference and its prediction.

    Registered visits still differ by about a voxel, which moves a thin lesion off itself. So a lesion that would be
    gone and one that would be new are linked if they touch.
    """
    links = np.array([visits.link_ref, visits.link_pred])
    gone = visits.ref.select(visits.links_per_ref[visits.ref.values - 1] == 0)
    new = visits.pred.select(visits.links_per_pred[visits.pred.values - 1] == 0)
    if not (gone and new):
        return links
    steps, widths = np.array(row_steps(connectivity, ALL_AXES)).T[..., None]
    here, there, _ = Spans((gone.starts + steps - widths).ravel(), (gone.stops + steps + widths).ravel()).overlaps(new)
    return np.hstack([links, [gone.values[here % len(gone.values)] - 1, new.values[there] - 1]])


def follow(visits: Lesions, links: Array, voxel_ml: float, limits: ChangeLimits) -> Tracks:
    earlier = len(visits.ref_voxels)
    tracks = _linked_groups(earlier + len(visits.pred_voxels), links[0], links[1] + earlier)
    count = int(tracks.max(initial=-1)) + 1
    before = np.bincount(tracks[:earlier], visits.ref_voxels, count)
    after = np.bincount(tracks[earlier:], visits.pred_voxels, count)
    difference = np.abs(after - before)
    is_changed = difference >= np.minimum(before, after) * limits.min_change_pct / 100 / FLOAT32_SLACK
    is_changed &= (difference > 0) & (difference * voxel_ml >= limits.min_change_ml / FLOAT32_SLACK)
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


EARLIER = {REF: "earlier_ref", PRED: "earlier_pred"}  # the roles of the visit before
LESION_COLUMNS = ("side", "lesion", "change", "agreed", "from_ml", "to_ml", "diameter_mm", "x_mm", "y_mm", "z_mm")


@dataclass(frozen=True)
class LabelChanges:
    # By change: the reference's lesions, the prediction's, the reference's that were found, and the false ones.
    counts: dict[str, tuple[int, int, int, int]] = field(default_factory=lambda: dict.fromkeys(CHANGES, (0, 0, 0, 0)))
    lesions: dict[str, list[Any]] = field(default_factory=dict)  # LESION_COLUMNS
    is_cut: bool = False  # whether some voxels lie outside the field of view of one visit


def case_changes(case: AlignedCase, labels: Mapping[str, Members], limits: ChangeLimits) -> dict[str, LabelChanges]:
    changes = {name: _label_changes(case, members, limits) for name, members in labels.items()}
    # Judged on all labels together, since one label's only lesion may well go while another comes.
    before, after = (
        _seen_at_both_visits(case, Region.union(_voxels(case, role, members) for members in labels.values()))
        for role in (EARLIER[REF], REF)
    )
    if not limits.registered and before and after and not (before & after or dilated(before, 26) & after):
        raise _not_registered(case, "both references have lesions, but none overlap or touch")
    return changes


def _not_registered(case: AlignedCase, evidence: str) -> InputError:
    return InputError(
        case.ref.source_name,
        f"it does not seem to be registered to the visit before: {evidence}",
        "Register the visits first. If they are registered, and the lesions did change so, pass --registered",
    )


def _label_changes(case: AlignedCase, members: Members, limits: ChangeLimits) -> LabelChanges:
    if not case.grid.physical:
        raise InputError(case.ref.source_name, "a 2D image without a pixel size has no volume", "Pass --spacing")
    tracks, is_cut = {}, False
    for side, earlier in EARLIER.items():
        # Against an absent visit every lesion would be new, so withholding one could raise the recall.
        is_absent = side == PRED and any(role in case.missing or case.lacks(role, members) for role in (side, earlier))
        regions = [EMPTY if is_absent else _voxels(case, role, members) for role in (earlier, side)]
        seen = [_seen_at_both_visits(case, region) for region in regions]
        is_cut |= any(part.voxels < whole.voxels for part, whole in zip(seen, regions, strict=True))
        before, after = (components(region, case.options.metrics.connectivity) for region in seen)
        visits = Lesions(before, after)
        links = links_between(visits, case.options.metrics.connectivity)
        if side == REF and not limits.registered and (evidence := misregistration(visits, links, case.grid)):
            raise _not_registered(case, evidence)
        tracks[side] = follow(visits, links, case.grid.voxel_ml, limits)
    counts, parts = {}, {side: list[dict[str, Array]]() for side in EARLIER}
    for change in CHANGES:
        ref, pred = (tracks[side].with_change(change) for side in EARLIER)
        masks = replace(
            case.carried(REF, members), ref=Region.of(ref), pred=Region.of(pred), ref_objects=ref, pred_objects=pred
        )
        lesions = MaskPair(masks, case.options).lesions  # so that they are matched as `evaluate` matches them
        counts[change] = (len(lesions.ref_voxels), len(lesions.pred_voxels), *lesions.counts[:2])
        for side, whole, kept, agreed in (
            (REF, ref, lesions.ref, lesions.detected),
            (PRED, pred, lesions.pred, ~lesions.false_positive),
        ):
            if kept:
                parts[side].append(_columns(tracks[side], whole, kept, case.grid) | {"agreed": agreed.astype(int)})
    table: dict[str, list[Any]] = {name: [] for name in LESION_COLUMNS}
    for side, own in parts.items():
        count = sum(len(part["agreed"]) for part in own)
        table["side"] += [side] * count
        table["lesion"] += range(1, count + 1)
        for part in own:
            order = large_to_small(
                np.maximum(part["from_ml"], part["to_ml"]), np.array([part[f"{axis}_mm"] for axis in "xyz"])
            )
            for name, values in part.items():
                table[name] += values[order].tolist()
    return LabelChanges(counts, table, is_cut)


def _voxels(case: AlignedCase, role: str, members: Members) -> Region:
    """A lesion that resampling erased was there all the same, and must not make a later one new."""
    masks = case.carried(role, members)
    return masks.pred | masks.lost_places


def _seen_at_both_visits(case: AlignedCase, region: Region) -> Region:
    """Nobody knows what changed where one visit has no image. A cropped mask is empty beyond its edge."""
    for role in (REF, EARLIER[REF]):
        grid, alignment = case.masks[role].grid, case.alignments[role]
        if grid.is_crop or not region or role in case.missing:
            continue
        if alignment.kind == "same":
            region = region.clipped(grid.box)
            continue

        def is_seen(voxels: Array, grid: Grid = grid, alignment: Any = alignment) -> Array:
            return keys.inside(grid.box, keys.pack(alignment.source_indices(keys.unpack(voxels))))

        if not (is_seen(region.starts).all() and is_seen(region.stops - 1).all()):
            voxels = region.voxel_keys()
            seen = voxels[is_seen(voxels)]
            region = Region.from_runs(seen, seen + 1)
    return region


def _columns(tracks: Tracks, whole: Runs, kept: Runs, grid: Grid) -> dict[str, Array]:
    """`kept` are some of the `whole` runs, numbered again from 1."""
    voxels = np.bincount(kept.values, kept.lengths)[1:]
    numbers = np.empty(len(voxels), np.int64)
    numbers[kept.values - 1] = whole.values[whole.starts.searchsorted(kept.starts)] - 1
    x, y, z = grid.to_ras_mm(centroids(kept, voxels)).round(6) + 0.0
    return {
        "change": tracks.changes[numbers],
        "from_ml": tracks.before_voxels[numbers] * grid.voxel_ml,
        "to_ml": tracks.after_voxels[numbers] * grid.voxel_ml,
        "diameter_mm": axial_diameters_mm(grid, kept).round(6),
        "x_mm": x,
        "y_mm": y,
        "z_mm": z,
    }
