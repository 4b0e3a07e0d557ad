"""A scored cohort's tables, arranged by label."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segeval.masks.grid import Floats
from segeval.output.report.cells import Row, split_by
from segeval.output.report.drawing import floats
from segeval.stats.cohort import Cohort
from segeval.stats.table import Table, rows_of


@dataclass(frozen=True)
class LabelResults:
    name: str
    tables: Mapping[str, Table]  # this label's rows; a table without any is absent
    image: str  # what a row of cases.csv is: an image or a slice

    def column(self, name: str, table: str = "cases") -> Floats:
        """NaN where it is undefined, or was not computed."""
        columns = self.tables.get(table, {})
        return floats(columns[name]) if name in columns else np.full(len(columns.get("label", ())), np.nan)

    @cached_property
    def lesioned(self) -> NDArray[np.bool_]:
        return np.asarray(self.column("lesioned") == 1)

    @cached_property
    def lesion_free(self) -> NDArray[np.bool_]:
        return np.asarray(self.column("lesioned") == 0)

    @cached_property
    def summary(self) -> dict[str, Row]:
        return {row["metric"]: row for row in rows_of(self.tables.get("summary", {}))}

    @cached_property
    def statistics(self) -> dict[str, Row]:
        return {row["statistic"]: row for row in rows_of(self.tables.get("cohort", {}))}

    def statistic(self, name: str) -> float | None:
        return self.statistics[name]["value"] if name in self.statistics else None

    @cached_property
    def mean_dice(self) -> float:
        """For putting labels in order, the worst first: infinite if there is none."""
        mean = self.summary["dice"]["lesioned"] if "dice" in self.summary else None
        return np.inf if mean is None else float(mean)


@dataclass(frozen=True)
class Results:
    cohort: Cohort
    run: Mapping[str, Any]  # run.json
    tables: Mapping[str, Table]  # by file name without .csv; cases and lesions come from the cohort

    @property
    def has_summary(self) -> bool:
        return "summary" in self.tables

    @property
    def image(self) -> str:
        return "slice" if "slice" in self.cohort.cases else "image"

    @cached_property
    def units(self) -> dict[str, str]:
        """Of each metric that was computed."""
        return {metric.name: metric.unit for metric in self.cohort.metrics}

    @cached_property
    def labels(self) -> list[LabelResults]:
        tables = {**self.tables, "cases": self.cohort.cases, "lesions": self.cohort.lesions}
        split = {name: split_by(table, "label") for name, table in tables.items()}
        return [
            LabelResults(label, {name: parts[label] for name, parts in split.items() if label in parts}, self.image)
            for label in self.cohort.labels
        ]

    def cases_where(self, attribute: str, value: str) -> list[str]:
        return [record.case for record in self.cohort.records if getattr(record, attribute) == value]
