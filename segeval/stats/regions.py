"""regions.csv: detection, false lesions, Dice and volumes in each region of an atlas."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from segeval.errors import CohortError, format_list
from segeval.metrics.regions import OUTSIDE
from segeval.metrics.registry import Kind
from segeval.stats.cohort import Cohort
from segeval.stats.estimates import mean_estimates, pooled_share
from segeval.stats.images import Images
from segeval.stats.intervals import Estimate, group_cells
from segeval.stats.summary import GROUPS

COLUMNS = (
    *("label", "region", "metric", *GROUPS),
    *(f"{group}_{name}" for group in GROUPS for name in ("n", "ci_low", "ci_high")),
)
_VOXEL_METRICS = {"dice": Kind.SCORE, "ref_volume_ml": Kind.AMOUNT, "pred_volume_ml": Kind.AMOUNT}
_OUTCOMES = ("detected", "missed", "false_positive")


def has_regions(cohort: Cohort) -> bool:
    """Whether the cases were scored with --regions."""
    without = [record.case for record in cohort.records if "regions" not in record.inputs]
    if 0 < len(without) < len(cohort.records):
        cause = f"only some cases were scored with it. These were not: {format_list(without)}"
        raise CohortError("--regions", cause, "Score all cases with --regions, or none")
    return not without


def region_rows(images: Images) -> list[dict[str, Any]]:
    """One label's rows. A region that no mask reaches has none."""
    reached = {region for details in images.details for region in details.regions or ()}
    regions = sorted(
        reached, key=lambda region: (region == OUTSIDE, region.zfill(20) if region.isdecimal() else region)
    )
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for group, part in zip(GROUPS, (images.lesioned, images.lesion_free), strict=True):
        for region, metric, estimate, n in _estimates(part, regions):
            row = rows.setdefault((region, metric), {"label": images.label, "region": region, "metric": metric})
            row |= group_cells(group, estimate, n)
    return list(rows.values())


def _estimates(images: Images, regions: list[str]) -> Iterator[tuple[str, str, Estimate, int]]:
    places = {region: place for place, region in enumerate(regions)}
    voxels = np.zeros((len(regions), len(_VOXEL_METRICS), len(images)))
    voxels[:, 0] = np.nan
    voxels[:, 1:, np.isnan(images["ref_ml"])] = np.nan
    counts = np.zeros((len(regions), len(_OUTCOMES), len(images)))
    for image, row in enumerate(images.rows):
        if (scores := row.scores.details.regions) is None:  # --missing worst has no worst count or volume
            voxels[:, 2, image] = counts[:, 2, image] = np.nan
        elif scores:
            voxels[[places[region] for region in scores], :, image] = np.array(list(scores.values()), np.float64)
        if lesions := row.scores.lesions:
            outcomes = list(map(_OUTCOMES.index, lesions["outcome"]))
            np.add.at(counts[:, :, image], ([places[region] for region in lesions["region"]], outcomes), 1)
    metrics = {"lesion_fp": Kind.COUNT, **_VOXEL_METRICS} if images.has_lesions else _VOXEL_METRICS
    samples = np.concatenate((counts[:, 2:], voxels), axis=1) if images.has_lesions else voxels
    samples = samples.reshape(len(regions) * len(metrics), len(images))
    estimates = mean_estimates(samples, list(metrics.values()) * len(regions), images.subjects, images.method)
    means = zip(estimates, (~np.isnan(images.counted(samples))).sum(axis=1).tolist(), strict=True)
    for region, (found, missed, false) in zip(regions, counts, strict=True):
        if images.has_lesions:
            total = int((found + missed).sum())
            yield region, "ref_lesions_total", Estimate(total), len(images)
            yield region, "lesion_fp_total", Estimate(int(np.nansum(false))), int(np.isfinite(false).sum())
            rate = pooled_share(found, found + missed, images.subjects, images.method) if total else Estimate()
            yield region, "detection_rate", rate, total
        for metric in metrics:
            yield region, metric, *next(means)
