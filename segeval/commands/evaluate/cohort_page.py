"""What `evaluate` and `summarize` show. A page never quotes an error: it may hold paths and DICOM identifiers."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from segeval.commands.evaluate.cohort_listing import (
    cohort_lesions,
    cohort_listing,
    penalty_count,
    with_penalties,
    worst_cases_sheet,
)
from segeval.commands.evaluate.cohort_methods import checklist, methods_sentences
from segeval.commands.evaluate.cohort_plots import LABEL_PLOTS, overview_plots
from segeval.commands.evaluate.cohort_regions import region_plots, region_sentences, region_sheets
from segeval.commands.evaluate.cohort_tables import (
    absence_notices,
    cohort_sheets,
    cohort_summary,
    detail_sheets,
    main_sheet,
    overview_sheet,
    partial_gate_notices,
    sample_size,
    sweep_sheets,
)
from segeval.commands.evaluate.organ_page import organ_page, organ_summary, qa_notices
from segeval.errors import format_list, pluralize
from segeval.reports.display import Block, Notice, Page, Panel, Presentation, Sheet, ShownMask, sentence, small_sample
from segeval.reports.page import FEW_LABELS, LabelResults, Results, fill_page
from segeval.stats.cohort import Cohort
from segeval.stats.gates import rests_on
from segeval.stats.intervals import SMALL_SAMPLE

_NO_SUMMARY = Sheet(
    "No summary", [], [], "A mean over only the cases that could be scored could make the model look better than it is."
)


def cohort_page(results: Results) -> Page:
    cohort = results.cohort
    assert cohort is not None
    facts, notices = [pluralize(len(cohort.records), "case")], list(_cohort_notices(results, cohort))
    if results.settings.organs:
        return organ_page(results, facts, notices)
    notices += qa_notices(results)
    worst_first = sorted(results.labels, key=lambda label: label.mean_dice)
    is_few = len(worst_first) <= FEW_LABELS
    page = fill_page(
        Page("Segmentation report", facts, cohort_listing(results), notices, lesions=cohort_lesions(results)),
        results,
        overview=_overview,
        panel=_panel,
        plots=[*LABEL_PLOTS, region_plots],
        details=lambda label: [*detail_sheets(label), *region_sheets(label), *sweep_sheets(label)],
        methods=lambda results: [*methods_sentences(results, cohort), *region_sentences(results)],
        # A plot of one point says less than the table does.
        worth_plots=[label.name for label in worst_first if is_few or label.lesioned.sum() > 1],
    )
    if results.is_finished:
        page.panels[0].details += cohort_sheets(results)
        page.checks = checklist(results, cohort)
    return page


_MASKS = ShownMask("ref", "Reference"), ShownMask("pred", "Prediction", is_prediction=True)


def _summary(results: Results) -> Iterable[Block]:
    blocks = organ_summary(results) if results.settings.organs else [*cohort_summary(results), *qa_notices(results)]
    marked = (with_penalties(block, results) if isinstance(block, Sheet) else block for block in blocks)
    return [*marked, *worst_cases_sheet(results)]


PRESENTATION = Presentation(_summary, cohort_page, lambda run: _MASKS)


def _cohort_notices(results: Results, cohort: Cohort) -> Iterator[Notice]:
    yield from (Notice("failed", str(failure)) for failure in (cohort.case_failure, cohort.label_failure) if failure)
    yield from _gate_notices(results)
    yield from partial_gate_notices(results)
    yield from (Notice("caution", f"{sentence(str(note))}.") for note in cohort.notes)
    if unpaired := len(results.run.unpaired_predictions):
        yield Notice("caution", f"Not scored: {pluralize(unpaired, 'prediction')} without a reference.")
    statuses = {row.status for row in cohort.rows}
    if not cohort.skipped and statuses <= {"ok"} and all(record.alignment != "resampled" for record in cohort.records):
        yield Notice("info", "Every reference has a prediction, and none was resampled or left out.")
    if "missing" in statuses:
        yield Notice("info", "The overlays' worst and median cases are among those that have a prediction.")


def _gate_notices(results: Results) -> Iterator[Notice]:
    gates, failed = results.table("gates"), []
    for gate in gates.rows():
        if not gate["passed"]:
            value = "undefined" if gate["value"] is None else f"{gate['value']:.6g}"
            failed.append(f"{gate['require']} (it is {value} for label {gate['label']}{rests_on(gate)})")
    if failed:
        yield Notice("failed", f"Required limits were not met: {format_list(failed)}.")
    elif gates.row_count:
        yield Notice("info", f"All required limits were met: {format_list(dict.fromkeys(gates['require']))}.")


def _overview(results: Results) -> Panel:
    labels, image = results.labels, results.image
    findings = {
        f"Missed entirely in some {image}": [label.title for label in labels if _missed_count(label)],
        f"Predicted in some {image} that lacks it": [label.title for label in labels if 0 in label.column("clean")],
        f"A small sample, under {SMALL_SAMPLE}": [
            label.title for label in labels if 0 < sample_size(label) < SMALL_SAMPLE
        ],
    }
    notices = []
    for text, names in findings.items():
        if names:
            where = "every label" if len(names) == len(labels) else f"label {format_list(names, 8)}"
            notices.append(Notice("caution", f"{text}: {where}."))
    if not results.is_finished:
        return Panel(None, [_NO_SUMMARY], notices)
    return Panel(
        None,
        [with_penalties(overview_sheet(results), results)],
        [*notices, *absence_notices(results)],
        overview_plots(results),
    )


def _panel(label: LabelResults) -> Panel:
    panel = Panel(label.name, [main_sheet(label) if label.summary else _NO_SUMMARY], list(_label_notices(label)))
    if np.isnan(label.column("ref_volume_ml")).all():
        panel.about_plots = "Plots of size require the volume metrics and, for 2D images, --spacing."
    return panel


def _label_notices(label: LabelResults) -> Iterator[Notice]:
    image, lesioned, free = label.image, int(label.lesioned.sum()), int(label.lesion_free.sum())
    if missed := _missed_count(label):
        names = _case_names(label, label.column("dice") == 0)
        yield Notice("caution", f"Missed entirely: {missed:,} of {pluralize(lesioned, f'lesioned {image}')}{names}.")
    if empty := penalty_count(label):
        text = f"Nothing was predicted in {pluralize(empty, f'lesioned {image}')}. The distances there are a penalty"
        yield Notice("caution", f"{text}, not measured, and count in the result.")
    if (alarms := label.column("clean") == 0).any():
        names = _case_names(label, alarms)
        yield Notice("caution", f"Not clean: {alarms.sum():,} of {pluralize(free, f'lesion-free {image}')}{names}.")
    if (lost := int(np.nansum(label.column("lesion_fn")))) and "lesion_tp" in label.table("cases"):
        total = pluralize(lost + int(np.nansum(label.column("lesion_tp"))), "reference lesion")
        yield Notice("caution", f"Not detected: {lost:,} of {total}.")
    yield from small_sample(sample_size(label), f"lesioned {label.results.unit if label.summary else image}")
    if not lesioned:
        yield Notice("caution", f"No {image} is lesioned, so there is no Dice.")
    if not free:
        yield Notice("info", f"No {image} is lesion-free, so false alarms on those are untested.")


def _missed_count(label: LabelResults) -> int:
    return int(label.summary["missed_images"]["lesioned"] if label.summary else (label.column("dice") == 0).sum())


def _case_names(label: LabelResults, which: NDArray[np.bool_]) -> str:
    names = dict.fromkeys(label.table("cases")["case"][row] for row in which.nonzero()[0])
    return f" ({'in ' if label.image == 'slice' else ''}{format_list(names, 3)})" if names else ""
