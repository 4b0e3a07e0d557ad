"""Surface elements of two regions, found from their runs, and the distances between them."""

import numpy as np
from numpy.typing import NDArray

from segeval.masks import keys
from segeval.masks.grid import Floats
from segeval.masks.keys import Keys
from segeval.masks.region import EMPTY, Region
from segeval.metrics.areas import element_areas
from segeval.metrics.distances import DirectedDistances
from segeval.metrics.nearest import nearest_mm

# The four rows of corners that touch a row of voxels, in the order of the area table's bits.
_CORNER_ROWS = np.array([0, keys.STEPS[1], keys.STEPS[0], keys.STEPS[0] + keys.STEPS[1]])
_EVENT_TAGS = ((_CORNER_ROWS << 3) + np.arange(8).reshape(2, 4))[..., None]  # by mask: the row's step, then the bit


def surfel_distances(
    ref: Region, pred: Region, axes_mm: Floats, flat_axis: int | None
) -> tuple[DirectedDistances, DirectedDistances]:
    """From the reference's surface to the prediction's, and back. Neither region may be empty."""
    starts, lengths, codes = _corner_stretches(ref, pred)
    areas = element_areas(axes_mm, flat_axis).take(codes)
    on_surface = (areas > 0) & (lengths > 0)
    shared = (on_surface[0] & on_surface[1]).nonzero()[0]
    shared_keys = keys.ranges(starts[shared], lengths[shared])
    own = [(on_surface[side] > on_surface[1 - side]).nonzero()[0] for side in (0, 1)]
    own_keys = [keys.ranges(starts[stretches], lengths[stretches]) for stretches in own]
    box = ref.box.hull(pred.box).grown(1)

    def directed(side: int) -> DirectedDistances:
        distances = nearest_mm(own_keys[side], np.concatenate((shared_keys, own_keys[1 - side])), axes_mm, box)
        weights = areas[side][own[side]].repeat(lengths[own[side]])
        shared_area = (areas[side][shared] * lengths[shared]).sum()
        return DirectedDistances(np.concatenate((distances, (0,))), np.concatenate((weights, (shared_area,))))

    return directed(0), directed(1)


def surface_elements(region: Region, axes_mm: Floats, flat_axis: int | None) -> tuple[Keys, Floats]:
    """The corners, in order, at which a region has a surface element, and the elements' areas."""
    starts, lengths, codes = _corner_stretches(region, EMPTY)
    areas = element_areas(axes_mm, flat_axis).take(codes[0])
    kept = areas.nonzero()[0]
    return keys.ranges(starts[kept], lengths[kept]), areas[kept].repeat(lengths[kept])


def _corner_stretches(ref: Region, pred: Region) -> tuple[Keys, Keys, NDArray[np.uint8]]:
    """Stretches of voxel corners along which neither block code changes: starts, lengths and both codes."""
    # Each end of a run switches one bit in each of four rows of corners.
    events = np.concatenate(
        [
            ((np.concatenate((region.starts, region.stops)) << 3) + tags).reshape(-1)
            for region, tags in zip((ref, pred), _EVENT_TAGS, strict=True)
        ]
    )
    events.sort()
    states = np.bitwise_xor.accumulate(np.uint8(1) << (events.astype(np.uint8) & 7))
    events >>= 3
    last_at_corner = np.concatenate((events[1:] != events[:-1], (True,))).nonzero()[0]
    corners, states = events[last_at_corner], states[last_at_corner]
    # Each such corner is a stretch of one. It is followed by a stretch up to the next, with one state on both sides.
    starts, lengths = corners.repeat(2), np.ones(2 * len(corners), np.int64)
    starts[1::2] += 1
    lengths[1:-1:2] = corners[1:] - corners[:-1] - 1
    after = states.repeat(2)
    before = np.concatenate((after[-1:], after[:-1]))
    return starts, lengths, np.array([(after & 15) | (before << 4), (after >> 4) | (before & 240)])
