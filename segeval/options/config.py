"""Options from a TOML file, beneath those given directly."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from segeval.options.declare import FilePath, Options, option

AnyOptions = TypeVar("AnyOptions", bound=Options)


@dataclass(frozen=True, kw_only=True)
class ConfigOptions(Options):
    """Configuration."""

    config: FilePath | None = option(None, "A TOML file of options. Those given directly win.", metavar="segeval.toml")


def configured(options: type[AnyOptions], given: dict[str, Any]) -> AnyOptions:
    """The options that were given, over those of the config file that they name."""
    if given.get("config") is None:
        return options(**given)
    from segeval.options.config_file import merged

    return options(**merged(Path(ConfigOptions(config=given["config"]).config or ""), options, given))
