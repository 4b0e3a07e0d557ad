"""--extent: a tubular organ, which people begin and end where they like, is scored over a range of slices."""

from dataclasses import dataclass

import numpy as np

from segeval.core import keys
from segeval.core.grid import Box, Grid
from segeval.core.region import Region

_SUPERIOR = 2  # in RAS


@dataclass(frozen=True)
class Extent:
    """The slices from `first` up to, but not including, `stop`. Their two outer faces are cut faces."""

    axis: int
    first: int
    stop: int
    # How far the prediction reached beyond the reference at each end, before the cut. Negative if it fell short.
    superior_mm: float | None = None
    inferior_mm: float | None = None

    @classmethod
    def of(cls, ref: Region, pred: Region, grid: Grid, rule: str, *, is_drawn: bool) -> "Extent":
        """The reference is not empty. Contours have their own slices; a voxel mask has its axial ones."""
        rises = grid.axes_mm[_SUPERIOR] / grid.spacing_mm
        axis = 0 if is_drawn else int(np.abs(rises).argmax())
        first, stop = ref.box.low[axis], ref.box.high[axis]
        if not pred:
            return cls(axis, first, stop)
        pred_first, pred_stop = pred.box.low[axis], pred.box.high[axis]
        beyond_mm = [float(slices * grid.spacing_mm[axis]) for slices in (pred_stop - stop, first - pred_first)]
        # A prediction that shares no slice is a miss of the whole reference.
        if rule == "common" and max(first, pred_first) < min(stop, pred_stop):
            first, stop = max(first, pred_first), min(stop, pred_stop)
        return cls(axis, first, stop, *(beyond_mm if rises[axis] >= 0 else beyond_mm[::-1]))

    @property
    def box(self) -> Box:
        return self._slab(self.first, self.stop)

    def continued(self, region: Region) -> Region:
        """A region within the extent, with its outer slices repeated beyond the cut faces."""
        ends = [
            region.clipped(self._slab(index, index + 1)).shifted(tuple(way * (axis == self.axis) for axis in range(3)))
            for index, way in ((self.first, -1), (self.stop - 1, 1))
        ]
        return Region.union([region, *ends])

    def _slab(self, first: int, stop: int) -> Box:
        low, high = list(keys.LATTICE.low), list(keys.LATTICE.high)
        low[self.axis], high[self.axis] = first, stop
        return Box(tuple(low), tuple(high))
