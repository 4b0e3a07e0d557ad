"""Where voxels lie: boxes of indices, and grids in the patient."""

import itertools
import math
from dataclasses import dataclass, field
from functools import cached_property
from operator import add, le, sub
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Index = tuple[int, ...]


class Box(NamedTuple):
    """The indices from `low` up to, but not including, `high`. They may lie outside any image."""

    low: Index
    high: Index

    @classmethod
    def of_shape(cls, shape: Index, low: Index = (0, 0, 0)) -> "Box":
        return cls(low, tuple(map(add, low, shape)))

    @classmethod
    def around(cls, points: ArrayLike) -> "Box":
        """The smallest box of whole indices that spans the points, which are the columns of a (3, n) array."""
        low, high = np.floor(np.min(points, axis=1)), np.ceil(np.max(points, axis=1))
        return cls(tuple(map(int, low)), tuple(int(end) + 1 for end in high))

    @property
    def shape(self) -> Index:
        low, high = self
        return max(high[0] - low[0], 0), max(high[1] - low[1], 0), max(high[2] - low[2], 0)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def corners(self) -> NDArray[np.float64]:
        """The eight outer corners of the voxels, as the columns of a (3, 8) array of indices."""
        return np.array(list(itertools.product(*zip(self.low, self.high, strict=True))), np.float64).T - 0.5

    def grown(self, margin: int | Index) -> "Box":
        margins = (margin,) * 3 if isinstance(margin, int) else margin
        return Box(tuple(map(sub, self.low, margins)), tuple(map(add, self.high, margins)))

    def intersection(self, other: "Box") -> "Box":
        return Box(tuple(map(max, self.low, other.low)), tuple(map(min, self.high, other.high)))

    def hull(self, other: "Box") -> "Box":
        return Box(tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high)))

    def holds(self, other: "Box") -> bool:
        return all(map(le, self.low + other.high, other.low + self.high))

    def slices_in(self, outer: "Box") -> tuple[slice, ...]:
        """Where this box lies in an array that covers `outer`."""
        return tuple(
            slice(low - start, high - start) for low, high, start in zip(self.low, self.high, outer.low, strict=True)
        )


Floats = NDArray[np.float64]

MAX_VOXELS = 2**33
MAX_AXIS_VOXELS = 2**18
FLOAT32_SLACK = 1 + 1e-6  # a factor for limits, so that a spacing stored as float32 does not decide
SPACING_RANGE_MM = (1e-6, 1e6)
LPS_TO_RAS = np.array([-1.0, -1.0, 1.0])  # a factor for each coordinate, which also turns RAS into LPS


