"""Plots drawn by matplotlib, as SVG and PNG."""

import io
import math
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Patch
from matplotlib.text import Text
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from PIL import Image

from segeval.core.grid import Floats
from segeval.reports.charts import GREY, BarChart, IntervalChart, OverlayChart, Plot, Scale, Series, XYChart, shortened
from segeval.reports.console import printable
from segeval.reports.planes import COLOURS, LEGEND, Plane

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
# The ticks in each decade, by how many decades the axis spans.
_LOG_TICKS: list[list[float]] = [[1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]]
_MOST_VECTOR_POINTS = 400  # more become one picture within the SVG, whose size then stops growing
# Margins are fixed, as fitting them would draw each figure twice.
_LEFT_INCHES, _RIGHT_INCHES, _BOTTOM_INCHES, _TOP_INCHES = 0.56, 0.14, 0.42, 0.36
_COLUMN_INCHES, _WIDE_INCHES, _HEIGHT_INCHES = 3.5, 7.2, 2.8  # a journal's column, and its page
_ROW_INCHES = 0.14
_MOST_ROWS_IN_ONE_COLUMN, _NARROW_LETTERS = 20, 28
_PLANE_INCHES, _TITLE_INCHES, _LEGEND_INCHES = 1.17, 0.32, 0.26
_MARK_PLACES = ((0.045, 0.5), (0.955, 0.5), (0.5, 0.95), (0.5, 0.05))  # in the order of Plane.sides


class Drawn(NamedTuple):
    svg: bytes
    png: bytes
    inches: tuple[float, float]
    lacks_glyphs: bool  # in the PNG
    points: Sequence[tuple[float, float, str]] = ()  # the named ones, in percent from the left and the top


