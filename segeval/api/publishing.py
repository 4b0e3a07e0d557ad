"""From a cohort's records to its tables and files: the shared end of `evaluate` and `summarize`."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from segeval.api.finishing import finish_folder
from segeval.api.result import Result
from segeval.errors import SegevalError, UsageError
from segeval.metrics.catalogue import chosen_metrics
from segeval.options.declare import declarations
from segeval.options.evaluate import SummaryOptions
from segeval.options.scoring import Settings
from segeval.options.statistics import StatisticsOptions
from segeval.output import console
from segeval.output.csv_files import csv_bytes
from segeval.pairing.pairs import unpaired_note
from segeval.run.folder import ResultFolder, is_plain_name
from segeval.run.record import CaseRecord
from segeval.run.store import RECORDS_FILE
from segeval.stats.analysis import Analysis
from segeval.stats.challenge import challenge_outputs
from segeval.stats.cohort import Cohort, reduce_records
from segeval.stats.gates import check_gates, gate_failure, parse_gates
from segeval.stats.summary import with_unpaired
from segeval.stats.table import Table, from_rows, rows_of

STANDARD_FILES = ("cases.csv", "lesions.csv", "strata.csv", "cohort.csv", RECORDS_FILE)


class Publisher:
    """Made before any work, so that bad options are refused first."""

    def __init__(self, command: str, cases: Sequence[str], settings: Settings, options: SummaryOptions) -> None:
        self._command, self._settings, self._options = command, settings, options
        self._gates = parse_gates(options.require, chosen_metrics(settings))
        self._analysis = Analysis(cases, settings, options)
        options.refuse_unknown_overlays(cases)
        for case in cases if options.case_files else ():
            if not is_plain_name(f"{case}.csv"):
                raise UsageError("--case-files", f"the case name {case!r} is no file name", "Rename the case")

    def publish(self, records: Sequence[CaseRecord], folder: ResultFolder | None, facts: dict[str, Any]) -> Result:
        """Write every table, and summary.csv last. `facts` join run.json; those of a shard stop short of a summary."""
        cohort = reduce_records(records, self._settings)
        tables = {"cases": cohort.cases, "lesions": cohort.lesions}
        documents: dict[str, Any] = {}
        is_shard = "shard" in facts
        notes = [] if is_shard else list(cohort.notes)
        if unpaired := facts.get("unpaired_predictions", ()):
            notes.insert(0, unpaired_note(unpaired))
        failures: list[SegevalError | None] = [cohort.case_failure, None if is_shard else cohort.label_failure]
        if not is_shard and not any(failures):
            try:
                challenge_tables, documents = challenge_outputs(cohort)
                statistics, remarks = self._analysis.tables(cohort)
                tables |= challenge_tables | statistics
                if unpaired:
                    tables["summary"] = with_unpaired(tables["summary"], len(unpaired))
                notes += remarks
            except SegevalError as error:
                failures.append(error)
        if self._gates and "summary" in tables:
            tables["gates"] = check_gates(self._gates, cohort, tables["summary"])
            failures.append(gate_failure(tables["gates"]))
        for note in notes:
            console.note(note, quiet=self._options.quiet)
        failed = [failure for failure in failures if failure]
        if folder is not None:
            summary_name = "summary.failed.csv" if failed else "summary.csv"
            self._write(folder, cohort, tables, documents, summary_name, facts | {"notes": notes})
        result = Result(tables, notes, None if folder is None else folder.path)
        if failed:
            for failure in failed[:-1]:
                console.error(failure)
            failed[-1].result = result
            raise failed[-1]
        return result

    def _write(
        self,
        folder: ResultFolder,
        cohort: Cohort,
        tables: dict[str, Table],
        documents: dict[str, Any],
        summary_name: str,
        facts: dict[str, Any],
    ) -> None:
        for name, document in documents.items():
            folder.write(name, json.dumps(document, indent=4, sort_keys=True).encode() + b"\n")
        if self._options.case_files:
            for case, rows in groupby(rows_of(cohort.cases), itemgetter("case")):
                folder.write(f"cases/{case}.csv", csv_bytes(from_rows(list(cohort.cases), rows)))
        report = self._options if self._options.report and "shard" not in facts else None
        facts = self._facts(cohort) | facts
        finish_folder(
            folder,
            self._command,
            facts,
            tables,
            last="summary",
            last_file=summary_name,
            report=report,
            kept=[RECORDS_FILE],
        )

    def _facts(self, cohort: Cohort) -> dict[str, Any]:
        statuses = Counter(record.status for record in cohort.records)
        return {
            "settings": self._settings.stored(),
            "statistics": {it.name: getattr(self._options, it.name) for it in declarations(StatisticsOptions)},
            "require": self._options.require,
            "labels": cohort.labels,
            "counts": {"cases": len(cohort.records)} | {it: statuses[it] for it in ("ok", "missing", "error")},
            "inputs": {
                record.case: {role: {"path": it["path"], "sha256": it["sha256"]} for role, it in record.inputs.items()}
                for record in cohort.records
            },
        }
