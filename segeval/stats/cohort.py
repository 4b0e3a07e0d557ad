"""A cohort: its records as one row for each image and label, after the rules for what is missing.

Absent is not empty. A label map cannot leave a value out, so a value without voxels is empty. A mask that names its
structures can. Then nobody knows whether the structure is empty, was not drawn, or has another name. Only the cohort
shows which labels there are, so that rule is applied to records.
"""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from segeval.errors import CohortError, format_list, pluralize
from segeval.labels.names import name_keys
from segeval.labels.resolver import CaseStructures, CohortLabels, resolve_labels
from segeval.labels.spec import LabelSpec
from segeval.metrics.lesion_summary import LESION_COLUMNS
from segeval.metrics.protocols import ref_only_labels
from segeval.metrics.registry import Metric, chosen_metrics
from segeval.notes import Note
from segeval.options.settings import Settings
from segeval.results.records import CaseRecord, LabelDetails, LabelScores
from segeval.stats.invalid import with_invalid_as_missing
from segeval.table import Table

_MOST_LABELS_SHOWN = 5
_ABSENT_FROM_REFERENCE = (
    "If a reference was not annotated for it, pass --missing-ref skip. "
    "If the patient does not have it, pass --missing-ref empty"
)
_ABSENT_FROM_PREDICTION = "If the method did not predict it, pass --missing empty, worst or skip"

Absences = dict[tuple[str, str], tuple[str, ...]]  # by case and label: the roles whose masks lack it


def find_absences(
    records: Sequence[CaseRecord], labels: CohortLabels, spec: LabelSpec, ref_only: Collection[str] = ()
) -> Absences:
    """A label that unites structures is also absent where a mask has only some of the parts that another has.

    `ref_only` are labels that only mark something in some references.
    """
    parts: dict[tuple[str, str], dict[str, set[str]]] = {}  # by case and role, then by the label's key
    part_key = name_keys(
        names for record in records for held in record.named_structures.values() for names in held.values()
    )
    for record in records:
        for role, held in record.named_structures.items():
            own = parts[record.case, role] = {}
            for label, names in held.items():
                own.setdefault(labels.key_of.get(label, label), set()).update(part_key[name] for name in names)
    if not parts:
        return {}
    has_sides = {label.name for label in spec.named if label.ref != label.pred}
    in_use = {labels.key_of[name] for record in records for name in record.labels}
    absences: Absences = {}
    for label in labels.names:
        key = labels.key_of[label]
        if key not in in_use or label in ref_only:  # a cohort without any structure has a stand-in label
            continue
        unions: dict[str | None, set[frozenset[str]]] = defaultdict(set)
        for (_, role), own in parts.items():
            if spec.named and len(own.get(key, ())) > 1:
                unions[role if label in has_sides else None].add(frozenset(own[key]))
        for (case, role), own in parts.items():
            if key not in own or any(own[key] < union for union in unions[role if label in has_sides else None]):
                absences[case, label] = (*absences.get((case, label), ()), role)
    return absences


def is_skipped(roles: Collection[str], rules: Mapping[str, str]) -> bool:
    """`roles` lack a label, and `rules` has the user's choice for each role."""
    return any(rules[role] == "skip" for role in roles)


def refused_roles(roles: Collection[str], rules: Mapping[str, str]) -> list[str]:
    """Those of `roles` that need a choice. A label that is skipped anyway needs none."""
    return [] if is_skipped(roles, rules) else [role for role in roles if rules[role] == "refuse"]


