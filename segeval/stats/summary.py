"""summary.csv: each label and metric, with lesioned and lesion-free images in columns of their own."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from segeval.metrics.declare import Metric
from segeval.options.statistics import StatisticsOptions
from segeval.stats.cohort import Cohort, Row
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP, wilson
from segeval.stats.resampling import resampled_sums
from segeval.stats.table import Table, from_rows

GROUPS = ("lesioned", "lesion_free")
STATISTICS = ("n", "ci_low", "ci_high", "sd", "median", "q1", "q3")
COLUMNS = ("label", "metric", *GROUPS, *(f"{group}_{name}" for group in GROUPS for name in STATISTICS))
_POOLED = {"lesion_recall_pooled": "lesion_fn", "lesion_precision_pooled": "lesion_fp"}


def row_names(metrics: Sequence[Metric]) -> list[str]:
    """The rows that each label has."""
    names = [metric.name for metric in metrics]
    pooled = [name for name, errors in _POOLED.items() if {"lesion_tp", errors} <= set(names)]
    return [*names, *pooled, "images", "missed_images", "missing_predictions"]


def summarise(cohort: Cohort, options: StatisticsOptions) -> Table:
    summary: list[dict[str, Any]] = []
    by_size: dict[int, list[Any]] = defaultdict(list)  # samples of one size share their resamples
    for label in cohort.labels:
        cells: dict[str, dict[str, Any]] = {
            name: {"label": label, "metric": name} for name in row_names(cohort.metrics)
        }
        summary += cells.values()
        for group, lesioned in zip(GROUPS, (1, 0), strict=True):
            rows = [row for row in cohort.rows_of_label(label) if row.scores.values["lesioned"] == lesioned]
            skipped = sum(row.label == label and row.scores.values["lesioned"] == lesioned for row in cohort.skipped)
            for name, target in cells.items():
                target[f"{group}_n"] = 0
                if name == "dice" and not lesioned and rows:
                    clean = sum(_column(rows, "clean"))
                    target.update(_cells(group, clean / len(rows), n=len(rows), ci=wilson(clean, len(rows))))
                elif name in _POOLED and lesioned and rows:
                    found = np.array(_column(rows, "lesion_tp"), float)
                    total = found + _column(rows, _POOLED[name])
                    if total.sum():
                        target.update(_cells(group, float(found.sum() / total.sum()), n=len(rows)))
                        by_size[len(rows)].append((target, group, found, total))
                elif values := _column(rows, name):
                    sample = np.array(values, float)
                    target.update(_cells(group, float(sample.mean()), n=len(sample)))
                    target.update(
                        zip(
                            (f"{group}_{it}" for it in ("q1", "median", "q3")),
                            np.quantile(sample, (0.25, 0.5, 0.75)).tolist(),
                            strict=True,
                        )
                    )
                    target[f"{group}_sd"] = float(sample.std(ddof=1)) if len(sample) > 1 else None
                    by_size[len(sample)].append((target, group, sample, np.ones(len(sample))))
            cells["images"].update(_cells(group, len(rows), n=len(rows)))
            missing = sum(row.record.status == "missing" for row in rows) + skipped
            cells["missing_predictions"].update(_cells(group, missing, n=len(rows) + skipped))
            if lesioned:
                cells["missed_images"].update(_cells(group, sum(_column(rows, "missed")), n=len(rows)))
    for size, samples in by_size.items():
        if size >= FEWEST_FOR_BOOTSTRAP:
            sums = resampled_sums(np.array([it[part] for part in (2, 3) for it in samples]), options.seed).T
            with np.errstate(invalid="ignore"):
                bounds = np.nanquantile(sums[:, : len(samples)] / sums[:, len(samples) :], (0.025, 0.975), axis=0)
            for (target, group, _, _), (low, high) in zip(samples, bounds.T.tolist(), strict=True):
                target.update({f"{group}_ci_low": low, f"{group}_ci_high": high})
    return from_rows(COLUMNS, summary)


def _column(rows: list[Row], name: str) -> list[float]:
    return [value for row in rows if (value := row.scores.values.get(name)) is not None]


def _cells(group: str, value: float, n: int, ci: tuple[float | None, float | None] = (None, None)) -> dict[str, Any]:
    return {group: value, f"{group}_n": n, f"{group}_ci_low": ci[0], f"{group}_ci_high": ci[1]}
