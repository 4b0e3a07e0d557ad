"""Metrics of where a structure lies, and of how far its ends differ. --extent adds the family of the ends."""

import numpy as np

from segeval.metrics.families import OWN_DEFINITION
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, metric
from segeval.metrics.slice_range import Extent
from segeval.options.settings import Settings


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


_SLICES = {"reference": "the slices that the reference spanned", "common": "the slices that both masks spanned"}
_ENDS = "The difference at each end was how far the whole prediction reached beyond the reference."


def _method(settings: Settings) -> str:
    if rules := "; ".join(f"{label} on {_SLICES[rule]}" for label, rule in settings.labels.extents):
        return f"Some labels were scored over a part of their length, without the two cut faces ({rules}). {_ENDS}"
    return _ENDS


def _uncut(pair: MaskPair) -> Extent:
    masks = pair.masks
    return masks.extent or Extent.of(pair.ref, pair.pred, pair.grid, "reference", is_drawn=bool(masks.ref_shapes))


@metric(
    family="extent",
    unit="mm",
    better=Better.NEAR_ZERO,
    when_missed=Missed.EMPTY,
    method=_method,
    title="Superior end, mm",
    citation=OWN_DEFINITION,
)
def superior_end_mm(pair: MaskPair) -> float | None:
    """How far the prediction reaches above the reference, before any --extent. It is negative if it stops short."""
    return _uncut(pair).superior_mm


@metric(
    family="extent",
    unit="mm",
    better=Better.NEAR_ZERO,
    when_missed=Missed.EMPTY,
    method=_method,
    title="Inferior end, mm",
    citation=OWN_DEFINITION,
)
def inferior_end_mm(pair: MaskPair) -> float | None:
    """How far the prediction reaches below the reference, before any --extent. It is negative if it stops short."""
    return _uncut(pair).inferior_mm
