from segeval.metrics.declare import Better, Missed, amount, metric
from segeval.metrics.pair import MaskPair


@metric(family="overlap", better=Better.HIGHER, when_missed=Missed.ZERO)
def dice(pair: MaskPair) -> float:
    """2 TP / (2 TP + FP + FN), over voxels."""
    return 2 * pair.shared_voxels / (pair.ref.voxels + pair.pred.voxels)


@metric(family="overlap", better=Better.HIGHER, when_missed=Missed.ZERO)
def iou(pair: MaskPair) -> float:
    """TP / (TP + FP + FN): intersection over union, the Jaccard index."""
    return pair.shared_voxels / (pair.ref.voxels + pair.pred.voxels - pair.shared_voxels)


@metric(family="overlap", better=Better.HIGHER, when_missed=Missed.EMPTY)
def precision(pair: MaskPair) -> float:
    """TP / (TP + FP): the share of predicted voxels that are right."""
    return pair.shared_voxels / pair.pred.voxels


@metric(family="overlap", better=Better.HIGHER, when_missed=Missed.ZERO)
def recall(pair: MaskPair) -> float:
    """TP / (TP + FN): the share of reference voxels that were found."""
    return pair.shared_voxels / pair.ref.voxels


@amount(family="overlap", unit="voxels", better=Better.HIGHER)
def tp(pair: MaskPair) -> int:
    """Voxels in both masks."""
    return pair.shared_voxels


@amount(family="overlap", unit="voxels", better=Better.LOWER)
def fp(pair: MaskPair) -> int:
    """Voxels in the prediction only."""
    return pair.pred.voxels - pair.shared_voxels


@amount(family="overlap", unit="voxels", better=Better.LOWER)
def fn(pair: MaskPair) -> int:
    """Voxels in the reference only."""
    return pair.ref.voxels - pair.shared_voxels
