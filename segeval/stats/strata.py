"""strata.csv: Dice by an image's lesion load, and detection and Dice by a lesion's size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from segeval.masks.grid import Floats
from segeval.stats.images import Flags, Images
from segeval.stats.intervals import Estimate, mean_estimate, pooled_mean, pooled_share

COLUMNS = ("label", "by", "stratum", "from_ml", "to_ml", "metric", "value", "ci_low", "ci_high", "n")
FLOAT32_SLACK = 1 + 1e-6  # so that a spacing stored as float32 does not put 1 mL below 1 mL


def strata_rows(images: Images, bins_ml: Sequence[float]) -> list[dict[str, Any]]:
    """Every stratum has its rows, also when it is empty."""
    lesioned, seed = images.lesioned, images.seed
    strata = list(zip((0.0, *bins_ml), (*bins_ml, None), strict=True))
    rows = []

    def add(by: str, low: float, high: float | None, metric: str, estimate: Estimate, n: int) -> None:
        name = f">={low:g}" if high is None else f"{low:g} to <{high:g}" if low else f"<{high:g}"
        rows.append(dict(zip(COLUMNS, (images.label, by, name, low, high, metric, *estimate, n), strict=True)))

    for low, high in strata if "dice" in images.places else ():
        dice = np.where(_within(lesioned["ref_ml"], low, high), lesioned["dice"], np.nan)
        add("lesion_load", low, high, "dice", mean_estimate(dice, lesioned.subjects, seed), lesioned.n(dice))
    if not images.has_lesions:
        return rows
    outcomes = np.array(lesioned.lesion_column("outcome"), str)
    sizes_ml, dice = (np.array(lesioned.lesion_column(name), np.float64) for name in ("ref_volume_ml", "dice"))
    for low, high in strata:
        kept = _within(sizes_ml, low, high) & (outcomes != "false_positive")
        subjects, count = lesioned.lesion_subjects[kept], int(kept.sum())
        rate = pooled_share((outcomes[kept] == "detected") * 1.0, np.ones(count), subjects, seed)
        add("lesion_size", low, high, "detection_rate", rate, count)
        add("lesion_size", low, high, "dice", pooled_mean(dice[kept], subjects, seed), count)
    return rows


def _within(volumes_ml: Floats, low: float, high: float | None) -> Flags:
    volumes_ml = volumes_ml * FLOAT32_SLACK
    return (volumes_ml >= low) & (volumes_ml < (high or np.inf))
