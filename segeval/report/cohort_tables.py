"""The tables on a cohort's page."""

from collections.abc import Sequence

import numpy as np

from segeval.errors import pluralize
from segeval.metrics.registry import catalogue
from segeval.report.charts import MOST_ROWS
from segeval.report.console import printable
from segeval.report.display import (
    NONE,
    Cell,
    Listing,
    Row,
    Sheet,
    count_cell,
    header,
    listed,
    row_estimate,
    summary_cell,
    title,
    unit_of,
    value_cell,
    within_limit,
)
from segeval.report.label_results import LabelResults, Results
from segeval.stats.summary import GROUPS, HEADLINE, UNSCORED
from segeval.table import Table

_LISTED = (
    *("dice", "precision", "recall", "hd95_mm", "nsd", "ref_volume_ml", "pred_volume_ml"),
    *("lesion_f1", "lesion_fn", "lesion_fp"),
)
_COUNTS = ("images", "subjects", "missed_images", "missing_predictions", "missing_references", *UNSCORED)
_HOW_TO_READ = "Mean [95% interval]; distances are median (quartiles). Clean: nothing predicted."


def main_sheet(label: LabelResults, results: Results, name: str) -> Sheet:
    """The two groups side by side. Dice and the share clean are rows of their own, so neither passes for the other."""
    summary = label.summary
    rows = []
    if "dice" in summary:
        rows.append([Cell("Dice"), summary_cell(summary["dice"], "lesioned"), Cell(NONE)])
        rows.append([Cell("Share clean"), Cell(NONE), summary_cell(summary["dice"], "lesion_free")])
    rows.append([Cell("Missed entirely"), count_cell(summary["missed_images"]["lesioned"]), Cell(NONE)])
    for metric in _shown([it for it in HEADLINE if it != "dice"], results.metrics, but="dice"):
        heading = HEADLINE.get(metric, title(metric)).replace("image", label.image)
        rows.append([Cell(heading), *(_with_own_size(label, metric, group) for group in GROUPS)])
    heading = "Result" if results.cohort.labels == ["1"] else f"Result for label {label.name}"
    return Sheet(heading, _group_header(label), rows, _HOW_TO_READ + label.averaging, name)


def _shown(usual: Sequence[str], computed: Sequence[str], but: str = "") -> list[str]:
    """A short choice of metrics is shown whole, as are those that exist only because they were named."""
    is_short = len(computed) <= len(usual) + 1
    others = [name for name in computed if name not in (*usual, but) and (is_short or name not in catalogue())]
    return [*(name for name in usual if name in computed), *others]


def _group_header(label: LabelResults) -> list[Cell]:
    def size(group: str) -> str:
        subjects = label.summary.get("subjects", {}).get(group)
        text = f"n = {label.summary['images'][group]:,.0f}"
        return f"{text}, from {pluralize(int(subjects), label.unit)}" if subjects else text

    names = (f"Lesioned {label.image}s", f"Lesion-free {label.image}s")
    return [Cell("Metric"), *(Cell(name, size(group)) for name, group in zip(names, GROUPS, strict=True))]


def _with_own_size(label: LabelResults, metric: str, group: str) -> Cell:
    """A metric that some images leave undefined says how many it rests on."""
    row = label.summary[metric]
    cell, size = summary_cell(row, group), row[f"{group}_n"]
    usual = max(label.summary[name][f"{group}_n"] or 0 for name in label.summary if name not in _COUNTS)
    if size in (0, None, usual):
        return cell
    return Cell(cell.text, f"{cell.aside} n = {size:,.0f}{' subjects' * (label.unit == 'subject')}".strip())


def overview_sheet(results: Results) -> Sheet:
    """A line for each label. Nothing is averaged over them."""
    metrics = _shown(("dice", "hd95_mm", "nsd"), results.metrics) or results.metrics[:3]
    with_free = any(label.lesion_free.any() for label in results.labels)
    with_clean = with_free and "dice" in results.labels[0].summary
    titles = [Cell("Label"), Cell("n", "lesioned"), Cell("Missed", "entirely"), *(Cell(title(it)) for it in metrics)]
    titles += [Cell("n", "lesion-free")] * with_free + [Cell("Share clean")] * with_clean
    rows = []
    for label in results.labels:
        summary = label.summary
        row = [Cell(label.name), *(count_cell(summary[it]["lesioned"]) for it in ("images", "missed_images"))]
        row += [summary_cell(summary[it], "lesioned") for it in metrics]
        row += [count_cell(summary["images"]["lesion_free"])] * with_free
        row += [summary_cell(summary["dice"], "lesion_free")] if with_clean else []
        rows.append(row)
    note = _HOW_TO_READ + results.labels[0].averaging
    return Sheet(f"Result for each of the {len(rows):,} labels", titles, rows, note, "table", links_labels=True)


