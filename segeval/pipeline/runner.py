"""Running a command on every case, and completing its result folder."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from segeval.dataset.atlases import with_atlases
from segeval.dataset.cases import PRED, Case, Layout, Pairing, pair_cases, unpaired_note
from segeval.dataset.metadata import Metadata
from segeval.errors import CohortError, GateError, UsageError, format_list, group_by_cause, pluralize
from segeval.metrics.protocols import with_implied_settings
from segeval.notes import Note, log_error, log_note
from segeval.options.groups import FileOptions, HeaderOptions, PageOptions, RegionOptions, RunOptions
from segeval.options.schema import Options
from segeval.options.settings import Settings, SubjectOptions
from segeval.pipeline.batching import run_in_batches
from segeval.pipeline.bids_defaults import with_bids_defaults
from segeval.pipeline.command import AnyOptions, Command, Files, Outputs, ReportWriter, Result, Run
from segeval.pipeline.invalid import with_failures_as_missing
from segeval.pipeline.loading import keeps_maps
from segeval.pipeline.workers import Executor, Failure
from segeval.reports import console
from segeval.results.fingerprint import (
    InputWatch,
    describe_inputs,
    from_here,
    same_contents,
    settings_hash,
    with_earlier_paths,
)
from segeval.results.folder import (
    RECORDS_FILE,
    ResultFolder,
    check_no_case_lost,
    check_not_input_folder,
    check_same_command,
)
from segeval.results.joining import cases_of_shard, check_same_split, shard_facts, shard_folder
from segeval.results.records import CaseRecord, RunDescription
from segeval.results.store import (
    SCORING_COMMANDS,
    journal,
    read_records,
    read_run,
    stored_inputs,
    write_records,
    write_run,
)

Group = TypeVar("Group", bound=Options)


def run_command(command: Command[AnyOptions], options: AnyOptions) -> Result:
    """Pair the masks, process the cases that have no stored record, and publish what the records come to."""
    running = group_of(options, RunOptions)
    run = Run(options, settings_of(command, options), command.roles(options))
    shard = running.shard_numbers
    if running.out is None and shard:
        raise UsageError("--shard", "it requires a result folder", "Give one with -o")
    group_of(options, PageOptions).check_has_folder(running.out)
    if command.find_cases:
        pairing = Pairing(command.find_cases(options))
    elif command.pair_masks:
        pairing = command.pair_masks(run)
    else:
        pairing = with_atlases(pair_cases(layout_of(run)), group_of(options, RegionOptions), layout_of(run).images)
    cohort = pairing.cases
    run = prepared(command, replace(run, cases=[case.name for case in cohort], unpaired=pairing.unpaired), cohort)
    with ExitStack() as stack:
        executor = stack.enter_context(Executor(running))
        folder, stored = None, {}
        if running.out is not None:
            folder = stack.enter_context(result_folder(command, run, cohort))
            stored = stored_records(command, run, folder)
            folder.clear(keep=[RECORDS_FILE], first=[f"{command.target}.csv"])
            if shard:
                _remove_joined_target(Path(running.out), f"{command.target}.csv")
        watch = InputWatch({case.name: case.sources for case in cohort})
        cases = cases_of_shard(cohort, *shard) if shard else cohort
        records = _records(command, run, cases, stored, executor, folder, watch)
        facts: dict[str, Any] = {}
        if images := group_of(options, FileOptions).images:
            facts["images"] = str(Path(images).absolute())
        if shard:
            facts["shard"] = shard_facts(Path(running.out or ""), cohort, *shard, watch)
        return conclude(command, run, records, folder, facts)


def group_of(options: Options, kind: type[Group]) -> Group:
    """A command's group of shared options, or its defaults if the command does not offer it."""
    return next((value for value in vars(options).values() if type(value) is kind), None) or kind()


def settings_of(command: Command[AnyOptions], options: AnyOptions) -> Settings:
    settings = with_implied_settings(command.settings(options) if command.settings else group_of(options, Settings))
    if settings.slices and group_of(options, RegionOptions).regions:
        raise UsageError(
            "--regions", "it assigns whole lesions, so it cannot be combined with --slices", "Use only one"
        )
    settings.labels  # noqa: B018 - parsed and checked once, before any worker starts
    return settings


