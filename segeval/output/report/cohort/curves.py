"""The plots of a result that was scored from probability maps."""

import numpy as np

from segeval.errors import counted
from segeval.output.report.cells import row_estimate
from segeval.output.report.charts import Scale, Series, XYChart
from segeval.output.report.content import Plot
from segeval.output.report.drawing import VERMILION
from segeval.output.report.labels import LabelResults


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
    count = f"n = {counted(int(np.nansum(voxels)), 'voxel')}"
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
