"""What `raters`, `edits`, `apply-rules`, `volumes` and `phantom` share."""

from dataclasses import dataclass

from segeval.options.config import ConfigOptions
from segeval.options.declare import FilePath, option
from segeval.options.running import ConsoleOptions, WorkerOptions


@dataclass(frozen=True, kw_only=True)
class StudyOptions(ConsoleOptions, WorkerOptions, ConfigOptions):
    """Result."""

    out: FilePath | None = option(None, "The result folder.", metavar="OUT", short="-o")
    overwrite: bool = option(False, "Replace another command's result there, or a rules.toml that was edited.")
