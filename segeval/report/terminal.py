"""Display tables as plain text."""

import json
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from segeval.errors import format_list
from segeval.metrics.protocols.catalogue import PROTOCOLS
from segeval.metrics.registry import catalogue, metric_named
from segeval.report.console import printable
from segeval.report.display import estimate_text, number, unit_of
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP, SMALL_SAMPLE
from segeval.stats.summary import GROUPS, HEADLINE, UNSCORED
from segeval.table import NamedRows, Table

WIDTH = 80
MOST_LABELS_IN_FULL = 3  # beyond this, each label gets one line


def columns(rows: Sequence[Sequence[str]], gap: int = 3) -> list[str]:
    """No cell is cut short. A first cell too long for the line gets a line of its own."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    widths[0] = min(widths[0], max(WIDTH - sum(widths[1:]) - gap * (len(widths) - 1), 8))
    lines = []
    for row in cells:
        if _width(row[0]) > widths[0]:
            lines.append(row[0])
            row[0] = ""
        padded = (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        lines.append((" " * gap).join(padded).rstrip())
    return lines


def wrapped(text: str, *, indent: int = 0, hanging: int = 0) -> list[str]:
    first, later = " " * indent, " " * hanging
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


_MOST_GROUPS_SHOWN = 20
_TITLES = HEADLINE | {"dice": "Dice / share clean"}
_FINDINGS = {
    "sensitivity": "Sensitivity, by image",
    "localised_sensitivity": "Sensitivity, with overlap",
    "ppv": "PPV at prevalence {prevalence:g}",
    "npv": "NPV at prevalence {prevalence:g}",
    "icc": "Volume ICC(A,1)",
    "auroc": "AUROC, by image",
    "average_precision": "Average precision",
    "froc_mean_sensitivity": "FROC, mean sensitivity",
    "change_bias_ml": "Bias in change, mL",
    "abs_change_error_ml": "Abs. error in change, mL",
}


def summary_json(summary: Table) -> str:
    return json.dumps(list(summary.rows()), indent=1, allow_nan=False)


def summary_text(tables: dict[str, Table]) -> str:
    by_label, findings = (
        tables["summary"].rows_by_label("metric"),
        tables.get("cohort", Table()).rows_by_label("statistic"),
    )
    if len(by_label) > MOST_LABELS_IN_FULL and "dice" in tables["summary"]["metric"]:
        blocks = [_line_per_label(by_label), _absent_by_label(by_label)]
        legend = ["Means, but the median for HD95. Clean: the share with nothing predicted."]
    else:
        blocks = []
        images = "Slices" if "slice" in tables.get("cases", Table()) else "Images"
        for label, rows in by_label.items():
            blocks += [
                _block(label, rows, images),
                _findings(findings.get(label, {})),
                *_groups(label, tables.get("groups", Table())),
            ]
        legend = ["Mean [95% interval]; distances: median (quartiles). Clean: nothing predicted."]
        legend += small_group_warning(rows.get("subjects", rows["images"])["lesioned"] for rows in by_label.values())
    blocks += [_label_average(tables.get("label_average", Table())), legend]
    if "protocol_summary" in tables:
        blocks.append([protocol_text(tables["protocol_summary"])])
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _block(label: str, rows: NamedRows, images: str) -> list[str]:
    measured = [name for name in rows if metric_named(name)]
    # A short choice of metrics is shown whole, as are those that exist only because they were named.
    shown = [name for name in HEADLINE if name in rows]
    is_short = len(measured) <= len(HEADLINE)
    shown += [name for name in measured if name not in shown and (is_short or name not in catalogue())]
    counts = {"images": images, "subjects": "Subjects", "missed_images": "Missed entirely"}
    if any(rows["missing_predictions"][group] for group in GROUPS):
        counts["missing_predictions"] = "Without a prediction"
    counts["missing_references"] = "Without a reference"
    table = columns(
        [
            (f"Label {label}", "Lesioned", "Lesion-free"),
            *((title, *(number(rows[name][it]) for it in GROUPS)) for name, title in counts.items() if name in rows),
            *((_TITLES.get(name, name), *(_cell(rows[name], group) for group in GROUPS)) for name in shown),
        ]
    )
    return table + [f"{title}: {rows[name][GROUPS[0]]:,}" for name, title in UNSCORED.items() if name in rows]


def _cell(row: dict[str, Any], group: str) -> str:
    unit = unit_of(row["metric"])
    if unit == "mm" and row[f"{group}_n"] > 1:
        median, q1, q3 = (number(row[f"{group}_{name}"], unit) for name in ("median", "q1", "q3"))
        return f"{median} ({q1} to {q3})"
    return estimate_text(row[group], row[f"{group}_ci_low"], row[f"{group}_ci_high"], unit)


def _findings(rows: NamedRows) -> list[str]:
    prevalence = rows.get("prevalence", {}).get("value")
    cells = [
        (title.format(prevalence=prevalence), estimate_text(row["value"], row["ci_low"], row["ci_high"], unit_of(name)))
        for name, title in _FINDINGS.items()
        if (row := rows.get(name)) and row["value"] is not None
    ]
    return columns(cells) if cells else []


def _groups(label: str, groups: Table) -> list[list[str]]:
    by_column: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for row in groups.rows():
        if row["label"] == label and row["metric"] == "dice":
            cells = (cell for group in GROUPS for cell in (str(row[f"{group}_n"]), _cell(row, group)))
            by_column[row["group_by"]].append((row["group"] or "(blank)", *cells))
    return [
        columns([(f"By {column}", "n", "Lesioned: Dice", "n", "Lesion-free: clean"), *lines], gap=2)
        for column, lines in by_column.items()
        if len(lines) <= _MOST_GROUPS_SHOWN
    ]


def _label_average(table: Table) -> list[str]:
    cells = [
        (HEADLINE[name], estimate_text(row["value"], row["ci_low"], row["ci_high"], unit_of(name)))
        for row in table.rows()
        if (name := row["metric"]) in HEADLINE
    ]
    return columns([("Averaged over labels", "Mean"), *cells]) if cells else []


def small_group_warning(sizes: Iterable[int]) -> list[str]:
    if not (small := [size for size in sizes if 0 < size < SMALL_SAMPLE]):
        return []
    effect = "means have no interval" if min(small) < FEWEST_FOR_BOOTSTRAP else "intervals tend to be too narrow"
    return [f"Small group: with n = {min(small)}, {effect}."]


def _absent_by_label(by_label: dict[str, NamedRows]) -> list[str]:
    """The counts that a line for each label has no column for."""
    titles = {"missing_predictions": "Without a prediction", "missing_references": "Without a reference"} | UNSCORED
    lines = []
    for name, title in titles.items():
        counts = {
            label: sum(rows[name][group] or 0 for group in GROUPS) for label, rows in by_label.items() if name in rows
        }
        if not any(counts.values()):
            continue
        if len(counts) == len(by_label) and len(set(counts.values())) == 1:
            lines.append(f"{title}: {max(counts.values()):,}")
        else:
            lines.append(printable(f"{title}: {format_list(f'{label} ({n:,})' for label, n in counts.items() if n)}"))
    return lines


def _line_per_label(by_label: dict[str, NamedRows]) -> list[str]:
    def cell(rows: NamedRows, name: str, column: str) -> str:
        return number(rows[name][column], unit_of(name)) if name in rows else "-"

    shown = (
        *(("images", "lesioned"), ("missed_images", "lesioned"), ("dice", "lesioned")),
        *(("hd95_mm", "lesioned_median"), ("nsd", "lesioned"), ("images", "lesion_free"), ("dice", "lesion_free")),
    )
    return columns(
        [
            ("", "Lesioned", "", "", "", "", "Lesion-free", ""),
            ("Label", "n", "missed", "Dice", "HD95 mm", "NSD", "n", "clean"),
            *((label, *(cell(rows, *it) for it in shown)) for label, rows in by_label.items()),
        ],
        gap=2,
    )


_MOST_LABELS_IN_FULL = 4
_UNITS = ("_mm", "_ml", "_pct", "_voxels", "_lesions", "_error", "tp", "fp", "fn", "tn")


def protocol_text(summary: Table) -> str:
    """From protocol_summary.csv: the protocol's definition, then its values."""
    if not summary["protocol"]:
        return "The protocol had no case to score."
    name = summary["protocol"][0]
    cells = {}
    for row in summary.rows():
        is_score = not row["metric"].endswith(_UNITS)
        cells[row["label"], row["metric"]] = number(row["value"], "" if is_score else "amount")
    labels, metrics = (list(dict.fromkeys(summary[column])) for column in ("label", "metric"))
    if len(labels) > _MOST_LABELS_IN_FULL:
        lines = [["Label", *metrics[:2]], *([it, *(cells[it, metric] for metric in metrics[:2])] for it in labels)]
    else:
        lines = [["Label", *labels], *([metric, *(cells[it, metric] for it in labels)] for metric in metrics)]
    pooling = (
        "Totals over all cases." if name == "picai" else "Means over all cases that define them, lesion-free or not."
    )
    heading = wrapped(f"By the rules of {PROTOCOLS[name].definition}")
    return "\n".join([*heading, "", *columns(lines), "", pooling])
