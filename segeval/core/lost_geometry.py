"""Signs that a mask was saved without part of its scan's geometry, each with the likely cause and a remedy.

A sound crop, padding or resampling changes the shape, the origin and the spacing together, so that they still
agree. A mistake changes one without the others, or leaves a writer's default in its place.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from segeval.core.grid import Floats, Grid, transform


class Fault(NamedTuple):
    cause: str
    remedy: str


_SAME_MM = 1e-3  # above the rounding of an origin that is stored as float32
_BY_INDEX = "pass --ignore-geometry to compare voxels by index"
_RESIZE = "Resize it to the reference's size with nearest-neighbour interpolation"

AXIS_ORDER = Fault(
    "it fits the reference in another axis order, as if a z,y,x array was saved as x,y,z",
    "Transpose the array to the reference's axis order, and save it with the scan's geometry",
)
CENTRED = Fault(
    "it has the reference's affine but another size, as if it was cropped or padded on all sides",
    "Undo the cropping or padding, so that it has the reference's size",
)
RESIZED = Fault(
    "it has the reference's affine but another size, as if it was resized and the spacing was not changed",
    f"{_RESIZE}. If it was cropped or padded, undo that instead",
)
TWO_POSITIONS = Fault(
    "a header's sform and qform give different positions, and the other mask does not show which is right",
    "Save that file with the right affine as both its sform and its qform",
)


def diagnose(source: Grid, target: Grid, to_target: Floats) -> Fault | None:
    """For two grids that both give a position."""
    if source.is_crop != target.is_crop and (fault := _diagnose_in_plane(source, target)):
        return fault
    if has_same_affine(source, target):
        return AXIS_ORDER if _is_transposed(source, target) else None
    if is_same_view(source, target, to_target):
        return None
    is_whole = not (source.is_crop or target.is_crop)
    same_sizes = is_whole and sorted(source.shape) == sorted(target.shape)
    if _is_placeholder(source, target, to_target, same_sizes=same_sizes):
        cause = "it has a placeholder affine (origin 0), as if saved without the scan's geometry"
        return Fault(cause, _remedy(source, target))
    if _is_placeholder_reference(source, target, to_target, same_sizes=same_sizes):
        cause = "the reference has a placeholder affine (origin 0) in place of the scan's geometry"
        return Fault(cause, _remedy(source, target, mend_reference=True))
    if _has_same_origin(source, target):
        if is_whole and _is_turned(source, target):
            cause = "it has the reference's origin but other axis directions, as if the direction was not copied"
            return Fault(cause, _remedy(source, target))
        if same_sizes:
            cause = "it has the reference's size and origin, but the spacing or direction was not copied"
            return Fault(cause, _remedy(source, target))
    elif same_sizes and np.allclose(_origin_magnitudes(source), _origin_magnitudes(target), atol=_SAME_MM):
        cause = "its origin is the reference's with other signs or in another order, as if RAS and LPS were confused"
        return Fault(cause, _remedy(source, target))
    return None


def doubtful_size(source: Grid, target: Grid, to_target: Floats) -> Fault | None:
    """A header that a resized mask often has, and a mask that was cropped or padded at the far end seldom."""
    if has_same_affine(source, target):
        return RESIZED if _is_scaled(source, target) else None
    if source.is_crop or target.is_crop or not (source.positioned and target.positioned):
        return None
    has_default_spacing = np.allclose(source.spacing_mm, 1, atol=1e-6)
    if has_default_spacing and _has_same_origin(source, target) and not is_same_view(source, target, to_target):
        cause = "it has the reference's origin but another extent and voxels of 1 mm, as if the spacing was not set"
        return Fault(cause, _remedy(source, target))
    return None


def _diagnose_in_plane(source: Grid, target: Grid) -> Fault | None:
    """A DICOM SEG may leave out empty slices, but each of its frames states the scan's plane."""
    crop, whole = (source, target) if source.is_crop else (target, source)
    normal = np.cross(crop.axes_mm[:, 1], crop.axes_mm[:, 2])
    step = whole.axes_mm[:, 0]
    if crop.shape[1:] != whole.shape[1:] or abs(normal @ step) < 0.8 * np.linalg.norm(normal) * whole.spacing_mm[0]:
        return None
    affine = crop.affine.copy()  # the crop's plane, on all slices of the other grid
    affine[:3, 0] = step
    affine[:3, 3] += step * (normal @ (whole.affine[:3, 3] - affine[:3, 3])) / (normal @ step)
    scan = replace(crop, shape=whole.shape, affine=affine, is_crop=False)
    source, target = (scan, whole) if source.is_crop else (whole, scan)
    fault = diagnose(source, target, np.linalg.inv(target.affine) @ source.affine)
    return fault and Fault(fault.cause, "Save both masks with the scan's affine")


def other_shape(source: Grid, target: Grid, *, ignore_geometry: bool) -> Fault:
    """For grids that can only be compared by index."""
    if _is_transposed(source, target):
        return AXIS_ORDER
    cause = "masks of different shapes cannot be compared by index"
    undo = f"{_RESIZE} if it was resized, or undo its cropping or padding"
    if ignore_geometry:
        return Fault(cause, f"{undo}. If both headers are right, drop --ignore-geometry")
    return Fault(f"{cause}, and without a position in both headers their geometry is unknown", undo)


