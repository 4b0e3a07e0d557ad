"""What the formats' headers share: text fields, lists of data files, and the grid with or without a position."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from segeval.core.grid import MAX_AXIS_VOXELS, Floats, Grid, Index, check_shape
from segeval.errors import InputError
from segeval.io.source import DamagedFile, ReadRequest
from segeval.notes import Note

_MAX_HEADER_BYTES = 2**24
_MOST_AXES = 16
_NUMBERED_FILES = re.compile(r"([^%]*%0?[0-9]?[di][^%]*?)\s+(-?\d{1,9})\s+(-?\d{1,9})\s+(-?[1-9]\d{0,8})(\s+\d)?")
_MM_PER_UNIT = {
    unit: mm
    for mm, units in (
        (1.0, ("", "?", "???", "unknown", "mm", "millimeter", "millimetre")),
        (1e3, ("m", "meter", "metre")),
        (1e1, ("cm", "centimeter", "centimetre")),
        (1e-3, ("um", "\N{GREEK SMALL LETTER MU}m", "micron", "micrometer", "micrometre")),
        (1e-6, ("nm", "nanometer", "nanometre")),
    )
    for unit in units
}


def header_lines(file: BinaryIO, path: Path) -> Iterator[str]:
    """Read one at a time, so that the file's position is where the voxels begin."""
    while line := file.readline(_MAX_HEADER_BYTES):
        if file.tell() >= _MAX_HEADER_BYTES:
            raise DamagedFile(path, "its header does not end within the limit of 16 MiB")
        yield line.decode("utf-8", "backslashreplace").rstrip("\r\n")


@dataclass(frozen=True)
class Fields:
    """A header's fields. Their names match without regard to letter case and spaces."""

    path: Path
    values: dict[str, str]

    @staticmethod
    def key(name: str) -> str:
        return name.lower().replace(" ", "")

    def get(self, name: str, default: str = "") -> str:
        return self.values.get(self.key(name), default)

    def invalid(self, name: str) -> DamagedFile:
        if not self.get(name):
            return DamagedFile(self.path, f"its header lacks the field {name!r}: it is truncated or damaged")
        return DamagedFile(self.path, f"its header gives the invalid {name} {self.get(name)[:80]!r}")

    def numbers(self, name: str, count: int | None = None) -> Floats:
        """Between spaces, commas or brackets. NRRD's "none" counts for nothing."""
        try:
            numbers = np.array(re.sub(r"[(),]|none", " ", self.get(name).lower()).split(), np.float64)
        except ValueError:
            raise self.invalid(name) from None
        if not len(numbers) or count not in (None, len(numbers)):
            raise self.invalid(name)
        return numbers

    def integers(self, name: str, count: int) -> list[int]:
        words = self.get(name).split()
        if len(words) != count or not all(re.fullmatch(r"[-+]?[0-9]{1,18}", word) for word in words):
            raise self.invalid(name)
        return list(map(int, words))

    def integer(self, name: str, default: int, least: int = 0) -> int:
        value = self.integers(name, 1)[0] if self.get(name) else default
        if value < least:
            raise self.invalid(name)
        return value

    def sizes(self, name: str, rank_name: str) -> list[int]:
        (rank,) = self.integers(rank_name, 1)
        if not 1 <= rank <= _MOST_AXES:
            raise self.invalid(rank_name)
        sizes = self.integers(name, rank)
        check_shape(tuple(sizes[::-1]))
        return sizes


def named_files(header: Path, text: str, later_lines: Iterator[str]) -> tuple[Path, ...]:
    """One name, "LIST" with a name on each later line, or a numbered series such as "s%03d.raw 1 40 1"."""
    names = [text]
    if re.fullmatch(r"LIST(\s+\dD?)?", text):
        names = [line.strip() for line in islice(later_lines, MAX_AXIS_VOXELS) if line.strip()]
    elif series := _NUMBERED_FILES.fullmatch(text):
        first, last, step = map(int, series.group(2, 3, 4))
        numbers = range(first, last + (1 if step > 0 else -1), step)
        names = [series[1] % number for number in numbers[:MAX_AXIS_VOXELS]]
    if not names or not all(name and "\0" not in name for name in names):
        raise DamagedFile(header, "its header names no valid data file: it is truncated or damaged")
    return tuple(header.parent / name for name in names)


