"""The references: lesions that lie apart from each other."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from segeval.errors import InputError, UsageError
from segeval.masks.grid import LPS_TO_RAS, Grid, GridError
from segeval.masks.region import Region
from segeval.masks.runs import Runs
from segeval.options.phantom import CohortDesign
from segeval.studies.phantoms.shapes import blob
from segeval.studies.writing import label_map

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
