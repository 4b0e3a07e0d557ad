"""Which names stand for the same case."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import combinations, combinations_with_replacement

from segeval.dataset.bids import same_scans
from segeval.errors import nearest_spelling
from segeval.labels.names import spelling

_NAMES_TRIED = 10
_NUMBERS = re.compile(r"([0-9]+)")
_ROLE_WORDS = re.compile(r"(?<![^/])pred_|(?:_(?:seg|mask|gt|label|pred|detection_map))+$")


def match_names(wanted: Iterable[str], offered: Iterable[str]) -> dict[str, str]:
    """The offered name for each wanted one that has exactly one, under the strictest rule that finds any."""
    left, right = set(wanted), set(offered)
    matches = {name: name for name in left & right}
    for key in (spelling, _without_role):
        lefts, rights = _grouped(left - matches.keys(), key), _grouped(right - set(matches.values()), key)
        for shared in lefts.keys() & rights.keys():
            if len(lefts[shared]) == len(rights[shared]) == 1:
                matches[lefts[shared][0]] = rights[shared][0]
    if matches.keys() != left:
        taken = set(matches.values())
        by_scan = same_scans(left, right).items()  # among all names, so that no mask gets what its sibling left over
        matches |= {name: other for name, other in by_scan if name not in matches and other not in taken}
    # A case folder on one side, and on the other the only mask within a folder of that name.
    for wanted_name, offered_name in _folders_of_one(left - matches.keys(), right, right - set(matches.values())):
        matches[wanted_name] = offered_name
    for offered_name, wanted_name in _folders_of_one(right - set(matches.values()), left, left - matches.keys()):
        matches[wanted_name] = offered_name
    return matches


def pattern_for(names: Sequence[str], longer: Sequence[str]) -> str | None:
    """A pattern under which the longer names would be these names, if the first few agree on one."""
    patterns = set()
    for name in names[:_NAMES_TRIED]:
        as_word = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])")
        forms = {as_word.sub("{case}", other) for other in longer if as_word.search(other)}
        is_per_structure = len(forms) > 1 and all("{case}/" in form for form in forms)
        patterns |= {form.rpartition("/")[0] + "/{label}" for form in forms} if is_per_structure else forms
    return patterns.pop() if len(patterns) == 1 else None


def patterns_by_number(refs: Sequence[str], preds: Sequence[str]) -> tuple[str | None, str | None]:
    """A pattern for each side, if its names differ in one number only and the sides share such numbers."""
    patterns, numbers = [], []
    for names in (refs, preds):
        pieces = [_NUMBERS.split(name) for name in names]
        if len(set(map(len, pieces))) != 1:
            return None, None
        columns = list(zip(*pieces, strict=True))
        varying = {column for column in columns if len(set(column)) > 1}
        if len(varying) != 1:
            return None, None
        patterns.append("".join("{case}" if column in varying else column[0] for column in columns))
        numbers.append({cell for cell in varying.pop() if cell.isdecimal()})
    return (patterns[0], patterns[1]) if numbers[0] & numbers[1] else (None, None)


def is_other_case(name: str, others: Collection[str]) -> bool:
    """Whether the others are named as this case is, and none of them may stand for it."""
    return _form(name) in map(_form, others) and not may_be_misnamed([name], others, ())


def name_within(name: str, names: Collection[str]) -> str | None:
    """One of the names that this one holds as whole words, as "case_7 copy" holds case_7. A bare number must lead."""
    words = list(re.finditer(r"[^\W_]+", name))
    parts = (name[first.start() : last.end()] for first, last in combinations_with_replacement(words, 2))
    return next((part for part in parts if part in names and (name.startswith(part) or not part.isdecimal())), None)


def may_be_misnamed(wanted: Collection[str], offered: Collection[str], paired: Iterable[str]) -> bool:
    """Whether any of the names that are left over on the two sides may stand for one case."""
    # control_2 beside the paired patient_2 shows that the controls are numbered by themselves.
    taken = set(map(_numbers, paired)) - {()}
    series = {_form(name) for name in offered if _numbers(name) in taken}
    others = [name for name in offered if _form(name) not in series]
    for names, counterparts in ((wanted, others), (others, wanted)):
        runs = {run for name in counterparts for run in _runs(_numbers(name))}
        for name in names:
            numbers = _numbers(name)
            is_alike = numbers in runs if numbers else nearest_spelling(name, counterparts) is not None
            if is_alike:
                return True
    return False


def _form(name: str) -> str:
    return _NUMBERS.sub("#", name)


def _numbers(name: str) -> tuple[str, ...]:
    return tuple(digits.lstrip("0") for digits in _NUMBERS.findall(name))


def _runs(numbers: tuple[str, ...]) -> list[tuple[str, ...]]:
    """A name may have gained numbers, as case_7 does in fold2/case_7_0000."""
    return [numbers[start:stop] for start, stop in combinations(range(len(numbers) + 1), 2)]


def _folders_of_one(names: set[str], others: set[str], free: set[str]) -> list[tuple[str, str]]:
    """Each name that is a folder with exactly one of the others below it, if that one is still free."""
    below = defaultdict(list)
    for other in others if names and free else ():
        parts = spelling(other).split("/")
        for depth in range(1, len(parts)):
            below["/".join(parts[:depth])].append(other)
    claims = [
        (alike[0], below[key][0])
        for key, alike in _grouped(names, spelling).items()
        if len(alike) == len(below[key]) == 1
    ]
    claimed = Counter(other for _, other in claims)
    return [(name, other) for name, other in claims if other in free and claimed[other] == 1]


def _without_role(name: str) -> str:
    return _ROLE_WORDS.sub("", spelling(name))


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups
