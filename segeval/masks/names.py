"""When two structures' names mean the same."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

_FULL_SCALE_VALUES = {"1", "255", "65535"}
_NUMBER = re.compile(r"-?[0-9]{1,19}")


def is_number(name: str) -> bool:
    return _NUMBER.fullmatch(name) is not None


@lru_cache(maxsize=4096)
def spelling(name: str) -> str:
    """The name without regard to letter case, Unicode form or outer spaces."""
    return unicodedata.normalize("NFKC", name).casefold().strip()


@lru_cache(maxsize=4096)
def name_key(name: str) -> str:
    """The name without regard to spaces and punctuation either."""
    text = spelling(name)
    if is_number(text):
        return str(int(text))
    letters = "".join(letter for letter in text if unicodedata.category(letter)[0] in "LMN")
    return letters if letters and not is_number(letters) else text  # "1.5" is not the value 15


def name_keys(masks: Iterable[Iterable[str]]) -> dict[str, str]:
    """A key for each name in some masks; equal keys are one structure.

    Where one mask tells two structures apart by punctuation alone ("PTV+5" and "PTV-5"), it counts.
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
    if ref_name != pred_name and {ref_name, pred_name} <= _FULL_SCALE_VALUES:
        return "1"
    if is_number(ref_name) != is_number(pred_name):
        return pred_name if is_number(ref_name) else ref_name
    return None


def label_order(name: str) -> tuple[bool, int, str]:
    """Numbers in order of size, then names."""
    return (False, int(name), "") if is_number(name) else (True, 0, spelling(name))