def render(plot: Plot) -> Drawn:
    """In our own style, whatever the user's matplotlibrc says, and without touching pyplot's state."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_COLUMN_INCHES, _HEIGHT_INCHES), dpi=PAPER_DPI)
        canvas: Any = FigureCanvasAgg(figure)
        match plot.chart:
            case XYChart():
                _draw_xy(figure, plot.chart)
            case BarChart():
                _draw_bars(figure, plot.chart)
            case IntervalChart():
                _draw_intervals(figure, plot.chart)
            case OverlayChart():
                _draw_overlays(figure, plot.chart)
        svg, png = io.BytesIO(), io.BytesIO()
        figure.savefig(svg, format="svg", dpi=200, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        lacks_glyphs = not _find_fonts(figure)
        canvas.draw()
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        picture.save(png, "png", dpi=(PAPER_DPI, PAPER_DPI), compress_level=2)
    inches = figure.get_figwidth(), figure.get_figheight()
    points = _named_points(figure, plot.chart) if isinstance(plot.chart, XYChart) else []
    return Drawn(svg.getvalue(), png.getvalue(), inches, lacks_glyphs, points)


def _named_points(figure: Figure, chart: XYChart) -> list[tuple[float, float, str]]:
    to_figure, points = figure.axes[0].transData + figure.transFigure.inverted(), []
    for series in chart.series:
        if len(series.names):
            places = to_figure.transform(np.c_[series.x, series.y]).tolist()
            for (x, y), name in zip(places, series.names, strict=True):
                points.append((round(100 * x, 1), round(100 - 100 * y, 1), printable(name)))
    return sorted(points)


def _find_fonts(figure: Figure) -> bool:
    """Give the texts whichever installed fonts have the letters that ours lacks. False if some letter has none."""
    texts = [text for text in figure.findobj(Text) if not text.get_text().isascii()]
    wanted = {ord(letter) for text in texts for letter in text.get_text() if letter != "\n"}
    families = []
    for entry in sorted(font_manager.fontManager.ttflist, key=lambda font: (font.name != _FONT, font.name)):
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


def _draw_xy(figure: Figure, chart: XYChart) -> None:
    axes = _new_axes(figure, chart.count, (_LEFT_INCHES, 0.46 if chart.levels else _RIGHT_INCHES))
    axes.grid(visible=True)
    for series in chart.series:
        _draw_series(axes, series)
    for y, text, is_limit in chart.levels:
        axes.axhline(y, color=GREY, lw=0.8, ls="--" if is_limit else "-")
        axes.text(1.02, y, text, transform=axes.get_yaxis_transform(), va="center", size=6.5, color=GREY)
    for place, (x, text) in enumerate(chart.marks):
        axes.axvline(x, color=GREY, lw=0.8, ls="--" if place else "-")
        is_leftward = x > 0.7 or (x > 0.25 and any(other > x for other, _ in chart.marks))  # away from the other
        side, upright = "right" if is_leftward else "left", axes.get_xaxis_transform()
        axes.text(x, 0.04 + 0.07 * place, f" {text} ", size=6.5, color=GREY, transform=upright, ha=side)
    axes.margins(0.06, 0.1)
    _set_scale(axes, "x", chart.x, np.concatenate([series.x for series in chart.series]))
    _set_scale(axes, "y", chart.y, np.concatenate([series.y for series in chart.series]))
    if chart.diagonal:
        ends = min(axes.get_xlim()[0], axes.get_ylim()[0]), max(axes.get_xlim()[1], axes.get_ylim()[1])
        axes.plot(ends, ends, color=GREY, lw=0.6, ls=":", zorder=1)
        axes.set(xlim=ends, ylim=ends)
    _legend(axes)


def _draw_bars(figure: Figure, chart: BarChart) -> None:
    axes = _new_axes(figure, chart.count)
    axes.grid(axis="y")
    places = np.arange(len(chart.stacks[0].heights), dtype=np.float64)
    total = np.zeros(len(places))
    for heights, label, color in chart.stacks:
        corners = [
            [(x - 0.45, low), (x - 0.45, high), (x + 0.45, high), (x + 0.45, low)]
            for x, low, high in zip(places, total, total + heights, strict=True)
        ]
        axes.add_collection(PolyCollection(corners, facecolors=color, linewidths=0, label=label))
        total = total + heights
    for x, y, text in zip(places, total, chart.tops, strict=False):
        axes.text(x, y + 0.015 * total.max(), text, ha="center", va="bottom", size=6.5)
    if chart.edges:
        axes.set_xticks(np.arange(len(chart.edges)) - 0.5, [f"{edge:g}" for edge in chart.edges])
    else:
        axes.set_xticks(places, [shortened(name) for name in chart.names])
    axes.set(xlim=(-0.6, len(places) - 0.4), ylim=(0, max(total.max(), 1) * 1.12), xlabel=chart.x.label)
    _set_scale(axes, "y", Scale(chart.y_label, "count"), total)
    _legend(axes)


def _draw_intervals(figure: Figure, chart: IntervalChart) -> None:
    columns = 1 if len(chart.names) <= _MOST_ROWS_IN_ONE_COLUMN else 2
    per_column = math.ceil(len(chart.names) / columns)
    height = per_column * _ROW_INCHES * (0.7 + 0.3 * len(chart.series)) + _BOTTOM_INCHES + _TOP_INCHES
    is_wide = columns > 1 or max(map(len, chart.names)) > _NARROW_LETTERS
    figure.set_size_inches(_WIDE_INCHES if is_wide else _COLUMN_INCHES, max(height, _HEIGHT_INCHES))
    names = [shortened(name, 2 * _NARROW_LETTERS // columns) for name in chart.names]
    left, right = (0.16 + max(map(_width_inches, set(texts))) for texts in (names, chart.sizes))
    most_left = 0.6 * figure.get_figwidth() / columns
    extent = np.concatenate([[0.0] if chart.zero_line else [], *(part for each in chart.series for part in each[:3])])
    for column in range(columns):
        part = slice(column * per_column, (column + 1) * per_column)
        axes = _new_axes(figure, "" if column else chart.count, (min(left, most_left), right), (column, columns))
        axes.grid(axis="x")
        rows = np.arange(len(names[part]))
        for number, (values, lows, highs, label, color, marker) in enumerate(chart.series):
            heights = rows + 0.26 * (number - (len(chart.series) - 1) / 2)
            axes.hlines(heights, lows[part], highs[part], color=color, lw=1.1)
            axes.plot(values[part], heights, marker, color=color, ms=3.8, label="" if column else label)
        # Plain texts, which cost a fifth of what ticks do.
        beside = axes.get_yaxis_transform()
        for row, (name, size) in enumerate(zip(names[part], chart.sizes[part], strict=True)):
            axes.text(-0.025, row, name, transform=beside, ha="right", va="center", size=7)
            axes.text(1.025, row, size, transform=beside, va="center", size=6.5, color=GREY)
        axes.hlines(rows, 0, 1, transform=beside, color="#eef0f3", lw=0.6, zorder=0)
        if chart.zero_line:
            axes.axvline(0, color=GREY, lw=0.8)
        axes.update_datalim([(x, 0) for x in extent[np.isfinite(extent)]])
        axes.autoscale_view()
        axes.set(ylim=(per_column - 0.4, -0.6), yticks=())
        _set_scale(axes, "x", chart.x, extent)
        _legend(axes)


def _width_inches(text: str) -> float:
    """Of a row's name. East Asian letters come from another font, in which they are square."""
    narrow = "".join(letter for letter in text if unicodedata.east_asian_width(letter) not in "WF")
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
    x, y, label, color, style, band, _ = series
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


