"""What the cohort's statistics need of a label, beyond its row."""

from typing import Any

from segeval.metrics.pair import MaskPair
from segeval.options.scoring import Settings


def label_details(pair: MaskPair, settings: Settings) -> dict[str, Any]:
    return {}
