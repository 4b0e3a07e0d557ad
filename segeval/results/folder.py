"""A folder of results: one writer at a time, whole files only, and no harm to other people's work.

segeval deletes or replaces only what it wrote, and what is still as it wrote it. The folder's marker lists that.
"""

import errno
import hashlib
import json
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from segeval.dataset.folders import RESULT_MARKER, read_marker, walk
from segeval.dataset.patterns import fixed_beginning, is_pattern
from segeval.errors import OutputError, UsageError, format_list, pluralize
from segeval.io.formats import is_dicom, split_extension
from segeval.results import format_v1
from segeval.results.fingerprint import file_digest
from segeval.results.records import Input

RUN_FILE = "run.json"
RECORDS_FILE = "records.jsonl"
REPORT_FILE = "report.html"
PAPER_FOLDER = "paper/"
BOOKKEEPING = (RUN_FILE, RECORDS_FILE)  # not for people to edit: a rerun must be able to repair them
_WRITING_TIME_S = 1.0  # between a file's line in the marker and its last byte


def read_owned(folder: Path) -> dict[str, set[str]]:
    """Each file's name, with the digests of what was written to it. Early versions stored no digests."""
    owned: dict[str, set[str]] = {}
    # A copy of the folder may have lost the hidden marker.
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        files = format_v1.decode_files(json.loads((folder / RUN_FILE).read_bytes()))
        owned = {name: {digest} if digest else set() for name, digest in files.items()}
    return {name: digests for name, digests in read_marker(folder, owned).items() if is_plain_name(name)}


def marker_line(entry: object) -> bytes:
    return b"\n" + json.dumps(entry).encode() + b"\n"  # the line before may have been cut short


def is_edited(folder: Path, name: str, digests: set[str]) -> bool:
    if name in BOOKKEEPING:
        return False
    try:
        return file_digest(folder / name) not in digests if digests else _is_newer_than_its_run(folder, name)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:  # it cannot be read, or is now a folder
        return True


def _is_newer_than_its_run(folder: Path, name: str) -> bool:
    """For a file without a digest, times are the only evidence."""
    last_written = [RESULT_MARKER, RUN_FILE]
    if name == REPORT_FILE or name.startswith(PAPER_FOLDER):  # a second report left no line in the marker
        last_written.append(REPORT_FILE)
    times_s = [path.stat().st_mtime for last in last_written if (path := folder / last).exists()]
    return (folder / name).stat().st_mtime > max(times_s, default=0) + _WRITING_TIME_S


def is_plain_name(name: str) -> bool:
    """Whether a relative name stays inside its folder."""
    return bool(Path(name).parts) and not Path(name).anchor and ".." not in Path(name).parts and "\0" not in name


_SUCCESS_FILES = ("summary.csv", RUN_FILE)  # these say that a run ended, so they are the first to go
_OPEN_HERE: set[Path] = set()  # a process does not conflict with its own lock


