"""`segeval summarize`: join or regroup stored results."""

from segeval.cli.builder import Command
from segeval.commands.evaluate import SummarizeOptions, print_summary


def summarize(options: SummarizeOptions) -> None:
    """Join shards or single-case results, or regroup a result.

    No image is read. Gaps, duplicates and differing settings are refused.
    """
    from segeval.commands.summarize.summarizing import run_summarize

    print_summary(lambda: run_summarize(options), options)


command = Command(
    SummarizeOptions,
    summarize,
    examples=(
        "segeval summarize results -o results",
        "segeval summarize per_case/* --expect labels -o results",
        "segeval summarize results -o by_site --metadata cases.csv --group-by site",
    ),
)
