"""Groups of options that several commands share."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from segeval.errors import UsageError, suggestion
from segeval.options.schema import FilePath, Options, group, option
from segeval.options.settings import Settings, StatisticsOptions


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """Finding files."""

    pairs: FilePath | None = option(
        None, "A CSV with the columns case, ref, pred and perhaps roi, in place of the masks.", metavar="FILE.csv"
    )
    case: str | None = option(None, "The name of a single pair of files, or the one case to take.", metavar="NAME")
    images: FilePath | None = option(
        None, "The scans: DICOM series give an RTSTRUCT or SEG its grid, and reports draw on them.", metavar="DIR"
    )
    roi: FilePath | None = option(
        None, "Score only inside these masks: a folder, a pattern or one file for all.", metavar="MASKS"
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    """Running."""

    out: FilePath | None = option(None, "The result folder.", metavar="OUT", short="-o")
    config: FilePath | None = option(None, "A TOML file of options. Those given directly win.", metavar="segeval.toml")
    overwrite: bool = option(False, "Delete the stored results of cases that this run lacks.")
    quiet: bool = option(False, "Print no table, progress or notes; only errors.", short="-q")
    jobs: int | None = option(
        None,
        "Worker processes. By default, one for each CPU really available.",
        metavar="N",
        short="-j",
        within=(1, 4096),
    )
    scheduler: str | None = option(None, "Run the cases on this Dask cluster.", metavar="ADDRESS")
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


@dataclass(frozen=True, kw_only=True)
class PageOptions(Options):
    """Report."""

    report: bool = option(False, "Also write report.html, and figures, tables and methods in paper/.")
    overlay: Sequence[str] = option(
        (), "In a report on evaluate or summarize, also draw this case. Repeatable.", metavar="CASE"
    )
    plot_label: Sequence[str] = option(
        (), "Among very many labels, also give this one its own plots. Repeatable.", metavar="LABEL"
    )
    hide_names: bool = option(False, "Number the cases in the report, for names that could identify a patient.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.overlay or self.plot_label) and not self.report:
            raise UsageError("--overlay" if self.overlay else "--plot-label", "it needs a report", "Add --report")

    def refuse_report_without(self, out: FilePath | None) -> None:
        if self.report and out is None:
            raise UsageError("--report", "it needs a result folder", "Give one with -o")

    def refuse_unknown_overlays(self, cases: Collection[str]) -> None:
        for name in self.overlay:
            if name not in cases:
                cause = f"there is no case {name}{suggestion(name, cases)}"
                raise UsageError("--overlay", cause, "Name it as the case column of cases.csv does")

    def shown_names(self, cases: Iterable[str]) -> dict[str, str]:
        """Hidden, each case is its place in the order of the CSV files."""
        names = sorted(set(cases))
        digits = len(str(len(names)))
        return {name: f"#{place:0{digits}}" if self.hide_names else name for place, name in enumerate(names, 1)}


@dataclass(frozen=True, kw_only=True)
class SummaryOptions(Options):
    """Output."""

    statistics: StatisticsOptions = group(StatisticsOptions())
    case_files: bool = option(False, "Also write each case's rows to cases/<case>.csv.")
    require: Sequence[str] = option(
        (),
        "Exit with 3 unless this holds: 'dice>=0.7', 'core:hd95_mm.median<=5'. Repeatable.",
        metavar="LIMIT",
    )
    json: bool = option(False, "Print the summary as JSON, in place of the table.")


# TEMPORARY: the former base classes.
@dataclass(frozen=True, kw_only=True)
class WithReportOptions(PageOptions):
    _marker = "report"


@dataclass(frozen=True, kw_only=True)
class ConsoleOptions(RunOptions):
    _marker = "quiet"


@dataclass(frozen=True, kw_only=True)
class WorkerOptions(RunOptions):
    _marker = "jobs"


@dataclass(frozen=True, kw_only=True)
class MaskStudyOptions(RunOptions):
    _marker = "overwrite"


@dataclass(frozen=True, kw_only=True)
class LesionOptions(Options):
    settings: Settings = group(Settings(), only=("label_options", "reading", "connectivity", "spacing"))


StudyOptions = RunOptions
ScanOptions = RegionOptions = FileOptions
