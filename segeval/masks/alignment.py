"""How one grid lies on another, and carrying masks across."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from segeval.errors import InputError
from segeval.masks.grid import Floats, Grid, transform
from segeval.masks.mask import Field
from segeval.masks.region import Region, regions_by_value, valued_runs
from segeval.masks.resampling import reindex, reindex_field, resample_linear, resample_nearest
from segeval.masks.runs import Runs

TOLERANCE_VOXELS = 0.001
_IDENTITY = np.eye(4)
_BY_INDEX = "pass --ignore-geometry to compare voxels by index"


@dataclass(frozen=True, eq=False)
class Alignment:
    """The way from a source grid onto a target's lattice, which extends beyond the target's field of view."""

    kind: Literal["same", "reindexed", "resampled"]
    source: Grid
    to_target: Floats  # from source indices to target indices
    flat_axis: int | None  # the target's axis across the slice, if both grids are the same single slice
    note: str = ""

    def region(self, region: Region) -> Region:
        if self.kind == "resampled":
            return Region.of(self.runs(region.numbered(True)))
        return region if self.kind == "same" else reindex(region, self.to_target)

    def runs(self, runs: Runs) -> Runs:
        """Numbered objects keep their numbers."""
        if self.kind == "same" or not runs:
            return runs
        if self.kind == "reindexed":
            return valued_runs((number, self.region(part)) for number, part in regions_by_value(runs).items())
        return resample_nearest(runs, self.to_target, self._tie_shift)

    @property
    def _tie_shift(self) -> Floats:
        """A tie goes right, anterior or superior, however the source is stored."""
        axes = self.source.axes_mm
        shift: Floats = TOLERANCE_VOXELS * np.sign(axes[np.abs(axes).argmax(axis=0), range(3)])
        return shift

    def field(self, field: Field) -> Field:
        if self.kind != "resampled":
            return field if self.kind == "same" else reindex_field(field, self.to_target)
        if field.holds_labels:
            return self.nearest_field(field)
        return resample_linear(field, self.source.box, self.to_target, self._tie_shift)

    def nearest_field(self, field: Field) -> Field:
        """A resampled field with no value that the source lacks."""
        runs = self.runs(Runs.from_array(field.values, field.low))
        return Field(runs.to_array(runs.box.grown(1)), runs.box.grown(1).low)


def align(
    source: Grid, target: Grid, source_name: str, target_name: str, *, ignore_geometry: bool = False
) -> Alignment:
    """How to bring `source` onto `target`. Refuses grids whose headers cannot be trusted to say."""

    def refusal(cause: str, remedy: str) -> InputError:
        return InputError(source_name, f"{cause} (it has {source}; {target_name} has {target})", remedy)

    def by_index(note: str = "") -> Alignment:
        return Alignment("same", source, _IDENTITY, _shared_flat_axis(source, target), note)

    same_shape = source.shape == target.shape
    if ignore_geometry:
        if not same_shape:
            raise refusal("masks of different shapes cannot be compared by index", "Drop --ignore-geometry")
        return by_index()
    if not (source.positioned and target.positioned):
        sized = source.physical and target.physical
        if same_shape and (not sized or np.allclose(source.spacing_mm, target.spacing_mm, rtol=1e-3)):
            return by_index("compared by index: a header gives no position" if sized else "")
        raise refusal(
            "the two differ in shape or spacing, and without a position in both headers their geometry is unknown",
            "Save both with the scan's geometry" + (f", or {_BY_INDEX}" if same_shape else ""),
        )
    frames = (source.frame_of_reference, target.frame_of_reference)
    if all(frames) and frames[0] != frames[1]:
        raise InputError(
            source_name,
            f"its frame of reference {frames[0]} is not that of {target_name}, {frames[1]}",
            "Pair masks of one scan, or pass --ignore-frame-of-reference if their coordinates do agree",
        )
    if same_shape and (source.affine == target.affine).all():
        return by_index()
    alignment = _by_position(source, target)
    # An array saved with another library's axis order has the same sizes in another order.
    if sorted(source.shape) == sorted(target.shape) and not _is_same_view(alignment, target):
        mend = "Save it with the scan's affine" + (f", or {_BY_INDEX}" if same_shape else " and axis order")
        if _is_placeholder(source, target):
            raise refusal("it has a placeholder affine, as if saved without the scan's geometry", mend)
        if _is_placeholder(target, source) and not np.allclose(source.axes_mm, target.axes_mm, atol=1e-4):
            raise refusal("the reference has a placeholder affine in place of the scan's geometry", mend)
    if not (source.is_crop or target.is_crop or _views_meet(source, target, alignment.to_target)):
        raise refusal(
            "the two fields of view do not overlap",
            "Check that both belong to one scan" + (f". If only a header is wrong, {_BY_INDEX}" if same_shape else ""),
        )
    return alignment


def _by_position(source: Grid, target: Grid) -> Alignment:
    to_target = np.linalg.inv(target.affine) @ source.affine
    flat_axis = None
    if source.flat_axis is not None and target.flat_axis is not None:
        # Two images of one slice meet in their plane, whatever thickness each one claims.
        across = transform(to_target, source.box.corners())[target.flat_axis]
        thickness = abs(to_target[target.flat_axis, source.flat_axis])
        if np.ptp(across) < thickness + 0.5 and across.min() < 0.499 and across.max() > -0.499:
            flat_axis = target.flat_axis
            to_target[flat_axis, :] = to_target[:, source.flat_axis] = 0
            to_target[flat_axis, source.flat_axis] = 1
    whole = to_target.round()
    magnitudes = np.abs(whole[:3, :3])
    is_permutation = (magnitudes.sum(axis=0) == 1).all() and (magnitudes.sum(axis=1) == 1).all()
    if is_permutation and np.abs(transform(to_target - whole, source.box.corners())).max() <= TOLERANCE_VOXELS:
        is_same = source.shape == target.shape and (whole == _IDENTITY).all()
        return Alignment("same" if is_same else "reindexed", source, whole, flat_axis)
    return Alignment("resampled", source, to_target, flat_axis)


def _shared_flat_axis(source: Grid, target: Grid) -> int | None:
    return None if source.flat_axis is None else target.flat_axis


def _is_same_view(alignment: Alignment, target: Grid) -> bool:
    """Whether the two cover the same space, to within a voxel."""
    corners = transform(alignment.to_target, alignment.source.box.corners())
    ends = np.concatenate((corners.min(axis=1), corners.max(axis=1) - target.shape)) + 0.5
    return bool(np.abs(ends).max() < 0.999)


def _is_placeholder(grid: Grid, other: Grid) -> bool:
    """What writers fill in when they are given no geometry, or only the spacing."""
    steps = grid.xyz_affine.diagonal()[:3]
    if np.count_nonzero(grid.affine[:3]) != 3 or not steps.all():
        return False
    return bool((np.abs(steps) == 1).all() or np.allclose(grid.spacing_mm, other.spacing_mm, rtol=1e-3))


def _views_meet(source: Grid, target: Grid, to_target: Floats) -> bool:
    for grid, other, affine in ((source, target, to_target), (target, source, np.linalg.inv(to_target))):
        corners = transform(affine, grid.box.corners()) + 0.5
        low, high = corners.min(axis=1) + TOLERANCE_VOXELS, corners.max(axis=1) - TOLERANCE_VOXELS
        if (high <= 0).any() or (low >= other.shape).any():
            return False
    return True
