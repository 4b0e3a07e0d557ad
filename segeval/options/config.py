"""Options from a TOML file, beneath those given directly."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from segeval.errors import UsageError, suggestion
from segeval.options.declare import FilePath, Options, declarations, option

AnyOptions = TypeVar("AnyOptions", bound=Options)


@dataclass(frozen=True, kw_only=True)
class ConfigOptions(Options):
    """Configuration."""

    config: FilePath | None = option(None, "A TOML file of options. Those given directly win.", metavar="segeval.toml")


def configured(options: type[AnyOptions], given: dict[str, Any]) -> AnyOptions:
    """The options that were given, over those of the config file that they name."""
    stored = {} if given.get("config") is None else _read_config(Path(given["config"]), options)
    return options(**stored | given)


def _read_config(path: Path, options: type[Options]) -> dict[str, Any]:
    import tomllib

    try:
        stored = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(path, f"it cannot be read ({error})", "Give a UTF-8 TOML file") from None
    known = {declared.name: declared for declared in declarations(options)}
    values = {key.replace("-", "_"): value for key, value in stored.items()}
    for key in values.keys() - known.keys():
        raise UsageError(path, f"{key} is no option{suggestion(key, known)}", "Correct or remove it")
    return values
