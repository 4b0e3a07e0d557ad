"""Cases that a CSV file lists: --pairs."""

import os
import unicodedata
from pathlib import Path

from segeval.errors import UsageError, counted
from segeval.masks.names import spelling
from segeval.pairing.case import Case, Pairing
from segeval.pairing.finding import require_masks
from segeval.pairing.patterns import fixed_beginning, is_pattern
from segeval.readers.formats import split_extension
from segeval.readers.source import Source
from segeval.sheets import rows_by_line


def listed_cases(
    sheet: Path, images: Path | None, problems: list[UsageError], missing_ref: str | None = None
) -> Pairing:
    """A row that cannot be used is added to `problems`. An empty or absent prediction is a missing one.

    An empty ref cell follows `missing_ref`, in a command that has that option.
    """
    rows = rows_by_line(sheet, ("case", "ref", "pred"), optional=("roi",))
    if not rows:
        raise UsageError(sheet, "it lists no case", "Add a row for each case below the header")
    cases, unpaired, why_missing = [], [], {}
    absent: list[Path] = []
    line_of: dict[str, int] = {}
    for line, row in rows.items():
        name, place = unicodedata.normalize("NFC", row["case"]), f"{sheet}, line {line}"
        paths = {role: _path(sheet, cell) for role, cell in row.items() if role != "case" and cell}
        if "pred" in paths and not _is_there(paths["pred"]):
            absent.append(paths.pop("pred"))
            why_missing[name] = f"there is no {absent[-1]}"
        try:
            if not name:
                raise UsageError(place, "the case cell is empty", "Fill it, or drop the row")
            if "ref" not in paths and not ("pred" in paths and missing_ref in ("empty", "skip")):
                remedy = "Fill it, or drop the row"
                if "pred" in paths and missing_ref:
                    remedy += ". For a healthy control, pass --missing-ref empty"
                raise UsageError(place, "the ref cell is empty", remedy)
            if line_of.setdefault(name, line) != line:
                raise UsageError(place, f"case {name} is also on line {line_of[name]}", "Give each row its own name")
            sources = {role: _only_mask(path, role, place, images) for role, path in paths.items()}
        except UsageError as error:
            problems.append(error)
        else:
            if "ref" in sources or missing_ref == "empty":
                cases.append(Case(name, sources.get("ref"), sources.get("pred"), sources.get("roi")))
            else:
                unpaired.append(name)
    is_wrong_folder = bool(absent) and not any(case.pred for case in cases) and not absent[0].parent.is_dir()
    return Pairing(
        sorted(cases, key=lambda case: case.name),
        sorted(unpaired),
        why_missing,
        seems_misnamed=is_wrong_folder or _is_any_misspelt(absent),
        is_listed=True,
    )


def _is_any_misspelt(absent: list[Path]) -> bool:
    """Whether a file differs from an absent one only in its extension or in letter case."""

    def stem(path: Path) -> tuple[Path, str]:
        return path.parent, spelling(split_extension(path.name)[0])

    present = {stem(path) for folder in {path.parent for path in absent} for path in folder.glob("*")}
    return any(stem(path) in present for path in absent)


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
