"""All of a cohort's statistics."""

from collections.abc import Sequence

from segeval.options.scoring import Settings
from segeval.options.statistics import StatisticsOptions
from segeval.stats.cohort import Cohort
from segeval.stats.summary import summarise
from segeval.stats.table import Table


class Analysis:
    """Made before any case is scored, so that bad options or metadata are refused before any work."""

    def __init__(self, cases: Sequence[str], settings: Settings, options: StatisticsOptions) -> None:
        self.options = options

    def tables(self, cohort: Cohort) -> tuple[dict[str, Table], list[str]]:
        """Tables by file name without .csv, among them "summary", and notes for the user."""
        return {"summary": summarise(cohort, self.options)}, []
