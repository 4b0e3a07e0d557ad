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
        REQUIRED,
        "Two or more result folders. NAME=FOLDER names a method. NAME='PATTERN' gives it several runs.",
        argument=True,
    )
    metrics: Sequence[str] = option(
        (),
        "Metrics or families of metrics, separated by commas, or all. By default, the main metrics.",
        metavar="NAMES",
    )
    primary: Sequence[str] = option(
        (),
        "The metrics that decide which method is better. By default, those named in --metrics, or else the"
        " protocol's, or else Dice and the proportion clean.",
        metavar="NAMES",
    )
    baseline: str | None = option(None, "Test each method only against this one.", metavar="NAME")
    margin: Sequence[str] = option(
        (), "Judge non-inferiority and equivalence within this margin, such as dice=0.02.", metavar="METRIC=SIZE"
    )
    run: RunOptions = group(RunOptions(), only=("out", "config", "quiet"))
    subjects: SubjectOptions = group(SubjectOptions())
    page: PageOptions = group(PageOptions())

    def __post_init__(self) -> None:
        if isinstance(self.results, Mapping):
            object.__setattr__(self, "results", _assignments(self.results))
        if isinstance(self.margin, Mapping):
            object.__setattr__(self, "margin", _assignments(self.margin))
        super().__post_init__()


def _assignments(mapping: Mapping[str, object]) -> list[str]:
    """As on the command line, where a name is repeated for each of its values."""
    lists = {name: value if isinstance(value, list | tuple) else [value] for name, value in mapping.items()}
    return [f"{name}={value}" for name, values in lists.items() for value in values]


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
        "segeval compare base='runs/base_*' ours='runs/ours_*' --baseline base --report -o paper",
        "segeval compare results/a results/b -o comparison --metadata cases.csv --subject patient",
    ),
)
