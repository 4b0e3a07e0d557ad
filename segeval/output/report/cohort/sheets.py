"""The tables on a cohort's page."""

from collections.abc import Sequence

import numpy as np

from segeval.output.console import printable
from segeval.output.report.cells import (
    NONE,
    Row,
    count_cell,
    estimate,
    listed,
    summary_cell,
    title,
    value_cell,
    within_limit,
)
from segeval.output.report.charts import MOST_ROWS
from segeval.output.report.cohort.results import Results
from segeval.output.report.content import Cell, Listing, Sheet
from segeval.output.report.labels import LabelResults
from segeval.stats.summary import GROUPS, HEADLINE
from segeval.stats.table import rows_of

_LISTED = (
    *("dice", "precision", "recall", "hd95_mm", "nsd", "ref_volume_ml", "pred_volume_ml"),
    *("lesion_f1", "lesion_fn", "lesion_fp"),
)
_HOW_TO_READ = "Mean [95% interval]; distances are median (quartiles). Clean: nothing predicted."


def main_sheet(label: LabelResults, results: Results, name: str) -> Sheet:
    """The two groups side by side. Dice and the share clean are rows of their own, so neither passes for the other."""
    summary, units = label.summary, results.units
    rows = []
    if "dice" in summary:
        rows.append([Cell("Dice"), summary_cell(summary["dice"], "lesioned", ""), Cell(NONE)])
        rows.append([Cell("Share clean"), Cell(NONE), summary_cell(summary["dice"], "lesion_free", "")])
    rows.append([Cell("Missed entirely"), count_cell(summary["missed_images"]["lesioned"]), Cell(NONE)])
    for metric in _shown([it for it in HEADLINE if it != "dice"], units, but="dice"):
        heading = HEADLINE.get(metric, title(metric)).replace("image", label.image)
        rows.append([Cell(heading), *(_with_own_size(label, metric, group, units[metric]) for group in GROUPS)])
    heading = "Result" if results.cohort.labels == ["1"] else f"Result for label {label.name}"
    return Sheet(heading, _group_header(label), rows, _HOW_TO_READ, name)


def _shown(usual: Sequence[str], computed: dict[str, str], but: str = "") -> list[str]:
    """A short choice of metrics is shown whole."""
    others = [name for name in computed if name not in (*usual, but) and len(computed) <= len(usual) + 1]
    return [*(name for name in usual if name in computed), *others]


def _group_header(label: LabelResults) -> list[Cell]:
    def size(group: str) -> str:
        subjects = label.summary.get("subjects", {}).get(group)
        text = f"n = {label.summary['images'][group]:,.0f}"
        return f"{text}, from {subjects:,.0f} subject{'s' * (subjects != 1)}" if subjects else text

    names = (f"Lesioned {label.image}s", f"Lesion-free {label.image}s")
    return [Cell("Metric"), *(Cell(name, size(group)) for name, group in zip(names, GROUPS, strict=True))]


def _with_own_size(label: LabelResults, metric: str, group: str, unit: str) -> Cell:
    """A metric that some images leave undefined says how many it rests on."""
    row = label.summary[metric]
    cell, size = summary_cell(row, group, unit), row[f"{group}_n"]
    usual = max(label.summary[name][f"{group}_n"] or 0 for name in label.summary if name not in _COUNTS)
    return cell if size in (0, None, usual) else Cell(cell.text, f"{cell.aside} n = {size:,.0f}".strip())


_COUNTS = ("images", "subjects", "missed_images", "missing_predictions")


def overview_sheet(results: Results) -> Sheet:
    """A line for each label. Nothing is averaged over them."""
    metrics = _shown(("dice", "hd95_mm", "nsd"), results.units) or list(results.units)[:3]
    with_free = any(label.lesion_free.any() for label in results.labels)
    with_clean = with_free and "dice" in metrics
    header = [Cell("Label"), Cell("n", "lesioned"), Cell("Missed", "entirely"), *(Cell(title(it)) for it in metrics)]
    header += [Cell("n", "lesion-free")] * with_free + [Cell("Share clean")] * with_clean
    rows = []
    for label in results.labels:
        summary = label.summary
        row = [Cell(label.name), *(count_cell(summary[it]["lesioned"]) for it in ("images", "missed_images"))]
        row += [summary_cell(summary[it], "lesioned", results.units[it]) for it in metrics]
        row += [count_cell(summary["images"]["lesion_free"])] * with_free
        row += [summary_cell(summary["dice"], "lesion_free", "")] if with_clean else []
        rows.append(row)
    return Sheet(f"Result for each of the {len(rows):,} labels", header, rows, _HOW_TO_READ, "table", links_labels=True)


