"""The rows of lesions.csv for one label of one case."""

from typing import Any

import numpy as np

from segeval.masks.grid import Floats, Grid
from segeval.masks.mask import Field
from segeval.masks.runs import Array, Runs
from segeval.metrics.lesions import Lesions

Columns = dict[str, list[Any]]


def lesion_table(lesions: Lesions, grid: Grid, field: Field | None, further: Columns) -> Columns:
    """Reference lesions, then false positives, each from large to small.

    `further` has columns with a value for each reference lesion. A `field` adds the lesions' confidence.
    """
    ref_count, false_count = len(lesions.ref_voxels), lesions.counts[1]
    if not ref_count + false_count:
        return {}
    false = lesions.false_positive
    parts = [(lesions.ref_voxels, _centroids(lesions.ref, lesions.ref_voxels))] if ref_count else []
    if false_count:
        parts.append((lesions.pred_voxels[false], _centroids(lesions.pred, lesions.pred_voxels)[:, false]))
    # Rounded, so that noise in the last bits neither shows nor decides the order.
    places = [grid.to_ras_mm(centres).round(6) + 0.0 for _, centres in parts]
    orders = [large_to_small(sizes, place) for (sizes, _), place in zip(parts, places, strict=True)]
    x, y, z = np.concatenate([place[:, order] for place, order in zip(places, orders, strict=True)], axis=1).tolist()
    refs = orders[0] if ref_count else _FIRST[:0]
    falses = false.nonzero()[0][orders[-1]] if false_count else _FIRST[:0]
    merged = lesions.sum_by_ref(lesions.links_per_pred[lesions.link_pred] > 1) > 0
    blanks, zeros = [None] * false_count, [0] * false_count
    table: Columns = {
        "lesion": list(range(1, len(x) + 1)),
        "outcome": ["detected" if found else "missed" for found in lesions.detected[refs].tolist()]
        + ["false_positive"] * false_count,
        "ref_volume_ml": (lesions.ref_voxels[refs] * grid.voxel_ml).tolist() + [0.0] * false_count,
        "pred_volume_ml": (
            np.concatenate((lesions.matched_voxels[refs], lesions.pred_voxels[falses])) * grid.voxel_ml
        ).tolist(),
        "dice": lesions.dice[refs].tolist() + blanks,
        "split": (lesions.links_per_ref[refs] > 1).view(np.uint8).tolist() + zeros,
        "merged": merged[refs].view(np.uint8).tolist() + zeros,
        "x_mm": x,
        "y_mm": y,
        "z_mm": z,
    }
    if field is not None:
        of_ref, of_pred = lesions.confidences(field)
        found = [None if value == -np.inf else value for value in of_ref[refs].tolist()]
        table["confidence"] = found + of_pred[falses].tolist()
    for name, cells in further.items():
        table[name] = [cells[ref] for ref in refs.tolist()] + blanks
    if not grid.physical:
        table |= {name: [None] * len(x) for name in table if name.endswith(("_mm", "_ml"))}
    return table


_FIRST = np.zeros(1, np.intp)


def large_to_small(sizes: Array, places_mm: Floats) -> Array:
    """Equal sizes go by x, y and z, so that the order of storage does not decide."""
    return _FIRST if len(sizes) == 1 else np.lexsort((*places_mm[::-1].round(2), -sizes))


def _centroids(lesions: Runs, voxels: Array) -> Floats:
    """Mean indices, as a (3, lesions) array."""
    moments = lesions.first_indices * lesions.lengths
    moments[2] += lesions.lengths * (lesions.lengths - 1) >> 1
    if len(voxels) == 1:
        sums = moments.sum(axis=1, keepdims=True)
    else:
        sums = np.array([np.bincount(lesions.values, axis)[1:] for axis in moments])
    centroids: Floats = sums / voxels
    return centroids
