"""Measuring many small pairs at once. The metrics then find their shared parts already computed.

On each pair alone, NumPy's calls cost more than its work.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from segeval.core import keys
from segeval.core.keys import Keys
from segeval.core.region import Runs, stacked
from segeval.metrics.lesion_summary import LesionStack
from segeval.metrics.mosaic import Mosaic, fits_mosaic, images_per_mosaic
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import chosen_families
from segeval.options.settings import MetricOptions

_MOST_RUNS = 2**14  # in a stack: more would not stay in the CPU's cache
_MOST_PLANES = 2**18  # well within the lattice
_PLANE = keys.STEPS[0]


def measure_together(pairs: Sequence[MaskPair], options: MetricOptions) -> None:
    """Each pair gets what it would compute by itself."""
    families = chosen_families(options)
    # Among equally good matches, rounding decides. So one image's matches must not see another's.
    has_lesions = "lesion" in families and options.match_iou is None
    for alike in _alike(pair for pair in pairs if (pair.has_ref or pair.has_pred) and not pair.is_drawn):
        for some, first_keys, steps in _stacks(alike):
            _measure_stack(some, first_keys, steps, has_lesions=has_lesions)
        if "surface" in families and options.surface == "surfel" and alike[0].grid.physical:
            _measure_mosaics([pair for pair in alike if pair.has_ref and pair.has_pred and fits_mosaic(pair.masks)])


def _alike(pairs: Iterable[MaskPair]) -> list[list[MaskPair]]:
    """The groups of two or more that can be measured as one."""
    groups: dict[object, list[MaskPair]] = {}
    for pair in pairs:
        grid, masks = pair.grid, pair.masks
        # With --instances, a probability map has no objects, and its lesions are its components.
        sides = (masks.ref, masks.ref_objects), (masks.pred, masks.pred_objects)
        by_components = (bool(region) and objects is None for region, objects in sides if pair.options.labels.instances)
        key = grid.axes_mm.tobytes(), grid.flat_axis, grid.physical, grid.is_crop, *by_components
        groups.setdefault(key, []).append(pair)
    return [group for group in groups.values() if len(group) > 1]


def _stacks(pairs: list[MaskPair]) -> Iterator[tuple[list[MaskPair], Keys, Keys]]:
    """Two or more pairs, the keys at which they are to begin, and the steps that move them there."""
    stacks: list[list[tuple[MaskPair, int, int]]] = [[]]
    plane, runs = keys.BIAS, 0
    for pair in pairs:
        ends = [region.starts.item(end) // _PLANE for region in (pair.ref, pair.pred) if region for end in (0, -1)]
        low, high, own_runs = min(ends), max(ends), len(pair.ref.starts) + len(pair.pred.starts)
        if runs + own_runs > _MOST_RUNS or plane + high - low > keys.BIAS + _MOST_PLANES:
            stacks.append([])
            plane, runs = keys.BIAS, 0
        stacks[-1].append((pair, plane * _PLANE, (plane - low) * _PLANE))
        plane, runs = plane + high - low + 2, runs + own_runs  # an empty plane keeps the lesions apart
    for stack in stacks:
        if len(stack) > 1:
            some, first_keys, steps = zip(*stack, strict=True)
            yield list(some), np.array(first_keys), np.array(steps)


def _measure_stack(pairs: list[MaskPair], first_keys: Keys, steps: Keys, *, has_lesions: bool) -> None:
    """As one pair, in which the images follow each other along the first axis."""
    images = [pair.masks for pair in pairs]
    masks = replace(
        images[0],
        ref=stacked([image.ref for image in images], steps),
        pred=stacked([image.pred for image in images], steps),
        ref_objects=_stacked_objects([image.ref_objects for image in images], steps),
        pred_objects=_stacked_objects([image.pred_objects for image in images], steps),
    )
    whole = MaskPair(masks, pairs[0].options)
    if whole.overlaps is not None:
        shared = whole.overlaps[2]
        voxels = np.bincount(first_keys[1:].searchsorted(shared.starts, "right"), shared.lengths, len(pairs))
        for pair, count in zip(pairs, voxels.astype(np.int64).tolist(), strict=True):
            pair.shared_voxels = count
    if has_lesions:
        lesions = LesionStack(whole.lesions, [image.grid for image in images], first_keys, steps)
        for pair, totals, rows in zip(pairs, lesions.totals(), lesions.rows(), strict=True):
            pair.lesion_totals, pair.lesion_rows = totals, rows


def _stacked_objects(objects: list[Runs | None], steps: Keys) -> Runs | None:
    """With numbers that go on from one image to the next."""
    found = {image: runs for image, runs in enumerate(objects) if runs}
    if not found:
        return None
    spans = stacked(list(found.values()), steps[list(found)])
    values = [runs.values.astype(np.int64) + (image << 32) for image, runs in found.items()]
    return Runs(spans.starts, spans.stops, np.concatenate(values))


def _measure_mosaics(pairs: list[MaskPair]) -> None:
    count = images_per_mosaic([pair.masks for pair in pairs]) if pairs else 1
    for first in range(0, len(pairs), count):
        some = pairs[first : first + count]
        for pair, distances in zip(some, Mosaic([pair.masks for pair in some]).surfel_distances(), strict=True):
            pair.surface_distances = distances
