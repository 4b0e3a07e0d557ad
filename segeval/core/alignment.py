"""How one grid or mask lies on another, and which of them cannot be trusted to say."""

from dataclasses import dataclass, replace
from itertools import permutations
from operator import itemgetter
from typing import Literal

import numpy as np

from segeval.core import lost_geometry
from segeval.core.grid import Floats, Grid, is_sheared, transform
from segeval.core.lost_geometry import Fault
from segeval.core.mask import Mask, ProbabilityMap
from segeval.core.region import Array, Region, Runs, regions_by_value, valued_runs
from segeval.core.resample import reindex, reindex_field, resample_linear, resample_nearest
from segeval.errors import InputError
from segeval.notes import Note

TOLERANCE_VOXELS = 0.001
_IDENTITY = np.eye(4)
_CLEARLY_BETTER_DICE = 0.2
_LEAST_GAIN_DICE = 0.05
_GOOD_DICE = 0.5
_FEW_VOXELS = 3


@dataclass(frozen=True, eq=False)
class Alignment:
    """The way from a source grid onto a target's lattice, which extends beyond the target's field of view."""

    kind: Literal["same", "reindexed", "resampled"]
    source: Grid
    to_target: Floats  # from source indices to target indices
    flat_axis: int | None  # the target's axis across the slice, if both grids are the same single slice
    note: Note | None = None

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

    def source_indices(self, indices: Array) -> Array:
        """The source's voxel that holds each of these voxels of the target. Both are (3, n) arrays."""
        places = transform(np.linalg.inv(self.to_target), indices)
        places += 0.5 + self._tie_shift[:, None]
        return np.floor(places, out=places).astype(np.int64)

    @property
    def _tie_shift(self) -> Floats:
        """A tie goes right, anterior or superior, however the source is stored."""
        axes = self.source.axes_mm
        shift: Floats = TOLERANCE_VOXELS * np.sign(axes[np.abs(axes).argmax(axis=0), range(3)])
        return shift

    def field(self, field: ProbabilityMap) -> ProbabilityMap:
        if self.kind != "resampled":
            return field if self.kind == "same" else reindex_field(field, self.to_target)
        if field.holds_labels:
            return self.nearest_field(field)
        return resample_linear(field, self.source.box, self.to_target, self._tie_shift)

    def nearest_field(self, field: ProbabilityMap) -> ProbabilityMap:
        """A resampled field with no value that the source lacks."""
        background = field.values.dtype.type(field.background)  # runs leave out zeros
        runs = self.runs(Runs.from_array(field.values - background if background else field.values, field.low))
        values = runs.to_array(runs.box.grown(1))
        return ProbabilityMap(values + background if background else values, runs.box.grown(1).low, field.background)


def align(
    source: Grid,
    target: Grid,
    source_name: str,
    target_name: str,
    *,
    ignore_geometry: bool = False,
    may_lie_apart: bool = False,
    may_be_padded: bool = False,
) -> Alignment:
    """How to bring `source` onto `target`. Refuses grids whose headers cannot be trusted to say."""

    def refusal(cause: str, remedy: str) -> InputError:
        return InputError(source_name, f"{cause} (it has {source}; {target_name} has {target})", remedy)

    def by_index(note: Note | None = None) -> Alignment:
        return Alignment("same", source, _IDENTITY, _shared_flat_axis(source, target), note)

    same_shape = source.shape == target.shape
    if ignore_geometry or not (source.positioned and target.positioned):
        if not same_shape:
            raise refusal(*lost_geometry.other_shape(source, target, ignore_geometry=ignore_geometry))
        if ignore_geometry or not (source.physical and target.physical):
            return by_index()
        if source is not target and not np.allclose(source.spacing_mm, target.spacing_mm, rtol=1e-3):
            raise refusal(*lost_geometry.other_spacing(source, target))
        return by_index(Note("compared_by_index", "compared by index: a header gives no position"))
    _check_same_scan(source, target, source_name, target_name)
    if source is target or (same_shape and (source.affine == target.affine).all()):
        return by_index()
    alignment, placed_target = _by_position(source, target), target
    if source.qform is not None or target.qform is not None:
        if (chosen := _choose_form(alignment, target)) is None:
            raise refusal(*lost_geometry.TWO_POSITIONS)
        alignment, placed_target = chosen
    if fault := lost_geometry.diagnose(alignment.source, placed_target, alignment.to_target):
        raise refusal(*fault)
    if not may_be_padded and (fault := lost_geometry.doubtful_size(source, target, alignment.to_target)):
        raise refusal(*fault)
    may_lie_apart = may_lie_apart or source.is_crop or target.is_crop
    if not (may_lie_apart or _views_meet(source, target, alignment.to_target)):
        raise refusal(*lost_geometry.no_overlap(source, target))
    return alignment


