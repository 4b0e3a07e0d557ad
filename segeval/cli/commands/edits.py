from segeval.cli.declare import Command
from segeval.options.edits import EditsOptions


def edits(options: EditsOptions) -> None:
    """Validate a method by the corrections that people made to its masks.

    OUT gets edits.csv (a row for each edit), summary.csv (the effort) and rules.toml (proposed group edits).
    """
    from segeval.api.edits import run_edits
    from segeval.output.console import show
    from segeval.output.terminal.studies import edits_text

    result = run_edits(options)
    if not options.quiet:
        show(edits_text(result.tables))


command = Command(
    EditsOptions,
    edits,
    examples=(
        "segeval edits --auto predictions --corrected corrected -o edits",
        "segeval edits --auto predictions --corrected corrected --audited final --groups -o edits",
    ),
)
