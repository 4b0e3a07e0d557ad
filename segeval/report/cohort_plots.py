"""The plots of a result that was scored from probability maps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from segeval.errors import pluralize
from segeval.report.charts import (
    BLUE,
    MOST_ROWS,
    ORANGE,
    VERMILION,
    BarChart,
    Estimates,
    IntervalChart,
    Level,
    Scale,
    Series,
    Stack,
    XYChart,
    scatter,
    size_chart,
)
from segeval.report.display import Plot, number, row_estimate
from segeval.report.label_results import LabelResults
from segeval.stats.intervals import varies
from segeval.table import Table


def curve_plots(label: LabelResults) -> list[Plot | None]:
    return [_roc(label), _froc(label), _calibration(label), _thresholds(label)]


def _roc(label: LabelResults) -> Plot | None:
    x, y = 1 - label.column("specificity", "roc"), label.column("sensitivity", "roc")
    if not np.isfinite(x + y).any():
        return None
    scales = Scale("1 \N{MINUS SIGN} specificity", "score"), Scale("Sensitivity", "score")
    series = [Series(np.r_[0, x, 1], np.r_[0, y, 1], style="line")]
    caption = f"Whether the highest predicted value in each {label.image} tells lesioned from lesion-free."
    chart = XYChart(*scales, _both_groups(label), series, diagonal=True)
    return Plot("roc", "ROC curve", caption + _quoted(label, "auroc", "AUROC"), chart)


def _froc(label: LabelResults) -> Plot | None:
    x, y = label.column("fp_per_image", "froc"), label.column("sensitivity", "froc")
    if not np.isfinite(x + y).any():
        return None
    scales = Scale(f"False-positive lesions per {label.image}"), Scale("Lesion sensitivity", "score")
    chart = XYChart(*scales, _both_groups(label), [Series(np.r_[0, x], np.r_[0, y], style="steps")])
    caption = "Lesions found against false ones, as the confidence that a lesion needs is lowered."
    caption += _quoted(label, "froc_mean_sensitivity", "Mean sensitivity at 1/8 to 8 false positives")
    return Plot("froc", "FROC curve", caption, chart)


def _calibration(label: LabelResults) -> Plot | None:
    x, y, voxels = (label.column(it, "calibration") for it in ("mean_probability", "share_in_reference", "voxels"))
    known = np.isfinite(x + y)
    if not known.any():
        return None
    scales = Scale("Mean predicted probability", "score"), Scale("Share in the reference", "score")
    count = f"n = {pluralize(int(np.nansum(voxels)), 'voxel')}"
    chart = XYChart(*scales, count, [Series(x[known], y[known], style="dotted line")], diagonal=True)
    caption = "Voxels in bins of probability. Below the dotted line, the probabilities are too high."
    return Plot("calibration", "Calibration", caption, chart)


def _thresholds(label: LabelResults) -> Plot | None:
    x, dice, low, high, clean = (
        label.column(it, "thresholds") for it in ("threshold", "dice", "ci_low", "ci_high", "clean")
    )
    series = [
        Series(x, dice, "Dice", style="line", band=(low, high)),
        Series(x, clean, "Share clean", VERMILION, "line"),
    ]
    if not (series := [it for it in series if np.isfinite(it.y).any()]):
        return None
    chart = XYChart(Scale("Threshold", "score"), Scale("Dice, or share clean", "score"), _both_groups(label), series)
    caption = "The band is the 95% interval. A threshold that is chosen here must be tested on other cases."
    return Plot("thresholds", "Dice against threshold", caption, chart)


def _both_groups(label: LabelResults) -> str:
    return f"n = {label.lesioned.sum():,} lesioned and {label.lesion_free.sum():,} lesion-free {label.image}s"


def _quoted(label: LabelResults, statistic: str, title: str) -> str:
    if label.statistic(statistic) is None:
        return ""
    return f" {title}: {' '.join(row_estimate(label.statistics[statistic])).strip()}."


_DICE = Scale("Dice", "score")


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
    count = f"n = {pluralize(int(known.sum()), f'lesioned {label.image}')}"
    chart = XYChart(Scale("Reference volume, mL (log scale)", "log"), _DICE, count, series)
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
    count = f"n = {pluralize(int(total.sum()), 'lesion')}, {found.sum():,.0f} detected"
    chart = replace(chart, count=count, tops=list(map(_percent, found, total)))
    caption = "The reference lesions by size. Above each bar is the share that was detected."
    return Plot("lesion-sizes", "Lesion sizes and detection rate", caption, chart)


def _percent(part: float, whole: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if not whole:
        return ""
    return f"{min(max(100 * part / whole, part > 0), 100 - (part < whole)):.0f}%"


def _precision_recall(label: LabelResults) -> Plot | None:
    x, y = ((Scale(name.capitalize(), "score"), label.column(name)) for name in ("recall", "precision"))
    caption = "Over voxels. Above the dotted line the prediction is too small, and below it too large."
    if empty := int(np.isnan(y[1][label.lesioned]).sum()):
        caption += f" Not shown: {pluralize(empty, label.image)} with nothing predicted, where precision is undefined."
    point = f"lesioned {label.image}"
    return scatter("precision-recall", "Precision against recall", caption, point, x, y, diagonal=True)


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
        f"n = {pluralize(int(heights.sum()), f'lesion-free {label.image}')}",
        [Stack(heights * is_none), Stack(heights * ~is_none, color=VERMILION)],
        names=["0", "1", "2", "3", "4", "5 or more"],
        tops=[f"{height:,.0f}" if height else "" for height in heights],
    )
    caption = f"{np.nansum(clean):,.0f} of {len(clean):,} are clean: nothing was predicted."
    if (volume > 0).any():
        median, most = (number(float(it), "mL") for it in (np.median(volume[volume > 0]), np.nanmax(volume)))
        caption += f" The largest false alarm is {most} mL" + (f", the median {median} mL." if median != most else ".")
    if ((counts == 0) & (clean == 0)).any():
        caption += " The bars count no lesion that was too small to be scored."
    if unknown := int(np.isnan(counts).sum()):
        caption += f" Not shown: {pluralize(unknown, label.image)} without a usable prediction."
    return Plot("false-positives", f"False positives on lesion-free {label.image}s", caption, chart)


def _bland_altman(label: LabelResults) -> Plot | None:
    ref, pred = (label.column(name)[label.lesioned] for name in ("ref_volume_ml", "pred_volume_ml"))
    if not np.isfinite(errors := pred - ref).any():
        return None
    # The limits lie about the mean of the points, which differs from a table's mean by subject.
    heights = {
        "bias": float(np.nanmean(errors)),
        "lower": label.statistic("loa_low_ml"),
        "upper": label.statistic("loa_high_ml"),
    }
    levels = [Level(y, f"{it}\n{number(float(y), 'mL')}", it != "bias") for it, y in heights.items() if y is not None]
    caption = "The bias and its 95% limits of agreement." if len(levels) > 1 else "Too few for limits of agreement."
    if label.unit != "image":
        caption += f" Each {label.image} counts once here, whereas the table's bias counts each {label.unit} once."
    if (icc := label.statistic("icc")) is not None:
        caption += f" ICC(A,1) = {icc:.3f}."
    x = Scale("Mean of the two volumes, mL"), (ref + pred) / 2
    y = Scale("Predicted \N{MINUS SIGN} reference, mL"), errors
    title, point = "Volume agreement (Bland-Altman)", f"lesioned {label.image}"
    return scatter("bland-altman", title, caption, point, x, y, levels=levels if varies(errors) else levels[:1])


def _subgroups(label: LabelResults) -> Iterator[Plot]:
    dice_rows = label.tables.get("groups", Table()).group_by("metric").get("dice", Table())
    for number_, (column, groups) in enumerate(dice_rows.group_by("group_by").items(), 1):
        yield dice_intervals(f"subgroups-{number_}", f"Subgroups: {column}", groups, "group", label)


def dice_intervals(name: str, title: str, table: Table, column: str, label: LabelResults) -> Plot:
    """From the `dice` rows of a summary, one for each value of a column."""
    rows = list(table.rows())
    shown = rows[:MOST_ROWS]
    series = [Estimates.of(shown, ("lesioned", "lesioned_ci_low", "lesioned_ci_high"))]
    caption, scale, counts = f"Mean Dice of the lesioned {label.image}s", _DICE, ["lesioned"]
    if any(row["lesion_free_n"] for row in shown):
        clean = Estimates.of(shown, ("lesion_free", "lesion_free_ci_low", "lesion_free_ci_high"))
        series = [series[0]._replace(label="Dice"), clean._replace(label="Share clean", color=VERMILION, marker="s")]
        caption += " and the share of lesion-free ones that are clean"
        scale, counts = Scale("Dice, or share clean", "score"), [*counts, "lesion_free"]
    chart = IntervalChart(
        scale,
        f"At the right, n of {label.n_counts}: " + " / ".join(counts).replace("_", "-"),
        [row[column] or "(none)" for row in shown],
        [" / ".join(f"{row[f'{group}_n']:,}" for group in counts) for row in shown],
        series,
    )
    caption += ", with 95% intervals where there are enough." + label.averaging
    caption += f" These are the first {len(shown)} of {len(rows):,}." * (len(shown) < len(rows))
    return Plot(name, title, caption, chart, chart.inches)


def _change(label: LabelResults) -> Plot | None:
    x = Scale("Reference change, mL"), label.column("ref_change_ml", "change")
    y = Scale("Predicted change, mL"), label.column("pred_change_ml", "change")
    caption = "A point for each visit and the next. On the dotted line, the change in volume is right."
    return scatter("change", "Change between visits", caption, "change", x, y, diagonal=True)
