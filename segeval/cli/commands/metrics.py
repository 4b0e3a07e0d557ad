from dataclasses import dataclass

from segeval.cli.declare import Command
from segeval.options.declare import Options, option
from segeval.output import console


@dataclass(frozen=True, kw_only=True)
class MetricsOptions(Options):
    """Output."""

    markdown: bool = option(False, "Print a Markdown table.")


def metrics(options: MetricsOptions) -> None:
    """List each metric's definition, unit, direction and empty-mask values."""
    from segeval.output.terminal.catalogue import catalogue_markdown, catalogue_text

    console.show(catalogue_markdown() if options.markdown else catalogue_text())


command = Command(MetricsOptions, metrics, examples=("segeval metrics",))
