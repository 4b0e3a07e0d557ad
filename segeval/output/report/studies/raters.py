"""Agreement between raters, and a method beside them."""

from functools import partial

import numpy as np

from segeval.errors import counted, listing
from segeval.output.report.cells import NONE, Row, count_cell, estimate, small_sample
from segeval.output.report.charts import MOST_ROWS, Estimates, IntervalChart, Scale, Series, XYChart
from segeval.output.report.content import Cell, Notice, Page, Panel, Plot, Sheet
from segeval.output.report.definitions import input_sentences, interval_sentences
from segeval.output.report.drawing import shortened
from segeval.output.report.labels import LabelResults
from segeval.output.report.studies.study import Study, header, in_order
from segeval.output.study_titles import AGREEMENT, VERDICTS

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


def raters_page(study: Study) -> Page:
    cases = study.tables["cases"]
    worst_first = in_order(cases, [2 if dice is None else dice for dice in cases["dice"]])
    return study.page(
        "Agreement between raters",
        [counted(len(study.names), "rater"), counted(len(set(cases["case"])), "case")],
        partial(_panel, study),
        lambda label: [_pairs(label), _dice_by_volume(label), _method(label)],
        partial(_overview, study),
        partial(_methods, study),
        study.listing("Cases", worst_first, _COLUMNS, "The least agreement is first."),
    )


def _statistics(label: LabelResults) -> dict[str, Row]:
    return {row["statistic"]: row for row in label.rows("summary")}


def _cell(row: Row) -> Cell:
    if row["statistic"].startswith("marked_by"):
        return count_cell(row["value"])
    return estimate(row["value"], row["ci_low"], row["ci_high"], AGREEMENT[row["statistic"]][1])


def _panel(study: Study, label: LabelResults) -> Panel:
    found = _statistics(label)
    rows = [
        [Cell(text), _cell(found[it]), count_cell(found[it]["n"])] for it, (text, _) in AGREEMENT.items() if it in found
    ]
    sheet = Sheet(
        study.heading("Agreement", label), header("Statistic", "Value [95% interval]", "Cases"), rows, name="table"
    )
    notices = small_sample(found["dice"]["n"], "marked case")
    if "within_rater_variation" in found:
        verdict, margin = found["within_rater_variation"]["value"], found["dice_margin"]["value"]
        text = f"{VERDICTS[verdict]} (margin: {margin:.3f} Dice)."
        notices.insert(0, Notice("info" if verdict == 1 else "caution", text))
    return Panel(label.name, [sheet], notices)


def _overview(study: Study) -> Sheet:
    shown = [
        it for it in ("dice", "presence_kappa", "volume_icc", "dice_difference") if it in _statistics(study.labels[0])
    ]
    rows = []
    for label in study.labels:
        found = _statistics(label)
        rows.append([Cell(label.name), count_cell(found["dice"]["n"]), *(_cell(found[it]) for it in shown)])
    titles = header("Label", "n", *(AGREEMENT[it][0] for it in shown))
    return Sheet("Agreement by label", titles, rows, f"Value [95% interval]. {NONE}: undefined.")


def _pairs(label: LabelResults) -> Plot | None:
    rows = [it for it in label.rows("pairwise") if it["metric"] == "dice" and it["lesioned"] is not None][:MOST_ROWS]
    if not rows:
        return None
    chart = IntervalChart(
        Scale("Dice", "score"),
        "At the right, n: the cases that the first rater marked",
        [f"{shortened(it['rater_a'], 26)}, {shortened(it['rater_b'], 26)}" for it in rows],
        [f"{it['lesioned_n']:,}" for it in rows],
        [Estimates.of(rows, ("lesioned", "lesioned_ci_low", "lesioned_ci_high"))],
    )
    caption = "Mean and 95% interval, with the first rater as the reference."
    return Plot("rater-pairs", "Each pair of raters", caption, chart, chart.inches)


def _dice_by_volume(label: LabelResults) -> Plot | None:
    volume, dice = label.column("mean_volume_ml"), label.column("dice")
    if not (known := (volume > 0) & np.isfinite(dice)).any():
        return None
    scales = Scale("The raters' mean volume, mL (log scale)", "log"), Scale("Dice between raters", "score")
    chart = XYChart(*scales, f"n = {counted(int(known.sum()), 'case')}", [Series(volume[known], dice[known])])
    return Plot("dice-by-volume", "Agreement against volume", "Each case's mean over the pairs of raters.", chart)


def _method(label: LabelResults) -> Plot | None:
    rater, method = label.column("left_out_rater_dice"), label.column("method_dice")
    if not (known := np.isfinite(rater + method)).any():
        return None
    scales = Scale("A left-out rater's Dice", "score"), Scale("The method's Dice", "score")
    count = f"n = {counted(int(known.sum()), 'case')}"
    chart = XYChart(*scales, count, [Series(rater[known], method[known])], diagonal=True)
    caption = "Both against the consensus of the other raters. Above the dotted line, the method is closer to it."
    return Plot("method-and-raters", "The method beside the raters", caption, chart)


def _methods(study: Study) -> list[str]:
    options = study.run["settings"]
    consensus = {
        "majority": f"the majority vote, with a tie as {options['ties']}",
        "staple": "estimated by STAPLE",
    }.get(options["consensus"], f"the {options['consensus']} of the masks")
    sentences = [
        f"Agreement between the raters {listing(study.names, 100)} was measured using {study.version}.",
        *input_sentences(study.settings, with_roi=bool(study.run["settings"].get("roi"))),
        "Dice = 2TP/(2TP+FP+FN) was averaged over each case's pairs of raters, leaving out pairs of empty masks.",
        "Agreement on the presence of a lesion is Fleiss' kappa, and on volume ICC(A,1).",
        f"The consensus was {consensus}.",
    ]
    if options["pred"]:
        margin = "the raters' own standard deviation" if options["margin"] is None else f"{options['margin']:g}"
        sentences.append(
            "The method and each left-out rater were scored against the same consensus of the other raters. The method "
            f"was within the raters' variation if the interval of that difference lay above minus {margin}."
        )
    return [*sentences, *interval_sentences(options)]