def absence_failure(
    absences: Absences,
    rules: Mapping[str, str],
    records: Sequence[CaseRecord],
    spec: LabelSpec,
    predictions: Collection[str] = ("pred",),
) -> CohortError | None:
    """One error for all that `rules`, the choice for each role, leave unsettled. `predictions` are roles."""
    refused: dict[str, dict[str, list[str]]] = {role: defaultdict(list) for role in rules}
    for (case, label), roles in absences.items():
        for role in refused_roles(roles, rules):
            refused[role][label].append(case)
    causes, remedies = [], []
    for role, cases_by_label in refused.items():
        if cases_by_label:
            lacks = [
                f"{label} ({format_list(cases, 3)}{_other_names(records, role, cases)})"
                for label, cases in cases_by_label.items()
            ]
            count = len(set().union(*cases_by_label.values()))
            verb = "lacks" if count == 1 else "lack"
            noun = {"ref": "reference", "pred": "prediction"}.get(role, f"{role} mask" if len(rules) > 1 else "mask")
            causes.append(f"{pluralize(count, noun)} {verb} {format_list(lacks, _MOST_LABELS_SHOWN)}")
            remedies.append(_ABSENT_FROM_PREDICTION if role in predictions else _ABSENT_FROM_REFERENCE)
    if not causes:
        return None
    role, label, case = next((role, label, cases[0]) for role in refused for label, cases in refused[role].items())
    structures = next(record.structures(role) for record in records if record.case == case)
    example = shlex.quote(f"{spec.lacking_name(label, structures, is_prediction=role in predictions)}=OTHER_NAME")
    first = [f"If a structure has another name there, pass --alias {example}"]
    if not spec.is_explicit:
        first.append("To score only some structures, name them with --label")
    return CohortError("structures", "; ".join(causes), ". ".join([*first, *dict.fromkeys(remedies)]))


def _other_names(records: Sequence[CaseRecord], role: str, cases: Collection[str]) -> str:
    """What these masks hold and the other cases' do not: perhaps the same structure under another name."""
    lacking = set(cases)
    usual = {name for record in records if record.case not in lacking for name in record.structures(role)}
    own = {name: None for record in records if record.case in lacking for name in record.structures(role)}
    others = [name for name in own if name not in usual]
    return f"; found there: {format_list(others, 5)}" if others else ""


def threshold_failure(details: Iterable[LabelDetails], threshold: float | None, is_part: bool) -> CohortError | None:
    """A threshold for another range of values. One prediction may find nothing, so only the cohort can show it."""
    maps = [image for image in details if image.has_shades is not None]
    highest = max((image.highest or 0 for image in maps), default=0)
    is_percent = 95 <= highest <= 100
    if not is_part and threshold and threshold >= max(highest, 16) and (1 < highest < 16 or is_percent):
        cause = f"no prediction has a value above {highest:g}, so the threshold of {threshold:g} is for another range"
        remedy = "Pass --threshold 50 for values from 0 to 100" if is_percent else "Pass --threshold 0.5 to join labels"
        return CohortError("--threshold", cause, remedy)
    # Bytes that reach only 1 are a map that finds nothing if other predictions have shades, and else a mask.
    if any(image.has_shades for image in maps) or not any(image.highest == 1 for image in maps):
        return None
    cause = f"some predictions are masks whose values range from 0 to 1, so none can be above {threshold:g}"
    return CohortError("--threshold", cause, "Pass --threshold 0.5, which also fits masks of 0 and 255")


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

    def is_absent_from_mask(self, role: str) -> bool:
        """Whether there is a mask of this role, and it lacks the label."""
        return role in self.absent and (self.record.has_reference if role == "ref" else self.record.status == "ok")

    @property
    def note(self) -> str:
        notes = [self.record.note] if self.record.note else []
        if "ref" in self.absent:
            notes.append("absent from the reference" if self.record.has_reference else "no reference")
        if self.is_absent_from_mask("pred"):
            notes.append("absent from the prediction")
        return "; ".join(notes)


