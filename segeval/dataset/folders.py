"""What folders hold, without what is hidden, special or segeval's own."""

import json
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from segeval.errors import UsageError

RESULT_MARKER = ".segeval"  # a file in each folder that segeval writes
_ARRAY_FOLDERS = (".zarr", ".n5")  # each is one array, so it is listed as a file

Parts = tuple[str, ...]  # a path below the folder that the user gave


class Listing(NamedTuple):
    folder: Path
    files: list[str]  # also broken links, whose cases must fail and not vanish
    subfolders: list[str]
    hidden: frozenset[str]  # the paths, at any depth, of the files that segeval wrote

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.files]

    def hidden_below(self, subfolder: str) -> frozenset[str]:
        """A result folder may also hold the user's masks, so only segeval's own files are hidden."""
        folder = self.folder / subfolder
        with suppress(OSError):
            if written := read_marker(folder, {}):
                return self.hidden.union(str(folder / name) for name in written)
        return self.hidden


def read_marker(folder: Path, known: dict[str, set[str]]) -> dict[str, set[str]]:
    """Add to `known` each file that segeval wrote there, with the digests of what it wrote.

    The marker has a line of JSON for each event: "name" for a file that is about to be written,
    {"file": name, "sha256": digest} for its content, and ["name"] for a file that was removed.
    """
    with suppress(FileNotFoundError):
        for line in (folder / RESULT_MARKER).read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):  # cut short by a full disk
                entry = json.loads(line)
                if isinstance(entry, str):
                    known.setdefault(entry, set())
                elif isinstance(entry, dict):
                    known.setdefault(entry["file"], set()).add(entry["sha256"])
                else:
                    for name in entry:
                        known.pop(name, None)
    return {name: digests for name, digests in known.items() if isinstance(name, str)}


def list_folder(folder: Path, hidden: frozenset[str] = frozenset()) -> Listing:
    files, subfolders = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or (hidden and str(folder / entry.name) in hidden):
                    continue
                if not entry.is_symlink():
                    is_folder, is_file = entry.is_dir(), entry.is_file()
                else:
                    is_folder, is_file = os.path.isdir(entry), not is_special(Path(entry))  # noqa: PTH112
                if is_folder and not entry.name.lower().endswith(_ARRAY_FOLDERS):
                    subfolders.append(entry.name)
                elif is_file or is_folder:
                    files.append(entry.name)
    except OSError as error:
        raise UsageError(folder, f"it cannot be listed ({error.strerror})", "Check its permissions") from None
    return Listing(folder, sorted(files), sorted(subfolders), hidden)


def is_special(path: Path) -> bool:
    """A pipe, a socket or a device: reading it might never end."""
    return os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110


def walk(
    folder: Path,
    problems: list[UsageError],
    parts: Parts = (),
    hidden: frozenset[str] = frozenset(),
    above: frozenset[str] = frozenset(),
) -> Iterator[tuple[Parts, Listing]]:
    """The folder and all below it. Those that cannot be listed are added to `problems`.

    If `folder` itself is a result, its files are not hidden: the user has asked for them.
    """
    real = os.path.realpath(folder)
    if real in above:  # a loop of links
        return
    try:
        listing = list_folder(folder, hidden)
    except UsageError as error:
        problems.append(error)
        return
    yield parts, listing
    for name in listing.subfolders:
        yield from walk(folder / name, problems, (*parts, name), listing.hidden_below(name), above | {real})


Function = TypeVar("Function", bound=Callable[..., Any])

_findings: ContextVar[dict[Hashable, Any] | None] = ContextVar("findings", default=None)


@contextmanager
def one_search() -> Iterator[None]:
    """Within it, files are taken not to change. Nothing is kept beyond the outermost one."""
    findings = _findings.get()
    token = _findings.set({} if findings is None else findings)
    try:
        yield
    finally:
        _findings.reset(token)


def remembered(function: Function) -> Function:
    """Cached for the length of a search."""

    @wraps(function)
    def cached(*arguments: Hashable) -> Any:
        findings, key = _findings.get(), (function, arguments)
        assert findings is not None
        if key not in findings:
            findings[key] = function(*arguments)
        return findings[key]

    return cast(Function, cached)
