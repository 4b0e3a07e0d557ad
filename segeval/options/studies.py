"""What `raters`, `edits`, `apply-rules`, `volumes` and `phantom` share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from segeval.options.config import ConfigOptions
from segeval.options.declare import FilePath, Options, option
from segeval.options.masks import LabelOptions
from segeval.options.running import ConsoleOptions, OverwriteOptions, WorkerOptions


@dataclass(frozen=True, kw_only=True)
class StudyOptions(ConsoleOptions, WorkerOptions, ConfigOptions):
    """Result."""

    out: FilePath | None = option(None, "The result folder.", metavar="OUT", short="-o")


@dataclass(frozen=True, kw_only=True)
class MaskStudyOptions(StudyOptions, OverwriteOptions):
    """Of the commands that read masks."""


@dataclass(frozen=True, kw_only=True)
class ScanOptions(Options):
    """Finding files."""

    images: FilePath | None = option(None, "DICOM series that give an RTSTRUCT or SEG its grid.", metavar="DIR")


@dataclass(frozen=True, kw_only=True)
class RegionOptions(ScanOptions):
    """Finding files."""

    roi: FilePath | None = option(
        None, "Look only inside these masks: a folder, a pattern or one file for all.", metavar="MASKS"
    )


@dataclass(frozen=True, kw_only=True)
class MethodOptions(RegionOptions):
    """Finding files."""

    missing: Literal["refuse", "empty", "skip"] = option(
        "refuse", "For a case without the method's mask: stop, take it as empty, or skip it (also an unreadable one)."
    )


@dataclass(frozen=True, kw_only=True)
class LesionOptions(LabelOptions):
    """Labels and values."""

    connectivity: Literal[6, 18, 26] = option(26, "The neighbours that join voxels into a lesion.")
    spacing: Sequence[float] | None = option(
        None,
        "The voxel size in mm of files with none, or with an identity affine.",
        metavar="X,Y[,Z]",
        within=(1e-6, 1e6),
    )
