import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, get_args

from segeval.errors import UsageError
from segeval.options.declare import OneOrMore, Options, option

ProtocolName = Literal[
    "brats2023-gli", "brats2023-ssa", "brats2023-ped", "brats2023-men", "brats2023-met",
    "isles2022", "isles2024", "atlas", "wmh2017", "autopet", "picai", "panoptica", "nnunet",
]  # fmt: skip
WMH_OTHER_PATHOLOGY = "2"
_NOT_NEGATIVE = (0, math.inf)


@dataclass(frozen=True, kw_only=True)
class MetricOptions(Options):
    """Metrics."""

    metrics: Sequence[str] = option(
        ("overlap", "volume", "surface", "lesion"),
        "Families or single metrics, between commas, or all. Any percentile works, as in hd99_mm.",
        metavar="NAMES",
    )
    surface: Literal["surfel", "voxel", "voxel-pooled"] = option(
        "surfel", "Surfaces as in DeepMind's surface-distance (surfel), MONAI (voxel) or MedPy (voxel-pooled)."
    )
    surface_connectivity: Literal[6, 18, 26] = option(
        6, "For voxel surfaces: the neighbours among which a surface voxel has background."
    )
    tolerance: OneOrMore[float] = option(
        (1.0,),
        "The distance in mm that nsd accepts. Several, between commas, add columns such as nsd_2mm.",
        metavar="MM",
        within=_NOT_NEGATIVE,
    )
    label_tolerance: Sequence[str] = option((), "One label's own tolerance. Repeatable.", metavar="LABEL=MM")
    apl_tolerance: float = option(
        0.0, "The distance in mm within which apl_mm accepts a contour.", metavar="MM", within=_NOT_NEGATIVE
    )
    miss_distance: float | None = option(
        None, "The distance in mm for a missed image, in place of its diagonal.", metavar="MM", within=_NOT_NEGATIVE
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
        within=_NOT_NEGATIVE,
    )
    lesion_distances: bool = option(False, "Add each lesion's surface distances to lesions.csv.")
    confusion: bool = option(False, "Write confusion.csv: which labels were taken for which.")
    protocol: ProtocolName | None = option(
        None,
        f"Also score by a challenge's or a tool's own rules, into protocol.csv: {', '.join(get_args(ProtocolName))}.",
        metavar="NAME",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for text in self.label_tolerance:
            if not re.fullmatch(r".+=\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*", text):
                raise UsageError("--label-tolerance", f"{text!r} is not valid", "Give LABEL=MM, as in liver=2.5")
        if not self.tolerance:
            raise UsageError("--tolerance", "it has no value", "Give a distance in mm")
        if self.surface == "surfel" and self.surface_connectivity != 6:
            remedy = "Add --surface voxel or --surface voxel-pooled"
            raise UsageError("--surface-connectivity", "it applies only to voxel surfaces", remedy)

    @property
    def nsd_tolerance_mm(self) -> float:
        return self.tolerance[0]

    @property
    def label_tolerances_mm(self) -> dict[str, float]:
        parts = (text.rpartition("=") for text in self.label_tolerance)
        return {label.strip(): float(mm) for label, _, mm in parts}

    @property
    def metric_words(self) -> frozenset[str]:
        return words_of(tuple(self.metrics))

    @property
    def ref_only_labels(self) -> tuple[str, ...]:
        """Values that the protocol's references hold and its predictions do not."""
        return (WMH_OTHER_PATHOLOGY,) if self.protocol == "wmh2017" else ()


@lru_cache(maxsize=16)
def words_of(texts: tuple[str, ...]) -> frozenset[str]:
    return frozenset(word.strip().lower() for text in texts for word in text.split(","))
