"""What `volumes` shows: volumes and outliers, where there is no reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from segeval.errors import pluralize
from segeval.metrics.families.lesion import lesion_words
from segeval.reports.charts import BLUE, VERMILION, Plot, Scale, Series, XYChart, floats, size_chart
from segeval.reports.display import (
    Block,
    Cell,
    Notice,
    Page,
    Panel,
    Presentation,
    Sheet,
    count_cell,
    median_cell,
    text_cells,
    value_cell,
)
from segeval.reports.methods import input_sentences, version
from segeval.reports.page import LabelResults, Results, case_listing, fill_page
from segeval.stats.summary import GROUPS

_COLUMNS = {
    "status": ("Status", None),
    "volume_ml": ("Volume, mL", "mL"),
    "lesions": ("Lesions", ""),
    "largest_ml": ("Largest, mL", "mL"),
    "voxels": ("Voxels", ""),
}


def volumes_summary(results: Results) -> Iterator[Block]:
    yield _volumes_sheet("Volumes", results.labels)
    yield from _review(results, most_rows=5)
    if not results.tables["review"].row_count:
        yield Notice("info", "Nothing stands out for review.")


def volumes_page(results: Results) -> Page:
    volumes, review = results.tables["volumes"], results.tables["review"]
    notices = [Notice("info", "There is no reference, so nothing here says that a mask is right.")]
    if review.row_count:
        cases = pluralize(len(set(review["case"])), "case")
        notices.insert(0, Notice("caution", f"To review: {pluralize(review.row_count, 'outlier')} in {cases}."))
    sizes = volumes["voxels" if None in volumes["volume_ml"] else "volume_ml"]
    listing = case_listing(volumes, [-(size or 0) for size in sizes], _COLUMNS, "The largest is first.")
    page = fill_page(
        Page("Volumes", [results.case_count], listing, notices),
        results,
        overview=lambda results: Panel(
            None, [replace(_volumes_sheet("Volumes by label", results.labels), is_overview=True)]
        ),
        panel=lambda label: Panel(label.name, [_volumes_sheet(label.heading("Volumes"), [label])]),
        plots=[
            lambda label: _sizes(label, "volumes", "Cases"),
            lambda label: _sizes(label, "lesions", "Lesions"),
            _counts,
        ],
        methods=_methods,
    )
    page.panels[0].headline += _review(results, most_rows=15)
    return page


PRESENTATION = Presentation(volumes_summary, volumes_page)


def _volumes_sheet(heading: str, labels: Sequence[LabelResults]) -> Sheet:
    rows = [
        [
            Cell(label.name),
            *(count_cell(row[column]) for column in (*GROUPS, "lesions")),
            median_cell(row, "mL", "{}_ml", row["lesioned"]),
            *(value_cell(row[column], "mL") for column in ("min_ml", "max_ml")),
        ]
        for label in labels
        for row in label.rows("summary")
    ]
    header = text_cells("Label", "Lesioned", "Lesion-free", "Lesions", "Median, mL", "Least", "Most")
    return Sheet(
        heading, header, rows, "The volumes are those of the cases that have the label: median (quartiles).", "table"
    )


def _review(results: Results, most_rows: int) -> list[Sheet]:
    review = results.tables["review"]
    rows = [
        text_cells(
            row["case"], row["label"] or "all", str(row["lesion"] or "all"), row["reason"], f"{row['score']:.1f}"
        )
        for row in islice(review.rows(), most_rows)
    ]
    note = f"The first {len(rows)} of the {review.row_count:,} in review.csv." if len(rows) < review.row_count else ""
    header = text_cells("Case", "Label", "Lesion", "Reason", "Score")
    return [Sheet("To review", header, rows, note, text_columns=4)] if rows else []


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
    odd = floats(case in reviewed for case in label.table("volumes")["case"]) == 1
    series = [
        Series(volume[known & ~odd], lesions[known & ~odd]),
        Series(volume[known & odd], lesions[known & odd], "To review", VERMILION, "x"),
    ]
    scales = Scale("Volume, mL (log scale)", "log"), Scale("Lesions", "count")
    chart = XYChart(*scales, f"n = {pluralize(int(known.sum()), 'case')}", series)
    return Plot("lesion-counts", "Lesions against volume", "A point for each case that has the label.", chart)


def _methods(results: Results) -> list[str]:
    return [
        f"Volumes were measured in the masks of {results.case_count} using {version(results)} by counting voxels.",
        *input_sentences(results),
        f"Lesions were {lesion_words(results.settings)}.",
        f"A case or lesion was listed for review from a score of {results.run.options['outlier_score']:g}: its "
        "distance from its label's median in robust standard deviations, with sizes, counts and ratios on a log scale.",
        "A label whose absence or presence was unusual in the cohort had a score of its own.",
    ]
