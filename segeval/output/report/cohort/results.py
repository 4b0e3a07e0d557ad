"""A scored cohort's tables, arranged by label."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from segeval.output.report.definitions import independent_unit
from segeval.output.report.labels import LabelResults, by_label
from segeval.stats.cohort import Cohort
from segeval.stats.table import Table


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

    @property
    def unit(self) -> str:
        return independent_unit(self.run["statistics"], self.cohort.settings)

    @cached_property
    def metrics(self) -> list[str]:
        """Those that have a value somewhere. Pictures without a pixel size have no distance or volume."""
        cases = self.cohort.cases
        return [it.name for it in self.cohort.metrics if any(value is not None for value in cases[it.name])]

    @cached_property
    def labels(self) -> list[LabelResults]:
        tables = {**self.tables, "cases": self.cohort.cases, "lesions": self.cohort.lesions}
        return by_label(tables, self.cohort.labels, self.image, self.unit)

    @property
    def unpaired(self) -> int:
        """How many predictions had no reference, and were not scored."""
        return len(self.run.get("unpaired_predictions") or ())

    @property
    def excluded(self) -> int:
        """How many cases have no row at all."""
        return len({row.record.case for row in self.cohort.skipped} - {row.record.case for row in self.cohort.rows})

    def cases_where(self, attribute: str, value: str) -> list[str]:
        return [record.case for record in self.cohort.records if getattr(record, attribute) == value]
