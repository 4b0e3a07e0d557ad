"""Shards and single-case results: split, checked and joined. Every case must be there exactly once."""

import hashlib
import os
import re
import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from segeval.dataset.cases import Case
from segeval.errors import UsageError, format_list
from segeval.pipeline.workers import stored_bytes
from segeval.results.fingerprint import content_hashes, describe_inputs, same_contents
from segeval.results.folder import RUN_FILE
from segeval.results.records import CaseRecord, Input
from segeval.results.store import RECORDS_FILE, SCORED, StoredResult, load_result, read_records, read_run
from segeval.results.watching import InputWatch, file_states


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


def load_parts(folders: Sequence[Path], result_types: Mapping[str, object] = SCORED) -> list[StoredResult]:
    """The results that the folders are or hold."""
    parts = [load_result(path, result_types) for folder in folders for path in _result_folders(folder)]
    _refuse_other_settings(parts)
    _refuse_other_code(parts)
    _refuse_shard_gaps([part for part in parts if "shard" in part.run])
    _refuse_outdated([part for part in parts if "shard" not in part.run])
    return parts


def joined_records(parts: Sequence[StoredResult]) -> list[CaseRecord]:
    owners: dict[str, Path] = {}
    for part in parts:
        if twice := [record.case for record in part.records if record.case in owners]:
            raise UsageError(
                part.path,
                f"it duplicates cases of {owners[twice[0]]}: {format_list(twice)}",
                "Give each case once. If these are shards of references that have changed, run them again",
            )
        owners.update(dict.fromkeys((record.case for record in part.records), part.path))
    return sorted((record for part in parts for record in part.records), key=lambda record: record.case)


def _result_folders(folder: Path) -> list[Path]:
    counts = shard_counts(folder)
    if len(counts) > 1:
        cause = f"it mixes runs split into {format_list(sorted(counts))} shards"
        raise UsageError(folder / "shards", cause, "Delete the shards of the older run")
    if counts:
        (count,) = counts
        paths = {index: shard_folder(folder, index, count) for index in range(1, count + 1)}
        if unfinished := [index for index, path in paths.items() if not (path / RUN_FILE).exists()]:
            raise _rerun(folder, "are missing or unfinished", unfinished, count)
        return list(paths.values())
    if not (folder / RECORDS_FILE).exists():
        return list(_scored_within(folder)) or [folder]
    run = read_run(folder)
    return _joined_again(folder, run) if run.get("joined_within") else [folder]


def _joined_again(folder: Path, run: dict[str, Any]) -> list[Path]:
    """The results within a folder may have been scored again, added or deleted since it joined them."""
    joined = [folder / name for name in run["joined_within"]]
    left_out = _left_out(folder, run)
    added = [path for path in _scored_within(folder) if path not in joined and path not in left_out]
    if not (gone := [path for path in joined if not path.exists()]):
        return joined + added
    own = read_records(folder)
    remaining = (record for path in joined for record in read_records(path).values())
    if added or any(own.get(record.case) != record for record in remaining):
        cause = f"it holds newer results than it joined, and these are gone: {format_list(gone)}"
        raise UsageError(folder, cause, "Score those again, or name each result folder that you want to join")
    return [folder]


def _left_out(folder: Path, run: dict[str, Any]) -> set[Path]:
    """The results that were within the folder when it was joined, and that the user did not ask for."""
    if "left_out_within" in run:
        return {folder / name for name in run["left_out_within"]}
    joined_ns = (folder / RUN_FILE).stat().st_mtime_ns  # early versions did not list them
    return {path for path in _scored_within(folder) if (path / RECORDS_FILE).stat().st_mtime_ns < joined_ns}


def join_facts(out: Path, parts: Sequence[StoredResult]) -> dict[str, list[str]]:
    """For the run.json of `out`: which of the results within it are joined, and which are not."""
    home, paths = out.resolve(), [part.path.resolve() for part in parts]
    if paths == [home]:
        return {key: parts[0].run[key] for key in ("joined_within", "left_out_within") if key in parts[0].run}
    if not all(home in path.parents for path in paths):
        return {}
    left_out = sorted(set(_scored_within(home)).difference(paths))
    return {
        "joined_within": [path.relative_to(home).as_posix() for path in paths],
        "left_out_within": [path.relative_to(home).as_posix() for path in left_out],
    }


def only_copies(out: Path) -> dict[str, CaseRecord]:
    """The records of `out`, without those that a result which it joined still holds."""
    records = read_records(out)
    with suppress(UsageError):
        for name in read_run(out).get("joined_within", ()):
            for case in read_records(out / name):
                records.pop(case, None)
    return records


def _is_scored(folder: Path) -> bool:
    """Whether `evaluate` wrote there. An unfinished run counts, so that it is refused and not passed over."""
    if not (folder / RUN_FILE).exists():
        return (folder / RECORDS_FILE).exists()
    return (folder / RECORDS_FILE).exists() and read_run(folder).get("command") == "evaluate"


