"""Lesions: which overlap, and which are matched one to one."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from segeval.core import keys
from segeval.core.grid import Floats, Grid
from segeval.core.keys import Keys
from segeval.core.mask import ProbabilityMap
from segeval.core.region import Array, Runs, Spans
from segeval.metrics.lesion_extent import axial_diameters_mm

Flags = NDArray[np.bool_]
Overlaps = tuple[Keys, Keys, Spans]
Matcher = Callable[["Lesions"], Flags]  # picks the links that count as detections

_NO_LINKS, _NO_VOXELS = np.empty(0, np.int64), np.empty(0)
_FIRST = np.zeros(1, np.intp)


class Lesions:
    """`ref` and `pred` number their lesions from 1, without gaps. A link is two lesions that share voxels.

    Without a `matcher`, every link is a detection. `overlaps` is `ref.overlaps(pred)`, if that is at hand.
    """

    def __init__(self, ref: Runs, pred: Runs, matcher: Matcher | None = None, overlaps: Overlaps | None = None) -> None:
        self.ref, self.pred, self.matcher = ref, pred, matcher
        self.ref_voxels = np.bincount(ref.values, ref.lengths)[1:] if ref else _NO_VOXELS
        self.pred_voxels = np.bincount(pred.values, pred.lengths)[1:] if pred else _NO_VOXELS
        self.link_ref: Array = _NO_LINKS
        self.link_pred: Array = _NO_LINKS
        self.link_voxels: Array = _NO_VOXELS
        if ref and pred:
            self._link(*(overlaps or ref.overlaps(pred)))

    def _link(self, here: Keys, there: Keys, shared: Spans) -> None:
        stride = len(self.pred_voxels) + 1
        codes = self.ref.values[here] * stride + self.pred.values[there]
        if len(self.ref_voxels) * stride < 4096 + len(codes):  # few lesions: counting beats sorting
            voxels = np.bincount(codes, shared.lengths)
            links = voxels.nonzero()[0]
            self.link_voxels = voxels[links]
        else:
            links, codes = np.unique(codes, return_inverse=True)
            self.link_voxels = np.bincount(codes, shared.lengths)
        self.link_ref, self.link_pred = np.divmod(links - (stride + 1), stride)

    def sum_by_ref(self, link_values: Array | None = None) -> Array:
        return np.bincount(self.link_ref, link_values, len(self.ref_voxels))

    @cached_property
    def link_iou(self) -> Floats:
        union = self.ref_voxels[self.link_ref] + self.pred_voxels[self.link_pred] - self.link_voxels
        return self.link_voxels / union

    @cached_property
    def links_per_ref(self) -> NDArray[np.intp]:
        return self.sum_by_ref()

    @cached_property
    def links_per_pred(self) -> NDArray[np.intp]:
        return np.bincount(self.link_pred, minlength=len(self.pred_voxels))

    @cached_property
    def matches(self) -> Flags:
        """For each link, whether it is a detection."""
        return np.ones(len(self.link_ref), bool) if self.matcher is None else self.matcher(self)

    @cached_property
    def detected(self) -> Flags:
        return (self.links_per_ref if self.matcher is None else self.sum_by_ref(self.matches)) > 0

    @cached_property
    def false_positive(self) -> Flags:
        if self.matcher is None:
            return np.logical_not(self.links_per_pred)
        return np.logical_not(np.bincount(self.link_pred, self.matches, len(self.pred_voxels)))

    @cached_property
    def counts(self) -> tuple[int, int, int]:
        """True positives, false positives and false negatives."""
        found = int(np.count_nonzero(self.detected))
        return found, int(np.count_nonzero(self.false_positive)), len(self.detected) - found

    @property
    def f1(self) -> float:
        """There must be a lesion."""
        return f1_score(*self.counts)

    @cached_property
    def matched_voxels(self) -> Floats:
        """For each reference lesion, the size of all the predicted lesions that overlap it."""
        return self.sum_by_ref(self.pred_voxels[self.link_pred])

    @cached_property
    def dice(self) -> Floats:
        dice: Floats = 2 * self.sum_by_ref(self.link_voxels) / (self.ref_voxels + self.matched_voxels)
        return dice

    def confidences(self, field: ProbabilityMap) -> tuple[Floats, Floats]:
        """For each reference lesion, the highest value of the predicted lesions that detect it (-inf if none);
        and each predicted lesion's highest value. The field must cover the prediction."""
        of_ref, of_pred = np.full(len(self.ref_voxels), -np.inf), np.full(len(self.pred_voxels), -np.inf)
        if self.pred:
            values = field.values[tuple(keys.unpack(self.pred.voxel_keys() - keys.step(field.low)))]
            of_runs = np.maximum.reduceat(values, self.pred.lengths.cumsum() - self.pred.lengths)
            np.maximum.at(of_pred, self.pred.values - 1, of_runs.astype(float))
            np.maximum.at(of_ref, self.link_ref[self.matches], of_pred[self.link_pred[self.matches]])
        return of_ref, of_pred

    def at_least(self, voxels: float, diameter_mm: float = 0.0, grid: Grid | None = None) -> "Lesions":
        """Without smaller reference lesions, the predicted lesions that overlap only those, and smaller false
        positives. A `diameter_mm` needs the `grid`."""

        def is_large(lesions: Runs, sizes: Array) -> Flags:
            if grid is None or not diameter_mm:
                return sizes >= voxels
            return (sizes >= voxels) & (axial_diameters_mm(grid, lesions) >= diameter_mm)

        large = is_large(self.ref, self.ref_voxels)
        on_large = np.bincount(self.link_pred, large[self.link_ref], len(self.pred_voxels)) > 0
        rest = self._keeping(large, on_large | (self.links_per_pred == 0))
        return rest._keeping(None, ~rest.false_positive | is_large(rest.pred, rest.pred_voxels))

    def _keeping(self, refs: Flags | None, preds: Flags) -> "Lesions":
        if preds.all() and (refs is None or refs.all()):
            return self
        return Lesions(
            self.ref if refs is None else kept_lesions(self.ref, refs), kept_lesions(self.pred, preds), self.matcher
        )


