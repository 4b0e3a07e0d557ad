"""The masks of each case, paired by name or by a list."""

import os
import shlex
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from segeval.dataset.bids import other_spaces, several_masks
from segeval.dataset.discovery import TwoMasks, case_name, find_masks, images_path, is_single_mask, require_masks
from segeval.dataset.folders import one_search
from segeval.dataset.matching import (
    is_other_case,
    match_names,
    may_be_misnamed,
    name_within,
    pattern_for,
    patterns_by_number,
)
from segeval.dataset.nnunet import with_probabilities
from segeval.dataset.patterns import fixed_beginning, is_pattern
from segeval.errors import UsageError, format_list, pluralize, suggestion
from segeval.io.formats import split_extension
from segeval.io.source import Source
from segeval.labels.names import spelling
from segeval.notes import Note, log_note
from segeval.options.groups import HeaderOptions
from segeval.options.schema import FilePath
from segeval.user_files import rows_by_line

REF, PRED, ROI = "ref", "pred", "roi"
AUTOMATIC = "automatic"  # a method's masks, in the commands that have no single reference
_SHORT_FLAGS = {"--ref": "-r", "--pred": "-p"}


@dataclass(frozen=True)
class Role:
    """One of the masks that each case has: a reference, a prediction, a rater's mask or a stage of editing."""

    name: str
    path: FilePath | None = None
    flag: str = ""
    is_prediction: bool = False  # then --threshold and --missing apply to it, and else --missing-ref
    is_optional: bool = False  # a case may lack it


PAIR = (Role(REF, flag="--ref"), Role(PRED, flag="--pred", is_prediction=True))


@dataclass(frozen=True)
class Case:
    name: str
    sources: dict[str, Source]  # by role, references first. A missing mask has no entry.

    @property
    def ref(self) -> Source | None:
        return self.sources.get(REF)

    @property
    def pred(self) -> Source | None:
        return self.sources.get(PRED)

    @property
    def roi(self) -> Source | None:
        return self.sources.get(ROI)

    @property
    def size_bytes(self) -> int:
        return sum(source.size_bytes for source in self.sources.values())

    def with_source(self, role: str, source: Source) -> "Case":
        return Case(self.name, self.sources | {role: source})


@dataclass(frozen=True)
class Layout:
    """The options that say how masks become cases."""

    roles: Sequence[Role]
    images: FilePath | None = None
    roi: FilePath | None = None
    pairs: FilePath | None = None
    case: str | None = None
    missing: str = "refuse"
    missing_ref: str = "refuse"
    invalid: str = "refuse"
    probabilities: bool = False
    headers: HeaderOptions = field(default_factory=HeaderOptions)
    share_files: bool = False  # whether one file may hold the structures of both the reference and the prediction

    @property
    def predictions(self) -> list[Role]:
        return [role for role in self.roles if role.is_prediction]

    @property
    def leading(self) -> list[Role]:
        """The roles whose masks decide which cases there are, and their names."""
        references = [role for role in self.roles if not role.is_prediction]
        return [role for role in references if not role.is_optional] or references or self.predictions


@dataclass(frozen=True)
class Pairing:
    cases: list[Case]  # in order of name
    unpaired: list[str] = field(default_factory=list)  # predictions without a reference, which are not scored
    why_missing: dict[str, str] = field(default_factory=dict)  # by case, where a list names an absent prediction
    pattern_hint: str = ""  # options under which references and predictions that are left over would pair
    seems_misnamed: bool = False  # whether a prediction that is missing seems to be there under another name
    is_listed: bool = False  # by --pairs, so that names played no part
    is_by_scan: bool = False  # by the series that DICOM files refer to, so that names played no part