def _draw_overlays(figure: Figure, chart: OverlayChart) -> None:
    """On one pair of axes that measures inches: a pair for each plane would take longer than all the rest."""
    width = min(len(chart.overlays), 2) * _WIDE_INCHES / 2
    height = math.ceil(len(chart.overlays) / 2) * (_PLANE_INCHES + _TITLE_INCHES) + _LEGEND_INCHES
    figure.set_size_inches(width, height)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(0, height), autoscale_on=False)
    axes.set_axis_off()
    side = _PLANE_INCHES - 0.02
    for place, overlay in enumerate(chart.overlays):
        left = place % 2 * _WIDE_INCHES / 2 + 0.03
        bottom = height - (place // 2 + 1) * (_PLANE_INCHES + _TITLE_INCHES)
        axes.text(left, bottom + side + 0.15, f"{shortened(overlay.reason, 36)}: {shortened(overlay.case)}", size=6.5)
        axes.text(left, bottom + side + 0.04, overlay.scores, size=6, color=GREY)
        for column, plane in enumerate(overlay.planes):
            _draw_plane(axes, plane, left + column * _PLANE_INCHES, bottom, side)
    patches = [Patch(color=colour) for colour in COLOURS.values()]
    figure.legend(patches, LEGEND.values(), loc="lower center", ncols=3, fontsize=6, handlelength=1, columnspacing=1)


def _draw_plane(axes: Axes, plane: Plane, left: float, bottom: float, side: float) -> None:
    picture = Image.open(io.BytesIO(plane.masks_png)).convert("RGBA")
    if plane.scan_jpeg is not None:
        picture = Image.alpha_composite(Image.open(io.BytesIO(plane.scan_jpeg)).convert("RGBA"), picture)
    axes.imshow(np.asarray(picture), extent=(left, left + side, bottom, bottom + side), interpolation="none")
    bar = left + side * np.array([0.04, 0.04 + plane.bar_proportion])
    axes.plot(bar, [bottom + 0.04 * side] * 2, "w", solid_capstyle="butt")
    marks = [(*place, letter, "center") for place, letter in zip(_MARK_PLACES, plane.sides, strict=False)]
    backing = {"facecolor": "black", "alpha": 0.55, "pad": 0.6, "linewidth": 0}
    for x, y, text, where in (*marks, (0.04, 0.1, plane.bar, "left")):
        axes.text(left + x * side, bottom + y * side, text, color="w", ha=where, va="center", size=5.5, bbox=backing)
