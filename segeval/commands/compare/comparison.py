"""`segeval compare`, from the options to the result folder."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from segeval.commands import write_report
from segeval.commands.compare import CompareOptions, differences, ranking
from segeval.commands.compare.collecting import TestSet
from segeval.commands.compare.comparable import check_comparable
from segeval.commands.compare.measures import make_plan
from segeval.commands.compare.methods import Method, MethodRun, all_runs, load_methods, named_paths
from segeval.commands.compare.remarks import comparison_notes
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


def run_compare(options: CompareOptions) -> Result:
    """It reads records and no masks, so it uses only the end of the pipeline."""
    paths = named_paths(options.results)
    if len(paths) < 2:
        raise UsageError("RESULTS", "there is nothing to compare", "Name the result folders of at least two methods")
    out = None if options.run.out is None else Path(options.run.out)
    options.page.check_has_folder(out)
    if out is not None:
        check_not_input_folder(out, [path for own in paths.values() for path in own])
        check_same_command(out, ["compare"])
    outputs = _compare(load_methods(paths), options)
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


def _compare(methods: Sequence[Method], options: CompareOptions) -> Outputs:
    runs = all_runs(methods)
    check_comparable(runs)
    plan, cohort = make_plan(methods, options), runs[0].cohort
    cases = list(dict.fromkeys(row.record.case for row in cohort.rows))
    options.page.check_overlays(cases)
    options = with_bids_defaults(replace(options, subjects=_subject_options(options.subjects, runs)), cases)
    metadata = Metadata(cases, options.subjects)
    test_set = TestSet(methods, metadata.subjects)
    interval = IntervalMethod(options.subjects.interval, options.subjects.seed)
    samples = test_set.samples(plan.measures)
    tests = differences.comparison_rows(samples, plan, interval)
    tables = {
        "scores": test_set.scores(plan.measures),
        "ranks": Table.from_rows(ranking.COLUMNS, ranking.rank_rows(samples, interval)),
        "comparison": Table.from_rows(differences.COLUMNS, tests),
    }
    notes = [*metadata.notes, *comparison_notes(test_set, plan, tests)]
    if options.subjects.subject is not None:
        data = {"subject": options.subjects.subject, "metadata": options.subjects.metadata or "the case names"}
        notes.append(Note("averaged_by_subject", "images are averaged within each {subject} of {metadata}", data=data))
    folders = {method.name: [str(run.path.absolute()) for run in method.runs] for method in methods}
    facts = {
        "methods": {name: own[0] for name, own in folders.items()},
        "settings": cohort.settings,
        "with_roi": any("roi" in record.inputs for record in cohort.records),
        "thresholds": {method.name: method.runs[0].cohort.settings.reading.threshold for method in methods},
        "options": options.subjects.flat()
        | {"baseline": options.baseline, "metrics": options.metrics, "results": folders},
        "counts": {"cases": len(cases)},
        "structures_without_reference": sum(map(len, cohort.lacking("ref").values())),
        "cases_without_reference": sum(not record.has_reference for record in cohort.records),
    }
    return Outputs(tables, notes, facts)


def _subject_options(given: SubjectOptions, runs: Sequence[MethodRun]) -> SubjectOptions:
    """Images that a result grouped into subjects must not be tested as independent ones."""
    for run in runs:
        stored = run.description.options
        if given.subject is None and stored.get("subject"):
            if given.metadata is not None or not stored.get("metadata"):
                return replace(given, subject=stored["subject"])
            if not Path(stored["metadata"]).is_file():
                cause = f"it was summarised with --subject {stored['subject']}, but {stored['metadata']} is not there"
                raise UsageError(run.path, cause, "Give that file with --metadata, and --subject")
            return replace(given, **{name: stored[name] for name in ("metadata", "case_column", "subject")})
    return given
