"""All of a cohort's statistics."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from segeval.errors import format_list
from segeval.metrics.registry import headline_metrics
from segeval.notes import Note
from segeval.options.settings import StatisticsOptions
from segeval.stats import change, findings, regions, summary, thresholds
from segeval.stats.cohort import Cohort, Row
from segeval.stats.estimates import mean_estimates
from segeval.stats.groups import GAP_COLUMNS, MOST_GROUPS_FOR_GAPS, gap_rows, split_groups
from segeval.stats.images import Images, label_images
from segeval.stats.intervals import FEWEST_FOR_INTERVAL, subject_means, subject_numbers
from segeval.stats.withheld import has_withheld, with_worst_results
from segeval.table import Table

_COLUMNS = {
    "summary": summary.COLUMNS,
    "strata": summary.STRATA_COLUMNS,
    "cohort": findings.COLUMNS,
    "groups": ("group_by", "group", *summary.COLUMNS),
    "gaps": GAP_COLUMNS,
    "change": change.COLUMNS,
    "regions": regions.COLUMNS,
    "label_average": ("metric", "value", "ci_low", "ci_high", "n"),
    **thresholds.COLUMNS,
}
_Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Grouping:
    """What --metadata says about the cases."""

    subjects: Mapping[str, str] | None = None  # by case
    groups: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # from `case_groups`
    visits: Mapping[str, list[change.Visit]] | None = None  # by subject, from `visits_by_subject`


def cohort_tables(
    cohort: Cohort, options: StatisticsOptions, grouping: Grouping
) -> tuple[dict[str, Table], list[Note]]:
    """Tables by file name without .csv, among them "summary", and notes on why cells are empty."""
    rows: dict[str, _Rows] = defaultdict(list)
    places: dict[str, list[str]] = defaultdict(list)  # for each cause of empty cells, its labels and groups
    notes = []
    labels = [
        label_images(cohort, label, grouping.subjects, options.subjects.seed, options.subjects.interval)
        for label in cohort.labels
    ]
    skipped: dict[str, list[Row]] = defaultdict(list)
    for row in cohort.skipped:
        skipped[row.label].append(row)
    for images in labels:
        described = summary.summary_rows(images, cohort.metrics, skipped[images.label])
        rows["summary"] += described
        for name, more in _further_rows(images, cohort, options, grouping).items():
            rows[name] += more
        for remark in (*_sample_remarks(images, described, cohort), *_label_remarks(images, cohort, grouping)):
            places[remark].append(f"label {images.label}")
    for column, group_of_case in grouping.groups.items():
        # Cases with a blank cell are a group too, so that none is lost.
        if blank := tuple(case for case, group in group_of_case.items() if not group):
            notes.append(Note("blank_group", "no {column}, so grouped under an empty name", blank, {"column": column}))
        group_rows: _Rows = []
        for group, images in split_groups(group_of_case, labels):
            left_out = [row for row in skipped[images.label] if group_of_case[row.record.case] == group]
            names = {"group_by": column, "group": group or None}
            described = summary.summary_rows(images, cohort.metrics, left_out)
            group_rows += [names | row for row in described]
            for remark in _sample_remarks(images, described, cohort):
                places[remark].append(f"{column} {group!r}" + (f" of label {images.label}" if len(labels) > 1 else ""))
        rows["groups"] += group_rows
        if len(set(group_of_case.values()) - {""}) > MOST_GROUPS_FOR_GAPS:
            places[f"no gaps between over {MOST_GROUPS_FOR_GAPS} groups"].append(column)
        else:
            rows["gaps"] += gap_rows(group_rows, cohort.metrics)
    if options.average_labels:
        rows["label_average"] = _label_average(labels, cohort, grouping.subjects)
    if places:
        causes = "; ".join(f"{cause} ({format_list(concerned, 3)})" for cause, concerned in places.items())
        notes.append(Note("empty_cells", "some cells are empty: {causes}", data={"causes": causes}))
    return {name: Table.from_rows(_COLUMNS[name], cells) for name, cells in rows.items()}, notes


def _further_rows(images: Images, cohort: Cohort, options: StatisticsOptions, grouping: Grouping) -> dict[str, _Rows]:
    rows = {"strata": summary.strata_rows(images, options.size_bins)}
    found = [*findings.detection_findings(images, options.prevalence), *findings.volume_findings(images)]
    found += findings.overlap_findings(images)
    if cohort.settings.has_maps:
        rows |= thresholds.curve_rows(images)
        found += thresholds.curve_findings(images)
    if regions.has_regions(cohort):
        rows["regions"] = regions.region_rows(images)
    if grouping.visits is not None:
        rows["change"] = change.change_rows(images, grouping.visits)
        found += change.change_findings(rows["change"], images.method)
    rows["cohort"] = [
        {"label": images.label, "statistic": name, **estimate._asdict(), "n": n} for name, estimate, n in found
    ]
    return rows


def _label_average(labels: list[Images], cohort: Cohort, subject_of_case: Mapping[str, str] | None) -> _Rows:
    """Each image's mean over the labels that its reference has, then the mean of those."""
    parts = [with_worst_results(images.lesioned, cohort.metrics) for images in labels]
    keys = [(row.record.case, row.slice or 0) for part in parts for row in part.rows]
    places = {key: place for place, key in enumerate(sorted(set(keys)))}
    metrics = [metric for metric in cohort.metrics if metric.unit in ("", "mm")]
    names = [metric.name for metric in metrics]
    samples = np.concatenate([part.samples(names) for part in parts], axis=1)
    averages = subject_means(samples, np.array([places[key] for key in keys], np.intp))
    subjects = subject_numbers(case if subject_of_case is None else subject_of_case[case] for case, _ in places)
    counted = averages if subject_of_case is None else subject_means(averages, subjects)
    estimates = mean_estimates(averages, [metric.kind for metric in metrics], subjects, labels[0].method)
    return [
        {"metric": name, **estimate._asdict(), "n": int(defined.sum())}
        for name, estimate, defined in zip(names, estimates, ~np.isnan(counted), strict=True)
    ]


