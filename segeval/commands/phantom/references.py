"""Random lesions, and the changes of shape that methods make to them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from segeval.commands.phantom import CohortDesign
from segeval.core import keys, morphology
from segeval.core.grid import LPS_TO_RAS, Box, Floats, Grid, GridError
from segeval.core.morphology import components
from segeval.core.region import EMPTY, Region, Runs, regions_by_value
from segeval.errors import InputError, UsageError
from segeval.io.writing import label_map

_WAVES = 12
_RAGGED_WAVELENGTH_MM = 9.0


def blob(volume_ml: float, irregularity: float, grid: Grid, random: Generator) -> Region:
    """One connected lesion of about this volume, around the index (0, 0, 0)."""
    voxels = max(round(volume_ml / grid.voxel_ml), 1)
    radius_mm = math.cbrt(volume_ml * 750 / math.pi)
    stretch = 1 + 0.6 * irregularity * (random.random(3) - 0.5)
    widest = (np.array(grid.shape) - 1) // 2
    while True:  # in a thin image, the lesion spreads within the slices
        reach = np.minimum(np.ceil((1.1 + irregularity) * radius_mm * stretch / grid.spacing_mm), widest).astype(int)
        box = Box(tuple((-reach).tolist()), tuple((reach + 1).tolist()))
        if box.size >= 2 * voxels or (reach == widest).all():
            break
        radius_mm *= 1.2
    steps = grid.spacing_mm / (radius_mm * stretch)
    z, y, x = np.ix_(*(np.arange(-half, half + 1) * step for half, step in zip(reach, steps, strict=True)))
    level = np.sqrt(z * z + y * y + x * x) * (1 + 0.35 * irregularity * _waves(box, 4 * steps, random).clip(-2, 2))
    # Rounded, so that the last bits of a cosine decide no voxel.
    level = level.round(5)
    taken = voxels
    while True:  # some of the lowest voxels form islands, which are dropped and made up for
        rank = min(taken, box.size) - 1
        lesion = largest_piece(Region.from_array(level <= np.partition(level.ravel(), rank)[rank], box.low))
        if lesion.voxels >= 0.995 * voxels or taken >= box.size:
            return lesion
        taken += max((voxels - lesion.voxels) // 2, 1)


def _waves(box: Box, radians_per_voxel: Floats, random: Generator) -> Floats:
    """Smooth noise of about unit variance: a sum of plane waves, each a product of one factor for each axis."""
    frequencies = (2 * random.random((3, _WAVES)) - 1) * radians_per_voxel[:, None]
    z, y, x = (np.exp(1j * np.outer(np.arange(size), it)) for size, it in zip(box.shape, frequencies, strict=True))
    rows = (z[:, None] * y * np.exp(2j * math.pi * random.random(_WAVES))).reshape(-1, _WAVES)
    noise: Floats = np.hstack((rows.real, -rows.imag)) @ np.hstack((x.real, x.imag)).T
    return noise.reshape(box.shape) * math.sqrt(2 / _WAVES)


def pieces(region: Region) -> list[Region]:
    """Its parts that share no face, from large to small."""
    return sorted(regions_by_value(components(region, 6)).values(), key=lambda piece: -piece.voxels)


def largest_piece(region: Region) -> Region:
    """It is one lesion under every connectivity."""
    return pieces(region)[0] if region else EMPTY


def dilated(region: Region, radius_mm: float, grid: Grid) -> Region:
    """With every voxel of the image whose centre lies within the radius of one of the region's."""
    radius_mm += 1e-4
    reach = np.minimum(radius_mm // grid.spacing_mm, np.array(grid.shape) - 1).astype(int)
    rows = np.arange(-reach[1], reach[1] + 1)
    grown = region
    for plane in range(-reach[0], reach[0] + 1):
        left_mm2 = radius_mm**2 - (plane * grid.spacing_mm[0]) ** 2 - (rows * grid.spacing_mm[1]) ** 2
        columns = (np.sqrt(left_mm2[left_mm2 >= 0]) // grid.spacing_mm[2]).astype(np.int64)
        grown |= _swept(region, keys.step((plane, rows[left_mm2 >= 0], 0)), columns)
    return grown.clipped(grid.box)


def _swept(region: Region, steps: NDArray[np.int64], columns: NDArray[np.int64]) -> Region:
    """The region at each step, with its runs made longer at both ends by that step's columns."""
    starts, stops = region.starts + (steps - columns)[:, None], region.stops + (steps + columns)[:, None]
    return Region.from_runs(starts.ravel(), stops.ravel())


def eroded(region: Region, radius_mm: float, grid: Grid) -> Region:
    return region - dilated((morphology.dilated(region, 26) - region).clipped(grid.box), radius_mm, grid)


def ragged(region: Region, depth_mm: float, grid: Grid, random: Generator) -> Region:
    outer = dilated(region, depth_mm, grid)
    noise = _waves(outer.box, grid.spacing_mm * 2 * math.pi / _RAGGED_WAVELENGTH_MM, random).round(5)
    bumps, dents = (Region.from_array(sign * noise > 0.5, outer.box.low) for sign in (1, -1))
    return eroded(region, depth_mm, grid) | (region - dents) | (outer & bumps)


def shifted(region: Region, distance_mm: float, grid: Grid, random: Generator) -> Region:
    """In a random direction within the slices, by the nearest whole voxels."""
    angle = 2 * math.pi * random.random()
    rows, columns = np.round(distance_mm * np.array([math.sin(angle), math.cos(angle)]) / grid.spacing_mm[1:])
    return region.shifted((0, int(rows), int(columns))).clipped(grid.box)


def cut(region: Region, gap_columns: int = 1) -> list[Region]:
    """The two sides of a gap across its middle; or the whole, if it is too narrow for that."""
    low, high = region.box
    gap = (low[2] + high[2] - gap_columns) // 2
    sides = Box(low, (*high[:2], gap)), Box((*low[:2], gap + gap_columns), high)
    if not all(side.size for side in sides):
        return [region]
    return [largest_piece(region.clipped(side)) for side in sides]


def bridge(one: Region, other: Region) -> Region:
    """A thread of voxels that share faces, from within one region to within the other."""
    start, end = (it.first_indices[:, len(it.starts) // 2] for it in (one, other))
    distances = np.abs(end - start)
    turns = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in distances])
    steps = (np.sign(end - start) * keys.STEPS).repeat(distances)[turns.argsort(kind="stable")]
    thread = keys.pack(start) + steps.cumsum()
    return Region.from_runs(thread, thread + 1)


_GAP_MM = 4.0
_TRIES = 500


class Lesion(NamedTuple):
    label: int
    region: Region


def phantom_grid(design: CohortDesign) -> Grid:
    """Axial slices, stored as a scanner does (LPS), around the origin."""
    steps = np.array(design.spacing, np.float32).astype(np.float64) * LPS_TO_RAS  # NIfTI stores float32
    affine = np.diag([*steps, 1.0])
    affine[:3, 3] = np.round(-steps * (np.array(design.shape) - 1) / 2) + 0.0
    try:
        return Grid.from_xyz(tuple(design.shape), affine)
    except GridError:
        raise UsageError("--shape", "it is past the limit of 2^33 voxels", "Give a smaller one") from None


def case_names(design: CohortDesign) -> list[str]:
    return [f"case_{number:0{max(len(str(design.cases)), 3)}}" for number in range(1, design.cases + 1)]


def drawn_volumes_ml(range_ml: Sequence[float], count: int, random: Generator) -> list[float]:
    """Spread evenly on a log scale, and from large to small, the order in which they are easiest to place."""
    return sorted((range_ml[0] * (range_ml[-1] / range_ml[0]) ** random.random(count)).tolist(), reverse=True)


def reference(design: CohortDesign, index: int, grid: Grid) -> list[Lesion]:
    """The lesions of the case with this index. The lesion-free cases are spread evenly through the cohort."""
    free = math.floor(design.cases * design.lesion_free + 0.5)
    if (index + 1) * free // design.cases > index * free // design.cases:
        return []
    random = np.random.default_rng([design.seed, index])
    count = design.lesions[0] + int(random.random() * (design.lesions[-1] - design.lesions[0] + 1))
    return scattered(drawn_volumes_ml(design.lesion_ml, count, random), design, grid, random)


def scattered(
    volumes_ml: Sequence[float], design: CohortDesign, grid: Grid, random: Generator, taken: Sequence[Lesion] = ()
) -> list[Lesion]:
    """New lesions of these volumes, in boxes that keep a gap to each other and to those of `taken`."""
    gap = np.ceil(_GAP_MM / grid.spacing_mm).clip(2, 8)
    boxes = np.array([lesion.region.box for lesion in taken]).reshape(-1, 2, 3)
    first_label = int(random.random() * design.labels)
    lesions = []
    for number, volume_ml in enumerate(volumes_ml):
        region = blob(volume_ml, design.irregularity, grid, random)
        size = np.array(region.box.shape)
        for _ in range(_TRIES):
            # The mean of two draws favours the middle of the image, as anatomy does.
            low = (random.random((2, 3)).mean(axis=0) * (grid.shape - size + 1)).astype(int)
            if not ((low < boxes[:, 1] + gap) & (low + size > boxes[:, 0] - gap)).all(axis=1).any():
                break
        else:
            raise _no_room(volume_ml, grid)
        if volume_ml > grid.box.size * grid.voxel_ml / 2:
            raise _no_room(volume_ml, grid)
        boxes = np.concatenate((boxes, [[low, low + size]]))
        offset = tuple((low - region.box.low).tolist())
        lesions.append(Lesion((first_label + number) % design.labels + 1, region.shifted(offset)))
    return lesions


def _no_room(volume_ml: float, grid: Grid) -> InputError:
    remedy = "Give a larger --shape, or fewer or smaller lesions (--lesions, --lesion-ml, --false-positives)"
    return InputError("--shape", f"there is no room for a lesion of {volume_ml:.3g} mL in {grid}", remedy)


def painted(lesions: Sequence[Lesion]) -> Runs:
    return label_map([(lesion.label, lesion.region) for lesion in lesions])
