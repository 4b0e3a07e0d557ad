"""The options of `report`, and of `--report` in the other commands."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass

from segeval.errors import UsageError, suggestion
from segeval.options.config import ConfigOptions
from segeval.options.declare import REQUIRED, FilePath, Options, option
from segeval.options.running import ConsoleOptions, WorkerOptions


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
