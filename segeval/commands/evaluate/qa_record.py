"""A clinic's options: what --organs, --limit and --xlsx check, and what they add to a result."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from segeval.commands.evaluate import EvaluateOptions
from segeval.dataset.cases import Case, unpaired_note
from segeval.errors import CohortError, UsageError, format_list
from segeval.io.source import Source
from segeval.metrics.registry import chosen_metrics
from segeval.options.groups import SummaryOptions
from segeval.options.settings import Settings
from segeval.pipeline.command import Outputs, Run
from segeval.stats.cohort import Cohort
from segeval.stats.gates import judge_cases, parse_limits

WORKBOOK_FILE, QA_PAGE_FILE = "results.xlsx", "qa.html"
_OF_LESIONS = ("lesions", "strata")


def check_record_options(options: SummaryOptions, settings: Settings) -> None:
    parse_limits(options.limit, chosen_metrics(settings.metrics))
    if settings.slices and (options.limit or options.xlsx):
        flag = "--limit" if options.limit else "--xlsx"
        raise UsageError(flag, "it is for whole cases, so it cannot be combined with --slices", "Use only one")


def check_two_sides(options: EvaluateOptions, settings: Settings, cases: Sequence[Case]) -> None:
    """An export that lacks the model's contours would be scored against itself.

    Without a clinic's options, that is allowed, as a way to try segeval.
    """
    if not (options.summary.limit or options.headers.is_given or settings.organs):
        return
    if settings.pred_suffix or any(label.ref != label.pred for label in settings.labels.named):
        return
    if same := [case.name for case in cases if case.ref and case.pred and _files(case.ref) == _files(case.pred)]:
        cause = f"the prediction is the reference's own file, so every score would be perfect: {format_list(same, 3)}"
        remedy = "Give the model's files as --pred. If one file holds both sides' structures, pass --pred-suffix"
        raise UsageError("--pred", cause, remedy)


def _files(source: Source) -> set[str]:
    return set(map(os.path.realpath, source.files))


def record_options(options: SummaryOptions) -> dict[str, Any]:
    """Those that were given, for run.json. `summarize` takes them over from shards."""
    return {name: value for name, value in (("limit", options.limit), ("xlsx", options.xlsx)) if value}


def with_record(outputs: Outputs, cohort: Cohort, run: Run[EvaluateOptions]) -> Outputs:
    """With what --organs, --limit and --xlsx change. Without a summary, there is no record."""
    summary, tables, notes = run.options.summary, dict(outputs.tables), list(outputs.notes)
    if cohort.settings.organs:
        tables = {name: table for name, table in tables.items() if name not in _OF_LESIONS}
    outputs = replace(outputs, tables=tables, notes=notes)
    if "summary" not in tables:
        return outputs
    if summary.limit:
        try:
            tables["qa"], remarks = judge_cases(parse_limits(summary.limit, cohort.metrics), cohort)
        except CohortError as error:
            return replace(outputs, failures=[*outputs.failures, error])
        notes += remarks

    def files() -> Iterator[tuple[str, bytes]]:
        from segeval.commands.evaluate.qa_page import qa_page, workbook

        yield from outputs.files
        if summary.limit:
            unpaired = [unpaired_note(run.unpaired)] if run.unpaired else []
            yield QA_PAGE_FILE, qa_page(cohort, tables["qa"], list(map(str, (*unpaired, *notes))))
        if summary.xlsx:
            choices = run.options.headers.flat() | summary.statistics.flat()
            yield (
                WORKBOOK_FILE,
                workbook(cohort, tables, choices | {"limit": summary.limit, "require": summary.require}),
            )

    return replace(outputs, files=files()) if summary.limit or summary.xlsx else outputs
