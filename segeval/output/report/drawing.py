"""The style that all plots share, and their way to SVG and PNG."""

import io
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from segeval.masks.grid import Floats
from segeval.output.console import printable
from segeval.output.report.content import Plot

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
