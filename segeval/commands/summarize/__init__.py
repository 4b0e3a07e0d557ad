"""`segeval summarize`: join or regroup stored results."""

from collections.abc import Sequence

from segeval.commands import Subcommand
from segeval.commands.evaluate import show_cohort
from segeval.options.groups import PageOptions, RunOptions, SummaryOptions
from segeval.options.schema import REQUIRED, FilePath, Options, group, option


class SummarizeOptions(Options):
    """Inputs."""

    results: Sequence[FilePath] = option(REQUIRED, "Result folders, or folders that contain them.", argument=True)
    expect: FilePath | None = option(None, "Stop unless each of these reference masks has a result.", metavar="MASKS")
    run: RunOptions = group(RunOptions(), without=("jobs", "scheduler", "shard"))
    summary: SummaryOptions = group(SummaryOptions())
    page: PageOptions = group(PageOptions())


command = Subcommand(
    SummarizeOptions,
    "segeval.commands.summarize.summarizing:run_summarize",
    help="""Join shards or single-case results, or regroup a result.

    No image is read. Missing shards, duplicate cases and different settings are errors.
    """,
    present="segeval.commands.evaluate.cohort_page:PRESENTATION",
    show=show_cohort,
    purpose="Work with results",
    common_options="results expect out metadata subject group_by require report",
    examples=(
        "segeval summarize results -o results",
        "segeval summarize per_case/* --expect labels -o results",
        "segeval summarize results -o by_site --metadata cases.csv --group-by site",
    ),
)
