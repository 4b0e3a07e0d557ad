"""`segeval evaluate`: score predictions against references."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from segeval.cli.builder import Command
from segeval.errors import GateError, OutputError, UsageError
from segeval.options.groups import (
    ConfigOptions,
    ConsoleOptions,
    OverwriteOptions,
    PairingOptions,
    WithReportOptions,
    WorkerOptions,
)
from segeval.options.schema import REQUIRED, FilePath, option
from segeval.options.settings import Settings, StatisticsOptions
from segeval.report import console

if TYPE_CHECKING:
    from segeval.pipeline.result import Result


@dataclass(frozen=True, kw_only=True)
class SummaryOptions(WithReportOptions, ConsoleOptions, StatisticsOptions):
    """Output."""

    case_files: bool = option(False, "Also write each case's rows to cases/<case>.csv.")
    require: Sequence[str] = option(
        (),
        "Exit with 3 unless this holds: 'dice>=0.7', 'core:hd95_mm.median<=5'. Repeatable.",
        metavar="LIMIT",
    )
    json: bool = option(False, "Print the summary as JSON, in place of the table.")


@dataclass(frozen=True)
class InputOptions(PairingOptions):
    """Inputs."""

    ref: FilePath | None = option(None, "Reference masks: a folder, a file or a pattern.", metavar="MASKS", short="-r")
    pred: FilePath | None = option(None, "Predicted masks: a folder, a file or a pattern.", metavar="MASKS", short="-p")


@dataclass(frozen=True, kw_only=True)
class RestartOptions(OverwriteOptions, WorkerOptions):
    """Running."""

    shard: str | None = option(None, "Score only part I of N, into OUT/shards/I-of-N.", metavar="I/N")

    @property
    def shard_numbers(self) -> tuple[int, int] | None:
        if self.shard is None:
            return None
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,5})\s*", self.shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            remedy = "Give I/N with I from 1 to N and N below 100,000, as in 3/8"
            raise UsageError("--shard", f"{self.shard!r} is no shard", remedy)
        return int(match[1]), int(match[2])


@dataclass(frozen=True)
class EvaluateOptions(InputOptions, Settings, SummaryOptions, RestartOptions, ConfigOptions):
    """Result."""

    out: FilePath | None = option(None, "The result folder.", metavar="OUT", short="-o")


@dataclass(frozen=True)
class SummarizeOptions(SummaryOptions, OverwriteOptions, ConfigOptions):
    """Inputs and result."""

    results: Sequence[FilePath] = option(REQUIRED, "Result folders, or folders that hold them.", argument=True)
    out: FilePath | None = option(None, "The result folder.", metavar="OUT", short="-o")
    _: KW_ONLY
    expect: FilePath | None = option(None, "Refuse unless each of these references has a result.", metavar="MASKS")


def print_summary(run: "Callable[[], Result]", options: SummaryOptions) -> None:
    """Run, and print the summary: also when it has failed a gate."""
    try:
        result = run()
    except GateError as error:
        _print(error.result, options)
        raise
    try:
        _print(result, options)
    except OutputError:
        if result.folder is not None:  # it exists only after a run that exits 0
            (result.folder / "summary.csv").unlink()
        raise


def _print(result: "Result", options: SummaryOptions) -> None:
    from segeval.report.terminal import summary_json, summary_text

    if "summary" not in result.tables:  # a shard has none
        return
    if options.json:
        console.show(summary_json(result.tables["summary"]))
    elif not options.quiet:
        console.show(summary_text(result.tables))


def evaluate(options: EvaluateOptions) -> None:
    """Score predicted masks against reference masks.

    Files pair by name. OUT gets cases.csv, lesions.csv and summary.csv; a rerun scores only what changed.
    Exit status: 0 done, 1 a case failed, 2 refused before any work, 3 a --require limit was not met.
    """
    from segeval.commands.evaluate.evaluation import run_evaluate

    print_summary(lambda: run_evaluate(options), options)


command = Command(
    EvaluateOptions,
    evaluate,
    examples=(
        "segeval evaluate -r labels -p predictions -o results",
        "segeval evaluate -r labels -p predictions -o results --label core=1,3 --require 'dice>=0.7'",
        "segeval evaluate -r 'bids/{case}/anat/*_mask.nii.gz' -p maps -o results --threshold 0.5",
    ),
)
