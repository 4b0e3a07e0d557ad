"""Whether --threshold fits the predictions' scale, where one file cannot tell."""

from collections.abc import Iterable, Mapping
from typing import Any

from segeval.errors import CohortError


def threshold_failure(details: Iterable[Mapping[str, Any]], threshold: float | None) -> CohortError | None:
    """Bytes that reach only 1 are a map that finds nothing if other predictions have shades, and else a mask."""
    maps = [image for image in details if "has_shades" in image]
    if any(image["has_shades"] for image in maps) or not any(image["highest"] == 1 for image in maps):
        return None
    cause = f"some predictions are masks whose values range from 0 to 1, so none can be above {threshold:g}"
    return CohortError("--threshold", cause, "Pass --threshold 0.5, which also fits masks of 0 and 255")
