from segeval.cli.declare import Command
from segeval.cli.printing import print_summary
from segeval.options.evaluate import SummarizeOptions


def summarize(options: SummarizeOptions) -> None:
    """Join shards or single-case results, or regroup a result.

    No image is read. Gaps, duplicates and differing settings are refused.
    """
    from segeval.api.summarize import run_summarize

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
