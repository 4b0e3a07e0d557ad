"""All of a cohort's statistics."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from segeval.dataset.metadata import Metadata, natural_order
from segeval.errors import format_list
from segeval.options.settings import Settings, StatisticsOptions
from segeval.stats import change, findings, summary, thresholds
from segeval.stats.cohort import Cohort, Row
from segeval.stats.images import Images, label_images, too_few
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP, by_size, mean_estimate, subject_means, subject_numbers, varies
from segeval.table import Table

_COLUMNS = {
    "summary": summary.COLUMNS,
    "strata": summary.STRATA_COLUMNS,
    "cohort": findings.COLUMNS,
    "groups": ("group_by", "group", *summary.COLUMNS),
    "change": change.COLUMNS,
    "label_average": ("metric", "value", "ci_low", "ci_high", "n"),
    **thresholds.COLUMNS,
}
_Rows = list[dict[str, Any]]


class Analysis:
    """Made before any case is scored, so that bad options or metadata are refused before any work."""

    def __init__(self, cases: Sequence[str], settings: Settings, options: StatisticsOptions) -> None:
        self._options, self._has_maps = options, settings.threshold is not None
        metadata = Metadata(cases, options, [*options.group_by, *filter(None, [options.visit])])
        self._subjects = metadata.subjects
        self._groups = {column: metadata.column(column) for column in options.group_by}
        self._visits = change.visits_by_subject(metadata, options.visit, options.visit_order) if options.visit else None
        self._notes = metadata.notes

    def tables(self, cohort: Cohort) -> tuple[dict[str, Table], list[str]]:
        """Tables by file name without .csv, among them "summary", and notes for the user."""
        rows: dict[str, _Rows] = defaultdict(list)
        remarks: dict[str, list[str]] = defaultdict(list)  # what each concerns
        labels = [label_images(cohort, label, self._subjects, self._options.seed) for label in cohort.labels]
        skipped: dict[str, list[Row]] = defaultdict(list)
        for row in cohort.skipped:
            skipped[row.label].append(row)
        for images in labels:
            rows["summary"] += summary.summary_rows(images, cohort.metrics, skipped[images.label])
            for name, more in self._further_rows(images).items():
                rows[name] += more
            for remark in _remarks(images) + self._label_remarks(images, cohort):
                remarks[remark].append(f"label {images.label}")
        for column, group_of_case in self._groups.items():
            rows["groups"] += _group_rows(column, group_of_case, labels, cohort, skipped, remarks)
        if self._options.average_labels:
            rows["label_average"] = self._label_average(labels, cohort)
        notes = [f"{remark}: {format_list(concerned, 5)}" for remark, concerned in remarks.items()]
        return {name: Table.from_rows(_COLUMNS[name], cells) for name, cells in rows.items()}, self._notes + notes

    def _further_rows(self, images: Images) -> dict[str, _Rows]:
        rows = {"strata": summary.strata_rows(images, self._options.size_bins)}
        found = [*findings.detection_findings(images, self._options.prevalence), *findings.volume_findings(images)]
        if self._has_maps:
            rows |= thresholds.curve_rows(images)
            found += thresholds.curve_findings(images)
        if self._visits is not None:
            rows["change"] = change.change_rows(images, self._visits)
            found += change.change_findings(rows["change"], images.seed)
        cells = ((images.label, it.statistic, *it.estimate, it.n) for it in found)
        return rows | {"cohort": [dict(zip(findings.COLUMNS, it, strict=True)) for it in cells]}

    def _label_remarks(self, images: Images, cohort: Cohort) -> list[str]:
        soft = [metric.name for metric in cohort.metrics if metric.family == "soft"]
        is_beyond = self._has_maps and not thresholds.holds_probabilities(images)
        is_beyond |= bool(np.isnan(images.lesioned.samples(soft)).any())
        remarks = {
            "without --spacing, pictures have no distance, volume or size stratum": (
                np.isnan(images.lesioned["ref_ml"]).any()
            ),
            "values beyond 0 to 1 give no soft metric, calibration or Dice by threshold": is_beyond,
            "no subject has two visits, so there is no change": (
                self._visits is not None and all(len(visits) < 2 for visits in self._visits.values())
            ),
        }
        return [remark for remark, holds in remarks.items() if holds]

    def _label_average(self, labels: list[Images], cohort: Cohort) -> _Rows:
        """Each image's mean over the labels that its reference has, then the mean of those."""
        parts = [images.lesioned for images in labels]
        keys = [(row.record.case, row.slice or 0) for part in parts for row in part.rows]
        places = {key: place for place, key in enumerate(sorted(set(keys)))}
        names = [metric.name for metric in cohort.metrics if metric.unit in ("", "mm")]
        samples = np.concatenate([part.samples(names) for part in parts], axis=1)
        averages = subject_means(samples, np.array([places[key] for key in keys], np.intp))
        subjects = subject_numbers(case if self._subjects is None else self._subjects[case] for case, _ in places)
        counted = averages if self._subjects is None else subject_means(averages, subjects)
        return [
            {"metric": name, **mean_estimate(values, subjects, self._options.seed)._asdict(), "n": int(defined.sum())}
            for name, values, defined in zip(names, averages, ~np.isnan(counted), strict=True)
        ]


def _group_rows(
    column: str,
    group_of_case: dict[str, str],
    labels: list[Images],
    cohort: Cohort,
    skipped: dict[str, list[Row]],
    remarks: dict[str, list[str]],
) -> _Rows:
    """The summary of each group. Cases with a blank cell are a group too, so that none is lost."""
    groups = sorted(set(group_of_case.values()), key=lambda group: (not group, natural_order(group), group))
    if blank := [case for case, group in group_of_case.items() if not group]:
        remarks[f"no {column}, so grouped under an empty name"] = blank
    places = {group: place for place, group in enumerate(groups)}
    members = [np.array([places[group_of_case[row.record.case]] for row in it.rows], np.intp) for it in labels]
    rows = []
    for group, place in places.items():
        for images, numbers in zip(labels, members, strict=True):
            part = images.where(numbers == place)
            left_out = [row for row in skipped[images.label] if group_of_case[row.record.case] == group]
            names = {"group_by": column, "group": group or None}
            rows += [names | row for row in summary.summary_rows(part, cohort.metrics, left_out)]
            for remark in _remarks(part):
                remarks[remark].append(f"{column} {group!r}" + (f" of label {part.label}" if len(labels) > 1 else ""))
    return rows


def _remarks(images: Images) -> list[str]:
    """Why cells are empty."""
    lesioned = images.lesioned
    groups = zip(summary.GROUPS, (lesioned, images.lesion_free), strict=True)
    remarks = [too_few(group, name) for name, group in groups if group.independent_units < FEWEST_FOR_BOOTSTRAP]
    names = [name for name in summary.HEADLINE if name in images.places]
    constant = [
        names[row]
        for rows, values in by_size(subject_means(lesioned.samples(names), lesioned.subjects))
        if values.shape[1] >= FEWEST_FOR_BOOTSTRAP
        for row in rows[~varies(values)]
    ]
    if "dice" in constant:
        remarks.append("Dice is the same throughout, and a constant score has no interval")
    elif constant:
        remarks.append(f"a constant score has no interval ({format_list(constant)})")
    return remarks
