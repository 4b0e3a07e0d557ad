"""One label of one case, on the reference's lattice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segeval.errors import InputError
from segeval.masks.aligned import AlignedLabel
from segeval.masks.components import components
from segeval.masks.grid import Grid
from segeval.masks.names import name_key
from segeval.masks.region import Region
from segeval.masks.runs import Runs
from segeval.metrics.distances import DirectedDistances
from segeval.metrics.lesion_table import Columns, lesion_table
from segeval.metrics.lesions import Lesions, Overlaps, best_matches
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
        return 0 if self._overlaps is None else self._overlaps[2].voxels

    @cached_property
    def _overlaps(self) -> Overlaps | None:
        return self.ref.overlaps(self.pred) if self.ref and self.pred else None

    @cached_property
    def surface_distances(self) -> tuple[DirectedDistances, DirectedDistances]:
        """From the reference to the prediction, and back."""
        return surfel_distances(self.ref, self.pred, self.grid.axes_mm, self.masks.flat_axis)

    @cached_property
    def lesions(self) -> Lesions:
        masks, options = self.masks, self.options
        lesions = Lesions(
            self._lesions(self.ref, masks.ref_objects),
            self._lesions(self.pred, masks.pred_objects),
            None if options.match_iou is None else best_matches(options.match_iou),
            self._overlaps if masks.ref_objects is None and masks.pred_objects is None else None,
        )
        if not options.min_lesion_ml:
            return lesions
        if not self.grid.physical:
            raise InputError("--min-lesion-ml", "a picture has no volume", "Pass --spacing, or drop the option")
        # The slack keeps a spacing stored as float32 from deciding.
        return lesions.at_least(options.min_lesion_ml / self.grid.voxel_ml * (1 - 1e-6))

    def lesion_table(self) -> Columns:
        return lesion_table(self.lesions, self.grid, self.masks.pred_field, {})

    def _lesions(self, region: Region, objects: Runs | None) -> Runs:
        if objects is None:
            return components(region, self.options.connectivity)
        return Runs(objects.starts, objects.stops, np.unique(objects.values, return_inverse=True)[1] + 1)
