"""A folder of results: one writer at a time, whole files only, and no harm to other people's files."""

import errno
import json
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from segeval.errors import OutputError, UsageError
from segeval.pairing.folders import RESULT_MARKER

RUN_FILE = "run.json"
_SUCCESS_FILES = ("summary.csv", RUN_FILE)  # these say that a run ended, so they are the first to go
_OPEN_HERE: set[Path] = set()  # a process does not conflict with its own lock


class ResultFolder:
    """A context that locks the folder. Its marker file is the lock, and lists what segeval wrote there.

    `names` are the files that the run will write. They are refused now if they are someone else's.
    """

    def __init__(self, path: Path, names: Iterable[str] = ()) -> None:
        self.path, self._names = path, (*_SUCCESS_FILES, *names)
        self._real = Path(os.path.realpath(path))
        self._owned: set[str] = set()
        self.written: list[str] = []

    def __enter__(self) -> Self:
        busy = UsageError(self.path, "another segeval run is writing there", "Wait for it, or choose another -o")
        if self._real in _OPEN_HERE:
            raise busy
        self.refuse_foreign_files()
        with self._opening():
            self.path.mkdir(parents=True, exist_ok=True)
            self._marker = (self.path / RESULT_MARKER).open("ab", buffering=0)
        if not _lock(self._marker.fileno()):
            self._marker.close()
            raise busy
        _OPEN_HERE.add(self._real)
        return self

    def __exit__(self, *_: object) -> None:
        _OPEN_HERE.discard(self._real)
        self._marker.close()

    def refuse_foreign_files(self) -> None:
        with self._opening():
            self._owned = self._read_owned()
        for name in self._names:
            self._refuse_foreign(name, UsageError)

    @contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"it cannot be written ({error.strerror})"
            raise UsageError(self.path, cause, "Give -o a folder that you may write to") from None

    @property
    def owned(self) -> frozenset[str]:
        """The names of the files that segeval has written here."""
        return frozenset(self._owned)

    def clear(self, keep: Iterable[str] = ()) -> None:
        """Remove what earlier runs wrote, so that nothing stale can pass for this run's."""
        stale = self._owned.difference(keep)
        names = [name for name in _SUCCESS_FILES if name in stale] + sorted(stale.difference(_SUCCESS_FILES))
        with self.writing(""):
            for name in names:
                for path in (self.path / name, _partial(self.path / name)):
                    path.unlink(missing_ok=True)
            for parent in sorted({it for name in names for it in Path(name).parents[:-1]}, reverse=True):
                with suppress(OSError):  # someone else's files are in it
                    (self.path / parent).rmdir()
            # A file that someone later puts under one of these names is theirs.
            self._marker.write(b"".join(json.dumps([name]).encode() + b"\n" for name in names))
        self._owned -= stale

    def claim(self, name: str) -> Path:
        """The path of a file that is about to be written."""
        if name not in self._owned:
            self._refuse_foreign(name, OutputError)
            with self.writing(name):
                self._marker.write(b"\n" + json.dumps(name).encode() + b"\n")
            self._owned.add(name)
        return self.path / name

    def write(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all."""
        path = self.claim(name)
        partial = _partial(path)
        with self.writing(name):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with partial.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(path)
            except BaseException:
                with suppress(OSError):
                    partial.unlink()
                raise
        self.written.append(name)

    @contextmanager
    def writing(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Free some space or mend the permissions, and run again: evaluate keeps its finished cases"
            raise OutputError(self.path / name, f"it cannot be written ({error.strerror})", remedy) from None

    def _refuse_foreign(self, name: str, error: type[UsageError | OutputError]) -> None:
        if name not in self._owned and os.path.lexists(self.path / name):
            raise error(self.path / name, "segeval did not write this file", "Move it, or choose another -o")

    def _read_owned(self) -> set[str]:
        """The marker has a line for each name written, and one in brackets for each removed."""
        owned: set[str] = set()
        # A copy of the folder may have lost the hidden marker.
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            run = json.loads((self.path / RUN_FILE).read_bytes())
            owned.update(run["files"] if "segeval" in run["versions"] else ())
        with suppress(FileNotFoundError):
            for line in (self.path / RESULT_MARKER).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # cut short by a full disk
                    entry = json.loads(line)
                    owned.add(entry) if isinstance(entry, str) else owned.difference_update(entry)
        return {name for name in owned if isinstance(name, str) and is_plain_name(name)}


def refuse_other_command(out: Path, commands: Collection[str]) -> None:
    """A run removes what segeval wrote before, and another command's files may be masks, or rules that were edited."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (earlier := json.loads((out / RUN_FILE).read_bytes())["command"]) not in commands:
            raise UsageError(out, f"it holds a result of `segeval {earlier}`", "Give -o a folder of its own")


def refuse_other_cohort(folder: ResultFolder, stored: Sequence[str], cases: Sequence[str]) -> None:
    if stored and cases and set(stored).isdisjoint(cases):
        cause = f"it holds the results of other cases, such as {stored[0]}"
        raise UsageError(folder.path, cause, "Choose another -o, or pass --overwrite to replace them")


def refuse_input_folder(out: Path, given: Collection[Path], found: Iterable[Path] = ()) -> None:
    """`out` may be neither a path that the user gave nor the folder of a mask that was found through one."""
    holders = {path.parent for path in found if path not in given}
    if os.path.realpath(out) in map(os.path.realpath, (*given, *holders)):
        raise UsageError(out, "it is an input folder", "Give -o a folder of its own")


def is_plain_name(name: str) -> bool:
    """Whether a relative name stays inside its folder."""
    return bool(Path(name).parts) and not Path(name).anchor and ".." not in Path(name).parts and "\0" not in name


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name[-200:]}.partial")


def _lock(descriptor: int) -> bool:
    """The system drops the lock when the process ends, however it ends, and workers do not inherit it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, 2**30, os.SEEK_SET)
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno not in (errno.EACCES, errno.EAGAIN)  # any other: this file system has no locks
    return True
