"""One label of one case, on the reference's lattice."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from segeval.core.grid import is_sheared
from segeval.core.morphology import components
from segeval.core.region import Runs
from segeval.errors import InputError
from segeval.metrics.aligned import AlignedLabel
from segeval.metrics.lesion_summary import Columns, LesionRows, LesionStack, LesionTotals, Namer, further_columns
from segeval.metrics.lesions import Lesions, Overlaps, best_matches
from segeval.metrics.mosaic import Mosaic, fits_mosaic
from segeval.metrics.nearest import gaps_mm
from segeval.metrics.surfaces import SurfaceDistances, Surfaces
from segeval.options.settings import Settings

_FEW_VERTICES = 5000


@dataclass(eq=False)
class MaskPair:
    """What the metrics share. Each part is computed when first asked for, unless `measure_together` has set it."""

    masks: AlignedLabel
    options: Settings

    def __post_init__(self) -> None:
        self.ref, self.pred, self.grid = self.masks.ref, self.masks.pred, self.masks.grid
        self.has_ref, self.has_pred = bool(self.ref), bool(self.pred)  # each metric asks

    @property
    def is_drawn(self) -> bool:
        return self.masks.ref_shapes is not None or self.masks.pred_shapes is not None

    @property
    def tolerance_mm(self) -> float:
        return self.options.labels.tolerance_mm(self.masks.name, self.options.metrics.nsd_tolerance_mm)

    @cached_property
    def shared_voxels(self) -> int:
        ref, pred = self.masks.ref_shapes, self.masks.pred_shapes
        if ref and pred and self.ref and self.pred and min(len(ref.rings[0]), len(pred.rings[0])) <= _FEW_VERTICES:
            # Along a box's long edges, the pixels' errors do not average out.
            voxels, smaller = min((self.ref.voxels, ref.area_mm2), (self.pred.voxels, pred.area_mm2))
            return min(round(voxels * (ref & pred).area_mm2 / smaller), voxels)
        return 0 if self.overlaps is None else self.overlaps[2].voxels

    @cached_property
    def overlaps(self) -> Overlaps | None:
        return self.ref.overlaps(self.pred) if self.ref and self.pred else None

    @cached_property
    def true_negatives(self) -> int:
        """The voxels of the reference's field of view that count, and that neither mask holds."""
        return self.masks.area.image_voxels - (self.ref | self.pred).clipped(self.grid.box).voxels

    @cached_property
    def false_voxel_gaps_mm(self) -> float:
        """The sum of the false-positive voxels' distances from the reference."""
        return float(gaps_mm(self.pred - self.ref, self.ref, self.grid.axes_mm).sum())

    @property
    def surfaces(self) -> Surfaces:
        options = self.options.metrics
        masks = self.masks
        return Surfaces(self.grid.axes_mm, masks.flat_axis, options.surface, options.surface_connectivity, masks.extent)

    @cached_property
    def surface_distances(self) -> SurfaceDistances:
        masks, extent = self.masks, self.masks.extent
        has_3d_surfels = masks.flat_axis is None and self.options.metrics.surface == "surfel"
        if masks.ref_shapes and masks.pred_shapes and has_3d_surfels and not is_sheared(self.grid.axes_mm):
            from segeval.metrics.contour_surfaces import contour_distances

            cut_faces = (extent.first, extent.stop) if extent else ()
            return contour_distances((masks.ref_shapes, self.ref), (masks.pred_shapes, self.pred), self.grid, cut_faces)
        if self.options.metrics.surface == "surfel" and fits_mosaic(masks):
            return Mosaic([masks]).surfel_distances()[0]  # the same bits as among other images
        return self.surfaces.between(self.ref, self.pred)

    def drawn_path_mm(self, tolerance_mm: float) -> float | None:
        """The added path length on the polygons. None unless both masks are contours."""
        if not (self.masks.ref_shapes and self.masks.pred_shapes):
            return None
        from segeval.metrics.contour_surfaces import uncovered_path_mm

        return uncovered_path_mm(self.masks.ref_shapes, self.masks.pred_shapes, tolerance_mm)

    @property
    def drawn_planes(self) -> float | None:
        """How many planes hold a contour of either mask. None unless both masks are contours."""
        if not (self.masks.ref_shapes and self.masks.pred_shapes):
            return None
        sides = self.masks.pred_shapes, self.masks.ref_shapes
        return float(
            sum({n: share for side in sides for n, share in zip(side.slices, side.shares, strict=True)}.values())
        )

    @cached_property
    def lesions(self) -> Lesions:
        masks, options = self.masks, self.options.metrics
        ref, pred = (
            components(region, options.connectivity) if objects is None else _without_gaps(objects)
            for region, objects in ((self.ref, masks.ref_objects), (self.pred, masks.pred_objects))
        )
        matcher = None if options.match_iou is None else best_matches(options.match_iou)
        has_objects = masks.ref_objects is not None or masks.pred_objects is not None
        lesions = Lesions(ref, pred, matcher, None if has_objects else self.overlaps)
        if not (options.min_lesion_ml or options.min_lesion_mm):
            return lesions
        if not self.grid.physical:
            raise InputError(
                "--min-lesion-ml" if options.min_lesion_ml else "--min-lesion-mm",
                f"a 2D image without a pixel size has no {'volume' if options.min_lesion_ml else 'diameter'}",
                "Pass --spacing, or remove the option",
            )
        # The slack keeps a spacing stored as float32 from deciding.
        slack = 1 - 1e-6
        voxels = options.min_lesion_ml / self.grid.voxel_ml
        return lesions.at_least(voxels * slack, options.min_lesion_mm * slack, self.grid)

    @cached_property
    def lesion_totals(self) -> LesionTotals:
        stack = self._lesion_stack
        return stack.totals()[0] if stack else LesionTotals()

    @cached_property
    def lesion_rows(self) -> LesionRows:
        stack = self._lesion_stack
        return stack.rows()[0] if stack else LesionRows([], {})

    @cached_property
    def _lesion_stack(self) -> LesionStack | None:
        return LesionStack(self.lesions, [self.grid]) if self.lesions.ref or self.lesions.pred else None

    def lesion_table(self, namer: Namer | None = None) -> Columns:
        (order, columns), options, field = self.lesion_rows, self.options.metrics, self.masks.pred_field
        has_distances = options.lesion_distances or "all" in options.metric_words
        if not (order and (has_distances or namer or field)):
            return columns
        distances = self._lesion_distances() if has_distances else {}
        return columns | further_columns(self.lesions, order, distances, field, namer)

    def _lesion_distances(self) -> Columns:
        """Like its Dice, a lesion's distances are to the predicted lesions that overlap it."""
        lesions, tolerance_mm = self.lesions, self.tolerance_mm

        def scores(lesion: SurfaceDistances) -> tuple[float | None, ...]:
            return lesion.hausdorff(), lesion.hausdorff(95), lesion.assd(), lesion.masd(), lesion.nsd(tolerance_mm)

        found = self.surfaces.by_lesion(lesions.ref, lesions.pred, lesions.link_ref, lesions.link_pred, scores)
        rows = [found.get(lesion, (None, None, None, None, 0.0)) for lesion in range(len(lesions.ref_voxels))]
        names = ("hd_mm", "hd95_mm", "assd_mm", "masd_mm", "nsd")
        columns = {name: [row[place] for row in rows] for place, name in enumerate(names)}
        return columns if self.grid.physical else {name: [None] * len(rows) for name in names}


def _without_gaps(objects: Runs) -> Runs:
    return Runs(objects.starts, objects.stops, np.unique(objects.values, return_inverse=True)[1] + 1)
