"""A cohort's tables under a protocol, and its confusion between labels."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from segeval.errors import CohortError, format_list
from segeval.labels.names import name_keys
from segeval.metrics.families.overlap import BACKGROUND
from segeval.metrics.protocols import ABSENT, Protocol, ProtocolResults, Values, protocol_named
from segeval.metrics.registry import Better
from segeval.results.records import CaseRecord, Confusion, ProtocolScores
from segeval.stats.bootstrap import quantiles
from segeval.stats.cohort import Cohort
from segeval.table import Table

Scores = dict[str, dict[str, Values]]  # by case, then label

_SPREAD = {"min": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "max": 1}
_COLUMNS = ("protocol", "label", "metric", "value", "n", "sd", *_SPREAD)


def challenge_outputs(cohort: Cohort) -> tuple[dict[str, Table], dict[str, Any]]:
    """Tables by file name without .csv, and JSON documents by file name. May raise CohortError."""
    tables, settings = challenge_tables(cohort), cohort.settings
    if settings.metrics.protocol is None:
        return tables, {}
    paths = {record.case: {role: file.path for role, file in record.inputs.items()} for record in cohort.records}
    results = ProtocolResults(tables["protocol"], tables["protocol_summary"], settings, cohort.labels, paths)
    return tables, {name: make(results) for name, make in protocol_named(settings.metrics.protocol).files.items()}


def challenge_tables(cohort: Cohort) -> dict[str, Table]:
    settings = cohort.settings
    records = [record for record in cohort.records if record.status != "missing" or settings.missing != "skip"]
    tables = {"confusion": _confusion(records, cohort)} if settings.metrics.confusion else {}
    if settings.metrics.protocol is not None:
        protocol = protocol_named(settings.metrics.protocol)
        scores = protocol_scores(protocol, records, cohort)
        tables |= {"protocol": _case_table(scores), "protocol_summary": _summary_table(protocol, scores, cohort)}
    return tables


def protocol_scores(protocol: Protocol, records: list[CaseRecord], cohort: Cohort) -> Scores:
    """Raises a CohortError if the protocol does not fit a case."""

    def as_worst(values: Values) -> Values:
        return dict.fromkeys(_numbers(values)) | dict(protocol.worst)

    stored = {record.case: cast(ProtocolScores, record.protocol) for record in records}
    if misfits := {case: found.misfit for case, found in stored.items() if found.misfit}:
        cause, remedy = next(iter(misfits.values()))
        if any(misfits):  # a pair of arrays has no name
            cause += f" ({format_list(misfits, 3)})"
        raise CohortError(f"--protocol {protocol.name}", cause, remedy)
    scores = {case: dict(found.labels) for case, found in stored.items()}
    for record in records:
        if record.status == "missing" and cohort.settings.missing == "worst":
            for label in stored[record.case].lesion_free:
                scores[record.case][label] = as_worst(scores[record.case][label])
    if any(ABSENT in labels for labels in scores.values()):
        scores = _on_cohort_labels(protocol, scores, cohort.labels)
    return {
        case: {
            label: as_worst(values) if cohort.is_worst(case, label) else values
            for label, values in labels.items()
            if not cohort.is_left_out(case, label)
        }
        for case, labels in scores.items()
    }


def _on_cohort_labels(protocol: Protocol, scores: Scores, cohort_labels: list[str]) -> Scores:
    """Where each case was scored for the labels that it has, give it all of the cohort's."""
    key_of = name_keys([cohort_labels, *scores.values()])
    known = {key_of[label] for label in cohort_labels}
    others = {
        label
        for labels in scores.values()
        for label, values in labels.items()
        if key_of[label] not in known and (values["ref_voxels"] or values["pred_voxels"])
    }
    if others:
        cause = f"it compares equal values only, and one side has {format_list(sorted(others))}"
        raise CohortError(f"--protocol {protocol.name}", cause, "Pass --binary, or --label NAME=REF_VALUES:PRED_VALUES")
    completed = {}
    for case, labels in scores.items():
        by_key = {key_of[label]: values for label, values in labels.items()}
        completed[case] = {label: by_key.get(key_of[label], labels[ABSENT]) for label in cohort_labels}
    return completed


