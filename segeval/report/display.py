"""Display tables and the other parts of a report. All text is plain: each output format escapes it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from segeval.errors import pluralize
from segeval.metrics.registry import metric_named
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP, SMALL_SAMPLE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from segeval.report.planes import Plane


def number(value: float | None, unit: str = "") -> str:
    """Scores to three decimals; other values to about three digits."""
    if value is None:
        return "-"
    if isinstance(value, int):
        return str(value)
    decimals = 3 if not unit or 0 < abs(value) < 0.1 else 2 if abs(value) < 10 else 1 if abs(value) < 1000 else 0
    return f"{value:z.{decimals}f}"


def value_text(value: float | None, unit: str) -> str:
    """A value too small for three decimals, as a Brier score is, must not read as zero."""
    return f"{value:.1e}" if value and 1e-12 < abs(value) < 0.001 else number(value, unit)


def estimate_text(value: float | None, low: float | None, high: float | None, unit: str) -> str:
    shown = value_text(value, unit)
    return shown if low is None else f"{shown} [{value_text(low, unit)}, {value_text(high, unit)}]"


def unit_of(name: str) -> str:
    metric = metric_named(name)
    return metric.unit if metric else "mL" if name.endswith("_ml") else ""


PLOT_INCHES = (3.5, 2.8)  # a journal's column


class Cell(NamedTuple):
    text: str
    aside: str = ""  # an interval, or quartiles


@dataclass(frozen=True)
class Sheet:
    """A small table. With a `name`, it also goes to paper/."""

    title: str
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    name: str | None = None
    text_columns: int = 1  # those before the numbers
    links_labels: bool = False  # each row begins with a label, which selects it


@dataclass(frozen=True)
class Plot:
    name: str  # of its files in paper/
    title: str
    caption: str
    draw: "Callable[[Figure], None]"  # picklable, for the workers
    inches: tuple[float, float] = PLOT_INCHES


@dataclass(frozen=True)
class Overlay:
    case: str
    reason: str  # why this case is shown
    scores: str
    remark: str
    planes: "Sequence[Plane]" = ()  # none if the case could not be drawn, and then `remark` says why


class Notice(NamedTuple):
    level: Literal["failed", "caution", "info"]
    text: str


@dataclass
class Panel:
    """What the page shows for one label or, with no label, for all of them."""

    label: str | None
    headline: list[Sheet] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    about_plots: str = ""  # why some are absent
    overlays: list[Overlay] = field(default_factory=list)
    details: list[Sheet] = field(default_factory=list)


@dataclass(frozen=True)
class Listing:
    """A long table that sorts and filters, in its first order. The label, if rows have one, is the second column."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int
    has_labels: bool = True
    note: str = ""


class Check(NamedTuple):
    rule: str
    verdict: Literal["met", "not met", "not needed"]
    evidence: str


@dataclass
class Page:
    title: str
    facts: list[str]
    panels: list[Panel]
    notices: list[Notice] = field(default_factory=list)
    listing: Listing | None = None
    methods: str = ""
    checks: list[Check] = field(default_factory=list)
    paper_plots: list[Plot] = field(default_factory=list)  # those that the page shows in another form
    paper_sheets: list[Sheet] = field(default_factory=list)

    @property
    def plots(self) -> list[Plot]:
        return [*(plot for panel in self.panels for plot in panel.plots), *self.paper_plots]

    @property
    def sheets(self) -> list[Sheet]:
        return [*(sheet for panel in self.panels for sheet in (*panel.headline, *panel.details)), *self.paper_sheets]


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
    return [Notice("caution", f"A small sample of {pluralize(size, unit)}: {effect}.")] * (0 < size < SMALL_SAMPLE)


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


def in_words(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def sentence(text: str) -> str:
    """With a capital, and the rest as it is."""
    return text[:1].upper() + text[1:]


def millilitres(volume_ml: float) -> str:
    return f"{volume_ml:,.0f} mL" if volume_ml >= 100 else f"{volume_ml:.3g} mL"
