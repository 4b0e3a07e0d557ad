"""One case: its edits, the effort that they took, and what a supervisor made of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from segeval.masks.aligned import AlignedLabel
from segeval.masks.alignment import Alignment
from segeval.masks.names import label_order
from segeval.masks.region import Region
from segeval.masks.runs import Array
from segeval.metrics.pair import MaskPair
from segeval.metrics.path_length import added_path_length_mm
from segeval.options.scoring import Settings
from segeval.studies.cases import LoadedCase, Masks, Studied, paired
from segeval.studies.edits.inference import KINDS, Edits, infer_edits
from segeval.studies.features import FEATURES, Features, describe, in_order, stacked, taken
from segeval.studies.finding import AUTOMATIC, MaskSet

CORRECTED, AUDITED = "corrected", "audited"
EDIT_COLUMNS = ("label", "edit", "from_label", "changed_ml", "added_ml", "removed_ml", *FEATURES)
AUDIT_COLUMNS = (*EDIT_COLUMNS[:2], "audit", "kept_share", *EDIT_COLUMNS[2:])
Row = dict[str, Any]
Columns = dict[str, Array]


@dataclass(frozen=True)
class Edited:
    edits: Columns
    audit: Columns | None  # None if no supervisor saw the case
    effort: dict[str, Row]  # by label
    no_effort: Row  # for any label that no mask has
    lesions: dict[str, Features]  # of the automatic mask, by label, with the column `deleted`


def edit_case(settings: Settings, case: MaskSet) -> Studied[Edited] | None:
    """None for a case that --missing skips."""
    loaded = LoadedCase(case, settings)
    if AUTOMATIC not in loaded.masks:
        return None
    voxel_ml = loaded.grid.voxel_ml if loaded.grid.physical else np.nan

    def pairs(labels: dict[str, Masks], before: str, after: str) -> dict[str, MaskPair]:
        return {name: MaskPair(paired(masks[after], masks[before]), settings) for name, masks in labels.items()}

    no_effort = _effort(pairs({"": loaded.select("", {})}, AUTOMATIC, CORRECTED)[""])

    def analyse(labels: dict[str, Masks]) -> Edited:
        first_pass = pairs(labels, AUTOMATIC, CORRECTED)
        edits, lesions, deleted = infer_edits(first_pass)
        parts, audit = [_columns(part, voxel_ml) for part in edits], None
        if AUDITED in case.masks:
            audited, automatic = ({name: it[role].pred for name, it in labels.items()} for role in (AUDITED, AUTOMATIC))
            judged = [columns | _verdicts(part.share_in(audited)) for columns, part in zip(parts, edits, strict=True)]
            new = [_new_edits(it, automatic, voxel_ml) for it in infer_edits(pairs(labels, CORRECTED, AUDITED)).edits]
            audit = stacked([_in_order(judged, AUDIT_COLUMNS), _in_order(new, AUDIT_COLUMNS)], AUDIT_COLUMNS)
        effort = {name: _effort(pair) for name, pair in first_pass.items()}
        for name, masks in labels.items():
            lesions[name] = lesions[name] | {"deleted": deleted[name]}
            if stored := loaded.as_stored(masks, AUTOMATIC):
                lesions[name] = _as_rules_see(*stored, first_pass[name], deleted[name])
        return Edited(_in_order(parts, EDIT_COLUMNS), audit, effort, no_effort, lesions)

    return loaded.study(analyse)


def _as_rules_see(stored: AlignedLabel, alignment: Alignment, pair: MaskPair, deleted: Array) -> Features:
    """`apply-rules` measures whole lesions on the mask's own grid. Those that were not compared are left out."""
    lesions, compared = MaskPair(stored, pair.options).lesions.pred, pair.lesions.pred
    features, carried = describe(lesions, stored.grid), alignment.runs(lesions)
    numbers = np.arange(len(features["voxels"])) + 1
    is_kept = np.isin(numbers, carried.within(compared.select(~deleted[compared.values - 1])).values)
    return taken(features | {"deleted": ~is_kept}, np.isin(numbers, carried.within(compared).values))


def _columns(edits: Edits, voxel_ml: float) -> Columns:
    changed = edits.added + edits.removed if edits.from_label is None else edits.features["voxels"]
    return edits.features | {
        "label": np.full(len(changed), edits.label, object),
        "edit": edits.kinds.astype(object),
        "from_label": np.full(len(changed), edits.from_label, object),
        "changed_ml": changed * voxel_ml,
        "added_ml": edits.added * voxel_ml,
        "removed_ml": edits.removed * voxel_ml,
    }


def _in_order(parts: list[Columns], names: tuple[str, ...]) -> Columns:
    """By label and kind, then from large to small."""
    columns = stacked(parts, names)
    order = in_order(columns)
    for name, values in (("edit", KINDS), ("label", sorted(set(columns["label"]), key=label_order))):
        ranks = {value: rank for rank, value in enumerate(values)}
        order = order[np.argsort([ranks[value] for value in columns[name][order]], kind="stable")]
    return taken(columns, order)


def _verdicts(kept_shares: Array) -> Columns:
    """With --instances, a split or a merge may change no voxel. It then has no verdict."""
    verdicts = np.full(len(kept_shares), None, object)
    for verdict, holds in (("undone", kept_shares == 0), ("amended", kept_shares > 0), ("kept", kept_shares == 1)):
        verdicts[holds] = verdict
    return {"audit": verdicts, "kept_share": kept_shares}


def _new_edits(edits: Edits, automatic: dict[str, Region], voxel_ml: float) -> Columns:
    """One that only returns to the automatic mask is already listed, as an edit undone."""
    count = len(edits.kinds)
    verdicts = {"audit": np.full(count, "added", object), "kept_share": np.full(count, np.nan)}
    return taken(_columns(edits, voxel_ml) | verdicts, edits.share_in(automatic) != 1)


def _effort(pair: MaskPair) -> Row:
    corrected, automatic, shared = pair.ref.voxels, pair.pred.voxels, pair.shared_voxels
    row: Row = {"lesioned": int(corrected > 0), "dice": 2 * shared / (corrected + automatic) if corrected else None}
    if pair.grid.physical:
        voxels = {"auto_ml": automatic, "corrected_ml": corrected}
        voxels |= {"added_ml": corrected - shared, "removed_ml": automatic - shared}
        row |= {name: count * pair.grid.voxel_ml for name, count in voxels.items()}
        row["apl_mm"] = added_path_length_mm(pair.ref, pair.pred, pair.grid)
    return row