class ResultFolder:
    """A context that locks the folder. Its marker file is the lock, and lists what segeval wrote there.

    `names` are the files that the run will write. They are refused now if they are someone else's.
    """

    def __init__(self, path: Path, names: Iterable[str] = ()) -> None:
        self.path, self._names = path, (*_SUCCESS_FILES, *names)
        self._real = Path(os.path.realpath(path))
        self._owned: dict[str, set[str]] = {}
        self.written: dict[str, str] = {}  # the sha256 of each file that this run wrote

    def __enter__(self) -> Self:
        busy = UsageError(self.path, "another segeval run is writing there", "Wait for it, or choose another -o")
        if self._real in _OPEN_HERE:
            raise busy
        self.check_no_foreign_files()
        with self._opening():
            self.path.mkdir(parents=True, exist_ok=True)
            self._marker = (self.path / RESULT_MARKER).open("ab", buffering=0)
        if not _lock(self._marker.fileno()):
            self._marker.close()
            raise busy
        try:
            self._add_missing_digests()
        except BaseException:
            self._marker.close()
            raise
        _OPEN_HERE.add(self._real)
        return self

    def __exit__(self, *_: object) -> None:
        _OPEN_HERE.discard(self._real)
        self._marker.close()

    def check_no_foreign_files(self) -> None:
        with self._opening():
            self._owned = read_owned(self.path)
        for name in self._names:
            self._check_owned(name, UsageError)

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

    def check_no_edited_files(self) -> None:
        """Refuse if `clear` would remove a file that someone has changed."""
        self._check_unedited(self.owned, UsageError)

    def clear(self, keep: Iterable[str] = (), first: Iterable[str] = ()) -> None:
        """Remove what earlier runs wrote, so that nothing stale can pass for this run's. `first` mark a success."""
        stale = self.owned.difference(keep)
        self._check_unedited(stale, UsageError)
        names = [name for name in dict.fromkeys((*first, *_SUCCESS_FILES, *sorted(stale))) if name in stale]
        with self.writing(""):
            for name in names:
                for path in (self.path / name, _partial(self.path / name)):
                    path.unlink(missing_ok=True)
            for parent in sorted({parent for name in names for parent in Path(name).parents[:-1]}, reverse=True):
                with suppress(OSError):  # someone else's files are in it
                    (self.path / parent).rmdir()
            # A file that someone later puts under one of these names is theirs.
            self._marker.write(marker_line(names))
        for name in names:
            del self._owned[name]

    def claim(self, name: str) -> Path:
        """The path of a file that is about to be written."""
        self.check_not_removed()
        if name in self._owned:
            self._check_unedited([name], OutputError)
        else:
            self._check_owned(name, OutputError)
            with self.writing(name):
                self._marker.write(marker_line(name))
            self._owned[name] = set()
        return self.path / name

    def write(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all."""
        path, digest = self.claim(name), hashlib.sha256(content).hexdigest()
        self._add_digest(name, digest)  # first, so that a kill leaves no file that seems edited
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
        self.written[name] = digest

    def check_not_removed(self, names: Iterable[str] = ()) -> None:
        """Stop if the folder, or one of these files, has gone. Writing on would leave half a result."""
        try:
            # It runs for each case, and joining Paths takes longer than the look-ups.
            marker, *_ = [os.stat(f"{self.path}/{name}") for name in (RESULT_MARKER, *names)]  # noqa: PTH116
            is_intact = os.path.samestat(os.fstat(self._marker.fileno()), marker)
        except OSError:
            is_intact = False
        if not is_intact:
            raise OutputError(self.path, "it was deleted, emptied or moved during the run", "Run the command again")

    @contextmanager
    def writing(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            remedy = "Free some space or fix the permissions, and run again"
            raise OutputError(self.path / name, f"it cannot be written ({error.strerror})", remedy) from None

    def _check_owned(self, name: str, error: type[UsageError | OutputError]) -> None:
        if name not in self._owned and os.path.lexists(self.path / name):
            raise error(self.path / name, "segeval did not write this file", "Move it, or choose another -o")

    def _check_unedited(self, names: Iterable[str], error: type[UsageError | OutputError]) -> None:
        if edited := [name for name in sorted(names) if is_edited(self.path, name, self._owned[name])]:
            cause = f"it holds {pluralize(len(edited), 'file')} edited after segeval wrote there: {format_list(edited)}"
            raise error(self.path, cause, "segeval never replaces edited files. Move them, or choose another -o")

    def _add_digest(self, name: str, digest: str) -> None:
        with self.writing(name):
            self._marker.write(marker_line({"file": name, "sha256": digest}))
        self._owned[name].add(digest)

    def _add_missing_digests(self) -> None:
        """For the files of early versions. They are judged by the marker's time, which this run will change."""
        names = [name for name, digests in self._owned.items() if not digests and name not in BOOKKEEPING]
        with self._opening():
            digests = {
                name: "edited" if is_edited(self.path, name, set()) else file_digest(self.path / name)
                for name in names
                if (self.path / name).exists()
            }
        for name, digest in digests.items():
            self._add_digest(name, digest)


def check_same_command(out: Path, commands: Collection[str]) -> None:
    """A run removes what segeval wrote before, and another command's files may be masks, or rules that were edited."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (earlier := format_v1.decode_command(json.loads((out / RUN_FILE).read_bytes()))) not in commands:
            raise UsageError(out, f"it holds a result of `segeval {earlier}`", "Give -o a folder of its own")


def check_no_case_lost(out: Path, stored: Mapping[str, Mapping[str, Input]], cases: Collection[str]) -> None:
    """A rerun drops a stored case only if its mask has left the cohort. `stored` has each case's inputs by role."""

    def is_on_disk(case: str) -> bool:
        first_input = next(iter(stored[case].values()), None)
        return first_input is not None and os.path.lexists(first_input.path)

    dropped = sorted(stored.keys() - set(cases))
    if dropped and any(is_on_disk(case) for case in cases if case in stored):  # else all paths may be out of date
        dropped = [case for case in dropped if is_on_disk(case)]
    if dropped and cases:
        others = pluralize(len(dropped), "other case")
        cause = f"it holds the results of {others}, which would be lost: {format_list(dropped)}"
        raise UsageError(
            out, cause, "Give all the cases, or choose another -o. To delete those results, pass --overwrite"
        )


def check_not_input_folder(out: Path, given: Collection[Path], found: Iterable[Path] = ()) -> None:
    """`out` may be neither a path that the user gave, nor hold masks that a search of such a path finds."""
    real = Path(os.path.realpath(out))
    holders = {Path(os.path.realpath(folder)) for folder in {path.parent for path in found if path not in given}}
    if real in holders or str(real) in map(os.path.realpath, given):
        raise UsageError(out, "it is an input folder", "Give -o a folder of its own")
    for path in given:
        root = fixed_beginning(path) if is_pattern(path) else path
        is_inside = Path(os.path.realpath(root)) in real.parents or root.absolute() in out.absolute().parents
        if is_inside and (any(real in folder.parents for folder in holders) or (root == path and _holds_masks(out))):
            raise UsageError(out, f"it is an input folder, as it holds masks of {path}", "Give -o a folder of its own")


def _holds_masks(folder: Path) -> bool:
    """Other than those that segeval wrote."""
    if not folder.is_dir():
        return False
    owned: set[Path] = set()
    with suppress(OSError):
        owned = {folder / name for name in read_owned(folder)}
    files = (file for _, found in walk(folder, []) for file in found.paths if file not in owned)
    return any(split_extension(file.name)[1] or is_dicom(file) for file in files)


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
