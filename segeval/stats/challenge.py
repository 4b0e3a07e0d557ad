"""The tables of a challenge protocol, and the confusion between labels."""

from collections import defaultdict
from typing import Any

from segeval.metrics.confusion import BACKGROUND
from segeval.run.record import CaseRecord
from segeval.stats.cohort import Cohort
from segeval.stats.table import Table, from_rows


def challenge_outputs(cohort: Cohort) -> tuple[dict[str, Table], dict[str, Any]]:
    """Tables by file name without .csv, and JSON documents by file name. May raise CohortError."""
    tables = challenge_tables(cohort)
    if cohort.settings.protocol != "nnunet":
        return tables, {}
    from segeval.stats.protocol import nnunet_summary

    return tables, {"summary.json": nnunet_summary(tables["protocol"], tables["protocol_summary"], cohort)}


def challenge_tables(cohort: Cohort) -> dict[str, Table]:
    settings = cohort.settings
    records = [it for it in cohort.records if it.status != "missing" or settings.missing != "skip"]
    tables = {"confusion": _confusion(records, cohort)} if settings.confusion else {}
    if settings.protocol is not None:
        from segeval.stats.protocol import aggregate, case_table, protocol_scores

        scores = protocol_scores(records, cohort)
        tables |= {"protocol": case_table(scores), "protocol_summary": aggregate(scores, settings.protocol)}
    return tables


def _confusion(records: list[CaseRecord], cohort: Cohort) -> Table:
    """A row for each two labels that share voxels anywhere in the cohort."""
    # A structure that was not annotated would count as background.
    details = [record.details["confusion"] for record in records if not cohort.is_left_out(record.case)]
    key_of = {BACKGROUND: BACKGROUND} | cohort.key_of
    names = [BACKGROUND, *cohort.labels]
    place = {key_of[name]: number for number, name in enumerate(names)}
    cells: dict[tuple[int, int], list[tuple[int, float | None]]] = defaultdict(list)
    totals: dict[int, int] = defaultdict(int)
    for it in details:
        for ref, pred, voxels in it["cells"]:
            cells[place[key_of[ref]], place[key_of[pred]]].append((voxels, it["voxel_ml"]))
        for ref, voxels in it["ref_voxels"].items():
            totals[place[key_of[ref]]] += voxels
    rows = []
    for (ref, pred), found in sorted(cells.items()):
        voxels = sum(count for count, _ in found)
        volumes = [count * voxel_ml for count, voxel_ml in found if voxel_ml is not None]
        volume_ml = sum(volumes) if len(volumes) == len(found) else None
        rows.append((names[ref], names[pred], voxels, volume_ml, voxels / totals[ref], len(found)))
    columns = ("ref_label", "pred_label", "voxels", "volume_ml", "share_of_ref", "cases")
    return from_rows(columns, (dict(zip(columns, row, strict=True)) for row in rows))
