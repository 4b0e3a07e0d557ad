import itertools

import numpy as np

from segeval.core.grid import Grid
from segeval.core.morphology import components
from segeval.core.region import Region, regions_by_value
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, metric

_VOXELS_PER_CALL = 3000  # thinning this much background costs as much as a call for one more lesion


@metric(family="topology", better=Better.HIGHER, when_missed=Missed.ZERO)
def cldice(pair: MaskPair) -> float:
    """Centreline Dice, for vessels and airways: the harmonic mean of the shares of each mask's skeleton that lie
    in the other mask."""
    if not pair.shared_voxels:
        return 0.0
    shares = []
    for mask, other in ((pair.ref, pair.pred), (pair.pred, pair.ref)):
        # Thinning can erase a compact shape of even width, which then stands for its own skeleton.
        skeleton = _skeleton(mask, pair.grid, pair.masks.flat_axis) or mask
        shares.append((skeleton & other).voxels / skeleton.voxels)
    return 2 * shares[0] * shares[1] / sum(shares) if any(shares) else 0.0


def _skeleton(region: Region, grid: Grid, flat_axis: int | None) -> Region:
    """Thinning depends on the order of the axes, so they are turned to point right, anterior and superior."""
    from skimage.morphology import skeletonize

    directions = grid.axes_mm / grid.spacing_mm
    order = max(itertools.permutations(range(3)), key=lambda axes: np.abs(directions[range(3), axes]).sum())
    flips = tuple(np.flatnonzero(directions[range(3), order] < 0).tolist())
    lesions = components(region)
    is_sparse = region.box.size > _VOXELS_PER_CALL * int(lesions.values.max())
    skeletons = []
    for part in regions_by_value(lesions).values() if is_sparse else [region]:
        array = part.to_array(part.box)
        view = np.flip(array.transpose(order), flips)
        view = view if flat_axis is None else view.squeeze(order.index(flat_axis))
        view[...] = skeletonize(np.ascontiguousarray(view))
        skeletons.append(Region.from_array(array, part.box.low))
    return Region.union(skeletons)
