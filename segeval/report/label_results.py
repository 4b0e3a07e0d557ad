"""A result's tables, a label at a time, and which labels get plots of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segeval.core.grid import Floats
from segeval.errors import UsageError, suggestion
from segeval.labels.names import name_key
from segeval.report.charts import floats
from segeval.report.display import Row
from segeval.report.sentences import independent_unit
from segeval.stats.cohort import Cohort
from segeval.table import Table

FEW_LABELS = 3
MOST_PANELS = 400  # each label's table adds 3 kB
_MOST_PLOTTED_LABELS = 16  # each costs about a second, and a quarter of a megabyte


@dataclass(frozen=True)
class LabelResults:
    name: str
    tables: Mapping[str, Table]  # this label's rows; a table without any is absent
    image: str  # what a row of cases.csv is: an image or a slice
    unit: str  # what is independent: an image, a scan or a subject

    @property
    def averaging(self) -> str:
        """For a table's note, which must explain why 2 of 6 images need not be a share of 0.333."""
        return f" Means are taken within each {self.unit} first." * (self.unit != "image")

    @property
    def n_counts(self) -> str:
        """What the n of a mean counts in summary.csv."""
        return "subjects" if self.unit == "subject" else f"{self.image}s"

    @property
    def averaging_and_n(self) -> str:
        return self.averaging and f"{self.averaging} Their n counts {self.n_counts}."

    def rows(self, table: str) -> list[Row]:
        return list(self.tables.get(table, Table()).rows())

    def column(self, name: str, table: str = "cases") -> Floats:
        """NaN where it is undefined, or was not computed."""
        columns = self.tables.get(table, Table())
        return floats(columns[name]) if name in columns else np.full(len(columns.get("label", ())), np.nan)

    @cached_property
    def lesioned(self) -> NDArray[np.bool_]:
        return np.asarray(self.column("lesioned") == 1)

    @cached_property
    def lesion_free(self) -> NDArray[np.bool_]:
        return np.asarray(self.column("lesioned") == 0)

    @cached_property
    def summary(self) -> dict[str, Row]:
        return {row["metric"]: row for row in self.rows("summary")}

    @cached_property
    def statistics(self) -> dict[str, Row]:
        return {row["statistic"]: row for row in self.rows("cohort")}

    def statistic(self, name: str) -> float | None:
        return self.statistics[name]["value"] if name in self.statistics else None

    @cached_property
    def mean_dice(self) -> float:
        """For putting labels in order, the worst first: infinite if there is none."""
        mean = self.summary["dice"]["lesioned"] if "dice" in self.summary else None
        if not self.summary and np.isfinite(dice := self.column("dice")).any():  # some cases failed
            mean = np.nanmean(dice)
        return np.inf if mean is None else float(mean)


def by_label(tables: Mapping[str, Table], labels: Sequence[str], image: str, unit: str) -> list[LabelResults]:
    split = {name: table.group_by("label") for name, table in tables.items()}
    return [
        LabelResults(label, {name: parts[label] for name, parts in split.items() if label in parts}, image, unit)
        for label in labels
    ]


def labels_to_plot(labels: Sequence[str], worthwhile: Sequence[str], requested: Sequence[str]) -> set[str]:
    wanted = set(worthwhile[:_MOST_PLOTTED_LABELS])
    for name in requested:
        if not (matches := {name} & set(labels) or {it for it in labels if name_key(it) == name_key(name)}):
            cause = f"there is no label {name}{suggestion(name, labels)}"
            raise UsageError("--plot-label", cause, "Name it as the label column of the result's tables does")
        wanted |= matches
    return wanted


def why_unplotted(label: str) -> str:
    return f"Among so many labels, this one has no plots of its own. The option --plot-label '{label}' adds them."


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
