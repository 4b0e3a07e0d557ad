"""One case: its edits, the effort that they took, and what a supervisor made of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from segeval.masks.names import label_order
from segeval.masks.runs import Array
from segeval.metrics.pair import MaskPair
from segeval.metrics.path_length import added_path_length_mm
from segeval.options.scoring import Settings
from segeval.stats.table import rows_of
from segeval.studies.cases import AUTOMATIC, LoadedCase, Masks, MaskSet, Studied, paired
from segeval.studies.edits.inference import KINDS, Edits, infer_edits
from segeval.studies.features import Features, as_table

CORRECTED, AUDITED = "corrected", "audited"
Row = dict[str, Any]


@dataclass(frozen=True)
class Edited:
    edits: list[Row]
    audit: list[Row] | None  # None if no supervisor saw the case
    effort: dict[str, Row]  # by label
    no_effort: Row  # for any label that no mask has
    lesions: dict[str, Features]  # of the automatic mask, by label
    deleted: dict[str, Array]


def edit_case(settings: Settings, case: MaskSet) -> Studied[Edited]:
    loaded = LoadedCase(case, settings)
    voxel_ml = loaded.grid.voxel_ml if loaded.grid.physical else np.nan

    def pairs(labels: dict[str, Masks], before: str, after: str) -> dict[str, MaskPair]:
        return {name: MaskPair(paired(masks[after], masks[before]), settings) for name, masks in labels.items()}

    no_effort = _effort(pairs({"": loaded.select("", {})}, AUTOMATIC, CORRECTED)[""])

    def analyse(labels: dict[str, Masks]) -> Edited:
        first_pass = pairs(labels, AUTOMATIC, CORRECTED)
        edits, lesions, deleted = infer_edits(first_pass)
        rows, audit = [row for part in edits for row in _rows(part, voxel_ml)], None
        if AUDITED in case.sources:
            audited, automatic = ({name: it[role].pred for name, it in labels.items()} for role in (AUDITED, AUTOMATIC))
            kept = (share for part in edits for share in part.share_in(audited).tolist())
            audit = [row | _verdict(share) for row, share in zip(rows, kept, strict=True)]
            # An edit that only returns to the automatic mask is already there, as an edit undone.
            for part in infer_edits(pairs(labels, CORRECTED, AUDITED)).edits:
                news = zip(_rows(part, voxel_ml), part.share_in(automatic).tolist(), strict=True)
                audit += [row | {"audit": "added"} for row, share in news if share != 1]
        effort = {name: _effort(pair) for name, pair in first_pass.items()}
        return Edited(
            sorted(rows, key=_order), audit and sorted(audit, key=_order), effort, no_effort, lesions, deleted
        )

    return loaded.study(analyse)


def _rows(edits: Edits, voxel_ml: float) -> list[Row]:
    changed = edits.added + edits.removed if edits.from_label is None else edits.features["voxels"]
    volumes = {
        "changed_ml": changed * voxel_ml,
        "added_ml": edits.added * voxel_ml,
        "removed_ml": edits.removed * voxel_ml,
    }
    table = as_table({"edit": edits.kinds, **volumes, **edits.features})
    return [row | {"label": edits.label, "from_label": edits.from_label} for row in rows_of(table)]


def _order(row: Row) -> tuple[Any, ...]:
    place = (round(row[axis] or 0, 2) for axis in ("x_mm", "y_mm", "z_mm"))
    return row.get("audit") == "added", label_order(row["label"]), KINDS.index(row["edit"]), -row["voxels"], *place


def _verdict(kept_share: float) -> Row:
    if np.isnan(kept_share):  # with --instances, a split or a merge may change no voxel
        return {}
    return {"audit": {1.0: "kept", 0.0: "undone"}.get(kept_share, "amended"), "kept_share": kept_share}


def _effort(pair: MaskPair) -> Row:
    corrected, automatic, shared = pair.ref.voxels, pair.pred.voxels, pair.shared_voxels
    row: Row = {"lesioned": int(corrected > 0), "dice": 2 * shared / (corrected + automatic) if corrected else None}
    if pair.grid.physical:
        voxels = {"auto_ml": automatic, "corrected_ml": corrected}
        voxels |= {"added_ml": corrected - shared, "removed_ml": automatic - shared}
        row |= {name: count * pair.grid.voxel_ml for name, count in voxels.items()}
        row["apl_mm"] = added_path_length_mm(pair.ref, pair.pred, pair.grid)
    return row
