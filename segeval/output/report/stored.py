"""A result's CSV files as tables again."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

from segeval.errors import UsageError
from segeval.output.csv_files import csv_bytes
from segeval.stats.table import Table

# Whatever they look like, these stay text: a label may be 007, and a site 1e3.
_TEXT_COLUMNS = {
    *("case", "case_from", "case_to", "label", "group", "group_by", "subject", "visit_from", "visit_to", "stratum"),
    *("method", "method_a", "method_b", "better", "require", "rater_a", "rater_b", "from_label"),
}


def read_tables(folder: Path, names: Iterable[str]) -> dict[str, Table]:
    """By file name without .csv. The summary of a run that failed its gates is the summary too."""
    return {name.partition(".")[0]: _read_table(folder / name) for name in names}


def as_stored(table: Table) -> Table:
    """As it would be read from its file, so that `--report` and `segeval report` make the same page."""
    return _parsed(csv_bytes(table))


def _read_table(path: Path) -> Table:
    try:
        return _parsed(path.read_bytes())
    except (OSError, ValueError, csv.Error) as error:
        cause = f"it cannot be read ({error.strerror})" if isinstance(error, OSError) else "it has been changed or cut"
        raise UsageError(path, cause, "Run the command that made it again") from None


def _parsed(content: bytes) -> Table:
    header, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
    if len(header) < 2:  # a spreadsheet has saved it with other separators
        raise ValueError
    return {name: _column(cells, is_text=name in _TEXT_COLUMNS) for name, *cells in zip(header, *rows, strict=True)}


def _column(cells: list[str], *, is_text: bool) -> list[object]:
    distinct = set(cells) - {""}
    values: dict[str, object]
    try:
        values = {it: _text(it) if is_text else int(it) if it.isdigit() else float(it) for it in distinct}
    except ValueError:
        values = {it: _text(it) for it in distinct}
    return list(map(values.get, cells))


def _text(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    is_guarded = cell.startswith("'") and csv_bytes({cell: []}) == csv_bytes({cell[1:]: []})
    return cell[1:] if is_guarded else cell
