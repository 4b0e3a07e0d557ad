"""When two structures' names mean the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

WHITE_VALUES = {"255", "65535"}
FULL_SCALE_VALUES = {"1", *WHITE_VALUES}
_NUMBER = re.compile(r"-?[0-9]{1,19}")
_SIGNS = "+<>"  # "PTV+5" is not "PTV-5"
_SIDES = {"l": "left", "lt": "left", "left": "left", "r": "right", "rt": "right", "right": "right"}
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")  # as in LungL and LLung
_WORD = re.compile(r"l\d+|[^\W\d_]+|\d+")  # the L of the vertebra L5 is no side
# In these the order has a meaning: Lung-GTV is the lung without the tumour, and GTV_Lung is the tumour.
_ORDERED = re.compile(r"[-\N{MINUS SIGN}+<>/\\]|\d\D+\d")
_ORDERED_WORDS = {"gtv", "ctv", "itv", "ptv", "igtv", "minus", "sub", "not", "no", "without", "excl", "in", "to"}


@lru_cache(maxsize=4096)
def is_number(name: str) -> bool:
    return _NUMBER.fullmatch(name) is not None


@lru_cache(maxsize=4096)
def spelling(name: str) -> str:
    """The name without regard to letter case, Unicode form or outer spaces."""
    return unicodedata.normalize("NFKC", name).casefold().strip()


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """The name without regard to the spaces and punctuation that only separate words."""
    text = spelling(name)
    if is_number(text):
        return str(int(text))
    kept = "".join(
        letter if unicodedata.category(letter)[0] in "LMN" or letter in _SIGNS else " " for letter in text
    ).strip()
    key = re.sub(r"(?<=[0-9]) +(?=[0-9])", ".", kept).replace(" ", "")  # "PTV 1.5" is not "PTV 15"
    if text.endswith(("-", "\N{MINUS SIGN}")):  # "ER-" is not "ER"
        key += "-"
    return key if key and not is_number(key) else text  # "#15" is not the value 15


@lru_cache(maxsize=4096)
def sided_words(name: str) -> tuple[str | None, tuple[str, ...]]:
    """The side that a name states, "left" or "right", and its other words, in order if their order has a meaning."""
    words = _words(name)
    places = [place for place, word in enumerate(words) if word in _SIDES]
    side = None
    if len(places) == 1 and any(len(word) > 1 and word.isalpha() and word not in _SIDES for word in words):
        side = _SIDES[words.pop(places[0])]
    is_ordered = len(words) > 1 and (_ORDERED.search(name) or _ORDERED_WORDS.intersection(words))
    return side, tuple(words if is_ordered else sorted(words))


def _words(name: str) -> list[str]:
    return _WORD.findall(_WORD_START.sub(" ", unicodedata.normalize("NFKC", name)).casefold())


@lru_cache(maxsize=4096)
def _word_keys(name: str) -> list[tuple[object, ...]]:
    """Names that share one of these have the same words, in any order and with any word for the side."""
    side, words = sided_words(name)
    key = name_key(name)
    # Signs, marks and decimal points are in no word, so names with them are only compared as they are.
    if not words or not key.isalnum() or is_number(key):
        return []
    keys: list[tuple[object, ...]] = [(side, words)]
    if side:  # so that "Lt Femoralhead" is "Femoral_Head_L"
        keys.append((side, "".join(word for word in _words(name) if word not in _SIDES)))
    return keys


def name_keys(masks: Iterable[Iterable[str]]) -> dict[str, str]:
    """A key for each name in some masks; equal keys are one structure.

    Where one mask tells two structures apart by punctuation alone ("PTV5" and "PTV-5"), it counts. So does the order
    of the words, or the word for the side.
    """
    listed = dict.fromkeys(map(tuple, masks))  # most masks of a cohort hold the same names
    contested = set()
    for mask in listed:
        spellings: dict[str, str] = {}
        for name in mask:
            if spellings.setdefault(name_key(name), spelling(name)) != spelling(name):
                contested.add(name_key(name))
    names = dict.fromkeys(name for mask in listed for name in mask)
    keys = {name: spelling(name) if name_key(name) in contested else name_key(name) for name in names}
    for alike in _with_same_words(keys):
        if all(len(alike.intersection(map(keys.__getitem__, mask))) < 2 for mask in listed):
            keys = {name: min(alike) if key in alike else key for name, key in keys.items()}
    return keys


def _with_same_words(keys: Mapping[str, str]) -> list[frozenset[str]]:
    """The groups of different keys whose names have the same words."""
    first_key: dict[object, str] = {}
    groups: dict[str, frozenset[str]] = {}
    for name, key in keys.items():
        for words in _word_keys(name):
            if (other := first_key.setdefault(words, key)) != key:
                joined = groups.get(key, frozenset([key])) | groups.get(other, frozenset([other]))
                groups |= dict.fromkeys(joined, joined)
    return list(dict.fromkeys(groups.values()))


@lru_cache(maxsize=2**16)
def is_same_name(one: str, other: str) -> bool:
    return name_key(one) == name_key(other) or not set(_word_keys(one)).isdisjoint(_word_keys(other))


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that means the same. One with the words in the same order is preferred."""
    same = [other for other in known if is_same_name(name, other)]
    return min(same, key=lambda other: name_key(other) != name_key(name), default=None)


def has_wildcard(name: str) -> bool:
    return "*" in name or "?" in name


def matches_wildcard(name: str, pattern: str) -> bool:
    """* stands for any text and ? for one character. Letter case, spaces and punctuation do not count."""
    pieces = re.split(r"([*?])", pattern)
    key = "".join(piece if has_wildcard(piece) else re.sub(r"[^\w+<>]|_", "", spelling(piece)) for piece in pieces)
    return not is_number(name) and fnmatchcase(name_key(name).replace(".", ""), key)


def are_opposite_sides(one: str, other: str) -> bool:
    return {sided_words(one)[0], sided_words(other)[0]} == {"left", "right"}


def shared_name(ref_name: str, pred_name: str) -> str | None:
    """The label for two sides' only structures, if they are the same one under different names."""
    if ref_name != pred_name and {ref_name, pred_name} <= FULL_SCALE_VALUES:
        return "1"
    if is_number(ref_name) != is_number(pred_name):
        return pred_name if is_number(ref_name) else ref_name
    return None


def may_be_minus(name: str, other: str) -> bool:
    """Whether two names of one key differ by a hyphen before a number: PTV-5 may be PTV5, or the PTV less 5 mm."""
    attached = [len(re.findall(r"[^\W\d_]\d", text)) for text in (name, other)]
    return attached[0] < attached[1] and re.search(r"[-\N{MINUS SIGN}]\s*\d", name) is not None


def is_typo(name: str, known: str) -> bool:
    """Whether letters were swapped, or one was added or dropped. "Parotid_L" and "Parotid_R" are two structures."""
    one, other = Counter(name_key(name)), Counter(name_key(known))
    changed = list(((one - other) + (other - one)).elements())
    digits = [re.findall(r"[0-9]+", text) for text in (name, known)]
    is_suffix = name_key(name)[:-1] == name_key(known) or name_key(known)[:-1] == name_key(name)  # "GTVn", "Lung_L"
    return len(changed) <= 1 and min(one.total(), other.total()) >= 4 and digits[0] == digits[1] and not is_suffix


def label_order(name: str) -> tuple[bool, int, str, str]:
    """Numbers in order of size, then names."""
    return (False, int(name), "", name) if is_number(name) else (True, 0, spelling(name), name)
