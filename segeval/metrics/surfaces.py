"""Surface distances under each definition of a surface, for whole masks and lesion by lesion."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from segeval.masks import keys
from segeval.masks.grid import Floats
from segeval.masks.keys import Keys
from segeval.masks.morphology import Connectivity, axes_within, boundary
from segeval.masks.region import Region
from segeval.masks.runs import Array, Runs
from segeval.metrics.distances import DirectedDistances, SurfaceDistances
from segeval.metrics.nearest import nearest_mm
from segeval.metrics.surfels import surface_elements, surfel_distances

_BATCH_PLANES = 2**17  # well within the lattice
_BATCH_RUNS = 2**16
_LEAST_REACH = 16  # in planes: among smaller pairs, a further batch costs more than it saves


@dataclass(frozen=True, eq=False)
class Surfaces:
    """How surfaces are made and measured. `kind` and `connectivity` are --surface and --surface-connectivity."""

    axes_mm: Floats
    flat_axis: int | None
    kind: str = "surfel"
    connectivity: Connectivity = 6

    def between(self, ref: Region, pred: Region) -> SurfaceDistances:
        """Neither region may be empty."""
        if self.kind == "surfel":
            return SurfaceDistances(*surfel_distances(ref, pred, self.axes_mm, self.flat_axis))
        return voxel_distances(self._boundary(ref), self._boundary(pred), self.axes_mm, self.kind)

    def by_lesion(self, ref: Runs, pred: Runs, link_ref: Array, link_pred: Array) -> dict[int, SurfaceDistances]:
        """Between each linked reference lesion and the union of its predicted lesions. Links count from 0.

        The pairs are moved far apart along the first axis, so that one measurement serves them all.
        """
        lesions, pair_of_link = np.unique(link_ref, return_inverse=True)
        if not len(lesions):
            return {}
        sides = _Members(ref, lesions, np.arange(len(lesions))), _Members(pred, link_pred, pair_of_link)
        low, high = np.minimum(sides[0].low, sides[1].low), np.maximum(sides[0].high, sides[1].high)
        # No two points of a pair are further apart than its reach, in planes.
        reach = np.linalg.norm(self.axes_mm, axis=0) @ (high - low) * np.linalg.norm(np.linalg.inv(self.axes_mm)[0])
        found: dict[int, SurfaceDistances] = {}
        # Pairs of like size fill their common box best, and a well-filled box is searched without a tree.
        size_classes = np.log2(reach + _LEAST_REACH).astype(np.int64) // 2
        for size_class in np.unique(size_classes):
            pairs = (size_classes == size_class).nonzero()[0]
            widths = high[0, pairs] - low[0, pairs] + 2 + int(reach[pairs].max())
            places, runs = widths.cumsum() - widths, (sides[0].run_counts + sides[1].run_counts)[pairs].cumsum()
            firsts = np.unique(places // _BATCH_PLANES + runs // _BATCH_RUNS, return_index=True)[1]
            for first, last in pairwise([*firsts.tolist(), len(pairs)]):
                batch, planes = pairs[first:last], places[first:last] - places[first]
                regions = [side.moved(batch, planes * keys.STEPS[0] - keys.step(low[:, batch])) for side in sides]
                found.update(zip(lesions[batch].tolist(), self._by_planes(regions[0], regions[1], planes), strict=True))
        return dict(sorted(found.items()))

    def _by_planes(self, ref: Region, pred: Region, first_planes: Keys) -> list[SurfaceDistances]:
        points = self._points(ref), self._points(pred)
        box = ref.box.hull(pred.box).grown(1)
        sides = []
        for (queries, weights), (targets, _) in (points, points[::-1]):
            apart = targets.take(targets.searchsorted(queries), mode="clip") != queries
            distances = np.zeros(len(queries))
            distances[apart] = nearest_mm(queries[apart], targets, self.axes_mm, box)
            bounds = [*keys.along(queries, 0).searchsorted(first_planes).tolist(), len(queries)]
            sides.append([DirectedDistances(distances[low:high], weights[low:high]) for low, high in pairwise(bounds)])
        return [SurfaceDistances(there, back, self.kind) for there, back in zip(*sides, strict=True)]

    def _points(self, region: Region) -> tuple[Keys, Floats]:
        if self.kind == "surfel":
            return surface_elements(region, self.axes_mm, self.flat_axis)
        voxels = self._boundary(region).voxel_keys()
        return voxels, np.ones(len(voxels))

    def _boundary(self, region: Region) -> Region:
        return boundary(region, self.connectivity, axes_within(self.flat_axis))


def voxel_distances(ref_boundary: Region, pred_boundary: Region, axes_mm: Floats, kind: str) -> SurfaceDistances:
    """Between the voxel centres of two boundaries, neither of them empty."""
    box = ref_boundary.box.hull(pred_boundary.box)

    def directed(source: Region, target: Region) -> DirectedDistances:
        distances = nearest_mm((source - target).voxel_keys(), target.voxel_keys(), axes_mm, box)
        weights = np.append(np.ones(len(distances)), source.voxels - len(distances))
        return DirectedDistances(np.append(distances, 0), weights)

    return SurfaceDistances(directed(ref_boundary, pred_boundary), directed(pred_boundary, ref_boundary), kind)


class _Members:
    """One side of some pairs: lesion `lesions[i]` belongs to pair `pairs[i]`. A lesion may be in several."""

    def __init__(self, runs: Runs, lesions: Array, pairs: Array) -> None:
        self._runs, self._lesions, self._pairs = runs, lesions, pairs
        self._order = runs.values.argsort(kind="stable")
        self._counts = np.bincount(runs.values)[1:]
        self._firsts = self._counts.cumsum() - self._counts
        lows = runs.first_indices[:, self._order]
        highs = lows + 1
        highs[2] += runs.lengths[self._order] - 1
        by_pair = pairs.argsort(kind="stable")
        pair_firsts = np.unique(pairs[by_pair], return_index=True)[1]
        self.low, self.high = (
            extreme.reduceat(extreme.reduceat(ends, self._firsts, axis=1)[:, lesions[by_pair]], pair_firsts, axis=1)
            for extreme, ends in ((np.minimum, lows), (np.maximum, highs))
        )
        self.run_counts = np.bincount(pairs, self._counts[lesions]).astype(np.int64)

    def moved(self, pairs: Array, steps: Keys) -> Region:
        """These pairs, which are in order, each moved by its step of the keys."""
        places = pairs.searchsorted(self._pairs)
        members = pairs.take(places, mode="clip") == self._pairs
        lesions = self._lesions[members]
        chosen = self._order[keys.ranges(self._firsts[lesions], self._counts[lesions])]
        steps = steps[places[members]].repeat(self._counts[lesions])
        return Region.from_runs(self._runs.starts[chosen] + steps, self._runs.stops[chosen] + steps)
