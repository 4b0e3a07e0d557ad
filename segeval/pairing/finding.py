"""The masks that a path stands for, by case name."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from segeval.errors import UsageError, listing
from segeval.readers.formats import FORMAT_BY_EXTENSION, header_of, sources_among, split_extension
from segeval.readers.source import Source

RESULT_MARKER = ".segeval"  # a file in each folder that segeval writes


def find_masks(
    path: Path, flag: str, images: Path | None = None, problems: list[UsageError] | None = None
) -> dict[str, Source]:
    """`flag` is the option that gave the path, for messages. `images` holds DICOM series for geometry.

    With `problems`, what concerns single cases is added to it and not raised.
    """
    if not os.path.lexists(path):
        raise UsageError(path, "there is no such file or folder", f"Check the path given to {flag}")
    found: dict[str, Source] = {}
    walked = _walk(path, (), set()) if path.is_dir() else [((), s) for s in sources_among([header_of(path)])]
    for parts, source in walked:
        name = case_name("/".join((*parts, split_extension(source.path.name)[0])))
        if found.setdefault(name, source) is not source:
            raise UsageError(source.path, f"it and {found[name].path} are both case {name}", "Keep one of them")
    return found


def require_masks(
    path: Path, flag: str, images: Path | None = None, problems: list[UsageError] | None = None
) -> dict[str, Source]:
    if found := find_masks(path, flag, images, problems):
        return found
    raise UsageError(
        path,
        "no mask was found there",
        f"Give {flag} masks of a known kind: {listing(FORMAT_BY_EXTENSION, 30)}",
    )


def is_single_mask(path: Path) -> bool:
    """Whether the path stands for one mask, and not for a cohort. Two of these pair whatever their names."""
    return path.is_file()


def case_name(text: str) -> str:
    """One spelling on every file system, which can be written as UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(text).decode("utf-8", "backslashreplace"))


def _walk(folder: Path, parts: tuple[str, ...], above: set[str]) -> Iterator[tuple[tuple[str, ...], Source]]:
    real = os.path.realpath(folder)
    if real in above or (parts and (folder / RESULT_MARKER).exists()):  # a loop of links, or results
        return
    try:
        with os.scandir(folder) as entries:
            visible = sorted((entry.name, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
    except OSError as error:
        raise UsageError(folder, f"it cannot be listed ({error.strerror})", "Check its permissions") from None
    for source in sources_among([folder / name for name, is_folder in visible if not is_folder]):
        yield parts, source
    for name, is_folder in visible:
        if is_folder:
            yield from _walk(folder / name, (*parts, name), above | {real})
