"""Splitting a cohort among cluster jobs."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from segeval.errors import UsageError
from segeval.pairing.case import Case
from segeval.run.executor import stored_bytes
from segeval.run.fingerprint import describe_inputs, same_contents
from segeval.run.store import read_records, read_run
from segeval.run.watching import InputWatch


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


def shard_facts(out: Path, cases: Sequence[Case], index: int, count: int, watch: InputWatch) -> dict[str, object]:
    """What a shard saw of the whole cohort, for `summarize` to check that all shards saw the same.

    It is called last, so that of any two shards the later one checks the earlier one.
    """
    stamps = {case.name: _stamp(case, watch) for case in cases}
    others = (shard_folder(out, other, count) for other in range(1, count + 1) if other != index)
    by_name = {case.name: case for case in cases}
    return {
        "index": index,
        "count": count,
        "all_cases": [case.name for case in cases],
        "input_bytes": [sum(map(stored_bytes, case.sources.values())) for case in cases],
        "run_id": secrets.token_hex(8),
        "stamps": {case.name: stamps[case.name] for case in cases_of_shard(cases, index, count)},
        "outdated_runs": [run_id for other in others if (run_id := _outdated_run(other, by_name, stamps))],
    }


def _stamp(case: Case, watch: InputWatch) -> str:
    paths = [source.path.absolute() for source in case.sources.values()]
    return hashlib.sha256(ascii((paths, watch.states[case.name])).encode()).hexdigest()[:16]


def _outdated_run(folder: Path, cases: dict[str, Case], stamps: dict[str, str]) -> str | None:
    """The ID of a finished shard that scored other contents than this run was given.

    Only files with another path, size or time are read, and only up to the first that differs.
    """
    with suppress(UsageError, KeyError):  # it is unfinished, or from another version: `summarize` refuses both
        shard = read_run(folder)["shard"]
        suspects = [cases[name] for name, stamp in shard["stamps"].items() if name in cases and stamp != stamps[name]]
        records = read_records(folder) if suspects else {}
        if not all(same_contents(describe_inputs(case), records[case.name].inputs) for case in suspects):
            return str(shard["run_id"])
    return None


def cases_of_shard(cases: Sequence[Case], index: int, count: int) -> list[Case]:
    """Dealt back and forth from the largest reference down, so that counts and sizes even out.

    Only references decide, so a new prediction moves no case to another shard.
    """
    by_size = sorted(cases, key=lambda case: (-stored_bytes(case.ref) if case.ref else 0, case.name))
    return [case for rank, case in enumerate(by_size) if rank % (2 * count) in (index - 1, 2 * count - index)]
