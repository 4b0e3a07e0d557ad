"""Shards and single-case results: split, checked and joined. Every case must be there exactly once."""

import hashlib
import os
import re
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from segeval.dataset.cases import PRED, Case
from segeval.errors import UsageError, format_list
from segeval.results.fingerprint import (
    InputWatch,
    describe_input,
    describe_inputs,
    file_digest,
    file_states,
    same_contents,
    without_libraries,
)
from segeval.results.folder import RECORDS_FILE, RUN_FILE
from segeval.results.format_v1 import encode_settings
from segeval.results.records import CaseRecord, Input, RunDescription, Shard
from segeval.results.store import SCORED, StoredResult, load_result, read_records, read_run


def shard_folder(out: Path, index: int, count: int) -> Path:
    return out / "shards" / f"{index}-of-{count}"


def shard_counts(out: Path) -> set[int]:
    """Each N for which the folder holds shards."""
    matches = (re.fullmatch(r"[0-9]+-of-([0-9]+)", path.name) for path in (out / "shards").glob("*"))
    return {int(match[1]) for match in matches if match}


def check_same_split(out: Path, count: int | None) -> None:
    if others := shard_counts(out) - {count}:
        raise UsageError(
            out / "shards",
            f"it holds a run that was split into {min(others)} shards",
            f"Use --shard I/{min(others)}, delete that folder, or choose another -o",
        )


def shard_facts(out: Path, cases: Sequence[Case], index: int, count: int, watch: InputWatch) -> Shard:
    """Call it last, so that of any two shards the later one checks the earlier one."""
    stamps = {case.name: _stamp(case, watch) for case in cases}
    others = (shard_folder(out, other, count) for other in range(1, count + 1) if other != index)
    by_name = {case.name: case for case in cases}
    return Shard(
        index=index,
        count=count,
        case_bytes={case.name: case.size_bytes for case in cases},
        run_id=secrets.token_hex(8),
        stamps={case.name: stamps[case.name] for case in cases_of_shard(cases, index, count)},
        outdated_runs=[run_id for other in others if (run_id := _outdated_run(other, by_name, stamps))],
    )


def _stamp(case: Case, watch: InputWatch) -> str:
    paths = [source.path.absolute() for source in case.sources.values()]
    return hashlib.sha256(ascii((paths, watch.states[case.name])).encode()).hexdigest()[:16]


def _outdated_run(folder: Path, cases: dict[str, Case], stamps: dict[str, str]) -> str | None:
    """The ID of a finished shard that scored other contents than this run was given.

    Only files with another path, size or time are read, and only up to the first that differs.
    """
    with suppress(UsageError, KeyError):  # it is unfinished, or from another version: `summarize` refuses both
        if (shard := read_run(folder).shard) is None:
            return None
        suspects = [cases[name] for name, stamp in shard.stamps.items() if name in cases and stamp != stamps[name]]
        records = read_records(folder) if suspects else {}
        if not all(same_contents(describe_inputs(case), records[case.name].inputs) for case in suspects):
            return shard.run_id
    return None


def cases_of_shard(cases: Sequence[Case], index: int, count: int) -> list[Case]:
    """Dealt back and forth from the largest reference down, so that counts and sizes even out.

    Only references decide, so a new prediction moves no case to another shard. They are each case's first role.
    """

    def reference_bytes(case: Case) -> int:
        role, source = next(iter(case.sources.items()))
        return 0 if role == PRED else source.size_bytes  # a control has no reference

    by_size = sorted(cases, key=lambda case: (-reference_bytes(case), case.name))
    return [case for rank, case in enumerate(by_size) if rank % (2 * count) in (index - 1, 2 * count - index)]


def load_parts(folders: Sequence[Path], result_types: Mapping[str, object] = SCORED) -> list[StoredResult]:
    """The results that the folders are or hold, if they may be joined. See `load_result` for `result_types`."""
    parts = [load_result(path, result_types) for folder in folders for path in _result_folders(folder)]
    _check_same_settings(parts)
    _check_same_code(parts)
    _check_shards([(part, part.run.shard) for part in parts if part.run.shard])
    whole = [part for part in parts if not part.run.shard]
    _check_not_outdated(whole)
    _check_not_superseded(whole)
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
        return _scored_within(folder) or [folder]
    run = read_run(folder)
    return _joined_again(folder, run) if run.joined_within else [folder]


