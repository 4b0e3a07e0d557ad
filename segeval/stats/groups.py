"""groups.csv and gaps.csv: the groups of --group-by, and the differences between them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from segeval.metrics.registry import Kind, Metric
from segeval.stats.estimates import independent_difference
from segeval.stats.images import Images
from segeval.stats.intervals import Estimate

GAP_COLUMNS = (
    *("group_by", "group_a", "group_b", "label", "metric", "statistic"),
    *("value_a", "value_b", "difference", "ci_low", "ci_high", "n_a", "n_b"),
)
MOST_GROUPS_FOR_GAPS = 12  # which make 66 pairs

SummaryRow = Mapping[str, Any]


def split_groups(group_of_case: Mapping[str, str], labels: Sequence[Images]) -> Iterator[tuple[str, Images]]:
    """Each group's images of each label. The groups come in the order of the mapping."""
    places = {group: place for place, group in enumerate(dict.fromkeys(group_of_case.values()))}
    members = [np.array([places[group_of_case[row.record.case]] for row in images.rows], np.intp) for images in labels]
    for group, place in places.items():
        for images, numbers in zip(labels, members, strict=True):
            yield group, images.where(numbers == place)


def gap_rows(group_rows: Sequence[SummaryRow], metrics: Sequence[Metric]) -> Iterator[dict[str, Any]]:
    """From one column's rows of groups.csv: each pair of groups, in the headline metrics and the proportion clean."""
    shown = [metric for metric in metrics if metric.headline] or metrics
    rows: dict[str, dict[str, list[SummaryRow]]] = {}
    for row in group_rows:
        if row["group"] is not None:
            rows.setdefault(row["label"], {}).setdefault(row["metric"], []).append(row)
    for by_metric in rows.values():
        for metric in shown:
            statistic = "median" if metric.kind is Kind.DISTANCE else "mean"
            for first, second in combinations(by_metric[metric.name], 2):
                yield from _gap(first, second, metric.name, "lesioned", statistic)
        for first, second in combinations(by_metric.get("dice", ()), 2):
            yield from _gap(first, second, "clean", "lesion_free", "mean")


def _gap(first: SummaryRow, second: SummaryRow, name: str, images: str, statistic: str) -> Iterator[dict[str, Any]]:
    column = images if statistic == "mean" else f"{images}_{statistic}"
    a, b = (Estimate(row[column], row[f"{column}_ci_low"], row[f"{column}_ci_high"]) for row in (first, second))
    if a.value is not None and b.value is not None:
        names = (first["group_by"], first["group"], second["group"], first["label"], name, statistic)
        numbers = (a.value, b.value, *independent_difference(a, b), first[f"{images}_n"], second[f"{images}_n"])
        yield dict(zip(GAP_COLUMNS, (*names, *numbers), strict=True))
