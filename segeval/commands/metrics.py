"""The metric catalogue in words, for `segeval metrics` and the docs."""

import textwrap
from dataclasses import dataclass
from itertools import groupby

from segeval.commands import Subcommand
from segeval.metrics.registry import Metric, catalogue
from segeval.options.schema import Options, option
from segeval.report import console
from segeval.report.terminal import WIDTH


@dataclass(frozen=True, kw_only=True)
class MetricsOptions(Options):
    """Output."""

    markdown: bool = option(False, "Print a Markdown table.")


def metrics(options: MetricsOptions) -> None:
    console.show(catalogue_markdown() if options.markdown else catalogue_text())


command = Subcommand(
    MetricsOptions,
    "segeval.commands.metrics:metrics",
    help="List each metric's definition, unit, direction and empty-mask values.",
    examples=("segeval metrics",),
    needs_out=False,
)


_HEADINGS = ("Unit", "Better", "Missed", "Lesion-free")
_LEGEND = """\
Missed: the reference has the label and nothing was predicted.
Lesion-free: the reference does not have the label.
--metrics takes families, metrics or all. It also takes other percentiles
(hd99_mm) and tolerances (nsd_2mm). The default is
overlap,volume,surface,lesion."""


def catalogue_text() -> str:
    lines = []
    for family, metrics in groupby(catalogue().values(), lambda metric: metric.family):
        lines += [f"Family {family}", ""]
        for metric in metrics:
            facts = "; ".join(
                f"{name.lower()}: {fact}" for name, fact in zip(_HEADINGS, _facts(metric), strict=True) if fact
            )
            wrapped = textwrap.wrap(metric.definition, WIDTH - 6, break_on_hyphens=False)
            lines += [f"  {metric.name}", *(f"      {line}" for line in (*wrapped, facts))]
        lines.append("")
    return "\n".join([*lines, _LEGEND])


def catalogue_markdown() -> str:
    rows = [("Metric", "Family", "Definition", *_HEADINGS), ("---",) * (3 + len(_HEADINGS))]
    for metric in catalogue().values():
        rows.append((f"`{metric.name}`", metric.family, metric.definition.replace("|", "\\|"), *_facts(metric)))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _facts(metric: Metric) -> tuple[str, ...]:
    return (
        metric.unit,
        metric.better.value,
        metric.when_missed.value,
        "given" if metric.lesion_free else "empty",
    )
