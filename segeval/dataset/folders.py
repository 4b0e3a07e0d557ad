"""What folders hold, without what is hidden, special or segeval's own."""

import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from segeval.errors import UsageError

RESULT_MARKER = ".segeval"  # a file in each folder that segeval writes

Parts = tuple[str, ...]  # a path below the folder that the user gave


class Listing(NamedTuple):
    folder: Path
    files: list[str]  # also broken links, whose cases must fail and not vanish
    subfolders: list[str]

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.files]


def list_folder(folder: Path) -> Listing:
    files, subfolders = [], []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if not entry.is_symlink():
                    is_folder, is_file = entry.is_dir(), entry.is_file()
                else:
                    is_folder, is_file = os.path.isdir(entry), not is_special(Path(entry))  # noqa: PTH112
                if is_folder and not os.path.exists(f"{entry.path}/{RESULT_MARKER}"):  # noqa: PTH110
                    subfolders.append(entry.name)
                elif is_file and not is_folder:
                    files.append(entry.name)
    except OSError as error:
        raise UsageError(folder, f"it cannot be listed ({error.strerror})", "Check its permissions") from None
    return Listing(folder, sorted(files), sorted(subfolders))


def is_special(path: Path) -> bool:
    """A pipe, a socket or a device: reading it might never end."""
    return os.path.exists(path) and not (path.is_file() or path.is_dir())  # noqa: PTH110


def walk(
    folder: Path, problems: list[UsageError], parts: Parts = (), above: frozenset[str] = frozenset()
) -> Iterator[tuple[Parts, Listing]]:
    """The folder and all below it. Those that cannot be listed are added to `problems`."""
    real = os.path.realpath(folder)
    if real in above:  # a loop of links
        return
    try:
        listing = list_folder(folder)
    except UsageError as error:
        problems.append(error)
        return
    yield parts, listing
    for name in listing.subfolders:
        yield from walk(folder / name, problems, (*parts, name), above | {real})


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
