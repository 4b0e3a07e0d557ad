"""Scoring predictions against references: one case's record, and the cohort's tables and files."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from segeval.commands import write_report
from segeval.commands.evaluate import EvaluateOptions
from segeval.commands.evaluate.qa_record import check_record_options, check_two_sides, record_options, with_record
from segeval.commands.evaluate.sweep import add_sweep, sweep_table
from segeval.dataset.cases import PAIR, PRED, Case, Role
from segeval.dataset.groups import case_groups, group_column
from segeval.dataset.metadata import Metadata
from segeval.dataset.nnunet import DATASET_FILE, fold_of, model_file, other_masks_notes, validation_folders
from segeval.errors import SegevalError, UsageError, format_list, pluralize
from segeval.io.source import Source
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.protocols import with_implied_settings
from segeval.metrics.registry import chosen_metrics
from segeval.notes import Note
from segeval.options.settings import Settings, StatisticsOptions
from segeval.pipeline.command import Command, Outputs, Result, Run
from segeval.pipeline.invalid import without_prediction
from segeval.pipeline.runner import run_command
from segeval.pipeline.scoring import measure_ahead, score_masks
from segeval.results.folder import is_plain_name
from segeval.results.records import CaseRecord
from segeval.stats.analysis import Grouping, cohort_tables
from segeval.stats.change import visits_by_subject
from segeval.stats.cohort import Cohort, reduce_records
from segeval.stats.gates import check_gates, gate_failure, parse_gates
from segeval.stats.protocol import challenge_outputs
from segeval.stats.summary import with_unpaired
from segeval.table import Table


def run_evaluate(options: EvaluateOptions) -> Result:
    """Score predictions against references, and return the tables. With `out`, also write and reuse them.

    Raises a `SegevalError` wherever the command would not exit with 0. If there are tables all the same,
    as when only some cases failed, they are the error's `result`.
    """
    return run_command(COMMAND, options)


def _roles(options: EvaluateOptions) -> list[Role]:
    return [replace(role, path=path) for role, path in zip(PAIR, (options.ref, options.pred), strict=True)]


def _settings(options: EvaluateOptions) -> Settings:
    """Without --labels, a trainer's folder gives its own. So does the folder of any masks with probabilities."""
    settings, folder = with_implied_settings(options.settings), Path(options.pred or "")
    if options.pred is None or settings.label_options.labels is not None or not os.path.isdir(folder):  # noqa: PTH112
        return settings
    is_nnunet = settings.prediction.probabilities or validation_folders(folder)
    return settings.with_flat(labels=model_file(folder, DATASET_FILE)) if is_nnunet else settings


def _prepare(run: Run[EvaluateOptions], cases: Sequence[Case]) -> Run[EvaluateOptions]:
    if run.settings.prediction.invalid == "worst" and (controls := [case.name for case in cases if not case.ref]):
        cause = f"predictions without a reference could be added or withheld unnoticed: {format_list(controls)}"
        raise UsageError("--invalid worst", cause, "Give each healthy control an empty reference mask")
    summary = run.options.summary
    gates, options = parse_gates(summary.require, chosen_metrics(run.settings.metrics)), summary.statistics
    check_record_options(summary, run.settings)
    check_two_sides(run.options, run.settings, cases)
    _header_groups(options, {case.name: case.sources for case in cases})  # refused before any work
    group_by = [column for column in options.group_by if column not in options.header_groups]
    columns = [*map(group_column, group_by), *filter(None, [options.visit])]
    metadata = Metadata(run.cases, options.subjects, columns)
    groups, visits = case_groups(metadata, group_by), None
    if options.visit:
        visits = visits_by_subject(metadata.identifiers(options.visit), metadata.subjects or {}, options)
    run.options.page.check_overlays(run.cases)
    for case in run.cases if summary.case_files else ():
        if not is_plain_name(f"{case}.csv"):
            raise UsageError("--case-files", f"the case name {case!r} is not a valid file name", "Rename the case")
    notes = [*metadata.notes, *(other_masks_notes(Path(run.options.pred)) if run.options.pred else ())]
    return replace(run, prepared=(gates, Grouping(metadata.subjects, groups, visits), notes))


def score_case(case: AlignedCase, run: Run[Any]) -> CaseRecord:
    def score(masks: AlignedCase) -> CaseRecord:
        record = score_masks(masks, run.settings)
        if run.settings.prediction.sweep:
            add_sweep(record, masks, run.settings)
        return record

    record = score(case)
    if run.settings.prediction.invalid == "worst" and record.status == "ok":
        record.unpredicted = score(without_prediction(case))
    return record


def _reduce_shard(records: Sequence[CaseRecord], run: Run[EvaluateOptions]) -> Outputs:
    """A shard has no statistics, and only the whole cohort can show whether the labels fit."""
    return _case_outputs(reduce_records(records, run.settings, is_part=True), run, {})