@dataclass(frozen=True)
class Cohort:
    settings: Settings
    records: list[CaseRecord]  # in order of name, with the skipped ones
    labels: list[str]
    rows: list[Row]  # by case, slice and label
    skipped: list[Row]  # left out under --missing skip or --missing-ref skip
    notes: list[Note]
    label_failure: CohortError | None
    key_of: dict[str, str] = field(default_factory=dict)  # equal for a label's spellings
    one_sided: dict[str, str] = field(default_factory=dict)  # what --organs left out, each with the role that draws it

    @property
    def metrics(self) -> tuple[Metric, ...]:
        return chosen_metrics(self.settings.metrics)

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
            if row.is_absent_from_mask(role):
                by_case.setdefault(row.record.case, {})[row.label] = None
        return {case: list(by_case[case]) for case in sorted(by_case)}

    def image_columns(self, rows: Sequence[Row]) -> Table:
        """The columns that name the rows."""
        slices = Table({"slice": [row.slice for row in rows]} if self.settings.slices else {})
        return Table({"case": [row.record.case for row in rows], **slices, "label": [row.label for row in rows]})

    @property
    def case_failure(self) -> CohortError | None:
        failed = [record.case for record in self.records if record.status == "error"]
        if not failed:
            return None
        cause = f"could not be scored, so there is no summary: {format_list(failed)}"
        remedy = (
            "Fix these errors and run again. Finished cases are reused. The note column of cases.csv lists the errors"
        )
        return CohortError(f"{len(failed):,} of {pluralize(len(self.records), 'case')}", cause, remedy)

    @cached_property
    def cases(self) -> Table:
        rows, metrics = self.rows, [metric.name for metric in self.metrics]
        names = ["lesioned", "clean", "pred_outside_ml", *metrics]
        cells = list(chain.from_iterable(picked((row.scores.values for row in rows), names)))
        values = {name: cells[place :: len(names)] for place, name in enumerate(names)}
        return Table(
            {
                **self.image_columns(rows),
                "status": [row.status for row in rows],
                "lesioned": values["lesioned"],
                "clean": values["clean"],
                "alignment": [row.record.alignment for row in rows],
                "pred_outside_ml": values["pred_outside_ml"],
                "note": [row.note or None for row in rows],
                **{name: values[name] for name in metrics},
            }
        )

    @cached_property
    def lesions(self) -> Table:
        """Beyond the standard columns, it has any that the records hold."""
        rows = [row for row in self.rows if row.scores.lesions]
        names = dict.fromkeys(chain(LESION_COLUMNS, *(row.scores.lesions for row in rows)))
        table = Table({name: [] for name in names})
        for row in rows:
            lesions = row.scores.lesions
            for name, cells in table.items():
                cells += lesions.get(name) or [None] * len(lesions["lesion"])
        return Table(self.image_columns([row for row in rows for _ in row.scores.lesions["lesion"]]) | table)


def picked(stored: Iterable[Mapping[str, Any]], names: Sequence[str]) -> Iterator[Iterable[Any]]:
    """Each one's values of two or more names, None for any that it lacks."""
    pick = itemgetter(*names)
    for values in stored:
        try:
            yield pick(values)
        except KeyError:
            yield map(values.get, names)


def reduce_records(
    records: Iterable[CaseRecord], settings: Settings, is_part: bool = False, stored_labels: Sequence[str] = ()
) -> Cohort:
    """`is_part` says that the records are only some of a cohort's, as under --case.

    A result's `stored_labels` stay apart, as they are in its tables, even if their names now mean the same.
    """
    ordered = sorted(records, key=lambda record: record.case)
    if settings.prediction.invalid == "worst":
        strict = replace(settings, prediction=replace(settings.prediction, invalid="refuse"))
        ordered = with_invalid_as_missing(
            ordered, settings.labels, lambda some: reduce_records(some, strict, is_part).label_failure
        )
    spec, ref_only = settings.labels, ref_only_labels(settings)
    # An Accumulator's masks have no files.
    is_training = any(not mask.path for record in ordered for mask in record.inputs.values())
    structures = list(map(_structures, ordered))
    labels = resolve_labels(
        spec,
        structures,
        ref_only=ref_only,
        is_part=is_part,
        is_training=is_training,
        shared_only=settings.organs,
        apart=stored_labels,
    )
    scans: list[Row] = []
    rows: list[Row] = []
    skipped: list[Row] = []
    rules = {"ref": settings.missing_ref, "pred": settings.missing}
    absences = find_absences(ordered, labels, spec, ref_only)
    if settings.organs:
        absences |= _not_contoured(ordered, labels)
    for record in ordered:
        scores = zip(labels.names, _label_scores(record, labels), strict=True)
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
    notes = [*labels.notes, *_alias_notes(ordered, spec), *_case_notes(ordered, scans, settings)]
    failure = (
        threshold_failure((row.scores.details for row in rows), settings.reading.threshold, is_part or is_training)
        or labels.failure
        or absence_failure(absences, rules, ordered, spec)
    )
    return Cohort(settings, ordered, labels.names, rows, skipped, notes, failure, labels.key_of, labels.one_sided)


def _structures(record: CaseRecord) -> CaseStructures:
    by_role = {"ref": record.ref_structures, "pred": record.pred_structures}
    return CaseStructures(record.case, by_role, record.backdrops, record.ignored, record.status == "ok")


