"""Groups of options that several commands share."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from segeval.errors import UsageError, suggestion
from segeval.options.schema import REQUIRED, FilePath, Options, option
from segeval.options.settings import LabelOptions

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


@dataclass(frozen=True, kw_only=True)
class LayoutOptions(Options):
    """Finding files."""

    images: FilePath | None = option(
        None,
        "The scans: DICOM series give an RTSTRUCT or SEG its grid, and reports draw on them.",
        metavar="DIR",
    )
    roi: FilePath | None = option(
        None, "Score only inside these masks: a folder, a pattern or one file for all.", metavar="MASKS"
    )


@dataclass(frozen=True, kw_only=True)
class PairingOptions(LayoutOptions):
    """Finding files."""

    pairs: FilePath | None = option(
        None, "A CSV with the columns case, ref, pred and perhaps roi, in place of -r and -p.", metavar="FILE.csv"
    )
    case: str | None = option(None, "The name of a single pair of files, or the one case to take.", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class ConsoleOptions(Options):
    """Output."""

    quiet: bool = option(False, "Print no table, progress or notes; only errors.", short="-q")


@dataclass(frozen=True, kw_only=True)
class WorkerOptions(Options):
    """Running."""

    jobs: int | None = option(
        None,
        "Worker processes. By default, one for each CPU really available.",
        metavar="N",
        short="-j",
        within=(1, 4096),
    )
    scheduler: str | None = option(None, "Run the cases on this Dask cluster.", metavar="ADDRESS")


@dataclass(frozen=True, kw_only=True)
class OverwriteOptions(Options):
    """Running."""

    overwrite: bool = option(False, "Delete the stored results of cases that this run lacks.")


@dataclass(frozen=True, kw_only=True)
class PageOptions(Options):
    """Report."""

    overlay: Sequence[str] = option(
        (), "In a report on evaluate or summarize, also draw this case. Repeatable.", metavar="CASE"
    )
    plot_label: Sequence[str] = option(
        (), "Among very many labels, also give this one its own plots. Repeatable.", metavar="LABEL"
    )
    hide_names: bool = option(False, "Number the cases in the report, for names that could identify a patient.")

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
class WithReportOptions(PageOptions):
    """Report."""

    report: bool = option(False, "Also write report.html, and figures, tables and methods in paper/.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.overlay or self.plot_label) and not self.report:
            raise UsageError("--overlay" if self.overlay else "--plot-label", "it needs a report", "Add --report")

    def refuse_report_without(self, out: FilePath | None) -> None:
        if self.report and out is None:
            raise UsageError("--report", "it needs a result folder", "Give one with -o")


@dataclass(frozen=True)
class ReportOptions(PageOptions, ConsoleOptions, WorkerOptions, ConfigOptions):
    """Inputs and result."""

    result: FilePath = option(REQUIRED, "A result folder.", argument=True)
    _: KW_ONLY
    images: FilePath | None = option(
        None, "The scans to draw on, named as the cases. By default, those given to evaluate.", metavar="DIR"
    )
    out: FilePath | None = option(None, "Write the report here, in place of RESULT.", metavar="OUT", short="-o")


@dataclass(frozen=True, kw_only=True)
class StudyOptions(ConsoleOptions, WorkerOptions, ConfigOptions):
    """Result."""

    out: FilePath | None = option(None, "The result folder.", metavar="OUT", short="-o")


@dataclass(frozen=True, kw_only=True)
class MaskStudyOptions(StudyOptions, OverwriteOptions):
    """Of the commands that read masks."""


@dataclass(frozen=True, kw_only=True)
class ScanOptions(Options):
    """Finding files."""

    images: FilePath | None = option(None, "DICOM series that give an RTSTRUCT or SEG its grid.", metavar="DIR")


@dataclass(frozen=True, kw_only=True)
class RegionOptions(ScanOptions):
    """Finding files."""

    roi: FilePath | None = option(
        None, "Look only inside these masks: a folder, a pattern or one file for all.", metavar="MASKS"
    )


@dataclass(frozen=True, kw_only=True)
class MethodOptions(RegionOptions):
    """Finding files."""

    missing: Literal["refuse", "empty", "skip"] = option(
        "refuse", "For a case without the method's mask: stop, take it as empty, or skip it (also an unreadable one)."
    )


@dataclass(frozen=True, kw_only=True)
class LesionOptions(LabelOptions):
    """Labels and values."""

    connectivity: Literal[6, 18, 26] = option(26, "The neighbours that join voxels into a lesion.")
    spacing: Sequence[float] | None = option(
        None,
        "The voxel size in mm of files with none, or with an identity affine.",
        metavar="X,Y[,Z]",
        within=(1e-6, 1e6),
    )
