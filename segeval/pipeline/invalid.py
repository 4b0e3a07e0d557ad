"""--invalid worst, for the faults of a single case. If it can be scored without its prediction, that was the cause."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from segeval.core.mask import Mask
from segeval.dataset.cases import PRED, REF, Case
from segeval.metrics.aligned import AlignedCase
from segeval.pipeline.command import Files
from segeval.pipeline.workers import Failure
from segeval.results.fingerprint import describe_inputs
from segeval.results.records import CaseRecord

Outcome = tuple[Case, tuple[CaseRecord, Files] | Failure]


def with_failures_as_missing(
    process: Callable[[Sequence[Case]], Iterable[Outcome]], cases: Sequence[Case]
) -> Iterator[Outcome]:
    """It waits for the outcome, and so also covers a file that ends its worker."""
    failed: dict[str, tuple[Case, Failure]] = {}
    for case, outcome in process(cases):
        if isinstance(outcome, Failure) and case.pred and case.ref:
            failed[case.name] = case, outcome
        else:
            yield case, outcome
    if not failed:
        return
    without = [
        replace(case, sources={role: source for role, source in case.sources.items() if role != PRED})
        for case, _ in failed.values()
    ]
    for again, outcome in process(without):
        case, failure = failed[again.name]
        if not isinstance(outcome, Failure):
            outcome[0].note, outcome[0].inputs = failure.message, describe_inputs(case)
        yield case, outcome


def without_prediction(case: AlignedCase) -> AlignedCase:
    ref, inside = case.ref, case.area.roi
    masks = {REF: ref, PRED: Mask(ref.source_name, ref.grid, {})}
    roi = None if inside is None else Mask(ref.source_name, case.grid, {"1": inside})
    return AlignedCase(case.name, masks, case.options, roi=roi, missing={PRED: "no prediction"}, sources=case.sources)