def _joined_again(folder: Path, run: RunDescription) -> list[Path]:
    """The results within a folder may have been scored again, added or deleted since it joined them."""
    joined = [folder / name for name in run.joined_within or ()]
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


def _left_out(folder: Path, run: RunDescription) -> set[Path]:
    """The results that were within the folder when it was joined, and that the user did not ask for."""
    if run.left_out_within is not None:
        return {folder / name for name in run.left_out_within}
    joined_ns = (folder / RUN_FILE).stat().st_mtime_ns  # early versions did not list them
    return {path for path in _scored_within(folder) if (path / RECORDS_FILE).stat().st_mtime_ns < joined_ns}


def join_facts(out: Path, parts: Sequence[StoredResult]) -> dict[str, list[str]]:
    """Fields of the `RunDescription` of `out`: which of the results within it are joined, and which are not."""
    home, paths = out.resolve(), [part.path.resolve() for part in parts]
    if paths == [home]:
        earlier = {"joined_within": parts[0].run.joined_within, "left_out_within": parts[0].run.left_out_within}
        return {name: folders for name, folders in earlier.items() if folders is not None}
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
        for name in read_run(out).joined_within or ():
            for case in read_records(out / name):
                records.pop(case, None)
    return records


def _scored_within(folder: Path) -> list[Path]:
    """The results of `evaluate` or, if there are none, those of the other commands that store records.

    An unfinished run counts, so that it is refused and not ignored.
    """
    found: dict[Path, str | None] = {}  # each one's command
    for parent, children, files in os.walk(folder):
        children.sort()
        if Path(parent) != folder and RECORDS_FILE in files:
            run = read_run(Path(parent)) if RUN_FILE in files else None
            if run is None or not (run.command == "summarize" or run.scored_with):
                children.clear()
                found[Path(parent)] = run.command if run else None
    has_evaluations = "evaluate" in found.values()
    return [path for path, command in found.items() if command in ("evaluate", None) or not has_evaluations]


def _check_same_settings(parts: Sequence[StoredResult]) -> None:
    def settings(part: StoredResult) -> dict[str, object]:
        return encode_settings(part.run.settings) | ({"roi": part.run.with_roi} if part.records else {})

    uses = Counter(repr(settings(part)) for part in parts if part.records)
    usual = max(parts, key=lambda part: uses[repr(settings(part))])
    expected = settings(usual)
    changes: dict[Path, list[str]] = defaultdict(list)
    for part in parts:
        for name, value in settings(part).items():
            if value != expected.get(name):
                changes[part.path].append(f"{name.replace('_', '-')} {value}, not {expected.get(name)}")
    if changes:
        first = next(iter(changes))
        cause = f"its settings differ from those of {usual.path}: {format_list(changes[first])}"
        raise UsageError(first, cause, f"Rerun with the same settings: {format_list(changes)}")


def _check_same_code(parts: Sequence[StoredResult]) -> None:
    """With equal settings, the records' hashes differ only if the scoring code or a command's own options did."""
    hashes = [
        (part, {without_libraries(record.settings_hash) for record in part.records} - {""})
        for part in sorted(parts, key=_finished_ns)
    ]
    hashes = [(part, own) for part, own in hashes if own]
    if older := sorted(part.path for part, own in hashes if own != hashes[-1][1]):
        newest = hashes[-1][0]
        cause = "it was scored with another version of segeval than the others"
        if newest.run.command not in SCORED:
            cause += ", or with other options"
        raise UsageError(newest.path, cause, f"Rerun {format_list(older)}")


def _finished_ns(part: StoredResult) -> int:
    return (part.path / RUN_FILE).stat().st_mtime_ns


def _inputs(part: StoredResult) -> Iterator[Input]:
    return (mask for record in part.records for mask in record.inputs.values())


