"""Each lesion's size, shape and position, from the moments of its runs."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from segeval.core.grid import Floats, Grid
from segeval.core.region import Array, Runs
from segeval.metrics.lesions import large_to_small
from segeval.table import Table

Features = dict[str, Floats]  # a value for each lesion, NaN where it is undefined

POSITION = ("x_mm", "y_mm", "z_mm")
# Those that mean the same in every case, from the plainest on.
COMPARABLE = (
    *("volume_ml", "voxels", "length_mm", "width_mm", "thickness_mm", "elongation", "flatness"),
    *("share_of_largest", "from_largest_mm", "off_centre_mm", "height_mm"),
)
FEATURES = (*COMPARABLE[:2], *POSITION, *COMPARABLE[2:])


def describe(lesions: Runs, grid: Grid) -> Features:
    """`lesions` are numbered from 1, without gaps."""
    if not lesions:
        return {name: np.empty(0) for name in FEATURES}
    numbers, lengths = lesions.values - 1, lesions.lengths.astype(np.float64)
    voxels = np.bincount(numbers, lengths)

    def mean(of_runs: Array) -> Array:
        return np.bincount(numbers, of_runs * lengths) / voxels

    middles = lesions.centres()
    centres = np.array([mean(axis) for axis in middles])
    offsets = middles - centres.take(numbers, axis=1)
    spread = np.empty((len(voxels), 3, 3))
    for row, column in combinations_with_replacement(range(3), 2):
        spread[:, row, column] = spread[:, column, row] = mean(offsets[row] * offsets[column])
    spread[:, 2, 2] += mean(lengths * lengths - 1) / 12
    # A voxel is a solid, so that a lone one has a shape too. A pixel of a 2D image has no thickness.
    spread += np.diag([axis != grid.flat_axis for axis in range(3)]) / 12
    # Lone voxels, of which noise has very many, share one shape.
    is_solved = voxels > 1
    is_solved[first_lone := voxels.argmin()] = True
    solved = np.linalg.eigvalsh(grid.axes_mm @ spread[is_solved] @ grid.axes_mm.T).T[::-1].clip(0)
    rows = is_solved.cumsum() - 1
    variances = solved.take(np.where(is_solved, rows, rows[first_lone]), axis=1)
    # The axes of the ellipsoid, or the ellipse, with the same second moments.
    length, width, thickness = np.sqrt(variances * (20 if grid.flat_axis is None else 16))
    thickness = thickness if grid.flat_axis is None else thickness * np.nan
    places = grid.to_ras_mm(centres)
    largest = large_to_small(voxels, places)[0]
    from_centre = places - grid.to_ras_mm((np.array(grid.shape)[:, None] - 1) / 2)
    from_centre *= np.nan if grid.is_crop else 1  # a crop's centre is not the image's
    features = {
        "volume_ml": voxels * grid.voxel_ml,
        "voxels": voxels,
        **dict(zip(POSITION, places, strict=True)),
        "length_mm": length,
        "width_mm": width,
        "thickness_mm": thickness,
        "elongation": length / width,
        "flatness": width / thickness,
        "share_of_largest": voxels / voxels[largest],
        "from_largest_mm": np.linalg.norm(places - places[:, [largest]], axis=0),
        "off_centre_mm": np.linalg.norm(from_centre, axis=0),
        "height_mm": from_centre[2],
    }
    for name, values in features.items():
        if name.endswith(("_mm", "_ml")) and not grid.physical:
            features[name] = values * np.nan
        elif name not in ("volume_ml", "share_of_largest"):  # so that noise in the last bits does not show
            features[name] = values.round(6) + 0.0
    return features


def in_order(features: Features) -> NDArray[np.intp]:
    return large_to_small(features["voxels"], np.array([features[axis] for axis in POSITION]))


def taken(columns: dict[str, Array], which: Array) -> dict[str, Array]:
    return {name: values[which] for name, values in columns.items()}


def stacked(parts: list[dict[str, Array]], names: tuple[str, ...] = FEATURES) -> dict[str, Array]:
    return {name: np.concatenate([part[name] for part in parts] or [np.empty(0)]) for name in names}


def as_table(columns: dict[str, Array]) -> Table:
    return Table(
        {name: _cells(values.astype(np.int64) if name == "voxels" else values) for name, values in columns.items()}
    )


def _cells(values: Array) -> list[Any]:
    if values.dtype.kind == "f" and np.isnan(values).any():
        values = np.where(np.isnan(values), np.array(None), values)
    cells: list[Any] = values.tolist()
    return cells
