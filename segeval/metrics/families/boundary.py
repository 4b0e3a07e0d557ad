from segeval.masks import keys
from segeval.masks.box import Box
from segeval.metrics.declare import Better, Missed, metric
from segeval.metrics.pair import MaskPair
from segeval.metrics.signed_distance import depths_mm


@metric(family="boundary", unit="mm", better=Better.LOWER, when_missed=Missed.MEASURED)
def boundary_loss(pair: MaskPair) -> float | None:
    """The predicted voxels' signed distances from the reference, negative inside it, summed and divided by the
    image's voxels. It is negative for a perfect mask, and depends on the field of view."""
    grid = pair.grid
    if grid.is_crop or pair.ref.voxels == grid.box.size:
        return None
    inside = depths_mm(pair.ref & pair.pred, pair.ref, grid.axes_mm, grid.box)
    return (pair.false_voxel_gaps_mm - float(inside.sum())) / pair.masks.area.image_voxels


@metric(family="boundary", unit="mm x mL", better=Better.LOWER, when_missed=Missed.MEASURED, needs_mm=True)
def boundary_error(pair: MaskPair) -> float:
    """Each wrong voxel's volume times its distance from the nearest voxel of the class that it was given, summed.
    It is 0 only for a perfect mask, and padding does not change it."""
    missed = depths_mm(pair.ref - pair.pred, pair.ref, pair.grid.axes_mm, _surroundings(pair))
    return (pair.false_voxel_gaps_mm + float(missed.sum())) * pair.grid.voxel_ml


def _surroundings(pair: MaskPair) -> Box:
    """Beyond the image lies background, but a flat image has none above or below it."""
    shape = pair.grid.shape
    is_flat = pair.masks.flat_axis is not None and max(shape) > 1
    return pair.grid.box.grown(tuple(0 if is_flat and size == 1 else keys.BIAS for size in shape))
