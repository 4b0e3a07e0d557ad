"""The masks of each case, paired by name or by a list."""

import os
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from segeval.commands.evaluate import EvaluateOptions
from segeval.dataset.discovery import case_name, find_masks, images_path, is_single_mask, require_masks
from segeval.dataset.folders import one_search
from segeval.dataset.matching import (
    is_other_case,
    match_names,
    may_be_misnamed,
    name_within,
    pattern_for,
    patterns_by_number,
)
from segeval.dataset.patterns import fixed_beginning, is_pattern
from segeval.errors import UsageError, format_list, pluralize, suggestion
from segeval.io.formats import split_extension
from segeval.io.source import Source
from segeval.labels.names import spelling
from segeval.options.groups import RegionOptions, ScanOptions
from segeval.options.schema import FilePath
from segeval.user_files import rows_by_line


@dataclass(frozen=True)
class Case:
    name: str
    ref: Source | None  # None under --missing-ref empty, and then there is a prediction
    pred: Source | None
    roi: Source | None = None

    @property
    def sources(self) -> dict[str, Source]:
        roles = {"ref": self.ref, "pred": self.pred, "roi": self.roi}
        return {role: source for role, source in roles.items() if source is not None}


@dataclass(frozen=True)
class Pairing:
    cases: list[Case]  # in order of name
    unpaired: list[str] = field(default_factory=list)  # predictions without a reference, which are not scored
    why_missing: dict[str, str] = field(default_factory=dict)  # by case, where a list names an absent prediction
    pattern_hint: str = ""  # options under which references and predictions that are left over would pair
    seems_misnamed: bool = False  # whether a prediction that is missing seems to be there under another name
    is_listed: bool = False  # by --pairs, so that names played no part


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
        raise UsageError(place, f"the {role} {path} holds {pluralize(len(found), 'mask')}", "Name one of them")
    return next(iter(found.values()))


_MOST_SUGGESTIONS = 10


def pair_cases(options: EvaluateOptions) -> Pairing:
    problems: list[UsageError] = []
    try:
        pairing = pair_what_can_be(options, problems)
    except UsageError as error:
        problems.append(error)
    if len(problems) > 1:
        first = problems[0]
        more = f"{first.remedy}. `segeval check` lists this and {pluralize(len(problems) - 1, 'more problem')}"
        raise UsageError(first.subject, first.cause, more)
    if problems:
        raise problems[0]
    return pairing


@one_search()
def pair_what_can_be(options: EvaluateOptions, problems: list[UsageError]) -> Pairing:
    """What concerns single cases is added to `problems`. What leaves nothing to pair is raised."""
    try:
        images = images_path(options.images)
    except UsageError as error:
        problems.append(error)
        images = None
    if options.pairs is None:
        pairing = _by_name(options, images, problems)
    elif options.ref is None and options.pred is None:
        pairing = listed_cases(Path(options.pairs), images, problems, options.missing_ref)
    else:
        raise UsageError("--pairs", "it takes the place of --ref and --pred", "Drop it, or drop them")
    if options.case is not None:
        pairing = _only_case(pairing, case_name(options.case), options.pairs or options.ref, problems)
    missing = [case.name for case in pairing.cases if case.pred is None]
    if missing and (options.missing == "refuse" or pairing.seems_misnamed):
        problems.append(_missing_error(pairing, missing, options.pred or options.pairs))
    if options.roi is not None:
        pairing = replace(pairing, cases=with_regions(pairing.cases, Path(options.roi), images, problems))
    return pairing


def unpaired_note(names: Sequence[str]) -> str:
    return (
        f"{pluralize(len(names), 'prediction')} without a reference, not scored: {format_list(names, 50)}. "
        "If these are healthy controls, --missing-ref empty scores them"
    )


def _missing_error(pairing: Pairing, missing: list[str], pred: object) -> UsageError:
    """Where a prediction may be misnamed, --missing is not advised: it would score that one as empty."""
    unused = [] if pairing.is_listed else pairing.unpaired
    cause = (
        f"no prediction for {pluralize(len(missing), 'reference')}: {with_hints(missing, unused, pairing.why_missing)}"
    )
    if unused:
        cause += f"; no reference for {pluralize(len(unused), 'prediction')}: {format_list(unused)}"
    if pairing.pattern_hint:
        remedy = f"Try {pairing.pattern_hint}. Or list the pairs with --pairs"
    elif unused:
        remedy = (
            "If these are the same cases, rename the files, or pair them by a pattern with {case}. "
            "If not, list the cases with --pairs"
        )
    elif pairing.seems_misnamed:
        remedy = "Correct the paths, which are relative to the list. Empty the cell of a prediction that was not made"
    else:
        remedy = "Check the path, or add the files. If the method made none, pass --missing empty, worst or skip"
    return UsageError(pred, cause, remedy)