def _check_not_outdated(parts: Sequence[StoredResult]) -> None:
    """As when a new model's predictions replaced the old ones, and only some cases were scored again."""
    if len(parts) < 2:
        return
    uses = Counter(mask.path for part in parts for mask in _inputs(part))
    last_ns = max(map(_finished_ns, parts))

    def was_replaced(mask: Input, scored_ns: int) -> bool:
        if uses[mask.path] > 1:  # a script may write every case to one temporary file
            return False
        if not any(scored_ns <= state.changed_ns <= last_ns for state in file_states(mask.source)):
            return False
        hashes = zip(describe_input(mask.source).hashes, mask.hashes, strict=True)
        return any(now and before and now != before for now, before in hashes)

    outdated = []
    for part in parts:
        scored_ns = _finished_ns(part)
        if any(was_replaced(mask, scored_ns) for mask in _inputs(part)):
            outdated.append(part.path)
    if outdated:
        cause = "its masks were replaced before the other results were scored"
        raise UsageError(outdated[0], cause, f"Rerun {format_list(outdated)}")


def _check_not_superseded(parts: Sequence[StoredResult]) -> None:
    """As when most cases were scored again from a new model's folder, and the job of one case died.

    Predictions may come from several folders, as those of folds do. So the evidence is a later result in which the
    new folder took the place of the old one, and another mask for this case in the new folder.
    """
    moves: dict[tuple[tuple[str, ...], tuple[str, ...]], int] = {}  # the latest time of each, from old to new
    for part in sorted(parts, key=_finished_ns):
        for record in part.records:
            for mask in record.inputs.values():
                for earlier in mask.earlier_paths:
                    old, new = _around(record.case, earlier), _around(record.case, mask.path)
                    if len(old) > 1 and len(new) > 1:
                        moves[old, new] = _finished_ns(part)

    def successors(part: StoredResult) -> Iterator[str]:
        for record, ((old, new), moved_ns) in product(part.records, moves.items()):
            for mask in record.inputs.values():
                if mask.path == record.case.join(old) and _finished_ns(part) < moved_ns:
                    successor = record.case.join(new)
                    if _holds_another_mask(Path(successor), mask):
                        yield successor

    if outdated := {part.path: successor for part in parts if (successor := next(successors(part), None))}:
        first, successor = next(iter(outdated.items()))
        cause = f"it did not score {successor}, but other cases were later scored again with the masks from there"
        raise UsageError(first, cause, f"Rerun {format_list(outdated)}, so that no two models are mixed")


def _around(case: str, path: str) -> tuple[str, ...]:
    """The parts of a path before and after the case's name."""
    return tuple(re.split(rf"(?<![^\W_]){re.escape(case)}(?![^\W_])", path))


def _holds_another_mask(path: Path, scored: Input) -> bool:
    with suppress(OSError):
        if scored.files == (scored.path,):
            return file_digest(path) != scored.sha256
        return path.exists() and not path.samefile(scored.path)  # if the scored one is gone, it was only moved
    return False


def _check_shards(shards: Sequence[tuple[StoredResult, Shard]]) -> None:
    """Shards in one parent folder are of one run. They must have seen the same files, and leave no gap."""
    runs: dict[Path, list[tuple[StoredResult, Shard]]] = defaultdict(list)
    for part, shard in shards:
        runs[part.path.resolve().parent].append((part, shard))
    present = {record.case for part, _ in shards for record in part.records}
    outdated_runs = {run_id for _, shard in shards for run_id in shard.outdated_runs}
    for members in runs.values():
        newest_part, newest = max(members, key=lambda member: _finished_ns(member[0]))
        folder, count, case_bytes = newest_part.path.parent, newest.count, newest.case_bytes
        if others := [shard.index for _, shard in members if list(shard.case_bytes) != list(case_bytes)]:
            raise _rerun(folder, f"were run on another list of cases than {newest_part.path.name}", others, count)
        # Sizes are the only check of shards that ran in separate folders, and so could not check each other.
        outdated = [
            shard.index
            for part, shard in members
            if shard.run_id in outdated_runs
            or any(shard.case_bytes[record.case] != case_bytes[record.case] for record in part.records)
        ]
        if outdated:
            raise _rerun(folder, "scored different files, such as the predictions of two models", outdated, count)
        if absent := [case for case in case_bytes if case not in present]:
            given = {shard.index for _, shard in members}
            indices = [index for index in range(1, count + 1) if index not in given] or sorted(given)
            raise _rerun(folder, f"leave out {format_list(absent)}", indices, count)


def _rerun(folder: Path, problem: str, indices: Sequence[int], count: int) -> UsageError:
    shards = format_list((f"{index}/{count}" for index in indices), 100)
    return UsageError(folder, f"its shards {problem}", f"Rerun --shard {shards}")
