"""The options of `evaluate` and `summarize`."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from segeval.errors import UsageError
from segeval.options.config import ConfigOptions
from segeval.options.declare import REQUIRED, FilePath, option
from segeval.options.pairing import PairingOptions
from segeval.options.report import WithReportOptions
from segeval.options.running import ConsoleOptions, OverwriteOptions, WorkerOptions
from segeval.options.scoring import Settings
from segeval.options.statistics import StatisticsOptions


@dataclass(frozen=True, kw_only=True)
class SummaryOptions(WithReportOptions, ConsoleOptions, StatisticsOptions):
    """Output."""

    case_files: bool = option(False, "Also write each case's rows to cases/<case>.csv.")
    require: Sequence[str] = option(
        (),
        "Exit with 3 unless this holds: 'dice>=0.7', 'core:hd95_mm.median<=5'. Repeatable.",
        metavar="LIMIT",
    )
    json: bool = option(False, "Print the summary as JSON, in place of the table.")


@dataclass(frozen=True)
class InputOptions(PairingOptions):
    """Inputs."""

    ref: FilePath | None = option(None, "Reference masks: a folder, a file or a pattern.", metavar="MASKS", short="-r")
    pred: FilePath | None = option(None, "Predicted masks: a folder, a file or a pattern.", metavar="MASKS", short="-p")


@dataclass(frozen=True, kw_only=True)
class RestartOptions(OverwriteOptions, WorkerOptions):
    """Running."""

    shard: str | None = option(None, "Score only part I of N, into OUT/shards/I-of-N.", metavar="I/N")

    @property
    def shard_numbers(self) -> tuple[int, int] | None:
        if self.shard is None:
            return None
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,5})\s*", self.shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            remedy = "Give I/N with I from 1 to N and N below 100,000, as in 3/8"
            raise UsageError("--shard", f"{self.shard!r} is no shard", remedy)
        return int(match[1]), int(match[2])


@dataclass(frozen=True)
class EvaluateOptions(InputOptions, Settings, SummaryOptions, RestartOptions, ConfigOptions):
    """Result."""

    out: FilePath | None = option(None, "The result folder.", metavar="OUT", short="-o")


@dataclass(frozen=True)
class SummarizeOptions(SummaryOptions, OverwriteOptions, ConfigOptions):
    """Inputs and result."""

    results: Sequence[FilePath] = option(REQUIRED, "Result folders, or folders that hold them.", argument=True)
    out: FilePath | None = option(None, "The result folder.", metavar="OUT", short="-o")
    _: KW_ONLY
    expect: FilePath | None = option(None, "Refuse unless each of these references has a result.", metavar="MASKS")
