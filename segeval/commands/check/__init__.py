"""`segeval check`: find the problems that `evaluate` would meet."""

import json
from typing import TYPE_CHECKING

from segeval.commands import Subcommand
from segeval.commands.evaluate import EvaluateOptions
from segeval.errors import SegevalError
from segeval.notes import log_error, log_note
from segeval.options.schema import FilePath, option
from segeval.reports import console

if TYPE_CHECKING:
    from segeval.pipeline.command import Result


class CheckOptions(EvaluateOptions):
    """Inputs.

    The options of `evaluate`, so that one command line serves both.
    """

    save: FilePath | None = option(
        None,
        "Write pairs.csv, and segeval.toml with these options and proposed aliases, to this folder.",
        metavar="DIR",
    )


def _print(result: "Result", options: CheckOptions) -> None:
    from segeval.commands.check.survey import check_summary
    from segeval.reports.terminal import draw

    if options.summary.json:
        tables = {name: list(table.rows()) for name, table in result.tables.items()}
        console.show(json.dumps({**tables, "notes": result.notes}, indent=1))
    elif not options.run.quiet:
        console.show(draw(check_summary(result.tables)))
    for note in result.notes:
        log_note(note)
    for problem in result.tables["problems"]["problem"]:
        log_error(problem)


command = Subcommand(
    CheckOptions,
    "segeval.commands.check.survey:run_check",
    help="""Show the pairs, grids, labels and all problems that evaluate would find.

    It takes the options of evaluate and reads every mask completely. Nothing is scored, and only --save writes.

    Exit status: 0 if evaluate would succeed. Otherwise 1 or 2, as for evaluate.
    """,
    show=_print,
    shows_despite=SegevalError,
    purpose="Score a method",
    common_options="ref pred config jobs images missing binary label threshold json save",
    examples=(
        "segeval check -r labels -p predictions",
        "segeval check --config segeval.toml --json",
    ),
    needs_out=False,
)
