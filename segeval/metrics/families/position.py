"""Metrics of where a structure lies."""

import numpy as np

from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, metric


@metric(
    family="position",
    unit="mm",
    better=Better.LOWER,
    when_missed=Missed.DIAGONAL,
    title="Centroid shift, mm",
    method="The centroid's shift was the distance between the centres of mass of the two masks.",
    citation="MetricsReloaded, com_dist",
)
def centroid_shift_mm(pair: MaskPair) -> float:
    """The distance between the centres of mass of the reference and the prediction."""
    ref, pred = (
        shapes.centroid(pair.grid.spacing_mm[1:]) if shapes else np.average(region.centres(), 1, region.lengths)
        for region, shapes in ((pair.ref, pair.masks.ref_shapes), (pair.pred, pair.masks.pred_shapes))
    )
    return float(np.linalg.norm(pair.grid.axes_mm @ (pred - ref)))
