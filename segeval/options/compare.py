"""The options of `compare`."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from segeval.options.config import ConfigOptions
from segeval.options.declare import REQUIRED, FilePath, option
from segeval.options.report import WithReportOptions
from segeval.options.running import ConsoleOptions
from segeval.options.statistics import SubjectOptions


@dataclass(frozen=True)
class CompareOptions(SubjectOptions, WithReportOptions, ConsoleOptions, ConfigOptions):
    """Inputs and result."""

    results: Collection[FilePath] = option(  # or a mapping from names to folders
        REQUIRED, "Two or more result folders. NAME=RESULT names a method.", argument=True
    )
    out: FilePath | None = option(None, "The folder for the comparison.", metavar="OUT", short="-o")
    _: KW_ONLY
    metrics: Sequence[str] = option(
        (),
        "Families or single metrics, between commas, or all, in place of the headline ones. "
        "The fewer the tests, the less Holm's correction costs.",
        metavar="NAMES",
    )

    def __post_init__(self) -> None:
        if isinstance(self.results, Mapping):
            object.__setattr__(self, "results", [f"{name}={path}" for name, path in self.results.items()])
        super().__post_init__()
