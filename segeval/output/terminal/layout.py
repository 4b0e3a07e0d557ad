"""Plain text, in columns or wrapped."""

import textwrap
import unicodedata
from collections.abc import Sequence

from segeval.output.console import printable

WIDTH = 80
MOST_LABELS_IN_FULL = 3  # beyond this, each label gets one line


def columns(rows: Sequence[Sequence[str]], gap: int = 3) -> list[str]:
    """No cell is cut short. A first cell too long for the line gets a line of its own."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    widths[0] = min(widths[0], max(WIDTH - sum(widths[1:]) - gap * (len(widths) - 1), 8))
    lines = []
    for row in cells:
        if _width(row[0]) > widths[0]:
            lines.append(row[0])
            row[0] = ""
        padded = (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        lines.append((" " * gap).join(padded).rstrip())
    return lines


def wrapped(text: str, *, indent: int = 0, hanging: int = 0) -> list[str]:
    first, later = " " * indent, " " * hanging
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