def layout_of(run: Run[Any]) -> Layout:
    files, settings = group_of(run.options, FileOptions), run.settings
    return Layout(
        run.roles,
        files.images,
        files.roi,
        files.pairs,
        files.case,
        settings.missing,
        settings.missing_ref,
        invalid=settings.prediction.invalid,
        probabilities=settings.prediction.probabilities,
        headers=group_of(run.options, HeaderOptions),
        share_files=bool(settings.pred_suffix),
    )


def prepared(command: Command[AnyOptions], run: Run[AnyOptions], cases: Sequence[Case]) -> Run[AnyOptions]:
    """Everything that can be checked before any work."""
    run = replace(run, options=with_bids_defaults(run.options, run.cases))
    subjects = Metadata(run.cases, group_of(run.options, SubjectOptions)).subjects
    run = replace(run, subjects=subjects or {name: name for name in run.cases})
    return (command.prepare and command.prepare(run, cases)) or run


def folder_kinds(command: Command[Any]) -> Sequence[str]:
    """The commands whose result folders this one may replace."""
    return SCORING_COMMANDS if command.name in SCORING_COMMANDS else [command.name]


def planned_files(command: Command[AnyOptions], run: Run[AnyOptions]) -> list[str]:
    files = [f"{command.target}.csv", *(command.files(run) if callable(command.files) else command.files)]
    return [*files, RECORDS_FILE] if command.resumes else files


def result_folder(command: Command[AnyOptions], run: Run[AnyOptions], cases: Sequence[Case]) -> ResultFolder:
    """Not yet opened. What an earlier run wrote there will be removed, so it must be this command's, and no input."""
    running, files = group_of(run.options, RunOptions), group_of(run.options, FileOptions)
    out, shard = Path(running.out or ""), running.shard_numbers
    metadata = group_of(run.options, SubjectOptions).metadata
    atlas = group_of(run.options, RegionOptions).regions
    paths = (*(role.path for role in run.roles), files.roi, files.images, files.pairs, metadata, atlas)
    given = [Path(path) for path in (*paths, *command.inputs(run.options)) if path is not None]
    sources = [source for case in cases for source in case.sources.values()]
    check_not_input_folder(out, given, (source.path for source in sources))
    check_same_split(out, shard[1] if shard else None)
    folder = ResultFolder(shard_folder(out, *shard) if shard else out, planned_files(command, run))
    for path in {out, folder.path}:
        check_same_command(path, folder_kinds(command))
    folder.check_no_foreign_files()
    if owned := {os.path.realpath(folder.path / name) for name in folder.owned}:
        for path in (*given, *(file for source in sources for file in source.files)):
            if os.path.realpath(path) in owned:
                raise UsageError(out, f"its results include the input {path}", "Give -o a folder of its own")
    return folder


def stored_records(command: Command[AnyOptions], run: Run[AnyOptions], folder: ResultFolder) -> dict[str, CaseRecord]:
    """Those of an earlier run. It is an error if this run would lose some of its cases."""
    stored = read_records(folder.path, command.result_type)
    if run.roles and not group_of(run.options, RunOptions).overwrite:
        inputs = stored_inputs(stored)
        with suppress(UsageError):
            inputs = inputs or read_run(folder.path).inputs  # not every result has records
        check_no_case_lost(folder.path, inputs, run.cases)
    return stored


def _remove_joined_target(out: Path, target: str) -> None:
    """What `summarize` made of the earlier shards must not pass for the result of the new ones."""
    if (out / target).exists():
        with suppress(UsageError), ResultFolder(out) as joined:  # another shard may be removing it just now
            joined.clear(keep=joined.owned - {target})


