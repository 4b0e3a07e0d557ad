"""The plots of a cohort. To add one, write a function with `@label_plot` that gives None where it has no data."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from segeval.commands.evaluate.cohort_tables import dice_by_group, measured_metrics
from segeval.core.grid import Floats
from segeval.errors import pluralize
from segeval.reports.charts import (
    BLUE,
    MOST_ROWS,
    ORANGE,
    VERMILION,
    BarChart,
    Estimates,
    IntervalChart,
    Level,
    Plot,
    Scale,
    Series,
    Stack,
    XYChart,
    floats,
    points,
    scatter,
    size_chart,
)
from segeval.reports.display import Row, estimate_cell, value_cell
from segeval.reports.page import FEW_LABELS, LabelResults, PlotMaker, Results
from segeval.stats.findings import error_grows_with_size
from segeval.stats.intervals import varies

_DICE = Scale("Dice", "score")
LABEL_PLOTS: list[PlotMaker] = []  # in the page's order


def label_plot(function: PlotMaker) -> None:
    LABEL_PLOTS.append(function)


@label_plot
def _dice_by_volume(label: LabelResults) -> Plot | None:
    volume, dice = label.column("ref_volume_ml"), label.column("dice")
    known = (volume > 0) & np.isfinite(dice)
    if not known.any():
        return None
    found, missed = known & (dice > 0), known & (dice == 0)
    series = [
        points(volume, dice, label.cases, found),
        points(volume, dice, label.cases, missed)._replace(label="Missed entirely", color=ORANGE, style="x"),
    ]
    count = f"n = {pluralize(int(known.sum()), f'lesioned {label.image}')}"
    chart = XYChart(Scale("Reference volume, mL (log scale)", "log"), _DICE, count, series)
    caption = f"A point for each lesioned {label.image}. Small lesions tend to get a lower Dice."
    return Plot("dice-by-volume", "Dice against lesion volume", caption, chart)


@label_plot
def _lesion_sizes(label: LabelResults) -> Plot | None:
    volume = label.column("ref_volume_ml", "lesions")
    if not (volume > 0).any():
        return None
    detected = np.array(label.table("lesions")["outcome"]) == "detected"
    parts = [(detected, "Detected", BLUE), (~detected, "Missed", ORANGE)]
    chart = size_chart("Lesion volume", "Reference lesions", volume, parts)
    found, total = chart.stacks[0].heights, chart.stacks[0].heights + chart.stacks[1].heights
    count = f"n = {pluralize(int(total.sum()), 'lesion')}, {found.sum():,.0f} detected"
    chart = replace(chart, count=count, tops=list(map(_percent, found, total)))
    caption = "The reference lesions by size. Above each bar is the proportion that was detected."
    return Plot("lesion-sizes", "Lesion sizes and detection rate", caption, chart)


def _percent(part: float, whole: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if not whole:
        return ""
    return f"{min(max(100 * part / whole, part > 0), 100 - (part < whole)):.0f}%"


@label_plot
def _precision_recall(label: LabelResults) -> Plot | None:
    x, y = ((Scale(name.capitalize(), "score"), label.column(name)) for name in ("recall", "precision"))
    caption = "Over voxels. Above the dotted line the prediction is too small, and below it too large."
    if empty := int(np.isnan(y[1][label.lesioned]).sum()):
        caption += f" Not shown: {pluralize(empty, label.image)} with nothing predicted, where precision is undefined."
    point = f"lesioned {label.image}"
    return scatter(
        "precision-recall", "Precision against recall", caption, point, x, y, diagonal=True, names=label.cases
    )


@label_plot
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
        median, most = (value_cell(ml, "mL") for ml in (np.median(volume[volume > 0]), np.nanmax(volume)))
        caption += f" The largest false alarm is {most} mL" + (f", the median {median} mL." if median != most else ".")
    if ((counts == 0) & (clean == 0)).any():
        caption += " The bars count no lesion that was too small to be scored."
    if unknown := int(np.isnan(counts).sum()):
        caption += f" Not shown: {pluralize(unknown, label.image)} without a usable prediction."
    return Plot("false-positives", f"False positives on lesion-free {label.image}s", caption, chart)


@label_plot
def _bland_altman(label: LabelResults) -> Plot | None:
    ref, pred = (label.column(name)[label.lesioned] for name in ("ref_volume_ml", "pred_volume_ml"))
    if not np.isfinite(errors := pred - ref).any():
        return None
    if error_grows_with_size(label.statistics):
        return _ratio_plot(label, ref, pred)
    # The limits lie about the mean of the points, which differs from a table's mean by subject.
    levels = [Level(bias := float(np.nanmean(errors)), f"bias\n{value_cell(bias, 'mL')}")]
    for name, statistic in (("lower", "loa_low_ml"), ("upper", "loa_high_ml")):
        if limit := label.statistics.get(statistic):
            levels.append(Level(limit["value"], f"{name}\n{value_cell(limit['value'], 'mL')}", is_limit=True))
    caption = "The bias and its 95% limits of agreement." if len(levels) > 1 else "Too few for limits of agreement."
    if (unit := label.results.unit) != "image":
        caption += f" Each {label.image} counts once here, whereas the table's bias counts each {unit} once."
    if icc := label.statistics.get("icc"):
        caption += f" ICC(A,1) = {icc['value']:.3f}."
    x = Scale("Mean of the two volumes, mL"), (ref + pred) / 2
    y = Scale("Predicted \N{MINUS SIGN} reference, mL"), errors
    title, point = "Volume agreement (Bland-Altman)", f"lesioned {label.image}"
    levels, names = levels if varies(errors) else levels[:1], list(compress(label.cases, label.lesioned))
    return scatter("bland-altman", title, caption, point, x, y, levels=levels, names=names)


def _ratio_plot(label: LabelResults, ref: Floats, pred: Floats) -> Plot | None:
    kept = pred > 0
    ratios = pred[kept] / ref[kept]
    levels = [Level(centre := float(np.exp(np.log(ratios).mean())), f"ratio\n{centre:.2f}")]
    for name, statistic in (("lower", "ratio_loa_low"), ("upper", "ratio_loa_high")):
        limit = label.statistics[statistic]["value"]
        levels.append(Level(limit, f"{name}\n{limit:.2f}", is_limit=True))
    caption = "The error grows with size, so this shows ratios: their geometric mean and 95% limits of agreement."
    if empty := int((pred == 0).sum()):
        caption += f" Left out, as nothing was predicted: {empty:,} of {len(pred):,}."
    if icc := label.statistics.get("icc"):
        caption += f" ICC(A,1) = {icc['value']:.3f}."
    x = Scale("Mean of the two volumes, mL (log scale)", "log"), (ref + pred)[kept] / 2
    y = Scale("Predicted / reference (log scale)", "log"), ratios
    title, point = "Volume agreement (Bland-Altman)", f"lesioned {label.image}"
    levels, names = (
        levels if varies(ratios) else levels[:1],
        list(compress(compress(label.cases, label.lesioned), kept)),
    )
    return scatter("bland-altman", title, caption, point, x, y, levels=levels, names=names)


@label_plot
def _subgroups(label: LabelResults) -> list[Plot]:
    return [
        _dice_intervals(f"subgroups-{place}", f"Subgroups: {column}", list(groups.rows()), "group", label.results)
        for place, (column, groups) in enumerate(dice_by_group(label).items(), 1)
    ]


def _dice_intervals(name: str, title: str, rows: Sequence[Row], column: str, results: Results) -> Plot:
    """From the `dice` rows of a summary, one for each value of a column."""
    shown = rows[:MOST_ROWS]
    series = [Estimates.of(shown, "lesioned", "lesioned_ci_")]
    caption, scale, counts = f"Mean Dice of the lesioned {results.image}s", _DICE, ["lesioned"]
    if any(row["lesion_free_n"] for row in shown):
        clean = Estimates.of(shown, "lesion_free", "lesion_free_ci_")
        series = [
            series[0]._replace(label="Dice"),
            clean._replace(label="Proportion clean", color=VERMILION, marker="s"),
        ]
        caption += " and the proportion of lesion-free ones that are clean"
        scale, counts = Scale("Dice, or proportion clean", "score"), [*counts, "lesion_free"]
    chart = IntervalChart(
        scale,
        f"At the right, n of {results.n_counts}: " + " / ".join(counts).replace("_", "-"),
        [row[column] or "(none)" for row in shown],
        [" / ".join(f"{row[f'{group}_n']:,}" for group in counts) for row in shown],
        series,
    )
    caption += ", with 95% intervals where there are enough." + results.averaging
    if len(shown) < len(rows):
        caption += f" These are the first {len(shown)} of {len(rows):,}."
    return Plot(name, title, caption, chart)


@label_plot
def _change(label: LabelResults) -> Plot | None:
    x = Scale("Reference change, mL"), label.column("ref_change_ml", "change")
    y = Scale("Predicted change, mL"), label.column("pred_change_ml", "change")
    names = label.table("change").get("case_to", ())
    caption = "A point for each visit and the next. On the dotted line, the change in volume is right."
    return scatter("change", "Change between visits", caption, "change", x, y, diagonal=True, names=names)


@label_plot
def _roc(label: LabelResults) -> Plot | None:
    x, y = 1 - label.column("specificity", "roc"), label.column("sensitivity", "roc")
    if not np.isfinite(x + y).any():
        return None
    scales = Scale("1 \N{MINUS SIGN} specificity", "score"), Scale("Sensitivity", "score")
    series = [Series(np.r_[0, x, 1], np.r_[0, y, 1], style="line")]
    caption = f"Whether the highest predicted value in each {label.image} separates lesioned from lesion-free."
    chart = XYChart(*scales, _both_groups(label), series, diagonal=True)
    return Plot("roc", "ROC curve", caption + _quoted(label, "auroc", "AUROC"), chart)


@label_plot
def _froc(label: LabelResults) -> Plot | None:
    x, y = label.column("fp_per_image", "froc"), label.column("sensitivity", "froc")
    if not np.isfinite(x + y).any():
        return None
    scales = Scale(f"False-positive lesions per {label.image}"), Scale("Lesion sensitivity", "score")
    chart = XYChart(*scales, _both_groups(label), [Series(np.r_[0, x], np.r_[0, y], style="steps")])
    caption = "Detected lesions against false ones, as the confidence threshold is lowered."
    caption += _quoted(label, "froc_mean_sensitivity", "Mean sensitivity at 1/8 to 8 false positives")
    return Plot("froc", "FROC curve", caption, chart)


@label_plot
def _calibration(label: LabelResults) -> Plot | None:
    x, y, voxels = (label.column(name, "calibration") for name in ("mean_probability", "share_in_reference", "voxels"))
    known = np.isfinite(x + y)
    if not known.any():
        return None
    scales = Scale("Mean predicted probability", "score"), Scale("Proportion in the reference", "score")
    count = f"n = {pluralize(int(np.nansum(voxels)), 'voxel')}"
    chart = XYChart(*scales, count, [Series(x[known], y[known], style="dotted line")], diagonal=True)
    caption = "Voxels in bins of probability. Below the dotted line, the probabilities are too high."
    return Plot("calibration", "Calibration", caption, chart)


@label_plot
def _thresholds(label: LabelResults) -> Plot | None:
    x, dice, low, high, clean = (
        label.column(name, "thresholds") for name in ("threshold", "dice", "ci_low", "ci_high", "clean")
    )
    series = [
        Series(x, dice, "Dice", style="line", band=(low, high)),
        Series(x, clean, "Proportion clean", VERMILION, "line"),
    ]
    if not (series := [line for line in series if np.isfinite(line.y).any()]):
        return None
    used = label.results.settings.reading.threshold
    marks = [] if used is None else [(used, f"in use: {used:g}")]
    if np.isfinite(dice).any():
        best = min(x[dice == np.nanmax(dice)], key=lambda threshold: abs(threshold - (used or 0)))
        marks.append((best, f"best Dice: {best:g}"))
    scales = Scale("Threshold", "score"), Scale("Dice, or proportion clean", "score")
    chart = XYChart(*scales, _both_groups(label), series, marks=marks)
    caption = "The band is the 95% interval. A threshold that is chosen here must be tested on other cases."
    return Plot("thresholds", "Dice against threshold", caption, chart)


def _both_groups(label: LabelResults) -> str:
    return f"n = {label.lesioned.sum():,} lesioned and {label.lesion_free.sum():,} lesion-free {label.image}s"


def _quoted(label: LabelResults, statistic: str, title: str) -> str:
    return f" {title}: {estimate_cell(label.statistics[statistic])}." if statistic in label.statistics else ""


def overview_plots(results: Results) -> list[Plot]:
    labels, plots = results.labels, []
    if "dice" in measured_metrics(results):
        worst_first = sorted(labels, key=lambda label: label.mean_dice)
        rows = [{**label.summary["dice"], "label": label.title} for label in worst_first]
        plots.append(_dice_intervals("dice-by-label", "Dice by label, worst first", rows, "label", results))
    volumes = floats(label.summary.get("ref_volume_ml", {}).get("lesioned") for label in labels)
    x = Scale("Mean reference volume, mL (log scale)", "log"), volumes
    y = Scale("Mean Dice", "score"), floats(label.mean_dice for label in labels)
    caption = "A point for each label. Small structures tend to get a lower Dice, so a mean over labels says little."
    names = [label.name for label in labels]
    by_volume = scatter(
        "labels-by-volume", "Dice against the size of the structure", caption, "label", x, y, names=names
    )
    if by_volume and np.isfinite(volumes).sum() > FEW_LABELS:
        plots.append(by_volume)
    return plots
