"""What a reader must know. Error messages are never quoted: they hold paths, and DICOM's identifiers."""

import numpy as np

from segeval.errors import counted, listing
from segeval.output.report.cells import sentence, small_sample
from segeval.output.report.cohort.results import Results
from segeval.output.report.content import Notice
from segeval.output.report.labels import LabelResults
from segeval.stats.intervals import SMALL_SAMPLE
from segeval.stats.table import rows_of


def cohort_notices(results: Results) -> list[Notice]:
    cohort = results.cohort
    notices = [Notice("failed", str(failure)) for failure in (cohort.case_failure, cohort.label_failure) if failure]
    if not results.has_summary and not notices:
        notices.append(Notice("failed", "This result has no summary. Run it again to see the cause."))
    notices += _gate_notices(results)
    notices += [Notice("caution", f"{sentence(note)}.") for note in cohort.notes]
    if results.unpaired:
        notices.append(Notice("caution", f"Not scored: {counted(results.unpaired, 'prediction')} without a reference."))
    is_complete = not cohort.skipped and all(row.status == "ok" for row in cohort.rows)
    if is_complete and not results.cases_where("alignment", "resampled"):
        notices.append(Notice("info", "Every reference has a prediction, and none was resampled or left out."))
    if any(row.status == "missing" for row in cohort.rows):
        notices.append(Notice("info", "The overlays' worst and median cases are among those that have a prediction."))
    return notices


def _gate_notices(results: Results) -> list[Notice]:
    gates = list(rows_of(results.tables.get("gates", {})))
    failed = [
        f"{it['require']} (it is {'undefined' if it['value'] is None else format(it['value'], '.6g')} "
        f"for label {it['label']})"
        for it in gates
        if not it["passed"]
    ]
    if failed:
        return [Notice("failed", f"Required limits were not met: {listing(failed)}.")]
    met = listing(dict.fromkeys(it["require"] for it in gates))
    return [Notice("info", f"All required limits were met: {met}.")] if gates else []


def label_notices(label: LabelResults) -> list[Notice]:
    image, lesioned, free = label.image, int(label.lesioned.sum()), int(label.lesion_free.sum())
    notices = []
    if missed := missed_count(label):
        names = _names(label, label.column("dice") == 0)
        text = f"Missed entirely: {missed:,} of {counted(lesioned, f'lesioned {image}')}{names}."
        notices.append(Notice("caution", text))
    if (alarms := label.column("clean") == 0).any():
        text = f"Not clean: {alarms.sum():,} of {counted(free, f'lesion-free {image}')}{_names(label, alarms)}."
        notices.append(Notice("caution", text))
    if lost := int(np.nansum(label.column("lesion_fn"))):
        total = counted(lost + int(np.nansum(label.column("lesion_tp"))), "reference lesion")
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
        Notice("caution", f"{text}: {'every label' if len(names) == len(labels) else 'label ' + listing(names, 8)}.")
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
    return f" ({'in ' * (label.image == 'slice')}{listing(names, 3)})" if names else ""
