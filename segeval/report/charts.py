"""The kinds of chart, their shared style, and their way to SVG and PNG."""

import io
import math
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from numpy.typing import NDArray
from PIL import Image

from segeval.core.grid import Floats
from segeval.errors import pluralize
from segeval.report.console import printable
from segeval.report.display import PLOT_INCHES, Plot, Row
from segeval.stats.summary import FLOAT32_SLACK

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, YELLOW, ORANGE, GREY = "#0072b2", "#d55e00", "#f0e442", "#e69f00", "#59636e"
PAPER_DPI = 300
_FONT = "DejaVu Sans"
_STYLE: Any = {
    "font.family": ["sans-serif"],
    "font.sans-serif": [_FONT, "Helvetica", "Arial"],
    "font.size": 7.5,
    "text.parse_math": False,  # a name such as $x$ is no formula
    "svg.fonttype": "none",  # text stays text, in the reader's own fonts
    "svg.hashsalt": "segeval",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "legend.fontsize": 7,
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("labelsize", 7), ("major.width", 0.6))},
}


class Drawn(NamedTuple):
    svg: bytes
    png: bytes
    lacks_glyphs: bool  # in the PNG


def render(plot: Plot) -> Drawn:
    """In our own style, whatever the user's matplotlibrc says, and without touching pyplot's state."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(plot.inches, dpi=PAPER_DPI)
        canvas: Any = FigureCanvasAgg(figure)
        plot.draw(figure)
        svg, png = io.BytesIO(), io.BytesIO()
        figure.savefig(svg, format="svg", dpi=200, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        lacks_glyphs = not _find_fonts(figure)
        canvas.draw()
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        picture.save(png, "png", dpi=(PAPER_DPI, PAPER_DPI), compress_level=2)
    return Drawn(svg.getvalue(), png.getvalue(), lacks_glyphs)


def _find_fonts(figure: Figure) -> bool:
    """Give the texts whichever installed fonts have the letters that ours lacks. False if some letter has none."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    wanted = {ord(letter) for text in texts for letter in text.get_text() if letter != "\n"}
    families = []
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda it: (it.name != _FONT, it.name)):
        if wanted and entry.style == "normal" and entry.weight == 400 and "Last Resort" not in entry.name:
            try:
                covered = wanted & font_manager.get_font(entry.fname).get_charmap().keys()
            except (OSError, RuntimeError):  # removed since matplotlib listed it
                continue
            families += [entry.name] if covered else []
            wanted -= covered
    for text in texts:
        text.set_fontfamily([_FONT, *families])
    return not wanted


def shortened(name: str, letters: int = 28) -> str:
    """A user's name, fit for an axis. Its middle goes, since names mostly differ at their ends."""
    name, half = printable(name), letters // 2
    return name if len(name) <= letters else f"{name[: half - 1]}…{name[-half:]}"


def floats(cells: Iterable[float | None]) -> Floats:
    """With NaN where a cell is undefined."""
    return np.array(list(cells), np.float64)