def detail_sheets(label: LabelResults, results: Results, ending: str) -> list[Sheet]:
    sheets = []
    if any(row["n"] for row in label.rows("strata")):
        units = {"lesion_load": f"{label.image.capitalize()}s by reference volume", "lesion_size": "Lesions by volume"}
        rows = [
            [
                *map(Cell, (units[it["by"]], it["stratum"].replace(">=", "≥"))),
                Cell(title(it["metric"]).replace("detection_rate", "Detection rate")),
                count_cell(it["n"]),
                estimate(it["value"], it["ci_low"], it["ci_high"]),
            ]
            for it in label.rows("strata")
        ]
        header = list(map(Cell, ("Of", "mL", "Metric", "n", "Value [95% interval]")))
        sheets.append(Sheet("By lesion size", header, rows, name=f"table-sizes{ending}", text_columns=3))
    if groups := [row for row in label.rows("groups") if row["metric"] == "dice"][:MOST_ROWS]:
        rows = [
            [Cell(it["group_by"]), Cell(it["group"] or "(none)")]
            + [cell for group in GROUPS for cell in (count_cell(it[f"{group}_n"]), summary_cell(it, group, ""))]
            for it in groups
        ]
        header = [Cell("By"), Cell("Group"), Cell("n", "lesioned"), Cell("Dice")]
        header += [Cell("n", "lesion-free"), Cell("Share clean")]
        sheets.append(Sheet("By subgroup", header, rows, _HOW_TO_READ, f"table-groups{ending}", text_columns=2))
    if label.statistics:
        rows = [[Cell(name), count_cell(it["n"]), _statistic_cell(name, it)] for name, it in label.statistics.items()]
        header = list(map(Cell, ("Statistic", "n", "Value [95% interval]")))
        sheets.append(Sheet("Detection and volume agreement", header, rows, "Named as in cohort.csv."))
    if label.summary:
        rows = [
            [Cell(name), *(_with_own_size(label, name, group, results.units.get(name, "")) for group in GROUPS)]
            for name in label.summary
            if name not in _COUNTS
        ]
        note = f"Named as in summary.csv: for lesion-free {label.image}s, dice is the share clean. {_HOW_TO_READ}"
        sheets.append(Sheet("Every metric", _group_header(label), rows, note))
    return sheets


def cohort_sheets(results: Results) -> list[Sheet]:
    """Those that belong to no one label."""
    sheets = []
    if scores := list(rows_of(results.tables.get("protocol_summary", {})))[: 4 * MOST_ROWS]:
        rows = [
            [Cell(it["label"] or "all"), Cell(it["metric"]), count_cell(it["n"]), value_cell(it["value"])]
            for it in scores
        ]
        header = list(map(Cell, ("Label", "Metric", "n", "Value")))
        note = "Under the protocol's own rules, also for empty masks, so these may differ from the result above."
        sheets.append(Sheet(f"Protocol {scores[0]['protocol']}", header, rows, note, "table-protocol", text_columns=2))
    if means := list(rows_of(results.tables.get("label_average", {}))):
        rows = [
            [
                Cell(title(it["metric"])),
                count_cell(it["n"]),
                estimate(it["value"], it["ci_low"], it["ci_high"], results.units[it["metric"]]),
            ]
            for it in means
        ]
        sheets.append(Sheet("Averaged over labels", list(map(Cell, ("Metric", "n", "Mean [95% interval]"))), rows))
    return sheets


def _statistic_cell(name: str, row: Row) -> Cell:
    if name.endswith(("_positives", "_negatives")):
        return count_cell(row["value"])
    return estimate(row["value"], row["ci_low"], row["ci_high"], "mL" if name.endswith("_ml") else "")


def case_listing(results: Results) -> Listing:
    """The worst first: failed cases, lesioned images by rising Dice, false alarms by falling size, then the clean."""
    cases = results.cohort.cases
    lesioned, clean, dice, extra = (
        np.array(cases.get(name, [None] * len(cases["case"])), np.float64)
        for name in ("lesioned", "clean", "dice", "fp")
    )
    group = np.select([lesioned == 1, clean == 0, clean == 1], [1, 2, 3], 0)
    order = np.lexsort((np.nan_to_num(np.where(group == 1, dice, -extra)), group)).tolist()
    order = within_limit(order, cases["label"])
    groups = group.tolist()

    def outcome(row: int) -> str:
        words = [("failed", "lesioned", "false alarm", "clean")[groups[row]]]
        if cases["status"][row] == "missing":
            words = ["lesioned" if groups[row] == 1 else "lesion-free", "no prediction"]
        elif dice[row] == 0:
            words = ["missed"]
        return ", ".join(words + ["resampled"] * (cases["alignment"][row] == "resampled"))

    names = ["case", *["label"] * (len(results.labels) > 1)]
    texts = [[printable(cases[name][row]) for row in order] for name in names]
    numbers = [*["slice"] * ("slice" in cases), *_shown(_LISTED, results.units)]
    columns = [listed((cases[name][row] for row in order), results.units.get(name, "")) for name in numbers]
    note = "Worst first. A column's heading sorts by it. An empty cell is undefined, as Dice is without a lesion."
    if len(order) < len(groups):
        note += f" These are each label's worst rows: {len(order):,} of the {len(groups):,} in cases.csv."
    return Listing(
        "Cases",
        [*(name.capitalize() for name in names), "Outcome", *(title(it).replace("slice", "Slice") for it in numbers)],
        list(zip(*texts, map(outcome, order), *columns, strict=True)),
        len(names) + 1,
        len(names) > 1,
        note,
    )
