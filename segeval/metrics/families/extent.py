"""How far the ends of a label differ. --extent adds this family."""

from segeval.metrics.families import OWN_DEFINITION
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, metric
from segeval.metrics.slice_range import Extent
from segeval.options.settings import Settings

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