def _records(
    command: Command[AnyOptions],
    run: Run[AnyOptions],
    cases: Sequence[Case],
    stored: dict[str, CaseRecord],
    executor: Executor,
    folder: ResultFolder | None,
    watch: InputWatch,
) -> list[CaseRecord]:
    """Each case's record. Each new one is stored as soon as it is finished."""
    given = run.options.flat()
    digest = settings_hash(
        run.settings, [[role.name for role in run.roles], [given[name] for name in command.case_options]]
    )
    with ExitStack() as stack:
        store = stack.enter_context(journal(folder)) if folder is not None and command.resumes else None
        records = _reusable(cases, stored, digest)
        if stored:
            data = {"reused": len(records), "cases": pluralize(len(cases), "case")}
            log_note(Note("reused", "reused {reused:,} of {cases}", data=data))
        stack.callback(report_problems, records.values())  # also if the run is stopped
        pending = [case for case in cases if case.name not in records]
        for record, files in stack.enter_context(closing(process_cases(command, run, pending, executor, watch))):
            record.settings_hash = "" if record.status == "error" else digest
            record.inputs = with_earlier_paths(record.inputs, stored.get(record.case))
            if folder is not None:
                for name, content in files.items():
                    folder.write(name, content)
            if store is not None:
                store(record)
            records[record.case] = record
        changed = {
            name: CaseRecord(name, "error", message, inputs=record.inputs)
            for name, record in records.items()
            if record.status != "error" and (message := watch.differs_from(name, record.inputs))
        }
        records.update(changed)
    ordered = [records[name] for name in sorted(records)]
    if folder is not None and command.resumes and (stored or changed):
        write_records(folder, ordered)  # without the outdated ones
    return ordered


def _reusable(cases: Sequence[Case], stored: dict[str, CaseRecord], digest: str) -> dict[str, CaseRecord]:
    """The stored records that processing again would only repeat. Failures and unreadable masks are tried again."""
    kept = {}
    for case in cases:
        record = stored.get(case.name)
        if record is not None and record.settings_hash == digest and not _is_unreadable(record):
            inputs = describe_inputs(case)
            if same_contents(inputs, record.inputs):
                kept[case.name] = replace(record, inputs=with_earlier_paths(inputs, record))  # they may have moved
    return kept


def _is_unreadable(record: CaseRecord) -> bool:
    """Whether a prediction counts as missing although it has a file."""
    return record.status == "missing" and any(role in record.inputs for role in record.missing_roles or [PRED])


def process_cases(
    command: Command[AnyOptions],
    run: Run[AnyOptions],
    cases: Sequence[Case],
    executor: Executor,
    watch: InputWatch | None = None,
) -> Generator[tuple[CaseRecord, Files], None, None]:
    """Each case's record and files, as they finish. A case that fails gives a record too.

    Only with a `watch` are the inputs hashed, and checked for changes.
    """
    own_run = Run(run.options, run.settings, run.roles)
    steps = command.load, command.look_ahead, command.process_case
    work = partial(_process, *steps, own_run, with_hashes=watch is not None)

    def process(some: Sequence[Case]) -> Iterable[tuple[Case, tuple[CaseRecord, Files] | Failure]]:
        return run_in_batches(executor, work, some, may_batch=bool(command.look_ahead) and not keeps_maps(run.settings))

    with console.progress(len(cases), quiet=group_of(run.options, RunOptions).quiet) as advance:
        is_lenient = run.settings.prediction.invalid == "worst"
        for case, outcome in with_failures_as_missing(process, cases) if is_lenient else process(cases):
            if watch is not None and (message := watch.written_since_start(case.name)):
                outcome = Failure(message)
            if isinstance(outcome, Failure):
                outcome = CaseRecord(case.name, "error", outcome.message, inputs=describe_inputs(case)), {}
            elif outcome[0].status == "missing":
                outcome[0].note = from_here(outcome[0].note)
            yield outcome
            advance(failed=outcome[0].status == "error")


def _process(
    load: Callable[[Case, Run[Any]], Any],
    look_ahead: Callable[[Sequence[Any], Settings], None] | None,
    process_case: Callable[[Any, Run[Any]], CaseRecord | tuple[CaseRecord, Files]],
    run: Run[Any],
    cases: Sequence[Case],
    *,
    with_hashes: bool,
) -> list[tuple[CaseRecord, Files]]:
    # Hashed before it is read: a file that changes in between is then processed again by the next run.
    inputs = [describe_inputs(case) if with_hashes else {} for case in cases]
    loaded = [load(case, run) for case in cases]
    if look_ahead is not None:
        look_ahead(loaded, run.settings)
    outcomes = []
    for case, own_inputs in zip(loaded, inputs, strict=True):
        outcome = process_case(case, run)
        record, files = outcome if isinstance(outcome, tuple) else (outcome, {})
        record.inputs = own_inputs
        outcomes.append((record, files))
    return outcomes