def mm_per_unit(units: Sequence[str], path: Path) -> tuple[Floats, tuple[Note, ...]]:
    """A factor for each of three axes, and a note if any is not 1."""
    factors = np.ones(3)
    for axis, unit in enumerate(units[:3]):
        key = unit.strip().casefold()
        factor = _MM_PER_UNIT.get(key.removesuffix("s") if len(key) > 2 else key)
        if factor is None:
            raise InputError(path, f"its header gives lengths in the unknown unit {unit!r}", "Save it in mm")
        factors[axis] = factor
    converted = dict.fromkeys(unit for unit, factor in zip(units, factors, strict=False) if factor != 1)
    return factors, tuple(
        Note("converted_units", "lengths in {unit} were converted to mm", data={"unit": unit}) for unit in converted
    )


def bare_grid(sizes: Sequence[int], spacing_mm: Sequence[float] | None, path: Path) -> tuple[Grid, tuple[Note, ...]]:
    """For a header with no geometry at all, which other tools read as voxels of 1 mm."""
    return unplaced_grid(sizes, spacing_mm, path), (Note("no_geometry", "its header gives no spacing and no position"),)


def placed_grid(sizes: Sequence[int], steps: Floats, origin: Floats, to_ras_mm: Floats) -> Grid:
    """From a row of `steps` for each axis, fastest first. A 2D image is a slice of 1 mm."""
    affine, known = np.eye(4), min(len(origin), 3)
    affine[:known, : len(sizes)] = (steps[:, :known] * to_ras_mm[:known]).T
    affine[:known, 3] = origin[:known] * to_ras_mm[:known]
    if len(sizes) == 2:
        normal = np.cross(affine[:3, 0], affine[:3, 1])
        affine[:3, 2] = normal / np.linalg.norm(normal)
    return Grid.from_xyz((*sizes, 1, 1)[:3], affine)


def unplaced_grid(sizes: Sequence[int], spacing_mm: Sequence[float] | None, path: Path) -> Grid:
    """Axes are fastest first. One spacing serves every axis; without any, the grid has no physical size."""
    shape = (*sizes, 1, 1)[:3]
    steps = list(spacing_mm or [1.0])
    if len(steps) == 1:
        steps *= 3 if shape[2] > 1 else 2
    if len(steps) == 2 and shape[2] > 1:
        raise InputError(path, f"it has {shape[2]} slices, and --spacing gives no third value", "Give X,Y,Z")
    return _cached_grid(shape, tuple(steps), physical=bool(spacing_mm))


def with_given_spacing(grid: Grid, request: ReadRequest, path: Path) -> Grid:
    """--spacing replaces an identity affine. Any other header must agree with it, so that it is never ignored."""
    if request.spacing_mm is None:
        return grid
    if grid.is_identity and not grid.is_crop:
        return unplaced_grid(grid.shape[::-1], request.spacing_mm, path)
    if request.is_scan or agrees_with_spacing(grid.spacing_mm[::-1], grid.shape[::-1], request.spacing_mm):
        return grid
    raise InputError(
        path,
        f"its header has a spacing of its own, which differs from --spacing (it has {grid})",
        "Drop --spacing, which is for files with no spacing or an identity affine. "
        "If the header is wrong, save the file with the scan's geometry",
    )


def agrees_with_spacing(steps_mm: Floats, shape: Index, spacing_mm: Sequence[float]) -> bool:
    """Axes are fastest first. A 2D image's thickness counts only if it is given."""
    axes = len(spacing_mm) if len(spacing_mm) > 1 else 3 if shape[2] > 1 else 2
    given = np.asarray(spacing_mm)
    return bool((np.abs(steps_mm[:axes] - given) <= 1e-3 * given).all())


@lru_cache(maxsize=256)  # the thousands of 2D images of a cohort share a few sizes
def _cached_grid(shape: Index, steps_mm: tuple[float, ...], *, physical: bool) -> Grid:
    return replace(Grid.from_xyz(shape, np.diag([*steps_mm, 1.0, 1.0][:4]), positioned=False), physical=physical)
