"""Which names stand for the same case."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from segeval.masks.names import spelling

_ROLE_WORDS = re.compile(r"(?<![^/])pred_|(?:_(?:seg|mask|gt|label|pred))+$")


def match_names(wanted: Iterable[str], offered: Iterable[str]) -> dict[str, str]:
    """The offered name for each wanted one that has exactly one, under the strictest rule that finds any."""
    left, right = set(wanted), set(offered)
    matches = {name: name for name in left & right}
    for key in (spelling, _without_role):
        lefts, rights = _grouped(left - matches.keys(), key), _grouped(right - set(matches.values()), key)
        for shared in lefts.keys() & rights.keys():
            if len(lefts[shared]) == len(rights[shared]) == 1:
                matches[lefts[shared][0]] = rights[shared][0]
    return matches


def _without_role(name: str) -> str:
    return _ROLE_WORDS.sub("", spelling(name))


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups
