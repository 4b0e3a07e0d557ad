"""What `raters` shows: agreement between raters, and a method beside them."""

from collections.abc import Iterator

import numpy as np

from segeval.errors import format_list, pluralize
from segeval.metrics.registry import Kind, in_words
from segeval.reports.charts import MOST_ROWS, ORANGE, Estimates, IntervalChart, Plot, Scale, scatter, shortened
from segeval.reports.display import (
    Block,
    Cell,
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
)
from segeval.reports.methods import bootstrap_words, input_sentences, interval_sentences, treatment_sentences, version
from segeval.reports.page import FEW_LABELS, LabelResults, Results, case_listing, fill_page
from segeval.results.records import RunDescription

_AGREEMENT = {
    "marked_by_all": ("Cases marked by all raters", ""),
    "marked_by_some": ("Cases marked by some", ""),
    "marked_by_none": ("Cases marked by none", ""),
    "dice": ("Dice between raters", ""),
    "presence_kappa": ("Kappa of lesion presence", ""),
    "volume_icc": ("ICC of volumes", ""),
    "suggested_tolerance_mm": ("Suggested NSD tolerance, mm", "mm"),
    "rater_weighted_dice": ("Method: rater-weighted Dice", ""),
    "method_clean": ("Method: proportion clean where none marked", ""),
    "left_out_rater_dice": ("Dice with the other raters: a rater", ""),
    "method_dice": ("Dice with the same masks: the method", ""),
    "dice_difference": ("Method minus rater", ""),
}
_VERDICTS = {
    1: "The method is non-inferior to every rater",
    0: "The method is inferior to at least one rater",
    None: "These cases do not show that the method is non-inferior to every rater",
}
_COLUMNS = {
    "raters": ("Raters", ""),
    "marked_by": ("Marked by", ""),
    "dice": ("Dice", ""),
    "distance_95_mm": ("95% distance, mm", "mm"),
    "mean_volume_ml": ("Mean, mL", "mL"),
    "consensus_ml": ("Consensus, mL", "mL"),
    "left_out_rater_dice": ("Left-out rater's Dice", ""),
    "method_dice": ("Method's Dice", ""),
}


def raters_summary(results: Results) -> list[Block]:
    panels = [_overview(results)] if len(results.labels) > FEW_LABELS else map(_panel, results.labels)
    return [block for panel in panels for block in panel.blocks]


def raters_page(results: Results) -> Page:
    cases, facts = results.tables["cases"], [pluralize(len(results.names), "rater"), results.case_count]
    keys = [np.inf if dice is None else dice for dice in cases["dice"]]
    page = Page("Agreement between raters", facts, case_listing(cases, keys, _COLUMNS, "The least agreement is first."))
    plots = [_pairs, _dice_by_volume, _method]
    return fill_page(page, results, overview=_overview, panel=_panel, plots=plots, methods=_methods)


def _masks(run: RunDescription) -> list[ShownMask]:
    raters = [ShownMask(rater, rater, is_optional=True) for rater in run.raters]
    return raters + [ShownMask(role, "Method", is_prediction=True) for role in run.roles if role not in run.raters]


PRESENTATION = Presentation(raters_summary, raters_page, _masks)


def _cell(row: Row) -> Cell:
    if row["statistic"].startswith("marked_by"):
        return count_cell(row["value"])
    return estimate_cell(row, _AGREEMENT[row["statistic"]][1])


def _panel(label: LabelResults) -> Panel:
    summary = label.summary
    rows = [
        [Cell(text), _cell(summary[name]), count_cell(summary[name]["n"])]
        for name, (text, _) in _AGREEMENT.items()
        if name in summary
    ]
    header = text_cells("Statistic", "Value [95% interval]", "Cases")
    sheet = Sheet(label.heading("Agreement"), header, rows, label.results.averaging.strip(), "table")
    notices = small_sample(summary["dice"]["n"], "marked case")
    if "non_inferior" in summary:
        verdict, margin = summary["non_inferior"]["value"], summary["dice_margin"]["value"]
        text = f"{_VERDICTS[verdict]} (margin: {margin:.3f} Dice)."
        notices.insert(0, Notice("info" if verdict == 1 else "caution", text))
    return Panel(label.name, [sheet, *_by_rater(label)], notices)


def _by_rater(label: LabelResults) -> list[Sheet]:
    has_method, rows = "difference" in label.table("by_rater"), []
    for row in label.rows("by_rater"):
        rows.append([Cell(row["rater"]), estimate_cell(row, column="dice"), count_cell(row["n"])])
        if has_method:
            rows[-1].append(estimate_cell(row, column="difference", prefix="difference_"))
    header = text_cells("Rater", "Dice with the others", "Cases", *(["Method minus this rater"] if has_method else []))
    return [Sheet(label.heading("Each rater"), header, rows, "Mean [95% interval].", "table-raters")] if rows else []


