"""How each metric responds to each error, at each grade and lesion size."""

import math
from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from segeval.masks.aligned import AlignedLabel, ScoredArea
from segeval.masks.region import Region
from segeval.metrics.catalogue import chosen_metrics
from segeval.metrics.pair import MaskPair
from segeval.options.metrics import MetricOptions
from segeval.options.phantom import CohortDesign, Perturbations
from segeval.stats.table import Table, from_rows
from segeval.studies.phantoms.layout import phantom_grid, scattered
from segeval.studies.phantoms.prediction import predict

_MM = (0, 1, 2, 3, 5)
_SHARES = (0, 0.25, 0.5, 1)
_GRADES: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("shift", "grow", "shrink", "ragged"), _MM),
    **dict.fromkeys(("miss", "split"), _SHARES),
    "false_positives": (0, 1, 2, 4),
}
_SIZES = 4
_CASES_PER_SIZE = 4
_LESIONS_PER_CASE = 2
_KEYS = ("error", "grade", "lesion_ml")
SWEEP_CASES = _SIZES * _CASES_PER_SIZE


def sweep_case(design: CohortDesign, index: int) -> list[dict[str, Any]]:
    """The metrics of one reference, whose lesions have one size, under every error."""
    lesion_ml = float(f"{np.geomspace(design.lesion_ml[0], design.lesion_ml[-1], _SIZES)[index % _SIZES]:.2g}")
    # An image with room to spare, so that its border cuts no error short.
    side_mm = 100 + 100 * math.cbrt(design.lesion_ml[-1])
    shape = [
        1 if size == 1 else min(math.ceil(side_mm / step), 2048)
        for size, step in zip(design.shape, design.spacing, strict=True)
    ]
    design = replace(design, shape=shape, labels=1)
    grid, options = phantom_grid(design), MetricOptions()
    lesions = scattered([lesion_ml] * _LESIONS_PER_CASE, design, grid, np.random.default_rng([design.seed, index]))
    ref = Region.union(lesion.region for lesion in lesions)
    rows = []
    for error, grades in _GRADES.items():
        for grade in grades:
            planted: dict[str, Any] = {error: grade}
            phantom = predict(lesions, grid, design, Perturbations(**planted), index)
            pred = Region.union(lesion.region for lesion in phantom.pred)
            masks = AlignedLabel("1", grid, ref, pred, ScoredArea(grid), grid.flat_axis, pred.voxels * grid.voxel_ml)
            pair = MaskPair(masks, options)
            values = {metric.name: metric.value(pair) for metric in chosen_metrics(options)}
            rows.append({"error": error, "grade": grade, "lesion_ml": lesion_ml} | values)
    return rows


def sweep_table(rows: Iterable[dict[str, Any]]) -> Table:
    """Each metric's mean over the cases in which it is defined."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in sorted(rows, key=lambda row: (list(_GRADES).index(row["error"]), row["lesion_ml"], row["grade"])):
        groups.setdefault(tuple(row[key] for key in _KEYS), []).append(row)
    metrics = [metric.name for metric in chosen_metrics(MetricOptions())]

    def mean(group: list[dict[str, Any]], metric: str) -> float | None:
        values = [row[metric] for row in group if row[metric] is not None]
        return fmean(values) if values else None

    means = (group[0] | {"cases": len(group)} | {it: mean(group, it) for it in metrics} for group in groups.values())
    return from_rows((*_KEYS, "cases", *metrics), means)
