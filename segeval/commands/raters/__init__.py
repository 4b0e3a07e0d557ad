"""`segeval raters`: agreement between raters, and their consensus."""

from collections.abc import Sequence
from typing import Literal

from segeval.commands import Subcommand, show_summary
from segeval.options.groups import FileOptions, PageOptions, RunOptions
from segeval.options.schema import REQUIRED, FilePath, Options, group, option
from segeval.options.settings import Settings, SubjectOptions


class ConsensusOptions(Options):
    """Consensus."""

    consensus: Literal["majority", "staple", "union", "intersection"] = option(
        "majority", "How to combine the raters' masks."
    )
    ties: Literal["background", "foreground"] = option(
        "background", "In a majority vote, the result for a voxel that exactly half of the raters marked."
    )


class RatersOptions(Options):
    """Inputs."""

    masks: Sequence[FilePath] = option(REQUIRED, "A folder, a file or a pattern for each rater.", argument=True)
    names: Sequence[str] = option(
        (), "The raters' names, separated by commas. By default, the names of their folders.", metavar="NAMES"
    )
    pred: FilePath | None = option(
        None, "A method's masks, to compare with the raters' masks.", metavar="MASKS", short="-p"
    )
    margin: float | None = option(
        None,
        "Test whether the method is non-inferior: its Dice may be at most this much lower than each rater's.",
        metavar="DICE",
        within=(0, 1),
    )
    run: RunOptions = group(RunOptions())
    files: FileOptions = group(FileOptions(), without=("pairs",))
    voting: ConsensusOptions = group(ConsensusOptions())
    settings: Settings = group(
        Settings(),
        without=("slices", "organs", "pred_suffix", "prediction", "confusion", "lesion_distances"),
    )
    subjects: SubjectOptions = group(SubjectOptions())
    page: PageOptions = group(PageOptions())


command = Subcommand(
    RatersOptions,
    "segeval.commands.raters.agreement:run_raters",
    help="""Measure agreement between raters, and write their consensus.

    OUT gets summary.csv, by_rater.csv, pairwise.csv, consensus/ and agreement/. A rater may lack some cases.
    """,
    present="segeval.commands.raters.raters_page:PRESENTATION",
    show=show_summary,
    purpose="Other studies",
    common_options="masks names pred margin out jobs images consensus binary label report",
    examples=(
        "segeval raters rater1 rater2 rater3 -o agreement",
        "segeval raters rater1 rater2 rater3 --pred predictions --consensus staple -o agreement",
    ),
)
