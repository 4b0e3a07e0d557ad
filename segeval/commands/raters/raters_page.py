"""Agreement between raters, and a method beside them."""

from functools import partial

from segeval.errors import pluralize
from segeval.report.charts import MOST_ROWS, Estimates, IntervalChart, Scale, scatter, shortened
from segeval.report.display import (
    NONE,
    Cell,
    Notice,
    Page,
    Panel,
    Plot,
    Row,
    Sheet,
    count_cell,
    header,
    in_words,
    row_estimate,
    small_sample,
)
from segeval.report.label_results import LabelResults
from segeval.report.study_page import Study, in_order
from segeval.report.study_text import AGREEMENT, VERDICTS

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
        [pluralize(len(study.names), "rater"), study.case_count],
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
    return row_estimate(row, AGREEMENT[row["statistic"]][1])


def _panel(study: Study, label: LabelResults) -> Panel:
    found = _statistics(label)
    rows = [
        [Cell(text), _cell(found[it]), count_cell(found[it]["n"])] for it, (text, _) in AGREEMENT.items() if it in found
    ]
    titles = header("Statistic", "Value [95% interval]", "Cases")
    sheet = Sheet(study.heading("Agreement", label), titles, rows, label.averaging.strip(), "table")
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
        f"At the right, n: the {label.n_counts} that the first rater marked",
        [f"{shortened(it['rater_a'], 26)}, {shortened(it['rater_b'], 26)}" for it in rows],
        [f"{it['lesioned_n']:,}" for it in rows],
        [Estimates.of(rows, ("lesioned", "lesioned_ci_low", "lesioned_ci_high"))],
    )
    caption = "Mean and 95% interval, with the first rater as the reference."
    return Plot("rater-pairs", "Each pair of raters", caption, chart, chart.inches)


def _dice_by_volume(label: LabelResults) -> Plot | None:
    x = Scale("The raters' mean volume, mL (log scale)", "log"), label.column("mean_volume_ml")
    y = Scale("Dice between raters", "score"), label.column("dice")
    caption = "Each case's mean over the pairs of raters."
    return scatter("dice-by-volume", "Agreement against volume", caption, "case", x, y)


def _method(label: LabelResults) -> Plot | None:
    x = Scale("A left-out rater's Dice", "score"), label.column("left_out_rater_dice")
    y = Scale("The method's Dice", "score"), label.column("method_dice")
    caption = "Both against the consensus of the other raters. Above the dotted line, the method is closer to it."
    return scatter("method-and-raters", "The method beside the raters", caption, "case", x, y, diagonal=True)


def _methods(study: Study) -> list[str]:
    options = study.run["settings"]
    consensus = {
        "majority": f"the majority vote, with a tie as {options['ties']}",
        "staple": "estimated by STAPLE",
    }.get(options["consensus"], f"the {options['consensus']} of the masks")
    is_incomplete = min(study.tables["cases"]["raters"]) < len(study.names)
    sentences = [
        f"The raters {in_words(study.names)} were compared in {study.case_count} using {study.version}.",
        *study.inputs(),
        *study.treatments("that of the case's first rater", "the method's scores"),
        *["A rater who had no mask of a case had no vote in it."] * is_incomplete,
        "Dice = 2TP/(2TP+FP+FN) was averaged over each case's pairs of raters, leaving out pairs of empty masks.",
        "Agreement on the presence of a lesion is Fleiss' kappa, and on volume ICC(A,1).",
        f"The consensus was {consensus}.",
    ]
    if options["pred"]:
        margin = "the raters' own standard deviation" if options["margin"] is None else f"{options['margin']:g}"
        sentences.append(
            "The method and each left-out rater were scored against the same consensus of the other raters. The method "
            f"was within the raters' variation if the interval of that difference lay at or above minus {margin}."
        )
    return [*sentences, *study.intervals(with_icc=True)]
