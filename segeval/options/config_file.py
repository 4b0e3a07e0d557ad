"""Reading segeval.toml for one command. The same file may serve them all."""

import pkgutil
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from segeval.errors import UsageError, suggestion
from segeval.labels.tables import LabelTable, keyed, label_tables, with_label_tables
from segeval.options.schema import Declaration, Options, declarations
from segeval.user_files import read_toml

# An option that is given directly sets aside those of the file that it cannot be combined with.
_SETS_ASIDE = {
    "binary": ("label",),
    "label": ("binary",),
    "labels": ("label", "binary", "instances"),
    "pairs": ("ref", "pred", "auto", "corrected"),
    "ref": ("pairs",),
    "pred": ("pairs",),
    "auto": ("pairs",),
    "corrected": ("pairs",),
    "jobs": ("scheduler",),
}
# The file's options that mean nothing while another is off.
_NEEDS = {"overlay": "report", "plot_label": "report"}
_BY_NAME = ("alias", "label_tolerance")  # lists of NAME=..., in which only the same name conflicts


def merged(path: Path, options: type[Options], given: dict[str, Any]) -> dict[str, Any]:
    """The command's values from the file, with those that were given over them."""
    own = _by_name(options)
    given = {name: own[name].checked(value) if name in own else value for name, value in given.items()}
    stored, tables = _read(path, options)
    for name in (name for name in _SETS_ASIDE if given.get(name)):
        stored = {key: value for key, value in stored.items() if key not in _SETS_ASIDE[name]}
    stored, given = with_label_tables(tables, stored, given)
    values = {name: value for name, value in stored.items() if name in own} | given
    for name in _BY_NAME:
        if given.get(name) and name in stored:
            entries = {text.partition("=")[0].strip().casefold(): text for text in (*stored[name], *given[name])}
            values[name] = tuple(entries.values())
    idle = {name for name, needed in _NEEDS.items() if needed in own and not values.get(needed)} - given.keys()
    return {name: value for name, value in values.items() if name not in idle}


def command_name(options: type) -> str:
    """ "apply-rules" for ApplyRulesOptions."""
    return "-".join(re.findall(r"[A-Z][a-z]*", options.__name__.removesuffix("Options"))).lower()


def _read(path: Path, options: type[Options]) -> tuple[dict[str, Any], list[LabelTable]]:
    """The top level, then the command's own table. `check` is a kind of `evaluate`, so it reads both."""
    document = keyed(read_toml(path), str(path))
    sections = {
        name: keyed(document.pop(key), f"{path}, [{name}]")
        for key in list(document)
        if isinstance(document[key], dict) and (name := key.replace("_", "-")) in _commands()
    }
    values, tables = _section(path, str(path), document, options, shared=True)
    checked = {  # all of them, so that a slip shows at the first run
        name: _section(path, f"{path}, [{name}]", section, _commands()[name], shared=False)
        for name, section in sections.items()
    }
    for name in map(command_name, reversed(options.__mro__)):
        if name in checked:
            values, tables = values | checked[name][0], checked[name][1] or tables
    return values, tables


def _section(
    path: Path, place: str, section: dict[str, Any], options: type[Options], *, shared: bool
) -> tuple[dict[str, Any], list[LabelTable]]:
    """In the shared section, the options of other commands are passed over."""
    own = _by_name(options)
    values: dict[str, Any] = {}
    tables: list[LabelTable] = []
    for key, value in section.items():
        if key in ("label", "labels") and isinstance(value, dict):
            tables += label_tables(value, path)
        elif key in own and key != "config":
            try:
                values[key] = _value(own[key], value, path)
            except UsageError as error:
                if not (shared and _is_for_evaluate(own[key], value, path)):
                    raise UsageError(f"{place}, {key}", error.cause, error.remedy) from None
        else:
            known = {name for it in (_commands().values() if shared else [options]) for name in _by_name(it)}
            known.remove("config")
            if key not in known:
                nearest = suggestion(key, [*known, *_commands()] if isinstance(value, dict) else known)
                raise UsageError(place, f"{key} is no option{nearest}", "Correct or remove it")
    return values, tables


def _value(declared: Declaration, value: Any, path: Path) -> Any:
    if isinstance(value, dict) and declared.name not in _BY_NAME:
        raise UsageError(declared.flag, "it is a table", f"Write {declared.name} = VALUE")
    if declared.kind is float and any("," in str(item) for item in (value if isinstance(value, list) else [value])):
        remedy = "Write decimals with a point, and several numbers as [1, 5]"
        raise UsageError(declared.flag, f"{value!r} is not valid: its comma may be a decimal one", remedy)
    value = declared.checked(value)
    if declared.kind is not Path:
        return value
    return tuple(path.parent / item for item in value) if declared.is_list else path.parent / value


def _is_for_evaluate(declared: Declaration, value: Any, path: Path) -> bool:
    """Whether `evaluate` has another option of this name, which takes the value: phantom's `labels` is a number."""
    with suppress(KeyError, UsageError):
        _value(_by_name(_commands()["evaluate"])[declared.name], value, path)
        return True
    return False


def _by_name(options: type[Options]) -> dict[str, Declaration]:
    return {declared.name: declared for declared in declarations(options)}


@cache
def _commands() -> dict[str, type[Options]]:
    """The options of each command that takes --config."""
    package = import_module("segeval.options")
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return {command_name(it): it for it in _descendants(Options) if "config" in _by_name(it)}


def _descendants(options: type[Options]) -> Iterator[type[Options]]:
    for child in options.__subclasses__():
        yield child
        yield from _descendants(child)
