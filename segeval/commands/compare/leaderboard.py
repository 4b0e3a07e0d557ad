"""leaderboard.csv: one ranking over all labels and primary metrics. A task is one metric of one label in one group."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from segeval.commands.compare.measures import Plan
from segeval.commands.compare.samples import Sample, TestSet, with_penalties
from segeval.core.grid import Floats
from segeval.errors import UsageError
from segeval.stats.bootstrap import resample_counts
from segeval.stats.intervals import FEWEST_FOR_INTERVAL, subject_means, subject_numbers
from segeval.stats.paired import Rank, stable_ranks
from segeval.stats.ranking import Scheme, mid_places, scheme_scores
from segeval.table import Table

_COLUMNS = ("method", "rank", "mean_rank", *Rank._fields[1:], "missing_predictions", "empty_labels")
_TASK_COLUMNS = ("label", "metric", "group", "method", "n", "value", "rank", "weight")


class _Task(NamedTuple):
    sample: Sample
    units: list[str]  # the subjects, or else the cases
    merits: Floats  # by method and unit
    is_last: list[bool]  # by method: it gave nothing that could be ranked


def leaderboard_tables(
    scheme: Scheme, test_set: TestSet, plan: Plan, samples: Sequence[Sample], seed: int
) -> dict[str, Table]:
    names = [method.name for method in test_set.methods]
    ranked = (own for own in samples if own.measure in plan.primary and own.measure.sign and not own.is_average)
    tasks = [task for sample in ranked if (task := _task(sample, scheme, test_set)).units]
    if all(task.sample.measure.group == "lesion_free" for task in tasks):
        cause = "no primary metric is measured on lesioned images, so an empty submission would win"
        raise UsageError("--rank", cause, "Give lesioned references, and name a metric such as dice with --primary")
    units = {unit: place for place, unit in enumerate(sorted({unit for task in tasks for unit in task.units}))}
    # The first draw is the observed one. A resample takes a subject into all of its tasks, or into none.
    counts = np.ones((1, len(units)))
    if len(units) >= FEWEST_FOR_INTERVAL:
        counts = np.vstack((counts, resample_counts(len(units), seed)))
    scores = [scheme_scores(scheme, task.merits, counts[:, [units[unit] for unit in task.units]]) for task in tasks]
    places = _places(tasks, scores)
    means = np.average(places, axis=0, weights=[task.sample.measure.rank_weight for task in tasks])
    ranks = stable_ranks(-means[:, :1], -means[:, 1:] if len(counts) > 1 else None)
    rows: list[dict[str, Any]] = [
        {
            **{"method": method.name, "mean_rank": float(mean), **rank._asdict()},
            "missing_predictions": sum(
                len({row.record.case for row in run.cohort.rows if row.status == "missing"}) for run in method.runs
            ),
            "empty_labels": sum(method.name in empty for empty in test_set.empty_methods.values()),
        }
        for method, mean, rank in zip(test_set.methods, means[:, 0], ranks, strict=True)
    ]
    parts = zip(tasks, scores, places, strict=True)
    by_task = [row for task, score, own in parts for row in _task_rows(scheme, task, names, score[:, 0], own[:, 0])]
    return {
        "leaderboard": Table.from_rows(_COLUMNS, sorted(rows, key=lambda row: row["rank"])),
        "leaderboard_tasks": Table.from_rows(_TASK_COLUMNS, by_task),
    }


def _task(sample: Sample, scheme: Scheme, test_set: TestSet) -> _Task:
    names = [method.name for method in test_set.methods]
    if not sample.is_pooled:
        sample = _without_gaps(sample, test_set)
    elif scheme != "means":
        cause = f"{sample.measure.metric} is a value of the whole cohort, so no case can be ranked by it"
        raise UsageError(f"--rank {scheme}", cause, "Pass --rank means, or name other metrics with --primary")
    # A mean takes the worst value as it is, where there is one. Ranks and tests put it behind all measured values.
    has_means = scheme == "means" and all(map(sample.has_statistic, sample.values))
    by_method = {name: sample.measure.sign * own for name, own in sample.values.items()} if has_means else sample.merits
    lacking = np.full((1, len(sample.images)), np.nan)
    merits = np.array([by_method.get(name, lacking).mean(axis=0) for name in names])
    is_used = ~np.isnan(merits).all(axis=0)
    merits = merits[:, is_used]
    # A protocol may have labels of its own. Only a method that is empty in all labels is known to be empty in those.
    by_label = test_set.empty_methods
    empty = by_label.get(sample.label, frozenset.intersection(*by_label.values()) if by_label else frozenset())
    is_last = np.isnan(merits).any(axis=1) | [name in empty for name in names]
    merits[is_last] = np.fmin.reduce(merits)
    subject_of_case = sample.subject_of_case or {}
    units = [subject_of_case.get(case, case) for (case, _), used in zip(sample.images, is_used, strict=True) if used]
    by_unit = subject_means(merits, subject_numbers(units)) if units else merits
    return _Task(sample, sorted(set(units)), by_unit, is_last.tolist())


def _without_gaps(sample: Sample, test_set: TestSet) -> Sample:
    """An image without a prediction gets the worst result, whatever --missing said. So does one without a value."""
    scored = test_set.images.get(sample.label)
    rows = [images.rows for images in scored] if scored else [run.cohort.rows for run in test_set.runs]
    lost = [{row.record.case for row in own if row.status == "missing"} for own in rows]
    is_missing = test_set.by_method([[case in own for case, _ in sample.images] for own in lost])
    is_worst = {
        name: is_missing[name] | np.isnan(values) | (sample.penalties[name] > 0)
        for name, values in sample.values.items()
    }
    return with_penalties(sample, is_worst)


def _places(tasks: Sequence[_Task], scores: Sequence[Floats]) -> Floats:
    """By task, method and draw. Lesion-free images can lower a method's place, but never raise it."""
    places = np.array(
        [
            mid_places(np.where(np.array(task.is_last)[:, None], own.min() - 1 - abs(own.min()), own))
            for task, own in zip(tasks, scores, strict=True)
        ]
    )
    lesioned = [at for at, task in enumerate(tasks) if task.sample.measure.group != "lesion_free"]
    for at, task in enumerate(tasks):
        if task.sample.measure.group == "lesion_free":
            same_label = [other for other in lesioned if tasks[other].sample.label == task.sample.label]
            places[at] = np.maximum(places[at], places[same_label or lesioned].mean(axis=0))
    return places


def _task_rows(
    scheme: Scheme, task: _Task, names: Sequence[str], scores: Floats, places: Floats
) -> Iterator[dict[str, Any]]:
    sample, measure = task.sample, task.sample.measure
    values = {"cases": -scores, "means": measure.sign * scores, "wins": scores}[scheme]
    for at in places.argsort(kind="stable").tolist():
        has_value = not task.is_last[at] and (scheme != "means" or sample.has_statistic(names[at]))
        yield {
            **{"label": sample.label, "metric": measure.metric, "group": measure.group, "method": names[at]},
            **{"n": len(task.units), "value": float(values[at]) if has_value else None, "rank": float(places[at])},
            "weight": measure.rank_weight,
        }
