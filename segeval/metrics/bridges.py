"""The shortest line of voxels that would join two lesions."""

import math
from typing import NamedTuple

import numpy as np

from segeval.core import keys
from segeval.core.grid import FLOAT32_SLACK, Grid
from segeval.core.morphology import boundary
from segeval.core.region import Region
from segeval.metrics.nearest import gaps_mm


class Bridge(NamedTuple):
    length_mm: float  # between the centres of its two ends, which are voxels of the lesions
    voxels: Region


def shortest_bridge(lesion: Region, others: Region, grid: Grid, within_mm: float = math.inf) -> Bridge | None:
    """Its voxels share faces, so it joins the lesions under any connectivity."""
    within_mm *= FLOAT32_SLACK
    reach = np.minimum(within_mm * np.linalg.norm(np.linalg.inv(grid.axes_mm), axis=1), max(grid.shape))
    others = others.clipped(lesion.box.grown(tuple(map(math.ceil, reach))))
    if not lesion or not others:
        return None
    edge = boundary(lesion)
    gaps = gaps_mm(edge, others, grid.axes_mm)
    start, ends = keys.unpack(edge.voxel_keys()[[gaps.argmin()]]), keys.unpack(boundary(others).voxel_keys())
    lengths_mm = np.linalg.norm(grid.axes_mm @ (ends - start), axis=0)
    if lengths_mm.min() > within_mm:
        return None
    offset = ends[:, lengths_mm.argmin()] - start[:, 0]
    # One step each time that the straight line crosses a voxel's face.
    crossings = sorted(((step + 0.5) / size, axis) for axis, size in enumerate(abs(offset)) for step in range(size))
    steps = np.diag(np.sign(offset))[:, [axis for _, axis in crossings]]
    places = keys.pack(np.hstack((start, steps)).cumsum(axis=1))
    return Bridge(float(lengths_mm.min()), Region.from_runs(places, places + 1))
