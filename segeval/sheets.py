"""CSV files that people write."""

import csv
from collections.abc import Sequence
from pathlib import Path

from segeval.errors import UsageError, listing


def read_sheet(path: Path, columns: Sequence[str]) -> list[dict[str, str]]:
    """Each row's cells in these columns, as text, under the names as they are asked for."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    if absent := [name for name in columns if rows and name not in rows[0]]:
        raise UsageError(path, f"it has no column {listing(absent)}", "Add it to the header")
    return [{name: row[name] for name in columns} for row in rows]
