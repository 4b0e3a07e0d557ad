"""Running a command on every case, and completing its result folder."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from segeval.dataset.cases import Case
from segeval.dataset.metadata import Metadata
from segeval.errors import CohortError, SegevalError, UsageError, format_list, group_by_cause, pluralize
from segeval.io.source import Source
from segeval.options.groups import MaskStudyOptions, PageOptions, StudyOptions, WithReportOptions
from segeval.options.schema import FilePath, declarations
from segeval.options.settings import Settings, SubjectOptions
from segeval.pipeline.result import Result
from segeval.pipeline.scoring import score_case
from segeval.pipeline.workers import Executor, Failure, from_here
from segeval.report import console
from segeval.results.fingerprint import content_hashes, describe_inputs, method_digest, same_contents
from segeval.results.folder import ResultFolder, refuse_dropping_cases, refuse_input_folder, refuse_other_command
from segeval.results.records import CaseRecord
from segeval.results.store import read_run, write_run
from segeval.results.watching import InputWatch
from segeval.table import Table


def reusable(cases: Sequence[Case], stored: dict[str, CaseRecord], settings: Settings) -> dict[str, CaseRecord]:
    """The stored records that scoring again would only repeat. Failures are always tried again."""
    method, kept = method_digest(settings), {}
    for case in cases:
        record = stored.get(case.name)
        if record is not None and record.method == method and (record.status == "ok" or case.pred is None):
            inputs = describe_inputs(case)
            if same_contents(inputs, record.inputs):
                kept[case.name] = replace(record, inputs=inputs)  # the files may have moved
    return kept


def score_cases(
    cases: Sequence[Case],
    settings: Settings,
    executor: Executor,
    watch: InputWatch,
    on_finished: Callable[[CaseRecord], None],
) -> None:
    work = partial(score_case, settings=settings, method=method_digest(settings))
    for case, outcome in executor.run(work, cases, lambda case: list(case.sources.values())):
        if message := watch.written_since_start(case.name):
            outcome = Failure(message)
        if isinstance(outcome, Failure):
            outcome = CaseRecord(case.name, "error", outcome.message, inputs=describe_inputs(case))
        elif outcome.status == "missing":
            outcome.note = from_here(outcome.note)
        on_finished(outcome)


def outdated(records: Iterable[CaseRecord], watch: InputWatch) -> list[CaseRecord]:
    """A failure in place of each record whose files have changed since they were scored."""
    return [
        CaseRecord(record.case, "error", message, inputs=record.inputs)
        for record in records
        if record.status != "error" and (message := watch.differs_from(record.case, record.inputs))
    ]


def report_problems(records: Collection[CaseRecord], *, quiet: bool) -> None:
    """One line for each cause of a failed case or of an unreadable prediction."""
    unreadable = {
        record.case: record.note for record in records if record.status == "missing" and "pred" in record.inputs
    }
    for message in group_by_cause(unreadable):
        console.note(message, quiet=quiet)
    for message in group_by_cause({record.case: record.note for record in records if record.status == "error"}):
        console.error(message)


def finish_folder(
    folder: ResultFolder,
    command: str,
    facts: dict[str, Any],
    tables: dict[str, Table],
    *,
    last: str,
    last_file: str | None = None,
    report: PageOptions | None,
    kept: Sequence[str] = (),
) -> None:
    """The tables, run.json and any report, then the table `last`, if there is one: it says that all is there.

    `last_file` gives it another file than its name does. `kept` are the result's files that are there already.
    """
    for name, table in tables.items():
        if name != last:
            folder.write(f"{name}.csv", table.to_csv())
    final = {last_file or f"{last}.csv": tables[last].to_csv()} if last in tables else {}
    write_run(folder, command, facts, kept, final)
    if report is not None:
        from segeval.commands.report.reporting import write_report

        write_report(folder, tables, report)
    for file, content in final.items():
        folder.write(file, content)


class Job(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def sources(self) -> Mapping[str, Source]: ...


AnyJob = TypeVar("AnyJob", bound=Job)
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Step:
    """A job that reads no mask."""

    name: str
    index: int

    @property
    def sources(self) -> Mapping[str, Source]:
        return {}


class Study:
    """A context. `target` is the table that says that all went well: it is removed first and written last."""

    def __init__(
        self, command: str, options: StudyOptions, target: str, inputs: Sequence[FilePath | None] = ()
    ) -> None:
        self._command, self._options, self._target = command, options, target
        self._inputs = [Path(path) for path in inputs if path is not None]
        self._stack = ExitStack()
        self._hashes: dict[str, dict[str, Any]] = {}
        self.folder: ResultFolder | None = None
        self.failures: dict[str, str] = {}  # the message, by case
        self.notes: list[str] = []

    def open(self, jobs: Sequence[Job], files: Sequence[str] = ()) -> Self:
        """Refuse a folder that is not this command's to write, then empty it. `files` will be written there."""
        options = self._options
        if isinstance(options, WithReportOptions):
            options.refuse_report_without(options.out)
        with ExitStack() as stack:
            self._executor = stack.enter_context(Executor(options))
            if options.out is not None:
                out, target = Path(options.out), f"{self._target}.csv"
                folder = ResultFolder(out, (target, *files))
                self._refuse_folder(folder, jobs)
                self.folder = stack.enter_context(folder)
                self.folder.clear(first=[target])
            self._stack = stack.pop_all()
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _refuse_folder(self, folder: ResultFolder, jobs: Sequence[Job]) -> None:
        """What an earlier run wrote there is about to be removed."""
        out, sources = folder.path, [source for job in jobs for source in job.sources.values()]
        refuse_input_folder(out, self._inputs, (source.path for source in sources))
        refuse_other_command(out, [self._command])
        folder.refuse_foreign_files()
        if not (owned := {os.path.realpath(out / name) for name in folder.owned}):
            return
        for path in (*self._inputs, *(file for source in sources for file in source.files)):
            if os.path.realpath(path) in owned:
                raise UsageError(out, f"its results include the input {path}", "Give -o a folder of its own")
        earlier: dict[str, Any] = {}
        with suppress(UsageError, KeyError, TypeError):
            earlier = read_run(out)["inputs"]
        if isinstance(self._options, MaskStudyOptions) and not self._options.overwrite:
            refuse_dropping_cases(out, earlier, [job.name for job in jobs])

    def run(self, work: Callable[[AnyJob], Outcome], jobs: Sequence[AnyJob]) -> Iterator[tuple[AnyJob, Outcome]]:
        """Each job that succeeds, as it finishes. The others are kept in `failures`, and named at the end."""
        watch, failures = InputWatch({job.name: job.sources for job in jobs}), {}
        finished = self._executor.run(partial(_hashed, work), jobs, lambda job: list(job.sources.values()))
        with console.progress(len(jobs), quiet=self._options.quiet) as advance:
            for job, outcome in finished:
                if message := watch.written_since_start(job.name):
                    failures[job.name] = message
                elif isinstance(outcome, Failure):
                    failures[job.name] = outcome.message
                else:
                    self._hashes.update({job.name: outcome[0]} if outcome[0] else {})
                    yield job, outcome[1]
                advance(failed=job.name in failures)
        for job in jobs:
            if job.name not in failures and (message := watch.differs_from(job.name, self._hashes.get(job.name, {}))):
                failures[job.name] = message
        self.failures |= failures
        for message in group_by_cause(failures):
            console.error(message)

    def by_name(self, work: Callable[[AnyJob], Outcome], jobs: Sequence[AnyJob]) -> dict[str, Outcome]:
        outcomes = {job.name: outcome for job, outcome in self.run(work, jobs)}
        return {name: outcomes[name] for name in sorted(outcomes) if name not in self.failures}

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            if self.folder is not None:
                self.folder.write(name, content)

    def note(self, *notes: str) -> None:
        for note in notes:
            self.notes.append(note)
            console.note(note, quiet=self._options.quiet)

    def note_cases(self, remarks: Mapping[str, Sequence[str]]) -> None:
        """One note for each remark, from each case's remarks."""
        cases: dict[str, list[str]] = {}
        for case in sorted(remarks):
            for remark in dict.fromkeys(remarks[case]):
                cases.setdefault(remark, []).append(case)
        self.note(*(f"{remark}: {format_list(names, 5)}" for remark, names in cases.items()))

    def with_status(self, table: Table, labels: Sequence[str], notes: Mapping[str, Sequence[str]]) -> Table:
        """A table of cases and labels with `status` and `note`, and with rows for the cases that failed."""
        rows = [row | {"status": "ok", "note": "; ".join(notes[row["case"]]) or None} for row in table.rows()]
        rows = [row for row in rows if row["case"] not in self.failures]  # its files changed after it was read
        for case, cause in self.failures.items():
            rows += ({"case": case, "label": label, "status": "error", "note": cause} for label in labels)
        columns = list(dict.fromkeys(("case", "label", "status", *table, "note")))
        return Table.from_rows(columns, sorted(rows, key=itemgetter("case")))

    def finish(
        self, tables: dict[str, Table], facts: dict[str, Any] | None = None, failure: SegevalError | None = None
    ) -> Result:
        """Write the tables. After any failure, leave out the target and raise it, with the rest as its result."""
        if self.failures:
            if failure:
                console.error(failure)
            cause = f"failed, so there is no {self._target}.csv: {format_list(sorted(self.failures))}"
            failure = CohortError(pluralize(len(self.failures), "case"), cause, "Mend the causes and run again")
        if failure:
            tables = {name: table for name, table in tables.items() if name != self._target}
        if self.folder is not None:
            self._publish(self.folder, tables, facts or {})
        result = Result(tables, self.notes, None if self.folder is None else self.folder.path)
        if failure:
            failure.result = result
            raise failure
        return result

    def _publish(self, folder: ResultFolder, tables: dict[str, Table], facts: dict[str, Any]) -> None:
        options, succeeded = self._options, self._target in tables
        shared = {
            "settings": {it.name: getattr(options, it.name) for it in declarations(type(options))},
            "inputs": dict(sorted(self._hashes.items())),
            "failures": dict(sorted(self.failures.items())),
            "notes": self.notes,
        }
        report = options if succeeded and isinstance(options, WithReportOptions) and options.report else None
        finish_folder(folder, self._command, shared | facts, tables, last=self._target, report=report)


def subjects_of(cases: Sequence[Job], options: SubjectOptions) -> dict[str, str]:
    """Without --subject, each case is its own."""
    names = [case.name for case in cases]
    return Metadata(names, options).subjects or {name: name for name in names}


def _hashed(work: Callable[[AnyJob], Outcome], job: AnyJob) -> tuple[dict[str, Any], Outcome]:
    sources = job.sources.items()
    return {role: {"path": str(it.path.absolute())} | content_hashes(it) for role, it in sources}, work(job)
