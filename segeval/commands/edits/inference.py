"""Edits, inferred from how lesions overlap. In each pair, `ref` is the mask after the edits and `pred` before."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from segeval.commands.edits import EditsOptions
from segeval.core.alignment import Alignment
from segeval.core.region import EMPTY, Array, Region, Runs
from segeval.dataset.cases import AUTOMATIC
from segeval.labels.names import label_order
from segeval.metrics.aligned import AlignedCase, AlignedLabel, Members
from segeval.metrics.bridges import shortest_bridge
from segeval.metrics.families.surface import added_path_mm
from segeval.metrics.features import COMPARABLE, FEATURES, Features, describe, in_order, stacked, taken
from segeval.metrics.pair import MaskPair
from segeval.pipeline.command import Run
from segeval.pipeline.loading import are_disjoint
from segeval.pipeline.studies import study_case
from segeval.results.records import CaseRecord

CORRECTED, AUDITED = "corrected", "audited"
KINDS = ("add", "delete", "split", "merge", "relabel", "reshape")
GAP = "gap_mm"  # of a merge: from its largest part to the nearest other. Only the rules of groups use it
VERDICTS = ("undone", "amended", "kept", "added")
EDIT_COLUMNS = ("label", "edit", "from_label", "changed_ml", "added_ml", "removed_ml", *FEATURES)
AUDIT_COLUMNS = (*EDIT_COLUMNS[:2], "audit", "kept_share", *EDIT_COLUMNS[2:])
# For a lesion before the edits, and for one after them: by whether it overlaps none, one or several of the others.
_KIND_BY_LINKS = np.array(
    [list(map(KINDS.index, kinds)) for kinds in (("delete", "reshape", "split"), ("add", "reshape", "merge"))], np.int8
)

Effort = dict[str, int | float | None]  # columns of cases.csv
Columns = dict[str, Array]  # a word is given by its place in the case's labels, KINDS or VERDICTS; -1 is none


@dataclass(frozen=True)
class Edited:
    labels: list[str]
    edits: Columns
    audit: Columns | None  # None if no supervisor saw the case
    effort: dict[str, Effort]  # by label
    no_effort: Effort  # for any label that no mask has
    lesions: dict[str, Features]  # of the automatic mask, by label, with the column `deleted`


class Change(NamedTuple):
    """Voxels that entered or left a label, each with the index of its edit."""

    label: str
    voxels: Runs
    is_gain: bool


@dataclass(frozen=True)
class Edits:
    """Some edits of one label. Each has the features of the lesion that was edited; for an add or a merge, made."""

    label: str
    kinds: Array  # places in KINDS
    added: Array  # voxels
    removed: Array
    features: Features
    changes: list[Change]
    from_label: str | None = None

    def proportion_in(self, masks: Mapping[str, Region]) -> Array:
        """The proportion of each edit's changed voxels that these masks keep as it left them; NaN if it has none."""
        agreed, total = np.zeros((2, len(self.kinds)))
        for label, voxels, is_gain in self.changes:
            inside = voxels.within(masks.get(label, EMPTY))
            sizes, held = (np.bincount(runs.values, runs.lengths, len(total)) for runs in (voxels, inside))
            total += sizes
            agreed += held if is_gain else sizes - held
        with np.errstate(invalid="ignore"):
            proportions: Array = agreed / total
        return proportions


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
        are_disjoint([getattr(pair, side) for pair in pairs.values()]) for side in ("ref", "pred")
    ):
        return
    if len({pair.grid.affine.tobytes() for pair in pairs.values() if pair.ref or pair.pred}) > 1:
        return  # contours, each on a lattice of its own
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
    return Edits(target, np.full(len(none), KINDS.index("relabel"), np.int8), none, none, features, changes, source)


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
    kinds = _KIND_BY_LINKS[is_after.astype(int), links.clip(max=2)]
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
    gaps_mm = np.full(len(rows), np.nan)
    for place in (kinds[rows] == KINDS.index("merge")).nonzero()[0] if pair.grid.physical else ():
        gaps_mm[place] = _gap_mm(pair, old[new == rows[place]])
    return Edits(label, kinds[rows], added[rows], removed[rows], taken(features, rows) | {GAP: gaps_mm}, changes)


def _gap_mm(pair: MaskPair, parts: Array) -> float:
    runs = pair.lesions.pred.select(np.isin(pair.lesions.pred.values, parts + 1))
    is_largest = runs.values == parts[pair.lesions.pred_voxels[parts].argmax()] + 1
    bridge = shortest_bridge(Region.of(runs.select(~is_largest)), Region.of(runs.select(is_largest)), pair.grid)
    return bridge.length_mm if bridge else np.nan