class GridError(ValueError):
    """A shape and an affine that describe no image. Readers' callers add the file's name."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Three axes in memory order, slowest first (slice, row, column), and their place in RAS millimetres.

    `affine` maps indices in that same order, so its columns are the reverse of NIfTI's and ITK's.
    """

    shape: Index
    affine: Floats
    positioned: bool = True  # False if the file gives no position, only perhaps a spacing
    physical: bool = True  # False for a 2D image with no known pixel size
    is_crop: bool = False  # True if the file stores only a part of the image that was segmented
    slice_axis: int = 0  # the axis across the acquired slices
    frame_of_reference: str | None = None  # DICOM's UID
    patient_id: str | None = field(default=None, repr=False)  # DICOM's; only ever compared, never shown or stored
    series_uid: str | None = None  # the DICOM series whose slices these are
    qform: Floats | None = None  # a NIfTI header's second affine, if it puts the same voxels in another place
    # Only for contours on their own planes: the heights along `slice_normal` of a scan's unevenly spaced slices.
    uneven_slices_mm: Floats | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(self, "affine", np.asarray(self.affine, np.float64))
        self._check_size()
        if not is_usable_affine(self.affine):
            raise GridError("its voxel spacing is zero, out of range or not a number, or its axes coincide")

    def _check_size(self) -> None:
        check_shape(self.shape)

    @classmethod
    def from_xyz(cls, shape: Index, affine: ArrayLike, *, positioned: bool = True) -> "Grid":
        """From NIfTI's and ITK's axis order, fastest first, with an affine that is already RAS."""
        return cls(shape[::-1], np.asarray(affine)[:, [2, 1, 0, 3]], positioned=positioned)

    @property
    def xyz_affine(self) -> Floats:
        """The affine in NIfTI's axis order, for the transpose of an array on this grid."""
        return self.affine[:, [2, 1, 0, 3]]

    @cached_property
    def axes_mm(self) -> Floats:
        """A column for each axis: the step from one voxel to the next."""
        return self.affine[:3, :3]

    @cached_property
    def spacing_mm(self) -> Floats:
        spacing: Floats = np.sqrt(np.square(self.axes_mm).sum(axis=0))
        return spacing

    @property
    def slice_normal(self) -> Floats:
        """The unit vector across the first axis' slices. Its largest coordinate is positive."""
        normal: Floats = np.cross(self.axes_mm[:, 1], self.axes_mm[:, 2])
        normal /= np.linalg.norm(normal) * np.sign(normal[np.abs(normal).argmax()])
        return normal

    @cached_property
    def voxel_ml(self) -> float:
        return abs(_determinant(self.affine)) / 1000

    @cached_property
    def box(self) -> Box:
        return Box.of_shape(self.shape)

    @cached_property
    def flat_axis(self) -> int | None:
        """The axis across the only slice of a 2D image."""
        return self.shape.index(1) if 1 in self.shape and not self.is_crop else None

    @property
    def has_zero_origin(self) -> bool:
        return not self.affine[:3, 3].any()

    @cached_property
    def is_identity(self) -> bool:
        """Whether this is what writers store when they are given no geometry, in RAS or in LPS."""
        return bool(np.abs(np.abs(self.xyz_affine) - np.eye(4)).max() < 1e-6)

    @property
    def diagonal_mm(self) -> float:
        """The image's diagonal; for a 2D image, within its plane."""
        sides = (self.shape[axis] * self.spacing_mm[axis] for axis in range(3) if axis != self.flat_axis)
        return math.hypot(*sides)

    def to_ras_mm(self, indices: ArrayLike) -> Floats:
        """Positions for the columns of a (3, n) array of indices."""
        return transform(self.affine, indices)

    def __str__(self) -> str:
        """In the order that image viewers show."""
        text = "x".join(map(str, self.shape[::-1])) + " voxels"
        if self.physical:
            text += " of " + "x".join(f"{step:.4g}" for step in self.spacing_mm[::-1]) + " mm"
        if self.positioned:
            nearest = [(int(np.abs(axis).argmax()), axis) for axis in self.axes_mm.T[::-1]]
            text += ", " + "".join(("RAS" if axis[to] > 0 else "LPI")[to] for to, axis in nearest)
            text += ", origin (" + ", ".join(f"{mm + 0:.6g}" for mm in self.affine[:3, 3]) + ")"
        return text


def transform(affine: NDArray[np.floating], points: ArrayLike) -> Floats:
    """The affine applied to the columns of a (3, n) array."""
    moved: Floats = affine[:3, :3] @ np.asarray(points, np.float64)
    moved += affine[:3, 3:]
    return moved


def check_shape(shape: Index) -> None:
    """Refuse a shape that is empty or above the limits, before any memory is taken for it."""
    if min(shape) >= 1 and math.prod(shape) <= MAX_VOXELS and max(shape) <= MAX_AXIS_VOXELS:
        return
    size = "x".join(map(str, shape[::-1]))
    if min(shape) < 1:
        raise GridError(f"its header gives the impossible size {size}")
    raise GridError(
        f"its header claims {size} voxels, above the limit of 2^33 in total and {MAX_AXIS_VOXELS:,} on one axis"
    )


def is_usable_affine(affine: Floats) -> bool:
    if not np.isfinite(affine).all():
        return False
    spacing = [math.hypot(*axis) for axis in affine[:3, :3].T.tolist()]
    in_range = SPACING_RANGE_MM[0] <= min(spacing) and max(spacing) <= SPACING_RANGE_MM[1]
    return in_range and abs(_determinant(affine)) > 1e-3 * math.prod(spacing)


def shear(axes_mm: Floats) -> float:
    """The largest cosine between two axes: 0 where all are at right angles."""
    directions = axes_mm / np.linalg.norm(axes_mm, axis=0)
    return float(np.abs(directions.T @ directions - np.eye(3)).max())


def is_sheared(axes_mm: Floats) -> bool:
    return shear(axes_mm) > 1e-4  # above a header's rounding


def _determinant(affine: Floats) -> float:
    # Written out: unlike an LU factorisation, it is exact for a diagonal matrix.
    (a, b, c), (d, e, f), (g, h, i) = affine[:3, :3].tolist()
    return float(a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g))
