"""The records of a result folder, a line of JSON for each case, and run.json beside them."""

import hashlib
import json
import os
import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import orjson

from segeval.errors import UsageError, format_list
from segeval.options.settings import Settings
from segeval.results.folder import RECORDS_FILE as RECORDS_FILE
from segeval.results.folder import RUN_FILE, ResultFolder
from segeval.results.records import CaseRecord
from segeval.version import __version__

FORMAT_VERSION = 1
SCORING_COMMANDS = ("evaluate", "summarize")  # their folders are of one kind
_LIBRARIES = ("numpy", "nibabel", "cc3d", "pykdtree", "pydicom", "SimpleITK", "shapely", "PIL", "scipy")


@dataclass(frozen=True)
class StoredResult:
    path: Path
    run: dict[str, Any]  # run.json
    settings: Settings
    records: list[CaseRecord]  # in order of name


def read_records(folder: Path) -> dict[str, CaseRecord]:
    """The last whole record of each case. A line that a kill, a full disk or an edit has spoilt is passed over."""
    records = {}
    with suppress(FileNotFoundError, NotADirectoryError), (folder / RECORDS_FILE).open("rb") as file:
        for line in file:
            with suppress(ValueError, KeyError, TypeError):
                checksum, _, body = line.rstrip()[1:-1].partition(b",")
                if int(checksum) == crc32(body):
                    record = CaseRecord.from_json(orjson.loads(body))
                    records[record.case] = record
    return records


def stored_inputs(records: Mapping[str, CaseRecord]) -> dict[str, dict[str, dict[str, Any]]]:
    return {case: record.inputs for case, record in records.items()}


def write_records(folder: ResultFolder, records: Iterable[CaseRecord]) -> None:
    folder.write(RECORDS_FILE, b"".join(map(_line, records)))


def copy_records(folder: ResultFolder, parts: Iterable[StoredResult]) -> None:
    """A finished result's file holds its own cases only, so joining needs no encoding."""
    with folder.writing(RECORDS_FILE):
        content = b"".join((part.path / RECORDS_FILE).read_bytes() for part in parts)
    folder.write(RECORDS_FILE, content)


@contextmanager
def journal(folder: ResultFolder) -> Iterator[Callable[[CaseRecord], None]]:
    """A function that stores one more record at once."""
    with folder.writing(RECORDS_FILE), folder.claim(RECORDS_FILE).open("ab") as file:
        if file.tell():
            file.write(b"\n")  # the last line may have been cut short

        def store(record: CaseRecord) -> None:
            folder.refuse_if_removed([RECORDS_FILE])
            file.write(_line(record))
            file.flush()

        yield store
        os.fsync(file.fileno())


def _line(record: CaseRecord) -> bytes:
    body = orjson.dumps(record.to_json(), option=orjson.OPT_SERIALIZE_NUMPY)
    return b"[%d,%s]\n" % (crc32(body), body)


def write_run(
    folder: ResultFolder,
    command: str,
    facts: dict[str, Any],
    kept: Sequence[str] = (),
    later: Mapping[str, bytes] | None = None,
) -> None:
    """run.json, which says that the run came to its end. `kept` files are there already, and `later` ones follow."""
    folder.refuse_if_removed([*folder.written, *kept])
    loaded = {name: sys.modules[name] for name in _LIBRARIES if name in sys.modules}
    versions = {"segeval": __version__, "python": platform.python_version()}
    versions |= {name: module.__version__ for name, module in loaded.items() if hasattr(module, "__version__")}
    digests = folder.written | {name: hashlib.sha256(content).hexdigest() for name, content in (later or {}).items()}
    run = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "versions": versions,
        **facts,
        "files": sorted({*digests, RUN_FILE, *kept}),
        "file_sha256": {name: digests[name] for name in sorted(digests) if name != RECORDS_FILE},
    }
    folder.write(RUN_FILE, json.dumps(run, indent=1, default=str).encode() + b"\n")


def read_run(folder: Path) -> dict[str, Any]:
    try:
        run: dict[str, Any] = json.loads((folder / RUN_FILE).read_bytes())
        version = run["format_version"] + 0
    except (OSError, ValueError, KeyError, TypeError):
        cause = f"it holds no finished segeval result: {RUN_FILE} is absent or damaged"
        raise UsageError(folder, cause, "Give a result folder, or run segeval into it again") from None
    if version > FORMAT_VERSION:
        raise UsageError(
            folder, f"it has format version {version}, which is newer than this segeval", "Upgrade segeval"
        )
    return run


def load_result(folder: Path) -> StoredResult:
    """A result of `evaluate` or `summarize`."""
    run = read_run(folder)
    if run.get("command") not in SCORING_COMMANDS:
        raise UsageError(folder, f"it is a result of `segeval {run.get('command')}`", "Give one of `segeval evaluate`")
    records = read_records(folder)
    try:
        names, settings = sorted(run["inputs"]), Settings(**run["settings"])
    except (KeyError, TypeError) as error:
        cause = f"it is damaged, or from a newer segeval ({error})"
        raise UsageError(folder / RUN_FILE, cause, "Upgrade segeval, or run `segeval evaluate` again") from None
    if lost := [name for name in names if name not in records]:
        cause = f"it is damaged: there is no whole record of {format_list(lost)}"
        raise UsageError(folder / RECORDS_FILE, cause, "Run `segeval evaluate` into this folder again")
    return StoredResult(folder, run, settings, [records[name] for name in names])
