"""The surface distances of small 2D images, which are measured as one image, one below another.

An image's values never depend on the other images, not even in the last bit.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import mul

import numpy as np

from segeval.core import keys
from segeval.core.grid import Box, Floats
from segeval.core.keys import Keys
from segeval.core.region import Array, stacked
from segeval.metrics.aligned import AlignedLabel
from segeval.metrics.nearest import NEARBY_STEPS, nearby_in_plane_mm, nearest_positions_mm
from segeval.metrics.surfaces import DirectedDistances, SurfaceDistances, surfel_sides

_GAP_ROWS = NEARBY_STEPS + 2  # so that no image sees its neighbour's corners
_MOST_RUNS = 4096
_MOST_SIDE = 2048
_MOST_PIXELS = 2**21
_LEAST_COLUMNS = 16  # as counted for that limit, which then keeps the rows within the lattice


def fits_mosaic(masks: AlignedLabel) -> bool:
    """Whether it is a small 2D image that holds both of its masks."""
    return (
        masks.flat_axis == 0
        and masks.grid.shape[0] == 1
        and max(masks.grid.shape) <= _MOST_SIDE
        and len(masks.ref.starts) + len(masks.pred.starts) <= _MOST_RUNS
        and not (masks.pred_outside_ml or masks.grid.is_crop)
        and all(part is None for part in (masks.extent, masks.ref_shapes, masks.pred_shapes))
    )


def images_per_mosaic(images: Sequence[AlignedLabel]) -> int:
    _, rows, columns = map(max, zip(*(masks.grid.shape for masks in images), strict=True))
    return max(_MOST_PIXELS // ((rows + _GAP_ROWS) * max(columns, _LEAST_COLUMNS)), 1)


class Mosaic:
    """Of images whose grids have the same axes, and in which neither mask is empty."""

    def __init__(self, images: Sequence[AlignedLabel]) -> None:
        self._axes_mm = images[0].grid.axes_mm
        _, rows, columns = map(max, zip(*(masks.grid.shape for masks in images), strict=True))
        self._pitch = rows + _GAP_ROWS
        self._box = Box.of_shape((1, self._pitch * len(images), columns + 1))
        self._steps = np.arange(len(images)) * (self._pitch * keys.STEPS[1])
        self._ref = stacked([masks.ref for masks in images], self._steps)
        self._pred = stacked([masks.pred for masks in images], self._steps)

    def surfel_distances(self) -> list[SurfaceDistances]:
        shared_keys, shared_starts, sides = surfel_sides(self._ref, self._pred, self._axes_mm, 0)
        shared_owners, directions = self._owners(shared_starts), []
        for side, other in (sides, sides[::-1]):
            order = side.own_keys.argsort(kind="stable")
            own_keys = side.own_keys.take(order)
            owners = self._owners(own_keys)
            distances = self._nearest_mm(own_keys, owners, np.concatenate((shared_keys, other.own_keys)))
            # Each image's values end with the area that both surfaces share.
            owns = self._slices(owners)
            places = np.arange(len(owners)) + owners
            padded = np.zeros((2, len(owners) + len(owns)))
            padded[0, places], padded[1, places] = distances, side.own_areas.take(order)
            ends = [own.stop + image for image, own in enumerate(owns)]
            padded[1, ends] = np.bincount(shared_owners, side.shared_areas, len(owns))
            bounds = pairwise([0, *(end + 1 for end in ends)])
            directions.append([DirectedDistances(padded[0, low:high], padded[1, low:high]) for low, high in bounds])
        return list(map(SurfaceDistances, *directions))

    def _nearest_mm(self, queries: Keys, owners: Array, targets: Keys) -> Floats:
        distances = nearby_in_plane_mm(queries, targets, self._axes_mm, self._box)
        far = np.isinf(distances).nonzero()[0]
        if len(far):
            is_asked = np.zeros(len(self._steps), bool)
            is_asked[owners[far]] = True
            targets = targets[is_asked[self._owners(targets)]]
            distances[far] = nearest_positions_mm(self._positions_mm(queries[far]), self._positions_mm(targets))
        return distances

    def _positions_mm(self, points: Keys) -> Floats:
        """Within their own images, which lie far apart along a third axis. A matrix product would round by batch."""
        owners, rows = np.divmod(keys.along(points, 1), self._pitch)
        columns = keys.along(points, 2)
        down, along = self._axes_mm.T[1:].tolist()
        row_mm, column_mm = math.hypot(*down), math.hypot(*along)
        slant_mm = sum(map(mul, down, along)) / row_mm
        across_mm = math.sqrt(column_mm**2 - slant_mm**2)
        apart_mm = 2 * _MOST_SIDE * (row_mm + column_mm)
        return np.stack((rows * row_mm + columns * slant_mm, columns * across_mm, owners * apart_mm), axis=1)

    def _owners(self, points: Keys) -> Keys:
        """The image in which each point lies."""
        owners: Keys = keys.along(points, 1) // self._pitch
        return owners

    def _slices(self, owners: Keys) -> list[slice]:
        """For each image, its part of something that is in order."""
        return [slice(*ends) for ends in pairwise(owners.searchsorted(np.arange(len(self._steps) + 1)).tolist())]