def _case_table(scores: Scores) -> Table:
    rows = (
        {"case": case, "label": label, "metric": metric, "value": value}
        for case, labels in scores.items()
        for label, values in labels.items()
        for metric, value in _numbers(values).items()
    )
    return Table.from_rows(("case", "label", "metric", "value"), rows)


def _summary_table(protocol: Protocol, scores: Scores, cohort: Cohort) -> Table:
    by_label = defaultdict(list)
    for labels in scores.values():
        for label, values in labels.items():
            by_label[label].append(values)
    # As in summary.csv, an error without a worst value has no mean where a prediction was withheld.
    unbounded = {name for name, better in protocol.ranked.items() if better is Better.LOWER} - protocol.worst.keys()
    withheld = {row.label for row in cohort.rows if row.status == "missing" and cohort.settings.missing == "worst"}
    rows = []
    for label, cases in by_label.items():
        if label in withheld or (withheld and label not in cohort.labels):
            cases[:] = [values | dict.fromkeys(unbounded) for values in cases]
        rows += [row | {"label": label} for row in _summary_rows(protocol, cases)]
    rows += protocol.further_rows(Table.from_rows(_COLUMNS, rows))
    return Table.from_rows(_COLUMNS, (row | {"protocol": protocol.name} for row in rows))


def _summary_rows(protocol: Protocol, cases: list[Values]) -> Iterator[dict[str, Any]]:
    """The protocol's own totals, or else each metric's mean over the cases that define it."""
    if protocol.totals:
        for metric, value in protocol.totals(cases).items():
            yield {"metric": metric, "value": value, "n": len(cases)}
        return
    for metric in cases[0]:
        sample = np.sort(np.array([case[metric] for case in cases if case[metric] is not None], float))
        row: dict[str, Any] = {"metric": metric, "value": None, "n": len(sample)}
        if len(sample):
            row |= {"value": float(sample.mean()), "sd": float(sample.std(ddof=1)) if len(sample) > 1 else None}
            row |= zip(_SPREAD, map(float, quantiles(sample, tuple(_SPREAD.values()))), strict=True)
        yield row


def _numbers(values: Values) -> Values:
    return {metric: value for metric, value in values.items() if not isinstance(value, list)}


def _confusion(records: list[CaseRecord], cohort: Cohort) -> Table:
    """A row for each two labels that share voxels anywhere in the cohort."""
    # A structure that was not annotated would count as background.
    confusions = [cast(Confusion, record.confusion) for record in records if not cohort.is_left_out(record.case)]
    key_of = {BACKGROUND: BACKGROUND} | cohort.key_of
    names = [BACKGROUND, *cohort.labels]
    place = {key_of[name]: number for number, name in enumerate(names)}
    cells: dict[tuple[int, int], list[tuple[int, float | None]]] = defaultdict(list)
    totals: dict[int, int] = defaultdict(int)
    for confusion in confusions:
        for ref, pred, voxels in confusion.cells:
            cells[place[key_of[ref]], place[key_of[pred]]].append((voxels, confusion.voxel_ml))
        for ref, voxels in confusion.ref_voxels.items():
            totals[place[key_of[ref]]] += voxels
    rows = []
    for (row, column), found in sorted(cells.items()):
        voxels = sum(count for count, _ in found)
        volumes = [count * voxel_ml for count, voxel_ml in found if voxel_ml is not None]
        volume_ml = sum(volumes) if len(volumes) == len(found) else None
        rows.append((names[row], names[column], voxels, volume_ml, voxels / totals[row], len(found)))
    columns = ("ref_label", "pred_label", "voxels", "volume_ml", "share_of_ref", "cases")
    return Table.from_rows(columns, (dict(zip(columns, row, strict=True)) for row in rows))
