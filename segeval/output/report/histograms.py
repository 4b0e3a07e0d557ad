"""Histograms of volumes, on a log scale with round edges."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from segeval.errors import counted
from segeval.masks.grid import Floats
from segeval.output.report.charts import BarChart, Scale, Stack
from segeval.stats.strata import FLOAT32_SLACK

_MOST_EDGES = 9


def size_chart(
    quantity: str, items: str, volumes_ml: Floats, parts: Sequence[tuple[NDArray[np.bool_], str, str]]
) -> BarChart:
    """Each part is a stack: which items it holds, its name and its colour. Items without a volume are left out."""
    known, volumes_ml = volumes_ml > 0, volumes_ml * FLOAT32_SLACK
    edges = _edges(volumes_ml[known].min(), volumes_ml[known].max())
    stacks = [
        Stack(np.histogram(volumes_ml[which & known], edges)[0].astype(np.float64), name, color)
        for which, name, color in parts
    ]
    return BarChart(
        Scale(f"{quantity}, mL (log scale)"),
        items,
        f"n = {counted(int(known.sum()), items.lower().removesuffix('s'))}",
        stacks,
        edges=edges,
    )


def _edges(low: float, high: float) -> list[float]:
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    for steps in ((1, 2, 5), (1, 3), (1,)):
        edges = np.array([float(f"{step}e{power}") for power in powers for step in steps])
        edges = edges[edges.searchsorted(low, "right") - 1 : edges.searchsorted(high, "right") + 1]
        if len(edges) <= _MOST_EDGES:
            break
    return list(edges.tolist())
