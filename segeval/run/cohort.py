"""Scoring a cohort, and reusing what an earlier run stored."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from segeval.options.scoring import Settings
from segeval.pairing.case import Case
from segeval.run.executor import Executor, Failure, from_here
from segeval.run.fingerprint import describe_inputs, method_digest, same_contents
from segeval.run.record import CaseRecord
from segeval.run.scoring import score_case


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
    cases: Sequence[Case], settings: Settings, executor: Executor, on_finished: Callable[[CaseRecord], None]
) -> None:
    work = partial(score_case, settings=settings, method=method_digest(settings))
    for case, outcome in executor.run(work, cases, lambda case: list(case.sources.values())):
        if isinstance(outcome, Failure):
            outcome = CaseRecord(case.name, "error", outcome.message, inputs=describe_inputs(case))
        elif outcome.status == "missing":
            outcome.note = from_here(outcome.note)
        on_finished(outcome)
