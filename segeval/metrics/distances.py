"""Distances from one surface to another, measured once and reduced in many ways."""

from dataclasses import dataclass
from functools import cached_property

from segeval.masks.grid import Floats


@dataclass(frozen=True, eq=False)
class DirectedDistances:
    """Each distance from a surface, in any order, with the area that lies at it."""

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
