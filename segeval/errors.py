"""What can go wrong, in the user's words."""

import re
from collections.abc import Iterable, Mapping
from typing import Any


class SegevalError(Exception):
    """A problem that the user can fix: what it concerns, its cause and the remedy."""

    exit_status = 1
    result: Any = None  # the tables that were made all the same

    def __init__(self, subject: object, cause: str, remedy: str) -> None:
        super().__init__(str(subject), cause, remedy)
        self.subject, self.cause, self.remedy = str(subject), cause, remedy

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}. {self.remedy}."


class UsageError(SegevalError):
    """The options, the pairing or the output folder were refused before any work."""

    exit_status = 2


class InputError(SegevalError):
    """One file, or one pair of files, cannot be scored."""


class OutputError(SegevalError):
    """A result could not be written."""


class CohortError(SegevalError):
    """Cases failed, or their results cannot be summarised together."""


class GateError(SegevalError):
    """A `--require` limit was not met."""

    exit_status = 3


# What differs between the messages of one cause: paths, file names, numbers and a grid's axis codes such as RAS.
_PARTICULAR = r"\S*[/\\]\S*|\S+\.[A-Za-z]\S*|\S*[0-9]\S*|\b[LRAPSI]{2,3}\b"


def cause_key(message: str, case: str = "") -> str:
    """The same text for all messages that differ only in their subject, the case's name, files, numbers or grids."""
    words = message.partition(": ")[2] or message
    if len(case) > 1:  # a case may be called "a"
        words = re.sub(rf"(?<![A-Za-z]){re.escape(case)}(?![A-Za-z])", "0", words)
    words = re.sub(_PARTICULAR, "#", words)
    return re.sub(r"#(?:\W|\b(?:x|by|and|more)\b)*", "", words)  # so that lists of any length are alike


def group_by_cause(messages: Mapping[str, str]) -> list[str]:
    """From each case's error message, one message for each cause: its first case's, with the names of the others."""
    groups: dict[str, list[str]] = {}
    for case in sorted(messages):
        groups.setdefault(cause_key(messages[case], case), []).append(case)
    return [
        messages[first]
        + (f" The same cause in {pluralize(len(rest), 'more case')}: {format_list(rest)}." if rest else "")
        for first, *rest in groups.values()
    ]


def format_list(items: Iterable[object], most: int = 10) -> str:
    """Items for a message, with a count in place of a long tail."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "none") + rest


def as_unicode(text: object) -> str:
    """Text that can be written as UTF-8, though it may hold a file name that is in another encoding."""
    return str(text).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def nearest_spelling(word: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    by_folded = {name.casefold(): name for name in known}
    return next((by_folded[match] for match in get_close_matches(word.casefold(), by_folded, n=1)), None)


def suggestion(word: str, known: Iterable[str]) -> str:
    """ " (nearest: x)" for a message, or nothing if no spelling is near."""
    nearest = nearest_spelling(word, known)
    return f" (nearest: {nearest})" if nearest else ""
