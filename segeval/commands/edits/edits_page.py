"""What `edits` shows: the corrections that automatic masks needed."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

import numpy as np

from segeval.errors import pluralize
from segeval.metrics.families.lesion import lesion_words
from segeval.metrics.registry import Kind, metric_sentences
from segeval.reports.charts import BLUE, ORANGE, VERMILION, BarChart, Plot, Scale, Stack, scatter, size_chart
from segeval.reports.display import (
    Block,
    Cell,
    Listing,
    Notice,
    Page,
    Panel,
    Presentation,
    Row,
    Sheet,
    ShownMask,
    count_cell,
    estimate_cell,
    small_sample,
    text_cells,
    value_cell,
)
from segeval.reports.methods import input_sentences, interval_sentences, treatment_sentences, version
from segeval.reports.page import FEW_LABELS, LabelResults, Results, case_listing, case_names, fill_page, lesion_listing
from segeval.stats.summary import GROUPS
from segeval.table import Table

_EFFORT = {
    "untouched": ("Proportion left untouched", ""),
    "edits": ("Edits per image", "edits"),
    "added_ml": ("Added, mL", "mL"),
    "removed_ml": ("Removed, mL", "mL"),
    "apl_mm": ("Added path length, mm", "mm"),
    "dice": ("Dice", ""),
}
_OPTIMISTIC = "A corrected mask favours the mask that it started from, so these scores are optimistic."
_MOST_GROUPS = 10


def edits_summary(results: Results) -> Iterator[Block]:
    is_many = len(results.labels) > FEW_LABELS
    for panel in [_overview(results)] if is_many else map(_panel, results.labels):
        yield from panel.blocks
    if all(results.tables["rules"]["withdrawn"]):
        yield Notice("info", "No deletion rule helps.")
    yield Notice("caution", _OPTIMISTIC)


def edits_page(results: Results) -> Page:
    cases = results.tables["cases"]
    columns = {"edits": ("Edits", ""), "corrected_ml": ("Corrected, mL", "mL")}
    columns |= {name: _EFFORT[name] for name in ("added_ml", "removed_ml", "apl_mm", "dice")}
    columns |= {
        f"{kind}_edits": (f"{kind.capitalize()} edits", "") for kind in dict.fromkeys(results.tables["kinds"]["edit"])
    }
    listing = case_listing(cases, [-(count or 0) for count in cases["edits"]], columns, "The most edited is first.")
    facts = [results.case_count, pluralize(results.tables["edits"].row_count, "edit")]
    page = Page("Edits to automatic masks", facts, listing, [Notice("caution", _OPTIMISTIC)])
    page.lesions = _edit_listing(results.tables["edits"])
    return fill_page(page, results, overview=_overview, panel=_panel, plots=[_kinds, _sizes, _effort], methods=_methods)


def _edit_listing(edits: Table) -> Listing | None:
    columns = {"edit": ("Edit", None), "added_ml": _EFFORT["added_ml"], "removed_ml": _EFFORT["removed_ml"]}
    keys = [-(ml or 0) for ml in edits["changed_ml"]]
    return lesion_listing("Edits", edits, keys, columns, "The largest change is first.")


_MASKS = (
    ShownMask("corrected", "Corrected"),
    ShownMask("automatic", "Automatic", is_prediction=True),
    ShownMask("audited", "Audited", is_optional=True),
)
PRESENTATION = Presentation(edits_summary, edits_page, lambda run: [mask for mask in _MASKS if mask.role in run.roles])


def _cell(label: LabelResults, metric: str, group: str) -> Cell:
    return estimate_cell(label.summary[metric], _EFFORT[metric][1], group, f"{group}_")


def _panel(label: LabelResults) -> Panel:
    lesioned, free = (label.summary["images"][group] for group in GROUPS)
    header = [Cell("Mean"), Cell("Lesioned images", f"n = {lesioned:,}"), Cell("Lesion-free images", f"n = {free:,}")]
    rows = [[Cell(text), *(_cell(label, metric, group) for group in GROUPS)] for metric, (text, _) in _EFFORT.items()]
    note = "Mean [95% interval]. An image is lesioned if its corrected mask has the label." + label.results.averaging
    sheets = [Sheet(label.heading("Effort"), header, rows, note, "table"), *_edit_sheets(label.results, label)]
    return Panel(label.name, sheets, small_sample(lesioned, "lesioned image"))


def _overview(results: Results) -> Panel:
    header, rows = [Cell("Label")], [[Cell(label.name)] for label in results.labels]
    for group in GROUPS:
        header += [Cell(text, group.replace("_", "-")) for text in ("n", "Edits", "Untouched")]
        for row, label in zip(rows, results.labels, strict=True):
            row.append(count_cell(label.summary["images"][group]))
            row += [_cell(label, metric, group) for metric in ("edits", "untouched")]
    note = "Mean for an image [95% interval]." + results.averaging
    bare_note = "Mean for an image." + results.averaging
    effort = Sheet("Effort by label", header, rows, note, "table", is_overview=True, bare_note=bare_note)
    return Panel(None, [effort, *_edit_sheets(results, results)])


def _edit_sheets(results: Results, part: Results | LabelResults) -> Iterator[Sheet]:
    """The kinds of edit, their groups and the rules, of one label or of all."""
    is_one_label = isinstance(part, LabelResults)
    audited = Counter((row["edit"], row["audit"]) for row in part.table("audit").rows())
    verdicts = ("kept", "amended", "undone", "added") if "audit" in results.tables else ()
    # A case may have edits of several labels, so the labels' counts of cases do not add up.
    counts = {"edits": "Count", "cases": "Cases"} if is_one_label else {"edits": "Count"}
    rows = [
        [
            Cell(kind),
            *(count_cell(sum(table[column])) for column in counts),
            value_cell(None if None in table["changed_ml"] else sum(table["changed_ml"]), "mL"),
            *(count_cell(audited[kind, verdict]) for verdict in verdicts),
        ]
        for kind, table in part.table("kinds").group_by("edit").items()
    ]
    header = text_cells("Edit", *counts.values(), "Changed, mL", *map(str.capitalize, verdicts))
    note = "The last four columns are the audit's verdicts." if verdicts else ""
    yield Sheet("Kinds of edit", header, rows, note, "table-kinds")
    if groups := list(islice(part.table("groups").rows(), _MOST_GROUPS)):
        medians = ("median_volume_ml", "median_elongation", "median_off_centre_mm")
        rows = [
            [
                *text_cells(str(row["group"]), row["label"], row["edit"]),
                *(count_cell(row[column]) for column in ("edits", "cases")),
                *(value_cell(row[column], "amount") for column in medians),
            ]
            for row in groups
        ]
        header = text_cells("Group", "Label", "Edit", "Edits", "Cases", "Median, mL", "Elongation", "Off centre, mm")
        yield Sheet("Groups of similar edits", header, rows, text_columns=3)
    if rules := list(part.table("rules").rows()):
        rows = [
            text_cells(
                str(row["rule"]),
                row["label"],
                row["delete_if"] + _why_withdrawn(row, results.run.options["loss_weight"]),
                f"{row['errors_fixed']:,} of {row['errors_seen']:,}",
                f"{row['true_lesions_lost']:,} of {row['true_lesions_seen']:,}",
            )
            for row in rules
        ]
        header = text_cells("Rule", "Label", "Delete a lesion if", "False lesions fixed", "True lesions lost")
        note = "Counted on subjects that had no part in learning or choosing the rule."
        yield Sheet("Proposed rules", header, rows, note, "table-rules", text_columns=3)


def _why_withdrawn(rule: Row, loss_weight: float) -> str:
    if not rule.get("withdrawn"):
        return ""
    lost, needed = pluralize(rule["true_lesions_lost"], "true lesion"), loss_weight * rule["true_lesions_lost"]
    return f" (withdrawn: it lost {lost}, so it had to fix {needed:g} false ones, and fixed {rule['errors_fixed']:,})"


def _kinds(label: LabelResults) -> Plot:
    counts = label.column("edits", "kinds")
    chart = BarChart(
        Scale("Kind of edit"),
        "Edits",
        f"n = {pluralize(int(counts.sum()), 'edit')}",
        [Stack(counts)],
        names=label.table("kinds")["edit"],
        tops=[f"{count:,.0f}" for count in counts],
    )
    return Plot("edit-kinds", "Kinds of edit", "Add: a lesion was missed. Delete: a lesion was false.", chart)


def _sizes(label: LabelResults) -> Plot | None:
    volume = label.column("changed_ml", "edits")
    if not (volume > 0).any():
        return None
    kinds = np.array(label.table("edits")["edit"])
    parts = [(kinds == "add", "Add", ORANGE), (kinds == "delete", "Delete", VERMILION)]
    chart = size_chart("Changed volume", "Edits", volume, [*parts, (~np.isin(kinds, ("add", "delete")), "Other", BLUE)])
    return Plot("edit-sizes", "Sizes of the edits", "The volume that each edit added or removed.", chart)


def _effort(label: LabelResults) -> Plot | None:
    x = Scale("Corrected volume, mL (log scale)", "log"), label.column("corrected_ml")
    y = Scale("Edits", "count"), label.column("edits")
    caption = "A point for each lesioned image."
    return scatter("edits-by-volume", "Edits against lesion volume", caption, "lesioned image", x, y, names=label.cases)


def _methods(results: Results) -> list[str]:
    measured = {
        name for name in ("dice", "apl_mm") if any(value is not None for value in results.tables["cases"][name])
    }
    return [
        f"The automatic masks of {results.case_count} were compared with their corrected versions "
        f"using {version(results)}.",
        *input_sentences(results),
        *treatment_sentences(results, "that of the corrected mask", "the study"),
        f"Lesions were {lesion_words(results.settings)}.",
        "Edits (add, delete, split, merge, relabel and reshape) were inferred from how the two masks' lesions overlap.",
        "Images were lesioned or lesion-free by their corrected mask, and the two groups were reported apart.",
        "The corrected mask was the reference, and the automatic one the prediction.",
        *metric_sentences(results.settings, measured),
        *interval_sentences(results, (Kind.SCORE, Kind.COUNT, Kind.AMOUNT), largest_n=len(case_names(results.tables))),
        _OPTIMISTIC,
    ]
