"""Which names stand for the same case."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from segeval.masks.names import spelling

_NAMES_TRIED = 10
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