def other_spacing(source: Grid, target: Grid) -> Fault:
    cause = "the two masks differ in spacing, and without a position in both headers their geometry is unknown"
    return Fault(cause, _remedy(source, target, mend_reference=source.positioned))


def no_overlap(source: Grid, target: Grid) -> Fault:
    by_index = f". If only this header is wrong, {_BY_INDEX}" if source.shape == target.shape else ""
    return Fault("the two fields of view do not overlap", f"Check that both belong to one scan{by_index}")


def has_same_affine(source: Grid, target: Grid) -> bool:
    """Whether two whole images have one affine. A crop's size says nothing about its scan."""
    if source.is_crop or target.is_crop or not (source.positioned and target.positioned):
        return False
    return _has_same_axes(source, target) and _has_same_origin(source, target)


def is_same_view(source: Grid, target: Grid, to_target: Floats) -> bool:
    """Whether the two cover the same space."""
    margins = _margins(source, target, to_target)
    # The same voxels must stay the nearest. Resampling may round the size, and keep the first voxel's centre.
    if sorted(source.shape) == sorted(target.shape):
        return bool(np.abs(margins).max() < 0.501)
    return bool((np.abs(margins) < 1.5 * _coarser_step(to_target)).all())


def _remedy(source: Grid, target: Grid, *, mend_reference: bool = False) -> str:
    """--ignore-geometry takes the reference's spacing, so it is offered only where that can be trusted."""
    same_spacing = np.allclose(source.spacing_mm, target.spacing_mm, rtol=1e-3)
    spacing_lost = not same_spacing and np.allclose(target.spacing_mm, 1)
    by_index = f", or {_BY_INDEX}" if source.shape == target.shape else ""
    if mend_reference:
        return "Save the reference with the scan's affine" + (by_index if same_spacing else "")
    if spacing_lost and by_index:
        return f"Save both with the scan's affine. If the reference's 1 mm is right, you may {_BY_INDEX}"
    if by_index:
        return f"Save it with the scan's affine{by_index}"
    if _is_transposed(source, target):
        return AXIS_ORDER.remedy
    return "Undo any resizing, cropping or padding, so that it has the scan's size, and save it with the scan's affine"


def _is_placeholder(source: Grid, target: Grid, to_target: Floats, *, same_sizes: bool) -> bool:
    if source.is_crop or not source.has_zero_origin:
        return False
    if _has_same_axes(source, target) and not same_sizes and (_margins(source, target, to_target) > -0.5).all():
        return False  # the reference is a crop of it
    return not target.has_zero_origin or source.is_identity


def _is_placeholder_reference(source: Grid, target: Grid, to_target: Floats, *, same_sizes: bool) -> bool:
    if target.is_crop or not target.has_zero_origin:
        return False
    if same_sizes:
        return not source.has_zero_origin or (target.is_identity and not np.allclose(source.spacing_mm, 1))
    # Some scans do lie at the origin. A mask that was made from one is on its lattice, or within it.
    is_on_lattice = np.allclose(to_target[:3, :3], to_target[:3, :3].round()) and np.allclose(source.spacing_mm, 1)
    is_within = (_margins(source, target, to_target) < 1.5 * _coarser_step(to_target)).all()
    return target.is_identity and not (is_on_lattice or is_within)


def _margins(source: Grid, target: Grid, to_target: Floats) -> Floats:
    """How far the source reaches beyond the target's low and high faces, in the target's voxels: shape (2, 3)."""
    corners = transform(to_target, source.box.corners()) + 0.5
    return np.array([-corners.min(axis=1), corners.max(axis=1) - target.shape])


def _coarser_step(to_target: Floats) -> Floats:
    """The larger of the two voxels, along each of the target's axes and in its voxels."""
    steps: Floats = np.maximum(np.abs(to_target[:3, :3]).max(axis=1), 1)
    return steps


def _has_same_axes(source: Grid, target: Grid) -> bool:
    return bool(np.abs(source.axes_mm - target.axes_mm).max() <= 1e-3 * target.spacing_mm.min())


def _has_same_origin(source: Grid, target: Grid) -> bool:
    apart_mm = np.abs(source.affine[:3, 3] - target.affine[:3, 3]).max()
    return bool(apart_mm <= 0.01 * target.spacing_mm.min())


def _origin_magnitudes(grid: Grid) -> Floats:
    return np.sort(np.abs(grid.affine[:3, 3]))


def _is_turned(source: Grid, target: Grid) -> bool:
    """Whether an axis of the source points along none of the target's."""
    cosines = (source.axes_mm / source.spacing_mm).T @ (target.axes_mm / target.spacing_mm)
    return bool((cosines.max(axis=1) < 0.9999)[np.array(source.shape) > 1].any())


def _is_transposed(source: Grid, target: Grid) -> bool:
    return source.shape != target.shape and sorted(source.shape) == sorted(target.shape)


def _is_scaled(source: Grid, target: Grid) -> bool:
    """Whether two or three sizes differ, all by one whole factor, as after a network's pooling."""
    small, large = sorted((np.array(source.shape), np.array(target.shape)), key=np.prod)
    differs = small != large
    factor = round(large[differs].max() / small[differs].max()) if differs.sum() >= 2 else 1
    return factor >= 2 and bool((np.abs(large / factor - small)[differs] < 1).all())
