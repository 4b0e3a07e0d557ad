"""Small cases go to a worker in batches. A step is quicker when it runs on many cases in a row."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from segeval.dataset.cases import Case
from segeval.io.source import Source
from segeval.pipeline.workers import Executor, Failure

Outcome = TypeVar("Outcome")

MOST_CASES = 64
_MOST_BYTES = 2**19  # of the files, since the masks of a batch are in memory together
_FEWEST_BATCHES = 32  # so that the workers share the load evenly, and a stopped run loses little


def run_in_batches(
    executor: Executor, work: Callable[[Sequence[Case]], list[Outcome]], cases: Sequence[Case], *, may_batch: bool
) -> Iterator[tuple[Case, Outcome | Failure]]:
    """Each case with its outcome. If a batch fails, its cases run again one by one, so a fault costs only its case."""
    again: list[Case] = []
    most_cases = min(len(cases) // _FEWEST_BATCHES, MOST_CASES) if may_batch else 1
    for batch, outcomes in executor.run(work, _batches(cases, most_cases), _sources):
        if not isinstance(outcomes, Failure):
            yield from zip(batch, outcomes, strict=True)
        elif len(batch) == 1:
            yield batch[0], outcomes
        else:
            again += batch
    if again:
        yield from run_in_batches(executor, work, again, may_batch=False)


def _batches(cases: Sequence[Case], most_cases: int) -> list[list[Case]]:
    if most_cases < 2:
        return [[case] for case in cases]
    batches: list[list[Case]] = []
    filled_bytes = 0
    for case in cases:
        size_bytes = case.size_bytes
        if not batches or len(batches[-1]) == most_cases or filled_bytes + size_bytes > _MOST_BYTES:
            batches.append([])
            filled_bytes = 0
        batches[-1].append(case)
        filled_bytes += size_bytes
    return batches


def _sources(batch: Sequence[Case]) -> list[Source]:
    return [source for case in batch for source in case.sources.values()]
