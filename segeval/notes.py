"""Notes: facts about a run that leave the meaning of its numbers as it is."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from segeval.errors import format_list

LOGGER = logging.getLogger("segeval")
_MOST_NAMED_CASES = 5
# These belong to one call, so that a call never changes the logger, which its caller and other threads share.
_QUIET = ContextVar("quiet", default=False)
_REWORD: ContextVar[Callable[[str], str]] = ContextVar("reword", default=str)


@dataclass(frozen=True)
class Note:
    """Code tests a note's `code` and `data`, never its words.

    `wording` is a template for `data`. Users' text belongs in `data`, and case names in `cases`, so that a report
    can hide them.
    """

    code: str
    wording: str
    cases: tuple[str, ...] = ()
    data: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __str__(self) -> str:
        text = self.wording.format_map(self.data) if self.data else self.wording
        return f"{text}: {format_list(self.cases, _MOST_NAMED_CASES)}" if self.cases else text


def log_note(note: Note | str) -> None:
    """At the level of a warning, which Python prints even if a program has not set up logging."""
    if not _QUIET.get():
        LOGGER.warning("note: %s", _REWORD.get()(str(note)))


def log_error(message: object) -> None:
    """For a failure that does not end the run at once, such as that of one case."""
    LOGGER.error("error: %s", _REWORD.get()(str(message)))


@contextmanager
def logging_style(*, quiet: bool, reword: Callable[[str], str] = str) -> Iterator[None]:
    quiet_before, reword_before = _QUIET.set(quiet), _REWORD.set(reword)
    try:
        yield
    finally:
        _QUIET.reset(quiet_before)
        _REWORD.reset(reword_before)
