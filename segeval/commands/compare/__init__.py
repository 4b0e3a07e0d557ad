"""`segeval compare`: paired statistics and ranks of methods."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field
from typing import Any, Literal

from segeval.commands import Subcommand, show_summary
from segeval.options.groups import PageOptions, RunOptions
from segeval.options.schema import REQUIRED, FilePath, Options, group, option
from segeval.options.settings import SubjectOptions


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
    rank: Literal["cases", "means", "wins"] | None = option(
        None,
        "Write leaderboard.csv over all labels and primary metrics: rank each case and then average, average and"
        " then rank, or count significant wins.",
    )
    group_by: Sequence[str] = option(
        (), "Also compare within each group of this column of --metadata, such as site or age:50,65.", metavar="COLUMN"
    )
    external: Sequence[str] = option(
        (),
        "A method's results on an external test set. Give it for every method. SET/NAME=FOLDER names the test set.",
        metavar="NAME=FOLDER",
    )
    run: RunOptions = group(RunOptions(), only=("out", "config", "quiet"))
    subjects: SubjectOptions = group(SubjectOptions())
    page: PageOptions = group(PageOptions())
    in_memory: dict[str, Any] = field(default_factory=dict)  # Python's results, by the text that stands for each

    def __post_init__(self) -> None:
        if isinstance(self.results, list | tuple) or hasattr(self.results, "records"):
            object.__setattr__(self, "results", [self._stand_in(result) for result in _listed(self.results)])
        for name in ("results", "external", "margin"):
            if isinstance(mapping := getattr(self, name), Mapping):
                texts = [f"{key}={self._stand_in(item)}" for key, value in mapping.items() for item in _listed(value)]
                object.__setattr__(self, name, texts)
        super().__post_init__()
        if self.group_by:
            self.subjects.require_metadata("--group-by")

    def _stand_in(self, value: Any) -> Any:
        """Options hold text and paths, so a `Result` is put aside."""
        if not hasattr(value, "records"):
            return value
        text = next((text for text, known in self.in_memory.items() if known is value), None)
        text = text or f"<result {len(self.in_memory) + 1}>"
        self.in_memory[text] = value
        return text


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


command = Subcommand(
    CompareOptions,
    "segeval.commands.compare.comparison:run_compare",
    help="""Compare methods that were scored on the same references.

    OUT gets comparison.csv (paired differences, intervals and tests), ranks.csv and scores.csv. No image is read.
    The results must have the same references, cases and metric settings.
    """,
    present="segeval.commands.compare.comparison_page:PRESENTATION",
    show=show_summary,
    purpose="Work with results",
    common_options="results metrics baseline margin rank out metadata subject report",
    examples=(
        "segeval compare results/unet results/transformer -o results/comparison",
        "segeval compare base='runs/base_*' ours='runs/ours_*' --baseline base --report -o paper",
        "segeval compare results/a results/b -o comparison --metadata cases.csv --subject patient",
    ),
)
