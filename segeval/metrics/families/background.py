"""Metrics that count the background. A file that stores only a crop does not say how much there is."""

from segeval.metrics.declare import Better, Missed, metric
from segeval.metrics.families.overlap import fn, fp, tp
from segeval.metrics.pair import MaskPair

_STANDARD_LOAD = 0.001  # the share of lesion voxels at which normalised Dice equals Dice


@metric(family="background", better=Better.HIGHER, when_missed=Missed.MEASURED, lesion_free=True)
def specificity(pair: MaskPair) -> float | None:
    """TN / (TN + FP), over voxels. It rises with the field of view."""
    negatives = pair.true_negatives + fp(pair)
    return pair.true_negatives / negatives if negatives and not pair.grid.is_crop else None


@metric(family="background", better=Better.HIGHER, when_missed=Missed.MEASURED)
def normalised_dice(pair: MaskPair) -> float | None:
    """2 TP / (2 TP + k FP + FN), with k = 999 (TP + FN) / (TN + FP): Dice as if lesions filled 0.1% of the image."""
    if pair.grid.is_crop:
        return None
    scale = (1 / _STANDARD_LOAD - 1) * pair.ref.voxels / max(pair.true_negatives + fp(pair), 1)
    return 2 * tp(pair) / (2 * tp(pair) + scale * fp(pair) + fn(pair))