def _scored_within(folder: Path) -> Iterator[Path]:
    for parent, children, _ in os.walk(folder):
        children.sort()
        if Path(parent) != folder and _is_scored(Path(parent)):
            children.clear()
            yield Path(parent)


def _refuse_other_settings(parts: Sequence[StoredResult]) -> None:
    def method(part: StoredResult) -> dict[str, object]:
        with_roi = any("roi" in record.inputs for record in part.records)
        return part.settings.stored() | ({"roi": with_roi} if part.records else {})

    ranked = Counter(repr(method(part)) for part in parts if part.records)
    usual = max(parts, key=lambda part: ranked[repr(method(part))])
    expected = method(usual)
    odd = [(part, [it for it, value in method(part).items() if expected.get(it) != value]) for part in parts]
    if odd := [(part, names) for part, names in odd if names]:
        first, names = odd[0]
        changes = [f"{name.replace('_', '-')} {method(first)[name]}, not {expected.get(name)}" for name in names]
        cause = f"its settings differ from those of {usual.path}: {format_list(changes)}"
        raise UsageError(
            first.path, cause, f"Rerun with the same settings: {format_list(part.path for part, _ in odd)}"
        )


def _refuse_other_code(parts: Sequence[StoredResult]) -> None:
    """With equal settings, the records' digests differ only if segeval did."""
    digests = [(part, record.method) for part in parts for record in part.records if record.method]
    if len({digest for _, digest in digests}) > 1:
        newest, wanted = max(digests, key=lambda it: _finished_ns(it[0]))
        older = dict.fromkeys(part.path for part, digest in digests if digest != wanted)
        raise UsageError(
            newest.path, "another version of segeval scored it than the others", f"Rerun {format_list(older)}"
        )


def _finished_ns(part: StoredResult) -> int:
    return (part.path / RUN_FILE).stat().st_mtime_ns


def _refuse_outdated(parts: Sequence[StoredResult]) -> None:
    """As when a new model's predictions replaced the old ones, and only some cases were scored again."""
    if len(parts) < 2:
        return
    uses = Counter(entry["path"] for part in parts for record in part.records for entry in record.inputs.values())
    last_ns = max(map(_finished_ns, parts))

    def was_replaced(entry: Input, scored_ns: int) -> bool:
        if uses[entry["path"]] > 1:  # a script may write every case to one temporary file
            return False
        source = entry.source
        if not any(scored_ns <= state.changed_ns <= last_ns for state in file_states(source)):
            return False
        return any(digest and entry.get(key, digest) != digest for key, digest in content_hashes(source).items())

    outdated = []
    for part in parts:
        entries, scored_ns = (entry for record in part.records for entry in record.inputs.values()), _finished_ns(part)
        if any(was_replaced(entry, scored_ns) for entry in entries):
            outdated.append(part.path)
    if outdated:
        cause = "its masks were replaced before the other results were scored"
        raise UsageError(outdated[0], cause, f"Rerun {format_list(outdated)}")


def _refuse_shard_gaps(shards: Sequence[StoredResult]) -> None:
    """Shards in one parent folder are of one run."""
    runs: dict[object, list[StoredResult]] = {}
    for part in shards:
        runs.setdefault(part.path.resolve().parent, []).append(part)
    present = {record.case for part in shards for record in part.records}
    outdated_runs = {run_id for part in shards for run_id in part.run["shard"].get("outdated_runs", ())}
    for parts in runs.values():
        newest = max(parts, key=_finished_ns)
        count, cases = newest.run["shard"]["count"], newest.run["shard"]["all_cases"]
        folder = newest.path.parent
        if outdated := [part.run["shard"]["index"] for part in parts if part.run["shard"]["all_cases"] != cases]:
            raise _rerun(folder, f"were run on another list of cases than {newest.path.name}", outdated, count)
        sizes = dict(zip(cases, newest.run["shard"]["input_bytes"], strict=True))
        stale = [
            part.run["shard"]["index"]
            for part in parts
            if part.run["shard"].get("run_id") in outdated_runs or _has_other_sizes(part, sizes)
        ]
        if stale:
            raise _rerun(folder, "scored different files, such as the predictions of two models", stale, count)
        if absent := [case for case in cases if case not in present]:
            given = {part.run["shard"]["index"] for part in parts}
            indices = [index for index in range(1, count + 1) if index not in given] or sorted(given)
            raise _rerun(folder, f"leave out {format_list(absent)}", indices, count)


def _has_other_sizes(part: StoredResult, sizes: dict[str, int]) -> bool:
    """The only check of shards that ran in separate folders, and so could not check each other."""
    own = dict(zip(part.run["shard"]["all_cases"], part.run["shard"]["input_bytes"], strict=True))
    return any(own[record.case] != sizes[record.case] for record in part.records)


def _rerun(folder: Path, problem: str, indices: Sequence[int], count: int) -> UsageError:
    shards = format_list((f"{index}/{count}" for index in indices), 100)
    return UsageError(folder, f"its shards {problem}", f"Rerun --shard {shards}")
