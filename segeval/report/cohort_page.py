"""What a reader must know. Error messages are never quoted: they hold paths, and DICOM's identifiers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segeval.commands.report.overlays import REQUESTED, Revisit, overlay_plot
from segeval.errors import format_list, pluralize
from segeval.report.charts import Scale, floats, scatter
from segeval.report.cohort_methods import checklist, methods_paragraph
from segeval.report.cohort_plots import dice_intervals, label_plots
from segeval.report.cohort_tables import case_listing, cohort_sheets, detail_sheets, main_sheet, overview_sheet
from segeval.report.display import Notice, Overlay, Page, Panel, Plot, Sheet, sentence, small_sample
from segeval.report.documents import file_names
from segeval.report.label_results import FEW_LABELS, MOST_PANELS, LabelResults, Results, labels_to_plot, why_unplotted
from segeval.stats.intervals import SMALL_SAMPLE
from segeval.stats.summary import COLUMNS
from segeval.table import Table


def cohort_notices(results: Results) -> list[Notice]:
    cohort = results.cohort
    notices = [Notice("failed", str(failure)) for failure in (cohort.case_failure, cohort.label_failure) if failure]
    if not results.has_summary and not notices:
        notices.append(Notice("failed", "This result has no summary. Run it again to see the cause."))
    notices += _gate_notices(results)
    notices += [Notice("caution", f"{sentence(note)}.") for note in cohort.notes]
    if results.unpaired:
        notices.append(
            Notice("caution", f"Not scored: {pluralize(results.unpaired, 'prediction')} without a reference.")
        )
    is_complete = not cohort.skipped and all(row.status == "ok" for row in cohort.rows)
    if is_complete and not results.cases_where("alignment", "resampled"):
        notices.append(Notice("info", "Every reference has a prediction, and none was resampled or left out."))
    if any(row.status == "missing" for row in cohort.rows):
        notices.append(Notice("info", "The overlays' worst and median cases are among those that have a prediction."))
    return notices


def _gate_notices(results: Results) -> list[Notice]:
    gates = list(results.tables.get("gates", Table()).rows())
    failed = [
        f"{it['require']} (it is {'undefined' if it['value'] is None else format(it['value'], '.6g')} "
        f"for label {it['label']})"
        for it in gates
        if not it["passed"]
    ]
    if failed:
        return [Notice("failed", f"Required limits were not met: {format_list(failed)}.")]
    met = format_list(dict.fromkeys(it["require"] for it in gates))
    return [Notice("info", f"All required limits were met: {met}.")] if gates else []


def label_notices(label: LabelResults) -> list[Notice]:
    image, lesioned, free = label.image, int(label.lesioned.sum()), int(label.lesion_free.sum())
    notices = []
    if missed := missed_count(label):
        names = _names(label, label.column("dice") == 0)
        text = f"Missed entirely: {missed:,} of {pluralize(lesioned, f'lesioned {image}')}{names}."
        notices.append(Notice("caution", text))
    if (alarms := label.column("clean") == 0).any():
        text = f"Not clean: {alarms.sum():,} of {pluralize(free, f'lesion-free {image}')}{_names(label, alarms)}."
        notices.append(Notice("caution", text))
    if lost := int(np.nansum(label.column("lesion_fn"))):
        total = pluralize(lost + int(np.nansum(label.column("lesion_tp"))), "reference lesion")
        notices += [Notice("caution", f"Not detected: {lost:,} of {total}.")] * ("lesion_tp" in label.tables["cases"])
    notices += small_sample(sample_size(label), f"lesioned {label.unit if label.summary else image}")
    if not lesioned:
        notices.append(Notice("caution", f"No {image} is lesioned, so there is no Dice."))
    if not free:
        notices.append(Notice("info", f"No {image} is lesion-free, so false alarms on those are untested."))
    return notices


def overview_notices(results: Results) -> list[Notice]:
    labels, image = results.labels, results.image
    texts = {
        f"Missed entirely in some {image}": [it.name for it in labels if missed_count(it)],
        f"Predicted in some {image} that lacks it": [it.name for it in labels if (it.column("clean") == 0).any()],
        f"A small sample, under {SMALL_SAMPLE}": [it.name for it in labels if 0 < sample_size(it) < SMALL_SAMPLE],
    }
    return [
        Notice(
            "caution", f"{text}: {'every label' if len(names) == len(labels) else 'label ' + format_list(names, 8)}."
        )
        for text, names in texts.items()
        if names
    ]


def missed_count(label: LabelResults) -> int:
    return int(label.summary["missed_images"]["lesioned"] if label.summary else (label.column("dice") == 0).sum())


def sample_size(label: LabelResults) -> int:
    """The independent lesioned units."""
    return int(label.summary["subjects"]["lesioned"] if "subjects" in label.summary else label.lesioned.sum())


def _names(label: LabelResults, which: np.typing.NDArray[np.bool_]) -> str:
    names = dict.fromkeys(label.tables["cases"]["case"][row] for row in which.nonzero()[0])
    return f" ({'in ' * (label.image == 'slice')}{format_list(names, 3)})" if names else ""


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
    facts = [pluralize(len(results.cohort.records), "case")]
    facts += [pluralize(len(results.labels), "label")] * (len(results.labels) > 1)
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
        table = Table.from_rows(COLUMNS, rows)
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
