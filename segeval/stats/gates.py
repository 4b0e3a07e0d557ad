"""Quality gates: `--require [LABEL:]METRIC[.GROUP][.STATISTIC] OPERATOR LIMIT`."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from segeval.errors import GateError, UsageError, format_list, suggestion
from segeval.labels.names import name_keys
from segeval.metrics.registry import Metric
from segeval.stats.cohort import Cohort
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
