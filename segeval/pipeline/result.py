"""What the Python functions return."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from segeval.errors import format_list
from segeval.table import Table

if TYPE_CHECKING:
    import pandas as pd

    from segeval.results.records import RunDescription


@dataclass(frozen=True)
class Result:
    """Each CSV file of a command as a DataFrame: `result.cases`, `result.summary` or `result["cases"]`."""

    tables: dict[str, Table]
    notes: list[str] = field(default_factory=list)
    folder: Path | None = None
    run: "RunDescription | None" = field(default=None, compare=False)

    def __getitem__(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        # A column with no value at all is still one of numbers.
        columns = self.tables[name].items()
        return pd.DataFrame(
            {it: pd.Series(cells, dtype=None if _has_values(cells) else float) for it, cells in columns}
        )

    def __getattr__(self, name: str) -> "pd.DataFrame":
        if name not in vars(self).get("tables", ()):
            raise AttributeError(
                f"there is no table {name!r}; there are {format_list(vars(self).get('tables', ()), 30)}"
            )
        frame = vars(self)[name] = self[name]
        return frame

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables]

    def __repr__(self) -> str:
        return f"Result(tables: {format_list(self.tables, 30)})"


def _has_values(cells: list[object]) -> bool:
    return any(cell is not None for cell in cells)
