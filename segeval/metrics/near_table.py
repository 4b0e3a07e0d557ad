"""Exact distances below 15 voxels, for many points in a well-filled box.

The axes must be at right angles, and two of them must have the same spacing. Within the planes of those two, a squared
distance is a whole number that fits a byte, so a table of them is quick to make. Each query then looks at the planes
around it.
"""

import math

import numpy as np

from segeval.core import keys
from segeval.core.grid import Box, Floats, shear
from segeval.core.keys import Keys
from segeval.core.region import Array

_STEPS = 14  # within a plane
_FAR = (_STEPS + 1) ** 2  # leaves room in a byte for the cost of the last step
_MOST_PLANES = 30  # to each side of a query
_BATCH_LOOKS = 2**16  # keeps the temporary arrays in the CPU's cache
_SAMPLED_QUERIES = 64
# Beyond these limits a k-d tree is quicker.
_FEW_QUERIES = 1000
_VOXELS_PER_QUERY = 250
_MOST_VOXELS = 2**26


def near_mm(queries: Keys, targets: Keys, axes_mm: Floats, box: Box) -> Floats | None:
    """Each query's distance to the nearest target, or infinity if that is too far. All lie in the box.

    None where a table does not apply, or would not pay.
    """
    if len(queries) < _FEW_QUERIES or shear(axes_mm) > 1e-13:
        return None
    weights = np.square(axes_mm).sum(axis=0).tolist()
    across = next((axis for axis in range(3) if weights[axis - 1] == weights[axis - 2]), None)
    if across is None:
        return None
    step_mm2, plane_weight = weights[across - 1], weights[across] / weights[across - 1]
    planes = min(math.ceil(math.sqrt(_FAR / plane_weight)) - 1, _MOST_PLANES)
    reach = tuple(planes if axis == across else _STEPS for axis in range(3))
    box = Box.around(keys.unpack(queries)).grown(reach).intersection(box)
    padded = Box(box.low, box.grown(reach).high)  # the margin keeps each row and plane from seeing the next one
    if padded.size > min(_VOXELS_PER_QUERY * len(queries), _MOST_VOXELS):
        return None
    table = np.full(padded.size, _FAR, np.uint8)
    table[keys.positions_in(padded, targets[keys.inside(box, targets)])] = 0
    strides = [padded.shape[1] * padded.shape[2], padded.shape[2], 1]
    offsets = np.arange(-planes, planes + 1)[:, None]
    steps, heights = offsets * strides.pop(across), np.square(offsets) * plane_weight
    for stride in strides:
        _spread(table, stride)
    limit = min(_FAR, (planes + 1) ** 2 * plane_weight)

    def looked_up(some: Keys) -> Floats:
        squares = (table.take(steps + keys.positions_in(padded, some), mode="wrap") + heights).min(axis=0)
        return np.where(squares < limit, np.sqrt(squares * step_mm2), np.inf)

    if np.isinf(looked_up(queries[:: len(queries) // _SAMPLED_QUERIES])).mean() > 0.8:
        return None
    batch = _BATCH_LOOKS // len(steps)
    return np.concatenate([looked_up(queries[first : first + batch]) for first in range(0, len(queries), batch)])


def _spread(table: Array, stride: int) -> None:
    """Lower each value to the least of k² plus the value k strides away. A square is a sum of odd numbers."""
    raised = np.empty_like(table)
    before, after, raised_before, raised_after = table[:-stride], table[stride:], raised[:-stride], raised[stride:]
    for cost in range(1, 2 * _STEPS, 2):
        np.add(table, cost, out=raised)
        np.minimum(after, raised_before, out=after)
        np.minimum(before, raised_after, out=before)
