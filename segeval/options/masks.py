from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from segeval.errors import UsageError
from segeval.options.declare import FilePath, Options, option


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    """Labels and values."""

    binary: bool = option(False, "Join all non-zero values into label 1.")
    label: Sequence[str] = option(
        (),
        "Score this label: 2, core=1,3 or tumour=2,3:1 (reference:prediction). Repeatable.",
        metavar="NAME=VALUES",
    )
    labels: FilePath | None = option(
        None,
        "Take labels, regions and the ignore label from nnU-Net's file.",
        metavar="dataset.json",
        setting=False,
    )
    alias: Sequence[str] = option((), "Other names for a structure: GTV=GTVp,gtv_1. Repeatable.", metavar="NAME=NAMES")
    ignore_label: Sequence[str] = option(
        (), "Leave out the voxels where the reference has this value. Repeatable.", metavar="VALUE"
    )
    instances: bool = option(False, "Values number objects, not classes: each is one lesion, of label 1 or a --label.")
    threshold: float | None = option(None, "Predicted values above this are foreground.", metavar="T")
    ref_threshold: float | None = option(None, "Reference values above this are foreground.", metavar="T")
    interpolate_contours: bool = option(False, "Fill the slices that an RTSTRUCT structure skips.")
    keep_contour_gaps: bool = option(False, "Leave the slices that an RTSTRUCT structure skips empty.")
    # No option: what the file of --labels defines, as JSON. It is stored, since the file may be gone later.
    defined_labels: str = field(default="", repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ignore_label and self.ref_threshold is not None:
            raise UsageError("--ignore-label", "a thresholded reference has no labels to ignore", "Use --roi")
        if self.interpolate_contours and self.keep_contour_gaps:
            raise UsageError("--keep-contour-gaps", "it cannot be combined with --interpolate-contours", "Drop one")


@dataclass(frozen=True, kw_only=True)
class GeometryOptions(Options):
    """Geometry."""

    outside: Literal["count", "ignore"] = option(
        "count", "Predicted voxels beyond the reference's field of view count as false positives, or not."
    )
    ignore_geometry: bool = option(False, "Compare voxels by index, on the reference's grid.")
    ignore_frame_of_reference: bool = option(
        False, "Compare DICOM masks whose frames of reference or Patient IDs differ."
    )
    spacing: Sequence[float] | None = option(
        None,
        "The voxel size in mm of files with none, or with an identity affine.",
        metavar="X,Y[,Z]",
        within=(1e-6, 1e6),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.spacing is not None and not 1 <= len(self.spacing) <= 3:
            raise UsageError("--spacing", f"it has {len(self.spacing)} values", "Give one for each axis")
