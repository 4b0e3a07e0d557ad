"""Under --missing worst, no value of a cohort may gain from a prediction that was withheld."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from segeval.metrics.registry import Better, Kind, Metric
from segeval.stats.images import Images

# No prediction leaves more of the reference out than an empty one does.
_WORST_WHEN_EMPTY = frozenset({"fn", "lesion_fn", "fn_lesion_ml", "apl_mm", "apl_per_slice_mm"})


def worst_value(metric: Metric) -> float | None:
    """None if any value can be exceeded."""
    bound = metric.range[0 if metric.better is Better.HIGHER else 1]
    return bound if math.isfinite(bound) else None


def has_withheld(images: Images) -> bool:
    return bool((images["withheld"] == 1).any())


def with_worst_results(group: Images, metrics: Sequence[Metric]) -> Images:
    """A withheld image gets each metric's worst value. Where there is none, the group has no value in that metric.

    Scored as empty, the image would have no false lesion, and would not count in the mean precision.
    A distance keeps the penalty for a miss.
    """
    if not has_withheld(group):
        return group
    values = group.values.copy()
    for metric in metrics:
        is_ranked = metric.better in (Better.HIGHER, Better.LOWER)
        if not is_ranked or metric.kind is Kind.DISTANCE or metric.name in _WORST_WHEN_EMPTY:
            continue
        own = values[group.places[metric.name]]
        if (worst := worst_value(metric)) is None:
            own[:] = np.nan
        elif not np.isnan(own).all():
            own[group["withheld"] == 1] = worst
    return replace(group, values=values)
