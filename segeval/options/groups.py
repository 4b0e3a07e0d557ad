"""Groups of options that several commands share."""

import re
from collections.abc import Collection, Iterable, Sequence

from segeval.errors import UsageError, suggestion
from segeval.options.schema import FilePath, Options, group, option
from segeval.options.settings import StatisticsOptions


class FileOptions(Options):
    """Finding files."""

    pairs: FilePath | None = option(
        None,
        "A CSV or Excel file that lists the masks, in the columns case, ref, pred and optionally roi.",
        metavar="FILE.csv",
    )
    case: str | None = option(
        None, "Process only this case. For single files, the name to give the case.", metavar="NAME"
    )
    images: FilePath | None = option(
        None,
        "The folder of scans. Reports draw on them. A DICOM series also gives an RTSTRUCT or SEG its grid.",
        metavar="DIR",
    )
    roi: FilePath | None = option(
        None, "Use only the voxels inside these masks: a folder, a pattern, or one file for all cases.", metavar="MASKS"
    )


class HeaderOptions(Options):
    """Finding files."""

    ref_where: Sequence[str] = option(
        (),
        "Use only the DICOM references with this attribute, such as ApprovalStatus=APPROVED. Repeatable.",
        metavar="CONDITION",
    )
    pred_where: Sequence[str] = option(
        (),
        "Use only the DICOM predictions with this attribute, such as 'Manufacturer=Auto*'. Repeatable.",
        metavar="CONDITION",
    )
    case_from: Sequence[str] = option(
        (), "Name the cases by these DICOM attributes, such as PatientID or PatientID,StudyDate.", metavar="ATTRIBUTES"
    )

    @property
    def is_given(self) -> bool:
        return bool(self.ref_where or self.pred_where or self.case_from)


class RunOptions(Options):
    """Running."""

    out: FilePath | None = option(None, "The result folder.", metavar="OUT", short="-o")
    config: FilePath | None = option(
        None, "Read options from this TOML file. Options that you give directly override it.", metavar="segeval.toml"
    )
    overwrite: bool = option(False, "Allow deleting the stored results of cases that are not in this run.")
    quiet: bool = option(False, "Print only errors.", short="-q")
    jobs: int | None = option(
        None,
        "The number of worker processes. By default, one for each available CPU.",
        metavar="N",
        short="-j",
        within=(1, 4096),
    )
    scheduler: str | None = option(None, "Run the cases on this Dask cluster.", metavar="ADDRESS")
    shard: str | None = option(None, "Process only part I of N, and write it to OUT/shards/I-of-N.", metavar="I/N")

    @property
    def shard_numbers(self) -> tuple[int, int] | None:
        if self.shard is None:
            return None
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,5})\s*", self.shard)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            remedy = "Give I/N with I from 1 to N and N below 100,000, such as 3/8"
            raise UsageError("--shard", f"{self.shard!r} is not a valid shard", remedy)
        return int(match[1]), int(match[2])


class PageOptions(Options):
    """Report."""

    report: bool = option(False, "Also write report.html, and the figures, tables and methods paragraph in paper/.")
    overlay: Sequence[str] = option(
        (), "Draw this case in the report, however well it scored. Repeatable.", metavar="CASE"
    )
    plot_label: Sequence[str] = option(
        (), "Give this label its own plots when there are too many labels to plot. Repeatable.", metavar="LABEL"
    )
    hide_names: bool = option(
        False, "Replace case names with numbers in the report, if names could identify a patient."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.overlay or self.plot_label) and not self.report:
            raise UsageError("--overlay" if self.overlay else "--plot-label", "it requires --report", "Add --report")

    def check_has_folder(self, out: FilePath | None) -> None:
        if self.report and out is None:
            raise UsageError("--report", "it requires a result folder", "Give one with -o")

    def check_overlays(self, cases: Collection[str]) -> None:
        for name in self.overlay:
            if name not in cases:
                cause = f"there is no case {name}{suggestion(name, cases)}"
                raise UsageError("--overlay", cause, "Use a name from the case column of cases.csv")

    def shown_names(self, cases: Iterable[str]) -> dict[str, str]:
        """Hidden, each case is its place in the order of the CSV files."""
        names = sorted(set(cases))
        digits = len(str(len(names)))
        return {name: f"#{place:0{digits}}" if self.hide_names else name for place, name in enumerate(names, 1)}


class SummaryOptions(Options):
    """Output."""

    statistics: StatisticsOptions = group(StatisticsOptions())
    case_files: bool = option(False, "Also write each case's rows to cases/<case>.csv.")
    require: Sequence[str] = option(
        (),
        "Fail, with exit status 3, unless this limit is met: 'dice>=0.7' or 'core:hd95_mm.median<=5'. Repeatable.",
        metavar="LIMIT",
    )
    limit: Sequence[str] = option(
        (),
        "Pass or fail each case by this limit, in qa.csv and qa.html: 'dice>=0.8' or 'Heart:hd95_mm<=5'. Repeatable.",
        metavar="LIMIT",
    )
    xlsx: bool = option(False, "Also write results.xlsx, with the summary, the cases by label and the settings.")
    json: bool = option(False, "Print JSON instead of a table.")


class RegionOptions(Options):
    """Regions."""

    regions: FilePath | None = option(
        None,
        "Also score each region of this atlas: one file for all cases, or a folder or pattern with one for each.",
        metavar="ATLAS",
    )
    region_names: FilePath | None = option(
        None,
        "The regions' names: a table with the columns index and name, or FreeSurfer's colour table.",
        metavar="FILE",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.region_names is not None and self.regions is None:
            raise UsageError("--region-names", "it requires --regions", "Add --regions ATLAS")
