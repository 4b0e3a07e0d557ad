"""Reading segeval.toml for one command. The same file may serve them all."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from segeval.errors import UsageError, suggestion
from segeval.labels.tables import LabelTable, apply_label_tables, keyed, label_tables
from segeval.options.schema import Declaration, Options, declarations
from segeval.user_files import read_toml

# An option that is given directly sets aside those of the file that it cannot be combined with.
_REPLACES = {
    "binary": ("label",),
    "label": ("binary",),
    "labels": ("label", "binary", "instances"),
    "pairs": ("ref", "pred", "auto", "corrected", "ref_where", "pred_where", "case_from"),
    "ref": ("pairs",),
    "pred": ("pairs",),
    "auto": ("pairs",),
    "corrected": ("pairs",),
    "jobs": ("scheduler",),
}
# The file's options that mean nothing while another is off.
_NEEDS = {"overlay": "report", "plot_label": "report"}

Commands = Mapping[str, type[Options]]  # by name


def apply_config(path: Path, options: type[Options], given: Mapping[str, Any], commands: Commands) -> dict[str, Any]:
    """The command's values from the file, with those that were given over them."""
    own = _by_name(options)
    given = {name: own[name].checked(value) if name in own else value for name, value in given.items()}
    stored, tables = _read(path, options, {name: kind for name, kind in commands.items() if "config" in _by_name(kind)})
    replaced = {other for name, others in _REPLACES.items() if given.get(name) for other in others}
    stored = {name: value for name, value in stored.items() if name not in replaced}
    stored, given = apply_label_tables(tables, stored, given)
    values = {name: value for name, value in stored.items() if name in own} | given
    idle = {name for name, needed in _NEEDS.items() if needed in own and not values.get(needed)} - given.keys()
    return {name: value for name, value in values.items() if name not in idle}


def _read(path: Path, options: type[Options], commands: Commands) -> tuple[dict[str, Any], list[LabelTable]]:
    """The top level, then the command's own table. `check` is a kind of `evaluate`, so it reads both."""
    document = keyed(read_toml(path), str(path))
    sections = {
        name: keyed(document.pop(key), f"{path}, [{name}]")
        for key in list(document)
        if isinstance(document[key], dict) and (name := key.replace("_", "-")) in commands
    }
    values, tables = _read_section(path, str(path), document, options, commands)
    for name in filter(sections.__contains__, commands):  # all are checked, so that a mistake shows at the first run
        own_values, own_tables = _read_section(path, f"{path}, [{name}]", sections[name], commands[name], {})
        if issubclass(options, commands[name]):
            values, tables = values | own_values, own_tables or tables
    return values, tables


def _read_section(
    path: Path, place: str, section: dict[str, Any], options: type[Options], shared_with: Commands
) -> tuple[dict[str, Any], list[LabelTable]]:
    """Options that belong only to the commands in `shared_with` are ignored."""
    own = _by_name(options)
    known = {name for kind in (options, *shared_with.values()) for name in _by_name(kind)} - {"config"}
    values: dict[str, Any] = {}
    tables: list[LabelTable] = []
    for key, value in section.items():
        if key in ("label", "labels") and isinstance(value, dict):
            tables += label_tables(value, path)
        elif key not in known:
            nearest = suggestion(key, [*known, *shared_with] if isinstance(value, dict) else known)
            raise UsageError(place, f"{key} is not an option{nearest}", "Correct or remove it")
        elif key in own:
            try:
                values[key] = _value(own[key], value, path)
            except UsageError as error:
                # Two commands may use one name differently: phantom's `labels` is a number.
                if not (shared_with and _accepts(shared_with["evaluate"], key, value, path)):
                    raise UsageError(f"{place}, {key}", error.cause, error.remedy) from None
    return values, tables


def _value(declared: Declaration, value: Any, path: Path) -> Any:
    if isinstance(value, dict) and "=" not in (declared.about.metavar or ""):
        raise UsageError(declared.flag, "it is a table", f"Write {declared.name} = VALUE")
    if declared.kind is float and any("," in str(item) for item in (value if isinstance(value, list) else [value])):
        remedy = "Write decimals with a point, and several numbers as [1, 5]"
        raise UsageError(declared.flag, f"{value!r} is not valid: the comma could be a decimal comma", remedy)
    value = declared.checked(value)
    if declared.kind is not Path:
        return value
    return tuple(path.parent / item for item in value) if declared.is_list else path.parent / value


def _accepts(options: type[Options], name: str, value: Any, path: Path) -> bool:
    with suppress(KeyError, UsageError):
        _value(_by_name(options)[name], value, path)
        return True
    return False


def _by_name(options: type[Options]) -> dict[str, Declaration]:
    return {declared.name: declared for declared in declarations(options)}
