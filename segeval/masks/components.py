"""Connected components of a region."""

import math

import cc3d
import numpy as np

from segeval.masks import keys
from segeval.masks.keys import Keys
from segeval.masks.morphology import ALL_AXES, Connectivity, row_steps
from segeval.masks.region import EMPTY, Region
from segeval.masks.runs import Runs, Spans, paint

# Below this many voxels per run, labelling the whole box is quicker than shrinking it.
_SPARSE_VOXELS_PER_RUN = 100
_MOST_PAINTED_VOXELS = 2**25  # in a larger box that is mostly empty, memory must follow the runs
_NO_COMPONENTS = EMPTY.numbered(0)


def components(region: Region, connectivity: Connectivity = 26) -> Runs:
    """The region's runs, each with the number of its component, from 1."""
    if not region:
        return _NO_COMPONENTS
    box = region.box
    if box.size < _SPARSE_VOXELS_PER_RUN * len(region.starts) + 2**16:
        shape, positions = box.shape, keys.positions_in(box, region.starts)
    else:
        shape, positions = _without_empty_planes(region)
    if math.prod(shape) > _SPARSE_VOXELS_PER_RUN * len(positions) + _MOST_PAINTED_VOXELS:
        return Runs(region.starts, region.stops, _by_run_graph(region, connectivity))
    # Not bool: cc3d's path for those runs out of labels where an odd-sized array is full of separate voxels.
    image = paint(positions, region.lengths, np.ones(1, np.uint8), shape)
    numbers = cc3d.connected_components(image, connectivity=connectivity)
    return Runs(region.starts, region.stops, numbers.reshape(-1)[positions].astype(np.int64))


def _by_run_graph(region: Region, connectivity: Connectivity) -> Keys:
    """Each run's component, from the runs that it touches in the neighbouring rows that follow it."""
    from scipy.sparse import coo_array, csgraph

    links = [
        Spans(region.starts + (step - is_wide), region.stops + (step + is_wide)).overlaps(region)[:2]
        for step, is_wide in row_steps(connectivity, ALL_AXES)
        if step > 0
    ]
    ends = np.concatenate(links, axis=1)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(region.starts),) * 2)
    numbers: Keys = csgraph.connected_components(graph, directed=False)[1].astype(np.int64) + 1
    return numbers


def _without_empty_planes(region: Region) -> tuple[tuple[int, ...], Keys]:
    """A shape and the runs' positions in it, with each stretch of empty planes cut down to one plane."""
    shape, positions = [], np.zeros(len(region.starts), np.int64)
    for axis, size in enumerate(region.box.shape):
        first = region.first_indices[axis] - region.box.low[axis]
        used = np.bincount(first, minlength=size + 1)
        if axis == 2:
            used = (used - np.bincount(first + region.lengths, minlength=size + 1)).cumsum()
        kept = used[:-1] > 0
        kept[1:] |= used[:-2] > 0
        new_index = kept.cumsum() - 1
        shape.append(int(new_index[-1]) + 1)
        positions = positions * shape[-1] + new_index[first]
    return tuple(shape), positions
