"""qa.csv: each case and label against the limits of `--limit [LABEL:]METRIC OPERATOR VALUE`."""

from collections.abc import Iterator, Sequence
from typing import Any

from segeval.errors import CohortError, UsageError
from segeval.labels.names import find_name, is_typo
from segeval.metrics.registry import Metric
from segeval.notes import Note
from segeval.stats.cohort import Cohort, Row
from segeval.stats.gates import Gate, parse_gates
from segeval.table import Table

PASS, FAIL, NOT_CONTOURED = "pass", "fail", "not contoured"
_COLUMNS = ("case", "label", "metric", "operator", "limit", "value", "result", "note")


def parse_limits(texts: Sequence[str], metrics: Sequence[Metric]) -> list[Gate]:
    """They are written as those of --require are, without a group or a statistic."""
    limits = []
    for text in texts:
        try:
            (limit,) = parse_gates([text], metrics)
        except UsageError as error:
            remedy = "Write a metric of this run and its limit, in quotes: 'dice>=0.8' or 'Heart:hd95_mm<=5'"
            raise UsageError(f"--limit {text}", error.cause, remedy) from None
        is_of_a_case = limit.metric in (metric.name for metric in metrics)
        if not is_of_a_case or (limit.group, limit.statistic) != ("lesioned", "mean"):
            raise UsageError(f"--limit {text}", "it is not a limit for a single case", "Give it to --require")
        limits.append(limit)
    return limits


def judge_cases(limits: Sequence[Gate], cohort: Cohort) -> tuple[Table, list[Note]]:
    """A label's own limit takes the place of one for all labels that has the same metric and direction."""
    labels = [*cohort.labels, *(name for name, role in cohort.one_sided.items() if role == "ref")]
    own: dict[str, list[Gate]] = {label: [] for label in labels}
    unused = []
    for limit in limits:
        if limit.label and (label := find_name(limit.label, labels)):
            own[label].append(limit)
        elif limit.label:
            unused.append(limit.label)
    for name in unused:
        if meant := next((label for label in labels if not own[label] and is_typo(name, label)), None):
            raise CohortError("--limit", f"there is no label {name} (nearest: {meant})", "Correct or remove it")
    for label in cohort.labels:
        bounded = {(limit.metric, limit.operator[0]) for limit in own[label]}
        own[label] += [
            limit for limit in limits if not limit.label and (limit.metric, limit.operator[0]) not in bounded
        ]
    rows = [_judged(row, limit) for row in (*cohort.rows, *cohort.skipped) for limit in own[row.label]]
    rows += _never_predicted(cohort, own)
    rows.sort(key=lambda row: (row["case"], labels.index(row["label"])))
    data = {"labels": ", ".join(dict.fromkeys(unused))}
    notes = [Note("unused_limit", "--limit: no reference has {labels}", data=data)] if unused else []
    return Table.from_rows(_COLUMNS, rows), notes


def _judged(row: Row, limit: Gate) -> dict[str, Any]:
    """A missing prediction fails, whatever --missing says. So does an undefined value."""
    cells = vars(limit) | {"case": row.record.case, "label": row.label}
    if not row.scores.values["lesioned"]:
        return cells | {"result": NOT_CONTOURED}
    if "pred" in row.absent:
        return cells | {"result": FAIL, "note": "not predicted"}
    value = row.scores.values.get(limit.metric)
    return cells | {"value": value, "result": PASS if limit.is_met_by(value) else FAIL}


def _never_predicted(cohort: Cohort, limits: dict[str, list[Gate]]) -> Iterator[dict[str, Any]]:
    """An organ that has a limit of its own must not pass by being left out everywhere."""
    for label in filter(cohort.one_sided.__contains__, limits):
        for record in cohort.records:
            drawn = {cohort.key_of[name] for name, has_voxels in record.ref_structures.items() if has_voxels}
            is_drawn = cohort.key_of[label] in drawn
            outcome = {"result": FAIL, "note": "not predicted"} if is_drawn else {"result": NOT_CONTOURED}
            yield from (vars(limit) | {"case": record.case, "label": label} | outcome for limit in limits[label])
