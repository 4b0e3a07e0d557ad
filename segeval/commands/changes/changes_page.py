"""What `changes` shows."""

from collections.abc import Iterator

import numpy as np

from segeval.commands.changes.tracking import CHANGES
from segeval.errors import pluralize
from segeval.metrics.families.lesion import lesion_words
from segeval.metrics.registry import Kind
from segeval.reports.charts import BLUE, GREY, VERMILION, BarChart, Plot, Scale, Stack, size_chart
from segeval.reports.display import (
    Block,
    Cell,
    Notice,
    Page,
    Panel,
    Presentation,
    Sheet,
    ShownMask,
    count_cell,
    estimate_cell,
    small_sample,
    text_cells,
)
from segeval.reports.methods import input_sentences, interval_sentences, version
from segeval.reports.page import FEW_LABELS, LabelResults, Results, case_listing, fill_page, lesion_listing
from segeval.stats.summary import GROUPS, UNSCORED

_ROWS = {
    "new_lesion_recall": "New lesions: recall",
    "new_lesion_precision": "New lesions: precision",
    "false_new_lesions": "False new lesions per pair",
    "enlarging_lesion_recall": "Enlarging: recall",
    "enlarging_lesion_precision": "Enlarging: precision",
    "false_enlarging_lesions": "False enlarging per pair",
    "any_new_lesion_agreement": "Agrees on any new lesion",
}
_UNSCORED = {"single_visits": "Subjects with one visit, not scored", **UNSCORED}
_COLUMNS = {
    "status": ("Status", None),
    "ref_new": ("New", ""),
    "new_fn": ("New, missed", ""),
    "new_fp": ("New, false", ""),
    "ref_enlarging": ("Enlarging", ""),
    "enlarging_fn": ("Enlarging, missed", ""),
    "enlarging_fp": ("Enlarging, false", ""),
    "ref_gone": ("Gone", ""),
}
_LESION_COLUMNS = {
    "side": ("Side", None),
    "change": ("Change", None),
    "agreed": ("Agreed", ""),
    "from_ml": ("Before, mL", "mL"),
    "to_ml": ("After, mL", "mL"),
    "diameter_mm": ("Diameter, mm", "mm"),
}
_MASKS = [
    ShownMask("ref", "Reference"),
    ShownMask("pred", "Prediction", is_prediction=True),
    ShownMask("earlier_ref", "Earlier reference"),
    ShownMask("earlier_pred", "Earlier prediction", is_prediction=True),
]


def changes_summary(results: Results) -> Iterator[Block]:
    if len(results.labels) > FEW_LABELS:
        yield from _overview(results).headline
    else:
        for label in results.labels:
            yield from _panel(label).blocks


def changes_page(results: Results) -> Page:
    cases = results.tables["cases"]
    errors = [-(missed or 0) - (false or 0) for missed, false in zip(cases["new_fn"], cases["new_fp"], strict=True)]
    note = "Each row compares a visit with the one before it. Those with the most errors in new lesions are first."
    facts = [f"{pluralize(len(set(cases['case'])), 'pair')} of visits"]
    lesions = results.tables["lesion_changes"]
    changed = lesions.take([place for place, change in enumerate(lesions["change"]) if change != "stable"])
    order = [(CHANGES.index(row["change"]), row["agreed"], -row["to_ml"]) for row in changed.rows()]
    about = "The lesions that changed. Agreed is 1 if the other side has the same change there."
    page = Page(
        "Lesion changes",
        facts,
        case_listing(cases, errors, _COLUMNS, note),
        lesions=lesion_listing("Changes", changed, order, _LESION_COLUMNS, about),
    )
    return fill_page(
        page, results, overview=_overview, panel=_panel, plots=[_new_by_size, _by_change], methods=_methods
    )


PRESENTATION = Presentation(changes_summary, changes_page, masks=lambda run: _MASKS)


def _cell(label: LabelResults, metric: str, group: str) -> Cell:
    return estimate_cell(label.summary[metric], "lesions" if metric.startswith("false") else "", group, f"{group}_")


def _panel(label: LabelResults) -> Panel:
    summary = label.summary
    counts = (pluralize(int(summary["visit_pairs"][group]), "pair") for group in GROUPS)
    header = [Cell(""), *map(Cell, ("With a new lesion", "Without one"), counts)]
    rows = [[Cell(text), *(_cell(label, name, group) for group in GROUPS)] for name, text in _ROWS.items()]
    if any(summary["missing_predictions"][group] for group in GROUPS):
        rows.append([Cell("No prediction"), *(count_cell(summary["missing_predictions"][group]) for group in GROUPS)])
    note = "Pairs of visits, by whether the reference has a new lesion, with [95% intervals]."
    note += "".join(f" {text}: {summary[name]['lesioned']:,}." for name, text in _UNSCORED.items() if name in summary)
    notices = small_sample(int(summary["subjects"]["lesioned"]), "subject")
    if missed := int(np.nansum(label.column("new_fn"))):
        total = pluralize(int(np.nansum(label.column("ref_new"))), "new reference lesion")
        notices.insert(0, Notice("caution", f"Not found as new: {missed:,} of {total}."))
    return Panel(label.name, [Sheet(label.heading("Lesion changes"), header, rows, note, "table")], notices)


