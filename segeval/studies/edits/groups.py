"""Edits of one kind that look alike, so that a few kinds of error stand for many edits."""

from collections import defaultdict
from statistics import median
from typing import Any

import numpy as np
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

from segeval.masks.runs import Array
from segeval.stats.table import Table, from_rows

_ON_LOG_SCALE = ("voxels", "elongation", "flatness")
_ON_PLAIN_SCALE = ("off_centre_mm", "height_mm")
_MEDIANS = ("volume_ml", "changed_ml", "elongation", "flatness", "off_centre_mm", "height_mm")
_MOST_GROUPS = 4  # of one kind and label
_EDITS_PER_GROUP = 10
_LEAST_VARIANCE = 0.05  # of the standardised features; or lone voxels, which are all alike, would be a group


def group_edits(edits: Table, seed: int) -> tuple[list[int], Table]:
    """Each edit's group, and groups.csv. Groups are numbered from the largest."""
    alike = defaultdict(list)
    for row, key in enumerate(zip(edits["label"], edits["edit"], strict=True)):
        alike[key].append(row)
    groups: list[list[int]] = []
    with threadpool_limits(1):
        for rows in alike.values():
            clusters = _clusters(edits, rows, seed)
            groups += [np.array(rows)[clusters == cluster].tolist() for cluster in np.unique(clusters)]
    group_of, described = [0] * len(edits["case"]), []
    for number, rows in enumerate(sorted(groups, key=lambda rows: (-len(rows), rows)), 1):
        for row in rows:
            group_of[row] = number
        cells: dict[str, Any] = {"group": number, "label": edits["label"][rows[0]], "edit": edits["edit"][rows[0]]}
        cells |= {"edits": len(rows), "cases": len({edits["case"][row] for row in rows})}
        for name in _MEDIANS:
            values = [edits[name][row] for row in rows]
            cells[f"median_{name}"] = None if None in values else median(values)
        described.append(cells)
    columns = ("group", "label", "edit", "edits", "cases", *(f"median_{name}" for name in _MEDIANS))
    return group_of, from_rows(columns, described)


def _clusters(edits: Table, rows: list[int], seed: int) -> Array:
    """From the Gaussian mixture with the best Bayesian information criterion."""
    values = np.array([[edits[name][row] for name in (*_ON_LOG_SCALE, *_ON_PLAIN_SCALE)] for row in rows], np.float64)
    values[:, : len(_ON_LOG_SCALE)] = np.log(values[:, : len(_ON_LOG_SCALE)])
    values = values[:, values.std(axis=0) > 1e-9]  # also drops what is undefined
    most = min(len(rows) // _EDITS_PER_GROUP, len(np.unique(values, axis=0)) if values.size else 1, _MOST_GROUPS)
    if most < 2:
        return np.zeros(len(rows), int)
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    mixtures = (
        GaussianMixture(count, reg_covar=_LEAST_VARIANCE, max_iter=500, n_init=2, random_state=seed % 2**32).fit(values)
        for count in range(1, most + 1)
    )
    clusters: Array = min(mixtures, key=lambda mixture: mixture.bic(values)).predict(values)
    return clusters
