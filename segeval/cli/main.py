"""The `segeval` command: its subcommands, its signals and its exit status."""

import gc
import os
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from segeval import commands
from segeval.cli.builder import CommandGroup, tune_process
from segeval.errors import SegevalError
from segeval.report import console
from segeval.version import __version__


class _Stopped(BaseException):
    """SIGINT or SIGTERM, with the signal's number."""


def main() -> NoReturn:
    tune_process()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: PTH123, SIM115 - it may have been closed
        stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, stream)
    try:
        status = run(sys.argv[1:])
    except _Stopped as stopped:
        console.error("stopped. Run the same command again: evaluate keeps the cases that it has finished.")
        status = 128 + stopped.args[0]
    gc.freeze()  # or Python searches everything for garbage once more as it exits
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """The exit status for a command line."""
    try:
        _app(arguments)(args=list(arguments), prog_name="segeval")
    except SegevalError as error:
        console.error(error)
        return error.exit_status
    except SystemExit as end:
        return int(end.code or 0)
    return 0


def _stop(number: int, _: object) -> NoReturn:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)  # let the clean-up finish
    raise _Stopped(number)


def _app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(cls=CommandGroup, rich_markup_mode=None, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})(_segeval)
    names = sorted(
        (it.name.replace("_", "-") for it in pkgutil.iter_modules(commands.__path__)),
        key=lambda it: it != "evaluate",
    )
    # Only the command that was asked for is built.
    for name in [name for name in names if name in arguments[:1]] or names:
        import_module(f"{commands.__name__}.{name.replace('-', '_')}").command.add_to(app, name)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"segeval {__version__}")
        raise typer.Exit


def _segeval(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Evaluate medical image segmentation, with lesioned and lesion-free images reported apart.

    Start with: segeval evaluate -r REFERENCES -p PREDICTIONS -o RESULTS
    """
