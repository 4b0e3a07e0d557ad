"""What `check` found, for stdout."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from segeval.errors import counted, listing
from segeval.output.console import printable
from segeval.output.terminal.layout import columns
from segeval.stats.table import Table, rows_of

_Row = dict[str, Any]


def check_text(tables: dict[str, Table]) -> str:
    """The long list comes first, so that the short ones stay on the screen."""
    pairs = list(rows_of(tables["pairs"]))
    if not pairs:
        return "No case could be read."
    states = Counter(row["alignment"] or row["status"] for row in pairs)
    total = f"{counted(len(pairs), 'case')}: " + ", ".join(
        f"{count:,} {state}" for state, count in states.most_common()
    )
    verdict = [] if tables["problems"]["problem"] else ["No problem found: evaluate would go through."]
    blocks = [_pairs(pairs), _grids(pairs), _labels(tables["labels"], pairs), [total, *verdict]]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _pairs(pairs: list[_Row]) -> list[str]:
    titles = {"ref": "Reference", "pred": "Prediction", "roi": "Region"}
    lines, cells = [], [["Case", *(row["case"] for row in pairs)]]
    for role, title in titles.items():
        if paths := [row[role] for row in pairs if row[role]]:
            folder = _shared_folder(paths)
            lines += [f"{title}s in {printable(folder)}"] if folder else []
            cells.append([title, *((row[role] or "-").removeprefix(folder) for row in pairs)])
    cells.append(["Grid", *(row["alignment"] or row["status"] for row in pairs)])
    return [*lines, *columns(list(zip(*cells, strict=True)), gap=2)]


def _shared_folder(paths: list[str]) -> str:
    """With its last separator; empty if there is none."""
    prefix = os.path.commonprefix([f"{Path(path).parent}{os.sep}" for path in paths])  # noqa: RUF071
    folder = prefix[: prefix.rfind(os.sep) + 1]
    return "" if folder == f".{os.sep}" else folder


def _grids(pairs: list[_Row]) -> list[str]:
    cases: dict[tuple[str, ...], list[str]] = {}
    for row in pairs:
        if row["difference"]:
            cases.setdefault((row["difference"], row["ref_grid"], row["pred_grid"]), []).append(row["case"])
    lines = ["Grids that differ"] if cases else []
    for (difference, ref, pred), names in cases.items():
        lines += [f"{printable(listing(names, 5))}: {difference}", f"  reference   {ref}", f"  prediction  {pred}"]
    return lines


def _labels(labels: Table, pairs: list[_Row]) -> list[str]:
    rows = [(row["label"], f"{row['references']:,}", f"{row['predictions']:,}") for row in rows_of(labels)]
    empty = (f"{sum(row[column] == '' for row in pairs):,}" for column in ("ref_labels", "pred_labels"))
    lines = [("Value or segment", "References", "Predictions"), *rows, ("(empty mask)", *empty)]
    if "scored_as" in labels:
        cells = ("Scored as", *(name or "-" for name in labels["scored_as"]), "")
        lines = [(*line, cell) for line, cell in zip(lines, cells, strict=True)]
    return columns(lines)
