"""`--group-by COLUMN[:EDGE,EDGE]`: each case's group, by a cell's text or by bins of its number."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from segeval.dataset.metadata import Metadata
from segeval.errors import UsageError
from segeval.labels.names import spelling

_WITH_EDGES = re.compile(r"(?P<column>.+):(?P<edges>[-+0-9.,\s]*[0-9][-+0-9.,\s]*)")


def group_column(text: str) -> str:
    """The column of --metadata that a --group-by names."""
    return _parse(text)[0]


def case_groups(metadata: Metadata, group_by: Sequence[str]) -> dict[str, dict[str, str]]:
    """By --group-by as typed, then by case, in the order of the groups. A blank cell gives "", which comes last."""
    groups = {}
    for text in group_by:
        column, edges = _parse(text)
        if edges:
            names = [f"<{edges[0]:.12g}", *(f"{low:.12g} to <{high:.12g}" for low, high in pairwise(edges))]
            names += [f">={edges[-1]:.12g}", ""]
            places = {
                case: len(names) - 1 if number is None else bisect_right(edges, number)
                for case, number in metadata.numbers(column).items()
            }
            groups[text] = {case: names[places[case]] for case in sorted(places, key=places.__getitem__)}
        else:
            groups[text] = dict(sorted(metadata.column(column).items(), key=lambda item: _natural_order(item[1])))
    return groups


def _parse(text: str) -> tuple[str, list[float]]:
    if not (match := _WITH_EDGES.fullmatch(text)):
        return text, []
    try:
        edges = [float(edge) for edge in match["edges"].split(",")]
    except ValueError:
        edges = []
    if not edges or any(low >= high for low, high in pairwise(edges)):
        remedy = "Use a point for decimals, and commas between the edges, for example age:50,65"
        raise UsageError(f"--group-by {text}", "the edges of the bins must be increasing numbers", remedy)
    return match["column"].strip(), edges


def _natural_order(group: str) -> tuple[bool, list[tuple[int, str]], str]:
    """Site 2 before site 10."""
    parts = enumerate(re.split(r"([0-9]+)", spelling(group)))
    keys = [(len(part.lstrip("0")), part.lstrip("0")) if place % 2 else (0, part) for place, part in parts]
    return not group, keys, group
