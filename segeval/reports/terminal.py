"""Display tables as plain text, 80 columns wide."""

import json
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from segeval.reports.console import printable
from segeval.reports.display import NONE, Block, Cell, Sheet
from segeval.table import Table

WIDTH = 80
_NARROWEST_TEXT = 20  # letters of a column whose text is wrapped

_Lines = list[str]  # of one cell


def summary_json(summary: Table) -> str:
    return json.dumps(list(summary.rows()), indent=1, allow_nan=False)


def draw(blocks: Iterable[Block]) -> str:
    """Notices follow each other directly. A note that several tables share stands once, under the last."""
    listed = list(blocks)
    last_with_note = {block.note: block for block in listed if isinstance(block, Sheet)}
    lines: list[str] = []
    for previous, block in zip([None, *listed], listed, strict=False):
        if lines and (isinstance(block, Sheet) or isinstance(previous, Sheet)):
            lines.append("")
        if isinstance(block, Sheet):
            lines += [*wrapped(block.title), *_table(block)]
            lines += wrapped(block.note) if last_with_note[block.note] is block else []
        else:
            lines += wrapped(block.text)
    return "\n".join(lines)


def _table(sheet: Sheet) -> list[str]:
    """Until the table fits: wrap its headings, then its longest text, then move the intervals to a second line.

    An overview keeps one line for each label, and so loses its intervals.
    """
    header = [_stacked(cell) for cell in sheet.header]
    body = [[[" ".join(_stacked(cell))] for cell in row] for row in sheet.rows]
    gap = 2 if _excess([header, *body], 3) else 3
    if _excess([header, *body], gap):
        header = _wrapped_header(sheet.header, body)
    widths = _widths([header, *body])
    longest = max(range(sheet.text_columns), key=widths.__getitem__)
    if _excess([header, *body], gap) > max(widths[longest] - _NARROWEST_TEXT, 0):
        body = [[_stacked(cell)[: 1 if sheet.is_overview else 2] for cell in row] for row in sheet.rows]
        header = _wrapped_header(sheet.header, body)
    if excess := _excess([header, *body], gap):
        for row in body:
            row[longest] = wrapped(" ".join(row[longest]), max(widths[longest] - excess, _NARROWEST_TEXT), hanging=2)
    return columns([line for row in (header, *body) for line in zip_longest(*row, fillvalue="")], gap)


def _stacked(cell: Cell) -> _Lines:
    return ["-"] if cell.text == NONE else [cell.text, cell.aside] if cell.aside else [cell.text]


def _wrapped_header(header: Sequence[Cell], body: list[list[_Lines]]) -> list[_Lines]:
    """Each heading is as narrow as its column's cells, or as its longest word."""
    return [
        [line for text in cell[:2] for line in wrapped(text, max([1, width, *map(len, str(cell).split())]))]
        for cell, width in zip(header, _widths(body) or [0] * len(header), strict=True)
    ]


def _widths(rows: list[list[_Lines]]) -> list[int]:
    by_column = zip(*rows, strict=True)
    return [max((_width(line) for cell in column for line in cell), default=0) for column in by_column]


def _excess(rows: list[list[_Lines]], gap: int) -> int:
    widths = _widths(rows)
    return max(sum(widths) + gap * (len(widths) - 1) - WIDTH, 0)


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


def wrapped(text: str, width: int = WIDTH, hanging: int = 0) -> list[str]:
    return textwrap.wrap(
        printable(text), width, subsequent_indent=" " * hanging, break_long_words=False, break_on_hyphens=False
    )


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