def _overview(results: Results) -> Panel:
    columns = (
        ("new_lesion_recall", "lesioned"),
        ("new_lesion_precision", "lesioned"),
        ("false_new_lesions", "lesion_free"),
    )
    rows = [[Cell(label.name), *(_cell(label, *column) for column in columns)] for label in results.labels]
    header = text_cells("Label", "Recall", "Precision", "False, per pair without one")
    sheet = Sheet(
        "New lesions by label", header, rows, "With [95% intervals].", "table", is_overview=True, bare_note=""
    )
    return Panel(None, [sheet])


def _new_by_size(label: LabelResults) -> Plot | None:
    table = label.table("lesion_changes")
    is_new, is_ref = (
        np.array(table.get(name, []), str) == value for name, value in (("change", "new"), ("side", "ref"))
    )
    agreed = label.column("agreed", "lesion_changes") == 1
    if not (shown := is_new & (is_ref | ~agreed)).any():
        return None
    parts = [(is_ref & agreed, "Found", BLUE), (is_ref & ~agreed, "Missed", VERMILION), (~is_ref, "False", GREY)]
    chart = size_chart("Volume", "Lesions", label.column("to_ml", "lesion_changes") * shown, parts)
    return Plot("new-lesions", "New lesions by volume", "The reference's new lesions, and the false ones.", chart)


def _by_change(label: LabelResults) -> Plot | None:
    rows = [row for row in label.rows("lesion_changes") if row["side"] == "ref"]
    if not rows:
        return None
    counts = np.zeros((2, len(CHANGES)))
    for row in rows:
        counts[row["agreed"], CHANGES.index(row["change"])] += 1
    stacks = [Stack(counts[1], "Same change predicted", BLUE), Stack(counts[0], "Other change, or missed", VERMILION)]
    chart = BarChart(
        Scale("Change in the reference"), "Lesions", f"n = {pluralize(len(rows), 'lesion')}", stacks, names=CHANGES
    )
    return Plot("lesions-by-change", "Lesions by change", "Each reference lesion, in each pair of visits.", chart)


def _methods(results: Results) -> Iterator[str]:
    options, metrics, cases = results.run.options, results.settings.metrics, results.tables["cases"]
    pairs, subjects = pluralize(len(set(cases["case"])), "pair"), pluralize(len(set(cases["subject"])), "subject")
    visits = f"{pairs} of consecutive, registered visits of {subjects}"
    yield f"Lesions were followed through {visits} using {version(results)}."
    yield from input_sentences(results)
    if any(note.code == "resampled" for note in results.run.notes):
        yield "Masks on another grid were resampled onto that of the later reference."
    yield (
        f"Lesions were {lesion_words(results.settings)} within the field of view of both visits, and were linked "
        "between visits by any overlap, or else by contact, in the references and the predictions separately. "
        "A lesion without an earlier one was new. It was enlarging if its volume rose by at least "
        f"{options['min_change_pct']:g}% and {options['min_change_ml']:g} mL."
    )
    rule = "overlapped it" if metrics.match_iou is None else f"matched it at an IoU of at least {metrics.match_iou:g}"
    yield f"A reference lesion was found if a predicted lesion with the same change {rule}."
    smallest = {"mL": metrics.min_lesion_ml, "mm in longest axial diameter": metrics.min_lesion_mm}
    for unit, least in smallest.items():
        if least:
            yield f"Reference lesions and false positives under {least:g} {unit} were left out."
    if (missing := results.settings.missing) != "refuse":
        fate = "was left out" if missing == "skip" else "had no predicted change"
        yield f"A pair that lacked a prediction {fate}{', and never agreed' if missing == 'worst' else ''}."
    if results.settings.missing_ref == "empty":
        yield "A visit without a reference was taken to have no lesion."
    summary = results.tables["summary"].rows_by("metric")
    yield from (f"{text}: {summary[name]['lesioned']:,}." for name, text in _UNSCORED.items() if name in summary)
    yield "Recall and precision were pooled over lesions."
    yield from interval_sentences(results, (Kind.COUNT,))
