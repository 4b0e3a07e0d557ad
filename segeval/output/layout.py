"""Aligned columns of plain text."""

import unicodedata
from collections.abc import Sequence

from segeval.output.console import printable

WIDTH = 80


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


def number(value: float | None, unit: str = "") -> str:
    """Scores to three decimals; other values to about three digits."""
    if value is None:
        return "-"
    if isinstance(value, int):
        return str(value)
    decimals = 3 if not unit or 0 < abs(value) < 0.1 else 2 if abs(value) < 10 else 1 if abs(value) < 1000 else 0
    return f"{value:z.{decimals}f}"


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
