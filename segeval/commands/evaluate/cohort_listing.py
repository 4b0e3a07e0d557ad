"""A cohort's long tables of cases and lesions, and the one order of "worst first"."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from segeval.commands.evaluate.cohort_tables import shown_metrics
from segeval.metrics.registry import Better, Metric, Missed, Value, chosen_metrics
from segeval.reports.display import Cell, Listing, Sheet, text_cells, title, unit_of, value_cell
from segeval.reports.page import LabelResults, Results, case_listing, lesion_listing
from segeval.stats.cohort import Row
from segeval.table import Table

SIZES = ("ref_volume_ml", "pred_volume_ml", "fn", "fp")
_LISTED = (
    *("dice", "precision", "recall", "hd95_mm", "nsd", "ref_volume_ml", "pred_volume_ml"),
    *("lesion_f1", "lesion_fn", "lesion_fp"),
)
PENALTY = "\N{DAGGER}"
_WORST_CASES = 3


def ranking_metric(metrics: Sequence[Metric]) -> Metric | None:
    """Dice, or else the first that has a direction."""
    directed = [metric for metric in metrics if metric.better is not Better.NEITHER]
    return min(directed, key=lambda metric: metric.name != "dice", default=None)


def worst_first_key(values: Mapping[str, Value], metric: Metric | None) -> tuple[int, float, float]:
    """Failed cases, lesioned images from the worst score, false alarms, then the clean. Among equals, the largest."""
    size = next((amount for name in SIZES if (amount := values.get(name))), 0)
    if values.get("lesioned") is None:
        return 0, 0, 0
    if not values["lesioned"]:
        return 3 if values["clean"] else 2, 0, -size
    value = values.get(metric.name) if metric else None
    if metric is None or value is None:
        return 1, -math.inf if values.get("missed") else math.inf, -size
    if metric.better is Better.HIGHER:
        return 1, value, -size
    return 1, -abs(value) if metric.better is Better.NEAR_ZERO else -value, -size


def worst_cases_sheet(results: Results) -> list[Sheet]:
    """For the terminal: the first cases in the order of the report's table, each with its worst label or slice."""
    cases, metric = results.table("cases"), ranking_metric(chosen_metrics(results.settings.metrics))
    scores = [metric.name] if metric else []
    used = ("case", "label", "slice", "status", "lesioned", "clean", *scores, *SIZES)
    rows = Table({name: cases[name] for name in used if name in cases}).rows()
    worst: dict[str, Mapping[str, Any]] = {}
    for row in sorted(rows, key=lambda row: worst_first_key(row, metric)):
        # A case without a prediction has nothing to look at, and the result's table counts it.
        if row["status"] == "ok" and not row["clean"] and len(worst) < _WORST_CASES:
            worst.setdefault(row["case"], row)
    if not worst:
        return []
    places = ["case"]
    if len(results.labels) > 1:
        places.append("label")
    if results.settings.slices:
        places.append("slice")
    numbers = dict.fromkeys((*scores, "ref_volume_ml", "pred_volume_ml"))
    shown = [name for name in numbers if any(row.get(name) is not None for row in worst.values())]
    header = text_cells(*map(str.capitalize, places), *map(title, shown))
    cells = [
        [*(Cell(str(row[name])) for name in places), *(value_cell(row[name], unit_of(name)) for name in shown)]
        for row in worst.values()
    ]
    views = [(row["label"], "") for row in worst.values()]
    heading = "Worst cases that have a prediction" if "missing" in cases["status"] else "Worst cases"
    return [Sheet(heading, header, cells, text_columns=len(places), views=views)]


def cohort_listing(results: Results) -> Listing:
    cohort = results.cohort
    assert cohort is not None
    metric, shown = ranking_metric(cohort.metrics), shown_metrics(_LISTED, results)
    keys = [worst_first_key(row.scores.values, metric) for row in cohort.rows]
    columns = {"outcome": ("Outcome", None), "slice": ("Slice", "")}
    columns |= {name: (title(name), unit_of(name)) for name in shown}
    note = "Worst first. An empty cell is undefined, as Dice is without a lesion."
    signs = [PENALTY if has_penalty(row) else "" for row in cohort.rows]
    marks = {metric.name: signs for metric in cohort.metrics if metric.name in shown and is_penalised(metric)}
    if marks and any(signs):
        note += f" {PENALTY} Not measured: nothing was predicted, so the distance is the penalty for a miss."
    table = Table(results.tables["cases"], outcome=list(map(_outcome, cohort.rows)))
    return case_listing(table, keys, columns, note, marks)


def is_penalised(metric: Metric) -> bool:
    return metric.when_missed is Missed.DIAGONAL


def has_penalty(row: Row) -> bool:
    """Whether there is a lesion, and no predicted surface to measure its distance to."""
    scores = row.scores
    return bool(scores.values.get("lesioned")) and (scores.details.predicted == 0 or scores.details.pred_ml == 0)


def penalty_count(label: LabelResults) -> int:
    """The images whose distances were not measured."""
    cohort = label.results.cohort
    assert cohort is not None
    distances = [label.column(metric.name) for metric in cohort.metrics if is_penalised(metric)]
    return sum(map(has_penalty, cohort.rows_of_label(label.name))) if np.isfinite(distances).any() else 0


def with_penalties(sheet: Sheet, results: Results) -> Sheet:
    """In an overview, each distance that includes a penalty is marked."""
    if not sheet.is_overview or results.cohort is None:
        return sheet
    titles = {metric.mean_title for metric in results.cohort.metrics if is_penalised(metric)}
    columns = [place for place, cell in enumerate(sheet.header) if cell.text in titles]
    rows, note = [list(row) for row in sheet.rows], ""
    for row, label in zip(rows, results.labels, strict=True):
        for column in columns if penalty_count(label) else ():
            row[column] = row[column]._replace(text=row[column].text + PENALTY)
            note = f" {PENALTY} It includes the penalty for a miss, which is not a measured distance."
    return replace(sheet, rows=rows, note=sheet.note + note, bare_note=sheet.bare_note and sheet.bare_note + note)


def _outcome(row: Row) -> str:
    values = row.scores.values
    if values.get("lesioned") is None:
        return "failed"
    words = ["lesioned" if values["lesioned"] else "lesion-free"]
    if row.status == "missing":
        words.append("no prediction")
    elif not values["lesioned"]:
        words.append("clean" if values["clean"] else "false alarm")
    elif values.get("missed"):
        words.append("missed")
    if row.record.alignment == "resampled":
        words.append("resampled")
    return ", ".join(words)


def cohort_lesions(results: Results) -> Listing | None:
    lesions = results.table("lesions")
    columns = {"outcome": ("Outcome", None), "region": ("Region", None), "slice": ("Slice", "")}
    columns |= {"lesion": ("Lesion", ""), "dice": ("Dice", "")}
    columns |= {"ref_volume_ml": ("Reference, mL", "mL"), "pred_volume_ml": ("Predicted, mL", "mL")}
    keys = [
        (row["outcome"] != "missed", row["outcome"] == "detected", row["dice"] or 0, -_volume(row))
        for row in lesions.rows()
    ]
    note = "Missed lesions, then false ones, each from the largest; then detected ones, from the lowest Dice."
    lesions = Table(lesions, outcome=[outcome.replace("_", " ") for outcome in lesions.get("outcome", ())])
    return lesion_listing("Lesions", lesions, keys, columns, note)


def _volume(lesion: Mapping[str, Value]) -> float:
    return lesion["ref_volume_ml"] or lesion["pred_volume_ml"] or 0
