"""What to read, how to read it, and how reading fails."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from segeval.core.grid import Grid
from segeval.errors import InputError


@dataclass(frozen=True)
class Source:
    """One mask on disk."""

    path: Path  # the file or folder that messages name
    format: str  # the module of this package that reads it
    files: tuple[Path, ...]  # all that hold its voxels and header
    series: tuple[Path, ...] = ()  # DICOM images that supply only its geometry
    structures: tuple[tuple[str, "Source"], ...] = ()  # for a file per structure: each name and its file

    @cached_property
    def size_bytes(self) -> int:
        """Of its files when they were first looked at, or 0 if one is missing."""
        with suppress(OSError):
            return sum(file.stat().st_size for file in self.files)
        return 0

    @property
    def is_drawn_on_series(self) -> bool:
        """Whether it is a SEG or an RTSTRUCT, which refers to the scan that it was drawn on."""
        return self.format in ("dicom.rtstruct", "dicom.seg")


@dataclass(frozen=True)
class ReadRequest:
    threshold: float | None = None  # keep the values, and take those above this as the foreground
    threshold_flag: str | None = "--threshold"  # the option that errors name for this side, if it has one
    spacing_mm: tuple[float, ...] | None = None  # for 2D images: x, y and perhaps z
    is_scan: bool = False  # read for display, so that colours become grey
    binary: bool = False  # all values but the background will be joined, so colours need no meaning
    interpolate_contours: bool = False  # fill the slices that a structure's contours skip
    keep_contour_gaps: bool = False  # the slices that a structure's contours skip are truly empty
    own_planes: bool = False  # all masks are contours, which are then kept as they were drawn
    is_scored: Callable[[str], bool] = lambda name: True  # a fault in another structure need not fail the file
    # The other mask's grid, for formats that have none. It is a function because few readers need it.
    other_grid: Callable[[], Grid | None] = lambda: None

    def names_all(self, values: Iterable[int]) -> bool:
        """Whether the user's labels list each of these values, which are then known to be no intensities."""
        scores_any_value = self.is_scored(str(2**31))
        return not scores_any_value and all(self.is_scored(str(value)) for value in values if value)


class DamagedFile(InputError):
    def __init__(self, subject: object, cause: str, remedy: str = "Copy or export the file again") -> None:
        super().__init__(subject, cause, remedy)


def not_this_format(path: Path, format_name: str) -> DamagedFile:
    """The error for a file that cannot be parsed, with its likely story."""
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        return DamagedFile(path, "the file is empty (0 bytes)")
    if head.startswith(b"version https://git-lfs"):
        return DamagedFile(path, "it is a Git LFS pointer, not the image", "Fetch the image with `git lfs pull`")
    if head.startswith(b"/annex/objects/"):
        return DamagedFile(path, "it is a git-annex pointer, not the image", "Fetch the image with `datalad get`")
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return DamagedFile(path, "it is a web page, not an image", "Download the file again")
    return DamagedFile(path, f"it has no valid {format_name} header: it is truncated, damaged or another format")


class Undecided(InputError):
    """Not damage: an option or the scan must choose. So no rule for missing predictions covers it."""