def _listed_cases(
    sheet: Path,
    images: Path | None,
    problems: list[UsageError],
    missing_ref: str,
    roles: Sequence[Role],
    invalid: str,
) -> Pairing:
    """A row that cannot be used is added to `problems`. An empty or absent prediction is a missing one.

    An empty ref cell follows `missing_ref`. `roles` are those of the columns ref and pred.
    """
    role_of = {REF: roles[0].name, PRED: roles[1].name, ROI: ROI}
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
                raise UsageError(place, "the case cell is empty", "Fill it in, or remove the row")
            if "ref" not in paths and not ("pred" in paths and missing_ref in ("empty", "skip")):
                remedy = "Fill it in, or remove the row"
                if "pred" in paths:
                    remedy += ". For a healthy control, pass --missing-ref empty"
                raise UsageError(place, "the ref cell is empty", remedy)
            if line_of.setdefault(name, line) != line:
                raise UsageError(place, f"case {name} is also on line {line_of[name]}", "Give each row its own name")
            if invalid == "worst" and "pred" in paths and len(_usable_masks(paths["pred"], "--pairs", images)) != 1:
                del paths["pred"]
            sources = {role: _only_mask(path, role, place, images) for role, path in paths.items()}
        except UsageError as error:
            problems.append(error)
        else:
            if "ref" in sources or missing_ref == "empty":
                cases.append(
                    Case(name, {role: sources[column] for column, role in role_of.items() if column in sources})
                )
            else:
                unpaired.append(name)
    has_predictions = any(role_of[PRED] in case.sources for case in cases)
    is_wrong_folder = bool(absent) and not has_predictions and not absent[0].parent.is_dir()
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


def pair_cases(layout: Layout) -> Pairing:
    problems: list[UsageError] = []
    try:
        pairing = pair_what_can_be(layout, problems)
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
def pair_what_can_be(layout: Layout, problems: list[UsageError]) -> Pairing:
    """What concerns single cases is added to `problems`. What leaves nothing to pair is raised."""
    try:
        images = images_path(layout.images)
    except UsageError as error:
        problems.append(error)
        images = None
    main = [*layout.leading, *(role for role in layout.predictions if role not in layout.leading)]
    flags = " and ".join(role.flag for role in main)
    if layout.pairs is not None:
        if any(role.path is not None for role in main):
            raise UsageError(
                "--pairs", f"it cannot be combined with {flags}", "Remove --pairs, or remove those options"
            )
        if layout.headers.is_given:
            cause = "it cannot be combined with --ref-where, --pred-where or --case-from"
            raise UsageError("--pairs", cause, "Remove --pairs, or remove those options")
        pairing = _listed_cases(Path(layout.pairs), images, problems, layout.missing_ref, main, layout.invalid)
    elif any(role.path is None for role in main):
        raise UsageError(flags, "both are required", "Give both, or give --pairs FILE.csv")
    else:
        pairing = _by_name(layout, images, problems)
    for role in layout.roles:
        if role not in main:
            pairing = _with_optional(pairing, role, images, problems)
    if layout.case is not None:
        pairing = _only_case(pairing, layout, problems)
    for role in layout.predictions:
        missing = [case.name for case in pairing.cases if role.name not in case.sources]
        if missing and layout.invalid == "refuse" and (layout.missing == "refuse" or pairing.seems_misnamed):
            problems.append(_missing_error(pairing, missing, role.path or layout.pairs))
    if layout.probabilities:
        cases = [case.with_source(PRED, with_probabilities(case.pred)) if case.pred else case for case in pairing.cases]
        pairing = replace(pairing, cases=cases)
    if layout.roi is not None:
        pairing = replace(pairing, cases=_with_regions(pairing.cases, Path(layout.roi), images, problems))
    return pairing


def unpaired_note(names: Sequence[str]) -> Note:
    wording = (
        "{count} without a reference, not scored: {names}. "
        "If these are healthy controls, --missing-ref empty scores them"
    )
    return Note(
        "unpaired", wording, data={"count": pluralize(len(names), "prediction"), "names": format_list(names, 50)}
    )


