"""The main job."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from segeval.api.calling import python_call
from segeval.api.publishing import STANDARD_FILES, Publisher
from segeval.api.result import Result
from segeval.errors import UsageError, counted
from segeval.masks.aligned import label_plan
from segeval.options.evaluate import EvaluateOptions
from segeval.options.scoring import Settings
from segeval.output import console
from segeval.pairing.case import Case
from segeval.pairing.label_files import with_label_file
from segeval.pairing.pairs import pair_cases
from segeval.run.cohort import outdated, report_problems, reusable, score_cases
from segeval.run.executor import Executor
from segeval.run.folder import ResultFolder, refuse_dropping_cases, refuse_input_folder, refuse_other_command
from segeval.run.record import CaseRecord
from segeval.run.shards import cases_of_shard, refuse_other_split, shard_facts, shard_folder
from segeval.run.store import RECORDS_FILE, SCORING_COMMANDS, journal, read_records, stored_inputs, write_records
from segeval.run.watching import InputWatch


def run_evaluate(options: EvaluateOptions) -> Result:
    """Score predictions against references, and return the tables. With `out`, also write and reuse them.

    Raises a `SegevalError` wherever the command would not exit with 0. If there are tables all the same,
    as when only some cases failed, they are the error's `result`.
    """
    settings = settings_of(options)
    shard = options.shard_numbers
    if options.out is None and shard:
        raise UsageError("--shard", "it needs a result folder", "Give one with -o")
    options.refuse_report_without(options.out)
    pairing = pair_cases(options)
    names = [case.name for case in pairing.cases]
    publisher = Publisher("evaluate", names, settings, options)
    facts: dict[str, Any] = {"unpaired_predictions": pairing.unpaired}
    facts["images"] = options.images and Path(options.images).absolute()
    cases = pairing.cases
    if shard:
        cases = cases_of_shard(cases, *shard)
    with ExitStack() as stack:
        executor = stack.enter_context(Executor(options))
        folder = None if options.out is None else stack.enter_context(result_folder(options, pairing.cases))
        stored = {} if folder is None else read_records(folder.path)
        if folder is not None and not options.overwrite:
            refuse_dropping_cases(folder.path, stored_inputs(stored), names)
        watch = InputWatch({case.name: case.sources for case in pairing.cases})
        records = _score(cases, stored, settings, executor, folder, watch, quiet=options.quiet)
        if shard:
            facts["shard"] = shard_facts(Path(options.out or ""), pairing.cases, *shard, watch)
        return publisher.publish(records, folder, facts)


evaluate = python_call(EvaluateOptions, run_evaluate)


def settings_of(options: EvaluateOptions) -> Settings:
    settings = Settings(**with_label_file(options).stored())
    label_plan(settings)  # refuses bad labels
    return settings


def result_folder(options: EvaluateOptions, cases: list[Case]) -> ResultFolder:
    out, shard = Path(options.out or ""), options.shard_numbers
    given = [Path(path) for path in (options.ref, options.pred, options.roi, options.images) if path is not None]
    refuse_input_folder(out, given, (source.path for case in cases for source in case.sources.values()))
    refuse_other_command(out, SCORING_COMMANDS)
    refuse_other_split(out, shard[1] if shard else None)
    return ResultFolder(shard_folder(out, *shard) if shard else out, STANDARD_FILES)


def refuse_result_folder(options: EvaluateOptions, cases: list[Case]) -> None:
    """For `check`: whatever a run would refuse about -o. Nothing is written."""
    folder = result_folder(options, cases)
    folder.refuse_foreign_files()
    folder.refuse_edited_files()
    if not options.overwrite:
        refuse_dropping_cases(folder.path, stored_inputs(read_records(folder.path)), [case.name for case in cases])


def _score(
    cases: list[Case],
    stored: dict[str, CaseRecord],
    settings: Settings,
    executor: Executor,
    folder: ResultFolder | None,
    watch: InputWatch,
    *,
    quiet: bool,
) -> list[CaseRecord]:
    """Each case's record. Each new one is stored as soon as it is finished."""
    with ExitStack() as stack:
        if folder is not None:
            folder.clear(keep=[RECORDS_FILE])
        store = None if folder is None else stack.enter_context(journal(folder))
        records = reusable(cases, stored, settings)
        pending = [case for case in cases if case.name not in records]
        if stored:
            console.note(f"reused {len(records):,} of {counted(len(cases), 'case')}", quiet=quiet)
        stack.callback(report_problems, records.values(), quiet=quiet)  # also if the run is stopped
        advance = stack.enter_context(console.progress(len(pending), quiet=quiet))

        def finished(record: CaseRecord) -> None:
            if store is not None:
                store(record)
            records[record.case] = record
            advance(failed=record.status == "error")

        score_cases(pending, settings, executor, watch, finished)
        changed = outdated(records.values(), watch)
        records.update((record.case, record) for record in changed)
    if folder is not None and (stored or changed):
        write_records(folder, (records[name] for name in sorted(records)))  # without the outdated ones
    return list(records.values())
