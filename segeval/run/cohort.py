"""Scoring a cohort, and reusing what an earlier run stored."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from segeval.errors import group_by_cause
from segeval.options.scoring import Settings
from segeval.output import console
from segeval.pairing.case import Case
from segeval.run.executor import Executor, Failure, from_here
from segeval.run.fingerprint import describe_inputs, method_digest, same_contents
from segeval.run.record import CaseRecord
from segeval.run.scoring import score_case
from segeval.run.watching import InputWatch


def reusable(cases: Sequence[Case], stored: dict[str, CaseRecord], settings: Settings) -> dict[str, CaseRecord]:
    """The stored records that scoring again would only repeat. Failures are always tried again."""
    method, kept = method_digest(settings), {}
    for case in cases:
        record = stored.get(case.name)
        if record is not None and record.method == method and (record.status == "ok" or case.pred is None):
            inputs = describe_inputs(case)
            if same_contents(inputs, record.inputs):
                kept[case.name] = replace(record, inputs=inputs)  # the files may have moved
    return kept


def score_cases(
    cases: Sequence[Case],
    settings: Settings,
    executor: Executor,
    watch: InputWatch,
    on_finished: Callable[[CaseRecord], None],
) -> None:
    work = partial(score_case, settings=settings, method=method_digest(settings))
    for case, outcome in executor.run(work, cases, lambda case: list(case.sources.values())):
        if message := watch.written_since_start(case.name):
            outcome = Failure(message)
        if isinstance(outcome, Failure):
            outcome = CaseRecord(case.name, "error", outcome.message, inputs=describe_inputs(case))
        elif outcome.status == "missing":
            outcome.note = from_here(outcome.note)
        on_finished(outcome)


def outdated(records: Iterable[CaseRecord], watch: InputWatch) -> list[CaseRecord]:
    """A failure in place of each record whose files have changed since they were scored."""
    return [
        CaseRecord(record.case, "error", message, inputs=record.inputs)
        for record in records
        if record.status != "error" and (message := watch.differs_from(record.case, record.inputs))
    ]


def report_problems(records: Collection[CaseRecord], *, quiet: bool) -> None:
    """One line for each cause of a failed case or of an unreadable prediction."""
    unreadable = {
        record.case: record.note for record in records if record.status == "missing" and "pred" in record.inputs
    }
    for message in group_by_cause(unreadable):
        console.note(message, quiet=quiet)
    for message in group_by_cause({record.case: record.note for record in records if record.status == "error"}):
        console.error(message)