def _overview(results: Results) -> Panel:
    wanted = ("dice", "presence_kappa", "volume_icc", "suggested_tolerance_mm", "dice_difference")
    shown = [name for name in wanted if name in results.labels[0].summary]
    rows = [
        [Cell(label.name), count_cell(label.summary["dice"]["n"]), *(_cell(label.summary[name]) for name in shown)]
        for label in results.labels
    ]
    header = text_cells("Label", "n", *(_AGREEMENT[name][0] for name in shown))
    sheet = Sheet("Agreement by label", header, rows, "Value [95% interval].", "table", is_overview=True, bare_note="")
    notices = []
    for verdict, text in _VERDICTS.items() if "non_inferior" in results.labels[0].summary else ():
        if names := [label.name for label in results.labels if label.summary["non_inferior"]["value"] == verdict]:
            notices.append(Notice("info" if verdict == 1 else "caution", f"{text}: label {format_list(names)}."))
    return Panel(None, [sheet], notices)


def _pairs(label: LabelResults) -> Plot | None:
    """A row for each pair. Its two directions differ only where one rater marked a case that the other did not."""
    pairs: dict[frozenset[str], list[Row]] = {}
    for row in label.rows("pairwise"):
        if row["metric"] == "dice" and row["lesioned"] is not None:
            pairs.setdefault(frozenset((row["rater_a"], row["rater_b"])), []).append(row)
    if not (shown := list(pairs.values())[:MOST_ROWS]):
        return None
    forth, back = (Estimates.of([rows[end] for rows in shown], "lesioned", "lesioned_ci_") for end in (0, -1))
    series, caption = [forth], "Mean and 95% interval, over the cases that the raters marked."
    sizes = [f"{rows[0]['lesioned_n']:,}" for rows in shown]
    if not np.allclose(forth.values, back.values):
        series = [forth._replace(label="Marked by the first"), back._replace(label="By the second", color=ORANGE)]
        caption += " A case that only one rater marked counts as 0 for that rater."
        sizes = [f"{size} / {rows[-1]['lesioned_n']:,}" for size, rows in zip(sizes, shown, strict=True)]
    names = [f"{shortened(rows[0]['rater_a'], 26)}, {shortened(rows[0]['rater_b'], 26)}" for rows in shown]
    chart = IntervalChart(Scale("Dice", "score"), f"At the right, n of {label.results.n_counts}", names, sizes, series)
    return Plot("rater-pairs", "Each pair of raters", caption, chart)


def _dice_by_volume(label: LabelResults) -> Plot | None:
    x = Scale("The raters' mean volume, mL (log scale)", "log"), label.column("mean_volume_ml")
    y = Scale("Dice between raters", "score"), label.column("dice")
    caption = "Each case's mean over the pairs of raters."
    return scatter("dice-by-volume", "Agreement against volume", caption, "case", x, y, names=label.cases)


def _method(label: LabelResults) -> Plot | None:
    x = Scale("A left-out rater's Dice", "score"), label.column("left_out_rater_dice")
    y = Scale("The method's Dice", "score"), label.column("method_dice")
    caption = "Both against the other raters. Above the dotted line, the method is closer to them."
    return scatter(
        "method-and-raters", "The method beside the raters", caption, "case", x, y, names=label.cases, diagonal=True
    )


def _methods(results: Results) -> Iterator[str]:
    options = results.run.options
    yield f"The raters {in_words(results.names)} were compared in {results.case_count} using {version(results)}."
    yield "The raters were [profession and experience], and [did / did not] see each other's masks."
    yield from input_sentences(results)
    yield from treatment_sentences(results, "that of the case's first rater", "the method's scores")
    if min(results.tables["cases"]["raters"]) < len(results.names):
        yield "A rater who had no mask of a case had no vote in it."
    yield "Dice = 2TP/(2TP+FP+FN) was averaged over each case's pairs of raters, leaving out pairs of empty masks."
    yield "Agreement on the presence of a lesion is Fleiss' kappa, and on volume ICC(A,1)."
    consensuses = {"majority": f"the majority vote, with a tie as {options['ties']}", "staple": "estimated by STAPLE"}
    consensus = consensuses.get(options["consensus"], f"the {options['consensus']} of the masks")
    yield f"The consensus was {consensus}."
    if options["pred"] and "by_rater" not in results.tables:  # as earlier versions scored it
        yield "The method and each left-out rater were scored against the same consensus of the other raters."
    elif options["pred"]:
        yield "Each rater, and the method in that rater's place, was scored against each other rater's non-empty mask."
        if options["margin"] is not None:
            yield (
                "The method was non-inferior if, for every rater, the lower limit of the difference in Dice lay above "
                f"minus {options['margin']:g}, a margin chosen because [reason]."
            )
    given = {row["statistic"] for row in results.table("summary").rows() if row["ci_low"] is not None}
    kinds = [kind for name, kind in (("dice", Kind.SCORE), ("dice_difference", Kind.SIGNED)) if name in given]
    yield from interval_sentences(results, kinds, with_shares="method_clean" in given, with_icc="volume_icc" in given)
    if "presence_kappa" in given and options.get("interval") == "auto":
        yield f"Kappa's interval came from {bootstrap_words(results)}."
