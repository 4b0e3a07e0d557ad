import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from segeval.errors import UsageError
from segeval.options.declare import Options, option


@dataclass(frozen=True, kw_only=True)
class MetricOptions(Options):
    """Metrics."""

    metrics: Sequence[str] = option(
        ("overlap", "volume", "surface", "lesion"),
        "Families or single metrics, between commas, or all.",
        metavar="NAMES",
    )
    tolerance: float = option(1.0, "The distance in mm that nsd accepts.", metavar="MM", within=(0, math.inf))
    label_tolerance: Sequence[str] = option((), "One label's own tolerance. Repeatable.", metavar="LABEL=MM")
    miss_distance: float | None = option(
        None,
        "The distance in mm for a missed image, in place of its diagonal.",
        metavar="MM",
        within=(0, math.inf),
    )
    connectivity: Literal[6, 18, 26] = option(26, "The neighbours that join voxels into a lesion.")
    match_iou: float | None = option(
        None,
        "Match lesions one to one, at this IoU or more. Without it, any overlap detects.",
        metavar="T",
        within=(0, 1),
    )
    min_lesion_ml: float = option(
        0.0,
        "Leave smaller reference lesions and false positives out of the lesion metrics.",
        metavar="ML",
        within=(0, math.inf),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for text in self.label_tolerance:
            if not re.fullmatch(r".+=\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*", text):
                raise UsageError("--label-tolerance", f"{text!r} is not valid", "Give LABEL=MM, as in liver=2.5")

    @property
    def label_tolerances_mm(self) -> dict[str, float]:
        parts = (text.rpartition("=") for text in self.label_tolerance)
        return {label.strip(): float(mm) for label, _, mm in parts}
