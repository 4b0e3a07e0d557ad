"""Tables as CSV bytes."""

import re
from typing import Any

from segeval.masks.names import is_number
from segeval.stats.table import Table

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEEDS_QUOTES = re.compile(r'[,;"\r\n\t]')


def csv_bytes(table: Table) -> bytes:
    """UTF-8, ten significant digits, an empty cell for an undefined value."""
    # Row by row, as a row's values lie together in memory.
    columns = (map(_Formatted().__getitem__, cells) for cells in table.values())
    lines = [",".join(map(_text, table)), *map(",".join, zip(*columns, strict=True)), ""]
    return "\n".join(lines).encode("utf-8", "backslashreplace")


class _Formatted(dict[Any, str]):
    """Each distinct value is formatted once: most columns have few."""

    def __missing__(self, cell: Any) -> str:
        text = self[cell] = _cell(cell)
        return text


def _cell(cell: Any) -> str:
    if isinstance(cell, str):
        return _text(cell)
    return "" if cell is None or cell != cell else f"{cell + 0:.10g}"  # adding 0 drops the sign of -0.0


def _text(text: str) -> str:
    if text.lstrip(" ").startswith(_FORMULA_STARTS) and not is_number(text):
        text = "'" + text  # or a spreadsheet would run it
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
