"""Running `changes`, and its summary. Each visit is a case, which also holds the masks of the visit before it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from segeval.commands import write_report
from segeval.commands.changes import ChangesOptions
from segeval.commands.changes.tracking import CHANGES, EARLIER, LESION_COLUMNS, LabelChanges, case_changes
from segeval.dataset.bids import other_spaces
from segeval.dataset.cases import PAIR, PRED, REF, Case, Pairing, Role, pair_cases
from segeval.dataset.metadata import Metadata
from segeval.errors import CohortError, UsageError, format_list
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.registry import Kind
from segeval.notes import Note
from segeval.pipeline.command import Command, Outputs, Result, Run, load_masks
from segeval.pipeline.runner import layout_of, run_command
from segeval.pipeline.studies import StudyCohort, study_case
from segeval.results.records import CaseRecord
from segeval.stats.change import Visit, visits_by_subject
from segeval.stats.estimates import IntervalMethod, mean_estimate, pooled_share, share_estimate
from segeval.stats.intervals import Estimate, group_cells, subject_numbers
from segeval.stats.summary import COLUMNS as SUMMARY_COLUMNS
from segeval.stats.summary import GROUPS
from segeval.table import Table

SCORED_CHANGES = ("new", "enlarging")
Row = dict[str, Any]


def summary_rows(
    label: str, pairs: Sequence[Row], skipped: Sequence[Row], unscored: Mapping[str, int], method: IntervalMethod
) -> list[Row]:
    """`pairs` and `skipped` are rows of cases.csv. `unscored` counts what belongs to neither group.

    A pair of visits is "lesioned" if the reference has a new lesion.
    """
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


Changes = dict[str, LabelChanges]  # by label
_NAME_COLUMNS = ("case", "label", "subject", "visit_from", "visit_to")
_CASE_COLUMNS = (
    *(*_NAME_COLUMNS, "case_from", "lesioned", "any_new_agrees"),
    *(f"{side}_{change}" for side in EARLIER for change in CHANGES),
    *(f"{change}_{outcome}" for change in SCORED_CHANGES for outcome in ("tp", "fp", "fn")),
)


class Step(NamedTuple):
    subject: str
    earlier: Visit
    later: Visit


def run_changes(options: ChangesOptions) -> Result:
    """Follow lesions from each visit to the next: the tables `lesion_changes`, `cases` and `summary`."""
    return run_command(COMMAND, options)


def _roles(options: ChangesOptions) -> list[Role]:
    later = [replace(role, path=path) for role, path in zip(PAIR, (options.ref, options.pred), strict=True)]
    return [*later, *(replace(role, name=EARLIER[role.name]) for role in later)]


def _steps(cases: Sequence[str], options: ChangesOptions) -> dict[str, Step]:
    """By the later case."""
    column = options.visits.visit or ""
    metadata = Metadata(cases, options.visits.subjects, [column])
    visits = visits_by_subject(metadata.identifiers(column), metadata.subjects or {}, options.visits)
    steps = {
        later.case: Step(subject, earlier, later) for subject in visits for earlier, later in pairwise(visits[subject])
    }
    if not steps:
        remedy = "Give the masks of all visits. With --metadata, check the column of --subject"
        raise UsageError(options.ref or options.files.pairs, "no subject has two visits", remedy)
    return steps


def _pair_visits(run: Run[ChangesOptions]) -> Pairing:
    pairing = pair_cases(replace(layout_of(run), roles=run.roles[:2]))
    cases = {case.name: case for case in pairing.cases}
    steps = _steps(list(cases), run.options)
    neighbours = {step.earlier.case: name for name, step in steps.items()}
    if not run.options.limits.registered and (problems := other_spaces(neighbours, run.options.ref or "--pairs")):
        remedy = "Register the visits to each other first. If they are, pass --registered"
        raise UsageError(problems[0].subject, problems[0].cause, remedy)
    for name, step in steps.items():
        earlier = cases[step.earlier.case].sources
        cases[name] = Case(
            name, cases[name].sources | {EARLIER[role]: earlier[role] for role in EARLIER if role in earlier}
        )
    return replace(pairing, cases=list(cases.values()))


def _prepare(run: Run[ChangesOptions], _: Sequence[Case]) -> Run[ChangesOptions]:
    return replace(run, prepared=_steps(run.cases, run.options))


def _load(case: Case, run: Run[ChangesOptions]) -> AlignedCase | Case:
    """A first visit is read only with the second."""
    return load_masks(case, run) if case.sources.keys() & EARLIER.values() else case


def follow_case(case: AlignedCase | Case, run: Run[ChangesOptions]) -> CaseRecord:
    if isinstance(case, Case):
        return CaseRecord(case.name, "ok")
    return study_case(case, lambda labels: case_changes(case, labels, run.options.limits))


def reduce_cases(records: Sequence[CaseRecord], run: Run[ChangesOptions]) -> Outputs:
    steps: dict[str, Step] = run.prepared
    _check_same_steps(records, steps)
    cohort = StudyCohort([record for record in records if record.case in steps], run, Changes)
    pairs, skipped, lesions = [], [], Table({name: [] for name in (*_NAME_COLUMNS, *LESION_COLUMNS)})
    cut: dict[str, None] = {}
    for row, changes in _label_rows(cohort, steps, run):
        if cohort.is_skipped(row["case"], row["label"]):
            skipped.append(row)
            continue
        pairs.append(row)
        count = len(changes.lesions.get("lesion", ()))
        for name, cells in lesions.items():
            cells += [row[name]] * count if name in _NAME_COLUMNS else changes.lesions.get(name, ())
        if changes.is_cut:
            cut[row["case"]] = None
    alone = tuple(sorted(set(run.cases) - steps.keys() - {step.earlier.case for step in steps.values()}))
    options, rows = run.options.visits.subjects, []
    for label in cohort.names:
        own, left_out = ([row for row in part if row["label"] == label] for part in (pairs, skipped))
        unscored = {
            "single_visits": len(alone),
            "skipped_references": sum(row["lesioned"] is None for row in left_out),
            "unpaired_predictions": len(run.unpaired),
        }
        rows += summary_rows(label, own, left_out, unscored, IntervalMethod(options.interval, options.seed))
    notes = [
        Note("single_visit", "a subject's only visit, so not scored", alone),
        Note("outside_shared_view", "voxels outside the field of view of one visit, left out", tuple(cut)),
    ]
    tables = {
        "cases": cohort.with_status(Table.from_rows(_CASE_COLUMNS, pairs)),
        "lesion_changes": lesions,
        "summary": Table.from_rows(SUMMARY_COLUMNS, rows),
    }
    all_notes = [*cohort.notes, *(note for note in notes if note.cases)]
    return Outputs(tables, all_notes, {"labels": cohort.names}, failures=cohort.failures)


def _label_rows(
    cohort: StudyCohort[Changes], steps: Mapping[str, Step], run: Run[ChangesOptions]
) -> Iterator[tuple[Row, LabelChanges]]:
    for case, result in cohort.results.items():
        found, (subject, earlier, later) = cohort.renamed(result), steps[case]
        for label in cohort.names:
            changes, absent = found.get(label, LabelChanges()), set(cohort.absent(case, label))
            row: dict[str, Any] = dict(
                zip(_NAME_COLUMNS, (case, label, subject, earlier.name, later.name), strict=True)
            )
            for change, (refs, preds, detected, false) in changes.counts.items():
                row |= {f"{REF}_{change}": refs, f"{PRED}_{change}": preds}
                row |= {f"{change}_tp": detected, f"{change}_fp": false, f"{change}_fn": refs - detected}
            has_new, is_missing = row["ref_new"] > 0, bool(absent.intersection(run.predictions))
            row |= {"case_from": earlier.case, "lesioned": int(has_new), "is_missing": is_missing}
            row["any_new_agrees"] = int(has_new == (row["pred_new"] > 0))
            if is_missing and run.settings.missing == "worst":  # there is no worst count of false lesions
                row |= {"any_new_agrees": 0} | {f"{change}_fp": None for change in SCORED_CHANGES}
            if absent.difference(run.predictions) and run.settings.missing_ref == "skip":
                row["lesioned"] = None
            yield row, changes


def _check_same_steps(records: Sequence[CaseRecord], steps: Mapping[str, Step]) -> None:
    """`summarize` may be given other visits than the cases were scored with."""
    inputs = {record.case: record.inputs for record in records}

    def hashes(case: str, roles: Any) -> list[Any]:
        return [inputs[case][role].hashes if role in inputs[case] else None for role in roles]

    differing = [
        record.case
        for record in records
        if record.status != "error"
        and hashes(record.case, EARLIER.values())
        != (hashes(steps[record.case].earlier.case, EARLIER) if record.case in steps else [None, None])
    ]
    if differing:
        cause = f"these cases were compared with another earlier visit: {format_list(differing)}"
        raise CohortError("visits", cause, "Run `segeval changes` again")


COMMAND = Command(
    "changes",
    ChangesOptions,
    follow_case,
    reduce_cases,
    roles=_roles,
    result_type=Changes,
    prepare=_prepare,
    case_options=("min_change_pct", "min_change_ml", "registered"),
    files=("cases.csv", "lesion_changes.csv"),
    pair_masks=_pair_visits,
    inputs=lambda options: list(filter(None, [options.visits.subjects.metadata])),
    load=_load,
    write_report=write_report,
)
