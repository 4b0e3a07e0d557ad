"""Which labels of a case were taken for which."""

from typing import Any

import numpy as np

from segeval.core.region import Region, valued_runs
from segeval.metrics.aligned import AlignedCase

BACKGROUND = "0"


def case_confusion(case: AlignedCase) -> dict[str, Any]:
    """Each cell has the reference's label, the prediction's, and the voxels with both. Labels may overlap."""
    labels = [case.select(label) for label in case.labels]
    refs, preds = [label.ref for label in labels], [label.pred for label in labels]
    any_ref, any_pred = Region.union(refs), Region.union(preds)
    names = [BACKGROUND, *(label.name for label in labels)]
    refs, preds = [any_pred - any_ref, *refs], [any_ref - any_pred, *preds]
    ref, pred = valued_runs(enumerate(refs)), valued_runs(enumerate(preds))
    # Only the runs that are searched must be free of overlap.
    layers = [pred.select(pred.values == number) for number in range(len(names))] if pred.has_overlap else [pred]
    grid = case.ref.grid
    neither = case.area.image_voxels - (any_ref | any_pred).clipped(grid.box).voxels
    cells = [[BACKGROUND, BACKGROUND, neither]] if neither else []
    for layer in layers:
        here, there, shared = ref.overlaps(layer)
        codes, which = np.unique(ref.values[here] * len(names) + layer.values[there], return_inverse=True)
        for code, voxels in zip(codes.tolist(), np.bincount(which, shared.lengths).tolist(), strict=True):
            cells.append([names[code // len(names)], names[code % len(names)], int(voxels)])
    sizes = {name: region.voxels for name, region in zip(names, refs, strict=True)}
    sizes[BACKGROUND] += neither
    return {"cells": cells, "ref_voxels": sizes, "voxel_ml": grid.voxel_ml if grid.physical else None}