def _missing_error(pairing: Pairing, missing: list[str], pred: object) -> UsageError:
    """Where a prediction may be misnamed, --missing is not advised: it would score that one as empty."""
    unused = [] if pairing.is_listed or pairing.is_by_scan else pairing.unpaired
    cause = (
        f"no prediction for {pluralize(len(missing), 'reference')}: {_with_hints(missing, unused, pairing.why_missing)}"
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
    elif pairing.is_by_scan:
        remedy = "No prediction was drawn on the same series. Check --pred-where, or "
        if pairing.seems_misnamed:
            remedy += "list the pairs with --pairs"
        else:
            remedy += "add the files. If the method made none, pass --missing empty, worst or skip"
    elif pairing.seems_misnamed:
        remedy = "Correct the paths, which are relative to the list. If a prediction was not made, leave its cell empty"
    else:
        remedy = "Check the path, or add the files. If the method made none, pass --missing empty, worst or skip"
    return UsageError(pred, cause, remedy)


def _by_name(layout: Layout, images: Path | None, problems: list[UsageError]) -> Pairing:
    predictions = [role for role in layout.predictions if role not in layout.leading]
    try:
        cases, is_single = _leading_cases(layout, images, problems)
    except UsageError as error:
        problems.append(error)
        for role in predictions:
            find_masks(Path(role.path or ""), role.flag, images, problems)  # for its own problems
        return Pairing([])
    pairing = Pairing(cases)
    for role in predictions:
        pairing = _with_prediction(pairing, role, layout, images, problems, is_one_ref=is_single)
    return pairing


def _leading_cases(layout: Layout, images: Path | None, problems: list[UsageError]) -> tuple[list[Case], bool]:
    """The cases, named by the first role that has them, and whether each role is one file."""
    is_single = all(is_single_mask(Path(role.path or "")) for role in layout.leading)
    cases: dict[str, dict[str, Source]] = {}
    for role in layout.leading:
        found = require_masks(Path(role.path or ""), role.flag, images, problems)
        is_single = is_single and len(found) == 1
        # A single mask goes by the name of its case, whatever its file is called.
        if is_single and (cases or layout.case):
            found = _renamed(found, next(iter(cases)) if cases else case_name(layout.case or ""))
        known = match_names(found, cases) if cases else {}
        problems += several_masks(found, cases, Path(role.path or ""), role.flag)
        problems += other_spaces(known, Path(role.path or ""))
        for name, source in found.items():
            cases.setdefault(known.get(name, name), {})[role.name] = source
    for role in layout.leading:
        if not role.is_optional and (lacking := [name for name in cases if role.name not in cases[name]]):
            cause = f"no mask for {pluralize(len(lacking), 'case')}: {format_list(lacking)}"
            problems.append(UsageError(role.path, cause, "Add or rename the files"))
    return [Case(name, cases[name]) for name in sorted(cases)], is_single


def _with_prediction(
    pairing: Pairing, role: Role, layout: Layout, images: Path | None, problems: list[UsageError], *, is_one_ref: bool
) -> Pairing:
    path, refs = Path(role.path or ""), [case.name for case in pairing.cases]
    is_one_pred = is_single_mask(path)
    if layout.invalid == "worst":
        preds = _usable_masks(path, role.flag, images)
    else:
        preds = (require_masks if is_one_pred else find_masks)(path, role.flag, images, problems)
    if is_one_pred and len(preds) == 1 and (is_one_ref or layout.case):
        preds = _renamed(preds, case_name(layout.case) if layout.case else refs[0])
    cases, is_by_scan = pairing.cases, False
    if _reads_headers(layout, preds):
        from segeval.dataset.by_header import match_by_header

        ref_role = layout.leading[0].name
        chosen, preds, matches, is_by_scan = match_by_header(
            {case.name: case.sources[ref_role] for case in cases},
            preds,
            layout.headers,
            are_single=is_one_ref and is_one_pred,
            share_files=layout.share_files,
        )
        refs = sorted(chosen)
        cases = [Case(name, {ref_role: chosen[name]}) for name in refs]
    else:
        matches = match_names(refs, preds)
        problems += [*several_masks(preds, refs, path, role.flag), *other_spaces(matches, path)]
    cases = _with_matches(cases, role.name, preds, matches)
    unpaired = sorted(preds.keys() - matches.values())
    if is_one_ref and (matches or is_other_case(refs[0], unpaired)):
        return Pairing(cases)  # the folder's other predictions are not this run's
    hint = "" if matches or is_by_scan else _pattern_hint(layout.leading[0], refs, role, unpaired)
    without = set(refs) - matches.keys()
    seems_misnamed = bool(without and unpaired) and (
        not matches or (not is_by_scan and may_be_misnamed(without, unpaired, matches))
    )
    if layout.missing_ref == "empty" and not seems_misnamed:
        if copies := [f"{name} (like {ref})" for name in unpaired if (ref := name_within(name, refs))]:
            cause = f"these have no reference, but are named after a case that has one: {format_list(copies)}"
            remedy = (
                "Leave them out by a pattern with {case}. If they are healthy controls, list the cases with --pairs"
            )
            problems.append(UsageError(path, cause, remedy))
        cases += [Case(name, {role.name: preds[name]}) for name in unpaired]
        return Pairing(sorted(cases, key=lambda case: case.name))
    return Pairing(cases, unpaired, pattern_hint=hint, seems_misnamed=seems_misnamed, is_by_scan=is_by_scan)


def _reads_headers(layout: Layout, preds: Mapping[str, Source]) -> bool:
    """pydicom is slow to import, so other formats do without it."""
    has_dicom = any(source.format.startswith("dicom.") for source in preds.values())
    return len(layout.leading) == len(layout.predictions) == 1 and (has_dicom or layout.headers.is_given)


def _usable_masks(path: Path, flag: str, images: Path | None) -> dict[str, Source]:
    """A case whose file would be refused, or that has two, is left without one."""
    refusals: list[UsageError] = []
    found = find_masks(path, flag, images, refusals)
    for refusal in refusals:
        log_note(str(refusal))
        if isinstance(refusal, TwoMasks):
            found.pop(refusal.case, None)
    return found


def _with_optional(pairing: Pairing, role: Role, images: Path | None, problems: list[UsageError]) -> Pairing:
    """For a role that only some cases have."""
    path, names = Path(role.path or ""), [case.name for case in pairing.cases]
    found = require_masks(path, role.flag, images, problems)
    if len(names) == len(found) == 1 and is_single_mask(path):
        found = _renamed(found, names[0])
    matches = match_names(names, found)
    unpaired = sorted({*pairing.unpaired, *(found.keys() - matches.values())})
    return replace(pairing, cases=_with_matches(pairing.cases, role.name, found, matches), unpaired=unpaired)


def _with_matches(cases: list[Case], role: str, found: dict[str, Source], matches: Mapping[str, str]) -> list[Case]:
    return [case.with_source(role, found[matches[case.name]]) if case.name in matches else case for case in cases]


def _pattern_hint(ref_role: Role, refs: list[str], pred_role: Role, preds: list[str]) -> str:
    """For two folders in which nothing pairs, although the names on both sides hold those of the cases."""
    ref, pred = pattern_for(preds, refs), pattern_for(refs, preds)
    folders = [{name.partition("/")[0] for name in side if "/" in name} for side in (refs, preds)]
    if folders[0] & folders[1] and (len(folders[0]), len(folders[1])) == (len(refs), len(preds)):
        ref = pred = "{case}"
    if not (ref or pred):
        ref, pred = patterns_by_number(refs, preds)
    sides = (
        (_SHORT_FLAGS.get(role.flag, role.flag), Path(role.path or ""), end)
        for role, end in ((ref_role, ref), (pred_role, pred))
    )
    return " ".join(f"{flag} {shlex.quote(str(path / end))}" for flag, path, end in sides if end and path.is_dir())


def _renamed(found: dict[str, Source], name: str) -> dict[str, Source]:
    return {name: next(iter(found.values()))}


def _only_case(pairing: Pairing, layout: Layout, problems: list[UsageError]) -> Pairing:
    name, where = case_name(layout.case or ""), layout.pairs or layout.leading[0].path
    cases = [case for case in pairing.cases if case.name == name]
    if pairing.cases and not cases:
        cause = f"no reference is named {name}{suggestion(name, (case.name for case in pairing.cases))}"
        problems.append(UsageError("--case", cause, f"Name one of the cases in {where}"))
    is_paired = all(role.name in case.sources for case in cases for role in layout.predictions)
    return replace(pairing, cases=cases, unpaired=[] if is_paired else pairing.unpaired)


def _with_regions(cases: list[Case], path: Path, images: Path | None, problems: list[UsageError]) -> list[Case]:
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
        hinted = _with_hints(absent, sorted(found.keys() - matches.values()), {})
        cause = f"no region of interest for {pluralize(len(absent), 'case')}: {hinted}"
        problems.append(UsageError(path, cause, "Add or rename the files, or give --roi a pattern with {case}"))
    return _with_matches(cases, ROI, found, matches)


def _with_hints(names: list[str], unused: Sequence[str], reasons: dict[str, str]) -> str:
    hinted = (
        f"{name} ({reasons[name]})" if name in reasons else name + suggestion(name, unused)
        for name in names[:_MOST_SUGGESTIONS]
    )
    return format_list([*hinted, *names[_MOST_SUGGESTIONS:]], _MOST_SUGGESTIONS)
