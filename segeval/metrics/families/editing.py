from segeval.metrics.declare import Better, Missed, amount, metric
from segeval.metrics.pair import MaskPair
from segeval.metrics.path_length import added_path_length_mm, occupied_slices


@amount(family="editing", unit="mm", better=Better.LOWER)
def apl_mm(pair: MaskPair) -> float:
    """Added path length: the length of the reference's contours, on the acquired slices, that lies beyond
    --apl-tolerance of the prediction's."""
    return added_path_length_mm(pair.ref, pair.pred, pair.grid, pair.options.apl_tolerance)


@metric(family="editing", unit="mm", better=Better.LOWER, when_missed=Missed.MEASURED)
def apl_per_slice_mm(pair: MaskPair) -> float:
    """Added path length over the number of slices that hold either mask."""
    return apl_mm(pair) / occupied_slices(pair.ref | pair.pred, pair.grid)
