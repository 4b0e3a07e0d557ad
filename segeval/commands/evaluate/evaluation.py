"""From a cohort's records to its tables and files: the shared end of `evaluate` and `summarize`."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from segeval.commands.evaluate import EvaluateOptions
from segeval.dataset.cases import Case, pair_cases, unpaired_note
from segeval.errors import SegevalError, UsageError, pluralize
from segeval.labels.dataset_json import with_label_file
from segeval.metrics.aligned import label_plan
from segeval.metrics.registry import chosen_metrics
from segeval.options.groups import SummaryOptions
from segeval.options.schema import declarations
from segeval.options.settings import Settings, StatisticsOptions
from segeval.pipeline.result import Result
from segeval.pipeline.runner import finish_folder, outdated, report_problems, reusable, score_cases
from segeval.pipeline.workers import Executor
from segeval.report import console
from segeval.results.folder import (
    ResultFolder,
    is_plain_name,
    refuse_dropping_cases,
    refuse_input_folder,
    refuse_other_command,
)
from segeval.results.joining import cases_of_shard, refuse_other_split, shard_facts, shard_folder
from segeval.results.records import CaseRecord
from segeval.results.store import RECORDS_FILE, SCORING_COMMANDS, journal, read_records, stored_inputs, write_records
from segeval.results.watching import InputWatch
from segeval.stats.analysis import Analysis
from segeval.stats.cohort import Cohort, reduce_records
from segeval.stats.gates import check_gates, gate_failure, parse_gates
from segeval.stats.protocol import challenge_outputs
from segeval.stats.summary import with_unpaired
from segeval.table import Table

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
            for case, rows in groupby(cohort.cases.rows(), itemgetter("case")):
                folder.write(f"cases/{case}.csv", Table.from_rows(list(cohort.cases), rows).to_csv())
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


def run_evaluate(options: EvaluateOptions) -> Result:
    """Score predictions against references, and return the tables. With `out`, also write and reuse them.

    Raises a `SegevalError` wherever the command would not exit with 0. If there are tables all the same,
    as when only some cases failed, they are the error's `result`.
    """
    settings = settings_of(options)
    shard = options.shard_numbers
    if options.out is None and shard:
        raise UsageError("--shard", "it needs a result folder", "Give one with -o")
    options.refuse_report_without(options.out)
    pairing = pair_cases(options)
    names = [case.name for case in pairing.cases]
    publisher = Publisher("evaluate", names, settings, options)
    facts: dict[str, Any] = {"unpaired_predictions": pairing.unpaired}
    facts["images"] = options.images and Path(options.images).absolute()
    cases = pairing.cases
    if shard:
        cases = cases_of_shard(cases, *shard)
    with ExitStack() as stack:
        executor = stack.enter_context(Executor(options))
        folder = None if options.out is None else stack.enter_context(result_folder(options, pairing.cases))
        stored = {} if folder is None else read_records(folder.path)
        if folder is not None and not options.overwrite:
            refuse_dropping_cases(folder.path, stored_inputs(stored), names)
        watch = InputWatch({case.name: case.sources for case in pairing.cases})
        records = _score(cases, stored, settings, executor, folder, watch, quiet=options.quiet)
        if shard:
            facts["shard"] = shard_facts(Path(options.out or ""), pairing.cases, *shard, watch)
        return publisher.publish(records, folder, facts)


def settings_of(options: EvaluateOptions) -> Settings:
    settings = Settings(**with_label_file(options).stored())
    label_plan(settings)  # refuses bad labels
    return settings


def result_folder(options: EvaluateOptions, cases: list[Case]) -> ResultFolder:
    out, shard = Path(options.out or ""), options.shard_numbers
    given = [Path(path) for path in (options.ref, options.pred, options.roi, options.images) if path is not None]
    refuse_input_folder(out, given, (source.path for case in cases for source in case.sources.values()))
    refuse_other_command(out, SCORING_COMMANDS)
    refuse_other_split(out, shard[1] if shard else None)
    return ResultFolder(shard_folder(out, *shard) if shard else out, STANDARD_FILES)


def refuse_result_folder(options: EvaluateOptions, cases: list[Case]) -> None:
    """For `check`: whatever a run would refuse about -o. Nothing is written."""
    folder = result_folder(options, cases)
    folder.refuse_foreign_files()
    folder.refuse_edited_files()
    if not options.overwrite:
        refuse_dropping_cases(folder.path, stored_inputs(read_records(folder.path)), [case.name for case in cases])


def _score(
    cases: list[Case],
    stored: dict[str, CaseRecord],
    settings: Settings,
    executor: Executor,
    folder: ResultFolder | None,
    watch: InputWatch,
    *,
    quiet: bool,
) -> list[CaseRecord]:
    """Each case's record. Each new one is stored as soon as it is finished."""
    with ExitStack() as stack:
        if folder is not None:
            folder.clear(keep=[RECORDS_FILE])
        store = None if folder is None else stack.enter_context(journal(folder))
        records = reusable(cases, stored, settings)
        pending = [case for case in cases if case.name not in records]
        if stored:
            console.note(f"reused {len(records):,} of {pluralize(len(cases), 'case')}", quiet=quiet)
        stack.callback(report_problems, records.values(), quiet=quiet)  # also if the run is stopped
        advance = stack.enter_context(console.progress(len(pending), quiet=quiet))

        def finished(record: CaseRecord) -> None:
            if store is not None:
                store(record)
            records[record.case] = record
            advance(failed=record.status == "error")

        score_cases(pending, settings, executor, watch, finished)
        changed = outdated(records.values(), watch)
        records.update((record.case, record) for record in changed)
    if folder is not None and (stored or changed):
        write_records(folder, (records[name] for name in sorted(records)))  # without the outdated ones
    return list(records.values())
