"""Distances from one surface to another, measured once and reduced in many ways."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from segeval.masks.grid import Floats

_FLOAT32_SLACK_MM = 1e-4  # so that a spacing stored as float32 does not decide


@dataclass(frozen=True, eq=False)
class DirectedDistances:
    """Each distance from a surface, in any order, with the area or the number of voxels that lies at it."""

    distances_mm: Floats
    weights: Floats

    @cached_property
    def total(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def integral(self) -> float:
        return float((self.distances_mm * self.weights).sum())

    def maximum(self) -> float:
        return float(self.distances_mm.max())

    def mean(self) -> float:
        return self.integral / self.total

    def weight_within(self, distance_mm: float) -> float:
        return float((self.weights * (self.distances_mm <= distance_mm)).sum())

    def percentile(self, percent: float) -> float:
        """The least distance within which this share of the area lies."""
        order = self.distances_mm.argsort()
        # The slack keeps the order of summation from deciding an exact tie.
        rank = self.weights[order].cumsum().searchsorted(self.total * (percent / 100 - 1e-12))
        return float(self.distances_mm[order[min(int(rank), len(order) - 1)]])


class SurfaceDistances(NamedTuple):
    """From the reference's surface to the prediction's, and back. `surface` is the option that made them."""

    there: DirectedDistances
    back: DirectedDistances
    surface: str = "surfel"

    def hausdorff(self, percent: float = 100) -> float:
        sides = self.there, self.back
        if percent == 100:
            return max(side.maximum() for side in sides)
        if self.surface == "surfel":
            return max(side.percentile(percent) for side in sides)
        samples = [side.distances_mm.repeat(side.weights.astype(np.intp)) for side in sides]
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
