"""The one reducer: stored records become the cohort's rows, for `evaluate` and `summarize` alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from segeval.errors import CohortError, counted, listing
from segeval.masks.aligned import label_plan
from segeval.metrics.catalogue import chosen_metrics
from segeval.metrics.declare import Metric
from segeval.metrics.lesions import LESION_COLUMNS
from segeval.options.scoring import Settings
from segeval.run.record import CaseRecord, LabelScores
from segeval.stats.absent import Absences, absence_failure, find_absences, is_skipped, refused_roles
from segeval.stats.labels import check_tolerances, cohort_labels
from segeval.stats.scale import threshold_failure
from segeval.stats.table import Table


class Row(NamedTuple):
    """One label of one image. The scores of a failed case hold no values."""

    record: CaseRecord
    label: str
    scores: LabelScores
    slice: int | None = None  # with --slices, its index in the reference
    absent: tuple[str, ...] = ()  # the roles whose masks lack this label, or have no file
    is_refused: bool = False  # no option says what that means

    @property
    def status(self) -> str:
        return "error" if self.is_refused else "missing" if "pred" in self.absent else self.record.status

    @property
    def note(self) -> str:
        notes = [self.record.note] if self.record.note else []
        if "ref" in self.absent:
            notes.append("absent from the reference" if self.record.has_reference else "no reference")
        if "pred" in self.absent and self.record.status == "ok":
            notes.append("absent from the prediction")
        return "; ".join(notes)


@dataclass(frozen=True)
class Cohort:
    settings: Settings
    records: list[CaseRecord]  # in order of name, with the skipped ones
    labels: list[str]
    rows: list[Row]  # by case, slice and label
    skipped: list[Row]  # left out under --missing skip or --missing-ref skip
    notes: list[str]
    label_failure: CohortError | None
    key_of: dict[str, str] = field(default_factory=dict)  # equal for a label's spellings

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return chosen_metrics(self.settings)

    def rows_of_label(self, label: str) -> list[Row]:
        return self._rows_by_label[label]

    @cached_property
    def _rows_by_label(self) -> dict[str, list[Row]]:
        by_label: dict[str, list[Row]] = {label: [] for label in self.labels}
        for row in self.rows:
            by_label[row.label].append(row)
        return by_label

    def is_left_out(self, case: str, label: str | None = None) -> bool:
        """Without a label, or for a protocol's own, which joins structures: whether any of the case's was skipped."""
        skipped = self._skipped_labels.get(case, ())
        return label in skipped if label in self._rows_by_label else bool(skipped)

    def is_worst(self, case: str, label: str) -> bool:
        """Whether a lesion-free image has no prediction, and must not pass for a clean one."""
        return self.settings.missing == "worst" and (case, label) in self._unpredicted_lesion_free

    @cached_property
    def _skipped_labels(self) -> dict[str, set[str]]:
        by_case: dict[str, set[str]] = {}
        for row in self.skipped:
            by_case.setdefault(row.record.case, set()).add(row.label)
        return by_case

    @cached_property
    def _unpredicted_lesion_free(self) -> set[tuple[str, str]]:
        rows = (row for row in self.rows if row.status == "missing")
        return {(row.record.case, row.label) for row in rows if not row.scores.values["lesioned"]}

    def lacking(self, role: str) -> dict[str, list[str]]:
        """By case, the labels that its mask of this role lacks, although there is such a mask."""
        by_case: dict[str, dict[str, None]] = {}
        for row in (*self.rows, *self.skipped):
            has_mask = row.record.has_reference if role == "ref" else row.record.status == "ok"
            if role in row.absent and has_mask:
                by_case.setdefault(row.record.case, {})[row.label] = None
        return {case: list(by_case[case]) for case in sorted(by_case)}

    def image_columns(self, rows: Sequence[Row]) -> Table:
        """The columns that name the rows."""
        slices: Table = {"slice": [row.slice for row in rows]} if self.settings.slices else {}
        return {"case": [row.record.case for row in rows], **slices, "label": [row.label for row in rows]}

    @property
    def case_failure(self) -> CohortError | None:
        failed = [record.case for record in self.records if record.status == "error"]
        if not failed:
            return None
        cause = f"could not be scored, so there is no summary: {listing(failed)}"
        remedy = "Mend the causes, which the note column of cases.csv repeats, and run again: the others are kept"
        return CohortError(f"{len(failed):,} of {counted(len(self.records), 'case')}", cause, remedy)

    @cached_property
    def cases(self) -> Table:
        rows, metrics = self.rows, [metric.name for metric in self.metrics]
        names = ["lesioned", "clean", "pred_outside_ml", *metrics]
        cells = list(chain.from_iterable(picked((row.scores.values for row in rows), names)))
        values = {name: cells[place :: len(names)] for place, name in enumerate(names)}
        return {
            **self.image_columns(rows),
            "status": [row.status for row in rows],
            "lesioned": values["lesioned"],
            "clean": values["clean"],
            "alignment": [row.record.alignment for row in rows],
            "pred_outside_ml": values["pred_outside_ml"],
            "note": [row.note or None for row in rows],
            **{name: values[name] for name in metrics},
        }

    @cached_property
    def lesions(self) -> Table:
        """Beyond the standard columns, it has any that the records hold."""
        rows = [row for row in self.rows if row.scores.lesions]
        names = dict.fromkeys(chain(LESION_COLUMNS, *(row.scores.lesions for row in rows)))
        table: Table = {name: [] for name in names}
        for row in rows:
            lesions = row.scores.lesions
            for name, cells in table.items():
                cells += lesions.get(name) or [None] * len(lesions["lesion"])
        return self.image_columns([row for row in rows for _ in row.scores.lesions["lesion"]]) | table


def picked(stored: Iterable[Mapping[str, Any]], names: Sequence[str]) -> Iterator[Iterable[Any]]:
    """Each one's values of two or more names, None for any that it lacks."""
    pick = itemgetter(*names)
    for values in stored:
        try:
            yield pick(values)
        except KeyError:
            yield map(values.get, names)


