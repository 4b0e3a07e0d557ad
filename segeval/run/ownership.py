"""Which files of a result folder segeval wrote, and whether they are still as it wrote them.

The folder's marker has a line of JSON for each event: "name" for a file that is about to be written,
{"file": name, "sha256": digest} for its content, and ["name"] for a file that was removed.
"""

import json
from contextlib import suppress
from pathlib import Path

from segeval.pairing.folders import RESULT_MARKER
from segeval.run.fingerprint import file_digest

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
        run = json.loads((folder / RUN_FILE).read_bytes())
        digests = run.get("file_sha256", {})
        for name in run["files"] if "segeval" in run["versions"] else ():
            owned[name] = {digests[name]} if name in digests else set()
    with suppress(FileNotFoundError):
        for line in (folder / RESULT_MARKER).read_bytes().splitlines():
            with suppress(ValueError, KeyError, TypeError):  # cut short by a full disk
                entry = json.loads(line)
                if isinstance(entry, str):
                    owned.setdefault(entry, set())
                elif isinstance(entry, dict):
                    owned.setdefault(entry["file"], set()).add(entry["sha256"])
                else:
                    for name in entry:
                        owned.pop(name, None)
    return {name: digests for name, digests in owned.items() if isinstance(name, str) and is_plain_name(name)}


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
