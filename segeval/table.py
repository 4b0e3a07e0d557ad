"""Tables as plain columns. pandas takes longer to import than a small cohort takes to score."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

NamedRows = dict[str, dict[str, Any]]

_FORMULA_START = re.compile(r"(?!-[0-9]{1,19}\Z) *[=+\-@\t\r]")  # a negative label is no formula
_NEEDS_QUOTES = re.compile(r'[,;"\r\n\t]')


class Table(dict[str, list[Any]]):
    """Columns of equal length, by name. A cell is text, a number, or None where a value is undefined."""

    @classmethod
    def from_rows(cls, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> "Table":
        listed = list(rows)
        return cls({column: [row.get(column) for row in listed] for column in columns})

    @classmethod
    def from_csv(cls, content: bytes, text_columns: Iterable[str] = ()) -> "Table":
        """What `to_csv` wrote. `text_columns` stay text even if they look like numbers. May raise ValueError."""
        try:
            header, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
        except csv.Error as error:
            raise ValueError(error) from None
        if len(header) < 2:
            raise ValueError("a spreadsheet has saved it with other separators")
        texts = set(text_columns)
        return cls({name: _parse(cells, is_text=name in texts) for name, *cells in zip(header, *rows, strict=True)})

    @property
    def row_count(self) -> int:
        return len(next(iter(self.values()), ()))

    def rows(self) -> Iterator[dict[str, Any]]:
        return (dict(zip(self, cells, strict=True)) for cells in zip(*self.values(), strict=True))

    def take(self, indices: Sequence[int]) -> "Table":
        """The rows at these places, in this order."""
        return Table({name: [cells[index] for index in indices] for name, cells in self.items()})

    def group_by(self, column: str) -> dict[Any, "Table"]:
        """The rows for each value of a column, in the order of first appearance. A missing column gives no group."""
        indices: dict[Any, list[int]] = {}
        for index, value in enumerate(self.get(column, ())):
            indices.setdefault(value, []).append(index)
        if len(indices) == 1:
            return dict.fromkeys(indices, self)
        return {value: self.take(group) for value, group in indices.items()}

    def rows_by(self, column: str) -> NamedRows:
        """Each row under its cell in a column of names."""
        return {row[column]: row for row in self.rows()}

    def to_csv(self) -> bytes:
        """UTF-8, with ten significant digits, and an empty cell for an undefined value."""
        # Row by row, as a row's values lie together in memory.
        columns = (map(_CellTexts().__getitem__, cells) for cells in self.values())
        lines = [",".join(map(_quote, self)), *map(",".join, zip(*columns, strict=True)), ""]
        return "\n".join(lines).encode("utf-8", "backslashreplace")

    def to_pandas(self) -> "pd.DataFrame":
        import pandas as pd

        def series(cells: list[Any]) -> "pd.Series[Any]":
            # A column without any value is still a column of numbers.
            return pd.Series(cells, dtype=None if any(cell is not None for cell in cells) else float)

        return pd.DataFrame({name: series(cells) for name, cells in self.items()})


class _CellTexts(dict[Any, str]):
    """Each distinct value is formatted once: most columns have few."""

    def __missing__(self, cell: Any) -> str:
        is_number = type(cell) is float and cell == cell  # most cells, so they are spared a call
        text = self[cell] = f"{cell + 0:.10g}" if is_number else _format_cell(cell)
        return text


def _format_cell(cell: Any) -> str:
    if isinstance(cell, str):
        return _quote(cell)
    return "" if cell is None or cell != cell else f"{cell + 0:.10g}"  # adding 0 drops the sign of -0.0


def _quote(text: str) -> str:
    if _FORMULA_START.match(text):
        text = "'" + text  # or a spreadsheet would run it
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _unquote(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA_START.match(cell[1:]) else cell


def _parse(cells: list[str], *, is_text: bool) -> list[Any]:
    distinct = set(cells) - {""}
    values: dict[str, Any] = {cell: _unquote(cell) for cell in distinct}
    if not is_text:
        with suppress(ValueError):
            values = {cell: int(cell) if cell.isdigit() else float(cell) for cell in distinct}
    return list(map(values.get, cells))
