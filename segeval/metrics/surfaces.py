"""Surfaces and the distances between them, for whole masks and lesion by lesion."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from segeval.core import keys
from segeval.core.grid import Floats
from segeval.core.keys import Keys
from segeval.core.morphology import Connectivity, axes_within, boundary
from segeval.core.region import EMPTY, Array, Region, Runs, regions_by_value
from segeval.metrics.element_areas import AXIS_FLAGS, element_areas
from segeval.metrics.nearest import nearest_mm, nearest_of_each_mm
from segeval.metrics.slice_range import Extent

_FLOAT32_SLACK_MM = 1e-4  # so that a spacing stored as float32 does not decide
# The four rows of corners that touch a row of voxels, in the order of the area table's bits.
_CORNER_ROWS = np.array([0, keys.STEPS[1], keys.STEPS[0], keys.STEPS[0] + keys.STEPS[1]])
_EVENT_TAGS = ((_CORNER_ROWS << 3) + np.arange(8).reshape(2, 4))[..., None]  # by mask: the row's step, then the bit
_BATCH_PLANES = 2**17  # well within the lattice
_BATCH_RUNS = 2**16
_FEW_DISTANCES = 2**10
_BINS = 255
_LEAST_REACH = 16  # in planes: among smaller pairs, a further batch costs more than it saves
_LARGE_RUNS = 256  # a predicted lesion of this many runs is not copied for each reference lesion that it overlaps

_Score = TypeVar("_Score")


class DirectedDistances:
    """Each distance from a surface, in any order, with the area or the number of voxels that lies at it."""

    def __init__(self, distances_mm: Floats, weights: Floats) -> None:
        self.distances_mm, self.weights = distances_mm, weights
        self.total = float(np.add.reduce(weights))
        self.integral = float(np.add.reduce(distances_mm * weights))

    def maximum(self) -> float:
        return self.distances_mm.item(self.distances_mm.argmax())

    def mean(self) -> float:
        return self.integral / self.total

    def weight_within(self, distance_mm: float) -> float:
        return float(np.add.reduce(self.weights * (self.distances_mm <= distance_mm)))

    def percentile(self, percent: float) -> float:
        """The least distance within which this proportion of the area lies."""
        distances, weights = self.distances_mm, self.weights
        # The slack keeps the order of summation from deciding an exact tie.
        wanted = self.total * (percent / 100 * (1 - 1e-12))
        if len(distances) > _FEW_DISTANCES:  # only one bin needs to be in order
            bins = (distances * (_BINS / (self.maximum() or 1))).astype(np.intp)
            bin_weights = np.bincount(bins, weights)
            chosen = min(int(bin_weights.cumsum().searchsorted(wanted)), len(bin_weights) - 1)
            own = (bins == chosen).nonzero()[0]
            distances, weights, wanted = distances[own], weights[own], wanted - bin_weights[:chosen].sum()
        order = distances.argsort()
        rank = np.add.accumulate(weights[order])[:-1].searchsorted(wanted)
        return distances.item(order[rank])


class SurfaceDistances(NamedTuple):
    """From the reference's surface to the prediction's, and back. `surface` is the option that made them."""

    there: DirectedDistances
    back: DirectedDistances
    surface: str = "surfel"

    def hausdorff(self, percent: float = 100) -> float:
        there, back, _ = self
        if percent == 100:
            return max(there.maximum(), back.maximum())
        if self.surface == "surfel":
            return max(there.percentile(percent), back.percentile(percent))
        samples = [side.distances_mm.repeat(side.weights.astype(np.intp)) for side in (there, back)]
        samples = [np.concatenate(samples)] if self.surface == "voxel-pooled" else samples
        return max(_linear_percentile(sample, percent) for sample in samples)

    def assd(self) -> float:
        return (self.there.integral + self.back.integral) / (self.there.total + self.back.total)

    def masd(self) -> float:
        return (self.there.mean() + self.back.mean()) / 2

    def nsd(self, tolerance_mm: float) -> float:
        limit_mm = tolerance_mm + _FLOAT32_SLACK_MM
        within = self.there.weight_within(limit_mm) + self.back.weight_within(limit_mm)
        return within / (self.there.total + self.back.total)


def _linear_percentile(sample: Floats, percent: float) -> float:
    """As np.percentile, which costs ten times as much on a small lesion."""
    rank, fraction = divmod((len(sample) - 1) * percent / 100, 1)
    neighbours = np.sort(sample)[int(rank) : int(rank) + 2]
    return float(neighbours[0] + fraction * (neighbours[-1] - neighbours[0]))


class SurfelSide(NamedTuple):
    """One mask's surface: the elements that the other surface lacks, and the area of each stretch that it shares."""

    own_keys: Keys
    own_areas: Floats
    shared_areas: Floats


