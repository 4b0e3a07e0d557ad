"""What to read, and how."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from segeval.errors import as_unicode
from segeval.masks.grid import Grid


@dataclass(frozen=True)
class Source:
    """One mask on disk."""

    path: Path  # the file or folder that messages name
    format: str  # the module of this package that reads it
    files: tuple[Path, ...]  # all that hold its voxels and header
    series: tuple[Path, ...] = ()  # DICOM images that supply only its geometry
    structures: tuple[tuple[str, "Source"], ...] = ()  # for a file per structure: each name and its file

    def to_json(self) -> dict[str, Any]:
        stored: dict[str, Any] = {"path": as_unicode(self.path.absolute()), "format": self.format}
        if self.files != (self.path,):
            stored["files"] = [as_unicode(file.absolute()) for file in self.files]
        if self.series:
            stored["series"] = [as_unicode(file.absolute()) for file in self.series]
        if self.structures:
            stored["structures"] = [[name, source.to_json()] for name, source in self.structures]
        return stored

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Source":
        return cls(
            Path(stored["path"]),
            stored["format"],
            tuple(map(Path, stored.get("files", [stored["path"]]))),
            tuple(map(Path, stored.get("series", []))),
            tuple((name, cls.from_json(source)) for name, source in stored.get("structures", [])),
        )


@dataclass(frozen=True)
class ReadRequest:
    threshold: float | None = None  # keep the values, and take those above this as the foreground
    threshold_flag: str | None = "--threshold"  # the option that errors name for this side, if it has one
    spacing_mm: tuple[float, ...] | None = None  # for pictures: x, y and perhaps z
    is_scan: bool = False  # read for display, so that colours become grey
    binary: bool = False  # all values but the background will be joined, so colours need no meaning
    interpolate_contours: bool = False  # fill the slices that a structure's contours skip
    keep_contour_gaps: bool = False  # the slices that a structure's contours skip are truly empty
    is_scored: Callable[[str], bool] = lambda name: True  # a fault in another structure need not fail the file
    # The other mask's grid, for formats that have none. It is a function because few readers need it.
    other_grid: Callable[[], Grid | None] = lambda: None
