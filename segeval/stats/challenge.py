"""The tables of a challenge protocol, and the confusion between labels."""

from typing import Any

from segeval.stats.cohort import Cohort
from segeval.stats.table import Table


def challenge_outputs(cohort: Cohort) -> tuple[dict[str, Table], dict[str, Any]]:
    """Tables by file name without .csv, and JSON documents by file name. May raise CohortError."""
    return {}, {}
