"""What `evaluate --organs` shows. Each scored organ is in its reference, so there is only one group of images."""

from collections.abc import Iterator, Sequence

import numpy as np

from segeval.commands.evaluate.cohort_listing import with_penalties
from segeval.commands.evaluate.cohort_methods import methods_sentences
from segeval.commands.evaluate.cohort_tables import (
    absence_notices,
    dice_by_group,
    measured_metrics,
    metric_cell,
    partial_gate_notices,
    sample_size,
    summary_cell,
)
from segeval.commands.evaluate.qa_page import ORGAN_HEADLINE, outcome_of, qa_verdict
from segeval.errors import format_list, pluralize
from segeval.reports.charts import MOST_ROWS, Estimates, IntervalChart, Plot, Scale, scatter
from segeval.reports.display import (
    Block,
    Cell,
    Listing,
    Notice,
    Page,
    Panel,
    Sheet,
    count_cell,
    mean_title,
    small_sample,
    text_cells,
    title,
    unit_of,
)
from segeval.reports.page import LabelResults, Results, case_listing, fill_page
from segeval.stats.gates import FAIL
from segeval.table import Table

_HOW_TO_READ = "Mean [95% interval]; distances: median [95% interval] or (quartiles). n: the contoured cases."
_SHORT_TITLES = {"nsd": Cell("Surface", "Dice"), "apl_mm": Cell("Added", "path, mm")}


def organ_summary(results: Results) -> Iterator[Block]:
    yield _overview_sheet(results)
    yield from _groups_sheet(results.labels)
    yield from _notices(results)
    yield from partial_gate_notices(results)


def organ_page(results: Results, facts: list[str], notices: list[Notice]) -> Page:
    cohort = results.cohort
    assert cohort is not None
    return fill_page(
        Page("Contour report", facts, _listing(results), [*notices, *_notices(results)]),
        results,
        overview=_overview,
        panel=_panel,
        plots=[_volumes],
        details=lambda organ: _details(organ) if organ.summary else [],
        methods=lambda results: methods_sentences(results, cohort),
        worth_plots=[organ.name for organ in sorted(results.labels, key=lambda organ: organ.mean_dice)],
    )


def qa_notices(results: Results) -> Iterator[Notice]:
    if not (qa := results.table("qa")).row_count:
        return
    failed = [label for label, rows in qa.group_by("label").items() if outcome_of(rows["result"]) == FAIL]
    where = f" Failed in some case: {format_list(failed)}." if failed else ""
    yield Notice("caution" if failed else "info", f"{qa_verdict(qa)}{where} See qa.html.")


def _notices(results: Results) -> Iterator[Notice]:
    if results.is_finished:
        yield from absence_notices(results, {"skipped_references": "Not contoured, so not scored"})
        if missed := [organ.name for organ in results.labels if organ.summary["missed_images"]["lesioned"]]:
            yield Notice("caution", f"Missed entirely in some case: {format_list(missed)}.")
        yield from small_sample(min(filter(None, map(sample_size, results.labels)), default=0), "case")
    yield from qa_notices(results)


def _headline(results: Results) -> list[str]:
    measured = measured_metrics(results)
    return [name for name in ORGAN_HEADLINE if name in measured] or measured[:5]


def _overview_sheet(results: Results) -> Sheet:
    metrics = _headline(results)[:5]
    rows = [
        [
            Cell(organ.name),
            count_cell(organ.summary["images"]["lesioned"]),
            *(metric_cell(organ, name, "lesioned") for name in metrics),
        ]
        for organ in results.labels
    ]
    header = [*text_cells("Organ", "n"), *(_SHORT_TITLES.get(name, Cell(mean_title(name))) for name in metrics)]
    note = _HOW_TO_READ + results.averaging
    bare_note = f"Means; distances: medians. n: the contoured cases.{results.averaging}"
    return Sheet("Result for each organ", header, rows, note, "table", is_overview=True, bare_note=bare_note)


def _overview(results: Results) -> Panel:
    if not results.is_finished:
        return Panel(None)
    return Panel(None, [with_penalties(_overview_sheet(results), results)], plots=_dice_plot(results))


def _panel(organ: LabelResults) -> Panel:
    sheets = [_metric_sheet(organ, organ.name, _headline(organ.results), "table")] if organ.summary else []
    return Panel(organ.name, sheets)


def _details(organ: LabelResults) -> list[Sheet]:
    return [*_groups_sheet([organ]), _metric_sheet(organ, "Every metric", measured_metrics(organ.results))]


def _metric_sheet(organ: LabelResults, heading: str, metrics: Sequence[str], name: str | None = None) -> Sheet:
    rows = [[Cell(mean_title(metric)), metric_cell(organ, metric, "lesioned")] for metric in metrics]
    header = [Cell("Metric"), Cell("Value", f"n = {organ.summary['images']['lesioned']:,.0f}")]
    return Sheet(heading, header, rows, _HOW_TO_READ + organ.results.averaging, name)


def _groups_sheet(organs: Sequence[LabelResults]) -> list[Sheet]:
    rows = [
        [
            *text_cells(organ.name, column, row["group"] or "(none)"),
            count_cell(row["lesioned_n"]),
            summary_cell(row, "lesioned"),
        ]
        for organ in organs
        for column, table in dice_by_group(organ).items()
        for row in table.rows()
    ]
    note = f"These are the first {MOST_ROWS} rows; groups.csv has all." if len(rows) > MOST_ROWS else ""
    header = text_cells("Organ", "By", "Group", "n", "Dice")
    return [Sheet("By subgroup", header, rows[:MOST_ROWS], note, "table-groups", text_columns=3)] if rows else []


def _dice_plot(results: Results) -> list[Plot]:
    if "dice" not in measured_metrics(results):
        return []
    worst_first = sorted(results.labels, key=lambda organ: organ.mean_dice)
    rows = [organ.summary["dice"] for organ in worst_first[:MOST_ROWS]]
    chart = IntervalChart(
        Scale("Dice", "score"),
        f"At the right, n of {results.n_counts}",
        [row["label"] for row in rows],
        [f"{row['lesioned_n']:,}" for row in rows],
        [Estimates.of(rows, "lesioned", "lesioned_ci_")],
    )
    caption = "Mean Dice, with 95% intervals where there are enough cases. Small organs tend to get a lower Dice."
    return [Plot("dice-by-organ", "Dice by organ, worst first", caption, chart)]


def _volumes(organ: LabelResults) -> Plot | None:
    x = Scale("Reference volume, mL"), organ.column("ref_volume_ml")
    y = Scale("Predicted volume, mL"), organ.column("pred_volume_ml")
    caption = "A point for each case. Above the dotted line the prediction is too large."
    return scatter("volumes", "Predicted against reference volume", caption, "case", x, y, diagonal=True)


def _listing(results: Results) -> Listing:
    cases = results.tables["cases"]
    dice = np.nan_to_num(np.array(cases.get("dice", [None] * cases.row_count), np.float64), nan=-1).tolist()
    outcomes = [{"ok": "scored", "missing": "no prediction"}.get(status, "failed") for status in cases["status"]]
    columns: dict[str, tuple[str, str | None]] = {"outcome": ("Outcome", None)}
    columns |= {name: (title(name), unit_of(name)) for name in _headline(results)}
    note = f"Worst first, {pluralize(cases.row_count, 'contour')} in all. Click a heading to sort by it."
    return case_listing(Table(cases, outcome=outcomes), dice, columns, note)
