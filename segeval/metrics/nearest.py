"""Exact distances from voxels or voxel corners to the nearest of some others."""

import numpy as np
from pykdtree.kdtree import KDTree

from segeval.masks import keys
from segeval.masks.box import Box
from segeval.masks.grid import Floats
from segeval.masks.keys import Keys


def nearest_mm(queries: Keys, targets: Keys, axes_mm: Floats, box: Box) -> Floats:
    """For each query, the distance to the nearest target. All lie in the box, and none is both."""
    if not len(queries):
        return np.empty(0)
    tree = KDTree(keys.unpack(targets).T @ axes_mm.T, leafsize=32)
    distances: Floats = tree.query(keys.unpack(queries).T @ axes_mm.T)[0]
    return distances