def f1_score(found: int, false: int, missed: int) -> float:
    return 2 * found / (2 * found + false + missed)


def best_matches(least_iou: float, bonus: float | None = None) -> Matcher:
    """One to one: as many pairs as possible, and then the largest sum of IoU. Or, given a `bonus`, the largest
    sum of (bonus + IoU)."""
    return _matcher(least_iou, lambda refs, preds, iou: heaviest_matching(refs, preds, iou + (bonus or len(iou))))


def greedy_matches(least_iou: float) -> Matcher:
    """One to one, from the highest IoU down."""
    return _matcher(least_iou, greedy_matching)


def _matcher(least_iou: float, choose: Callable[[Array, Array, Floats], Flags]) -> Matcher:
    def match(lesions: Lesions) -> Flags:
        matches = lesions.link_iou >= least_iou
        links = matches.nonzero()[0]
        matches[links] = choose(lesions.link_ref[links], lesions.link_pred[links], lesions.link_iou[links])
        return matches

    return match


def greedy_matching(refs: Array, preds: Array, weights: Floats) -> Flags:
    """The links taken from heavy to light, while both lesions are free. Link i joins `refs[i]` to `preds[i]`."""
    taken = ~(_is_shared(refs) | _is_shared(preds))
    contested = (~taken).nonzero()[0]
    contested = contested[(-weights[contested]).argsort(kind="stable")]
    used_refs, used_preds = set(), set()
    for link, ref, pred in zip(contested.tolist(), refs[contested].tolist(), preds[contested].tolist(), strict=True):
        if ref not in used_refs and pred not in used_preds:
            taken[link] = True
            used_refs.add(ref)
            used_preds.add(pred)
    return taken


def heaviest_matching(refs: Array, preds: Array, weights: Floats) -> Flags:
    """The links with the largest sum of weights, which must be positive."""
    taken = greedy_matching(refs, preds, weights)
    # Greed is right for a plain split or merge. It can fail only where a link has rivals at both of its ends.
    tangled = _is_shared(refs) & _is_shared(preds)
    if not tangled.any():
        return taken
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching

    size = int(refs.max() + preds.max()) + 2
    graph = coo_array((weights, (refs, preds + refs.max() + 1)), shape=(size, size))
    clusters = connected_components(graph, directed=False)[1][refs]
    for cluster in np.unique(clusters[tangled]):
        links = (clusters == cluster).nonzero()[0]
        rows, columns = (np.unique(ends[links], return_inverse=True)[1] for ends in (refs, preds))
        # Each reference lesion has a column of its own, which stands for no match. A cost of 0 would be no entry.
        own, unmatched_cost = np.arange(rows.max() + 1), weights[links].max() + 1
        costs = np.append(unmatched_cost - weights[links], np.full(len(own), unmatched_cost))
        table = coo_array((costs, (np.append(rows, own), np.append(columns, columns.max() + 1 + own))))
        taken[links] = min_weight_full_bipartite_matching(table.tocsr())[1][rows] == columns
    return taken


def _is_shared(lesions: Array) -> Flags:
    return np.bincount(lesions)[lesions] > 1


def kept_lesions(lesions: Runs, kept: Flags) -> Runs:
    runs = lesions.select(kept[lesions.values - 1])
    return Runs(runs.starts, runs.stops, kept.cumsum()[runs.values - 1])


def large_to_small(sizes: Array, places_mm: Floats, *groups: Array) -> Array:
    """Within any groups. Equal sizes go by x, y and z, so that the order of storage does not decide."""
    return _FIRST if len(sizes) == 1 else np.lexsort((*places_mm[::-1].round(2), -sizes, *groups))


def centroids(lesions: Runs, voxels: Array) -> Floats:
    """Mean indices, as a (3, lesions) array."""
    moments = lesions.first_indices * lesions.lengths
    moments[2] += lesions.lengths * (lesions.lengths - 1) >> 1
    if len(voxels) == 1:
        sums = moments.sum(axis=1, keepdims=True)
    else:
        sums = np.array([np.bincount(lesions.values, axis)[1:] for axis in moments])
    means: Floats = sums / voxels
    return means
