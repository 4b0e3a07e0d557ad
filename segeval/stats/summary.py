"""summary.csv and strata.csv, with lesioned and lesion-free images apart."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from segeval.core.grid import FLOAT32_SLACK, Floats
from segeval.metrics.registry import Kind, Metric
from segeval.stats.bootstrap import quantiles
from segeval.stats.cohort import Row
from segeval.stats.estimates import (
    mean_estimate,
    mean_estimates,
    median_estimates,
    pooled_score,
    pooled_share,
    share_estimate,
)
from segeval.stats.images import Flags, Images
from segeval.stats.intervals import Estimate, by_size, varies
from segeval.stats.withheld import with_worst_results
from segeval.table import Table

GROUPS = ("lesioned", "lesion_free")
STATISTICS = ("n", "ci_low", "ci_high", "sd", "median", "q1", "q3")
MEDIAN_LIMITS = ("median_ci_low", "median_ci_high")
COLUMNS = (
    *("label", "metric", *GROUPS),
    *(f"{group}_{name}" for names in (STATISTICS, MEDIAN_LIMITS) for group in GROUPS for name in names),
)
# Counts of what has no reference, and so belongs to neither group. They stand in the first group's columns.
UNSCORED = {
    "skipped_references": "Not annotated, left out",
    "unpaired_predictions": "Predictions without a reference, not scored",
}
STRATA_COLUMNS = ("label", "by", "stratum", "from_ml", "to_ml", "metric", "value", "ci_low", "ci_high", "n")
_POOLED = {"lesion_recall_pooled": "lesion_fn", "lesion_precision_pooled": "lesion_fp"}


class _Cells(NamedTuple):
    """One group's part of a row: its value, then STATISTICS and MEDIAN_LIMITS."""

    value: float | None = None
    n: int = 0
    ci_low: float | None = None
    ci_high: float | None = None
    sd: float | None = None
    median: float | None = None
    q1: float | None = None
    q3: float | None = None
    median_ci_low: float | None = None
    median_ci_high: float | None = None

    @classmethod
    def of(cls, estimate: Estimate, n: int, *spread: float | None) -> "_Cells":
        return cls(estimate.value, n, estimate.ci_low, estimate.ci_high, *spread)


def row_names(metrics: Sequence[Metric]) -> list[str]:
    """The rows that each label has."""
    names = [metric.name for metric in metrics]
    pooled = [name for name, errors in _POOLED.items() if {"lesion_tp", errors} <= set(names)]
    return [*names, *pooled, "images", "missed_images", "missing_predictions"]


def summary_rows(images: Images, metrics: Sequence[Metric], skipped: Sequence[Row]) -> list[dict[str, Any]]:
    """One label's rows. Where images share subjects, a last row counts those."""
    lesioned, free = (with_worst_results(group, metrics) for group in (images.lesioned, images.lesion_free))
    not_annotated = sum("ref" in row.absent and "pred" not in row.absent for row in skipped)
    skipped = [row for row in skipped if "pred" in row.absent]
    skipped_lesioned = sum(row.scores.values["lesioned"] == 1 for row in skipped)
    left = _describe(lesioned, metrics) | _pooled(lesioned) | _counts(lesioned, skipped_lesioned)
    left["missed_images"] = _Cells(int(lesioned["missed"].sum()), len(lesioned))
    right = _describe(free, metrics) | _counts(free, len(skipped) - skipped_lesioned)
    right["dice"] = _Cells.of(share_estimate(free["clean"], free.subjects, free.method), free.n(free["clean"]))
    names = row_names(metrics)
    if any("ref" in row.absent for row in images.rows):
        names.append("missing_references")
        for cells, group in ((left, lesioned), (right, free)):
            cells["missing_references"] = _Cells(sum("ref" in row.absent for row in group.rows), len(group))
    if not_annotated:
        names.append("skipped_references")
        left["skipped_references"] = _Cells(not_annotated, not_annotated)
    if images.subjects is not None:
        names.append("subjects")
    return [_row(images.label, name, left.get(name, _Cells()), right.get(name, _Cells())) for name in names]


