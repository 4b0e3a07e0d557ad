"""Edits, inferred from how lesions overlap. In each pair, `ref` is the mask after the edits and `pred` before."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from segeval.masks.region import EMPTY, Region
from segeval.masks.runs import Array, Runs
from segeval.metrics.pair import MaskPair
from segeval.studies.cases import are_disjoint
from segeval.studies.features import Features, describe, stacked, taken

KINDS = ("add", "delete", "split", "merge", "relabel", "reshape")


class Change(NamedTuple):
    """Voxels that entered or left a label, each with the index of its edit."""

    label: str
    voxels: Runs
    is_gain: bool


@dataclass(frozen=True)
class Edits:
    """Some edits of one label. Each has the features of the lesion that was edited; for an add or a merge, made."""

    label: str
    kinds: Array
    added: Array  # voxels
    removed: Array
    features: Features
    changes: list[Change]
    from_label: str | None = None

    def share_in(self, masks: Mapping[str, Region]) -> Array:
        """The share of each edit's changed voxels that these masks have as the edit left them; NaN if it has none."""
        agreed, total = np.zeros((2, len(self.kinds)))
        for label, voxels, is_gain in self.changes:
            inside = voxels.within(masks.get(label, EMPTY))
            sizes, held = (np.bincount(it.values, it.lengths, len(total)) for it in (voxels, inside))
            total += sizes
            agreed += held if is_gain else sizes - held
        with np.errstate(invalid="ignore"):
            shares: Array = agreed / total
        return shares


class Inferred(NamedTuple):
    edits: list[Edits]
    lesions: dict[str, Features]  # of each label before the edits
    deleted: dict[str, Array]  # for each of those lesions, whether it was


def infer_edits(pairs: Mapping[str, MaskPair]) -> Inferred:
    """Relabelling is carried out first, so that its voxels are no part of another edit."""
    before = {label: describe(pair.lesions.pred, pair.grid) for label, pair in pairs.items()}
    deleted = {label: pair.lesions.links_per_pred == 0 for label, pair in pairs.items()}
    edits, moved = [], {label: pair.pred for label, pair in pairs.items()}
    for source, target, lesions in _relabelled(pairs, deleted):
        region = Region.of(lesions)
        moved[source], moved[target] = moved[source] - region, moved[target] | region
        edits.append(_relabel_edits(source, target, lesions, pairs))
    for label, pair in pairs.items():
        if moved[label] is pair.pred:
            edits.append(_edits_within(label, pair, pair, before[label]))
        else:
            rest = MaskPair(replace(pair.masks, pred=moved[label]), pair.options)
            edits.append(_edits_within(label, rest, pair, describe(rest.lesions.pred, pair.grid)))
    return Inferred(edits, before, deleted)


def _relabelled(pairs: Mapping[str, MaskPair], deleted: dict[str, Array]) -> Iterator[tuple[str, str, Runs]]:
    """Lesions that vanished from one label, or appeared in one, with over half of their voxels in another.

    Those that vanished are struck from `deleted`. Labels that overlap do not compete, so they have no such edits.
    """
    if len(pairs) < 2 or not all(
        are_disjoint([getattr(it, side) for it in pairs.values()]) for side in ("ref", "pred")
    ):
        return
    done = EMPTY
    for source, pair in pairs.items():
        orphans = pair.lesions.pred.select(deleted[source][pair.lesions.pred.values - 1])
        for target, other in pairs.items():
            if lesions := _mostly_in(orphans, pair.lesions.pred_voxels, other.ref):
                deleted[source][lesions.values - 1] = False
                done |= Region.of(lesions)
                yield source, target, lesions
    for target, pair in pairs.items():
        is_new = pair.lesions.links_per_ref == 0
        is_new[pair.lesions.ref.within(done).values - 1] = False
        orphans = pair.lesions.ref.select(is_new[pair.lesions.ref.values - 1])
        for source, other in pairs.items():
            if lesions := _mostly_in(orphans, pair.lesions.ref_voxels, other.pred):
                yield source, target, lesions.within(other.pred)


def _mostly_in(lesions: Runs, voxels: Array, region: Region) -> Runs | None:
    if not lesions or not lesions.box.intersection(region.box).size:
        return None
    inside = lesions.within(region)
    is_mostly_in = 2 * np.bincount(inside.values - 1, inside.lengths, len(voxels)) > voxels
    return lesions.select(is_mostly_in[lesions.values - 1])


def _relabel_edits(source: str, target: str, lesions: Runs, pairs: Mapping[str, MaskPair]) -> Edits:
    indices = Runs(lesions.starts, lesions.stops, np.unique(lesions.values, return_inverse=True)[1])
    features = describe(Runs(lesions.starts, lesions.stops, indices.values + 1), pairs[source].grid)
    for name in ("share_of_largest", "from_largest_mm"):  # they compare a label's lesions, and these have two labels
        features[name] *= np.nan
    changes = [Change(source, indices, is_gain=False), Change(target, indices.within(pairs[target].ref), is_gain=True)]
    none = np.zeros(len(features["voxels"]))
    return Edits(target, np.full(len(none), "relabel"), none, none, features, changes, source)


def _edits_within(label: str, pair: MaskPair, original: MaskPair, before: Features) -> Edits:
    """The lesions before and after are the nodes of one list. Each node's voxels belong to one edit, its owner."""
    lesions = pair.lesions
    first_after = len(lesions.pred_voxels)
    old, new = lesions.link_pred, lesions.link_ref + first_after
    links = np.concatenate((lesions.links_per_pred, lesions.links_per_ref))
    nodes = np.arange(len(links))
    owners, is_after = nodes.copy(), nodes >= first_after
    follows_old, follows_new = links[new] == 1, (links[old] == 1) & (links[new] > 1)
    owners[new[follows_old]], owners[old[follows_new]] = old[follows_old], new[follows_new]
    shared = np.bincount(np.concatenate((old, new)), np.tile(lesions.link_voxels, 2), len(nodes))
    unshared = np.concatenate((lesions.pred_voxels, lesions.ref_voxels)) - shared
    added, removed = (np.bincount(owners, unshared * side, len(nodes)) for side in (is_after, ~is_after))
    kinds = np.array([["delete", "reshape", "split"], ["add", "", "merge"]])[is_after.astype(int), links.clip(max=2)]
    rows = ((owners == nodes) & ((links != 1) | (added + removed > 0))).nonzero()[0]
    features = stacked([before, describe(lesions.ref, pair.grid)]) if is_after[rows].any() else before
    row_of = rows.searchsorted(owners)
    changes = []
    for side, offset, region, is_gain in (
        (lesions.ref, first_after, (pair.ref - pair.pred) - original.pred, True),
        (lesions.pred, 0, (pair.pred - pair.ref) & original.pred, False),
    ):
        voxels = side.within(region)
        changes.append(Change(label, Runs(voxels.starts, voxels.stops, row_of[voxels.values - 1 + offset]), is_gain))
    return Edits(label, kinds[rows], added[rows], removed[rows], taken(features, rows), changes)
