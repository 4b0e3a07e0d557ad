"""What challenge protocols and the confusion table need of a whole case."""

from typing import Any

from segeval.masks.aligned import AlignedCase
from segeval.options.scoring import Settings


def case_details(case: AlignedCase, settings: Settings) -> dict[str, Any]:
    return {}