def reduce_records(records: Iterable[CaseRecord], settings: Settings) -> Cohort:
    ordered = sorted(records, key=lambda record: record.case)
    plan = label_plan(settings)
    labels = cohort_labels(ordered, plan, settings.ref_only_labels)
    check_tolerances(labels, settings.label_tolerances_mm, plan, len(ordered))
    scans: list[Row] = []
    rows: list[Row] = []
    skipped: list[Row] = []
    rules = {"ref": settings.missing_ref, "pred": settings.missing}
    absences = find_absences(ordered, labels, plan, settings.ref_only_labels)
    for record in ordered:
        scores = zip(labels.names, labels.scores(record), strict=True)
        images = [Row(record, label, found or LabelScores({})) for label, found in scores]
        if absences or record.status == "missing" or not record.has_reference:
            images = [_with_absences(row, absences, rules) for row in images]
        scans += images
        if settings.slices:
            images = sorted((part for row in images for part in _slices(row)), key=lambda row: row.slice or 0)
        for row in images:
            if not row.absent or row.is_refused:
                rows.append(row)
            elif is_skipped(row.absent, rules):
                skipped.append(row)
            else:
                rows.append(_as_worst(row) if "pred" in row.absent and settings.missing == "worst" else row)
    notes = [*labels.notes, *_case_notes(ordered, scans, settings)]
    failure = (
        threshold_failure((row.scores.details for row in rows), settings.threshold)
        or labels.failure
        or absence_failure(absences, rules, ordered, plan)
    )
    return Cohort(settings, ordered, labels.names, rows, skipped, notes, failure, labels.key_of)


def _with_absences(row: Row, absences: Absences, rules: Mapping[str, str]) -> Row:
    record = row.record
    roles = absences.get((record.case, row.label), ())
    if refused_roles(roles, rules):  # its values would be those of an empty structure
        return row._replace(scores=LabelScores({}), absent=roles, is_refused=True)
    if not record.has_reference:
        roles = ("ref", *roles)
    if record.status == "missing":
        roles = (*roles, "pred")
    if "ref" in roles and rules["ref"] == "skip":
        roles = ("ref",)  # nothing need be predicted for what is not annotated
    return row._replace(absent=roles)


def _slices(scan: Row) -> Iterator[Row]:
    if scan.status == "error":
        yield scan
    for stored in scan.scores.details.get("slices", ()):
        scores = LabelScores(stored["values"], stored["lesions"], stored["details"])
        yield from (scan._replace(scores=scores, slice=index) for index in stored["at"])


def _as_worst(row: Row) -> Row:
    """A lesion-free image must not pass for a clean one, and there is no worst count of false positives."""
    if row.scores.values["lesioned"]:
        return row
    values, details = (
        {name: value for name, value in stored.items() if name.startswith("ref_")}
        for stored in (row.scores.values, row.scores.details)
    )
    return row._replace(scores=LabelScores(values | {"lesioned": 0, "clean": 0}, details=details))


def _case_notes(records: list[CaseRecord], rows: list[Row], settings: Settings) -> list[str]:
    treated = {"skip": "left out", "worst": "scored as the worst result"}.get(settings.missing, "scored as empty")
    outside = "counted as false positives" if settings.outside == "count" else "left out"
    cases_by_remark = {
        f"no usable prediction, {treated}": [it.case for it in records if it.status == "missing"],
        "resampled onto the reference grid": [it.case for it in records if it.alignment == "resampled"],
        f"predicted voxels beyond the reference's field of view, {outside}": _having(rows, "pred_outside_ml"),
        "resampling erased a predicted lesion": _having(rows, "pred_lesions_lost"),
    }
    taken = "left out" if settings.missing_ref == "skip" else "taken as empty"
    cases_by_remark[f"no reference, {taken}"] = [it.case for it in records if not it.has_reference]
    absent = [row for row in rows if row.absent and not row.is_refused]
    cases_by_remark[f"absent from the reference, {taken}"] = [
        f"{row.label} in {row.record.case}" for row in absent if "ref" in row.absent and row.record.has_reference
    ]
    cases_by_remark[f"absent from the prediction, {treated}"] = [
        f"{row.label} in {row.record.case}" for row in absent if "pred" in row.absent and row.record.status == "ok"
    ]
    for record in records:
        if record.status == "ok" and record.note:
            cases_by_remark.setdefault(record.note, []).append(record.case)
    return [f"{remark}: {listing(cases, 5)}" for remark, cases in cases_by_remark.items() if cases]


def _having(rows: list[Row], column: str) -> list[str]:
    return list(dict.fromkeys(row.record.case for row in rows if row.scores.values.get(column)))
