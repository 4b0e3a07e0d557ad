"""Display tables as plain text, 80 columns wide."""

import json
import os
import re
import shlex
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from segeval.reports.console import printable
from segeval.reports.display import NONE, Block, Cell, Sheet
from segeval.reports.page import Results
from segeval.results.folder import REPORT_FILE
from segeval.table import Table

WIDTH = 80
_NARROWEST_TEXT = 20  # letters of a column whose text is wrapped

_Lines = list[str]  # of one cell


def summary_json(summary: Table) -> str:
    return json.dumps(list(summary.rows()), indent=1, allow_nan=False)


def draw(blocks: Iterable[Block]) -> str:
    """Notices follow each other directly. A note that several tables share stands once, under the last."""
    listed = [_fitted(block) if isinstance(block, Sheet) else block for block in blocks]
    last_with_note = {block.note: block for block in listed if isinstance(block, Sheet)}
    lines: list[str] = []
    for previous, block in zip([None, *listed], listed, strict=False):
        if lines and (isinstance(block, Sheet) or isinstance(previous, Sheet)):
            lines.append("")
        if isinstance(block, Sheet):
            lines += [*wrapped(block.title), *_layout(block).lines]
            lines += wrapped(block.note) if last_with_note[block.note] is block else []
        else:
            lines += wrapped(block.text)
    return "\n".join(lines)


def next_steps(folder: Path, results: Results, blocks: Sequence[Block], *, has_report: bool) -> str:
    """Where the files are, and the command that shows the first listed case. No line is wrapped, to be copied whole."""
    lines = [f"Files: {printable(str(folder))}{os.sep}"]
    if has_report:
        lines.append(f"Report: {printable(str(folder / REPORT_FILE))}")
    listing = next((block for block in blocks if isinstance(block, Sheet) and block.views), None)
    if listing is not None:
        case, (label, _) = listing.rows[0][0].text, listing.views[0]
        words = [str(folder), case]
        options = ["--label", label] if label and len(results.labels) > 1 else []
        words = [*options, "--", *words] if any(word.startswith("-") for word in words) else [*words, *options]
        lines.append(f"To see a case: segeval view {' '.join(map(shell_word, words))}")
    return "\n".join(lines)


def shell_word(text: str, is_windows: bool = os.name == "nt") -> str:
    """Quoted, so that a shell passes it on as it is. Text that cannot be quoted safely becomes a placeholder."""
    if not text.isprintable():
        return "NAME"
    if not is_windows:
        return shlex.quote(text)
    if re.search(r'["%!$`\u201c-\u201e]', text):  # cmd or PowerShell obeys these even within quotes
        return "NAME"
    return text if re.fullmatch(r"[\w.:\\/-]+", text) else f'"{text}"'


def _fitted(sheet: Sheet) -> Sheet:
    """An overview keeps one line for each label. If that is too wide, it loses its intervals, but no n."""
    if not (sheet.is_overview and _layout(sheet).is_stacked):
        return sheet
    rows = [[cell._replace(aside=cell.bare_aside) for cell in row] for row in sheet.rows]
    return replace(sheet, rows=rows, note=sheet.note if sheet.bare_note is None else sheet.bare_note)


class _Layout(NamedTuple):
    lines: list[str]
    is_stacked: bool  # whether the intervals needed a second line


def _layout(sheet: Sheet) -> _Layout:
    """Until the table fits: wrap its headings, then its longest text, then move the intervals to a second line."""
    header = [_stacked(cell) for cell in sheet.header]
    body = [[[" ".join(_stacked(cell))] for cell in row] for row in sheet.rows]
    gap = 2 if _excess([header, *body], 3) else 3
    if _excess([header, *body], gap):
        header = _wrapped_header(sheet.header, body)
    widths = _widths([header, *body])
    longest = max(range(sheet.text_columns), key=widths.__getitem__)
    is_stacked = _excess([header, *body], gap) > max(widths[longest] - _NARROWEST_TEXT, 0)
    if is_stacked:
        body = [[_stacked(cell) for cell in row] for row in sheet.rows]
        header = _wrapped_header(sheet.header, body)
    if excess := _excess([header, *body], gap):
        for row in body:
            row[longest] = wrapped(" ".join(row[longest]), max(widths[longest] - excess, _NARROWEST_TEXT), hanging=2)
    lines = columns([line for row in (header, *body) for line in zip_longest(*row, fillvalue="")], gap)
    return _Layout(lines, is_stacked)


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
