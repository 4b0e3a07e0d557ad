"""Grids for files that give no position, and what --spacing does to the others."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from segeval.core.grid import Floats, Grid, Index
from segeval.errors import InputError
from segeval.io.source import ReadRequest


def unplaced_grid(sizes: Sequence[int], spacing_mm: Sequence[float] | None, path: Path) -> Grid:
    """Axes are fastest first. One spacing serves every axis; without any, the grid has no physical size."""
    shape = (*sizes, 1, 1)[:3]
    steps = list(spacing_mm or [1.0])
    if len(steps) == 1:
        steps *= 3 if shape[2] > 1 else 2
    if len(steps) == 2 and shape[2] > 1:
        raise InputError(path, f"it has {shape[2]} slices, and --spacing gives no third value", "Give X,Y,Z")
    return _grid(shape, tuple(steps), physical=bool(spacing_mm))


def with_given_spacing(grid: Grid, request: ReadRequest, path: Path) -> Grid:
    """--spacing replaces an identity affine. Any other header must agree with it, so that it is never ignored."""
    if request.spacing_mm is None:
        return grid
    if grid.is_identity and not grid.is_crop:
        return unplaced_grid(grid.shape[::-1], request.spacing_mm, path)
    if request.is_scan or agrees_with_spacing(grid.spacing_mm[::-1], grid.shape[::-1], request.spacing_mm):
        return grid
    raise InputError(
        path,
        f"its header has a spacing of its own, which differs from --spacing (it has {grid})",
        "Drop --spacing, which is for files with no spacing or an identity affine. "
        "If the header is wrong, save the file with the scan's geometry",
    )


def agrees_with_spacing(steps_mm: Floats, shape: Index, spacing_mm: Sequence[float]) -> bool:
    """Axes are fastest first. A 2D image's thickness counts only if it is given."""
    axes = len(spacing_mm) if len(spacing_mm) > 1 else 3 if shape[2] > 1 else 2
    return bool(np.allclose(steps_mm[:axes], spacing_mm, rtol=1e-3, atol=0))


@lru_cache(maxsize=16)  # the thousands of pictures of a cohort share a few sizes
def _grid(shape: Index, steps_mm: tuple[float, ...], *, physical: bool) -> Grid:
    return replace(Grid.from_xyz(shape, np.diag([*steps_mm, 1.0, 1.0][:4]), positioned=False), physical=physical)
