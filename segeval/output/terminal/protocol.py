"""A protocol's aggregate for the terminal."""

from segeval.metrics.protocols.catalogue import PROTOCOLS
from segeval.output.numbers import number
from segeval.output.terminal.layout import columns, wrapped
from segeval.stats.table import Table, rows_of

_MOST_LABELS_IN_FULL = 4
_UNITS = ("_mm", "_ml", "_pct", "_voxels", "_lesions", "_error", "tp", "fp", "fn", "tn")


def protocol_text(summary: Table) -> str:
    """From protocol_summary.csv: the protocol's definition, then its values."""
    if not summary["protocol"]:
        return "The protocol had no case to score."
    name = summary["protocol"][0]
    cells = {}
    for row in rows_of(summary):
        is_score = not row["metric"].endswith(_UNITS)
        cells[row["label"], row["metric"]] = number(row["value"], "" if is_score else "amount")
    labels, metrics = (list(dict.fromkeys(summary[column])) for column in ("label", "metric"))
    if len(labels) > _MOST_LABELS_IN_FULL:
        lines = [["Label", *metrics[:2]], *([it, *(cells[it, metric] for metric in metrics[:2])] for it in labels)]
    else:
        lines = [["Label", *labels], *([metric, *(cells[it, metric] for it in labels)] for metric in metrics)]
    pooling = (
        "Totals over all cases." if name == "picai" else "Means over all cases that define them, lesion-free or not."
    )
    heading = wrapped(f"By the rules of {PROTOCOLS[name].definition}")
    return "\n".join([*heading, "", *columns(lines), "", pooling])
