"""Probability maps: one against its reference, and the ranking of images or lesions by their confidences."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segeval.core.grid import Floats
from segeval.core.mask import PROBABILITY_SLACK, ProbabilityMap
from segeval.core.region import Array, Region
from segeval.metrics.aligned import AlignedLabel, ScoredArea

THRESHOLDS = tuple(step / 20 for step in range(1, 20))
CALIBRATION_BINS = 10  # each is two steps of the thresholds
_BATCH_VALUES = 2**18


class Calibration(NamedTuple):
    """For each bin of probability: its voxels, and their summed prediction and reference."""

    voxels: Floats
    predicted: Floats
    observed: Floats


class Probabilities:
    """One label's, over the voxels that count. A mask without graded values counts as 0 and 1."""

    def __init__(self, masks: AlignedLabel) -> None:
        area, field = masks.area, masks.pred_field
        self.ref, self.pred, self.field, self._area = masks.ref, masks.pred, field, area
        # Every counted voxel that is not among these values is background.
        self.background = 0.0 if field is None else field.background
        self.values = np.ones(masks.pred.voxels, np.float32) if field is None else _counted(field, area)
        self.highest = max(float(self.values.max()) if len(self.values) else self.background, masks.pred_peak)
        self.voxels = area.image_voxels + _voxels_outside(masks)
        self.support = masks.ref if masks.ref_field is None else area.of(_not_zero(masks.ref_field))
        self.truth = _values_in(self.support, masks.ref_field, masks.ref).astype(np.float64)

    @cached_property
    def in_range(self) -> bool:
        """Whether both sides are probabilities, and not logits or percentages."""
        lowest = min(self.values.min(initial=self.background), self.truth.min(initial=0))
        return bool(
            lowest >= -PROBABILITY_SLACK and max(self.highest, self.truth.max(initial=0)) <= 1 + PROBABILITY_SLACK
        )

    @cached_property
    def on_support(self) -> Array:
        """The prediction at the voxels of `truth`."""
        return _values_in(self.support, self.field, self.pred)

    def at(self, region: Region) -> Array:
        """The prediction at a region's voxels, in their order."""
        return _values_in(region, self.field, self.pred)

    @cached_property
    def possible(self) -> Region:
        """The voxels that count and whose probability is not 0."""
        return self.pred if self.field is None else self._area.of(_not_zero(self.field))

    @cached_property
    def total(self) -> float:
        return float(self.values.sum(dtype=np.float64))

    @cached_property
    def shared(self) -> float:
        return float((self.truth * self.on_support).sum())

    @cached_property
    def squared_error(self) -> float:
        squares = np.einsum("i,i", self.values, self.values, dtype=np.float64)
        return max(float(squares + (self.truth**2).sum()) - 2 * self.shared, 0.0)

    @cached_property
    def _between_thresholds(self) -> tuple[Array, Floats]:
        """How many values lie above each threshold and not above the next, and their sum."""
        counts, sums = np.zeros(len(THRESHOLDS), np.int64), np.zeros(len(THRESHOLDS))
        for start in range(0, len(self.values), _BATCH_VALUES):
            batch = self.values[start : start + _BATCH_VALUES]
            ordered = np.sort(batch[batch > THRESHOLDS[0]])  # few, even where no voxel is exactly zero
            if len(ordered):
                firsts = _at_most(ordered)
                sizes = np.diff(firsts, append=len(ordered))
                counts += sizes
                sums[sizes > 0] += np.add.reduceat(ordered, firsts[sizes > 0], dtype=np.float64)
        return counts, sums

    @property
    def predicted_voxels(self) -> list[int]:
        """Above each threshold."""
        return list(self._between_thresholds[0][::-1].cumsum()[::-1].tolist())

    @property
    def exceeded_thresholds(self) -> int:
        """How many of them the map's own highest value is above."""
        return int(np.count_nonzero(_thresholds_for(self.values) < self.values.dtype.type(self.highest)))

    @property
    def found_voxels(self) -> list[int]:
        """Of the reference, above each threshold."""
        values = self.on_support if self.support is self.ref else _values_in(self.ref, self.field, self.pred)
        return list((len(values) - _at_most(np.sort(values))).tolist())

    @cached_property
    def calibration(self) -> Calibration:
        voxels, predicted = (np.append(0.0, steps).reshape(-1, 2).sum(axis=1) for steps in self._between_thresholds)
        voxels[0], predicted[0] = self.voxels - voxels[1:].sum(), max(self.total - predicted[1:].sum(), 0)
        bins = _thresholds_for(self.on_support)[1::2].searchsorted(self.on_support)
        return Calibration(voxels, predicted, np.bincount(bins, self.truth, CALIBRATION_BINS).astype(np.float64))


