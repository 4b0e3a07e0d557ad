"""Display tables and the other parts of a report. All text is plain: each output format escapes it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from segeval.errors import pluralize
from segeval.metrics.registry import metric_named
from segeval.stats.intervals import FEWEST_FOR_INTERVAL, SMALL_SAMPLE

if TYPE_CHECKING:
    from segeval.reports.charts import Plot
    from segeval.reports.page import Results
    from segeval.reports.planes import Overlay
    from segeval.results.records import RunDescription
    from segeval.table import Table


Row = Mapping[str, Any]
NONE = "\N{EN DASH}"  # in a cell without a value
_STATISTIC_TITLES = {
    "auroc": "AUROC",
    "detection_rate": "Detection rate",
    "true_positives": "Lesioned, with a prediction",
    "false_negatives": "Lesioned, without a prediction",
    "false_positives": "Lesion-free, with a prediction",
    "true_negatives": "Lesion-free and clean",
    "sensitivity": "Sensitivity, any prediction",
    "localised_sensitivity": "Sensitivity, with overlap",
    "specificity": "Specificity",
    "prevalence": "Prevalence",
    "ppv": "PPV",
    "npv": "NPV",
    "fp_per_image": "False lesions per image",
    "volume_bias_ml": "Volume bias, mL",
    "loa_low_ml": "Lower limit of agreement, mL",
    "loa_high_ml": "Upper limit of agreement, mL",
    "ratio_loa_low": "Lower limit of agreement, as a ratio",
    "ratio_loa_high": "Upper limit of agreement, as a ratio",
    "error_size_correlation": "Rank correlation of error and size",
    "icc": "Volume ICC(A,1)",
    "average_precision": "Average precision",
    "froc_mean_sensitivity": "FROC, mean sensitivity",
    "change_bias_ml": "Bias in change, mL",
    "abs_change_error_ml": "Abs. error in change, mL",
    "change_loa_low_ml": "Lower limit of agreement in change, mL",
    "change_loa_high_ml": "Upper limit of agreement in change, mL",
    "change_icc": "ICC(A,1) of change",
}


class Cell(NamedTuple):
    text: str
    aside: str = ""  # an interval, or quartiles
    is_bold: bool = False
    bare_aside: str = ""  # the part of `aside` that stays where a terminal has no room for the rest

    def __str__(self) -> str:
        return f"{self.text} {self.aside}".strip()


@dataclass(frozen=True)
class Sheet:
    """A display table, which the terminal, HTML, LaTeX and Markdown only draw."""

    title: str
    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    name: str | None = None  # of its files in paper/, if it has any
    text_columns: int = 1  # those before the numbers
    is_overview: bool = False  # each row begins with a label, which selects it on the page
    views: Sequence[tuple[str, str]] = ()  # if rows begin with a case: the label and the x,y,z at which each opens
    has_spans: bool = False  # in LaTeX, neighbouring columns with the same heading share it
    numbers: "Table | None" = None  # unrounded, for NAME.csv in paper/
    bare_note: str | None = None  # in place of `note`, where a terminal has no room for an overview's asides


class Notice(NamedTuple):
    level: Literal["failed", "caution", "info"]
    text: str


Block = Sheet | Notice
Shown = TypeVar("Shown", bound=Block)


@dataclass
class Panel:
    """What the page shows for one label or, with no label, for all of them."""

    label: str | None
    headline: list[Sheet] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    plots: "list[Plot]" = field(default_factory=list)
    about_plots: str = ""  # why some are absent
    overlays: "list[Overlay]" = field(default_factory=list)
    details: list[Sheet] = field(default_factory=list)

    @property
    def blocks(self) -> list[Block]:
        """The part that a terminal can show."""
        return [*self.headline, *self.notices]


@dataclass(frozen=True)
class Listing:
    """A long table that sorts and filters. The case is the first column. The label, if rows have one, is the second."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int
    has_labels: bool
    note: str
    title: str = "Cases"
    position_column: int | None = None  # the first of x, y and z in mm, where the viewer opens
    slice_column: int | None = None  # with --slices


class ShownMask(NamedTuple):
    """One of the masks that the viewer shows of each case. The flags must be those of the command's Role."""

    role: str
    title: str
    is_prediction: bool = False
    is_optional: bool = False
    result: str | None = None  # the folder of another result, if that one scored this mask


class ViewedCase(NamedTuple):
    masks: str = ""  # packed. Empty if they cannot be shown
    scan: Mapping[str, Any] | None = None
    remark: str = ""  # what is absent, and why


@dataclass(frozen=True)
class Viewer:
    titles: Sequence[str]  # of the masks
    cases: Mapping[str, ViewedCase]
    about: str  # what it holds, and what it left out
    slice_plane: str | None = None  # with --slices
    is_side_by_side: bool = False  # at first


class Check(NamedTuple):
    rule: str
    verdict: Literal["met", "not met", "not needed"]
    evidence: str


