from collections.abc import Callable
from typing import TYPE_CHECKING

from segeval.errors import GateError, OutputError
from segeval.options.evaluate import SummaryOptions
from segeval.output import console

if TYPE_CHECKING:
    from segeval.api.result import Result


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
    from segeval.output.terminal.summary import summary_json, summary_text

    if "summary" not in result.tables:  # a shard has none
        return
    if options.json:
        console.show(summary_json(result.tables["summary"]))
    elif not options.quiet:
        console.show(summary_text(result.tables))