def _reduce(records: Sequence[CaseRecord], run: Run[EvaluateOptions]) -> Outputs:
    gates, grouping, input_notes = run.prepared
    cohort = reduce_records(records, run.settings, run.is_part, run.stored_labels)
    grouping = _with_folds(grouping, records)
    tables: dict[str, Table] = {}
    documents: dict[str, Any] = {}
    notes, failures = list(cohort.notes), list[SegevalError | None]([cohort.label_failure])
    if not (cohort.label_failure or any(record.status == "error" for record in records)):
        try:
            grouping = _with_header_groups(grouping, run.options.summary.statistics, records)
            challenge_tables, documents = challenge_outputs(cohort)
            statistics, remarks = cohort_tables(cohort, run.options.summary.statistics, grouping)
            tables = challenge_tables | statistics
            if list(grouping.groups) == ["fold"] and not run.options.summary.statistics.group_by:
                tables.pop("gaps", None)  # nobody asked, and folds differ only by chance
            if run.settings.prediction.sweep:
                tables["sweep"] = sweep_table(cohort, grouping.subjects)
            if run.settings.prediction.changes_masks:  # other thresholds would give other lesions to delete
                tables.pop("thresholds", None)
            notes += [*input_notes, *remarks]
        except SegevalError as error:
            failures.append(error)
    if run.settings.prediction.invalid == "worst":
        tables["invalid"] = _invalid_table(cohort)
        if count := tables["invalid"].row_count:
            notes.append(Note("invalid", f"invalid.csv lists {pluralize(count, 'case')} without a valid prediction"))
    if run.unpaired and "summary" in tables:
        tables["summary"] = with_unpaired(tables["summary"], len(run.unpaired))
    if gates and "summary" in tables:
        tables["gates"] = check_gates(gates, cohort, tables["summary"])
        failures.append(gate_failure(tables["gates"]))
    outputs = _case_outputs(cohort, run, documents)
    outputs = replace(outputs, tables=outputs.tables | tables, notes=notes, failures=failures, reports_failures=True)
    return replace(with_record(outputs, cohort, run), cohort=cohort)


def _header_groups(options: StatisticsOptions, sources: dict[str, dict[str, Source]]) -> dict[str, dict[str, str]]:
    if not options.header_groups:
        return {}
    from segeval.dataset.by_header import header_groups  # pydicom is slow to import

    return {column: header_groups(column, sources) for column in options.header_groups}


def _with_header_groups(grouping: Grouping, options: StatisticsOptions, records: Sequence[CaseRecord]) -> Grouping:
    """From the files that the records name, so that `summarize` finds them too."""
    records = records if options.header_groups else ()
    sources = {record.case: {role: mask.source for role, mask in record.inputs.items()} for record in records}
    return replace(grouping, groups={**grouping.groups, **_header_groups(options, sources)})


def _with_folds(grouping: Grouping, records: Sequence[CaseRecord]) -> Grouping:
    """From the paths that the records hold, so that `summarize` finds them too. A column of --group-by wins."""
    folds = {record.case: PRED in record.inputs and fold_of(record.inputs[PRED].path) for record in records}
    if not any(folds.values()) or "fold" in grouping.groups:
        return grouping
    return replace(grouping, groups={**grouping.groups, "fold": {case: fold or "" for case, fold in folds.items()}})


def _invalid_table(cohort: Cohort) -> Table:
    rows = (
        {"case": record.case, "file": record.inputs[PRED].path if PRED in record.inputs else None, "cause": record.note}
        for record in cohort.records
        if record.status == "missing"
    )
    return Table.from_rows(("case", "file", "cause"), rows)


def _case_outputs(cohort: Cohort, run: Run[EvaluateOptions], documents: dict[str, Any]) -> Outputs:
    summary = run.options.summary

    def files() -> Iterator[tuple[str, bytes]]:
        for name, document in documents.items():
            yield name, json.dumps(document, indent=4, sort_keys=True).encode() + b"\n"
        if summary.case_files:
            for case, rows in groupby(cohort.cases.rows(), itemgetter("case")):
                yield f"cases/{case}.csv", Table.from_rows(list(cohort.cases), rows).to_csv()

    facts: dict[str, Any] = {
        "options": summary.statistics.flat() | record_options(summary),
        "require": list(summary.require),
        "labels": cohort.labels,
    }
    statuses = [record.status for record in cohort.records]  # the cohort may show that a prediction is invalid
    facts["counts"] = {"cases": len(statuses), **{name: statuses.count(name) for name in ("ok", "missing", "error")}}
    return Outputs({"cases": cohort.cases, "lesions": cohort.lesions}, facts=facts, files=files())


COMMAND = Command(
    "evaluate",
    EvaluateOptions,
    score_case,
    _reduce,
    roles=_roles,
    prepare=_prepare,
    settings=_settings,
    reduce_shard=_reduce_shard,
    files=("cases.csv", "lesions.csv", "strata.csv", "cohort.csv"),
    look_ahead=measure_ahead,
    write_report=write_report,
)
