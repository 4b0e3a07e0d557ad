"""Numbers and metrics as a reader sees them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from segeval.errors import counted
from segeval.output.numbers import unit_of, value_text
from segeval.output.report.content import Cell, Notice
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP, SMALL_SAMPLE
from segeval.stats.table import Table

Row = Mapping[str, Any]

_MOST_LISTED_ROWS = 30_000  # about 2.5 MB
NONE = "\N{EN DASH}"
TITLES = {
    "dice": "Dice",
    "iou": "IoU",
    "precision": "Precision",
    "recall": "Recall",
    "hd_mm": "Hausdorff, mm",
    "hd95_mm": "HD95, mm",
    "assd_mm": "ASSD, mm",
    "masd_mm": "MASD, mm",
    "nsd": "Surface Dice (NSD)",
    "lesion_precision": "Lesion precision",
    "lesion_recall": "Lesion recall",
    "lesion_f1": "Lesion F1",
    "lesion_dice": "Lesion Dice",
    "pq": "Panoptic quality",
    "lesion_fp": "False lesions",
    "lesion_fn": "Missed lesions",
    "ref_volume_ml": "Reference, mL",
    "pred_volume_ml": "Predicted, mL",
    "volume_error_ml": "Volume error, mL",
    "abs_volume_error_ml": "Absolute volume error, mL",
    "auroc": "AUROC",
}


def title(name: str) -> str:
    return TITLES.get(name, name)


def value_cell(value: float | None, unit: str = "") -> Cell:
    return Cell(NONE if value is None else value_text(float(value), unit))


def estimate(value: float | None, low: float | None, high: float | None, unit: str = "") -> Cell:
    if value is None or low is None or high is None:
        return value_cell(value, unit)
    return Cell(value_text(float(value), unit), f"[{value_text(float(low), unit)}, {value_text(float(high), unit)}]")


def row_estimate(row: Row, unit: str = "") -> Cell:
    return estimate(row["value"], row["ci_low"], row["ci_high"], unit)


def header(*titles: str) -> list[Cell]:
    return list(map(Cell, titles))


def summary_cell(row: Row, group: str) -> Cell:
    """From a row of summary.csv. A distance is a median, since one miss swamps its mean."""
    unit = unit_of(row["metric"])
    if unit == "mm" and row[f"{group}_n"] > 1:
        median, q1, q3 = (value_text(float(row[f"{group}_{it}"]), unit) for it in ("median", "q1", "q3"))
        return Cell(median, f"({q1} to {q3})")
    return estimate(row[group], row[f"{group}_ci_low"], row[f"{group}_ci_high"], unit)


def count_cell(count: float | None) -> Cell:
    return Cell(NONE if count is None else f"{count:,.0f}")


def small_sample(size: int, unit: str) -> list[Notice]:
    effect = "intervals of means tend to be too narrow" if size >= FEWEST_FOR_BOOTSTRAP else "means have no interval"
    return [Notice("caution", f"A small sample of {counted(size, unit)}: {effect}.")] * (0 < size < SMALL_SAMPLE)


def within_limit(rows: Sequence[int], labels: Sequence[str]) -> list[int]:
    """The rows that a listing has room for: the first ones of each label."""
    most, seen, kept = max(_MOST_LISTED_ROWS // (len(set(labels)) or 1), 1), Counter[str](), []
    for row in rows:
        seen[labels[row]] += 1
        if seen[labels[row]] <= most or len(rows) <= _MOST_LISTED_ROWS:
            kept.append(row)
    return kept


def listed(cells: Iterable[Any], unit: str = "") -> list[str]:
    """A column of a listing. Each distinct value is formatted once."""
    column = list(cells)
    # A score of 1 is read from a CSV file as a whole number.
    kind = float if any(isinstance(it, float) for it in column) else int
    texts = {it: "" if it is None else value_text(kind(it), unit) for it in set(column)}
    return [texts[it] for it in column]


def split_by(table: Table, column: str) -> dict[Any, Table]:
    """The rows for each of a column's values."""
    numbers: dict[Any, list[int]] = {}
    for row, value in enumerate(table.get(column, ())):
        numbers.setdefault(value, []).append(row)
    if len(numbers) == 1:
        return dict.fromkeys(numbers, table)
    return {value: {name: [it[row] for row in rows] for name, it in table.items()} for value, rows in numbers.items()}


def in_words(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def sentence(text: str) -> str:
    """With a capital, and the rest as it is."""
    return text[:1].upper() + text[1:]


def millilitres(volume_ml: float) -> str:
    return f"{volume_ml:,.0f} mL" if volume_ml >= 100 else f"{volume_ml:.3g} mL"
