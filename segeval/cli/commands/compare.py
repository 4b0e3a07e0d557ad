from segeval.cli.declare import Command
from segeval.options.compare import CompareOptions
from segeval.output import console


def compare(options: CompareOptions) -> None:
    """Compare methods that were scored on the same references.

    OUT gets comparison.csv (paired differences, intervals and tests), ranks.csv and scores.csv. No image is read.
    Results whose references, cases or metric settings differ are refused.
    """
    from segeval.api.compare import run_compare
    from segeval.output.terminal.comparison import comparison_text

    result = run_compare(options)
    if not options.quiet:
        console.show(comparison_text(result.tables))


command = Command(
    CompareOptions,
    compare,
    examples=(
        "segeval compare results/unet results/transformer -o results/comparison",
        "segeval compare ours=results/run7 baseline=results/run1 -o comparison --metrics dice,hd95_mm",
        "segeval compare results/a results/b -o comparison --metadata cases.csv --subject patient",
    ),
)