def surfel_distances(
    ref: Region, pred: Region, axes_mm: Floats, flat_axis: int | None, extent: Extent | None = None
) -> tuple[DirectedDistances, DirectedDistances]:
    """From the reference's surface to the prediction's, and back. Neither region may be empty."""
    shared_keys, _, sides = surfel_sides(ref, pred, axes_mm, flat_axis, extent)
    box = ref.box.hull(pred.box).grown(1)

    def directed(side: SurfelSide, other: SurfelSide) -> DirectedDistances:
        distances = nearest_mm(side.own_keys, np.concatenate((shared_keys, other.own_keys)), axes_mm, box)
        weights = np.concatenate((side.own_areas, (side.shared_areas.sum(),)))
        return DirectedDistances(np.concatenate((distances, (0,))), weights)

    return directed(*sides), directed(*sides[::-1])


def surfel_sides(
    ref: Region, pred: Region, axes_mm: Floats, flat_axis: int | None, extent: Extent | None = None
) -> tuple[Keys, Keys, tuple[SurfelSide, SurfelSide]]:
    """The corners that lie on both surfaces, the first corner of each stretch of them, and each side's own part."""
    stretches = _corner_stretches(ref, pred)
    starts, codes = stretches.starts, stretches.codes
    areas = element_areas(axes_mm, flat_axis).take(codes)
    if extent is not None:
        # At a cut face a mask goes on as it was, and only the half of each element within the extent counts.
        corners, flag = keys.along(starts, extent.axis), AXIS_FLAGS[extent.axis]
        for face, continued in ((extent.first, codes << flag), (extent.stop, codes >> flag)):
            is_cut = corners == face
            areas[:, is_cut] = element_areas(axes_mm, flat_axis).take((codes | continued)[:, is_cut]) / 2
    on_surface = areas > 0
    shared = (on_surface[0] & on_surface[1]).nonzero()[0]
    shared_lengths = stretches.lengths.take(shared)

    def side(mask: int) -> SurfelSide:
        own = (on_surface[mask] > on_surface[1 - mask]).nonzero()[0]
        own_areas = stretches.repeated(own, areas[mask])
        return SurfelSide(stretches.corners(own), own_areas, areas[mask].take(shared) * shared_lengths)

    return stretches.corners(shared), starts.take(shared), (side(0), side(1))


def surface_elements(region: Region, axes_mm: Floats, flat_axis: int | None) -> tuple[Keys, Floats]:
    """The corners, in order, at which a region has a surface element, and the elements' areas."""
    stretches = _corner_stretches(region, EMPTY)
    areas = element_areas(axes_mm, flat_axis).take(stretches.codes[0])
    kept = areas.nonzero()[0]
    corners = stretches.corners(kept)
    order = corners.argsort(kind="stable")
    return corners[order], stretches.repeated(kept, areas)[order]


class _Stretches(NamedTuple):
    """Voxel corners along which neither mask's block code changes. Most are single ones, and those come first."""

    starts: Keys
    lengths: Keys
    codes: NDArray[np.uint8]  # a row for each mask
    singles: int

    def corners(self, chosen: Keys) -> Keys:
        single, longer = self._split(chosen)
        return np.concatenate((self.starts.take(single), keys.ranges(self.starts[longer], self.lengths[longer])))

    def repeated(self, chosen: Keys, values: Floats) -> Floats:
        """Each stretch's value, for each of its `corners`."""
        single, longer = self._split(chosen)
        return np.concatenate((values.take(single), values[longer].repeat(self.lengths[longer])))

    def _split(self, chosen: Keys) -> tuple[Keys, Keys]:
        count = chosen.searchsorted(self.singles)
        return chosen[:count], chosen[count:]


def _corner_stretches(ref: Region, pred: Region) -> _Stretches:
    # Each end of a run switches one bit in each of four rows of corners.
    ends = [np.concatenate((region.starts, region.stops)) << 3 for region in (ref, pred)]
    events = np.concatenate([(own + tags).reshape(-1) for own, tags in zip(ends, _EVENT_TAGS, strict=True)])
    events.sort()
    states = np.bitwise_xor.accumulate(np.uint8(1) << (events.astype(np.uint8) & 7))
    events >>= 3
    last_at_corner = np.concatenate((events[1:] != events[:-1], (True,))).nonzero()[0]
    corners, states = events.take(last_at_corner), states.take(last_at_corner)
    # Each such corner is a stretch of one. Up to the next one, a stretch has the same state on both sides.
    gaps = corners[1:] - corners[:-1]
    longer = ((gaps > 1) & (states[:-1] != 0)).nonzero()[0]
    between = states.take(longer)
    after, before = np.concatenate((states, between)), np.concatenate((states[-1:], states[:-1], between))
    return _Stretches(
        np.concatenate((corners, corners.take(longer) + 1)),
        np.concatenate((np.ones(len(corners), np.int64), gaps.take(longer) - 1)),
        np.array([(after & 15) | (before << 4), (after >> 4) | (before & 240)]),
        len(corners),
    )