MOST_ROWS = 120  # of an IntervalChart that still fits a page
# The ticks in each decade, by how many decades the axis spans.
_LOG_TICKS: list[list[float]] = [[1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]]
_MOST_VECTOR_POINTS = 400  # more become one picture within the SVG, whose size then stops growing
# Margins are fixed, as fitting them would draw each figure twice.
_LEFT_INCHES, _RIGHT_INCHES, _BOTTOM_INCHES, _TOP_INCHES = 0.56, 0.14, 0.42, 0.36
_ROW_INCHES, _WIDE_INCHES = 0.14, 7.2
_MOST_ROWS_IN_ONE_COLUMN, _NARROW_LETTERS = 20, 28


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

    def __call__(self, figure: Figure) -> None:
        axes = _new_axes(figure, self.count, (_LEFT_INCHES, 0.46 if self.levels else _RIGHT_INCHES))
        axes.grid(visible=True)
        for series in self.series:
            _draw_series(axes, series)
        for y, text, is_limit in self.levels:
            axes.axhline(y, color=GREY, lw=0.8, ls="--" if is_limit else "-")
            axes.text(1.02, y, text, transform=axes.get_yaxis_transform(), va="center", size=6.5, color=GREY)
        axes.margins(0.06, 0.1)
        _set_scale(axes, "x", self.x, np.concatenate([it.x for it in self.series]))
        _set_scale(axes, "y", self.y, np.concatenate([it.y for it in self.series]))
        if self.diagonal:
            ends = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
            axes.plot(ends, ends, color=GREY, lw=0.6, ls=":", zorder=1)
            axes.set(xlim=ends, ylim=ends)
        _legend(axes)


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
) -> Plot | None:
    """`point` is the noun that n counts. None if no point has both values."""
    known = np.isfinite(x[1] + y[1]) & ((x[1] > 0) | (x[0].kind != "log"))
    if not known.any():
        return None
    count, series = f"n = {pluralize(int(known.sum()), point)}", [Series(x[1][known], y[1][known])]
    return Plot(name, title, caption, XYChart(x[0], y[0], count, series, levels, diagonal))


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

    def __call__(self, figure: Figure) -> None:
        axes = _new_axes(figure, self.count)
        axes.grid(axis="y")
        places = np.arange(len(self.stacks[0].heights), dtype=np.float64)
        total = np.zeros(len(places))
        for heights, label, color in self.stacks:
            corners = [
                [(x - 0.45, low), (x - 0.45, high), (x + 0.45, high), (x + 0.45, low)]
                for x, low, high in zip(places, total, total + heights, strict=True)
            ]
            axes.add_collection(PolyCollection(corners, facecolors=color, linewidths=0, label=label))
            total = total + heights
        for x, y, text in zip(places, total, self.tops, strict=False):
            axes.text(x, y + 0.015 * total.max(), text, ha="center", va="bottom", size=6.5)
        if self.edges:
            axes.set_xticks(np.arange(len(self.edges)) - 0.5, [f"{edge:g}" for edge in self.edges])
        else:
            axes.set_xticks(places, [shortened(name) for name in self.names])
        axes.set(xlim=(-0.6, len(places) - 0.4), ylim=(0, max(total.max(), 1) * 1.12), xlabel=self.x.label)
        _set_scale(axes, "y", Scale(self.y_label, "count"), total)
        _legend(axes)


class Estimates(NamedTuple):
    """A value and its interval for each row; NaN where there is none."""

    values: Floats
    lows: Floats
    highs: Floats
    label: str = ""
    color: str = BLUE
    marker: str = "o"

    @classmethod
    def of(cls, rows: Sequence[Row], columns: Sequence[str] = ("value", "ci_low", "ci_high")) -> "Estimates":
        values, lows, highs = (floats(row[column] for row in rows) for column in columns)
        return cls(values, lows, highs)