_KNOWN: WeakKeyDictionary[AlignedLabel, Probabilities] = WeakKeyDictionary()


def probabilities(masks: AlignedLabel) -> Probabilities:
    """Made once for the soft metrics and the curves, and freed with the masks."""
    if masks not in _KNOWN:
        _KNOWN[masks] = Probabilities(masks)
    return _KNOWN[masks]


def _counted(field: ProbabilityMap, area: ScoredArea) -> Array:
    values = field.values
    if area.roi is not None or area.ignored or (area.image_only and not area.grid.box.holds(field.box)):
        everywhere = Region.from_array(np.ones(values.shape, bool), field.low)
        values = values[area.of(everywhere).to_array(field.box)]
    return _as_floats(values.reshape(-1))


def _voxels_outside(masks: AlignedLabel) -> int:
    """Those beyond the reference's field of view count where something is predicted."""
    field, box = masks.pred_field, masks.grid.box
    region = masks.pred if field is None or box.holds(field.box) else masks.area.of(_not_zero(field))
    return region.voxels - region.clipped(box).voxels


def _not_zero(field: ProbabilityMap) -> Region:
    return Region.from_array(field.values, field.low)


def _values_in(region: Region, field: ProbabilityMap | None, binary: Region) -> Array:
    if not region:
        return np.zeros(0)
    source = binary if field is None else field
    return _as_floats(source.to_array(region.box)[region.to_array(region.box)])


def _as_floats(values: Array) -> Array:
    return values if values.dtype.kind == "f" else values.astype(np.float32)


def _thresholds_for(values: Array) -> Array:
    """In the values' own precision, as --threshold is applied."""
    return np.array(THRESHOLDS, values.dtype)


def _at_most(ordered: Array) -> Array:
    return ordered.searchsorted(_thresholds_for(ordered), "right")


class Curve(NamedTuple):
    """A point for each distinct score, from the highest down."""

    thresholds: Floats
    true_positives: Floats
    false_positives: Floats


def curve(is_true: ArrayLike, scores: ArrayLike) -> Curve:
    values = np.asarray(scores, np.float64)
    order = (-values).argsort(kind="stable")
    values, found = values[order], np.asarray(is_true, bool)[order].cumsum(dtype=np.float64)
    last = np.append(values[1:] != values[:-1], True)[: len(values)].nonzero()[0]
    return Curve(values[last], found[last], last + 1 - found[last])


def placements(positive: NDArray[np.bool_], scores: Floats) -> Floats:
    """For each image, the proportion of the other class that it is rightly ordered with. A tie counts half."""
    shares = np.empty(len(scores))
    for own, sign in ((positive, 1), (~positive, -1)):
        others, values = np.sort(sign * scores[~own]), sign * scores[own]
        shares[own] = (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / (2 * len(others))
    return shares


def average_precision(is_hit: ArrayLike, confidences: ArrayLike, lesions: int) -> float | None:
    """From the detected lesions and the false positives. `lesions` also counts those that were missed."""
    _, found, false = curve(is_hit, confidences)
    return float(summed_precision(found, false)) / lesions if lesions else None


def summed_precision(found: Floats, false: Floats) -> Floats:
    """The sum, over a curve's detected lesions, of the precision at which each is found."""
    return np.asarray((np.diff(found, prepend=0) * found / np.maximum(found + false, 1)).sum(axis=-1))
