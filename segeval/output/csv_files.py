"""Tables as CSV bytes."""

import re
from typing import Any

from segeval.masks.names import is_number
from segeval.stats.table import Table

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEEDS_QUOTES = re.compile(r'[,;"\r\n\t]')


def csv_bytes(table: Table) -> bytes:
    """UTF-8, ten significant digits, an empty cell for an undefined value."""
    columns = ([_text(name), *_cells(cells)] for name, cells in table.items())
    lines = map(",".join, zip(*columns, strict=True))
    return ("\n".join(lines) + "\n").encode("utf-8", "backslashreplace")


def _cells(cells: list[Any]) -> list[str]:
    """Each distinct value is formatted once: most columns have few."""
    formatted = {cell: _cell(cell) for cell in set(cells)}
    return list(map(formatted.__getitem__, cells))


def _cell(cell: Any) -> str:
    if isinstance(cell, str):
        return _text(cell)
    return "" if cell is None or cell != cell else f"{cell + 0:.10g}"  # adding 0 drops the sign of -0.0


def _text(text: str) -> str:
    if text.lstrip(" ").startswith(_FORMULA_STARTS) and not is_number(text):
        text = "'" + text  # or a spreadsheet would run it
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
