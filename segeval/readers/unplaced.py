"""Grids for files that give no position."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from segeval.errors import InputError
from segeval.masks.grid import Grid


def unplaced_grid(sizes: Sequence[int], spacing_mm: Sequence[float] | None, path: Path) -> Grid:
    """Axes are fastest first. One spacing serves every axis; without any, the grid has no physical size."""
    shape = (*sizes, 1, 1)[:3]
    steps = list(spacing_mm or [1.0])
    if len(steps) == 1:
        steps *= 3 if shape[2] > 1 else 2
    if len(steps) == 2 and shape[2] > 1:
        raise InputError(path, f"it has {shape[2]} slices, and --spacing gives no third value", "Give X,Y,Z")
    grid = Grid.from_xyz(shape, np.diag([*steps, 1.0, 1.0][:4]), positioned=False)
    return grid if spacing_mm else replace(grid, physical=False)