def align_masks(mask: Mask, ref: Mask, *, ignore_geometry: bool = False) -> Alignment:
    """As `align`, and also refuses the mistakes that only the voxels of the two masks show."""
    source, target = mask.grid, ref.grid
    alignment = align(
        source, target, mask.source_name, ref.source_name, ignore_geometry=ignore_geometry, may_be_padded=True
    )
    if fault := _axis_order_fault(mask, ref) if ignore_geometry else _size_fault(mask, ref, alignment):
        cause = f"{fault.cause} (it has {source}; {ref.source_name} has {target})"
        raise InputError(mask.source_name, cause, fault.remedy)
    if mask.colours and ref.colours:
        _check_palettes(mask, ref)
    if mask.probability_maps:
        _check_not_binary(mask, ref, alignment)
    return alignment


def _check_palettes(mask: Mask, ref: Mask) -> None:
    fewer, more = sorted((mask.colours, ref.colours), key=len)
    if set(fewer.values()) <= set(more.values()) and any(more.get(name) != fewer[name] for name in fewer):
        raise InputError(
            mask.source_name,
            f"its palette gives the colours of {ref.source_name} other indices, so either may be the labels",
            "Save both as greyscale images whose values are the labels",
        )


def _check_not_binary(mask: Mask, ref: Mask, alignment: Alignment) -> None:
    """Bytes of 0 and 1 may be a map that finds nothing. If they fit the reference, they are a mask."""
    maps = mask.probability_maps.values()
    if (mask.threshold or 0) < 1 or max((part.highest for part in maps), default=0) != 1:
        return
    if min(part.lowest for part in maps) < 0:
        return
    if _dice(alignment.region(Region.union(part.above(0) for part in maps)), ref.foreground) > _CLEARLY_BETTER_DICE:
        raise InputError(
            mask.source_name,
            f"it is a mask whose values range from 0 to 1, so none can be above the threshold of {mask.threshold:g}",
            "Pass --threshold 0.5. If other predictions require the higher threshold, save the masks as 0 and 255",
        )


def _size_fault(mask: Mask, ref: Mask, alignment: Alignment) -> Fault | None:
    """A mask that was resized under the scan's affine has the header of one that was padded at the far end."""
    source, target = mask.grid, ref.grid
    if source.shape == target.shape:
        return None
    doubt = lost_geometry.doubtful_size(source, target, alignment.to_target)
    if not (doubt or lost_geometry.has_same_affine(source, target)) or not (region := mask.foreground):
        return None
    ref_region, placed = ref.foreground, alignment.region(region)
    factors, added = np.divide(target.shape, source.shape), np.subtract(target.shape, source.shape)
    stretch = np.diag([*factors, 1])
    stretch[:3, 3] = (factors - 1) / 2
    readings = {
        doubt or lost_geometry.RESIZED: Alignment("resampled", source, stretch, None).region(region),
        lost_geometry.CENTRED: region.shifted(tuple(int(size / 2) for size in added)),
    }
    if not source.box.holds(ref_region.box):
        # A reference without its scan takes the prediction's grid, extended. So its shape shows no transposition.
        readings[lost_geometry.AXIS_ORDER] = reindex(region, _IDENTITY[[2, 1, 0, 3]])
    fault, other_dice = max(((fault, _dice(moved, ref_region)) for fault, moved in readings.items()), key=itemgetter(1))
    if doubt:
        is_padded = bool((added <= 0).all()) and target.box.holds(placed.box)
        dice = _dice(placed, ref_region)
        return None if dice > other_dice or (is_padded and dice == other_dice) else doubt
    dice = _dice(region.clipped(target.box), ref_region.clipped(source.box))
    # Added or dropped slices are common, and a stretch along one axis helps a small lesion more often by chance.
    margin = _CLEARLY_BETTER_DICE * (2 if np.count_nonzero(added) == 1 else 1)
    if np.abs(added).max() > _FEW_VOXELS:  # a large organ overlaps well either way, so judge by the remaining error
        margin = min(margin, max(_LEAST_GAIN_DICE, (1 - dice) * 2 / 3))
    return fault if other_dice > dice + margin else None


