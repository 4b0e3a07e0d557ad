"""Random lesions, and predictions that are made from them by planting errors, with a record of each."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from segeval.commands.phantom import CohortDesign, Perturbations, VisitDesign
from segeval.core import keys, morphology
from segeval.core.grid import LPS_TO_RAS, Box, Floats, Grid, GridError
from segeval.core.region import EMPTY, Region, Runs, regions_by_value
from segeval.errors import InputError, UsageError
from segeval.io.writing import label_map

# Each error, by the name of the edit that fixes it.
_PLANTED = ("add", "delete", "split", "merge", "relabel", "reshape")
TRUTH_COLUMNS = (
    *("case", "label", "ref_volume_ml", "pred_volume_ml", "tp", "fp", "fn", "dice"),
    *("ref_lesions", "pred_lesions", "lesion_tp", "lesion_fp", "lesion_fn", "splits", "merges"),
    *(f"{kind}_edits" for kind in _PLANTED),
)
_FATES = ("miss", "split", "merge", "relabel", "found")
_GAP_MM = 4.0  # between lesions
_PLACEMENT_TRIES = 500
_WAVES = 12
_RAGGED_WAVELENGTH_MM = 9.0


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
        raise UsageError("--shape", "it exceeds the limit of 2^33 voxels", "Give a smaller shape") from None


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
        for _ in range(_PLACEMENT_TRIES):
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


@dataclass
class Phantom:
    """No two predicted lesions touch, and each touches only its own references, so the record is exact."""

    grid: Grid
    ref: list[Lesion]
    pred: list[Lesion] = field(default_factory=list)
    counts: Counter[tuple[int, str]] = field(default_factory=Counter)  # by label and column of truth.csv

    def truth(self, label: int) -> dict[str, Any]:
        refs, preds = ([lesion.region for lesion in side if lesion.label == label] for side in (self.ref, self.pred))
        ref, pred = Region.union(refs), Region.union(preds)
        shared = (ref & pred).voxels
        return {name: self.counts[label, name] for name in TRUTH_COLUMNS[2:]} | {
            "label": str(label),
            "ref_volume_ml": ref.voxels * self.grid.voxel_ml,
            "pred_volume_ml": pred.voxels * self.grid.voxel_ml,
            "tp": shared,
            "fp": pred.voxels - shared,
            "fn": ref.voxels - shared,
            "dice": 2 * shared / (ref.voxels + pred.voxels) if ref else None,
            "ref_lesions": len(refs),
            "pred_lesions": len(preds),
            "lesion_tp": len(refs) - self.counts[label, "lesion_fn"],
        }

    def record(self, label: int, *columns: str) -> None:
        self.counts.update((label, column) for column in columns)

    def clear_of_others(self, region: Region, *own: Lesion) -> Region:
        near = region.box.grown(1)
        for other in (*self.ref, *self.pred):
            if other not in own and other.region.box.intersection(near).size:
                region -= morphology.dilated(other.region, 26)
        return region


def predict(ref: list[Lesion], grid: Grid, design: CohortDesign, errors: Perturbations, index: int) -> Phantom:
    """Each lesion has draws of its own, so a higher grade of an error keeps the errors of a lower one."""
    phantom = Phantom(grid, ref)
    randoms = [np.random.default_rng([design.seed, index, errors.method + 1, n]) for n in range(len(ref) + 1)]
    bounds = np.cumsum([errors.miss, errors.split, errors.merge, errors.relabel])
    fates = {}
    for lesion, random in zip(ref, randoms[1:], strict=True):
        fate = _FATES[bounds.searchsorted(random.random(), "right")]
        fates[lesion] = "miss" if lesion.region.voxels * grid.voxel_ml < errors.miss_below else fate
    for lesion in ref:
        if fates[lesion] == "merge":
            _merge(phantom, lesion, fates)
    for lesion, random in zip(ref, randoms[1:], strict=True):
        if fates[lesion] == "miss":
            phantom.record(lesion.label, "lesion_fn", "add_edits")
        elif fates[lesion] == "relabel":
            label = lesion.label % design.labels + 1
            phantom.pred.append(Lesion(label, lesion.region))
            phantom.record(lesion.label, "lesion_fn", "relabel_edits")
            phantom.record(label, "lesion_fp")
        elif fates[lesion] != "merged":
            region = _reshaped(lesion.region, errors, grid, random)
            region = largest_piece(phantom.clear_of_others(region, lesion))
            _plant(phantom, lesion, cut(region) if fates[lesion] == "split" and region else [region])
    random = randoms[0]
    count = int(np.count_nonzero(random.random(4000) < errors.false_positives / 4000))  # near enough to Poisson
    for lesion in scattered(drawn_volumes_ml(errors.false_ml, count, random), design, grid, random, ref + phantom.pred):
        phantom.pred.append(lesion)
        phantom.record(lesion.label, "lesion_fp", "delete_edits")
    return phantom


def _reshaped(region: Region, errors: Perturbations, grid: Grid, random: Generator) -> Region:
    if random.random() >= errors.reshaped:
        return region
    if errors.shift:
        region = shifted(region, errors.shift, grid, random)
    if errors.grow:
        region = dilated(region, errors.grow, grid)
    if errors.shrink:
        region = eroded(region, errors.shrink, grid)
    return ragged(region, errors.ragged, grid, random) if errors.ragged and region else region


def _plant(phantom: Phantom, lesion: Lesion, parts: Sequence[Region]) -> None:
    """Record what the parts amount to: a shift may carry one off the lesion, and an erosion may leave none."""
    hits = 0
    for part in filter(None, parts):
        phantom.pred.append(Lesion(lesion.label, part))
        if part & lesion.region:
            hits += 1
        else:
            phantom.record(lesion.label, "lesion_fp", "delete_edits")
    if not hits:
        phantom.record(lesion.label, "lesion_fn", "add_edits")
    elif hits > 1:
        phantom.record(lesion.label, "splits", "merge_edits")
    elif len(parts) > 1 or parts[0] ^ lesion.region:
        phantom.record(lesion.label, "reshape_edits")


def _merge(phantom: Phantom, lesion: Lesion, fates: dict[Lesion, str]) -> None:
    """Join it to the first free lesion of its label that a straight thread reaches, if there is one."""
    for other in phantom.ref:
        if other is not lesion and other.label == lesion.label and fates[other] in ("found", "merge"):
            thread = bridge(lesion.region, other.region)
            if phantom.clear_of_others(thread, lesion, other).voxels == thread.voxels:
                phantom.pred.append(Lesion(lesion.label, lesion.region | thread | other.region))
                phantom.record(lesion.label, "merges", "split_edits")
                fates[lesion] = fates[other] = "merged"
                return


def probability_map(phantom: Phantom, random: Generator) -> Runs:
    """Above 0.5 on the prediction, falling off in steps. True and large lesions tend to be surer than the others."""
    truth = Region.union(lesion.region for lesion in phantom.ref)
    step_mm = float(phantom.grid.spacing_mm[1:].max())
    covered, levels = Region.union(lesion.region for lesion in phantom.pred), []
    for _, region in phantom.pred:
        evidence = 0.25 * bool(region & truth) + 0.25 * min(region.voxels * phantom.grid.voxel_ml, 1)
        peak = 0.54 + 0.45 * (evidence + 0.5 * random.random())
        inner = EMPTY
        for depth, proportion in ((2, 1.0), (1, 0.7), (0, 0.35)):
            layer = eroded(region, depth * step_mm, phantom.grid)
            levels.append((round(100 * (0.5 + proportion * (peak - 0.5))), layer - inner))
            inner = layer
        for depth, percent in ((1, 35), (2, 12)):
            layer = dilated(region, depth * step_mm, phantom.grid) - covered
            levels.append((percent, layer))
            covered |= layer
    percents = label_map(levels)
    return Runs(percents.starts, percents.stops, (percents.values / 100).astype(np.float32))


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
    z, y, x = (np.exp(1j * np.outer(np.arange(size), row)) for size, row in zip(box.shape, frequencies, strict=True))
    rows = (z[:, None] * y * np.exp(2j * math.pi * random.random(_WAVES))).reshape(-1, _WAVES)
    noise: Floats = np.hstack((rows.real, -rows.imag)) @ np.hstack((x.real, x.imag)).T
    return noise.reshape(box.shape) * math.sqrt(2 / _WAVES)


def largest_piece(region: Region) -> Region:
    """It is one lesion under every connectivity."""
    if not region:
        return EMPTY
    return max(regions_by_value(morphology.components(region, 6)).values(), key=lambda piece: piece.voxels)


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
    start, end = (region.first_indices[:, len(region.starts) // 2] for region in (one, other))
    distances = np.abs(end - start)
    turns = np.concatenate([(np.arange(count) + 0.5) / max(count, 1) for count in distances])
    steps = (np.sign(end - start) * keys.STEPS).repeat(distances)[turns.argsort(kind="stable")]
    thread = keys.pack(start) + steps.cumsum()
    return Region.from_runs(thread, thread + 1)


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
