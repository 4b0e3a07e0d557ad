"""ranks.csv: each method's own value, and its rank, in each sample."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from segeval.commands.compare.samples import Sample
from segeval.stats.estimates import IntervalMethod, mean_estimate, median_estimate, share_estimate
from segeval.stats.intervals import Estimate
from segeval.stats.paired import Rank, rank_by_medians, rank_methods

COLUMNS = (
    *("label", "metric", "group", "method", "n", "value", "ci_low", "ci_high", *Rank._fields),
    *("statistic", "penalties", "runs", "sd_runs"),
)


def rank_rows(samples: Sequence[Sample], method: IntervalMethod) -> Iterator[dict[str, Any]]:
    """Only where every method has the same images: a mean over the easy ones would flatter."""
    for sample in samples:
        names, measure = list(sample.values), sample.measure
        first = sample.merits[names[0]][0]
        if not measure.sign or not sample.is_even(names) or np.isnan(first).all():
            continue
        is_used = ~np.isnan(sample.by_unit(first))
        merits = [sample.by_unit(sample.merits[name])[:, is_used] for name in names]
        if sample.empty_methods:
            lowest = min(own.min() for own in merits)
            last = lowest - 1 - abs(lowest)
            merits = [
                np.full_like(own, last) if name in sample.empty_methods else own
                for name, own in zip(names, merits, strict=True)
            ]
        if measure.statistic == "median":
            ranks = rank_by_medians(merits, method.seed)
        else:
            (ranks,) = rank_methods(np.array([[own.mean(axis=0) for own in merits]]), method.seed)
        shared = {"label": sample.label, "metric": measure.metric, "group": measure.group}
        shared["statistic"], size = measure.statistic, int(np.count_nonzero(~np.isnan(sample.counted(first))))
        for name, rank in sorted(zip(names, ranks, strict=True), key=lambda item: item[1].rank):
            yield {**shared, "n": size, "method": name, **_own_value(sample, name, method), **rank._asdict()}


def _own_value(sample: Sample, name: str, method: IntervalMethod) -> dict[str, Any]:
    """The mean over the runs of their values, and of their limits."""
    runs = sample.values[name]
    cells: dict[str, Any] = {"penalties": sample.penalty_count(name), "runs": len(runs)}
    if not sample.has_statistic(name):
        return cells
    if sample.is_pooled:
        estimates = [Estimate(float(np.nanmean(sample.by_unit(run)))) for run in runs]
    elif sample.measure.statistic == "median":
        estimates = [median_estimate(run, sample.subjects, method) for run in runs]
    elif sample.measure.is_share and not sample.is_average:
        estimates = [share_estimate(run, sample.subjects, method) for run in runs]
    else:
        estimates = [mean_estimate(run, sample.measure.kind, sample.subjects, method) for run in runs]
    columns = np.array(estimates, np.float64).T
    for column, mean in zip(Estimate._fields, columns.mean(axis=1).tolist(), strict=True):
        cells[column] = None if np.isnan(mean) else mean
    return cells | {"sd_runs": float(columns[0].std(ddof=1)) if len(runs) > 1 else None}