def detail_sheets(label: LabelResults, ending: str) -> list[Sheet]:
    sheets = []
    averaging = label.averaging_and_n
    if any(row["n"] for row in label.rows("strata")):
        units = {"lesion_load": f"{label.image.capitalize()}s by reference volume", "lesion_size": "Lesions by volume"}
        rows = [
            [
                *map(Cell, (units[it["by"]], it["stratum"].replace(">=", "≥"))),
                Cell(title(it["metric"]).replace("detection_rate", "Detection rate")),
                count_cell(it["n"]),
                row_estimate(it),
            ]
            for it in label.rows("strata")
        ]
        titles = header("Of", "mL", "Metric", "n", "Value [95% interval]")
        note = f"{averaging.strip()} Rows of lesions count each lesion." if averaging else ""
        sheets.append(Sheet("By lesion size", titles, rows, note, f"table-sizes{ending}", text_columns=3))
    if groups := [row for row in label.rows("groups") if row["metric"] == "dice"][:MOST_ROWS]:
        rows = [
            [Cell(it["group_by"]), Cell(it["group"] or "(none)")]
            + [cell for group in GROUPS for cell in (count_cell(it[f"{group}_n"]), summary_cell(it, group))]
            for it in groups
        ]
        titles = [Cell("By"), Cell("Group"), Cell("n", "lesioned"), Cell("Dice")]
        titles += [Cell("n", "lesion-free"), Cell("Share clean")]
        note = f"Mean [95% interval]. Clean: nothing predicted.{averaging}"
        sheets.append(Sheet("By subgroup", titles, rows, note, f"table-groups{ending}", text_columns=2))
    if label.statistics:
        rows = [[Cell(name), count_cell(it["n"]), _statistic_cell(name, it)] for name, it in label.statistics.items()]
        titles = header("Statistic", "n", "Value [95% interval]")
        sheets.append(Sheet("Detection and volume agreement", titles, rows, "Named as in cohort.csv."))
    if label.summary:
        rows = [
            [Cell(name), *(_with_own_size(label, name, group) for group in GROUPS)]
            for name in label.summary
            if name not in _COUNTS
        ]
        note = f"Named as in summary.csv: for lesion-free {label.image}s, dice is the share clean. {_HOW_TO_READ}"
        sheets.append(Sheet("Every metric", _group_header(label), rows, note + label.averaging))
    return sheets


def cohort_sheets(results: Results) -> list[Sheet]:
    """Those that belong to no one label."""
    sheets = []
    if scores := list(results.tables.get("protocol_summary", Table()).rows())[: 4 * MOST_ROWS]:
        rows = [
            [Cell(it["label"] or "all"), Cell(it["metric"]), count_cell(it["n"]), value_cell(it["value"])]
            for it in scores
        ]
        titles = header("Label", "Metric", "n", "Value")
        note = "Under the protocol's own rules, also for empty masks, so these may differ from the result above."
        sheets.append(Sheet(f"Protocol {scores[0]['protocol']}", titles, rows, note, "table-protocol", text_columns=2))
    if means := list(results.tables.get("label_average", Table()).rows()):
        rows = [
            [
                Cell(title(it["metric"])),
                count_cell(it["n"]),
                row_estimate(it, unit_of(it["metric"])),
            ]
            for it in means
        ]
        sheets.append(Sheet("Averaged over labels", header("Metric", "n", "Mean [95% interval]"), rows))
    return sheets


def _statistic_cell(name: str, row: Row) -> Cell:
    if name.endswith(("_positives", "_negatives")):
        return count_cell(row["value"])
    return row_estimate(row, "mL" if name.endswith("_ml") else "")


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
    numbers = [*["slice"] * ("slice" in cases), *_shown(_LISTED, results.metrics)]
    columns = [listed((cases[name][row] for row in order), unit_of(name)) for name in numbers]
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
