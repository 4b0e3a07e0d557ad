"""summary.csv of `changes`. A pair of visits is "lesioned" if the reference has a new lesion."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from segeval.metrics.registry import Kind
from segeval.stats.estimates import IntervalMethod, mean_estimate, pooled_share, share_estimate
from segeval.stats.group_cells import group_cells
from segeval.stats.intervals import Estimate, subject_numbers
from segeval.stats.summary import GROUPS

SCORED_CHANGES = ("new", "enlarging")
Row = dict[str, Any]


def summary_rows(
    label: str, pairs: Sequence[Row], skipped: Sequence[Row], unscored: Mapping[str, int], method: IntervalMethod
) -> list[Row]:
    """`pairs` and `skipped` are rows of cases.csv. `unscored` counts what belongs to neither group."""
    rows: dict[str, Row] = {}
    for group, is_lesioned in zip(GROUPS, (1, 0), strict=True):
        own = [pair for pair in pairs if pair["lesioned"] == is_lesioned]
        missing = sum(pair["is_missing"] for pair in own)
        left_out = sum(pair["lesioned"] == is_lesioned for pair in skipped)
        subjects = len({pair["subject"] for pair in own})
        counts = {
            "visit_pairs": (Estimate(len(own)), len(own)),
            "subjects": (Estimate(subjects), subjects),
            "missing_predictions": (Estimate(missing + left_out), len(own) + left_out),
        }
        for name, (estimate, n) in (_estimates(own, method) | counts).items():
            rows.setdefault(name, {"label": label, "metric": name}).update(group_cells(group, estimate, n))
    for name, count in unscored.items():
        if count:
            rows[name] = {"label": label, "metric": name} | group_cells(GROUPS[0], Estimate(count), count)
    return list(rows.values())


def _estimates(pairs: Sequence[Row], method: IntervalMethod) -> dict[str, tuple[Estimate, int]]:
    """Each with its n: lesions for a recall or a precision, and subjects for a mean."""
    subjects = subject_numbers(pair["subject"] for pair in pairs)

    def column(name: str) -> Any:
        return np.array([pair[name] for pair in pairs], np.float64)

    def subject_count(values: Any) -> int:
        return len(set(subjects[~np.isnan(values)].tolist()))

    estimates = {}
    for change in SCORED_CHANGES:
        found, missed, false = (column(f"{change}_{outcome}") for outcome in ("tp", "fn", "fp"))
        trials = {"recall": found + missed, "precision": found + false}
        for name, counts in trials.items():
            share = pooled_share(found, counts, subjects, method)
            estimates[f"{change}_lesion_{name}"] = share, int(np.nansum(counts))
        estimates[f"false_{change}_lesions"] = mean_estimate(false, Kind.COUNT, subjects, method), subject_count(false)
    agrees = column("any_new_agrees")
    estimates["any_new_lesion_agreement"] = share_estimate(agrees, subjects, method), subject_count(agrees)
    return estimates