def _axis_order_fault(mask: Mask, ref: Mask) -> Fault | None:
    """Without a header to trust, axes of equal size may be in any order."""
    shape, region, ref_region = mask.grid.shape, mask.foreground, ref.foreground
    needed_dice = _dice(region, ref_region) + _GOOD_DICE
    if needed_dice >= 1 or not (region and ref_region):
        return None
    for order in permutations(range(3)):
        keeps_shape = tuple(shape[axis] for axis in order) == shape
        if keeps_shape and _dice(reindex(region, _IDENTITY[[*order, 3]]), ref_region) > needed_dice:
            return lost_geometry.AXIS_ORDER
    return None


def _dice(first: Region, second: Region) -> float:
    return 2 * (first & second).voxels / max(first.voxels + second.voxels, 1)


def _check_same_scan(source: Grid, target: Grid, source_name: str, target_name: str) -> None:
    frames = (source.frame_of_reference, target.frame_of_reference)
    if not all(frames):  # also under --ignore-frame-of-reference, which thus lifts both checks
        return
    patients = (source.patient_id, target.patient_id)
    if all(patients) and patients[0] != patients[1]:
        raise InputError(
            source_name,
            f"its Patient ID is not that of {target_name}",
            "Pair the masks of one patient. If both are of one scan, and only an anonymiser changed the ID, "
            "pass --ignore-frame-of-reference",
        )
    if frames[0] != frames[1]:
        raise InputError(
            source_name,
            f"its frame of reference {frames[0]} is not that of {target_name}, {frames[1]}",
            "Pair masks of one scan, or pass --ignore-frame-of-reference if their coordinates do agree",
        )


def _choose_form(by_sform: Alignment, target: Grid) -> tuple[Alignment, Grid] | None:
    """The form under which the two grids fit each other better, with the target as it places it. None for a tie.

    nibabel reads the sform and ITK often the qform, so a mask that was made from the scan may follow either.
    """

    def fit(alignment: Alignment) -> tuple[bool, bool, bool]:
        grids = (alignment.source, target, alignment.to_target)
        return lost_geometry.is_same_view(*grids), _views_meet(*grids), alignment.kind != "resampled"

    source = by_sform.source
    q_source, q_target = (grid if grid.qform is None else replace(grid, affine=grid.qform) for grid in (source, target))
    by_qform = _by_position(q_source, q_target)
    if fit(by_qform) > fit(by_sform):
        return replace(
            by_qform, note=Note("placed_by_qform", "placed by the qform, which fits the other mask")
        ), q_target
    apart = np.abs(transform(by_sform.to_target - by_qform.to_target, source.box.corners())).max()
    # A qform cannot store a shear, so beside a sheared sform it is only an approximation.
    if fit(by_sform) > fit(by_qform) or apart < 0.5 or is_sheared(source.axes_mm) or is_sheared(target.axes_mm):
        return by_sform, target
    return None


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


def _views_meet(source: Grid, target: Grid, to_target: Floats) -> bool:
    for grid, other, affine in ((source, target, to_target), (target, source, np.linalg.inv(to_target))):
        corners = transform(affine, grid.box.corners()) + 0.5
        low, high = corners.min(axis=1) + TOLERANCE_VOXELS, corners.max(axis=1) - TOLERANCE_VOXELS
        if (high <= 0).any() or (low >= other.shape).any():
            return False
    return True
