"""The `segeval` command: its subcommands, its signals and its exit status."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer

from segeval.cli.builder import CommandGroup, add_command
from segeval.commands import Subcommand, find_subcommand, subcommand_names
from segeval.errors import SegevalError, UsageError
from segeval.notes import LOGGER, logging_style
from segeval.report import console
from segeval.version import __version__


class _Stopped(BaseException):
    """SIGINT or SIGTERM, with the signal's number."""


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.say(record.getMessage())


def main() -> NoReturn:
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    gc.set_threshold(100_000, 100)  # imports and records make many objects, and few cycles
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: PTH123, SIM115 - it may have been closed
        stream.reconfigure(errors="backslashreplace")
        setattr(sys, name, stream)
    try:
        status = run(sys.argv[1:])
    except _Stopped as stopped:
        console.error("stopped. Run the same command again to continue.")
        status = 128 + stopped.args[0]
    gc.freeze()  # or Python searches everything for garbage once more as it exits
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """The exit status for a command line."""
    LOGGER.addHandler(printer := _Printer())
    try:
        _app(arguments)(args=list(arguments), prog_name="segeval")
    except SegevalError as error:
        console.error(error)
        return error.exit_status
    except SystemExit as end:
        return int(end.code or 0)
    finally:
        LOGGER.removeHandler(printer)
    return 0


def _run_command(command: Subcommand[Any], given: dict[str, Any]) -> None:
    options = command.parse(given)
    values = options.flat()
    if command.needs_out and values["out"] is None:
        raise UsageError("--out", "the result folder is missing", "Give one with -o OUT")
    if "jobs" in values:  # the command reads masks
        _import_nibabel_alone()
    with logging_style(quiet=values.get("quiet", False)):
        try:
            result = command.run(options)
        except command.shows_despite as error:
            if command.show and error.result is not None:
                command.show(error.result, options)
            raise
        if command.show:
            command.show(result, options)


def _import_nibabel_alone() -> None:
    """nibabel imports pydicom, for header extensions that we never read. That takes longer than all the rest of it."""
    if "pydicom" not in sys.modules:
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        try:
            import_module("nibabel")
        finally:
            del sys.modules["pydicom"]


def _stop(number: int, _: object) -> NoReturn:
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, signal.SIG_IGN)  # let the clean-up finish
    raise _Stopped(number)


def _app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(cls=CommandGroup, rich_markup_mode=None, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})(_segeval)
    names = subcommand_names()
    # Only the command that was asked for is built.
    for name in [name for name in names if name in arguments[:1]] or names:
        command = find_subcommand(name)
        add_command(app, name, command, partial(_run_command, command))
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
    """Evaluate medical image segmentation, with separate results for lesioned and lesion-free images.

    Start with: segeval evaluate -r REFERENCES -p PREDICTIONS -o RESULTS
    """
