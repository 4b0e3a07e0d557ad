"""Limits: `--require [LABEL:]METRIC[.GROUP][.STATISTIC] OPERATOR LIMIT` on a cohort, and `--limit` on each case."""

import operator
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from segeval.errors import CohortError, GateError, UsageError, format_list, suggestion
from segeval.labels.names import find_name, is_typo, name_keys
from segeval.metrics.registry import Metric
from segeval.notes import Note
from segeval.stats.cohort import Cohort, Row
from segeval.stats.summary import GROUPS, MEDIAN_LIMITS, STATISTICS, row_names
from segeval.table import Table

_OPERATORS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_STATISTICS = ("mean", "each", *STATISTICS, *MEDIAN_LIMITS)
_SYNTAX = re.compile(
    r"(?:(?P<label>.+):)?\s*(?P<metric>\w+(?:\.[0-9]\w*)?)"
    r"(?:\.(?P<group>lesioned|lesion_free))?(?:[._](?P<statistic>\w+))?"
    r"\s*(?P<operator>[<>]=?)\s*(?P<limit>[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?)"
)
_COLUMNS = (
    "require",
    "label",
    "metric",
    "group",
    "statistic",
    "operator",
    "limit",
    "value",
    "passed",
    "case",
    "n",
    "group_n",
)


@dataclass(frozen=True)
class Gate:
    require: str  # as typed
    label: str | None  # None: every label
    metric: str
    group: str
    statistic: str
    operator: str
    limit: float

    def is_met_by(self, value: float | None) -> bool:
        """Judged as the CSV shows it, so that 0.7 never fails ">= 0.7" by its last bit."""
        return value is not None and bool(_OPERATORS[self.operator](float(f"{value:.10g}"), self.limit))


def parse_gates(texts: Sequence[str], metrics: Sequence[Metric]) -> list[Gate]:
    gates = []
    for text in texts:
        subject = f"--require {text}"
        if not (match := _SYNTAX.fullmatch(text.strip())):
            remedy = "Write 'dice>=0.7' or 'core:hd95_mm.median<=5'. Use quotes, because the shell interprets > and <"
            raise UsageError(subject, "this is not a valid limit", remedy)
        statistic = match["statistic"] or "mean"
        if statistic not in _STATISTICS:
            raise UsageError(subject, f"{statistic} is not a statistic", f"Choose one of {format_list(_STATISTICS)}")
        known = [metric.name for metric in metrics] if statistic == "each" else row_names(metrics)
        if (name := match["metric"].lower()) not in known:
            cause = f"{name} is not among this run's metrics{suggestion(name, known)}"
            remedy = (
                "The proportion of clean images is dice.lesion_free"
                if name == "clean"
                else "Fix the name, or add it to --metrics"
            )
            raise UsageError(subject, cause, remedy)
        label, group = match["label"] and match["label"].strip(), match["group"] or GROUPS[0]
        gates.append(Gate(text, label, name, group, statistic, match["operator"], float(match["limit"])))
    return gates


def check_gates(gates: Sequence[Gate], cohort: Cohort, summary: Table) -> Table:
    """gates.csv. An undefined value fails, as does a label that the cohort lacks."""
    summary_rows = {(row["label"], row["metric"]): row for row in summary.rows()}
    rows = []
    for gate in gates:
        labels = cohort.labels
        if gate.label is not None:
            key_of = name_keys([cohort.labels, [gate.label]])
            labels = [label for label in cohort.labels if key_of[label] == key_of[gate.label]] or [gate.label]
        for label in labels:
            value, case = None, None
            if label in cohort.labels and gate.statistic == "each":
                value, case = _worst_case(gate, cohort, label)
            elif label in cohort.labels:
                column = gate.group if gate.statistic == "mean" else f"{gate.group}_{gate.statistic}"
                value = summary_rows[label, gate.metric][column]
            passed = gate.is_met_by(value)
            outcome = {"label": label, "value": value, "passed": int(passed), "case": case}
            if label in cohort.labels:
                outcome |= _sizes(gate, summary_rows, label, cohort)
            rows.append(vars(gate) | outcome)
    return Table.from_rows(_COLUMNS, rows)


def _sizes(gate: Gate, summary_rows: dict[tuple[str, str], Any], label: str, cohort: Cohort) -> dict[str, Any]:
    """How many values a limit is judged on, and how many the group has, in the unit that summary.csv counts."""
    column = f"{gate.group}_n"
    group_n = max(summary_rows[label, metric.name][column] for metric in cohort.metrics)
    counts = summary_rows.get((label, "subjects"), summary_rows[label, "images"])
    return {"n": summary_rows[label, gate.metric][column], "group_n": max(group_n, counts[column])}


def rests_on(row: Mapping[str, Any]) -> str:
    """For a row of gates.csv whose metric is undefined in some of the group, as precision is without a prediction."""
    return f", from n = {row['n']:,} of {row['group_n']:,}" if 0 < (row.get("n") or 0) < row.get("group_n", 0) else ""


def gate_failure(gates: Table) -> GateError | None:
    failed = [_describe(row) for row in gates.rows() if not row["passed"]]
    remedy = "See gates.csv and summary.failed.csv"
    return GateError("--require", f"not met: {format_list(failed)}", remedy) if failed else None


def _worst_case(gate: Gate, cohort: Cohort, label: str) -> tuple[float | None, str | None]:
    lesioned = gate.group == GROUPS[0]
    column = "clean" if gate.metric == "dice" and not lesioned else gate.metric  # as in the summary
    rows = [row for row in cohort.rows_of_label(label) if row.scores.values["lesioned"] == lesioned]
    values = [(row.scores.values.get(column), row.record.case) for row in rows]
    sign = 1 if gate.operator.startswith(">") else -1
    return min(values, key=lambda pair: (pair[0] is not None, sign * (pair[0] or 0)), default=(None, None))


def _describe(row: dict[str, Any]) -> str:
    value = "undefined" if row["value"] is None else f"{row['value']:.10g}"
    case = f", case {row['case']}" if row["case"] else ""
    return f"{row['require']} (it is {value} for label {row['label']}{case}{rests_on(row)})"


PASS, FAIL, NOT_CONTOURED = "pass", "fail", "not contoured"
_QA_COLUMNS = ("case", "label", "metric", "operator", "limit", "value", "result", "note")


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
    return Table.from_rows(_QA_COLUMNS, rows), notes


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
