"""Tables as plain columns. pandas takes longer to import than a small cohort takes to score."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

# Cells are str, int, float, or None where a value is undefined.
Table = dict[str, list[Any]]


def from_rows(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> Table:
    listed = list(rows)
    return {column: [row.get(column) for row in listed] for column in columns}


def rows_of(table: Table) -> Iterator[dict[str, Any]]:
    return (dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True))
