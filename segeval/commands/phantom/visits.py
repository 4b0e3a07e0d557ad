"""A subject's later visits, with a record of each lesion that is new, has grown or is gone."""

from collections import Counter

import numpy as np

from segeval.commands.phantom import CohortDesign, VisitDesign
from segeval.commands.phantom.synthesis import (
    Lesion,
    Phantom,
    dilated,
    drawn_volumes_ml,
    largest_piece,
    reference,
    scattered,
)
from segeval.core.grid import Grid

VISIT_COLUMNS = ("ref_new", "ref_enlarging", "ref_gone")
_LEAST_GROWTH_ML = 0.02  # with a doubling, well above the default limits of `segeval changes`
_MOST_GROWTH_STEPS = 20


def visit_names(design: CohortDesign, visits: VisitDesign) -> list[str]:
    digits = max(len(str(design.cases)), 2)
    subjects = range(1, design.cases + 1)
    return [f"sub-{subject:0{digits}}_ses-{visit}" for subject in subjects for visit in range(1, visits.visits + 1)]


def reference_at(
    design: CohortDesign, visits: VisitDesign, subject: int, visit: int, grid: Grid
) -> tuple[list[Lesion], Counter[tuple[int, str]]]:
    """The lesions, and by label and column what changed since the visit before. Both numbers count from 0."""
    lesions, counts = reference(design, subject, grid), Counter[tuple[int, str]]()
    for step in range(1, visit + 1):
        random = np.random.default_rng([design.seed, subject, 0, step])
        counts, occupied, kept = Counter(), Phantom(grid, list(lesions)), []
        for place, lesion in enumerate(lesions):
            draw = random.random()
            if draw < visits.vanishing and place:  # the first one stays, which shows that the visits are registered
                counts[lesion.label, "ref_gone"] += 1
                continue
            if draw >= 1 - visits.growing and (grown := _grown(lesion, occupied)):
                counts[lesion.label, "ref_enlarging"] += 1
                occupied.ref[place] = grown
            kept.append(occupied.ref[place])
        volumes_ml = drawn_volumes_ml(visits.new_ml, int(random.poisson(visits.new_lesions)), random)
        new = scattered(volumes_ml, design, grid, random, occupied.ref)
        counts.update((lesion.label, "ref_new") for lesion in new)
        lesions = kept + new
    return lesions, counts


def _grown(lesion: Lesion, occupied: Phantom) -> Lesion | None:
    """At least twice as large, without touching another lesion. None if there is no room."""
    grid, voxels = occupied.grid, lesion.region.voxels
    for steps in range(1, _MOST_GROWTH_STEPS + 1):
        region = dilated(lesion.region, steps * float(grid.spacing_mm.min()), grid)
        region = largest_piece(occupied.clear_of_others(region, lesion))
        if region.voxels >= voxels + max(voxels, _LEAST_GROWTH_ML / grid.voxel_ml) and region & lesion.region:
            return Lesion(lesion.label, region)
    return None
