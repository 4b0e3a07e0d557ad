from collections.abc import Callable
from typing import TYPE_CHECKING

from segeval.errors import GateError
from segeval.options.evaluate import SummaryOptions

if TYPE_CHECKING:
    from segeval.api.result import Result


def print_summary(run: "Callable[[], Result]", options: SummaryOptions) -> None:
    """Run, and print the summary: also when it has failed a gate."""
    try:
        result = run()
    except GateError as error:
        _print(error.result, options)
        raise
    _print(result, options)


def _print(result: "Result", options: SummaryOptions) -> None:
    from segeval.output.terminal import summary_json, summary_text

    if "summary" not in result.tables:  # a shard has none
        return
    if options.json:
        print(summary_json(result.tables["summary"]))
    elif not options.quiet:
        print(summary_text(result.tables))