@dataclass
class Page:
    title: str
    facts: list[str]
    listing: Listing
    notices: list[Notice] = field(default_factory=list)
    panels: list[Panel] = field(default_factory=list)
    plotted_labels: list[str] = field(default_factory=list)  # those with plots of their own
    methods: str = ""
    checks: list[Check] = field(default_factory=list)
    lesions: Listing | None = None
    viewer: Viewer | None = None
    part: str = "lesion"  # what the viewer calls a connected part of a mask
    label_names: Mapping[str, str] = field(default_factory=dict)  # those that the files give to label values
    paper_plots: "list[Plot]" = field(default_factory=list)  # those that the page shows in another form

    @property
    def plots(self) -> "list[Plot]":
        return [*(plot for panel in self.panels for plot in panel.plots), *self.paper_plots]

    @property
    def sheets(self) -> list[Sheet]:
        return [sheet for panel in self.panels for sheet in (*panel.headline, *panel.details)]


@dataclass(frozen=True)
class Presentation:
    """What a command shows: a summary in the terminal and, if it has a report, a page."""

    summary: "Callable[[Results], Iterable[Block]]"
    page: "Callable[[Results], Page] | None" = None
    # For the viewer, in the order of the command's roles. At first, it compares the first two.
    masks: "Callable[[RunDescription], Sequence[ShownMask]]" = lambda run: ()


def title(name: str) -> str:
    """A metric in words."""
    metric = metric_named(name)
    return metric.title if metric else _STATISTIC_TITLES.get(name, name)


def column_cell(name: str) -> Cell:
    """A metric or a statistic in words, with its name in the CSV files beside it."""
    return Cell(sentence(name.replace("_", " ")) if title(name) == name else title(name), name)


def with_label_names(block: Shown, names: Mapping[str, str]) -> Shown:
    """In a column of labels, each value is followed by the name that the files give it."""
    if not isinstance(block, Sheet) or not names or Cell("Label") not in block.header:
        return block
    column = block.header.index(Cell("Label"))
    rows = [list(row) for row in block.rows]
    for row in rows:
        row[column] = Cell(label_title(row[column].text, names))
    return replace(block, rows=rows)


def label_title(label: str, names: Mapping[str, str]) -> str:
    return f"{label} {names[label]}" if label in names else label


def mean_title(name: str) -> str:
    """A metric's mean in words: that of the volume error is the volume bias."""
    metric = metric_named(name)
    return metric.mean_title if metric else title(name)


def unit_of(name: str) -> str:
    metric = metric_named(name)
    return metric.unit if metric else "mL" if name.endswith("_ml") else ""


def number(value: float | None, unit: str = "") -> str:
    """Scores to three decimals, other values to about three digits, and an `int` as it is."""
    if value is None:
        return NONE
    if isinstance(value, int):
        return str(value)
    if 1e-12 < abs(value) < 0.001:  # a Brier score must not read as zero
        return f"{value:.5f}" if abs(value) >= 0.0001 else f"{value:.1e}"
    decimals = 3 if not unit or 0 < abs(value) < 0.1 else 2 if abs(value) < 10 else 1 if abs(value) < 1000 else 0
    return f"{value:z.{decimals}f}"


def millilitres(volume_ml: float) -> str:
    return f"{volume_ml:,.0f} mL" if volume_ml >= 100 else f"{volume_ml:.3g} mL"


def text_cells(*texts: str) -> list[Cell]:
    return list(map(Cell, texts))


def count_cell(count: float | None) -> Cell:
    return Cell(NONE if count is None else f"{count:,.0f}")


def value_cell(value: float | None, unit: str = "") -> Cell:
    # A CSV file gives a score of 1 as a whole number.
    return Cell(number(None if value is None else float(value), unit))


def estimate_cell(row: Row, unit: str = "", column: str = "value", prefix: str = "") -> Cell:
    """A column's value with its interval, which is in the columns ci_low and ci_high after `prefix`."""
    value, low, high = (value_cell(row[name], unit).text for name in (column, f"{prefix}ci_low", f"{prefix}ci_high"))
    return Cell(value, "" if NONE in (value, low, high) else f"[{low}, {high}]")


def median_cell(row: Row, unit: str, columns: str, count: int) -> Cell:
    """A median with its quartiles. `columns` names the three, as "{}_ml" does."""
    median, q1, q3 = (value_cell(row[columns.format(name)], unit).text for name in ("median", "q1", "q3"))
    return Cell(median, f"({q1} to {q3})" if median != NONE and count > 1 else "")


def group_words(group: str, *, organs: bool) -> str:
    """For a stored group of images, such as lesion_free. An organ is scored only where it is contoured."""
    return "contoured" if organs and group == "lesioned" else group.replace("_", "-")


def small_sample(size: int, unit: str) -> list[Notice]:
    if not 0 < size < SMALL_SAMPLE:
        return []
    effect = "some intervals may be too narrow" if size >= FEWEST_FOR_INTERVAL else "means have no interval"
    return [Notice("caution", f"A small sample of {pluralize(size, unit)}: {effect}.")]


def sentence(text: str) -> str:
    """With a capital, and the rest as it is."""
    return text[:1].upper() + text[1:]