def edit_case(case: AlignedCase, run: Run[EditsOptions]) -> CaseRecord:
    if case.is_drawn:
        from segeval.commands.edits.rounding import without_rounding

        case = without_rounding(case, CORRECTED)
    no_effort = _effort(case.pair(CORRECTED, AUTOMATIC, Members()))

    def pairs(labels: Mapping[str, Members], before: str, after: str, among: list[Members]) -> dict[str, MaskPair]:
        """A label that is skipped takes no part in a relabelling either."""
        skipping = [role for role in (before, after) if run.rule(role) == "skip"]
        return {
            name: case.measured_pair(after, before, members, among)
            for name, members in labels.items()
            if not any(case.lacks(role, members) for role in skipping)
        }

    def analyse(labels: Mapping[str, Members]) -> Edited:
        # Contours of labels that can be relabelled as each other need one lattice.
        may_compete = case.is_drawn and any(
            are_disjoint([case.carried(role, members).pred for members in labels.values()]) for role in case.masks
        )
        among = list(labels.values()) if may_compete else []
        names, first_pass = sorted(labels, key=label_order), pairs(labels, AUTOMATIC, CORRECTED, among)
        edits, lesions, deleted = infer_edits(first_pass)
        parts, audit = [_columns(part, names, first_pass) for part in edits], None
        if AUDITED in case.masks:
            audited, automatic = (
                {name: case.measured(role, members, among).pred for name, members in labels.items()}
                for role in (AUDITED, AUTOMATIC)
            )
            judged = [own | _verdicts(part.proportion_in(audited)) for own, part in zip(parts, edits, strict=True)]
            second_pass = pairs(labels, CORRECTED, AUDITED, among)
            second_edits = infer_edits(second_pass).edits
            new = [_new_edits(part, _columns(part, names, second_pass), automatic) for part in second_edits]
            audit = stacked([_in_order(judged, AUDIT_COLUMNS), _in_order(new, AUDIT_COLUMNS)], AUDIT_COLUMNS)
        for name, pair in first_pass.items():
            if case.is_drawn or pair.masks.extent:  # `apply-rules` sees whole lesions, on the scan's voxels
                pair = case.pair(CORRECTED, AUTOMATIC, labels[name])
                lesions[name], deleted[name] = describe(pair.lesions.pred, pair.grid), pair.lesions.links_per_pred == 0
            features = lesions[name] | {"deleted": deleted[name]}
            if stored := case.as_stored(AUTOMATIC, labels[name]):
                features = _as_rules_see(*stored, pair, deleted[name])
            lesions[name] = {column: features[column] for column in (*COMPARABLE, "deleted")}
        effort = {name: _effort(pair) for name, pair in first_pass.items()}
        return Edited(names, _in_order(parts, (*EDIT_COLUMNS, GAP)), audit, effort, no_effort, lesions)

    return study_case(case, analyse)


def _as_rules_see(stored: AlignedLabel, alignment: Alignment, pair: MaskPair, deleted: Array) -> Features:
    """`apply-rules` measures whole lesions on the mask's own grid. Those that were not compared are left out."""
    lesions, compared = MaskPair(stored, pair.options).lesions.pred, pair.lesions.pred
    features, carried = describe(lesions, stored.grid), alignment.runs(lesions)
    numbers = np.arange(len(features["voxels"])) + 1
    is_kept = np.isin(numbers, carried.within(compared.select(~deleted[compared.values - 1])).values)
    return taken(features | {"deleted": ~is_kept}, np.isin(numbers, carried.within(compared).values))


def _columns(edits: Edits, labels: Sequence[str], pairs: Mapping[str, MaskPair]) -> Columns:
    grid = pairs[edits.label].grid
    voxel_ml = grid.voxel_ml if grid.physical else np.nan
    changed = edits.added + edits.removed if edits.from_label is None else edits.features["voxels"]
    source = -1 if edits.from_label is None else labels.index(edits.from_label)
    return edits.features | {
        "label": np.full(len(changed), labels.index(edits.label), np.int32),
        "edit": edits.kinds,
        GAP: edits.features.get(GAP, np.full(len(changed), np.nan)),
        "from_label": np.full(len(changed), source, np.int32),
        "changed_ml": changed * voxel_ml,
        "added_ml": edits.added * voxel_ml,
        "removed_ml": edits.removed * voxel_ml,
    }


def _in_order(parts: list[Columns], names: tuple[str, ...]) -> Columns:
    """By label and kind, then from large to small."""
    columns = stacked(parts, names)
    order = in_order(columns)
    return taken(columns, order[np.lexsort((columns["edit"][order], columns["label"][order]))])


def _verdicts(kept: Array) -> Columns:
    """With --instances, a split or a merge may change no voxel. It then has no verdict."""
    holds = {"undone": kept == 0, "kept": kept == 1, "amended": kept > 0}
    return {"audit": np.select(list(holds.values()), list(map(VERDICTS.index, holds)), -1), "kept_share": kept}


def _new_edits(edits: Edits, columns: Columns, automatic: dict[str, Region]) -> Columns:
    """One that only returns to the automatic mask is already listed, as an edit undone."""
    count = len(edits.kinds)
    verdicts = {"audit": np.full(count, VERDICTS.index("added")), "kept_share": np.full(count, np.nan)}
    return taken(columns | verdicts, edits.proportion_in(automatic) != 1)


def _effort(pair: MaskPair) -> Effort:
    corrected, automatic, shared = pair.ref.voxels, pair.pred.voxels, pair.shared_voxels
    dice = 2 * shared / (corrected + automatic) if corrected else None
    row: Effort = {"lesioned": int(corrected > 0), "dice": dice}
    if pair.grid.physical:
        voxels = {"auto_ml": automatic, "corrected_ml": corrected}
        voxels |= {"added_ml": corrected - shared, "removed_ml": automatic - shared}
        row |= {name: count * pair.grid.voxel_ml for name, count in voxels.items()}
        row["apl_mm"] = added_path_mm(pair, tolerance_mm=0)
    return row
