"""The methods of a comparison: their names, and the results of their runs."""

import glob
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from segeval.errors import UsageError, format_list
from segeval.options.schema import FilePath
from segeval.pipeline.command import Result
from segeval.results.joining import joined_records, load_parts
from segeval.results.records import RunDescription
from segeval.results.store import SCORING_COMMANDS, StoredResult
from segeval.stats.cohort import Cohort, reduce_records

TEST_SET = "test set"  # in the column group_by
INTERNAL, EXTERNAL = "internal", "external"  # the usual names of test sets


@dataclass(frozen=True)
class MethodRun:
    """One result of `evaluate`: one trained model on all cases."""

    name: str  # of its method
    number: int  # among its method's runs, from 1
    path: Path
    description: RunDescription
    cohort: Cohort

    @property
    def has_maps(self) -> bool:
        return self.cohort.settings.has_maps


@dataclass(frozen=True)
class Method:
    name: str
    runs: Sequence[MethodRun]


def all_runs(methods: Sequence[Method]) -> list[MethodRun]:
    return [run for method in methods for run in method.runs]


def load_methods(paths: Mapping[str, Sequence[Path]], in_memory: Mapping[str, Result]) -> list[Method]:
    return [
        Method(name, [_load_run(name, number, path, in_memory.get(str(path))) for number, path in enumerate(own, 1)])
        for name, own in paths.items()
    ]


def _load_run(name: str, number: int, path: Path, result: Result | None) -> MethodRun:
    if result is None:
        parts = load_parts([path])
    elif result.run is None or result.run.command not in SCORING_COMMANDS or result.run.shard or not result.records:
        raise UsageError(name, "this result holds no whole scored cohort", "Give a result of `evaluate` or `summarize`")
    else:
        parts = [StoredResult(path, result.run, list(result.records))]
    description = parts[0].run
    return MethodRun(name, number, path, description, reduce_records(joined_records(parts), description.settings))


def named_paths(results: Collection[FilePath]) -> dict[str, list[Path]]:
    """Each method's folders. Without NAME=, a method has its folder's name, or its path where folders share a name."""
    given: list[tuple[str | None, Path]] = []
    for result in [os.fspath(path) for path in results]:
        name, _, rest = result.partition("=")
        is_named = name and rest and not os.path.lexists(result)
        given += [(name if is_named else None, path) for path in _folders(rest if is_named else result)]
    short = [name or Path(os.path.abspath(path)).name for name, path in given]  # noqa: PTH100 - a link keeps its name
    uses = Counter(short)
    paths: dict[str, list[Path]] = {}
    for own, (chosen, path) in zip(short, given, strict=True):
        name = own if chosen or uses[own] == 1 else path.as_posix()
        if name in paths and not chosen:
            raise UsageError("RESULTS", f"two methods are called {name}", "Give each once, or name them: NAME=RESULT")
        paths.setdefault(name, []).append(path)
    _check_runs_differ(paths)
    return paths


def external_paths(texts: Sequence[str], names: Sequence[str]) -> dict[str, dict[str, list[Path]]]:
    """By test set, each method's folders."""
    by_set: dict[str, dict[str, list[Path]]] = {}
    for text in texts:
        key, _, rest = text.partition("=")
        test_set, _, name = (EXTERNAL, "", key) if key in names else key.partition("/")
        if not rest or name not in names or test_set in ("", INTERNAL):
            remedy = f"Write NAME=FOLDER or SET/NAME=FOLDER, where NAME is one of {format_list(names, 30)}"
            raise UsageError("--external", f"{text!r} is not valid", remedy)
        by_set.setdefault(test_set, {name: [] for name in names})[name] += _folders(rest)
    for test_set, paths in by_set.items():
        if absent := [name for name, own in paths.items() if not own]:
            cause = f"the test set {test_set!r} has no result of {format_list(absent)}"
            raise UsageError("--external", cause, "Give --external once for each method")
        _check_runs_differ(paths)
    return by_set


def _folders(text: str) -> list[Path]:
    """A folder, a pattern, or several of those with commas between them."""
    text = os.path.expanduser(text)  # noqa: PTH111
    if os.path.lexists(text):
        return [Path(text)]
    if "," in text:
        return [path for part in text.split(",") if part.strip() for path in _folders(part.strip())] or [Path(text)]
    if text == glob.escape(text):
        return [Path(text)]
    if matches := [path for path in sorted(map(Path, glob.glob(text))) if path.is_dir()]:  # noqa: PTH207
        return matches
    raise UsageError(text, "no folder matches this pattern", "Give the folders that `segeval evaluate` wrote with -o")


def _check_runs_differ(paths: Mapping[str, Sequence[Path]]) -> None:
    """A run that is counted twice hides the variation between runs. And base_* also matches base_large_1."""
    owners: dict[Path, str] = {}
    for name, own in paths.items():
        for path in own:
            other = owners.get(path.resolve())
            if other is not None and max(len(own), len(paths[other])) > 1:
                cause = f"it is given twice for {name}" if other == name else f"it is a run of {other} and of {name}"
                raise UsageError(path, cause, "Give each run once. Use a narrower pattern, or list the folders")
            owners[path.resolve()] = name
