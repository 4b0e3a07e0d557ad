"""Shards and single-case results, checked and joined. Every case must be there exactly once."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from segeval.errors import UsageError, listing
from segeval.readers.source import Source
from segeval.run.fingerprint import content_hashes
from segeval.run.folder import RUN_FILE
from segeval.run.record import CaseRecord
from segeval.run.shards import shard_counts, shard_folder
from segeval.run.store import RECORDS_FILE, StoredResult, load_result, read_records, read_run
from segeval.run.watching import file_states


def load_parts(folders: Sequence[Path]) -> list[StoredResult]:
    """The results that the folders are or hold."""
    parts = [load_result(path) for folder in folders for path in _result_folders(folder)]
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
                f"it duplicates cases of {owners[twice[0]]}: {listing(twice)}",
                "Give each case once. If these are shards of references that have changed, run them again",
            )
        owners.update(dict.fromkeys((record.case for record in part.records), part.path))
    return sorted((record for part in parts for record in part.records), key=lambda record: record.case)


def _result_folders(folder: Path) -> list[Path]:
    counts = shard_counts(folder)
    if len(counts) > 1:
        cause = f"it mixes runs split into {listing(sorted(counts))} shards"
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
        cause = f"it holds newer results than it joined, and these are gone: {listing(gone)}"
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
        cause = f"its settings differ from those of {usual.path}: {listing(changes)}"
        raise UsageError(first.path, cause, f"Rerun with the same settings: {listing(part.path for part, _ in odd)}")


def _refuse_other_code(parts: Sequence[StoredResult]) -> None:
    """With equal settings, the records' digests differ only if segeval did."""
    digests = [(part, record.method) for part in parts for record in part.records if record.method]
    if len({digest for _, digest in digests}) > 1:
        newest, wanted = max(digests, key=lambda it: _finished_ns(it[0]))
        older = dict.fromkeys(part.path for part, digest in digests if digest != wanted)
        raise UsageError(newest.path, "another version of segeval scored it than the others", f"Rerun {listing(older)}")


def _finished_ns(part: StoredResult) -> int:
    return (part.path / RUN_FILE).stat().st_mtime_ns


def _refuse_outdated(parts: Sequence[StoredResult]) -> None:
    """As when a new model's predictions replaced the old ones, and only some cases were scored again."""
    if len(parts) < 2:
        return
    uses = Counter(entry["path"] for part in parts for record in part.records for entry in record.inputs.values())
    last_ns = max(map(_finished_ns, parts))

    def was_replaced(entry: dict[str, Any], scored_ns: int) -> bool:
        if uses[entry["path"]] > 1:  # a script may write every case to one temporary file
            return False
        source = Source.from_json(entry)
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
        raise UsageError(outdated[0], cause, f"Rerun {listing(outdated)}")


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
            raise _rerun(folder, f"leave out {listing(absent)}", indices, count)


def _has_other_sizes(part: StoredResult, sizes: dict[str, int]) -> bool:
    """The only check of shards that ran in separate folders, and so could not check each other."""
    own = dict(zip(part.run["shard"]["all_cases"], part.run["shard"]["input_bytes"], strict=True))
    return any(own[record.case] != sizes[record.case] for record in part.records)


def _rerun(folder: Path, problem: str, indices: Sequence[int], count: int) -> UsageError:
    shards = listing((f"{index}/{count}" for index in indices), 100)
    return UsageError(folder, f"its shards {problem}", f"Rerun --shard {shards}")
