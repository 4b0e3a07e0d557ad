from segeval.cli.declare import Command
from segeval.options.raters import RatersOptions


def raters(options: RatersOptions) -> None:
    """Measure agreement between raters, and write their consensus.

    OUT gets pairwise.csv, summary.csv, consensus/ and agreement/. A rater may lack some cases.
    """
    from segeval.api.raters import run_raters
    from segeval.output.console import show
    from segeval.output.terminal.studies import raters_text

    result = run_raters(options)
    if not options.quiet:
        show(raters_text(result.tables))


command = Command(
    RatersOptions,
    raters,
    examples=(
        "segeval raters rater1 rater2 rater3 -o agreement",
        "segeval raters rater1 rater2 rater3 --pred predictions --consensus staple -o agreement",
    ),
)
