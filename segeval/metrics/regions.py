"""One label's voxels and lesions, by the regions of an atlas."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from segeval.core import keys
from segeval.core.alignment import Alignment
from segeval.core.grid import Grid
from segeval.core.region import EMPTY, Array, Region, Runs, Spans
from segeval.metrics.aligned import AlignedLabel

OUTSIDE = "(no region)"
_VOXELS_AT_A_TIME = 2**18


@dataclass(frozen=True)
class Atlas:
    grid: Grid
    runs: Runs  # each value is a place in `names`, from 1
    names: list[str]


class PlacedAtlas(NamedTuple):
    atlas: Atlas
    alignment: Alignment
    grid: Grid  # the case's, to which the alignment leads


class LabelRegions:
    """Only the masks' own voxels are looked up in the atlas, so the atlas is never resampled."""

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
        self._runs = Runs.joined([EMPTY.numbered(0), *(_looked_up(part, atlas, alignment) for part in parts)])

    def of_lesions(self, lesions: Runs) -> list[str]:
        """Where most of each lesion lies. In a tie, the atlas's first region wins."""
        here, there, shared = lesions.overlaps(self._runs)
        codes, places = np.unique(
            lesions.values[here] * len(self._names) + self._runs.values[there], return_inverse=True
        )
        numbers, regions = np.divmod(codes, len(self._names))
        order = np.lexsort((regions, -np.bincount(places, shared.lengths), numbers))
        best = order[np.diff(numbers[order], prepend=0).nonzero()[0]]
        return [self._names[region] for region in regions[best].tolist()]

    def scores(self) -> dict[str, list[float | None]]:
        """The Dice, reference mL and predicted mL of the voxels within each region that either mask reaches."""
        masks = self._masks
        refs, preds, shared = (self._voxels(part) for part in (masks.ref, masks.pred, masks.ref & masks.pred))
        scores: dict[str, list[float | None]] = {}
        for region in (refs + preds).nonzero()[0].tolist():
            ref, pred = float(refs[region]), float(preds[region])
            dice = 2 * float(shared[region]) / (ref + pred) if ref else None
            volumes_ml = (voxels * masks.grid.voxel_ml if masks.grid.physical else None for voxels in (ref, pred))
            scores[self._names[region]] = [dice, *volumes_ml]
        return scores

    def _voxels(self, region: Region) -> Array:
        runs = self._runs.within(region)
        return np.bincount(runs.values, runs.lengths, len(self._names))


def _looked_up(spans: Spans, atlas: Atlas, alignment: Alignment) -> Runs:
    """The voxels, each with the region that holds its centre. The number after the last region's stands for none."""
    voxels = spans.voxel_keys()
    indices = alignment.source_indices(keys.unpack(voxels))
    places = keys.pack(indices.clip(-1, np.array(atlas.grid.shape)[:, None]))
    runs = atlas.runs.starts.searchsorted(places, "right") - 1
    regions = np.where((runs >= 0) & (places < atlas.runs.stops[runs]), atlas.runs.values[runs], len(atlas.names) + 1)
    breaks = ((np.diff(voxels) != 1) | (np.diff(regions) != 0)).nonzero()[0]
    firsts, lasts = np.append(0, breaks + 1), np.append(breaks, -1)
    return Runs(voxels[firsts], voxels[lasts] + 1, regions[firsts])