def _by_name(options: EvaluateOptions, images: Path | None, problems: list[UsageError]) -> Pairing:
    if options.ref is None or options.pred is None:
        raise UsageError("--ref and --pred", "both are needed", "Give -r REF -p PRED, or --pairs FILE.csv")
    ref_path, pred_path = Path(options.ref), Path(options.pred)
    try:
        refs = require_masks(ref_path, "--ref", images, problems)
    except UsageError as error:
        problems.append(error)
        find_masks(pred_path, "--pred", images, problems)  # for its own problems
        return Pairing([])
    is_one_ref, is_one_pred = len(refs) == 1 and is_single_mask(ref_path), is_single_mask(pred_path)
    preds = (require_masks if is_one_pred else find_masks)(pred_path, "--pred", images, problems)
    # A single mask goes by the name of its case, whatever its file is called.
    if is_one_ref and options.case:
        refs = _renamed(refs, case_name(options.case))
    if is_one_pred and len(preds) == 1 and (is_one_ref or options.case):
        preds = _renamed(preds, case_name(options.case) if options.case else next(iter(refs)))
    matches = match_names(refs, preds)
    cases = [Case(name, refs[name], preds[matches[name]] if name in matches else None) for name in sorted(refs)]
    unpaired = sorted(preds.keys() - matches.values())
    if is_one_ref and (matches or is_other_case(next(iter(refs)), unpaired)):
        return Pairing(cases)  # the folder's other predictions are not this run's
    hint = _pattern_hint(ref_path, sorted(refs), pred_path, unpaired) if not matches else ""
    without = refs.keys() - matches.keys()
    seems_misnamed = bool(without and unpaired) and (not matches or may_be_misnamed(without, unpaired, matches))
    if options.missing_ref == "empty" and not seems_misnamed:
        if copies := [f"{name} (like {ref})" for name in unpaired if (ref := name_within(name, refs))]:
            cause = f"these have no reference, but are named after a case that has one: {format_list(copies)}"
            remedy = (
                "Leave them out by a pattern with {case}. If they are healthy controls, list the cases with --pairs"
            )
            problems.append(UsageError(pred_path, cause, remedy))
        cases += [Case(name, None, preds[name]) for name in unpaired]
        return Pairing(sorted(cases, key=lambda case: case.name))
    return Pairing(cases, unpaired, pattern_hint=hint, seems_misnamed=seems_misnamed)


def _pattern_hint(ref_path: Path, refs: list[str], pred_path: Path, preds: list[str]) -> str:
    """For two folders in which nothing pairs, although the names on both sides hold those of the cases."""
    ref, pred = pattern_for(preds, refs), pattern_for(refs, preds)
    folders = [{name.partition("/")[0] for name in side if "/" in name} for side in (refs, preds)]
    if folders[0] & folders[1] and (len(folders[0]), len(folders[1])) == (len(refs), len(preds)):
        ref = pred = "{case}"
    if not (ref or pred):
        ref, pred = patterns_by_number(refs, preds)
    sides = (("-r", ref_path, ref), ("-p", pred_path, pred))
    return " ".join(f"{flag} {shlex.quote(str(path / end))}" for flag, path, end in sides if end and path.is_dir())


def _renamed(found: dict[str, Source], name: str) -> dict[str, Source]:
    return {name: next(iter(found.values()))}


def _only_case(pairing: Pairing, name: str, where: FilePath | None, problems: list[UsageError]) -> Pairing:
    cases = [case for case in pairing.cases if case.name == name]
    if pairing.cases and not cases:
        cause = f"no reference is named {name}{suggestion(name, (case.name for case in pairing.cases))}"
        problems.append(UsageError("--case", cause, f"Name one of the cases in {where}"))
    is_paired = all(case.pred is not None for case in cases)
    return replace(pairing, cases=cases, unpaired=[] if is_paired else pairing.unpaired)


