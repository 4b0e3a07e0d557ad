"""How far the ends of a label differ. They have values only for the labels of --extent."""

from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, metric
from segeval.options.settings import Settings

_SLICES = {"reference": "the slices that the reference spanned", "common": "the slices that both masks spanned"}


def _method(settings: Settings) -> str:
    rules = "; ".join(f"{label} on {_SLICES[rule]}" for label, rule in settings.labels.extents)
    return rules and (
        f"Some labels were scored over a part of their length ({rules}), with the two cut faces left out of the "
        "surfaces. How far the prediction's ends lay beyond the reference's was reported separately."
    )


@metric(family="extent", unit="mm", better=Better.NEAR_ZERO, when_missed=Missed.MEASURED, method=_method)
def superior_end_mm(pair: MaskPair) -> float | None:
    """With --extent: how far the prediction reaches above the reference. It is negative if it stops short."""
    return pair.masks.extent.superior_mm if pair.masks.extent else None


@metric(family="extent", unit="mm", better=Better.NEAR_ZERO, when_missed=Missed.MEASURED, method=_method)
def inferior_end_mm(pair: MaskPair) -> float | None:
    """With --extent: how far the prediction reaches below the reference. It is negative if it stops short."""
    return pair.masks.extent.inferior_mm if pair.masks.extent else None
