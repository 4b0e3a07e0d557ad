"""Tables as plain columns. pandas takes longer to import than a small cohort takes to score."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

# Cells are str, int, float, or None where a value is undefined.
Table = dict[str, list[Any]]
NamedRows = dict[str, dict[str, Any]]


def from_rows(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Table:
    listed = list(rows)
    return {column: [row.get(column) for row in listed] for column in columns}


def rows_of(table: Table) -> Iterator[dict[str, Any]]:
    return (dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True))


def rows_by_label(table: Table, key: str) -> dict[str, NamedRows]:
    """Each label's rows, by their cell in the column `key`."""
    by_label: dict[str, NamedRows] = {}
    for row in rows_of(table):
        by_label.setdefault(row["label"], {})[row[key]] = row
    return by_label
