"""What `volumes` shows: volumes and outliers, where there is no reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from segeval.errors import pluralize
from segeval.metrics.families.lesion import lesion_words
from segeval.reports.charts import BLUE, VERMILION, Plot, Scale, XYChart, floats, points, size_chart
from segeval.reports.display import (
    NONE,
    Block,
    Cell,
    Listing,
    Notice,
    Page,
    Panel,
    Presentation,
    Sheet,
    ShownMask,
    count_cell,
    median_cell,
    text_cells,
    value_cell,
    with_label_names,
)
from segeval.reports.methods import input_sentences, version
from segeval.reports.page import LabelResults, Results, case_listing, fill_page, lesion_listing
from segeval.stats.summary import GROUPS
from segeval.table import Table

_COLUMNS = {
    "status": ("Status", None),
    "volume_ml": ("Volume, mL", "mL"),
    "lesions": ("Lesions", ""),
    "largest_ml": ("Largest, mL", "mL"),
    "voxels": ("Voxels", ""),
}
_ORDER = "Those to review are first, then the largest."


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
    flagged = set(zip(review["case"], review["label"], strict=True))
    is_flagged = [bool({(row["case"], row["label"]), (row["case"], None)} & flagged) for row in volumes.rows()]
    statuses = [_status(status, flag) for status, flag in zip(volumes["status"], is_flagged, strict=True)]
    keys = [(not flag, -(size or 0)) for flag, size in zip(is_flagged, sizes, strict=True)]
    listing = case_listing(Table(volumes, status=statuses), keys, _COLUMNS, _ORDER)
    page = fill_page(
        Page("Volumes", [results.case_count], listing, notices, lesions=_lesions(results)),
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
    page.panels[0].headline += (with_label_names(sheet, page.label_names) for sheet in _review(results, most_rows=15))
    return page


PRESENTATION = Presentation(volumes_summary, volumes_page, lambda run: [ShownMask("mask", "Mask")])


def _status(status: str, is_flagged: bool) -> str:
    """Without a reference, nothing shows that a mask is "ok"."""
    return {"ok": "to review" if is_flagged else "measured", "error": "failed"}.get(status, status)


def _lesions(results: Results) -> Listing | None:
    lesions, review = results.table("lesions"), results.tables["review"]
    reasons = dict(zip(_lesion_keys(review), review["reason"], strict=True))
    why = [reasons.get(key) for key in _lesion_keys(lesions)]
    keys = [(not reason, -voxels) for reason, voxels in zip(why, lesions["voxels"], strict=True)]
    columns = {"review": ("To review", None), "lesion": ("Lesion", ""), "volume_ml": _COLUMNS["volume_ml"]}
    columns |= {"voxels": _COLUMNS["voxels"], "length_mm": ("Length, mm", "mm")}
    return lesion_listing("Lesions", Table(lesions, review=why), keys, columns, _ORDER)


def _lesion_keys(table: Table) -> Iterator[tuple[str, str | None, int | None]]:
    return zip(table["case"], table["label"], table["lesion"], strict=True)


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
    note = "The volumes are those of the cases that have the label"
    return Sheet(heading, header, rows, f"{note}: median (quartiles).", "table", bare_note=f"{note}.")


def _review(results: Results, most_rows: int) -> list[Sheet]:
    """A row of a whole case has the volume of its label, and the position of its largest lesion."""
    review, lesions, volumes = (results.tables[name] for name in ("review", "lesions", "volumes"))
    if not review.row_count:
        return []
    lesion_rows = {key: place for place, key in enumerate(_lesion_keys(lesions))}
    volumes_ml = dict(zip(zip(volumes["case"], volumes["label"], strict=True), volumes["volume_ml"], strict=True))
    rows, views = [], []
    for row in islice(review.rows(), most_rows):
        case, label, lesion = row["case"], row["label"], row["lesion"]
        place = lesion_rows.get((case, label, lesion or 1))
        position = [] if place is None else [lesions[f"{axis}_mm"][place] for axis in "xyz"]
        position = [] if None in position else position
        volume_ml = lesions["volume_ml"][place] if lesion and place is not None else volumes_ml.get((case, label))
        where = ", ".join(f"{mm:z.0f}" for mm in position) or NONE
        cells = text_cells(case, label or "all", str(lesion or "all"), row["reason"])
        rows.append([*cells, value_cell(volume_ml, "mL"), Cell(where), Cell(f"{row['score']:.1f}")])
        views.append((label or "", ",".join(map(str, position))))
    note = f"The first {len(rows)} of the {review.row_count:,} in review.csv." if len(rows) < review.row_count else ""
    header = text_cells("Case", "Label", "Lesion", "Reason", "mL", "x, y, z, mm", "Outlier score")
    return [Sheet("To review", header, rows, note, text_columns=4, views=views)]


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
    cases = label.table("volumes")["case"]
    odd = floats(case in reviewed for case in cases) == 1
    series = [
        points(volume, lesions, cases, known & ~odd),
        points(volume, lesions, cases, known & odd)._replace(label="To review", color=VERMILION, style="x"),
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
