"""The command line, built from the commands' options."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from segeval.commands import Subcommand
from segeval.options.schema import REQUIRED, Declaration, declarations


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
    app.command(name, cls=_GroupedCommand, help=command.help, short_help=summary, epilog=epilog)(callback)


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


class _GroupedCommand(TyperCommand):
    """Plain help, which is quick to print and to search, with the options under headings."""

    def get_params(self, ctx: Any) -> list[Any]:
        return _unchecked(super().get_params(ctx))

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                name = record[0].partition(" <")[0]  # typer adds an argument's Python type
                groups.setdefault(getattr(parameter, "rich_help_panel", None) or "Help", []).append((name, record[1]))
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)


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
