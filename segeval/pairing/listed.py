"""Cases that a CSV file lists: --pairs."""

import os
import unicodedata
from pathlib import Path

from segeval.errors import UsageError, counted
from segeval.pairing.case import Case, Pairing
from segeval.pairing.finding import require_masks
from segeval.pairing.patterns import fixed_beginning, is_pattern
from segeval.readers.source import Source
from segeval.sheets import rows_by_line


def listed_cases(sheet: Path, images: Path | None, problems: list[UsageError]) -> Pairing:
    """A row that cannot be used is added to `problems`. An empty or absent prediction is a missing one."""
    rows = rows_by_line(sheet, ("case", "ref", "pred"), optional=("roi",))
    if not rows:
        raise UsageError(sheet, "it lists no case", "Add a row for each case below the header")
    cases, why_missing = [], {}
    line_of: dict[str, int] = {}
    for line, row in rows.items():
        name, place = unicodedata.normalize("NFC", row["case"]), f"{sheet}, line {line}"
        paths = {role: _path(sheet, cell) for role, cell in row.items() if role != "case" and cell}
        if "pred" in paths and not _is_there(paths["pred"]):
            why_missing[name] = f"there is no {paths.pop('pred')}"
        try:
            if not name or "ref" not in paths:
                raise UsageError(place, f"the {'ref' if name else 'case'} cell is empty", "Fill it, or drop the row")
            if line_of.setdefault(name, line) != line:
                raise UsageError(place, f"case {name} is also on line {line_of[name]}", "Give each row its own name")
            sources = {role: _only_mask(path, role, place, images) for role, path in paths.items()}
        except UsageError as error:
            problems.append(error)
        else:
            cases.append(Case(name, sources["ref"], sources.get("pred"), sources.get("roi")))
    return Pairing(sorted(cases, key=lambda case: case.name), why_missing=why_missing)


def _path(sheet: Path, cell: str) -> Path:
    """Relative to the sheet, which may have been written on Windows."""
    return sheet.parent / os.path.expanduser(cell.replace("\\", "/").replace("\0", "\\0"))  # noqa: PTH111


def _is_there(path: Path) -> bool:
    return os.path.lexists(fixed_beginning(path) if is_pattern(path) else path)


def _only_mask(path: Path, role: str, place: str, images: Path | None) -> Source:
    try:
        found = require_masks(path, "--pairs", images)
    except UsageError as error:
        raise UsageError(f"{place}: {error.subject}", error.cause, error.remedy) from None
    if len(found) > 1:
        raise UsageError(place, f"the {role} {path} holds {counted(len(found), 'mask')}", "Name one of them")
    return next(iter(found.values()))
