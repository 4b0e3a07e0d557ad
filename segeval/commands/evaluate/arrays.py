"""Scoring two arrays."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from segeval.core.grid import Grid, GridError, Index
from segeval.core.region import Array
from segeval.errors import InputError, UsageError, format_list
from segeval.io.chunks import chunks_of
from segeval.io.values import Volume, decode
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.protocols import with_implied_settings
from segeval.options.settings import Settings
from segeval.pipeline.command import Result
from segeval.pipeline.loading import as_prediction, as_reference, read_requests
from segeval.pipeline.scoring import score_masks
from segeval.stats.cohort import Cohort, reduce_records
from segeval.stats.protocol import challenge_tables
from segeval.table import Table

if TYPE_CHECKING:
    import pandas as pd


class Scores(Mapping[str, Any]):
    """The row of cases.csv for the only label: `scores["dice"]`. With several: `scores.labels["2"]["dice"]`.

    An undefined value is None. `scores.protocol["1"]["dice"]` has the values under `protocol`, by label.
    """

    def __init__(self, cohort: Cohort) -> None:
        self._cohort = cohort
        self.labels: dict[str, dict[str, Any]] = {row["label"]: row for row in cohort.cases.rows()}
        for row in self.labels.values():
            del row["case"], row["status"], row["alignment"], row["pred_outside_ml"], row["note"]
        self._tables = challenge_tables(cohort)
        self.protocol: dict[str, dict[str, Any]] = {}
        for row in self._tables.get("protocol", Table()).rows():
            self.protocol.setdefault(row["label"], {})[row["metric"]] = row["value"]

    @property
    def confusion(self) -> "pd.DataFrame":
        if "confusion" not in self._tables:
            raise UsageError("score", "the confusion table was not asked for", "Pass confusion=True")
        return Result(self._tables)["confusion"].drop(columns="cases")

    @property
    def lesions(self) -> "pd.DataFrame":
        return Result({"lesions": self._cohort.lesions})["lesions"].drop(columns="case")

    @property
    def _only_row(self) -> dict[str, Any]:
        if len(self.labels) > 1:
            cause = f"the arrays hold several labels: {format_list(self.labels)}"
            raise UsageError("score", cause, 'Read scores.labels["1"]["dice"], or pass binary=True')
        return next(iter(self.labels.values()))

    def __getitem__(self, metric: str) -> Any:
        return self._only_row[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self._only_row)

    def __len__(self) -> int:
        return len(self._only_row)

    def __repr__(self) -> str:
        return f"Scores({self.labels})"


def score_arrays(ref: ArrayLike, pred: ArrayLike, settings: Settings) -> Scores:
    """Score two 2D or 3D arrays of one shape, reference first.

    `spacing` is the voxel size in mm along each of the arrays' axes. Without it, mm and mL are undefined.
    """
    ref, pred = np.asarray(ref), np.asarray(pred)
    for name, array in (("ref", ref), ("pred", pred)):
        if not array.ndim:
            raise InputError(name, "it is not an array", "Give an image's voxels, or give files to segeval.evaluate")
    if ref.shape != pred.shape:
        raise InputError("pred", f"its shape is {pred.shape}, and that of ref is {ref.shape}", "Give equal shapes")
    while ref.ndim > 3 and ref.shape[-1] == 1:
        ref, pred = ref[..., 0], pred[..., 0]
    if ref.ndim not in (2, 3):
        raise InputError(
            "ref",
            f"it has {ref.ndim} axes",
            "Give one 2D or 3D label map: remove any batch axis, and take the argmax over channels",
        )
    settings = with_implied_settings(settings)
    grid, arrays = _in_memory_order(ref, pred, settings)
    ref_mask, pred_mask = (
        decode(Volume(name, grid, chunks_of(array)), request)
        for name, array, request in zip(("ref", "pred"), arrays, read_requests(settings), strict=True)
    )
    masks = {"ref": as_reference(ref_mask, settings), "pred": as_prediction(pred_mask, settings)}
    record = score_masks(AlignedCase("", masks, settings), settings)
    cohort = reduce_records([record], settings)
    if cohort.label_failure:
        raise cohort.label_failure
    return Scores(cohort)


def _in_memory_order(ref: Array, pred: Array, settings: Settings) -> tuple[Grid, list[Array]]:
    """The arrays' axes are x, y and z. They are turned to the reference's memory order, which saves a copy."""
    spacing = settings.geometry.spacing
    if spacing and 1 < len(spacing) < ref.ndim:
        raise UsageError("spacing", f"it has {len(spacing)} values for {ref.ndim} axes", "Give one for each axis")
    order = sorted(range(ref.ndim), key=lambda axis: (ref.shape[axis] > 1, -abs(ref.strides[axis])))
    grid = grid_of(ref.shape, spacing and tuple(spacing), tuple(order))
    return grid, [np.ascontiguousarray(array.transpose(order)).reshape(grid.shape) for array in (ref, pred)]


@lru_cache(maxsize=16)
def grid_of(shape: Index, spacing_mm: tuple[float, ...] | None, order: Index) -> Grid:
    """For a 2D or 3D array whose axes lie in memory in this order. One spacing stands for all axes."""
    spacing = list(spacing_mm or [1.0])
    spacing *= len(shape) if len(spacing) == 1 else 1
    axes = [*order] if len(shape) == 3 else [2, *order]
    depth, rows, columns = ((*shape, 1)[axis] for axis in axes)
    affine = np.diag([*spacing, 1.0, 1.0][:4])[:, [*axes, 3]]
    try:
        return Grid((depth, rows, columns), affine, physical=spacing_mm is not None, slice_axis=axes.index(2))
    except GridError as error:
        raise InputError("ref", str(error), "Check its shape and spacing") from None