@dataclass(frozen=True, eq=False)
class Surfaces:
    """How surfaces are made and measured. `kind` and `connectivity` are --surface and --surface-connectivity."""

    axes_mm: Floats
    flat_axis: int | None
    kind: str = "surfel"
    connectivity: Connectivity = 6
    extent: Extent | None = None  # its cut faces are no surface

    def between(self, ref: Region, pred: Region) -> SurfaceDistances:
        """Neither region may be empty."""
        if self.kind == "surfel":
            return SurfaceDistances(*surfel_distances(ref, pred, self.axes_mm, self.flat_axis, self.extent))
        return voxel_distances(self._boundary(ref), self._boundary(pred), self.axes_mm, self.kind)

    def by_lesion(
        self, ref: Runs, pred: Runs, link_ref: Array, link_pred: Array, score: Callable[[SurfaceDistances], _Score]
    ) -> dict[int, _Score]:
        """The score of each linked reference lesion against the union of its predicted lesions. Links count from 0.

        Only the scores are kept: where one lesion merges many, each of these has a distance from all of its surface.
        """
        if not len(link_ref):
            return {}
        is_large_merge = (np.bincount(link_pred)[link_pred] > 1) & (
            np.bincount(pred.values)[link_pred + 1] > _LARGE_RUNS
        )
        # Cut faces would not move with the pairs.
        stays = np.isin(link_ref, link_ref[is_large_merge]) | (self.extent is not None)
        scores: dict[int, _Score] = {}
        for measure, links in ((self._in_place, stays), (self._moved_apart, ~stays)):
            if links.any():
                measured = measure(ref, pred, link_ref[links], link_pred[links])
                scores.update((lesion, score(distances)) for lesion, distances in measured)
        return dict(sorted(scores.items()))

    def _in_place(
        self, ref: Runs, pred: Runs, link_ref: Array, link_pred: Array
    ) -> Iterator[tuple[int, SurfaceDistances]]:
        """Reference lesions that have the same predicted lesions share the work on that surface."""
        preds_of: dict[int, list[int]] = {}
        for lesion, predicted in zip(link_ref.tolist(), link_pred.tolist(), strict=True):
            preds_of.setdefault(lesion, []).append(predicted)
        groups: dict[frozenset[int], list[int]] = {}
        for lesion, members in preds_of.items():
            groups.setdefault(frozenset(members), []).append(lesion)
        refs, preds = regions_by_value(ref), regions_by_value(pred)
        for group, lesions in groups.items():
            merged = Region.union(preds[predicted + 1] for predicted in group)
            if self.extent is not None:
                yield from ((lesion, self.between(refs[lesion + 1], merged)) for lesion in lesions)
                continue
            pred_points, pred_weights = self._points(merged)
            points, weights = zip(*(self._points(refs[lesion + 1]) for lesion in lesions), strict=True)
            (all_there,) = nearest_of_each_mm(np.concatenate(points), [pred_points], self.axes_mm)
            theres = np.split(all_there, np.cumsum([len(own) for own in points[:-1]], dtype=np.intp))
            backs = nearest_of_each_mm(pred_points, points, self.axes_mm)
            for lesion, there, own_weights, back in zip(lesions, theres, weights, backs, strict=True):
                sides = DirectedDistances(there, own_weights), DirectedDistances(back, pred_weights)
                yield lesion, SurfaceDistances(*sides, self.kind)

    def _moved_apart(
        self, ref: Runs, pred: Runs, link_ref: Array, link_pred: Array
    ) -> Iterator[tuple[int, SurfaceDistances]]:
        """The pairs are moved far apart along the first axis, so that one measurement serves them all."""
        lesions, pair_of_link = np.unique(link_ref, return_inverse=True)
        sides = _Members(ref, lesions, np.arange(len(lesions))), _Members(pred, link_pred, pair_of_link)
        low, high = np.minimum(sides[0].low, sides[1].low), np.maximum(sides[0].high, sides[1].high)
        # No two points of a pair are further apart than its reach, in planes.
        reach = np.linalg.norm(self.axes_mm, axis=0) @ (high - low) * np.linalg.norm(np.linalg.inv(self.axes_mm)[0])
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
                yield from zip(lesions[batch].tolist(), self._by_planes(regions[0], regions[1], planes), strict=True)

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
        if self.extent is not None:
            return boundary(self.extent.continued(region), self.connectivity).clipped(self.extent.box)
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
