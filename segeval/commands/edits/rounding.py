"""A planning system that saves a contour again rounds its coordinates. That is no edit."""

from copy import copy
from dataclasses import replace

import numpy as np
import shapely

from segeval.core.drawing import Drawing, Shape
from segeval.metrics.aligned import AlignedCase

_ROUNDING_MM = 0.1  # coordinates with one decimal move a vertex by up to 0.09 mm
_SAME_SLAB_SLICES = 0.1


def without_rounding(case: AlignedCase, role: str) -> AlignedCase:
    """Each polygon of another role that only rounding tells from one of this role's is replaced by that one."""
    if not (drawings := case.masks[role].drawings):
        return case
    model, masks = Drawing.joined(drawings.values()), dict(case.masks)
    for other, mask in case.masks.items():
        if other != role and mask.drawings:
            polygons = _Polygons(model.moved(case.masks[role].grid, mask.grid))
            masks[other] = replace(mask, drawings={name: polygons.adopt(own) for name, own in mask.drawings.items()})
    unrounded = copy(case)
    unrounded.masks = masks
    return unrounded


class _Polygons:
    def __init__(self, drawing: Drawing) -> None:
        self._polygons, owners = shapely.get_parts(drawing.shapes, return_index=True)
        self._heights, self._bounds_mm = drawing.slabs.mean(axis=1)[owners], shapely.bounds(self._polygons)

    def adopt(self, drawing: Drawing) -> Drawing:
        shapes = [
            shapely.union_all([self._twin(polygon, height) for polygon in shapely.get_parts(shape)])
            for shape, height in zip(drawing.shapes, drawing.slabs.mean(axis=1), strict=True)
        ]
        return Drawing(np.array(shapes, object), drawing.slabs)

    def _twin(self, polygon: Shape, height: float) -> Shape:
        """The polygon itself if it has none."""
        is_near = np.abs(self._heights - height) <= _SAME_SLAB_SLICES
        is_near &= np.abs(self._bounds_mm - polygon.bounds).max(axis=1) <= _ROUNDING_MM
        for other in self._polygons[is_near]:
            # The first test is far quicker, but needs the vertices in the same order.
            if polygon.equals_exact(other, _ROUNDING_MM) or polygon.hausdorff_distance(other) <= _ROUNDING_MM:
                return other
        return polygon
