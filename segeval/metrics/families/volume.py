from segeval.metrics.declare import Better, Missed, amount, metric
from segeval.metrics.pair import MaskPair


@amount(family="volume", unit="mL", better=Better.NEITHER)
def ref_volume_ml(pair: MaskPair) -> float:
    """The reference's volume."""
    return pair.ref.voxels * pair.grid.voxel_ml


@amount(family="volume", unit="mL", better=Better.NEITHER)
def pred_volume_ml(pair: MaskPair) -> float:
    """The prediction's volume on the reference grid."""
    return pair.pred.voxels * pair.grid.voxel_ml


@amount(family="volume", unit="mL", better=Better.NEITHER)
def pred_native_ml(pair: MaskPair) -> float:
    """The whole prediction's volume on its own grid."""
    return pair.masks.pred_native_ml


@amount(family="volume", unit="mL", better=Better.NEAR_ZERO)
def volume_error_ml(pair: MaskPair) -> float:
    """Predicted minus reference volume. Its mean is the bias."""
    return (pair.pred.voxels - pair.ref.voxels) * pair.grid.voxel_ml


@metric(family="volume", unit="%", better=Better.NEAR_ZERO, when_missed=Missed.MEASURED)
def volume_error_pct(pair: MaskPair) -> float:
    """Predicted minus reference volume, as a percentage of the reference."""
    return 100 * (pair.pred.voxels - pair.ref.voxels) / pair.ref.voxels


@amount(family="volume", unit="mL", better=Better.LOWER)
def abs_volume_error_ml(pair: MaskPair) -> float:
    """The volume error without its sign."""
    return abs(volume_error_ml(pair))


@metric(family="volume", unit="%", better=Better.LOWER, when_missed=Missed.MEASURED)
def abs_volume_error_pct(pair: MaskPair) -> float:
    """The percentage volume error without its sign."""
    return abs(volume_error_pct(pair))
