"""Everything that `evaluate` would meet, with nothing scored and nothing written."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from segeval.api.calling import python_call
from segeval.api.evaluate import refuse_result_folder, settings_of
from segeval.api.publishing import Publisher
from segeval.api.result import Result
from segeval.errors import CohortError, UsageError, cause_key, counted, group_by_cause
from segeval.masks.aligned import label_plan
from segeval.masks.names import label_order
from segeval.options.check import CheckOptions
from segeval.options.scoring import Settings
from segeval.output import console
from segeval.pairing.case import Case, Pairing
from segeval.pairing.pairs import pair_what_can_be, unpaired_note
from segeval.run.executor import Executor, Failure
from segeval.run.record import CaseRecord
from segeval.run.survey import Survey, survey_case
from segeval.stats.challenge import challenge_tables
from segeval.stats.cohort import reduce_records
from segeval.stats.table import Table, from_rows

_ROLES = ("ref", "pred")
_PAIR_COLUMNS = (
    *("case", "status", "ref", "pred", "roi", "alignment", "difference"),
    *("ref_grid", "pred_grid", "ref_labels", "pred_labels", "note"),
)


def run_check(options: CheckOptions) -> Result:
    """Pair and read the masks as `evaluate` would, and return the tables `pairs`, `labels` and `problems`.

    If there is any problem, raises a `SegevalError` whose `result` holds those tables.
    """
    refusals: list[UsageError] = []
    settings = _settings(options, refusals)
    pairing = Pairing([])
    with _collecting(refusals):
        pairing = pair_what_can_be(options, refusals)
    _check_run(options, settings, pairing, refusals)
    surveys: dict[str, Survey] = {}
    with _collecting(refusals):
        surveys = _survey(pairing.cases, settings or Settings(binary=True), options)
    problems: list[tuple[str | None, str]] = [(None, str(error)) for error in refusals]
    problems += _case_problems(surveys)
    notes = []
    if pairing.unpaired:
        notes.append(unpaired_note(pairing.unpaired))
    if settings is not None and surveys:
        remarks, unsummarised = _cohort_rules([survey.record for survey in surveys.values()], settings)
        notes += remarks
        problems += [(None, str(unsummarised))] if unsummarised else []
    if options.require:
        notes.append("--require limits are judged only by evaluate")
    tables: dict[str, Table] = {
        "pairs": _pairs([case for case in pairing.cases if case.name in surveys], surveys),
        "labels": _labels(list(surveys.values()), settings),
        "problems": {"case": [case for case, _ in problems], "problem": [problem for _, problem in problems]},
    }
    result = Result(tables, notes)
    if problems:
        kind = UsageError if refusals else CohortError  # for the exit status that evaluate would have
        failure = kind("check", f"{counted(len(problems), 'problem')} would stop evaluate", "Fix each as it says")
        failure.add_note("\n".join(tables["problems"]["problem"]))
        failure.result = result
        raise failure
    return result


check = python_call(CheckOptions, run_check)


@contextmanager
def _collecting(refusals: list[UsageError]) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        refusals.append(error)


def _settings(options: CheckOptions, refusals: list[UsageError]) -> Settings | None:
    with _collecting(refusals):
        return settings_of(options)
    return None


def _check_run(options: CheckOptions, settings: Settings | None, pairing: Pairing, refusals: list[UsageError]) -> None:
    """What `evaluate` refuses before it reads a voxel."""
    names = [case.name for case in pairing.cases]
    if settings is not None and names:
        with _collecting(refusals):
            Publisher("evaluate", names, settings, options)
    with _collecting(refusals):
        options.shard_numbers  # noqa: B018 - refuses a bad one
        if options.out is not None:
            refuse_result_folder(options, pairing.cases)


def _survey(cases: list[Case], settings: Settings, options: CheckOptions) -> dict[str, Survey]:
    """In the order of the cases."""
    surveys, work = {}, partial(survey_case, settings=settings)
    with Executor(options) as executor, console.progress(len(cases), quiet=options.quiet) as advance:
        for case, outcome in executor.run(work, cases, lambda case: list(case.sources.values())):
            if isinstance(outcome, Failure):
                outcome = Survey(CaseRecord(case.name, "error", outcome.message), [outcome.message])
            surveys[case.name] = outcome
            advance()
    return {case.name: surveys[case.name] for case in cases}


def _case_problems(surveys: dict[str, Survey]) -> list[tuple[str | None, str]]:
    """One problem for each cause, under the first case that has it."""
    by_cause: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for name, survey in surveys.items():
        seen: Counter[str] = Counter()  # both files of a case may have the same fault
        for problem in survey.problems:
            key = cause_key(problem, name)
            by_cause[key, seen[key]][name] = problem
            seen[key] += 1
    return [(min(messages), text) for messages in by_cause.values() for text in group_by_cause(messages)]


def _cohort_rules(records: list[CaseRecord], settings: Settings) -> tuple[list[str], CohortError | None]:
    """The notes that `evaluate` would print, and why it could not summarise the cohort."""
    if settings.missing == "refuse":  # those are problems already
        records = [record for record in records if record.status != "missing"]
    cohort = reduce_records(records, settings)
    try:
        if records and not (cohort.label_failure or cohort.case_failure):
            challenge_tables(cohort)
    except CohortError as error:
        return cohort.notes, error
    return cohort.notes, cohort.label_failure


def _pairs(cases: list[Case], surveys: dict[str, Survey]) -> Table:
    rows = []
    for case in cases:
        survey = surveys[case.name]
        row: dict[str, str | None] = dict.fromkeys(_PAIR_COLUMNS)
        row |= {"case": case.name, "status": survey.record.status, "alignment": survey.record.alignment}
        row |= {"difference": survey.difference or None, "note": survey.record.note or None}
        row |= {role: str(source.path) for role, source in case.sources.items()}
        for role in survey.grids.keys() & _ROLES:
            row |= {f"{role}_grid": survey.grids[role], f"{role}_labels": ", ".join(survey.structures[role])}
        rows.append(row)
    return from_rows(_PAIR_COLUMNS, rows)


def _labels(surveys: list[Survey], settings: Settings | None) -> Table:
    """How many masks of each side hold each value or segment and, if labels were named, those that take it."""
    ref, pred = (Counter(name for it in surveys for name in it.structures.get(role, ())) for role in _ROLES)
    names = sorted(ref | pred, key=label_order)
    table: Table = {"label": names, "references": [ref[it] for it in names], "predictions": [pred[it] for it in names]}
    if settings is not None and settings.label:
        plan, takers = label_plan(settings), defaultdict(set)
        for held in {tuple(tuple(it.structures.get(role, ())) for role in _ROLES) for it in surveys}:
            for label in plan.labels(*held):
                for name in (*label.ref, *label.pred):
                    takers[name].add(label.name)
        table["scored_as"] = [", ".join(sorted(takers[name], key=label_order)) or None for name in names]
    return table
