"""The metric catalogue in words, for `segeval metrics` and the docs."""

import textwrap
from collections.abc import Iterable
from itertools import groupby
from typing import TYPE_CHECKING

from segeval.commands import Subcommand
from segeval.options.schema import Options, option

if TYPE_CHECKING:
    from segeval.metrics.registry import Metric

_TEXT_WIDTH = 74  # after the indent
_HEADINGS = ("Unit", "Better", "Missed", "Lesion-free")
_LEGEND = """\
Missed: the reference has the label and nothing was predicted.
Lesion-free: the reference does not have the label.
--metrics takes families, metrics or all. It also takes other percentiles
(hd99_mm) and tolerances (nsd_2mm). The default is
overlap,volume,surface,lesion."""


class MetricsOptions(Options):
    """Output."""

    markdown: bool = option(False, "Print a Markdown table.")


command = Subcommand(
    MetricsOptions,
    "segeval.commands.metrics:metrics",
    help="List each metric's definition, unit, direction and empty-mask values.",
    examples=("segeval metrics",),
    needs_out=False,
)


def metrics(options: MetricsOptions) -> None:
    # Imported here, so that --help loads no NumPy.
    from segeval.metrics.registry import catalogue
    from segeval.reports import console

    describe = _markdown if options.markdown else _text
    console.show(describe(catalogue().values()))


def _text(catalogue: Iterable["Metric"]) -> str:
    lines = []
    for family, members in groupby(catalogue, lambda metric: metric.family):
        lines += [f"Family {family}", ""]
        for metric in members:
            facts = [f"{name.lower()}: {fact}" for name, fact in zip(_HEADINGS, _facts(metric), strict=True) if fact]
            wrapped = textwrap.wrap(metric.definition, _TEXT_WIDTH, break_on_hyphens=False)
            if metric.citation:
                wrapped += textwrap.wrap(f"Source: {metric.citation}.", _TEXT_WIDTH, break_on_hyphens=False)
            lines += [f"  {metric.name}", *(f"      {line}" for line in (*wrapped, "; ".join(facts)))]
        lines.append("")
    return "\n".join([*lines, _LEGEND])


def _markdown(catalogue: Iterable["Metric"]) -> str:
    rows = [("Metric", "Family", "Definition", *_HEADINGS, "Source"), ("---",) * (4 + len(_HEADINGS))]
    for metric in catalogue:
        definition = metric.definition.replace("|", "\\|")
        rows.append((f"`{metric.name}`", metric.family, definition, *_facts(metric), metric.citation))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _facts(metric: "Metric") -> tuple[str, ...]:
    return metric.unit, metric.better.value, metric.when_missed.value, "given" if metric.lesion_free else "empty"
