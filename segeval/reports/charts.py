"""What a plot shows, as plain data. figures.py draws it, so that nothing here needs matplotlib."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from segeval.core.grid import FLOAT32_SLACK, Floats
from segeval.errors import pluralize
from segeval.reports.console import printable
from segeval.reports.display import Row

if TYPE_CHECKING:
    from segeval.reports.planes import Overlay


# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, YELLOW, ORANGE, GREY = "#0072b2", "#d55e00", "#f0e442", "#e69f00", "#59636e"
MOST_ROWS = 120  # of an IntervalChart that still fits a page
_MOST_EDGES = 9  # of a histogram


class Scale(NamedTuple):
    label: str  # with the unit
    kind: Literal["linear", "score", "log", "count"] = "linear"


class Series(NamedTuple):
    x: Floats
    y: Floats
    label: str = ""
    color: str = BLUE
    style: Literal["o", "x", "line", "dotted line", "steps"] = "o"
    band: tuple[Floats, Floats] | None = None
    names: Sequence[str] = ()  # of each point's case, which the page shows and opens


class Level(NamedTuple):
    y: float
    text: str
    is_limit: bool = False


@dataclass(frozen=True)
class XYChart:
    x: Scale
    y: Scale
    count: str  # what n is
    series: Sequence[Series]
    levels: Sequence[Level] = ()
    diagonal: bool = False
    marks: Sequence[tuple[float, str]] = ()  # upright lines: each one's x, and its text
    names_labels: bool = False  # the points are labels, not cases


class Stack(NamedTuple):
    heights: Floats
    label: str = ""
    color: str = BLUE


@dataclass(frozen=True)
class BarChart:
    """A histogram between the `edges`, or a bar for each of the `names`."""

    x: Scale
    y_label: str
    count: str
    stacks: Sequence[Stack]
    edges: Sequence[float] = ()
    names: Sequence[str] = ()
    tops: Sequence[str] = ()  # a text above each bar


class Estimates(NamedTuple):
    """A value and its interval for each row; NaN where there is none."""

    values: Floats
    lows: Floats
    highs: Floats
    label: str = ""
    color: str = BLUE
    marker: str = "o"

    @classmethod
    def of(cls, rows: Sequence[Row], column: str, prefix: str = "ci_") -> "Estimates":
        """The interval is in the columns low and high after `prefix`."""
        values, lows, highs = (floats(row[name] for row in rows) for name in (column, f"{prefix}low", f"{prefix}high"))
        return cls(values, lows, highs)


@dataclass(frozen=True)
class IntervalChart:
    x: Scale
    count: str
    names: Sequence[str]
    sizes: Sequence[str]  # each row's n, at its right
    series: Sequence[Estimates]
    zero_line: bool = False


@dataclass(frozen=True)
class OverlayChart:
    """Two overlays to a row."""

    overlays: "Sequence[Overlay]"


@dataclass(frozen=True)
class Plot:
    name: str  # of its files in paper/
    title: str
    caption: str
    chart: XYChart | BarChart | IntervalChart | OverlayChart


def shortened(name: str, letters: int = 28) -> str:
    """A user's name, fit for an axis. Its middle goes, since names mostly differ at their ends."""
    name, half = printable(name), letters // 2
    return name if len(name) <= letters else f"{name[: half - 1]}…{name[-half:]}"


def floats(cells: Iterable[float | None]) -> Floats:
    """With NaN where a cell is undefined."""
    return np.array(list(cells), np.float64)


def points(x: Floats, y: Floats, names: Sequence[str], which: NDArray[np.bool_]) -> Series:
    return Series(x[which], y[which], names=list(compress(names, which)))


def scatter(
    name: str,
    title: str,
    caption: str,
    point: str,
    x: tuple[Scale, Floats],
    y: tuple[Scale, Floats],
    *,
    levels: Sequence[Level] = (),
    diagonal: bool = False,
    names: Sequence[str] = (),
) -> Plot | None:
    """`point` is the noun that n counts, and `names` has each point's case. None if no point has both values."""
    known = np.isfinite(x[1] + y[1]) & ((x[1] > 0) | (x[0].kind != "log"))
    if not known.any():
        return None
    count, series = f"n = {pluralize(int(known.sum()), point)}", [points(x[1], y[1], names, known)]
    return Plot(
        name, title, caption, XYChart(x[0], y[0], count, series, levels, diagonal, names_labels=point == "label")
    )


def size_chart(
    quantity: str, items: str, volumes_ml: Floats, parts: Sequence[tuple[NDArray[np.bool_], str, str]]
) -> BarChart:
    """Each part is a stack: which items it holds, its name and its colour. Items without a volume are left out."""
    known, volumes_ml = volumes_ml > 0, volumes_ml * FLOAT32_SLACK
    edges = _edges(volumes_ml[known].min(), volumes_ml[known].max())
    stacks = [
        Stack(np.histogram(volumes_ml[which & known], edges)[0].astype(np.float64), name, color)
        for which, name, color in parts
    ]
    return BarChart(
        Scale(f"{quantity}, mL (log scale)"),
        items,
        f"n = {pluralize(int(known.sum()), items.lower().removesuffix('s'))}",
        stacks,
        edges=edges,
    )


def _edges(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    for steps in ((1, 2, 5), (1, 3), (1,)):
        edges = np.array([float(f"{step}e{power}") for power in powers for step in steps])
        edges = edges[edges.searchsorted(low, "right") - 1 : edges.searchsorted(high, "right") + 1]
        if len(edges) <= _MOST_EDGES:
            break
    return list(edges.tolist())