def _label_scores(record: CaseRecord, labels: CohortLabels) -> list[LabelScores | None]:
    """For each of the cohort's labels. Of several spellings, one that holds a voxel wins."""
    by_key: dict[str, LabelScores] = {}
    for name, scores in record.labels.items():
        if labels.key_of[name] not in by_key or scores.values["clean"] != 1:
            by_key[labels.key_of[name]] = scores
    if labels.joined is not None and record.joined is not None:
        by_key[labels.key_of[labels.joined]] = record.joined
    return [by_key.get(labels.key_of[name], record.absent) for name in labels.names]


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


def _not_contoured(records: Sequence[CaseRecord], labels: CohortLabels) -> Absences:
    """Planning systems export the empty structures of a template. The patient has the organ, but nobody drew it."""
    return {
        (record.case, label): ("ref",)
        for record in records
        for label, scores in zip(labels.names, _label_scores(record, labels), strict=True)
        if scores is not None and not scores.values["lesioned"]
    }


def _alias_notes(records: Sequence[CaseRecord], spec: LabelSpec) -> list[Note]:
    if not records or any(record.used_aliases is None for record in records):
        return []
    unused = spec.unused_aliases({alias for record in records for alias in record.used_aliases or ()})
    data = {"aliases": format_list(unused)}
    return [Note("unused_alias", "--alias: no structure matches {aliases}", data=data)] if unused else []


def _slices(scan: Row) -> Iterator[Row]:
    if scan.status == "error":
        yield scan
    for indices, scores in scan.scores.details.slices or ():
        yield from (scan._replace(scores=scores, slice=index) for index in indices)


def _as_worst(row: Row) -> Row:
    """A lesion-free image must not pass for a clean one, and there is no worst count of false positives."""
    if row.scores.values["lesioned"]:
        return row
    values = {name: value for name, value in row.scores.values.items() if name.startswith("ref_")}
    details = LabelDetails(ref_ml=row.scores.details.ref_ml, ref_voxels=row.scores.details.ref_voxels)
    return row._replace(scores=LabelScores(values | {"lesioned": 0, "clean": 0}, details=details))


def _case_notes(records: list[CaseRecord], rows: list[Row], settings: Settings) -> list[Note]:
    treated = {"skip": "left out", "worst": "scored as the worst result"}.get(settings.missing, "scored as empty")
    outside = "counted as false positives" if settings.geometry.outside == "count" else "left out"
    taken = "left out" if settings.missing_ref == "skip" else "taken as empty"
    missing = tuple(record.case for record in records if record.status == "missing")
    resampled = tuple(record.case for record in records if record.alignment == "resampled")
    without_reference = tuple(record.case for record in records if not record.has_reference)
    beyond = _having(rows, "pred_outside_ml")
    part = "island" if settings.organs else "lesion"
    notes = [
        Note("missing_prediction", f"no usable prediction, {treated}", missing),
        Note("resampled", "resampled onto the reference grid", resampled),
        Note("outside_field_of_view", f"predicted voxels beyond the reference's field of view, {outside}", beyond),
        Note("lesion_erased", f"resampling erased a predicted {part}", _having(rows, "pred_lesions_lost")),
        Note("missing_reference", f"no reference, {taken}", without_reference),
    ]
    notes = [note for note in notes if note.cases]
    absent = [row for row in rows if row.absent and not row.is_refused]
    for role, noun, fate in (("ref", "reference", taken), ("pred", "prediction", treated)):
        if lacking := [f"{row.label} in {row.record.case}" for row in absent if row.is_absent_from_mask(role)]:
            state = "not contoured in" if settings.organs and role == "ref" else "absent from"
            wording = f"{state} the {noun}, {fate}: {{structures}}"
            notes.append(Note(f"absent_from_{noun}", wording, data={"structures": format_list(lacking, 5)}))
    cases_by_text = defaultdict(list)
    for record in records:
        if record.status == "ok" and record.note:
            cases_by_text[record.note].append(record.case)
    return notes + [Note("case_note", "{text}", tuple(cases), {"text": text}) for text, cases in cases_by_text.items()]


def _having(rows: list[Row], column: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(row.record.case for row in rows if row.scores.values.get(column)))
