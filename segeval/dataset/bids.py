"""BIDS names: which scan a mask belongs to, whatever the mask is called."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from segeval.errors import UsageError, format_list, pluralize

SUBJECT, VISIT = "sub", "ses"
_NAME = re.compile(r"(?P<entities>sub-[^\W_][^_]*(?:_[a-z]+-[^_]+)*)(?:_(?P<suffix>.+))?")
_OF_THE_MASK = frozenset(("desc", "label", "seg", "atlas", "space", "res", "den"))  # the others name the scan
_TEMPLATE = re.compile(r"MNI|ICBM|IXI|Talairach|fsaverage|fsLR|UNCInfant|OASIS|NKI|PAM50", re.IGNORECASE)


class BidsName(NamedTuple):
    entities: dict[str, str]
    suffix: str

    @property
    def scan(self) -> tuple[tuple[str, str], ...]:
        return tuple(sorted(item for item in self.entities.items() if item[0] not in _OF_THE_MASK))

    def fits(self, other: "BidsName") -> bool:
        """Whether both may be of one scan. Either may leave out an entity, such as the only run."""
        return all(other.entities.get(key, value) == value for key, value in self.scan)


def parse(name: str) -> BidsName | None:
    """From a case's name, which may begin with folders. A folder may give the visit."""
    *folders, stem = name.split("/")
    if not (match := _NAME.fullmatch(stem)):
        return None
    parts = [*(folder for folder in folders if re.fullmatch("ses-[^_]+", folder)), *match["entities"].split("_")]
    entities = {key: value for key, _, value in (part.partition("-") for part in parts)}
    suffix = match["suffix"] or ""
    # In sub-01_visit2_mask, "visit2" may tell scans apart, but nothing says so.
    return None if "_" in suffix or suffix.isdecimal() else BidsName(entities, suffix)


def dataset_of(name: str) -> str:
    """The folders above the subject's."""
    return name.partition(f"{SUBJECT}-")[0]


def entity_of_each(names: Iterable[str], key: str) -> dict[str, str] | None:
    """Such as sub-01 or ses-2, by name. None unless every name has it."""
    found = {}
    for name in names:
        parsed = parse(name)
        if parsed is None or key not in parsed.entities:
            return None
        found[name] = f"{key}-{parsed.entities[key]}"
    return found


def fitting_names(wanted: Iterable[str], offered: Iterable[str]) -> dict[str, list[str]]:
    """For each wanted BIDS name, the offered ones that may be of its scan; those that surely are, if there are any."""
    by_subject = defaultdict(list)
    for name, parsed in _parsed(offered):
        by_subject[parsed.entities[SUBJECT]].append((name, parsed))
    fitting = {}
    for name, own in _parsed(wanted):
        others = [(other, parsed) for other, parsed in by_subject[own.entities[SUBJECT]] if own.fits(parsed)]
        fitting[name] = [other for other, parsed in others if parsed.scan == own.scan] or [other for other, _ in others]
    return fitting


def same_scans(wanted: Collection[str], offered: Collection[str]) -> dict[str, str]:
    """The offered name for each wanted one, where each is the only one that fits the other."""
    forth, back = fitting_names(wanted, offered), fitting_names(offered, wanted)
    return {name: others[0] for name, others in forth.items() if len(others) == 1 and back[others[0]] == [name]}


def several_masks(names: Collection[str], others: Collection[str], path: Path, flag: str) -> list[UsageError]:
    """The problem, if a scan has several of these masks. `others` are the names that they are to pair with."""
    by_scan = defaultdict(list)
    for name, parsed in _parsed(names):
        by_scan[dataset_of(name), parsed.scan].append((name, parsed))
    shared = [
        masks
        for masks in by_scan.values()
        # Names that differ only at their ends, and pair as they are, may be the left and the right.
        if any(parsed.entities != masks[0][1].entities for _, parsed in masks)
        or (len(masks) > 1 and not any(name in others for name, _ in masks) and _has_one(masks, others))
    ]
    if not shared:
        return []
    stems = [name.rpartition("/")[2] for name, _ in shared[0]]
    cause = f"{pluralize(len(shared), 'scan')} with several masks, such as {format_list(stems, 4)}"
    remedy = f"Choose one by giving {flag} a pattern that matches only that mask"
    if path.is_dir():
        patterns = (shlex.quote(str(path / "**" / f"*_{_ending(parsed)}.*")) for _, parsed in shared[0][:4])
        remedy = f"Choose one with {' or '.join(f'{flag} {pattern}' for pattern in dict.fromkeys(patterns))}"
    return [UsageError(path, cause, remedy)]


def _has_one(masks: list[tuple[str, BidsName]], others: Collection[str]) -> bool:
    """Whether the other side has a single mask for their scan."""
    name = masks[0][0]
    subject = f"{SUBJECT}-{masks[0][1].entities[SUBJECT]}"
    return len(fitting_names([name], (other for other in others if subject in other))[name]) == 1


def other_spaces(matches: Mapping[str, str], path: object) -> list[UsageError]:
    """The problem, if paired masks lie in different spaces. A name without a space is in the scan's own."""
    apart = []
    for names in matches.items():
        spaces = [parsed.entities.get("space") for _, parsed in _parsed(names)]
        if len(set(spaces)) == 2 and (all(spaces) or any(_TEMPLATE.match(space or "") for space in spaces)):
            apart.append([name.rpartition("/")[2] for name in names])
    if not apart:
        return []
    cause = f"the masks of {pluralize(len(apart), 'case')} are in different spaces, such as {' and '.join(apart[0])}"
    remedy = "Transform them into one space. If only the names differ, rename the files or list them with --pairs"
    return [UsageError(path, cause, remedy)]


def _ending(name: BidsName) -> str:
    own = [f"{key}-{value}" for key, value in name.entities.items() if key in _OF_THE_MASK]
    return "_".join(filter(None, [*own, name.suffix]))


def _parsed(names: Iterable[str]) -> Iterator[tuple[str, BidsName]]:
    return ((name, parsed) for name in sorted(names) if f"{SUBJECT}-" in name and (parsed := parse(name)))
