"""One-to-one matchings. Link i joins the reference lesion `refs[i]` to the predicted lesion `preds[i]`."""

import numpy as np
from numpy.typing import NDArray

from segeval.masks.grid import Floats
from segeval.masks.runs import Array

Flags = NDArray[np.bool_]


def greedy_matching(refs: Array, preds: Array, weights: Floats) -> Flags:
    """The links taken from heavy to light, while both of their lesions are free."""
    taken = ~(_is_shared(refs) | _is_shared(preds))
    contested = (~taken).nonzero()[0]
    contested = contested[(-weights[contested]).argsort(kind="stable")]
    used_refs, used_preds = set(), set()
    for link, ref, pred in zip(contested.tolist(), refs[contested].tolist(), preds[contested].tolist(), strict=True):
        if ref not in used_refs and pred not in used_preds:
            taken[link] = True
            used_refs.add(ref)
            used_preds.add(pred)
    return taken


def heaviest_matching(refs: Array, preds: Array, weights: Floats) -> Flags:
    """The links with the largest sum of weights, which must be positive."""
    taken = greedy_matching(refs, preds, weights)
    # Greed is right for a plain split or merge. It can fail only where a link has rivals at both of its ends.
    tangled = _is_shared(refs) & _is_shared(preds)
    if not tangled.any():
        return taken
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = int(refs.max() + preds.max()) + 2
    graph = coo_array((weights, (refs, preds + refs.max() + 1)), shape=(size, size))
    clusters = connected_components(graph, directed=False)[1][refs]
    for cluster in np.unique(clusters[tangled]):
        links = (clusters == cluster).nonzero()[0]
        rows, columns = (np.unique(ends[links], return_inverse=True)[1] for ends in (refs, preds))
        table = np.zeros((rows.max() + 1, columns.max() + 1))
        table[rows, columns] = weights[links]
        chosen = np.zeros(table.shape, bool)
        chosen[linear_sum_assignment(table, maximize=True)] = True
        taken[links] = chosen[rows, columns]
    return taken


def _is_shared(lesions: Array) -> Flags:
    return np.bincount(lesions)[lesions] > 1
