"""Digests that tell whether a stored record still holds. Timestamps play no part."""

import hashlib
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from segeval.options.scoring import Settings
from segeval.pairing.case import Case
from segeval.readers.source import Source


@cache
def code_digest() -> str:
    """Of segeval's source, since two installs from git can differ and share a version number."""
    return _digest_of_all(sorted(Path(__file__).parents[1].rglob("*.py")))


def method_digest(settings: Settings) -> str:
    return hashlib.sha256(json.dumps([settings.stored(), code_digest()], sort_keys=True).encode()).hexdigest()[:32]


def describe_inputs(case: Case) -> dict[str, dict[str, Any]]:
    return {role: source.to_json() | content_hashes(source) for role, source in case.sources.items()}


def content_hashes(source: Source) -> dict[str, str | None]:
    """`sha256` of the mask (for one file, what sha256sum prints) and of its series. None if unreadable."""
    try:
        hashes: dict[str, str | None] = {"sha256": _mask_digest(source)}
        return hashes | ({"series_sha256": _digest_of_all(source.series)} if source.series else {})
    except OSError:
        return {"sha256": None}


def same_contents(inputs: dict[str, dict[str, Any]], others: dict[str, dict[str, Any]]) -> bool:
    return inputs.keys() == others.keys() and all(
        entry["sha256"]
        and all(entry.get(key) == others[role].get(key) for key in ("sha256", "series_sha256", "format"))
        for role, entry in inputs.items()
    )


def _mask_digest(source: Source) -> str:
    if source.structures:
        parts = [(name, _mask_digest(part), _digest_of_all(part.series)) for name, part in source.structures]
        return hashlib.sha256(json.dumps(sorted(parts)).encode()).hexdigest()
    return _file_digest(source.files[0]) if len(source.files) == 1 else _digest_of_all(source.files)


def _digest_of_all(files: Iterable[Path]) -> str:
    return hashlib.sha256("".join(sorted(map(_file_digest, files))).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
