"""Text, TOML and CSV files that people write."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from segeval.errors import UsageError, format_list, pluralize, suggestion

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")  # the last two are refused, with advice
_DELIMITERS = ",;\t|"
_MOST_ROWS_ABOVE_HEADER = 100
_MAX_BYTES = 2**28


class AbsentColumn(UsageError):
    """A table's header lacks a column that was asked for."""


class TableInMemory(str):
    """A DataFrame in the place of a CSV file's path. Messages and run.json show only its name."""

    text: str

    @classmethod
    def of(cls, frame: Any) -> "TableInMemory":
        """A named index is a column too. Whole numbers stay whole beside missing values."""
        table = cls("<DataFrame>")
        levels = [name for name in frame.index.names if name not in (None, *frame)]
        table.text = frame.reset_index(levels).convert_dtypes().to_csv(index=False)
        return table


UserFile = Path | TableInMemory


def read_text(path: UserFile) -> str:
    """A UTF-8 file, with or without a byte-order mark."""
    if isinstance(path, TableInMemory):
        return path.text
    try:
        with path.open("rb") as file:
            stored = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(path, f"it cannot be read ({error.strerror})", "Check the path") from None
    if len(stored) > _MAX_BYTES:
        raise UsageError(
            path, "it is larger than the limit of 256 MiB for a text file", "Check that it is the right file"
        )
    try:
        return stored.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(path, f"line {line} is not UTF-8 text", "Save the file as UTF-8") from None


def toml_value(value: object) -> str:
    """TOML writes texts, numbers and lists as JSON does."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(io.StringIO(read_text(path), newline=None).read())  # with any line ends
    except (ValueError, RecursionError) as error:
        remedy = "Fix that line. Put text in quotes, use a point for decimals, and use / in paths in place of \\"
        raise UsageError(path, f"it is not valid TOML ({error})", remedy) from None


def rows_by_line(
    path: UserFile, columns: Sequence[str], optional: Sequence[str] = (), remedy: str = ""
) -> dict[int, dict[str, str]]:
    """Each row's cells as text, under the names as they are asked for. An absent optional column's are empty.

    `remedy` is for a column that is absent.
    """
    remedy = remedy or f"Begin it with a header that names {format_list(columns)}"
    if isinstance(path, Path) and path.suffix.lower() in _WORKBOOKS:
        text = _sheet_text(path, columns, remedy)
    else:
        text = read_text(path)
    header = _find_header(path, text, columns, remedy)
    places = {name: header.place_of(name, path) for name in (*columns, *optional)}
    named = max(place for place, name in enumerate(header.cells, 1) if name)
    found, line = {}, header.line
    try:
        for line, cells in _rows(text, header.delimiter):
            if line <= header.line or cells == header.cells:  # joined files repeat their header
                continue
            if len(cells) < named or any(cells[len(header.cells) :]):
                raise UsageError(
                    path,
                    f"line {line} has {pluralize(len(cells), 'cell')}, but the header has {named}",
                    f"Give every row one cell for each column, and quote cells that contain {header.delimiter!r}",
                )
            found[line] = {name: "" if place is None else cells[place] for name, place in places.items()}
    except csv.Error as error:
        raise UsageError(path, f"the row after line {line} is not valid CSV ({error})", "Check its quotes") from None
    return found


def _sheet_text(path: Path, columns: Sequence[str], remedy: str) -> str:
    """The workbook's only sheet with these columns, as CSV. If none has them, the first sheet shows what is wrong."""
    from segeval.xlsx import sheets_as_csv

    sheets, fitting = sheets_as_csv(path), []
    for name, text in sheets.items():
        with suppress(UsageError):
            _find_header(path, text, columns, remedy)
            fitting.append(name)
    if len(fitting) > 1:
        cause = f"its sheets {format_list(fitting)} all have the columns {format_list(columns)}"
        raise UsageError(path, cause, "Hide or delete all but one of them")
    return sheets[fitting[0]] if fitting else next(filter(str.strip, sheets.values()), "")


@dataclass(frozen=True)
class _Header:
    line: int
    cells: list[str]
    delimiter: str

    def lacks(self, columns: Sequence[str]) -> list[str]:
        keys = set(map(_column_key, self.cells))
        return [name for name in columns if _column_key(name) not in keys]

    def place_of(self, name: str, path: UserFile) -> int | None:
        places = [place for place, cell in enumerate(self.cells) if _column_key(cell) == _column_key(name)]
        if len(places) > 1:
            raise UsageError(path, f"line {self.line} has the column {name} more than once", "Keep one of them")
        return places[0] if places else None


def _find_header(path: UserFile, text: str, columns: Sequence[str], remedy: str) -> _Header:
    """The first row that names the columns. That settles the delimiter too, and skips any title."""
    candidates = []
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):  # quoted cells do not parse with the wrong delimiter
            for line, cells in islice(_rows(text, delimiter), _MOST_ROWS_ABOVE_HEADER):
                candidates.append(_Header(line, cells, delimiter))
    if not candidates:
        raise UsageError(path, "it has no rows of CSV", remedy)
    header = min(candidates, key=lambda row: (len(row.lacks(columns)), len(row.cells) == 1, row.line))
    if absent := header.lacks(columns):
        wanted = format_list(name + suggestion(name, header.cells) for name in absent)
        held = format_list((cell[:40] for cell in header.cells), 30)
        raise AbsentColumn(path, f"it has no column {wanted}; line {header.line} holds {held}", remedy)
    return header


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with its last line's number."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()
