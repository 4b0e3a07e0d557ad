"""The records of a command with a result of its own, such as `raters`, and the cohort that they make."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, Generic, TypeVar

from segeval.errors import CohortError
from segeval.labels.names import is_number
from segeval.labels.resolver import CaseStructures, joined_label, resolve_labels
from segeval.metrics.aligned import AlignedCase, Members
from segeval.metrics.backdrops import find_backdrop
from segeval.notes import Note
from segeval.pipeline.command import Run
from segeval.pipeline.scoring import record_absences
from segeval.results.records import CaseRecord, LabelScores
from segeval.stats.cohort import absence_failure, find_absences, is_skipped, refused_roles
from segeval.table import Table


def study_case(case: AlignedCase, analyse: Callable[[dict[str, Members]], object]) -> CaseRecord:
    """The record of a command with a result of its own, which `analyse` makes from the case's labels.

    Only the cohort can say whether lone structures, such as 1 and 255, are one label. So both results are kept.
    """
    record, labels = CaseRecord(case.name, "ok", missing_roles=tuple(case.missing)), case.members
    present = {role: mask for role, mask in case.masks.items() if role not in case.missing}
    backdrops = {role: find_backdrop(mask, case.plan.ignored) for role, mask in present.items()}
    record.backdrops = {role: backdrop for role, backdrop in backdrops.items() if backdrop}
    if case.plan.is_explicit:
        for role, mask in present.items():
            record.role_structures[role] = {name: bool(mask.structures[name]) for name in case.structure_names(role)}
    else:
        # A value is in a file only by its voxels, while a segment is there even when it is empty.
        labels = {
            name: label
            for name, label in labels.items()
            if not is_number(name) or any(case.carried(role, label).has_prediction for role in present)
        }
        for role in present:
            own = (label for label in labels.values() if role in label)
            record.role_structures[role] = {label.name: case.carried(role, label).has_prediction for label in own}
        if joined := joined_label(record.role_structures):
            name, lone = joined
            members = Members(name, {role: tuple(case.structure_names(role)) for role in present})  # even if empty
            members.update((role, labels[own][role]) for role, own in lone.items())
            record.joined_result = analyse({name: members})
    record.ignored = list(dict.fromkeys(name for names in case.ignored_names.values() for name in names))
    record.result, record.notes = analyse(labels), list(_study_notes(case, labels.values()))
    record.labels = {name: LabelScores({}) for name in labels}
    record_absences(record, case, labels.values)
    return record


_TREATMENTS = {"empty": "taken as empty", "worst": "scored as the worst result", "skip": "skipped"}


def _study_notes(case: AlignedCase, labels: Collection[Members]) -> Iterator[Note]:
    def note(code: str, role: str, text: object) -> Note:
        return Note(code, "{role}: {text}" if len(case.masks) > 1 else "{text}", data={"role": role, "text": str(text)})

    if case.is_drawn:
        yield Note("own_planes", "contours were measured on their own planes")
    for role in case.missing:
        rule = case.options.missing if role in case.predictions else case.options.missing_ref
        gap = "unreadable mask" if role in case.sources else "no mask"
        yield note("missing", role, f"{gap}, {_TREATMENTS[rule]}")
    for role, mask in case.masks.items():
        alignment = case.alignments[role]
        yield from (note(own.code, role, own) for own in (*mask.notes, alignment.note) if own)
        if alignment.kind == "resampled" and not case.is_drawn:
            yield note("resampled", role, "resampled onto the common grid")
        if any(case.carried(role, label).pred_outside_ml for label in labels):
            treated = "counted" if case.options.geometry.outside == "count" else "left out"
            yield note("outside", role, f"voxels beyond the common field of view, {treated}")


Found = TypeVar("Found")


class StudyCohort(Generic[Found]):
    """The records of `study_case`, under the cohort's labels and the rules for what a mask lacks."""

    def __init__(self, records: Sequence[CaseRecord], run: Run[Any], result_type: type[Found]) -> None:
        self.failed = {record.case: record.note for record in records if record.status == "error"}
        self._records = {record.case: record for record in records if record.status != "error"}
        self._run, self._rules = run, {role.name: run.rule(role.name) for role in run.roles}
        done, spec = list(self._records.values()), run.settings.labels
        cases = [CaseStructures(case.case, case.role_structures, case.backdrops, case.ignored) for case in done]
        predictions = [role.name for role in run.roles if role.is_prediction]
        labels = resolve_labels(spec, cases, list(self._rules), predictions, is_part=run.is_part)
        self.names, self.of, self.renamed = labels.names, labels.name_of, labels.renamed
        self.is_joined = labels.joined is not None
        self.results: dict[str, Found] = {
            record.case: record.joined_result if self.is_joined and record.joined_result else record.result
            for record in done
        }
        self._absences = find_absences(done, labels, spec)
        self.failure = labels.failure or absence_failure(self._absences, self._rules, done, spec, run.predictions)
        if done and run.settings.missing == "skip" and all(record.status == "missing" for record in done):
            self.failure = CohortError("--missing skip", "it skipped all cases", "Remove this option to see the causes")
        self.failures = [self.failure]
        self.notes = [*labels.notes, *self._case_notes()]

    def absent(self, case: str, label: str) -> tuple[str, ...]:
        """The roles that lack a label, or have no usable file. A rater who did not see the case is not among them."""
        return (*self._records[case].missing_roles, *self._absences.get((case, label), ()))

    def is_skipped(self, case: str, label: str) -> bool:
        return is_skipped(self.absent(case, label), self._rules)

    def with_status(self, table: Table) -> Table:
        """A table of cases and labels with `status` and `note`, and with rows for the cases that failed."""
        rows = []
        for row in table.rows():
            case, label, status = row["case"], row["label"], "ok"
            notes = list(map(str, self._records[case].notes))
            notes += (f"absent from {role}" for role in self._absences.get((case, label), ()))
            if absent := self.absent(case, label):
                if refused_roles(absent, self._rules):  # its values would be those of an empty structure
                    row, status = {"case": case, "label": label}, "error"
                elif any(role in self._run.predictions and self._rules[role] != "skip" for role in absent):
                    status = "missing"
            rows.append(row | {"status": status, "note": "; ".join(notes) or None})
        for case, cause in self.failed.items():
            rows += ({"case": case, "label": label, "status": "error", "note": cause} for label in self.names)
        columns = list(dict.fromkeys(("case", "label", "status", *table, "note")))
        return Table.from_rows(columns, sorted(rows, key=itemgetter("case")))

    def _case_notes(self) -> list[Note]:
        """Each remark once, with its cases."""
        by_text: dict[str, tuple[Note, dict[str, None]]] = {}
        for case, record in self._records.items():
            for note in record.notes:
                by_text.setdefault(str(note), (note, {}))[1][case] = None
        for (case, label), roles in self._absences.items():
            for role in roles if not refused_roles(roles, self._rules) else ():
                data = {"label": label, "role": role, "treated": _TREATMENTS.get(self._rules[role], "skipped")}
                note = Note("absent", "{label} is absent from {role}, {treated}", data=data)
                by_text.setdefault(str(note), (note, {}))[1][case] = None
        return [replace(note, cases=tuple(cases)) for note, cases in by_text.values()]
