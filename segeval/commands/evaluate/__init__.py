"""`segeval evaluate`: score predictions against references."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from segeval.cli.builder import Command
from segeval.errors import GateError, OutputError
from segeval.options.groups import FileOptions, PageOptions, RunOptions, SummaryOptions
from segeval.options.schema import FilePath, Options, group, option
from segeval.options.settings import Settings
from segeval.report import console

if TYPE_CHECKING:
    from segeval.pipeline.result import Result


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(Options):
    """Inputs."""

    ref: FilePath | None = option(None, "Reference masks: a folder, a file or a pattern.", metavar="MASKS", short="-r")
    pred: FilePath | None = option(None, "Predicted masks: a folder, a file or a pattern.", metavar="MASKS", short="-p")
    run: RunOptions = group(RunOptions())
    files: FileOptions = group(FileOptions())
    settings: Settings = group(Settings())
    summary: SummaryOptions = group(SummaryOptions())
    page: PageOptions = group(PageOptions())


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
