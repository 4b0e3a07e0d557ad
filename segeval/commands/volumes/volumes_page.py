"""Volumes and outliers, where there is no reference."""

from collections.abc import Sequence
from functools import partial

from segeval.errors import pluralize
from segeval.report.charts import BLUE, VERMILION, Scale, Series, XYChart, floats, size_chart
from segeval.report.display import NONE, Cell, Notice, Page, Panel, Plot, Sheet, count_cell, header, value_cell
from segeval.report.label_results import LabelResults
from segeval.report.sentences import lesion_words
from segeval.report.study_page import Study, in_order

_MOST_REVIEWS = 15
_COLUMNS = {
    "status": ("Status", None),
    "volume_ml": ("Volume, mL", "mL"),
    "lesions": ("Lesions", ""),
    "largest_ml": ("Largest, mL", "mL"),
    "voxels": ("Voxels", ""),
}


def volumes_page(study: Study) -> Page:
    volumes, review = study.tables["volumes"], study.tables["review"]
    study.notices.insert(0, Notice("info", "There is no reference, so nothing here says that a mask is right."))
    if review["case"]:
        cases = pluralize(len(set(review["case"])), "case")
        study.notices.insert(
            0, Notice("caution", f"To review: {pluralize(len(review['case']), 'outlier')} in {cases}.")
        )
    largest_first = in_order(
        volumes, [-(it or 0) for it in volumes["voxels" if None in volumes["volume_ml"] else "volume_ml"]]
    )
    page = study.page(
        "Volumes",
        [study.case_count],
        lambda label: Panel(label.name, [_summary(study.heading("Volumes", label), [label])]),
        lambda label: [_sizes(label, "volumes", "Cases"), _sizes(label, "lesions", "Lesions"), _counts(label)],
        partial(_summary, "Volumes by label", study.labels),
        partial(_methods, study),
        study.listing("Cases", largest_first, _COLUMNS, "The largest is first."),
    )
    page.panels[0].headline += [_review(study)] if review["case"] else []
    return page


def _summary(title: str, labels: Sequence[LabelResults]) -> Sheet:
    rows = []
    for it in (row for label in labels for row in label.rows("summary")):
        median, q1, q3, least, most = (
            value_cell(it[f"{name}_ml"], "mL") for name in ("median", "q1", "q3", "min", "max")
        )
        middle = Cell(median.text, f"({q1.text} to {q3.text})" if median.text != NONE and it["lesioned"] > 1 else "")
        rows.append(
            [
                Cell(it["label"]),
                *(count_cell(it[name]) for name in ("lesioned", "lesion_free", "lesions")),
                middle,
                least,
                most,
            ]
        )
    titles = header("Label", "Lesioned", "Lesion-free", "Lesions", "Median, mL", "Least", "Most")
    return Sheet(
        title, titles, rows, "The volumes are those of the cases that have the label: median (quartiles).", "table"
    )


def _review(study: Study) -> Sheet:
    review = study.tables["review"]
    columns = (review[name][:_MOST_REVIEWS] for name in ("case", "label", "lesion", "reason", "score"))
    rows = [
        [Cell(case), Cell(label or "all"), Cell(str(lesion or "all")), Cell(reason), Cell(f"{score:.1f}")]
        for case, label, lesion, reason, score in zip(*columns, strict=True)
    ]
    note = f"The first {len(rows)} of the {len(review['case']):,} in review.csv." * (len(rows) < len(review["case"]))
    return Sheet("To review", header("Case", "Label", "Lesion", "Reason", "Score"), rows, note, text_columns=4)


def _sizes(label: LabelResults, table: str, what: str) -> Plot | None:
    volume = label.column("volume_ml", table)
    if not (volume > 0).any():
        return None
    chart = size_chart("Volume", what, volume, [(volume > 0, "", BLUE)])
    caption = "Each case that has the label." if table == "volumes" else "Each lesion of every case."
    return Plot(f"{what.lower()}-by-volume", f"{what} by volume", caption, chart)


def _counts(label: LabelResults) -> Plot | None:
    volume, lesions = label.column("volume_ml", "volumes"), label.column("lesions", "volumes")
    if not (known := volume > 0).any():
        return None
    reviewed = {row["case"] for row in label.rows("review")}
    odd = floats(case in reviewed for case in label.tables["volumes"]["case"]) == 1
    series = [
        Series(volume[known & ~odd], lesions[known & ~odd]),
        Series(volume[known & odd], lesions[known & odd], "To review", VERMILION, "x"),
    ]
    scales = Scale("Volume, mL (log scale)", "log"), Scale("Lesions", "count")
    chart = XYChart(*scales, f"n = {pluralize(int(known.sum()), 'case')}", series)
    return Plot("lesion-counts", "Lesions against volume", "A point for each case that has the label.", chart)


def _methods(study: Study) -> list[str]:
    return [
        f"Volumes were measured in the masks of {study.case_count} using {study.version} by counting voxels.",
        *study.inputs(),
        f"Lesions were {lesion_words(study.settings)}.",
        f"A case or lesion was listed for review from a score of {study.run['settings']['outlier_score']:g}: its "
        "distance from its label's median in robust standard deviations, with sizes, counts and ratios on a log scale.",
        "A label whose absence or presence was unusual in the cohort had a score of its own.",
    ]
