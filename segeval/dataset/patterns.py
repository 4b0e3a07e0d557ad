"""Paths with {case}, {label} and wildcards."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from segeval.dataset.companions import stem_of
from segeval.dataset.folders import Parts, list_folder, walk
from segeval.errors import UsageError, suggestion

_FIELDS = ("case", "label")
_TOKEN = re.compile(r"(\{[^{}]*\}|\*+|\?)")


@dataclass(frozen=True)
class Match:
    path: Path
    parts: Parts = ()  # below the pattern's fixed beginning
    case: str | None = None
    label: str | None = None
    is_folder: bool = True
    hidden: frozenset[str] = frozenset()  # as in Listing


def is_pattern(path: Path) -> bool:
    return _TOKEN.search(str(path)) is not None and not os.path.lexists(path)


def fixed_beginning(pattern: Path) -> Path:
    """The folder in which a pattern's matches lie. It may itself have braces in its name."""
    return next(folder for folder in pattern.parents if not is_pattern(folder))


def label_pattern(pattern: Path) -> Path | None:
    """The pattern with {label} for the * in its file name, if that would give each file of a case a label."""
    if "{case}" not in str(pattern) or "{label}" in str(pattern) or pattern.name.count("*") != 1:
        return None
    # {label} stands for one character or more, so it also takes the letter before the *.
    return pattern.with_name(re.sub(r"[^\W_]?\*", "{label}", pattern.name))


def find_matches(pattern: Path, flag: str, problems: list[UsageError]) -> list[Match]:
    root = fixed_beginning(pattern)
    steps = pattern.relative_to(root).parts
    for token in _TOKEN.findall("/".join(steps)):
        if token.startswith("{") and token[1:-1] not in _FIELDS:
            cause = f"{token} is not a valid placeholder{suggestion(token, ('{case}', '{label}'))}"
            raise UsageError(pattern, cause, "Write {case}, {label}, * or ?")
    if not root.is_dir():
        raise UsageError(root, "there is no such folder", f"Check the pattern given to {flag}")
    matches = [Match(root)]
    for step in steps[:-1] if steps[-1] == "**" else steps:  # a folder that matches is searched to its depths
        matches = [found for match in matches if match.is_folder for found in _advance(match, step, problems)]
    return matches


def _advance(match: Match, step: str, problems: list[UsageError]) -> Iterator[Match]:
    if step == "**":
        for parts, listing in walk(match.path, problems, hidden=match.hidden):
            yield replace(match, path=listing.folder, parts=(*match.parts, *parts), hidden=listing.hidden)
        return
    if not _TOKEN.search(step) and (match.path / step).is_dir():
        yield replace(match, path=match.path / step, parts=(*match.parts, step))
        return
    try:
        listing = list_folder(match.path, match.hidden)
    except UsageError as error:
        problems.append(error)
        return
    for names, is_folder in ((listing.files, False), (listing.subfolders, True)):
        for name in names:
            readings = _readings(step, name, match, is_folder=is_folder)
            if len(readings) > 1:
                ways = " or as ".join(sorted(" and ".join(filter(None, reading)) for reading in readings))
                cause = f"its name fits {step} in more than one way: as {ways}"
                problems.append(UsageError(match.path / name, cause, "Write more of the name into the pattern"))
            elif readings:
                hidden = listing.hidden_below(name) if is_folder else listing.hidden
                yield Match(match.path / name, (*match.parts, name), *readings.pop(), is_folder, hidden)


def _readings(step: str, name: str, match: Match, *, is_folder: bool) -> set[tuple[str | None, str | None]]:
    """The cases and labels that a name can stand for. A format's extension is never part of either."""
    stem = name if is_folder else stem_of(name)
    step_stem = step if is_folder else stem_of(step)
    if step_stem != step:
        has_extension = name[len(stem) :].lower().endswith(step[len(step_stem) :].lower())  # .nrrd takes .seg.nrrd too
        attempts = [(step_stem, stem)] if has_extension else []
    else:
        attempts = [(step, stem), (step, name)]
    for wanted, text in attempts:
        readings = _extremes(wanted, text, match, "")
        if len(readings) > 1:  # case_01_kidney_left: a case's name tends to end with its number
            numbered = _extremes(wanted, text, match, "(?<=[0-9])(?![0-9])")
            readings = numbered if len(numbered) == 1 else readings
        if readings:
            return readings
    return set()


def _extremes(step: str, text: str, match: Match, case_end: str) -> set[tuple[str | None, str | None]]:
    """The readings with each placeholder as long, and as short, as it can be."""
    found = (_compiled(step, match.case, match.label, case_end, lazy).fullmatch(text) for lazy in ("", "?"))
    groups = (reading.groupdict() for reading in found if reading)
    return {(group.get("case", match.case), group.get("label", match.label)) for group in groups}


@lru_cache(maxsize=64)
def _compiled(step: str, case: str | None, label: str | None, case_end: str, lazy: str) -> re.Pattern[str]:
    known, expression = {"case": case, "label": label}, ""
    forms = {"case": f".+{lazy}{case_end}", "label": f".+{lazy}"}
    for number, token in enumerate(_TOKEN.split(step)):
        field = token[1:-1]
        if number % 2 == 0:
            expression += re.escape(token)
        elif not token.startswith("{"):
            expression += "." if token == "?" else f".*{lazy}"
        elif (value := known[field]) is not None:
            expression += re.escape(value)
        else:
            expression += f"(?P={field})" if f"(?P<{field}>" in expression else f"(?P<{field}>{forms[field]})"
    return re.compile(expression, re.DOTALL)
