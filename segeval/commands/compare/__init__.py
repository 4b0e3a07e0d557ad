"""`segeval compare`: paired statistics and ranks of methods."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from segeval.commands import Subcommand, show_summary
from segeval.options.groups import PageOptions, RunOptions
from segeval.options.schema import REQUIRED, FilePath, Options, group, option
from segeval.options.settings import SubjectOptions


@dataclass(frozen=True, kw_only=True)
class CompareOptions(Options):
    """Inputs."""

    results: Collection[FilePath] = option(  # or a mapping from names to folders
        REQUIRED, "Two or more result folders. Write NAME=FOLDER to name a method.", argument=True
    )
    metrics: Sequence[str] = option(
        (),
        "Metrics or families of metrics, separated by commas, or all. By default, the main metrics. Fewer metrics"
        " make Holm's correction less strict.",
        metavar="NAMES",
    )
    run: RunOptions = group(RunOptions(), only=("out", "config", "quiet"))
    subjects: SubjectOptions = group(SubjectOptions())
    page: PageOptions = group(PageOptions())

    def __post_init__(self) -> None:
        if isinstance(self.results, Mapping):
            object.__setattr__(self, "results", [f"{name}={path}" for name, path in self.results.items()])
        super().__post_init__()


command = Subcommand(
    CompareOptions,
    "segeval.commands.compare.comparison:run_compare",
    help="""Compare methods that were scored on the same references.

    OUT gets comparison.csv (paired differences, intervals and tests), ranks.csv and scores.csv. No image is read.
    The results must have the same references, cases and metric settings.
    """,
    present="segeval.commands.compare.comparison_page:PRESENTATION",
    show=show_summary,
    examples=(
        "segeval compare results/unet results/transformer -o results/comparison",
        "segeval compare ours=results/run7 baseline=results/run1 -o comparison --metrics dice,hd95_mm",
        "segeval compare results/a results/b -o comparison --metadata cases.csv --subject patient",
    ),
)
