"""Digests that tell whether a stored record still holds. Timestamps play no part."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from segeval.dataset.cases import Case
from segeval.errors import as_unicode
from segeval.io.source import Source
from segeval.options.settings import Settings
from segeval.results.format_v1 import encode_settings
from segeval.results.records import Input


@cache
def code_digest() -> str:
    """Of segeval's source, since two installs from git can differ and share a version number."""
    return _digest_of_all(sorted(Path(__file__).parents[1].rglob("*.py")))


def settings_hash(settings: Settings, extra: object = None) -> str:
    """`extra` is anything else that decides a case's record, as JSON."""
    return _text_digest(json.dumps([encode_settings(settings), extra, code_digest()], sort_keys=True))[:32]


method_digest = settings_hash


def describe_inputs(case: Case) -> dict[str, Input]:
    return {role: replace(_located(source), **content_hashes(source)) for role, source in case.sources.items()}


def _located(source: Source) -> Input:
    files, series = (tuple(as_unicode(file.absolute()) for file in paths) for paths in (source.files, source.series))
    structures = tuple((name, _located(part)) for name, part in source.structures)
    return Input(as_unicode(source.path.absolute()), source.format, files, series, structures)


def content_hashes(source: Source) -> dict[str, str | None]:
    """`sha256` of the mask (for one file, what sha256sum prints) and of its series. None if unreadable.

    `sha256` ignores the order of the files. Where that order places the slices, `ordered_sha256` covers it.
    """
    try:
        content, ordered = _mask_digests(source)
        hashes = {"ordered_sha256": ordered} if ordered else {}
        if source.series:
            hashes["series_sha256"] = _digest_of_all(source.series)
    except OSError:
        return {"sha256": None}
    return {"sha256": content, **hashes}


def same_contents(inputs: dict[str, dict[str, Any]], others: dict[str, dict[str, Any]]) -> bool:
    keys = ("sha256", "ordered_sha256", "series_sha256", "format")
    return inputs.keys() == others.keys() and all(
        entry["sha256"] and all(entry.get(key) == others[role].get(key) for key in keys)
        for role, entry in inputs.items()
    )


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
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
