"""Methods ranked by their mean, and how well those ranks survive resampling the subjects."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from segeval.masks.grid import Floats
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP, NOISE, varies
from segeval.stats.resampling import RESAMPLES, resampled_sums


class Rank(NamedTuple):
    rank: int  # tied methods share the best of their places
    rank_low: int | None = None
    rank_high: int | None = None
    share_first: float | None = None
    kendall_tau: float | None = None  # of the whole ranking: the mean tau-b between it and the resampled ones


def rank_methods(scores: Floats, seed: int) -> list[list[Rank]]:
    """`scores` is indexed by metric, method and subject. Higher is better, and none is NaN."""
    metrics, methods, units = scores.shape
    if units < FEWEST_FOR_BOOTSTRAP:
        return [_ranks(values, None) for values in scores]
    sums = resampled_sums(scores.reshape(-1, units), seed).reshape(metrics, methods, RESAMPLES)
    return [_ranks(values, resampled) for values, resampled in zip(scores, sums, strict=True)]


def first_rankings(ranks: Iterable[Mapping[str, Any]]) -> list[list[Mapping[str, Any]]]:
    """From a label's rows of ranks.csv, each group's first metric. That is Dice and the share clean, by default."""
    rankings: dict[str, list[Mapping[str, Any]]] = {}
    for row in ranks:
        ranking = rankings.setdefault(row["group"], [])
        if not ranking or ranking[0]["metric"] == row["metric"]:
            ranking.append(row)
    return list(rankings.values())


def _ranks(values: Floats, resampled_sums: Floats | None) -> list[Rank]:
    tie = NOISE * float(np.abs(values).max()) * values.shape[1]
    observed = _places(values.sum(axis=1, keepdims=True), tie)
    if resampled_sums is None or not varies(values).any():
        return [Rank(place) for place in observed[:, 0].tolist()]
    places = _places(resampled_sums, tie)
    ordered, tail = np.sort(places), RESAMPLES // 40
    columns = observed[:, 0], ordered[:, tail], ordered[:, -1 - tail], (places == 1).mean(axis=1)
    tau = _mean_tau(observed, places)
    return [Rank(*cells)._replace(kendall_tau=tau) for cells in zip(*(it.tolist() for it in columns), strict=True)]


def _places(sums: Floats, tie: float) -> Floats:
    return np.asarray(1 + np.count_nonzero(sums[:, None] - tie > sums, axis=0))


def _mean_tau(observed: Floats, resampled: Floats) -> float | None:
    """A resample in which all methods tie agrees with nothing, and counts as 0."""
    firsts, seconds = np.triu_indices(len(observed), 1)
    expected, orders = (np.sign(places[firsts] - places[seconds]) for places in (observed, resampled))
    if not expected.any():
        return None
    untied = np.count_nonzero(expected) * np.count_nonzero(orders, axis=0)
    return float(((expected * orders).sum(axis=0) / np.sqrt(np.maximum(untied, 1))).mean())
