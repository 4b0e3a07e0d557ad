"""A cohort's page, put together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segeval.errors import counted
from segeval.output.report.charts import Scale, scatter
from segeval.output.report.cohort.checklist import checklist
from segeval.output.report.cohort.choosing import REQUESTED
from segeval.output.report.cohort.methods import methods_paragraph
from segeval.output.report.cohort.notices import cohort_notices, label_notices, overview_notices
from segeval.output.report.cohort.plots import dice_intervals, label_plots
from segeval.output.report.cohort.results import Results
from segeval.output.report.cohort.revisiting import Revisit
from segeval.output.report.cohort.sheets import case_listing, cohort_sheets, detail_sheets, main_sheet, overview_sheet
from segeval.output.report.content import Overlay, Page, Panel, Plot, Sheet
from segeval.output.report.drawing import floats
from segeval.output.report.labels import FEW_LABELS, MOST_PANELS, LabelResults, labels_to_plot, why_unplotted
from segeval.output.report.overlays import overlay_plot
from segeval.output.report.paper import file_names
from segeval.stats.summary import COLUMNS
from segeval.stats.table import from_rows

_MOST_OVERLAYS_IN_A_FIGURE = 6
_NO_SUMMARY = Sheet("No summary", [], [], "A mean over only the cases that could be scored might flatter the model.")


def plotted_labels(results: Results, requested: Sequence[str]) -> tuple[list[str], list[str]]:
    """The labels that get plots of their own, and the others. Each list has the worst first."""
    labels = sorted(results.labels, key=lambda label: label.mean_dice)
    names = [label.name for label in labels]
    # A plot of one point says less than the table does.
    worthwhile = [it.name for it in labels if len(labels) <= FEW_LABELS or it.lesioned.sum() > 1]
    wanted = labels_to_plot(names, worthwhile, requested)
    return [it for it in names if it in wanted], [it for it in names if it not in wanted]


def cohort_page(results: Results, plotted: Sequence[str], others: Sequence[str], revisit: Revisit) -> Page:
    facts = [counted(len(results.cohort.records), "case")]
    facts += [counted(len(results.labels), "label")] * (len(results.labels) > 1)
    page = Page("Segmentation report", facts, [], cohort_notices(results) + revisit.notices, case_listing(results))
    endings, with_panel = file_names(results.cohort.labels), {*plotted, *others[:MOST_PANELS]}
    for label in results.labels:
        if label.name in with_panel:
            panel = _label_panel(label, results, endings[label.name], is_plotted=label.name in plotted)
            panel.overlays = [overlay for name, overlay in revisit.overlays if name == label.name]
            page.panels.append(panel)
            page.paper_plots += _overlay_plots(f"overlays{endings[label.name]}", panel.overlays) * bool(panel.plots)
    if len(results.labels) > 1:
        page.panels.insert(0, _overview(results, revisit))
        page.paper_plots += _overlay_plots("overlays", page.panels[0].overlays)
    if results.has_summary:
        page.panels[0].details += cohort_sheets(results)
        page.methods, page.checks = methods_paragraph(results), checklist(results)
    return page


def _label_panel(label: LabelResults, results: Results, ending: str, *, is_plotted: bool) -> Panel:
    panel = Panel(label.name, notices=label_notices(label))
    if results.has_summary:
        sheet = main_sheet(label, results, f"table{ending}")
        panel.headline = [sheet if is_plotted else replace(sheet, name=None)]
        panel.details = detail_sheets(label, ending) if is_plotted else []
    else:
        panel.headline = [_NO_SUMMARY]
    if not is_plotted:
        panel.about_plots = why_unplotted(label.name)
        return panel
    panel.plots = label_plots(label, ending)
    if np.isnan(label.column("ref_volume_ml")).all():
        panel.about_plots = "Plots of size need the volume metrics and, for pictures, --spacing."
    return panel


def _overview(results: Results, revisit: Revisit) -> Panel:
    panel = Panel(None, notices=overview_notices(results))
    panel.headline = [overview_sheet(results)] if results.has_summary else [_NO_SUMMARY]
    if results.has_summary and "dice" in results.metrics:
        rows = (label.summary["dice"] for label in sorted(results.labels, key=lambda it: it.mean_dice))
        table = from_rows(COLUMNS, rows)
        panel.plots.append(
            dice_intervals("dice-by-label", "Dice by label, worst first", table, "label", results.labels[0])
        )
    panel.plots += _labels_by_volume(results)
    panel.about_plots = "Choose a label at the top for its own table, plots and overlays."
    worst: dict[str, Overlay] = {}
    dice = {label.name: label.mean_dice for label in results.labels}
    for label, overlay in sorted(revisit.overlays, key=lambda it: dice[it[0]]):
        named = replace(overlay, reason=f"Label {label} · {overlay.reason}")
        if overlay.reason == REQUESTED:
            panel.overlays.append(named)
        else:
            worst.setdefault(label, named)
    panel.overlays[:0] = list(worst.values())[:_MOST_OVERLAYS_IN_A_FIGURE]
    return panel


def _labels_by_volume(results: Results) -> list[Plot]:
    volumes = floats(it.summary.get("ref_volume_ml", {}).get("lesioned") for it in results.labels)
    x = Scale("Mean reference volume, mL (log scale)", "log"), volumes
    y = Scale("Mean Dice", "score"), floats(it.mean_dice for it in results.labels)
    caption = "A point for each label. Dice is harsher on small structures, so a mean over labels says little."
    plot = scatter("labels-by-volume", "Dice against the size of the structure", caption, "label", x, y)
    return [plot] if plot and np.isfinite(volumes).sum() > FEW_LABELS else []


def _overlay_plots(name: str, overlays: Sequence[Overlay]) -> list[Plot]:
    """One figure, and more where it would outgrow a page."""
    drawn, most = [overlay for overlay in overlays if overlay.planes], _MOST_OVERLAYS_IN_A_FIGURE
    return [
        overlay_plot(name + f"_{first // most + 1}" * bool(first), drawn[first : first + most])
        for first in range(0, len(drawn), most)
    ]
