"""Splitting a cohort among cluster jobs."""

import re
from collections.abc import Sequence
from pathlib import Path

from segeval.errors import UsageError
from segeval.pairing.case import Case
from segeval.run.executor import stored_bytes


def shard_folder(out: Path, index: int, count: int) -> Path:
    return out / "shards" / f"{index}-of-{count}"


def shard_counts(out: Path) -> set[int]:
    """Each N for which the folder holds shards."""
    matches = (re.fullmatch(r"[0-9]+-of-([0-9]+)", path.name) for path in (out / "shards").glob("*"))
    return {int(match[1]) for match in matches if match}


def refuse_other_split(out: Path, count: int | None) -> None:
    if others := shard_counts(out) - {count}:
        raise UsageError(
            out / "shards",
            f"it holds a run that was split into {min(others)} shards",
            f"Keep to --shard I/{min(others)}, or delete that folder, or choose another -o",
        )


def shard_facts(cases: Sequence[Case], index: int, count: int) -> dict[str, object]:
    """What a shard saw of the whole cohort, for `summarize` to check that all shards saw the same."""
    sizes = [sum(map(stored_bytes, case.sources.values())) for case in cases]
    return {"index": index, "count": count, "all_cases": [case.name for case in cases], "input_bytes": sizes}


def cases_of_shard(cases: Sequence[Case], index: int, count: int) -> list[Case]:
    """Dealt back and forth from the largest reference down, so that counts and sizes even out.

    Only references decide, so a new prediction moves no case to another shard.
    """
    by_size = sorted(cases, key=lambda case: (-stored_bytes(case.ref), case.name))
    return [case for rank, case in enumerate(by_size) if rank % (2 * count) in (index - 1, 2 * count - index)]
