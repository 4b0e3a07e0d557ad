"""Grids for files that give no position."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from segeval.errors import InputError
from segeval.masks.box import Index
from segeval.masks.grid import Grid


def unplaced_grid(sizes: Sequence[int], spacing_mm: Sequence[float] | None, path: Path) -> Grid:
    """Axes are fastest first. One spacing serves every axis; without any, the grid has no physical size."""
    shape = (*sizes, 1, 1)[:3]
    steps = list(spacing_mm or [1.0])
    if len(steps) == 1:
        steps *= 3 if shape[2] > 1 else 2
    if len(steps) == 2 and shape[2] > 1:
        raise InputError(path, f"it has {shape[2]} slices, and --spacing gives no third value", "Give X,Y,Z")
    return _grid(shape, tuple(steps), physical=bool(spacing_mm))


@lru_cache(maxsize=16)  # the thousands of pictures of a cohort share a few sizes
def _grid(shape: Index, steps_mm: tuple[float, ...], *, physical: bool) -> Grid:
    return replace(Grid.from_xyz(shape, np.diag([*steps_mm, 1.0, 1.0][:4]), positioned=False), physical=physical)
