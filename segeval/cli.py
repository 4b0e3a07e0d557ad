"""The command line, built from the commands' options: parsing, signals and the exit status."""

import gc
import inspect
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NoReturn, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from segeval.commands import Purpose, Subcommand, find_subcommand, subcommand_names
from segeval.errors import SegevalError, UsageError
from segeval.notes import LOGGER, logging_style
from segeval.options.schema import REQUIRED, Declaration, declarations
from segeval.reports import console
from segeval.version import __version__


def add_command(app: typer.Typer, name: str, command: Subcommand[Any], call: Callable[[dict[str, Any]], None]) -> None:
    """`call` receives the options that were typed, as text, by their names."""
    options = declarations(command.options)
    names = [declared.name for declared in options]

    def callback(**parsed: Any) -> None:
        given = {name: parsed[name] for name in names if parsed[name] not in (None, [], ())}
        call(given | {name: False for name in names if parsed.get(f"no_{name}")})

    parameters = [parameter for declared in options for parameter in _parameters(declared)]
    callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    callback.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    epilog = "\b\nExamples:\n" + "\n".join(f"  {example}" for example in command.examples)
    summary = command.help.partition("\n")[0]
    app.command(
        name,
        cls=_GroupedCommand,
        help=command.help,
        short_help=summary,
        epilog=epilog,
        rich_help_panel=command.purpose,
        context_settings={"obj": command},
    )(callback)


def _unchecked(parameters: list[Any]) -> list[Any]:
    """Values pass as they were typed. The options check them, and typer's own checks are slow to import."""

    def process(parameter: Any, ctx: Any, value: Any) -> Any:
        if parameter.required and parameter.value_is_missing(value):
            return type(parameter).process_value(parameter, ctx, value)  # typer words the refusal
        return parameter.callback(ctx, parameter, value) if parameter.callback else value

    for parameter in parameters:
        parameter.process_value = partial(process, parameter)
    return parameters


class CommandGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _unchecked(super().get_params(ctx))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """The commands under their headings, and then the options."""
        commands: dict[str, Any] = dict(self.commands)
        width = max(map(len, commands))
        for purpose in get_args(Purpose):
            with formatter.section(purpose):
                own = [name for name, command in commands.items() if command.rich_help_panel == purpose]
                formatter.write_dl([(name.ljust(width), commands[name].short_help) for name in own])
        with formatter.section("Options"):
            formatter.write_dl([record for option in self.get_params(ctx) if (record := option.get_help_record(ctx))])


class _GroupedCommand(TyperCommand):
    """Plain help, which is quick to print and to search, with the options under headings."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _unchecked(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["brief_help"] = "--help" not in args
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """-h shows the common options in one list. --help shows all."""
        common = ctx.obj.common_options.split() if ctx.meta["brief_help"] else []
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx)
            if record and (parameter.name in common or not common):
                name = record[0].partition(" <")[0]  # typer adds an argument's Python type
                heading = "Common options (--help shows all)" if common else getattr(parameter, "rich_help_panel", None)
                groups.setdefault(heading or "Help", []).append((name, record[1]))
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records, col_max=24)


def _parameters(declared: Declaration) -> list[inspect.Parameter]:
    """Values stay text and default to None: the options check them, and a config file may supply them."""

    def parameter(name: str, annotation: Any, info: Any) -> inspect.Parameter:
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=info, annotation=annotation)

    about, default = declared.about, declared.default
    kind: Any = bool if declared.kind is bool else str
    annotation = (list[kind] if declared.is_list else kind) | None
    help_text = about.help
    if declared.kind is not bool and default not in (None, (), REQUIRED):
        values = default if declared.is_list else [default]
        shown = (f"{value:g}" if declared.kind is float else str(value) for value in values)
        help_text += f" [default: {','.join(shown)}]"
    shared: dict[str, Any] = {"help": help_text, "show_default": False, "rich_help_panel": declared.heading}
    if about.is_argument:
        return [
            parameter(
                declared.name,
                annotation,
                typer.Argument(... if default is REQUIRED else None, metavar=about.metavar or declared.flag, **shared),
            )
        ]
    flags = (about.short, declared.flag) if about.short else (declared.flag,)
    if declared.kind is bool:
        undo = typer.Option(None, f"--no-{declared.flag[2:]}", hidden=True)  # to overrule a config file
        return [
            parameter(declared.name, annotation, typer.Option(None, *flags, **shared)),
            parameter(f"no_{declared.name}", annotation, undo),
        ]
    metavar = about.metavar or "|".join(map(str, declared.choices)) or ("PATH" if declared.kind is Path else "VALUE")
    if declared.choices:
        shared["autocompletion"] = lambda: list(map(str, declared.choices))
    info = typer.Option(... if default is REQUIRED else None, *flags, metavar=metavar, **shared)
    return [parameter(declared.name, annotation, info)]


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
    with logging_style(quiet=values.get("quiet", False)):
        try:
            result = command.run(options)
        except command.shows_despite as error:
            if command.show and error.result is not None:
                command.show(error.result, options)
            raise
        if command.show:
            command.show(result, options)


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

    segeval COMMAND -h shows the common options, and --help shows all.
    """
