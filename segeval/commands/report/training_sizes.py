"""The sizes of the training set's lesions beside those of the test set, for `report --training`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segeval.core.grid import FLOAT32_SLACK, Floats
from segeval.errors import UsageError, format_list
from segeval.labels.names import name_key, shared_name
from segeval.options.settings import Settings
from segeval.reports.charts import BLUE, ORANGE, Plot, Scale, Series, XYChart, floats
from segeval.reports.display import NONE, Cell, Page, Row, Sheet, estimate_cell, text_cells, value_cell
from segeval.reports.page import Results, file_endings
from segeval.results.store import read_run, read_tables
from segeval.table import Table

_FLAG = "--training"


def add_training_sizes(page: Page, results: Results, folder: Path) -> None:
    """A table and a plot for each label that has plots. `folder` is a result of `volumes`."""
    strata = results.table("strata").group_by("by").get("lesion_size", Table()).group_by("label")
    if not strata or results.settings.slices:
        cause = "the result has no volumes of whole lesions"
        remedy = "Give a finished result of `segeval evaluate` with the lesion metrics, and without --slices"
        raise UsageError(_FLAG, cause, remedy)
    labels = [label.name for label in results.labels]
    training, endings = _training_volumes_ml(folder, labels, results.settings), file_endings(labels)
    for panel in page.panels:
        if (label := panel.label) is not None and label in page.plotted_labels and label in strata:
            lesions = results.by_label("lesions").get(label, Table()).rows()
            test_ml = floats(row["ref_volume_ml"] for row in lesions if row["outcome"] != "false_positive")
            rates = [row for row in strata[label].rows() if row["metric"] == "detection_rate"]
            panel.details.append(_sheet(training[label], test_ml, rates, f"table-training-sizes{endings[label]}"))
            if len(training[label]) and len(test_ml):
                panel.plots.append(_plot(training[label], test_ml, f"training-sizes{endings[label]}"))


def _training_volumes_ml(folder: Path, labels: list[str], settings: Settings) -> dict[str, Floats]:
    """By the test set's labels. The lesions must be defined as they are there."""
    run, again = read_run(folder), "Run `segeval volumes` on the training set's masks"
    if run.command != "volumes" or "summary.csv" not in run.files:
        raise UsageError(folder, "it is not a finished result of `segeval volumes`", again)
    for name in ("connectivity", "instances"):
        if run.settings.flat()[name] != settings.flat()[name]:
            raise UsageError(folder, f"its --{name} differs from the test set's", f"{again} with the same --{name}")
    if settings.metrics.min_lesion_mm:
        cause = "the test set's lesions were chosen by their diameter, and the training set's were not"
        raise UsageError(_FLAG, cause, "Run `segeval evaluate` with --min-lesion-ml in place of --min-lesion-mm")
    lesions = read_tables(folder, ["lesions.csv"])["lesions"]
    if None in lesions["volume_ml"]:
        raise UsageError(
            folder, "its masks have no pixel size, so its lesions have no volume", f"{again} with --spacing"
        )
    names = {name_key(name): name for name in run.labels}
    if len(labels) == len(run.labels) == 1 and shared_name(labels[0], run.labels[0]):
        names = {name_key(labels[0]): run.labels[0]}
    is_binary_in_one = settings.labels.binary != run.settings.labels.binary and len(labels) != len(run.labels)
    lacking = [label for label in labels if name_key(label) not in names]
    if is_binary_in_one or len(lacking) == len(labels):
        cause = f"its labels are {format_list(run.labels)}, and the test set's are {format_list(labels)}"
        raise UsageError(folder, cause, f"{again} with the same --label or --binary")
    by_label = {name: floats(table["volume_ml"]) for name, table in lesions.group_by("label").items()}
    volumes_ml = {label: by_label.get(names.get(name_key(label)), np.empty(0)) for label in labels}
    return {label: own[own * FLOAT32_SLACK >= settings.metrics.min_lesion_ml] for label, own in volumes_ml.items()}


def _sheet(training_ml: Floats, test_ml: Floats, rates: Sequence[Row], name: str) -> Sheet:
    sets = (training_ml, test_ml)
    starts_ml = [row["from_ml"] for row in rates]
    counts = [np.histogram(own * FLOAT32_SLACK, [*starts_ml, np.inf])[0].tolist() for own in sets]
    rows = [
        [Cell(row["stratum"]), *(_count_cell(own[at], sum(own)) for own in counts), estimate_cell(row)]
        for at, row in enumerate(rates)
    ]
    rows.append([Cell("Median (quartiles)"), *map(_median_cell, sets), Cell(NONE)])
    header = text_cells("Lesion volume, mL", "Training lesions", "Test lesions", "Test lesions detected")
    note = "Reference lesions. The last column is a proportion, with its 95% interval."
    return Sheet("Lesion sizes in training and test", header, rows, note, name)


def _count_cell(count: int, total: int) -> Cell:
    return Cell(f"{count:,}", f"({count / total:.0%})" if total else "")


def _median_cell(volumes_ml: Floats) -> Cell:
    if not len(volumes_ml):
        return Cell(NONE)
    q1, median, q3 = (value_cell(value, "mL").text for value in np.percentile(volumes_ml, (25, 50, 75)))
    return Cell(median, f"({q1} to {q3})")


def _plot(training_ml: Floats, test_ml: Floats, name: str) -> Plot:
    series = [
        Series(np.append(own.min(), np.sort(own)), np.linspace(0, 1, len(own) + 1), title, color, "steps")
        for own, title, color in ((training_ml, "Training", ORANGE), (test_ml, "Test", BLUE))
    ]
    count = f"n = {len(training_ml):,} training and {len(test_ml):,} test lesions"
    chart = XYChart(Scale("Lesion volume, mL", "log"), Scale("Proportion up to this volume", "score"), count, series)
    return Plot(name, "Lesion sizes in training and test", "The set with smaller lesions lies to the left.", chart)