def _label_remarks(images: Images, cohort: Cohort, grouping: Grouping) -> Iterator[str]:
    if np.isnan(images.lesioned["ref_ml"]).any():
        yield "2D images without --spacing have no distance or volume"
    if has_withheld(images):
        yield "a missing prediction has no worst count or volume of errors, so its group has no mean of those"
    soft = [metric.name for metric in cohort.metrics if metric.family == "soft"]
    has_other_values = cohort.settings.has_maps and not thresholds.holds_probabilities(images)
    if has_other_values or np.isnan(images.lesioned.samples(soft)).any():
        yield "values outside 0 to 1 give no soft metric, calibration or Dice by threshold"
    if grouping.visits is not None and all(len(visits) < 2 for visits in grouping.visits.values()):
        yield "no subject has two visits"


def _sample_remarks(images: Images, rows: _Rows, cohort: Cohort) -> Iterator[str]:
    lesioned = images.lesioned
    for name, group in zip(summary.GROUPS, (lesioned, images.lesion_free), strict=True):
        # Organs have no lesion-free group, and their table says by itself if a sample is small.
        if group.independent_units < FEWEST_FOR_INTERVAL and not cohort.settings.organs:
            noun = f"{name.replace('_', '-')} {'images' if group.subjects is None else 'subjects'}"
            yield f"no interval for fewer than {FEWEST_FOR_INTERVAL} {noun}" if group else f"no {noun}"
    if lesioned.independent_units >= FEWEST_FOR_INTERVAL:
        constant = [row["metric"] for row in rows if row["lesioned_sd"] == 0 and row["lesioned_ci_low"] is None]
        if constant := [name for name in constant if name in headline_metrics()]:
            yield f"no interval for a constant {format_list(constant)}"
