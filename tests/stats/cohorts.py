"""Tiny cohorts whose scores follow from the lengths of bars."""

import numpy as np

from tests.support import boxes, save_cohort

MM_10 = np.diag([10.0, 10.0, 10.0, 1.0]) + np.diag([5.0], 3)  # voxels of 1 mL


def bar(length, start=0, row=1):
    """A lesion of this many voxels."""
    return boxes(np.s_[start : start + length, row, 1], shape=(40, 6, 3))


def save_bars(folder, cases):
    """`cases` is a list or dict of (reference, prediction): lengths, masks, or None for no file."""
    named = cases if isinstance(cases, dict) else {f"c{index:02}": pair for index, pair in enumerate(cases)}
    masks = {name: [bar(side) if isinstance(side, int) else side for side in pair] for name, pair in named.items()}
    return save_cohort(folder, masks, MM_10)


def rows_by(table, *columns):
    """A result's table by the cells of some columns."""
    rows = [dict(zip(table, cells, strict=True)) for cells in zip(*table.values(), strict=True)]
    return {tuple(row[column] for column in columns) if len(columns) > 1 else row[columns[0]]: row for row in rows}


def estimate(row, value="value"):
    return row[value], row["ci_low"], row["ci_high"]
