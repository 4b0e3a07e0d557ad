"""What the cohort's statistics need of a label, beyond its row."""

from typing import Any

from segeval.metrics.pair import MaskPair
from segeval.metrics.probabilities import THRESHOLDS, probabilities
from segeval.options.scoring import Settings


def label_details(pair: MaskPair, settings: Settings) -> dict[str, Any]:
    """The volumes are here too, as the strata need them whatever --metrics says."""
    details: dict[str, Any] = {"predicted": int(pair.masks.has_prediction)}
    if pair.grid.physical:
        details |= {"ref_ml": pair.ref.voxels * pair.grid.voxel_ml, "pred_ml": pair.pred.voxels * pair.grid.voxel_ml}
    if settings.threshold is not None:
        soft = probabilities(pair.masks)
        details["highest"] = soft.highest
        if settings.threshold >= 1:
            details["has_shades"] = bool(((soft.values != 0) & (soft.values != soft.highest)).any())
        if soft.in_range:
            details["ref_voxels"] = pair.ref.voxels
            details["above_thresholds"] = [soft.predicted_voxels, soft.found_voxels]
            # An erased false positive leaves a slice no peak of its own, but it was above --threshold.
            erased = sum(it <= settings.threshold for it in THRESHOLDS) if pair.masks.pred_lesions_lost else 0
            details["exceeded_thresholds"] = max(soft.exceeded_thresholds, erased)
            details["calibration"] = [part.tolist() for part in soft.calibration]
    return details
