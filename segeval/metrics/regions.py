"""One label's voxels and lesions, by the regions of an atlas."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from segeval.core import keys
from segeval.core.alignment import Alignment
from segeval.core.grid import Box, Grid
from segeval.core.region import Array, Runs, Spans
from segeval.metrics.aligned import AlignedLabel

OUTSIDE = "(no region)"
_VOXELS_AT_A_TIME = 2**18


@dataclass(frozen=True)
class Atlas:
    grid: Grid
    names: list[str]
    box: Box  # around all regions, with a rim
    places: Array  # for each voxel of the box, its region's place in `names`, from 1; or 0
    # Onto each grid that is in use. Cases with equal headers share one.
    alignments: WeakKeyDictionary[Grid, Alignment] = field(default_factory=WeakKeyDictionary)


class PlacedAtlas(NamedTuple):
    atlas: Atlas
    alignment: Alignment
    grid: Grid  # the case's, to which the alignment leads


class LabelRegions:
    """Only the masks' own voxels are looked up in the atlas, so it is never resampled. There must be one."""

    def __init__(self, masks: AlignedLabel, placed: PlacedAtlas) -> None:
        atlas, alignment, grid = placed
        if masks.grid is not grid:  # contours are measured on a lattice of their own
            to_lattice = np.linalg.inv(masks.grid.affine) @ grid.affine
            alignment = replace(alignment, kind="resampled", to_target=to_lattice @ alignment.to_target)
        self._masks, self._names = masks, ["", *atlas.names, OUTSIDE]
        marked = masks.ref | masks.pred
        batches = marked.lengths.cumsum() // _VOXELS_AT_A_TIME
        bounds = np.append(np.diff(batches, prepend=-1).nonzero()[0], len(batches)).tolist()
        parts = (Spans(marked.starts[start:stop], marked.stops[start:stop]) for start, stop in pairwise(bounds))
        found = [_looked_up(part, atlas, alignment) for part in parts]
        self._runs = found[0] if len(found) == 1 else Runs.joined(found)
        self._of_ref = masks.ref.overlaps(self._runs)

    def of_lesions(self, lesions: Runs) -> list[str]:
        """Where most of each lesion lies. In a tie, the atlas's first region wins."""
        is_whole_ref = lesions.starts is self._masks.ref.starts
        here, there, shared = self._of_ref if is_whole_ref else lesions.overlaps(self._runs)
        codes = lesions.values[here] * len(self._names) + self._runs.values[there]
        firsts = np.diff(codes, prepend=0).nonzero()[0]  # neighbouring runs are mostly alike, so fewer are sorted
        codes, places = np.unique(codes[firsts], return_inverse=True)
        numbers, regions = np.divmod(codes, len(self._names))
        order = np.lexsort((regions, -np.bincount(places, np.add.reduceat(shared.lengths, firsts)), numbers))
        best = order[np.diff(numbers[order], prepend=0).nonzero()[0]]
        return [self._names[region] for region in regions[best].tolist()]

    def scores(self) -> dict[str, list[float | None]]:
        """The Dice, reference mL and predicted mL of the voxels within each region that either mask reaches."""
        masks = self._masks
        _, there, spans = self._of_ref
        in_ref = Runs(spans.starts, spans.stops, self._runs.values[there])
        refs, shared, either = (
            np.bincount(runs.values, runs.lengths, len(self._names))
            for runs in (in_ref, in_ref.within(masks.pred), self._runs)
        )
        preds = either - refs + shared
        scores: dict[str, list[float | None]] = {}
        voxel_ml = masks.grid.voxel_ml
        for name, ref, pred, both in zip(self._names, refs.tolist(), preds.tolist(), shared.tolist(), strict=True):
            if ref or pred:
                volumes_ml = (ref * voxel_ml, pred * voxel_ml) if masks.grid.physical else (None, None)
                scores[name] = [2 * both / (ref + pred) if ref else None, *volumes_ml]
        return scores


def _looked_up(spans: Spans, atlas: Atlas, alignment: Alignment) -> Runs:
    """The voxels, each with the region that holds its centre. The number after the last region's stands for none."""
    voxels = spans.voxel_keys()
    indices = alignment.source_indices(keys.unpack(voxels))
    positions = np.zeros(len(voxels), np.int64)
    for along, low, size in zip(indices, atlas.box.low, atlas.box.shape, strict=True):  # faster than ravel_multi_index
        along -= low
        positions *= size
        positions += along.clip(0, size - 1, out=along)  # beyond the box, the rim answers
    regions = atlas.places.take(positions)
    is_last = regions[1:] != regions[:-1]
    is_last[spans.lengths.cumsum()[:-1] - 1] = True
    breaks = is_last.nonzero()[0]
    firsts, lasts = np.append(0, breaks + 1), np.append(breaks, -1)
    places = regions[firsts].astype(np.int64)
    return Runs(voxels[firsts], voxels[lasts] + 1, np.where(places, places, len(atlas.names) + 1))
