"""`segeval compare`, from the options to the result folder."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from segeval.commands import write_report
from segeval.commands.compare import CompareOptions, differences, ranking
from segeval.commands.compare.changes import change_tables
from segeval.commands.compare.comparable import check_comparable, check_same_metrics
from segeval.commands.compare.differences import Cells
from segeval.commands.compare.leaderboard import leaderboard_tables
from segeval.commands.compare.measures import Plan, make_plan
from segeval.commands.compare.methods import (
    INTERNAL,
    TEST_SET,
    Method,
    MethodRun,
    all_runs,
    external_paths,
    load_methods,
    named_paths,
)
from segeval.commands.compare.remarks import comparison_notes
from segeval.commands.compare.samples import Sample, TestSet
from segeval.dataset.groups import case_groups, group_column
from segeval.dataset.metadata import Metadata
from segeval.errors import UsageError
from segeval.notes import Note
from segeval.options.settings import SubjectOptions
from segeval.pipeline.bids_defaults import with_bids_defaults
from segeval.pipeline.command import Outputs, Result
from segeval.pipeline.runner import publish
from segeval.results.folder import ResultFolder, check_not_input_folder, check_same_command
from segeval.stats.estimates import IntervalMethod
from segeval.table import Table
from segeval.user_files import TableInMemory


def run_compare(options: CompareOptions) -> Result:
    """It reads records and no masks, so it uses only the end of the pipeline."""
    paths = named_paths(options.results)
    if len(paths) < 2:
        raise UsageError("RESULTS", "there is nothing to compare", "Name the result folders of at least two methods")
    external = external_paths(options.external, list(paths))
    out = None if options.run.out is None else Path(options.run.out)
    options.page.check_has_folder(out)
    if out is not None:
        check_not_input_folder(
            out, [path for each in (paths, *external.values()) for own in each.values() for path in own]
        )
        check_same_command(out, ["compare"])
    others = {name: load_methods(own, options.in_memory) for name, own in external.items()}
    outputs = _compare(load_methods(paths, options.in_memory), others, options)
    with nullcontext() if out is None else ResultFolder(out, [f"{name}.csv" for name in outputs.tables]) as folder:
        if folder is not None:
            folder.clear(first=["comparison.csv"])
        return publish(
            "compare",
            outputs,
            folder,
            options.page,
            target="comparison",
            workers=options.run,
            write_report=write_report,
        )


class _Compared(NamedTuple):
    """One test set."""

    test_set: TestSet
    plan: Plan
    samples: list[Sample]
    ranks: list[Cells]
    tests: list[Cells]
    subjects: SubjectOptions
    groups: dict[str, dict[str, str]]  # by --group-by, then by case
    notes: list[Note]


def _compare_on_one_set(methods: Sequence[Method], options: CompareOptions) -> _Compared:
    runs = all_runs(methods)
    check_comparable(runs)
    plan = make_plan(methods, options)
    cases = list(dict.fromkeys(row.record.case for row in runs[0].cohort.rows))
    subjects = with_bids_defaults(replace(options, subjects=_subject_options(options.subjects, runs)), cases).subjects
    metadata = Metadata(cases, subjects, list(map(group_column, options.group_by)))
    test_set, interval = TestSet(methods, metadata.subjects), IntervalMethod(subjects.interval, subjects.seed)
    samples = test_set.samples(plan.measures)
    ranks, tests = list(ranking.rank_rows(samples, interval)), differences.comparison_rows(samples, plan, interval)
    notes = [*metadata.notes, *comparison_notes(test_set, plan, tests)]
    if subjects.subject is not None:
        data = {"subject": subjects.subject, "metadata": subjects.metadata or "the case names"}
        notes.append(Note("averaged_by_subject", "images are averaged within each {subject} of {metadata}", data=data))
    return _Compared(test_set, plan, samples, ranks, tests, subjects, case_groups(metadata, options.group_by), notes)


def _group_tables(main: _Compared, external: Mapping[str, _Compared]) -> dict[str, Table]:
    """A test set has its own verdicts. A subgroup has none: among many, some would differ by chance."""
    test_sets = {INTERNAL: main, **external} if external else {}
    parts = [(TEST_SET, name, own.ranks, own.tests) for name, own in test_sets.items()]
    interval = IntervalMethod(main.subjects.interval, main.subjects.seed)
    for column, group_of_case in main.groups.items():
        for group in dict.fromkeys(group_of_case.values()):
            cases = {case for case, own in group_of_case.items() if own == group}
            samples = main.test_set.samples(main.plan.measures, cases)
            tests = differences.comparison_rows(samples, main.plan, interval, decides=False)
            parts.append((column, group, list(ranking.rank_rows(samples, interval)), tests))
    if not parts:
        return {}
    ranks, tests = [], []
    for column, group, own_ranks, own_tests in parts:
        names = {"group_by": column, "subgroup": group or None}
        ranks += [names | row for row in own_ranks]
        tests += [names | row for row in own_tests]
    return {
        "group_ranks": Table.from_rows(("group_by", "subgroup", *ranking.COLUMNS), ranks),
        "group_comparison": Table.from_rows(("group_by", "subgroup", *differences.COLUMNS), tests),
    }


def _compare(methods: Sequence[Method], others: Mapping[str, Sequence[Method]], options: CompareOptions) -> Outputs:
    """`others` are the same methods on each external test set."""
    main, cohort = _compare_on_one_set(methods, options), methods[0].runs[0].cohort
    cases = {row.record.case for row in cohort.rows}
    options.page.check_overlays(cases)
    notes, external = list(main.notes), {}
    for name, own in others.items():
        check_same_metrics(own[0].runs[0], methods[0].runs[0])
        external[name] = _compare_on_one_set(own, _for_external_set(options))
        for note in external[name].notes:
            wording, data = "test set {test_set}: " + note.wording, {**note.data, "test_set": name}
            notes.append(Note(f"external_{note.code}", wording, note.cases, data))
    tables = {
        "scores": main.test_set.scores(main.plan.measures),
        **_group_tables(main, external),
        **change_tables(main.test_set, main.plan, main.samples, options.baseline),
        "ranks": Table.from_rows(ranking.COLUMNS, main.ranks),
        "comparison": Table.from_rows(differences.COLUMNS, main.tests),
    }
    if options.rank:
        tables |= leaderboard_tables(options.rank, main.test_set, main.plan, main.samples, main.subjects.seed)
    folders = {method.name: [_folder_text(run, options) for run in method.runs] for method in methods}
    facts = {
        "methods": {name: own[0] for name, own in folders.items()},
        "settings": cohort.settings,
        "with_roi": any("roi" in record.inputs for record in cohort.records),
        "thresholds": {method.name: method.runs[0].cohort.settings.reading.threshold for method in methods},
        "options": main.subjects.flat()
        | {"baseline": options.baseline, "rank": options.rank, "metrics": options.metrics, "results": folders},
        "counts": {"cases": len(cases)},
        "structures_without_reference": sum(map(len, cohort.lacking("ref").values())),
        "cases_without_reference": sum(not record.has_reference for record in cohort.records),
    }
    return Outputs(tables, notes, facts)


def _folder_text(run: MethodRun, options: CompareOptions) -> str:
    return str(run.path if str(run.path) in options.in_memory else run.path.absolute())


def _for_external_set(options: CompareOptions) -> CompareOptions:
    """Only subjects need --metadata there."""
    if options.subjects.subject is None:
        return options.with_flat(group_by=(), metadata=None, case_column="case")
    return options.with_flat(group_by=())


def _subject_options(given: SubjectOptions, runs: Sequence[MethodRun]) -> SubjectOptions:
    """Images that a result grouped into subjects must not be tested as independent ones."""
    for run in runs:
        stored = run.description.options
        if given.subject is None and stored.get("subject"):
            if given.metadata is not None or not stored.get("metadata"):
                return replace(given, subject=stored["subject"])
            if not (isinstance(stored["metadata"], TableInMemory) or Path(stored["metadata"]).is_file()):
                cause = f"it was summarised with --subject {stored['subject']}, but {stored['metadata']} is not there"
                raise UsageError(run.path, cause, "Give that file with --metadata, and --subject")
            return replace(given, **{name: stored[name] for name in ("metadata", "case_column", "subject")})
    return given
