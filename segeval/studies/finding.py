"""Any number of masks for each case, found by name or by a list."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from segeval.errors import UsageError, counted
from segeval.options.declare import FilePath
from segeval.options.studies import RegionOptions, ScanOptions
from segeval.pairing.case import Case
from segeval.pairing.finding import images_path, is_single_mask, require_masks
from segeval.pairing.listed import listed_cases
from segeval.pairing.matching import match_names
from segeval.pairing.pairs import with_hints, with_regions
from segeval.readers.source import Source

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
        raise UsageError(path, f"no mask for {counted(len(gaps), 'case')}: {names}", remedy)
    return [replace(case, lacks_automatic=AUTOMATIC not in case.masks) for case in cases]