def report_problems(records: Collection[CaseRecord]) -> None:
    """One line for each cause of a failed case or of an unreadable prediction."""
    for message in group_by_cause({record.case: record.note for record in records if _is_unreadable(record)}):
        log_note(message)
    for message in group_by_cause({record.case: record.note for record in records if record.status == "error"}):
        log_error(message)


def conclude(
    command: Command[AnyOptions],
    run: Run[AnyOptions],
    records: Sequence[CaseRecord],
    folder: ResultFolder | None,
    facts: dict[str, Any],
) -> Result:
    """From records to the published result, for a run and for `summarize`. `facts` join the run's description."""
    is_shard = "shard" in facts
    reduce = command.reduce_shard if is_shard else command.reduce
    outputs = reduce(records, run) if reduce else Outputs({})
    failures = {record.case: record.note for record in records if record.status == "error"}
    if failures:
        cause = f"could not be scored, so there is no {command.target}: {format_list(failures)}"
        remedy = "Fix these errors and run again" + (". Finished cases are reused" if command.resumes else "")
        failure = CohortError(f"{len(failures):,} of {pluralize(len(records), 'case')}", cause, remedy)
        outputs.failures = [failure, *outputs.failures]
    if run.unpaired:
        outputs.notes = [unpaired_note(run.unpaired), *outputs.notes]
    statuses = Counter(record.status for record in records)
    shared = {
        "settings": run.settings,
        "options": run.options.flat(),
        "roles": [role.name for role in run.roles],
        "counts": {"cases": len(records), **{status: statuses[status] for status in ("ok", "missing", "error")}},
        "inputs": {record.case: record.inputs for record in records if record.inputs},
        "failures": failures,
        "unpaired_predictions": list(run.unpaired),
    }
    outputs.facts, outputs.records = shared | outputs.facts | facts, records
    page = PageOptions() if is_shard else group_of(run.options, PageOptions)
    kept = [RECORDS_FILE] if command.resumes else []
    workers = group_of(run.options, RunOptions)
    return publish(command.name, outputs, folder, page, command.target, kept, workers, command.write_report)


def publish(
    name: str,
    outputs: Outputs,
    folder: ResultFolder | None,
    page: PageOptions,
    target: str = "summary",
    kept: Sequence[str] = (),
    workers: RunOptions | None = None,
    write_report: ReportWriter | None = None,
) -> Result:
    """Write the files, run.json and any report, then the table `target`, which says that all is there.

    After a failure there is no such file. The failure is raised, with the other tables as its result.
    `kept` are the result's files that are there already.
    """
    notes = [note if isinstance(note, Note) else Note("text", "{text}", data={"text": note}) for note in outputs.notes]
    for note in notes:
        log_note(note)
    failures = [failure for failure in outputs.failures if failure]
    tables = dict(outputs.tables)
    if not all(isinstance(failure, GateError) for failure in failures):
        tables.pop(target, None)
    facts: dict[str, Any] = {"command": name, "notes": notes, **outputs.facts}
    run = RunDescription(**facts)
    if folder is not None:
        for file, content in outputs.files:
            folder.write(file, content)
        for table_name, table in tables.items():
            if table_name != target:
                folder.write(f"{table_name}.csv", table.to_csv())
        target_file = f"{target}.failed.csv" if failures else f"{target}.csv"
        last = {target_file: tables[target].to_csv()} if target in tables else {}
        write_run(folder, run, kept, last)
        if write_report and page.report and (last or outputs.reports_failures):
            write_report(folder, tables, page, workers or RunOptions())
        for file, content in last.items():
            folder.write(file, content)
    path = None if folder is None else folder.path
    result = Result(tables, list(map(str, notes)), path, run, outputs.records, cohort=outputs.cohort)
    if failures:
        for failure in failures[:-1]:
            log_error(failure)
        failures[-1].result = result
        raise failures[-1]
    return result
