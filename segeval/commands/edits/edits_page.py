"""The corrections that automatic masks needed."""

from collections import Counter
from functools import partial

import numpy as np

from segeval.errors import pluralize
from segeval.report.charts import BLUE, ORANGE, VERMILION, BarChart, Scale, Stack, scatter, size_chart
from segeval.report.display import (
    Cell,
    Notice,
    Page,
    Panel,
    Plot,
    Sheet,
    count_cell,
    estimate,
    header,
    small_sample,
    value_cell,
)
from segeval.report.label_results import LabelResults
from segeval.report.sentences import lesion_words, metric_sentences
from segeval.report.study_page import Study, in_order
from segeval.report.study_text import EFFORT
from segeval.stats.summary import GROUPS

_EFFORT = {name: it for name, it in EFFORT.items() if name != "images"}
_OPTIMISTIC = "A corrected mask favours the mask that it started from, so these scores are optimistic."


def edits_page(study: Study) -> Page:
    cases = study.tables["cases"]
    study.notices.insert(0, Notice("caution", _OPTIMISTIC))
    columns = {"edits": ("Edits", ""), "corrected_ml": ("Corrected, mL", "mL")}
    columns |= {it: _EFFORT[it] for it in ("added_ml", "removed_ml", "apl_mm", "dice")}
    columns |= {f"{kind}_edits": (kind.capitalize(), "") for kind in dict.fromkeys(study.tables["kinds"]["edit"])}
    return study.page(
        "Edits to automatic masks",
        [study.case_count, pluralize(len(study.tables["edits"]["edit"]), "edit")],
        partial(_panel, study),
        lambda label: [_kinds(label), _sizes(label), _effort(label)],
        partial(_overview, study),
        partial(_methods, study),
        study.listing(
            "Cases", in_order(cases, [-(it or 0) for it in cases["edits"]]), columns, "The most edited is first."
        ),
    )


def _cell(label: LabelResults, metric: str, group: str) -> Cell:
    row = label.summary[metric]
    return estimate(row[group], row[f"{group}_ci_low"], row[f"{group}_ci_high"], _EFFORT[metric][1])


def _panel(study: Study, label: LabelResults) -> Panel:
    sizes = [label.summary["images"][group] for group in GROUPS]
    titles = [
        Cell("Mean"),
        Cell("Lesioned images", f"n = {sizes[0]:,}"),
        Cell("Lesion-free images", f"n = {sizes[1]:,}"),
    ]
    rows = [[Cell(text), *(_cell(label, metric, group) for group in GROUPS)] for metric, (text, _) in _EFFORT.items()]
    note = "Mean [95% interval]. An image is lesioned if its corrected mask has the label." + label.averaging
    sheets = [Sheet(study.heading("Effort", label), titles, rows, note, "table"), _kinds_sheet(study, label)]
    if rules := label.rows("rules"):
        rows = [
            header(
                it["delete_if"] + (" (withdrawn)" if it.get("withdrawn") else ""),
                f"{it['errors_fixed']:,} of {it['errors_seen']:,}",
                f"{it['true_lesions_lost']:,} of {it['true_lesions_seen']:,}",
            )
            for it in rules
        ]
        titles = header("Delete a lesion if", "False lesions fixed", "True lesions lost")
        note = "Counted on subjects that had no part in learning or choosing the rule."
        sheets.append(Sheet("Proposed rules", titles, rows, note, "table-rules"))
    return Panel(label.name, sheets, small_sample(sizes[0], "lesioned image"))


def _kinds_sheet(study: Study, label: LabelResults) -> Sheet:
    audited = Counter((it["edit"], it["audit"]) for it in label.rows("audit"))
    verdicts = ("kept", "amended", "undone", "added") if "audit" in study.tables else ()
    rows = [
        [Cell(it["edit"]), count_cell(it["edits"]), count_cell(it["cases"]), value_cell(it["changed_ml"], "mL")]
        + [count_cell(audited[it["edit"], verdict]) for verdict in verdicts]
        for it in label.rows("kinds")
    ]
    titles = [
        *header("Edit", "Count", "Cases", "Changed, mL"),
        *(Cell(it.capitalize(), "by the audit") for it in verdicts),
    ]
    return Sheet("Kinds of edit", titles, rows, name="table-kinds")


def _overview(study: Study) -> Sheet:
    titles, rows = [Cell("Label")], [[Cell(label.name)] for label in study.labels]
    for group in GROUPS:
        titles += [Cell(text, group.replace("_", "-")) for text in ("n", "Edits", "Untouched")]
        for row, label in zip(rows, study.labels, strict=True):
            row += [
                count_cell(label.summary["images"][group]),
                *(_cell(label, it, group) for it in ("edits", "untouched")),
            ]
    return Sheet("Effort by label", titles, rows, "Mean for an image [95% interval]." + study.labels[0].averaging)


def _kinds(label: LabelResults) -> Plot:
    counts = label.column("edits", "kinds")
    chart = BarChart(
        Scale("Kind of edit"),
        "Edits",
        f"n = {pluralize(int(counts.sum()), 'edit')}",
        [Stack(counts)],
        names=label.tables["kinds"]["edit"],
        tops=[f"{count:,.0f}" for count in counts],
    )
    return Plot("edit-kinds", "Kinds of edit", "An add mends a missed lesion, and a delete a false one.", chart)


def _sizes(label: LabelResults) -> Plot | None:
    volume = label.column("changed_ml", "edits")
    if not (volume > 0).any():
        return None
    kinds = np.array(label.tables["edits"]["edit"])
    parts = [(kinds == "add", "Add", ORANGE), (kinds == "delete", "Delete", VERMILION)]
    chart = size_chart("Changed volume", "Edits", volume, [*parts, (~np.isin(kinds, ("add", "delete")), "Other", BLUE)])
    return Plot("edit-sizes", "Sizes of the edits", "The volume that each edit added or removed.", chart)


def _effort(label: LabelResults) -> Plot | None:
    x = Scale("Corrected volume, mL (log scale)", "log"), label.column("corrected_ml")
    y = Scale("Edits", "count"), label.column("edits")
    caption = "A point for each lesioned image."
    return scatter("edits-by-volume", "Edits against lesion volume", caption, "lesioned image", x, y)


def _methods(study: Study) -> list[str]:
    measured = {name for name in ("dice", "apl_mm") if any(it is not None for it in study.tables["cases"][name])}
    return [
        f"The automatic masks of {study.case_count} were compared with their corrected versions using {study.version}.",
        *study.inputs(),
        *study.treatments("that of the corrected mask", "the study"),
        f"Lesions were {lesion_words(study.settings)}.",
        "Edits (add, delete, split, merge, relabel and reshape) were inferred from how the two masks' lesions overlap.",
        "Images were lesioned or lesion-free by their corrected mask, and the two groups were reported apart.",
        "The corrected mask was the reference, and the automatic one the prediction.",
        *metric_sentences(study.settings, measured),
        *study.intervals(),
        _OPTIMISTIC,
    ]
