"""Notes: facts about a run that leave the meaning of its numbers as it is."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from segeval.errors import format_list

LOGGER = logging.getLogger("segeval")
_MOST_NAMED_CASES = 5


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


def log_note(note: Note) -> None:
    LOGGER.info("%s", note)
