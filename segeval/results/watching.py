"""Noticing input files that change during a run. A file is read again only if its size or times have changed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from segeval.errors import InputError
from segeval.io.source import Source
from segeval.pipeline.workers import from_here
from segeval.results.fingerprint import content_hashes


class FileState(NamedTuple):
    size_bytes: int = -1
    modified_ns: int = 0
    changed_ns: int = 0  # unlike the time of modification, no program can set it back
    inode: int = 0


def file_states(source: Source) -> list[FileState]:
    """Equal states mean equal contents. Other states do not prove other contents."""
    series = (file for _, part in source.structures for file in part.series)
    return [_state(file) for file in (*source.files, *source.series, *series)]


def _state(file: Path) -> FileState:
    try:
        stat = file.stat()
    except OSError:
        return FileState()
    return FileState(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)


class InputWatch:
    """Made before any file is hashed or read, from each case's sources by role. Its methods give a case's error."""

    def __init__(self, cases: Mapping[str, Mapping[str, Source]]) -> None:
        self._sources = cases
        self.states = {case: {role: file_states(source) for role, source in cases[case].items()} for case in cases}

    def written_since_start(self, case: str) -> str | None:
        """For a case that has just been read. If a file was written before that, nobody knows what it first held."""
        for role, source in self._sources[case].items():
            for now, before in zip(file_states(source), self.states[case][role], strict=True):
                if (now.size_bytes, now.modified_ns) != (before.size_bytes, before.modified_ns):
                    return _changed(source)
        return None

    def differs_from(self, case: str, hashes: Mapping[str, Mapping[str, Any]]) -> str | None:
        """For the end of the run. `hashes` are those of the files as they were read, by role."""
        for role, source in self._sources[case].items():
            is_suspect = file_states(source) != self.states[case][role]
            if is_suspect and not content_hashes(source).items() <= dict(hashes[role].items()).items():
                return _changed(source)
        return None


def _changed(source: Source) -> str:
    remedy = "Wait until all masks are written, then run again"
    return from_here(str(InputError(source.path, "it was changed or removed during the run", remedy)))
