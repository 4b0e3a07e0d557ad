"""`segeval volumes`: volumes and outliers, with no reference."""

import math

from segeval.commands import Subcommand, show_summary
from segeval.options.groups import FileOptions, PageOptions, RunOptions
from segeval.options.schema import REQUIRED, FilePath, Options, group, option
from segeval.options.settings import Settings


class VolumesOptions(Options):
    """Inputs."""

    masks: FilePath = option(REQUIRED, "A folder, a file or a pattern.", argument=True)
    outlier_score: float = option(
        3.5,
        "List values for review if they are this many robust standard deviations from their label's median.",
        metavar="Z",
        within=(0, math.inf),
    )
    run: RunOptions = group(RunOptions())
    files: FileOptions = group(FileOptions(), without=("pairs",))
    settings: Settings = group(Settings(), only=("label_options", "reading", "spacing", "connectivity", "missing"))
    page: PageOptions = group(PageOptions())


command = Subcommand(
    VolumesOptions,
    "segeval.commands.volumes.measurement:run_volumes",
    help="""Measure masks and find outliers, without a reference.

    OUT gets volumes.csv, lesions.csv, review.csv (what to look at first, and why) and summary.csv.
    """,
    present="segeval.commands.volumes.volumes_page:PRESENTATION",
    show=show_summary,
    purpose="Other studies",
    common_options="masks outlier_score out jobs images binary label threshold report",
    examples=(
        "segeval volumes predictions -o volumes",
        "segeval volumes 'organs/{case}/{label}.nii.gz' -o volumes",
    ),
)
