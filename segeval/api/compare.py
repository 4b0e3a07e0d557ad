"""Paired statistics and ranks for methods scored on the same references."""

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from segeval.api.calling import python_call
from segeval.api.finishing import finish_folder
from segeval.api.result import Result
from segeval.errors import UsageError, counted, listing
from segeval.options.compare import CompareOptions
from segeval.options.declare import FilePath, declarations
from segeval.options.statistics import SubjectOptions
from segeval.output import console
from segeval.run.folder import ResultFolder, refuse_input_folder, refuse_other_command
from segeval.run.joining import joined_records, load_parts
from segeval.stats.cohort import Cohort, reduce_records
from segeval.stats.comparable import Method, refuse_incomparable
from segeval.stats.comparison import compare_methods
from segeval.stats.metadata import Metadata
from segeval.stats.table import Table


def run_compare(options: CompareOptions) -> Result:
    """Compare methods case by case, from their result folders. `results` may also map names to folders.

    Results whose references, cases or metric settings differ are refused.
    """
    if len(options.results) < 2:
        raise UsageError("RESULTS", "there is nothing to compare", "Name at least two result folders")
    options.refuse_report_without(options.out)
    paths = _named(options.results)
    if options.out is not None:
        refuse_input_folder(Path(options.out), paths.values())
        refuse_other_command(Path(options.out), ["compare"])
    methods, runs = [], []
    for name, path in paths.items():
        parts = load_parts([path])
        methods.append(Method(name, path, reduce_records(joined_records(parts), parts[0].settings)))
        runs.append(parts[0].run)
    refuse_incomparable(methods)
    options = _with_subjects(options, methods, runs)
    notes = _differences(methods, runs)
    if options.subject is not None:
        notes.append(f"images are averaged within each {options.subject} of {options.metadata}")
    cases = list(dict.fromkeys(row.record.case for row in methods[0].cohort.rows))
    options.refuse_unknown_overlays(cases)
    metadata = Metadata(cases, options)
    tables, remarks = compare_methods(methods, options.metrics, metadata.subjects, options.seed)
    notes += metadata.notes + remarks
    for note in notes:
        console.note(note, quiet=options.quiet)
    if options.out is not None:
        facts = {
            "methods": {name: path.absolute() for name, path in paths.items()},
            "settings": methods[0].cohort.settings.stored(),
            "with_roi": any("roi" in record.inputs for record in methods[0].cohort.records),
            "thresholds": {method.name: method.cohort.settings.threshold for method in methods},
            "statistics": {it.name: getattr(options, it.name) for it in declarations(SubjectOptions)},
            "counts": {"cases": len(cases)},
            "absent_references": _absent_references(methods[0].cohort),
            "notes": notes,
        }
        _write(Path(options.out), tables, facts, options)
    return Result(tables, notes, None if options.out is None else Path(options.out))


compare = python_call(CompareOptions, run_compare)


def _named(results: Collection[FilePath]) -> dict[str, Path]:
    """Without NAME=, a method has its folder's name, or its path where folders share a name."""
    given: list[tuple[str | None, Path]] = []
    for result in results:
        name, _, rest = os.fspath(result).partition("=")
        is_named = name and rest and not os.path.lexists(result)
        given.append((name, Path(os.path.expanduser(rest))) if is_named else (None, Path(result)))  # noqa: PTH111
    short = [name or Path(os.path.abspath(path)).name for name, path in given]  # noqa: PTH100 - a link keeps its name
    uses = Counter(short)
    names = [own if name or uses[own] == 1 else path.as_posix() for own, (name, path) in zip(short, given, strict=True)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError("RESULTS", f"two methods are called {twice[0]}", "Give each once, or name them: NAME=RESULT")
    return {name: path for name, (_, path) in zip(names, given, strict=True)}


def _differences(methods: list[Method], runs: list[dict[str, Any]]) -> list[str]:
    """Notes on how comparable results came about differently."""
    notes = [
        f"{method.name} has no prediction (--missing {method.cohort.settings.missing}) for {listing(missing, 5)}"
        for method in methods
        if (missing := _without_prediction(method.cohort))
    ]
    notes += [
        f"{method.name} has {counted(len(unpaired), 'prediction')} without a reference, not compared"
        for method, run in zip(methods, runs, strict=True)
        if (unpaired := run.get("unpaired_predictions"))
    ]
    cohort = methods[0].cohort
    if lacking := _in_cases(cohort.lacking("ref")):
        notes.append(f"the references lack (--missing-ref {cohort.settings.missing_ref}) {listing(lacking, 5)}")
    for what, values in (
        ("versions of segeval", [run.get("scored_with", run["versions"])["segeval"] for run in runs]),
        ("thresholds", [method.cohort.settings.threshold for method in methods]),
    ):
        if len(set(values) - {None}) > 1:
            own = (f"{method.name} {value}" for method, value in zip(methods, values, strict=True) if value is not None)
            notes.append(f"scored with different {what}: {listing(own)}")
    by_index = [method.name for method in methods if method.cohort.settings.ignore_geometry]
    if 0 < len(by_index) < len(methods):
        notes.append(f"only some methods were scored with --ignore-geometry: {listing(by_index)}")
    return notes


def _absent_references(cohort: Cohort) -> dict[str, int]:
    """For the methods paragraph."""
    return {
        "structures": sum(map(len, cohort.lacking("ref").values())),
        "cases": sum(not record.has_reference for record in cohort.records),
    }


def _without_prediction(cohort: Cohort) -> list[str]:
    return [record.case for record in cohort.records if record.status == "missing"] + _in_cases(cohort.lacking("pred"))


def _in_cases(labels_by_case: dict[str, list[str]]) -> list[str]:
    return [f"{label} in {case}" for case, labels in labels_by_case.items() for label in labels]


def _with_subjects(options: CompareOptions, methods: list[Method], runs: list[dict[str, Any]]) -> CompareOptions:
    """Images that a result grouped into subjects must not be tested as independent ones."""
    for method, run in zip(methods, runs, strict=True):
        stored = run.get("statistics", {})
        if options.subject is None and stored.get("subject"):
            if options.metadata is not None:
                return replace(options, subject=stored["subject"])
            if not Path(stored["metadata"]).is_file():
                cause = f"it was summarised with --subject {stored['subject']}, but {stored['metadata']} is not there"
                raise UsageError(method.path, cause, "Give that file with --metadata, and --subject")
            return replace(options, **{name: stored[name] for name in ("metadata", "case_column", "subject")})
    return options


def _write(out: Path, tables: dict[str, Table], facts: dict[str, Any], options: CompareOptions) -> None:
    with ResultFolder(out, [f"{name}.csv" for name in tables]) as folder:
        folder.clear()
        report = options if options.report else None
        finish_folder(folder, "compare", facts, tables, last="comparison", report=report)
