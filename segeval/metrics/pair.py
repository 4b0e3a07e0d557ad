"""One label of one case, on the reference's lattice."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from segeval.masks.aligned import AlignedLabel
from segeval.masks.components import components
from segeval.masks.grid import Grid
from segeval.masks.names import name_key
from segeval.masks.region import Region
from segeval.masks.runs import Runs
from segeval.metrics.distances import DirectedDistances
from segeval.metrics.lesions import Lesions
from segeval.metrics.surfels import surfel_distances
from segeval.options.metrics import MetricOptions


@dataclass(frozen=True, eq=False)
class MaskPair:
    """What the metrics share. Each part is computed when first asked for, and once."""

    masks: AlignedLabel
    options: MetricOptions

    @property
    def ref(self) -> Region:
        return self.masks.ref

    @property
    def pred(self) -> Region:
        return self.masks.pred

    @property
    def grid(self) -> Grid:
        return self.masks.grid

    @property
    def tolerance_mm(self) -> float:
        own = {name_key(label): mm for label, mm in self.options.label_tolerances_mm.items()}
        return own.get(name_key(self.masks.name), self.options.tolerance)

    @cached_property
    def shared_voxels(self) -> int:
        return (self.ref & self.pred).voxels if self.ref and self.pred else 0

    @cached_property
    def surface_distances(self) -> tuple[DirectedDistances, DirectedDistances]:
        """From the reference to the prediction, and back."""
        return surfel_distances(self.ref, self.pred, self.grid.axes_mm, self.masks.flat_axis)

    @cached_property
    def lesions(self) -> Lesions:
        return Lesions(
            self._lesions(self.ref, self.masks.ref_objects), self._lesions(self.pred, self.masks.pred_objects)
        )

    def lesion_table(self) -> dict[str, list[Any]]:
        return self.lesions.table(self.grid)

    def _lesions(self, region: Region, objects: Runs | None) -> Runs:
        if objects is None:
            return components(region, self.options.connectivity)
        return Runs(objects.starts, objects.stops, np.unique(objects.values, return_inverse=True)[1] + 1)
