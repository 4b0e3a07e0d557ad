"""One label's plots. Each function gives None where the result holds nothing for it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from segeval.errors import counted
from segeval.output.layout import number
from segeval.output.report.cells import split_by
from segeval.output.report.charts import (
    MOST_ROWS,
    BarChart,
    Estimates,
    IntervalChart,
    Level,
    Scale,
    Series,
    Stack,
    XYChart,
)
from segeval.output.report.cohort.curves import curve_plots
from segeval.output.report.content import Plot
from segeval.output.report.drawing import BLUE, ORANGE, VERMILION
from segeval.output.report.histograms import size_chart
from segeval.output.report.labels import LabelResults
from segeval.stats.table import Table, rows_of

DICE = Scale("Dice", "score")


def label_plots(label: LabelResults, ending: str) -> list[Plot]:
    """`ending` tells this label's files from the others'."""
    plots = [
        _dice_by_volume(label),
        _lesion_sizes(label),
        _precision_recall(label),
        _false_alarms(label),
        _bland_altman(label),
        *_subgroups(label),
        _change(label),
        *curve_plots(label),
    ]
    return [replace(plot, name=plot.name + ending) for plot in plots if plot]


def _dice_by_volume(label: LabelResults) -> Plot | None:
    volume, dice = label.column("ref_volume_ml"), label.column("dice")
    known = (volume > 0) & np.isfinite(dice)
    if not known.any():
        return None
    found, missed = known & (dice > 0), known & (dice == 0)
    series = [
        Series(volume[found], dice[found]),
        Series(volume[missed], dice[missed], "Missed entirely", ORANGE, "x"),
    ]
    chart = XYChart(Scale("Reference volume, mL (log scale)", "log"), DICE, _n(known.sum(), label), series)
    caption = f"A point for each lesioned {label.image}. Dice is harsher on small targets, so read it with the volume."
    return Plot("dice-by-volume", "Dice against lesion volume", caption, chart)


def _lesion_sizes(label: LabelResults) -> Plot | None:
    volume = label.column("ref_volume_ml", "lesions")
    if not (volume > 0).any():
        return None
    detected = np.array(label.tables["lesions"]["outcome"]) == "detected"
    parts = [(detected, "Detected", BLUE), (~detected, "Missed", ORANGE)]
    chart = size_chart("Lesion volume", "Reference lesions", volume, parts)
    found, total = chart.stacks[0].heights, chart.stacks[0].heights + chart.stacks[1].heights
    count = f"n = {counted(int(total.sum()), 'lesion')}, {found.sum():,.0f} detected"
    chart = replace(chart, count=count, tops=list(map(_percent, found, total)))
    caption = "The reference lesions by size. Above each bar is the share that was detected."
    return Plot("lesion-sizes", "Lesion sizes and detection rate", caption, chart)


def _percent(part: float, whole: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if not whole:
        return ""
    return f"{min(max(100 * part / whole, part > 0), 100 - (part < whole)):.0f}%"


def _precision_recall(label: LabelResults) -> Plot | None:
    precision, recall = label.column("precision"), label.column("recall")
    known = np.isfinite(precision + recall)
    if not known.any():
        return None
    series = [Series(recall[known], precision[known])]
    chart = XYChart(
        Scale("Recall", "score"), Scale("Precision", "score"), _n(known.sum(), label), series, diagonal=True
    )
    caption = "Over voxels. Above the dotted line the prediction is too small, and below it too large."
    if empty := int(label.lesioned.sum() - known.sum()):
        caption += f" Not shown: {counted(empty, label.image)} with nothing predicted, where precision is undefined."
    return Plot("precision-recall", "Precision against recall", caption, chart)


def _false_alarms(label: LabelResults) -> Plot | None:
    clean, volume = (label.column(name)[label.lesion_free] for name in ("clean", "pred_volume_ml"))
    counts = label.column("lesion_fp")[label.lesion_free]
    if not np.isfinite(counts).any():
        return None
    heights = np.bincount(np.minimum(counts[np.isfinite(counts)], 5).astype(int), minlength=6).astype(np.float64)
    is_none = np.arange(6) == 0
    chart = BarChart(
        Scale(f"False-positive lesions in the {label.image}"),
        f"Lesion-free {label.image}s",
        f"n = {counted(int(heights.sum()), f'lesion-free {label.image}')}",
        [Stack(heights * is_none), Stack(heights * ~is_none, color=VERMILION)],
        names=["0", "1", "2", "3", "4", "5 or more"],
        tops=[f"{height:,.0f}" if height else "" for height in heights],
    )
    caption = f"{np.nansum(clean):,.0f} of {len(clean):,} are clean: nothing was predicted."
    if (volume > 0).any():
        median, most = (number(float(it), "mL") for it in (np.median(volume[volume > 0]), np.nanmax(volume)))
        caption += f" The largest false alarm is {most} mL" + (f", the median {median} mL." if median != most else ".")
    return Plot("false-positives", f"False positives on lesion-free {label.image}s", caption, chart)


def _bland_altman(label: LabelResults) -> Plot | None:
    ref, pred = label.column("ref_volume_ml"), label.column("pred_volume_ml")
    known = label.lesioned & np.isfinite(ref + pred)
    if not known.any():
        return None
    levels = [
        Level(value, f"{text}\n{number(float(value), 'mL')}", name != "volume_bias_ml")
        for name, text in (("volume_bias_ml", "bias"), ("loa_low_ml", "lower"), ("loa_high_ml", "upper"))
        if (value := label.statistic(name)) is not None
    ]
    chart = XYChart(
        Scale("Mean of the two volumes, mL"),
        Scale("Predicted \N{MINUS SIGN} reference, mL"),
        _n(known.sum(), label),
        [Series((ref + pred)[known] / 2, (pred - ref)[known])],
        levels if len({level.y for level in levels}) > 1 else levels[:1],
    )
    caption = "The bias and its 95% limits of agreement." if len(levels) > 1 else "Too few for limits of agreement."
    if (icc := label.statistic("icc")) is not None:
        caption += f" ICC(A,1) = {icc:.3f}."
    return Plot("bland-altman", "Volume agreement (Bland-Altman)", caption, chart)


def _subgroups(label: LabelResults) -> Iterator[Plot]:
    dice_rows = split_by(label.tables.get("groups", {}), "metric").get("dice", {})
    for number_, (column, groups) in enumerate(split_by(dice_rows, "group_by").items(), 1):
        yield dice_intervals(f"subgroups-{number_}", f"Subgroups: {column}", groups, "group", label.image)


def dice_intervals(name: str, title: str, table: Table, column: str, image: str) -> Plot:
    """From the `dice` rows of a summary, one for each value of a column."""
    rows = list(rows_of(table))
    shown = rows[:MOST_ROWS]
    series = [Estimates.of(shown, ("lesioned", "lesioned_ci_low", "lesioned_ci_high"))]
    caption, scale, counts = f"Mean Dice of the lesioned {image}s", DICE, ["lesioned"]
    if any(row["lesion_free_n"] for row in shown):
        clean = Estimates.of(shown, ("lesion_free", "lesion_free_ci_low", "lesion_free_ci_high"))
        series = [series[0]._replace(label="Dice"), clean._replace(label="Share clean", color=VERMILION, marker="s")]
        caption += " and the share of lesion-free ones that are clean"
        scale, counts = Scale("Dice, or share clean", "score"), [*counts, "lesion_free"]
    chart = IntervalChart(
        scale,
        "At the right, n: " + " / ".join(counts).replace("_", "-"),
        [row[column] or "(none)" for row in shown],
        [" / ".join(f"{row[f'{group}_n']:,}" for group in counts) for row in shown],
        series,
    )
    caption += ", with 95% intervals where there are enough."
    caption += f" These are the first {len(shown)} of {len(rows):,}." * (len(shown) < len(rows))
    return Plot(name, title, caption, chart, chart.inches)


def _change(label: LabelResults) -> Plot | None:
    ref, pred = (label.column(f"{side}_change_ml", "change") for side in ("ref", "pred"))
    known = np.isfinite(ref + pred)
    if not known.any():
        return None
    count = f"n = {counted(int(known.sum()), 'pair')} of visits"
    scales = Scale("Reference change, mL"), Scale("Predicted change, mL")
    chart = XYChart(*scales, count, [Series(ref[known], pred[known])], diagonal=True)
    return Plot("change", "Change between visits", "On the dotted line, the change in volume is right.", chart)


def _n(count: int, label: LabelResults) -> str:
    return f"n = {counted(int(count), f'lesioned {label.image}')}"