def with_unpaired(summary: Table, predictions: int) -> Table:
    """The summary with a row for each label that counts the predictions without a reference."""
    rows = []
    for label, own in summary.group_by("label").items():
        rows += [*own.rows(), _row(label, "unpaired_predictions", _Cells(predictions, predictions), _Cells())]
    return Table.from_rows(COLUMNS, rows)


def _row(label: str, name: str, first: _Cells, second: _Cells) -> dict[str, Any]:
    cells = (label, name, first.value, second.value, *first[1:-2], *second[1:-2], *first[-2:], *second[-2:])
    return dict(zip(COLUMNS, cells, strict=True))


def _describe(images: Images, metrics: Sequence[Metric]) -> dict[str, _Cells]:
    if not images:
        return {}
    samples = images.samples([metric.name for metric in metrics])
    means = mean_estimates(samples, [metric.kind for metric in metrics], images.subjects, images.method)
    counted = images.counted(samples)
    # The slices of a scan are not independent, so their median has no interval.
    are_independent = images.subjects is None or images.counts_subjects
    medians = median_estimates(counted, None, images.method) if are_independent else [Estimate()] * len(metrics)
    described = {}
    for rows, ordered in by_size(np.sort(counted)):
        size = ordered.shape[1]
        sds = (ordered.std(axis=1, ddof=1) * varies(ordered)).tolist() if size > 1 else [None] * len(rows)
        for row, sd, middle in zip(rows.tolist(), sds, quantiles(ordered, (0.5, 0.25, 0.75)).tolist(), strict=True):
            mean = means[row].within(*metrics[row].range)
            described[metrics[row].name] = _Cells.of(mean, size, sd, *middle, *medians[row][1:])
    return described


def _pooled(images: Images) -> dict[str, _Cells]:
    found, pooled = images["lesion_tp"], {}
    for name, errors in _POOLED.items():
        estimate = pooled_share(found, found + images[errors], images.subjects, images.method)
        pooled[name] = _Cells() if estimate.value is None else _Cells.of(estimate, images.n(found))
    return pooled


def _counts(images: Images, skipped: int) -> dict[str, _Cells]:
    return {
        "images": _Cells(len(images), len(images)),
        "subjects": _Cells(images.independent_units, images.independent_units),
        "missing_predictions": _Cells(int(images["missing"].sum()) + skipped, len(images) + skipped),
    }


def strata_rows(images: Images, bins_ml: Sequence[float]) -> list[dict[str, Any]]:
    """Every stratum has its rows, also when it is empty."""
    lesioned, method = images.lesioned, images.method
    strata = list(zip((0.0, *bins_ml), (*bins_ml, None), strict=True))
    rows = []

    def add(by: str, low: float, high: float | None, metric: str, estimate: Estimate, n: int) -> None:
        name = f">={low:g}" if high is None else f"{low:g} to <{high:g}" if low else f"<{high:g}"
        rows.append(dict(zip(STRATA_COLUMNS, (images.label, by, name, low, high, metric, *estimate, n), strict=True)))

    for low, high in strata if "dice" in images.places else ():
        dice = np.where(_within(lesioned["ref_ml"], low, high), lesioned["dice"], np.nan)
        add(
            "lesion_load",
            low,
            high,
            "dice",
            mean_estimate(dice, Kind.SCORE, lesioned.subjects, method),
            lesioned.n(dice),
        )
    if not images.has_lesions:
        return rows
    outcomes = np.array(lesioned.lesion_column("outcome"), str)
    sizes_ml, dice = (np.array(lesioned.lesion_column(name), np.float64) for name in ("ref_volume_ml", "dice"))
    for low, high in strata:
        kept = _within(sizes_ml, low, high) & (outcomes != "false_positive")
        subjects, count = lesioned.lesion_subjects[kept], int(kept.sum())
        rate = pooled_share((outcomes[kept] == "detected") * 1.0, np.ones(count), subjects, method)
        add("lesion_size", low, high, "detection_rate", rate, count)
        add("lesion_size", low, high, "dice", pooled_score(dice[kept], 1, subjects, method), count)
    return rows


def _within(volumes_ml: Floats, low: float, high: float | None) -> Flags:
    volumes_ml = volumes_ml * FLOAT32_SLACK
    return (volumes_ml >= low) & (volumes_ml < (high or np.inf))
