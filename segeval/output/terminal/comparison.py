"""A comparison for stdout, in plain words."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from segeval.errors import counted
from segeval.output.console import printable
from segeval.output.numbers import estimate_text, unit_of, value_text
from segeval.output.terminal.layout import columns, wrapped
from segeval.output.terminal.summary import small_group_warning
from segeval.stats.comparison import ALPHA
from segeval.stats.ranking import first_rankings
from segeval.stats.summary import HEADLINE
from segeval.stats.table import Table, rows_of

_MOST_PAIRS_IN_FULL = 3
_UNTESTED = "Too few images, or too little spread, to test"
_UNEVEN = "Not judged, as they are defined on different images"
_Row = Mapping[str, Any]


def comparison_text(tables: dict[str, Table]) -> str:
    pairs: dict[str, dict[tuple[str, str], list[_Row]]] = defaultdict(lambda: defaultdict(list))
    ranks: dict[str, list[_Row]] = defaultdict(list)
    for row in rows_of(tables["comparison"]):
        pairs[row["label"]][row["method_a"], row["method_b"]].append(row)
    for row in rows_of(tables["ranks"]):
        ranks[row["label"]].append(row)
    describe = _in_full if sum(map(len, pairs.values())) <= _MOST_PAIRS_IN_FULL else _in_brief
    blocks = []
    for label, by_pair in pairs.items():
        blocks += [_ranking(label, ranks[label]), describe(by_pair)]
    tests = counted(sum(p is not None for p in tables["comparison"]["p"]), "test")
    legend = (
        f"Mean [95% interval]. Better: p < {ALPHA} after Holm's correction for {tests}. "
        "Methods that cannot be told apart may still differ: see the intervals."
    )
    sizes = (row["n"] for rows in ranks.values() for row in rows if row["group"] == "lesioned")
    blocks.append(wrapped(legend) + small_group_warning(sizes))
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _ranking(label: str, rows: list[_Row]) -> list[str]:
    rankings = first_rankings(rows)
    if not rankings:
        return [f"Label {printable(label)}"]
    firsts = [ranking[0] for ranking in rankings]
    shown = [{row["method"]: row for row in ranking} for ranking in rankings]
    lines = [
        ["", *(cell for it in firsts for cell in (f"{it['group'].replace('_', '-').capitalize()}, n = {it['n']}", ""))],
        [f"Label {label}", *(cell for it in firsts for cell in (_title(it, with_group=False), "Rank"))],
    ]
    for method in shown[0]:
        lines.append([method])
        for row in (by_method[method] for by_method in shown):
            spread = f" [{row['rank_low']}-{row['rank_high']}]" if row["rank_low"] != row["rank_high"] else ""
            value = estimate_text(row["value"], row["ci_low"], row["ci_high"], unit_of(row["metric"]))
            lines[-1] += [value, f"{row['rank']}{spread}"]
    return columns(lines, gap=2)


def _in_full(by_pair: dict[tuple[str, str], list[_Row]]) -> list[str]:
    lines = []
    for (first, second), rows in by_pair.items():
        verdicts = _verdicts(first, second, rows)
        table = iter(
            columns([["", "difference", "p (Holm)"], *(_cells(it) for its in verdicts.values() for it in its)])
        )
        lines += ["", *wrapped(f"{first} minus {second}"), next(table)]
        for verdict, members in verdicts.items():
            lines += [*wrapped(f"{verdict}:", indent=2), *(next(table) for _ in members)]
    return lines[1:]


def _cells(row: _Row) -> list[str]:
    difference = estimate_text(row["difference"], row["ci_low"], row["ci_high"], unit_of(row["metric"]))
    return [f"    {_title(row)}", difference, value_text(row["p_holm"], "")]


def _in_brief(by_pair: dict[tuple[str, str], list[_Row]]) -> list[str]:
    lines, undecided = [], defaultdict(list)
    unjudged: dict[str, dict[str, None]] = defaultdict(dict)
    for (first, second), rows in by_pair.items():
        for row in rows:
            if why := _why_unjudged(row):
                unjudged[why][_title(row)] = None
        for winner, loser in ((first, second), (second, first)):
            if won := [_title(row) for row in rows if row["better"] == winner]:
                lines += wrapped(f"{winner} is better than {loser} in: {'; '.join(won)}.")
        if not any(row["better"] for row in rows) and not all(map(_why_unjudged, rows)):
            undecided[first].append(second)
    measure = "judged measure" if unjudged else "measure"
    if lines:
        lines.append(f"In their other {measure}s, these pairs cannot be told apart.")
    for first, others in undecided.items():
        lines += wrapped(f"{first} cannot be told apart in any {measure} from {', '.join(others)}.")
    for why, titles in unjudged.items():
        lines += wrapped(f"{why}, for some or all pairs: {'; '.join(titles)}.")
    return lines


def _why_unjudged(row: _Row) -> str | None:
    return _UNEVEN if not row["same_cases"] else _UNTESTED if row["p"] is None else None


def _verdicts(first: str, second: str, rows: list[_Row]) -> dict[str, list[_Row]]:
    undecided = [row for row in rows if not row["better"] and row["n"]]
    verdicts = {
        f"{first} is better in": [row for row in rows if row["better"] == first],
        f"{second} is better in": [row for row in rows if row["better"] == second],
        "They cannot be told apart in": [row for row in undecided if not _why_unjudged(row)],
        **{why: [row for row in undecided if _why_unjudged(row) == why] for why in (_UNTESTED, _UNEVEN)},
    }
    return {verdict: members for verdict, members in verdicts.items() if members}


def _title(row: _Row, *, with_group: bool = True) -> str:
    name, is_free = str(row["metric"]), row["group"] == "lesion_free"
    title = "Share clean" if is_free and name == "dice" else "AUROC" if name == "auroc" else HEADLINE.get(name, name)
    return f"{title} (lesion-free)" if is_free and with_group else title