def with_regions(cases: list[Case], path: Path, images: Path | None, problems: list[UsageError]) -> list[Case]:
    """One mask serves every case. A region that --pairs gives a case stays."""
    try:
        found = require_masks(path, "--roi", images, problems)
    except UsageError as error:
        problems.append(error)
        return cases
    names = [case.name for case in cases if case.roi is None]
    is_shared = len(found) == 1 and is_single_mask(path)
    matches = dict.fromkeys(names, next(iter(found))) if is_shared else match_names(names, found)
    if absent := [name for name in names if name not in matches]:
        hinted = with_hints(absent, sorted(found.keys() - matches.values()), {})
        cause = f"no region of interest for {pluralize(len(absent), 'case')}: {hinted}"
        problems.append(UsageError(path, cause, "Add or rename the files, or give --roi a pattern with {case}"))
    return [replace(case, roi=found[matches[case.name]]) if case.name in matches else case for case in cases]


def with_hints(names: list[str], unused: Sequence[str], reasons: dict[str, str]) -> str:
    hinted = (
        f"{name} ({reasons[name]})" if name in reasons else name + suggestion(name, unused)
        for name in names[:_MOST_SUGGESTIONS]
    )
    return format_list([*hinted, *names[_MOST_SUGGESTIONS:]], _MOST_SUGGESTIONS)


AUTOMATIC = "automatic"  # the role that takes --threshold, and the predictions' side of --label


@dataclass(frozen=True)
class MaskSet:
    name: str
    masks: dict[str, Source]  # by role: a rater, or a stage of editing
    roi: Source | None = None
    lacks_automatic: bool = False  # True only where one was expected

    @property
    def sources(self) -> dict[str, Source]:
        return self.masks if self.roi is None else self.masks | {"--roi": self.roi}


def mask_sets(
    paths: Mapping[str, tuple[FilePath, str]], options: ScanOptions, listed: Sequence[MaskSet] = ()
) -> list[MaskSet]:
    """The cases of any role, from each role's path and flag. A case has the name that its first role gives it."""
    all_single = not listed and all(is_single_mask(Path(path)) for path, _ in paths.values())
    cases = {case.name: case for case in listed}
    for role, (path, flag) in paths.items():
        found = require_masks(Path(path), flag, images_path(options.images))
        known = dict(zip(found, cases, strict=False)) if all_single else match_names(found, cases)
        for own_name, source in found.items():
            name = known.get(own_name, own_name)
            case = cases.get(name, MaskSet(name, {}))
            cases[name] = replace(case, masks=case.masks | {role: source})
    return [cases[name] for name in sorted(cases)]


def listed_sets(sheet: FilePath, ref_role: str, options: ScanOptions) -> list[MaskSet]:
    """The cases of --pairs, whose predictions are the automatic masks."""
    problems: list[UsageError] = []
    cases = listed_cases(Path(sheet), images_path(options.images), problems).cases
    if problems:
        raise problems[0]
    return [
        MaskSet(it.name, {ref_role: it.sources["ref"]} | ({AUTOMATIC: it.pred} if it.pred else {}), it.roi)
        for it in cases
    ]


def within_regions(cases: Sequence[MaskSet], options: RegionOptions) -> list[MaskSet]:
    if options.roi is None:
        return list(cases)
    problems: list[UsageError] = []
    plain = [Case(it.name, next(iter(it.masks.values())), None, it.roi) for it in cases]
    found = with_regions(plain, Path(options.roi), images_path(options.images), problems)
    if problems:
        raise problems[0]
    return [replace(case, roi=it.roi) for case, it in zip(cases, found, strict=True)]


def expecting_automatic(cases: Sequence[MaskSet], missing: str, path: object, unpaired: Sequence[str]) -> list[MaskSet]:
    """The cases, each marked if it lacks its automatic mask. `missing` is the option's value."""
    gaps = [case.name for case in cases if AUTOMATIC not in case.masks]
    if gaps and (missing == "refuse" or (missing == "skip" and len(gaps) == len(cases))):
        names = with_hints(gaps, unpaired, {})
        remedy = "Add or rename the files" + (", or pass --missing empty or skip" if missing == "refuse" else "")
        raise UsageError(path, f"no mask for {pluralize(len(gaps), 'case')}: {names}", remedy)
    return [replace(case, lacks_automatic=AUTOMATIC not in case.masks) for case in cases]
