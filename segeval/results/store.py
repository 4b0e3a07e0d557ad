"""The records of a result folder, a line of JSON for each case, and run.json beside them."""

import hashlib
import json
import os
import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from zlib import crc32

import orjson

from segeval.errors import UsageError, format_list
from segeval.results import format_v1
from segeval.results.folder import BOOKKEEPING, RUN_FILE, ResultFolder
from segeval.results.folder import RECORDS_FILE as RECORDS_FILE
from segeval.results.format_v1 import SCORING_COMMANDS as SCORING_COMMANDS
from segeval.results.records import CaseRecord, Input, RunDescription
from segeval.table import Table
from segeval.version import __version__

SCORED = dict.fromkeys(SCORING_COMMANDS)
_LIBRARIES = ("numpy", "nibabel", "pykdtree", "pydicom", "SimpleITK", "shapely", "PIL", "imagecodecs", "scipy")


@dataclass(frozen=True)
class StoredResult:
    path: Path
    run: RunDescription
    records: list[CaseRecord]  # in order of name


def read_records(folder: Path, result_type: object = None) -> dict[str, CaseRecord]:
    """The last whole record of each case. A line that a kill, a full disk or an edit has spoilt is ignored."""
    records = {}
    with suppress(FileNotFoundError, NotADirectoryError), (folder / RECORDS_FILE).open("rb") as file:
        for line in file:
            with suppress(ValueError, KeyError, TypeError):
                checksum, _, body = line.rstrip()[1:-1].partition(b",")
                if int(checksum) == crc32(body):
                    record = format_v1.decode_record(orjson.loads(body), result_type)
                    records[record.case] = record
    return records


def stored_inputs(records: Mapping[str, CaseRecord]) -> dict[str, dict[str, Input]]:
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
            folder.check_not_removed([RECORDS_FILE])
            file.write(_line(record))
            file.flush()

        yield store
        os.fsync(file.fileno())


def _line(record: CaseRecord) -> bytes:
    body = orjson.dumps(format_v1.encode_record(record), option=orjson.OPT_SERIALIZE_NUMPY)
    return b"[%d,%s]\n" % (crc32(body), body)


def write_run(
    folder: ResultFolder, run: RunDescription, kept: Sequence[str] = (), later: Mapping[str, bytes] | None = None
) -> None:
    """run.json, which says that the run came to its end. `kept` files are there already, and `later` ones follow."""
    folder.check_not_removed([*folder.written, *kept])
    files: dict[str, str | None] = dict.fromkeys((*kept, *folder.written, RUN_FILE))
    files |= {name: digest for name, digest in folder.written.items() if name not in BOOKKEEPING}
    files |= {name: hashlib.sha256(content).hexdigest() for name, content in (later or {}).items()}
    stored = format_v1.encode_run(replace(run, versions=_versions(), files=files))
    folder.write(RUN_FILE, json.dumps(stored, indent=1, default=str).encode() + b"\n")


def _versions() -> dict[str, str]:
    loaded = {name: sys.modules[name] for name in _LIBRARIES if name in sys.modules}
    versions = {"segeval": __version__, "python": platform.python_version()}
    return versions | {name: module.__version__ for name, module in loaded.items() if hasattr(module, "__version__")}


def read_run(folder: Path) -> RunDescription:
    try:
        stored = json.loads((folder / RUN_FILE).read_bytes())
        version = format_v1.decode_version(stored)
    except (OSError, ValueError, KeyError, TypeError):
        cause = f"it holds no finished segeval result: {RUN_FILE} is absent or damaged"
        raise UsageError(folder, cause, "Give a result folder, or run segeval into it again") from None
    if version > format_v1.VERSION:
        cause = f"it has format version {version}, which is newer than this segeval"
        raise UsageError(folder, cause, "Upgrade segeval")
    try:
        return format_v1.decode_run(stored)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it is damaged, or from a newer segeval ({error})"
        raise UsageError(folder / RUN_FILE, cause, "Upgrade segeval, or run the command that made it again") from None


def load_result(folder: Path, result_types: Mapping[str, object] = SCORED) -> StoredResult:
    """`result_types` has the commands whose results are wanted, each with the type of its own result of a case."""
    run = read_run(folder)
    if run.command not in result_types:
        raise UsageError(folder, f"it is a result of `segeval {run.command}`", "Give one of `segeval evaluate`")
    records, names = read_records(folder, result_types[run.command]), sorted(run.inputs)
    if lost := [name for name in names if name not in records]:
        cause = f"it is damaged: there is no complete record of {format_list(lost)}"
        if RECORDS_FILE not in run.files:
            cause = f"this version of `segeval {run.command}` stored no records, so its results cannot be joined"
        command = "evaluate" if run.command in SCORING_COMMANDS else run.command
        raise UsageError(folder / RECORDS_FILE, cause, f"Run `segeval {command}` into this folder again")
    return StoredResult(folder, run, [records[name] for name in names])


def read_tables(folder: Path, names: Iterable[str]) -> dict[str, Table]:
    """By file name up to the first dot, so that summary.failed.csv is the summary too."""
    tables = {}
    for name in names:
        try:
            tables[name.partition(".")[0]] = Table.from_csv((folder / name).read_bytes(), format_v1.TEXT_COLUMNS)
        except (OSError, ValueError) as error:
            cause = (
                f"it cannot be read ({error.strerror})"
                if isinstance(error, OSError)
                else "it has been edited or truncated"
            )
            raise UsageError(folder / name, cause, "Run the command that made it again") from None
    return tables
