"""When two structures' names mean the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

WHITE_VALUES = {"255", "65535"}
FULL_SCALE_VALUES = {"1", *WHITE_VALUES}
_NUMBER = re.compile(r"-?[0-9]{1,19}")
_SIGNS = "+<>"  # "PTV+5" is not "PTV-5"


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


def name_keys(masks: Iterable[Iterable[str]]) -> dict[str, str]:
    """A key for each name in some masks; equal keys are one structure.

    Where one mask tells two structures apart by punctuation alone ("PTV5" and "PTV-5"), it counts.
    """
    names: dict[str, None] = {}
    contested = set()
    for mask in masks:
        spellings: dict[str, str] = {}
        for name in mask:
            names[name] = None
            if spellings.setdefault(name_key(name), spelling(name)) != spelling(name):
                contested.add(name_key(name))
    return {name: spelling(name) if name_key(name) in contested else name_key(name) for name in names}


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