@dataclass(frozen=True)
class IntervalChart:
    x: Scale
    count: str
    names: Sequence[str]
    sizes: Sequence[str]  # each row's n, at its right
    series: Sequence[Estimates]
    zero_line: bool = False

    @property
    def _columns(self) -> int:
        return 1 if len(self.names) <= _MOST_ROWS_IN_ONE_COLUMN else 2

    @property
    def inches(self) -> tuple[float, float]:
        rows = math.ceil(len(self.names) / self._columns)
        height = rows * _ROW_INCHES * (0.7 + 0.3 * len(self.series)) + _BOTTOM_INCHES + _TOP_INCHES
        is_wide = self._columns > 1 or max(map(len, self.names)) > _NARROW_LETTERS
        return _WIDE_INCHES if is_wide else PLOT_INCHES[0], max(height, PLOT_INCHES[1])

    def __call__(self, figure: Figure) -> None:
        names = [shortened(name, 2 * _NARROW_LETTERS // self._columns) for name in self.names]
        left, right = (0.16 + max(map(_width_inches, set(texts))) for texts in (names, self.sizes))
        most_left = 0.6 * figure.get_figwidth() / self._columns
        per_column = math.ceil(len(names) / self._columns)
        extent = np.concatenate([[0.0] * self.zero_line, *(part for it in self.series for part in it[:3])])
        for column in range(self._columns):
            part = slice(column * per_column, (column + 1) * per_column)
            axes = _new_axes(
                figure, "" if column else self.count, (min(left, most_left), right), (column, self._columns)
            )
            axes.grid(axis="x")
            rows = np.arange(len(names[part]))
            for number, (values, lows, highs, label, color, marker) in enumerate(self.series):
                heights = rows + 0.26 * (number - (len(self.series) - 1) / 2)
                axes.hlines(heights, lows[part], highs[part], color=color, lw=1.1)
                axes.plot(values[part], heights, marker, color=color, ms=3.8, label="" if column else label)
            # Plain texts, which cost a fifth of what ticks do.
            beside = axes.get_yaxis_transform()
            for row, (name, size) in enumerate(zip(names[part], self.sizes[part], strict=True)):
                axes.text(-0.025, row, name, transform=beside, ha="right", va="center", size=7)
                axes.text(1.025, row, size, transform=beside, va="center", size=6.5, color=GREY)
            axes.hlines(rows, 0, 1, transform=beside, color="#eef0f3", lw=0.6, zorder=0)
            if self.zero_line:
                axes.axvline(0, color=GREY, lw=0.8)
            axes.update_datalim([(x, 0) for x in extent[np.isfinite(extent)]])
            axes.autoscale_view()
            axes.set(ylim=(per_column - 0.4, -0.6), yticks=())
            _set_scale(axes, "x", self.x, extent)
            _legend(axes)


def _width_inches(text: str) -> float:
    """Of a row's name. East Asian letters come from another font, in which they are square."""
    narrow = "".join(it for it in text if unicodedata.east_asian_width(it) not in "WF")
    points = text_to_path.get_text_width_height_descent(narrow, FontProperties(size=7), ismath=False)[0]
    return (points + 7 * (len(text) - len(narrow))) / 72


def _new_axes(
    figure: Figure,
    count: str,
    margins_inches: tuple[float, float] = (_LEFT_INCHES, _RIGHT_INCHES),
    column_of: tuple[int, int] = (0, 1),
) -> Axes:
    width, height = figure.get_size_inches()
    (left, right), (column, columns) = margins_inches, column_of
    figure.text(0.02 / width, 1 - 0.04 / height, count, va="top", color=GREY, size=7)
    across = (column / columns + left / width, 1 / columns - (left + right) / width)
    return figure.add_axes((across[0], _BOTTOM_INCHES / height, across[1], 1 - (_BOTTOM_INCHES + _TOP_INCHES) / height))


def _draw_series(axes: Axes, series: Series) -> None:
    x, y, label, color, style, band = series
    if not len(x):
        return
    if band is not None:
        axes.fill_between(x, *band, color=color, alpha=0.15, lw=0)
    if style in ("o", "x"):
        size, alpha = (4.5, 0.8) if len(x) < 100 else (3, 0.55) if len(x) < 1000 else (2, 0.35)
        (line,) = axes.plot(x, y, style, color=color, ms=size, alpha=alpha, mew=float(style == "x"), label=label)
        line.set_rasterized(len(x) > _MOST_VECTOR_POINTS)
    else:
        steps = "steps-post" if style == "steps" else "default"
        axes.plot(x, y, ".-" if style == "dotted line" else "-", color=color, drawstyle=steps, ms=5, label=label)


def _set_scale(axes: Axes, which: Literal["x", "y"], scale: Scale, values: Floats) -> None:
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_label_text(scale.label)
    if scale.kind == "score":  # with room for the points that lie on 0 or 1
        axes.set(**{f"{which}lim": (-0.04, 1.04), f"{which}ticks": (0, 0.25, 0.5, 0.75, 1)})
    elif scale.kind == "log":
        low, high = float(np.nanmin(values)) / 1.6, float(np.nanmax(values)) * 1.6
        axes.set(**{f"{which}scale": "log", f"{which}lim": (low, high)})
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        steps = _LOG_TICKS[min(int(math.log10(high / low)), len(_LOG_TICKS) - 1)]
        ticks = (step * 10.0**power for power in decades[:: len(decades) // 9 + 1] for step in steps)
        axis.set_major_locator(FixedLocator([tick for tick in ticks if low <= tick <= high]))
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(6, integer=scale.kind == "count", steps=(1, 2, 5, 10), min_n_ticks=1))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(value, 12):z,.8g}".replace("-", "\N{MINUS SIGN}")))


def _legend(axes: Axes) -> None:
    if axes.get_legend_handles_labels()[0]:
        spacing = {"borderpad": 0, "borderaxespad": 0.3, "handlelength": 1.1, "handletextpad": 0.4, "columnspacing": 1}
        legend = axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, **spacing)
        for line in legend.get_lines():  # however faint a crowd of points is
            line.set(alpha=1, markersize=4)


_MOST_EDGES = 9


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
