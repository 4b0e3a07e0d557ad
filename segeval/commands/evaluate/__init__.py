"""`segeval evaluate`: score predictions against references."""

from typing import TYPE_CHECKING

from segeval.commands import Subcommand, show_summary
from segeval.errors import OutputError
from segeval.options.groups import FileOptions, HeaderOptions, PageOptions, RegionOptions, RunOptions, SummaryOptions
from segeval.options.schema import FilePath, Options, group, option
from segeval.options.settings import Settings
from segeval.reports import console

if TYPE_CHECKING:
    from segeval.commands.summarize import SummarizeOptions
    from segeval.pipeline.command import Result


class EvaluateOptions(Options):
    """Inputs."""

    ref: FilePath | None = option(None, "Reference masks: a folder, a file or a pattern.", metavar="MASKS", short="-r")
    pred: FilePath | None = option(None, "Predicted masks: a folder, a file or a pattern.", metavar="MASKS", short="-p")
    run: RunOptions = group(RunOptions())
    files: FileOptions = group(FileOptions())
    headers: HeaderOptions = group(HeaderOptions())
    settings: Settings = group(Settings())
    atlas: RegionOptions = group(RegionOptions())
    summary: SummaryOptions = group(SummaryOptions())
    page: PageOptions = group(PageOptions())


class ScoreOptions(Options):
    """Of `segeval.score`, which compares two arrays."""

    settings: Settings = group(
        Settings(),
        without=("missing", "missing_ref", "slices", "organs", "pred_suffix", "probabilities", "sweep", "invalid"),
    )


def show_cohort(result: "Result", options: "EvaluateOptions | SummarizeOptions") -> None:
    if "summary" not in result.tables:  # a shard has none
        return
    try:
        if options.summary.json:
            from segeval.reports.terminal import summary_json

            console.show(summary_json(result.tables["summary"]))
        else:
            show_summary(result, options)
    except OutputError:
        if result.folder is not None:  # the file exists only after a run that exits with 0
            (result.folder / "summary.csv").unlink(missing_ok=True)
        raise


command = Subcommand(
    EvaluateOptions,
    "segeval.commands.evaluate.evaluation:run_evaluate",
    help="""Score predicted masks against reference masks.

    Files are paired by name. OUT gets cases.csv, lesions.csv and summary.csv. A second run scores only what changed.

    Exit status: 0 done, 1 a case failed, 2 refused before any work, 3 a --require limit was not met.
    """,
    present="segeval.commands.evaluate.cohort_page:PRESENTATION",
    show=show_cohort,
    purpose="Score a method",
    common_options="ref pred out config images missing binary label threshold metadata group_by report",
    examples=(
        "segeval evaluate -r labels -p predictions -o results",
        "segeval evaluate -r labels -p predictions -o results --label core=1,3 --require 'dice>=0.7'",
        "segeval evaluate -r gt_segmentations -p nnUNet_results/Dataset001/TRAINER -o results",
        "segeval evaluate -r 'bids/{case}/anat/*_mask.nii.gz' -p maps -o results --threshold 0.5",
    ),
)
