"""Whether a stored record still holds: digests of the code, the settings and the input files."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

from segeval.dataset.cases import Case
from segeval.errors import InputError, as_unicode
from segeval.io.source import Source
from segeval.options.settings import Settings
from segeval.results.format_v1 import encode_settings
from segeval.results.records import CaseRecord, Input

PACKAGE = Path(__file__).parents[1]
# The code that only works on finished records. All other code counts as scoring code, so a new module is safe.
_NOT_SCORING = re.compile(
    r"(reports|stats|commands/(check|compare|report|summarize))/.*"
    r"|(api|cli|version|__init__|__main__|commands/metrics|commands/evaluate/cohort_\w+|commands/\w+/\w+_page)\.py"
)
# Those that decode or measure voxels, as their folders of metadata spell them.
_NUMERIC_LIBRARY = re.compile(
    r"(imagecodecs|nibabel|numpy|pillow|pydicom|pykdtree|scikit_image|scipy|shapely|simpleitk"
    r"|tifffile)-(.+)\.(dist|egg)-info"
)


def settings_hash(settings: Settings, extra: object = None) -> str:
    """What a record depends on besides its files. `extra` is anything more that a command adds, as JSON."""
    method = json.dumps([encode_settings(settings), extra, code_digest()], sort_keys=True)
    libraries = json.dumps(library_versions(), sort_keys=True)
    return f"{_text_digest(method)[:32]}-{_text_digest(libraries)[:16]}"


def without_libraries(digest: str) -> str:
    """The part of a `settings_hash` that joined results must share. Two sites seldom have the same NumPy."""
    return digest.partition("-")[0]


@cache
def code_digest(package: Path = PACKAGE) -> str:
    """Of the scoring code itself, since two installs from git can differ and share a version number."""
    digest = hashlib.sha256()
    for name in sorted(name.replace(os.sep, "/") for name in glob("**/*.py", root_dir=package, recursive=True)):  # noqa: PTH207
        if not _NOT_SCORING.fullmatch(name):
            digest.update((package / name).read_bytes().replace(b"\r", b""))  # git may change the line endings
    return digest.hexdigest()


def library_versions() -> dict[str, str]:
    """From the names of their folders of metadata: importing the libraries, or importlib.metadata, takes too long."""
    versions: dict[str, str] = {}
    for folder in reversed(sys.path):  # the first one wins
        with suppress(OSError):
            names = sorted(name.lower() for name in os.listdir(folder))  # noqa: PTH208
            versions |= {match[1]: match[2] for match in map(_NUMERIC_LIBRARY.fullmatch, names) if match}
    return versions


def describe_inputs(case: Case) -> dict[str, Input]:
    return {role: describe_input(source) for role, source in case.sources.items()}


def describe_input(source: Source) -> Input:
    """With the hashes of its contents, unless a file cannot be read."""
    try:
        sha256, ordered_sha256 = _mask_digests(source)
        series_sha256 = _digest_of_all(source.series) if source.series else None
    except OSError:
        return _as_input(source)
    return _as_input(source, sha256, ordered_sha256, series_sha256)


def same_contents(inputs: Mapping[str, Input], others: Mapping[str, Input]) -> bool:
    """Wherever the files lie, and whatever their times are."""
    return inputs.keys() == others.keys() and all(
        mask.sha256 and mask.hashes == others[role].hashes and mask.format == others[role].format
        for role, mask in inputs.items()
    )


def with_earlier_paths(inputs: Mapping[str, Input], replaced: CaseRecord | None) -> dict[str, Input]:
    """They show `summarize` that a new model's predictions have taken the place of another's."""
    found = dict(inputs)
    for role, earlier in replaced.inputs.items() if replaced else ():
        if role in found:
            paths = {*earlier.earlier_paths, earlier.path} - {found[role].path}
            found[role] = replace(found[role], earlier_paths=tuple(sorted(paths)))
    return found


def _as_input(source: Source, *hashes: Any) -> Input:
    files, series = (tuple(as_unicode(file.absolute()) for file in paths) for paths in (source.files, source.series))
    structures = tuple((name, _as_input(part)) for name, part in source.structures)
    path = files[0] if source.files[:1] == (source.path,) else as_unicode(source.path.absolute())
    return Input(path, source.format, files, series, structures, *hashes)


def _mask_digests(source: Source) -> tuple[str, str | None]:
    """Without and with the order of the files. Stored results hold the first, so its recipe must never change."""
    if source.structures:
        parts = [(name, *_mask_digests(part), _digest_of_all(part.series)) for name, part in source.structures]
        contents = sorted((name, content, series) for name, content, _, series in parts)
        orders = sorted((name, ordered) for name, _, ordered, _ in parts if ordered)
        return _text_digest(json.dumps(contents)), _text_digest(json.dumps(orders)) if orders else None
    digests = [file_digest(file) for file in source.files]
    if len(digests) == 1:
        return digests[0], None
    is_ordered = not source.format.startswith("dicom")  # a DICOM slice holds its own position, and has any name
    return _text_digest("".join(sorted(digests))), _text_digest("".join(digests)) if is_ordered else None


def _digest_of_all(files: Iterable[Path]) -> str:
    return _text_digest("".join(sorted(map(file_digest, files))))


def _text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()  # hashlib.file_digest clears a buffer that is far larger than most masks
    with path.open("rb", buffering=0) as file:
        while block := file.read(2**18):
            digest.update(block)
    return digest.hexdigest()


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
    """Notices files that change during a run. It reads a file again only if its size or times have changed.

    Make it before any file is hashed or read, from each case's sources by role. Its methods give a case's error.
    """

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

    def differs_from(self, case: str, inputs: Mapping[str, Input]) -> str | None:
        """For the end of the run. `inputs` describe the files as they were read, by role."""
        for role, source in self._sources[case].items():
            is_suspect = file_states(source) != self.states[case][role]
            if is_suspect and describe_input(source).hashes != inputs[role].hashes:
                return _changed(source)
        return None


def _changed(source: Source) -> str:
    remedy = "Wait until all masks are written, then run again"
    return from_here(str(InputError(source.path, "it was changed or removed during the run", remedy)))


def from_here(message: str) -> str:
    """With paths below the working folder made relative, so that it reads the same wherever the case ran."""
    return as_unicode(re.sub(rf"(?<!\S){re.escape(f'{Path.cwd()}{os.sep}')}", "", message))
