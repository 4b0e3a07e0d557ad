"""The summary for stdout."""

import json
from typing import Any

from segeval.metrics.catalogue import catalogue
from segeval.output.console import printable
from segeval.output.layout import columns, number
from segeval.stats.summary import GROUPS
from segeval.stats.table import Table, rows_of

_MOST_LABELS_IN_FULL = 3
_HEADLINE = {
    "dice": "Dice / share clean",
    "precision": "Precision",
    "recall": "Recall",
    "hd95_mm": "HD95, mm",
    "assd_mm": "ASSD, mm",
    "nsd": "Surface Dice (NSD)",
    "lesion_f1": "Lesion F1",
    "lesion_dice": "Lesion Dice",
    "lesion_fp": "False lesions per image",
    "volume_error_ml": "Volume bias, mL",
    "abs_volume_error_ml": "Abs. volume error, mL",
}
_Rows = dict[str, dict[str, Any]]  # one label's summary rows, by metric


def summary_json(summary: Table) -> str:
    return json.dumps(list(rows_of(summary)), indent=1, allow_nan=False)


def summary_text(tables: dict[str, Table]) -> str:
    summary = tables["summary"]
    by_label: dict[str, _Rows] = {}
    for row in rows_of(summary):
        by_label.setdefault(row["label"], {})[row["metric"]] = row
    if len(by_label) > _MOST_LABELS_IN_FULL and "dice" in summary["metric"]:
        return "\n".join(_line_per_label(by_label))
    blocks = ["\n".join(_block(label, rows)) for label, rows in by_label.items()]
    legend = "Mean [95% interval]; distances: median (quartiles). Clean: nothing predicted."
    return "\n\n".join([*blocks, legend])


def _block(label: str, rows: _Rows) -> list[str]:
    units = {name: metric.unit for name, metric in catalogue().items()}
    measured = [name for name in rows if f"{GROUPS[0]}_median" in rows[name] and name in units]
    # A short choice of metrics is shown whole.
    shown = [name for name in _HEADLINE if name in rows]
    shown += [name for name in measured if name not in shown and len(measured) <= len(_HEADLINE)]
    counts = {"images": "Images", "missed_images": "Missed entirely"}
    if any(rows["missing_predictions"][group] for group in GROUPS):
        counts["missing_predictions"] = "Without a prediction"
    return columns(
        [
            (f"Label {printable(label)}", "Lesioned", "Lesion-free"),
            *((title, *(number(rows[name][group]) for group in GROUPS)) for name, title in counts.items()),
            *(
                (_HEADLINE.get(name, name), *(_cell(rows[name], group, units[name]) for group in GROUPS))
                for name in shown
            ),
        ]
    )


def _cell(row: dict[str, Any], group: str, unit: str) -> str:
    if row[group] is None:
        return "-"
    if unit == "mm":
        median, q1, q3 = (number(row[f"{group}_{name}"], unit) for name in ("median", "q1", "q3"))
        return f"{median} ({q1} to {q3})"
    mean, low, high = (number(row[name], unit) for name in (group, f"{group}_ci_low", f"{group}_ci_high"))
    return mean if row[f"{group}_ci_low"] is None else f"{mean} [{low}, {high}]"


def _line_per_label(by_label: dict[str, _Rows]) -> list[str]:
    def cell(rows: _Rows, name: str, column: str, unit: str = "") -> str:
        return number(rows[name][column], unit) if name in rows else "-"

    lines = [
        ("", "Lesioned", "", "", "", "", "Lesion-free", ""),
        ("Label", "n", "missed", "Dice", "HD95 mm", "NSD", "n", "clean"),
    ]
    for label, rows in by_label.items():
        lines.append(
            (
                label,
                cell(rows, "images", "lesioned"),
                cell(rows, "missed_images", "lesioned"),
                cell(rows, "dice", "lesioned"),
                cell(rows, "hd95_mm", "lesioned_median", "mm"),
                cell(rows, "nsd", "lesioned"),
                cell(rows, "images", "lesion_free"),
                cell(rows, "dice", "lesion_free"),
            )
        )
    return [
        *columns(lines, gap=2),
        "",
        "Means, but the median for HD95. Clean: the share with nothing predicted.",
    ]
