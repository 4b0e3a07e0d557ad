"""References, predictions and regions of interest, paired by name or by a list."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from segeval.errors import UsageError, counted, listing, suggestion
from segeval.options.declare import FilePath
from segeval.options.evaluate import EvaluateOptions
from segeval.pairing.case import Case, Pairing
from segeval.pairing.finding import case_name, find_masks, images_path, is_single_mask, require_masks
from segeval.pairing.listed import listed_cases
from segeval.pairing.matching import (
    is_other_case,
    match_names,
    may_be_misnamed,
    name_within,
    pattern_for,
    patterns_by_number,
)
from segeval.pairing.search import one_search
from segeval.readers.source import Source

_MOST_SUGGESTIONS = 10


def pair_cases(options: EvaluateOptions) -> Pairing:
    problems: list[UsageError] = []
    try:
        pairing = pair_what_can_be(options, problems)
    except UsageError as error:
        problems.append(error)
    if len(problems) > 1:
        first = problems[0]
        more = f"{first.remedy}. `segeval check` lists this and {counted(len(problems) - 1, 'more problem')}"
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
        f"{counted(len(names), 'prediction')} without a reference, not scored: {listing(names, 50)}. "
        "If these are healthy controls, --missing-ref empty scores them"
    )


def _missing_error(pairing: Pairing, missing: list[str], pred: object) -> UsageError:
    """Where a prediction may be misnamed, --missing is not advised: it would score that one as empty."""
    unused = [] if pairing.is_listed else pairing.unpaired
    cause = (
        f"no prediction for {counted(len(missing), 'reference')}: {with_hints(missing, unused, pairing.why_missing)}"
    )
    if unused:
        cause += f"; no reference for {counted(len(unused), 'prediction')}: {listing(unused)}"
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
            cause = f"these have no reference, but are named after a case that has one: {listing(copies)}"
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
        cause = f"no region of interest for {counted(len(absent), 'case')}: {hinted}"
        problems.append(UsageError(path, cause, "Add or rename the files, or give --roi a pattern with {case}"))
    return [replace(case, roi=found[matches[case.name]]) if case.name in matches else case for case in cases]


def with_hints(names: list[str], unused: Sequence[str], reasons: dict[str, str]) -> str:
    hinted = (
        f"{name} ({reasons[name]})" if name in reasons else name + suggestion(name, unused)
        for name in names[:_MOST_SUGGESTIONS]
    )
    return listing([*hinted, *names[_MOST_SUGGESTIONS:]], _MOST_SUGGESTIONS)
