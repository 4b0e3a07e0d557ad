"""The plots of a comparison, for one label."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from segeval.commands.compare.comparison import ALPHA
from segeval.errors import format_list, pluralize
from segeval.report.charts import MOST_ROWS, Estimates, IntervalChart, Scale, floats, scatter, shortened
from segeval.report.console import printable
from segeval.report.display import (
    NONE,
    Cell,
    Listing,
    Notice,
    Page,
    Panel,
    Plot,
    Row,
    Sheet,
    count_cell,
    estimate,
    estimate_text,
    header,
    in_words,
    row_estimate,
    small_sample,
    title,
    unit_of,
    value_text,
)
from segeval.report.label_results import LabelResults
from segeval.report.sentences import HOW_RESAMPLED, MISSING_FATES, in_plane_sentence, input_sentences, metric_sentences
from segeval.report.study_page import Study, in_order
from segeval.report.terminal import columns, small_group_warning, wrapped
from segeval.stats.bootstrap import RESAMPLES
from segeval.stats.paired import first_rankings
from segeval.stats.summary import HEADLINE
from segeval.table import Table


def measure(row: Row) -> str:
    if row["group"] != "lesion_free":
        return title(row["metric"])
    return f"{'Share clean' if row['metric'] == 'dice' else title(row['metric'])} (lesion-free)"


def comparison_plots(label: LabelResults) -> list[Plot | None]:
    rankings = first_rankings(label.rows("ranks"))
    return [_difference_plot(label), *(_case_plot(label, it) for it in rankings[:1]), *map(_stability, rankings)]


def _difference_plot(label: LabelResults) -> Plot | None:
    """For two methods, every measure on the first one's scale. For more, the first measure of every pair."""
    tests = [row for row in label.rows("comparison") if row["difference"] is not None]
    if not tests:
        return None
    first, unit = tests[0], unit_of(tests[0]["metric"])
    pairs = [f"{shortened(it['method_a'], 26)} \N{MINUS SIGN} {shortened(it['method_b'], 26)}" for it in tests]
    if len({(it["method_a"], it["method_b"]) for it in tests}) == 1:
        named = [(measure(it), it) for it in tests if unit_of(it["metric"]) == unit]
        axis, about = f"Difference, {unit}".rstrip(", "), f"{first['method_a']} minus {first['method_b']}"
    else:
        named = [(pair, it) for pair, it in zip(pairs, tests, strict=True) if measure(it) == measure(first)]
        axis, about = f"Difference in {measure(first)}", "The first method minus the second"
    names, rows = zip(*named[:MOST_ROWS], strict=True)
    sizes = [f"{it['n']:,}{' *' * bool(it['better'])}" for it in rows]
    series = [Estimates.of(rows, ("difference", "ci_low", "ci_high"))]
    chart = IntervalChart(Scale(axis), "At the right, n", names, sizes, series, zero_line=True)
    caption = f"{about}: the mean and its 95% interval. A star marks a difference that holds after Holm's correction."
    return Plot("differences", "Paired differences", caption, chart, chart.inches)


def _case_plot(label: LabelResults, ranking: list[Row]) -> Plot | None:
    if ranking[0]["group"] != "lesioned":
        return None
    metric, names = ranking[0]["metric"], [it["method"] for it in ranking[:2]]
    scores = label.tables["scores"].group_by("method")
    y, x = (floats(scores[name][metric]) for name in names)
    lesioned = floats(scores[names[0]]["lesioned"]) == 1
    x, y = x[lesioned], y[lesioned]
    is_score = not unit_of(metric) and not ((np.fmin(x, y) < 0) | (np.fmax(x, y) > 1)).any()
    up, across = (Scale(f"{title(metric)}: {shortened(it)}", "score" if is_score else "linear") for it in names)
    heading, caption = "The best two, case by case", "On the dotted line, they score the same."
    return scatter("paired-cases", heading, caption, f"lesioned {label.image}", (across, x), (up, y), diagonal=True)


def _stability(ranking: list[Row]) -> Plot | None:
    first, rows = ranking[0], ranking[:MOST_ROWS]
    if first["rank_low"] is None:
        return None
    chart = IntervalChart(
        Scale("Rank (1 is best)", "count"),
        f"n = {first['n']:,}. At the right, the share of first places",
        [it["method"] for it in rows],
        [f"{it['share_first']:.0%}" for it in rows],
        [Estimates.of(rows, ("rank", "rank_low", "rank_high"))],
    )
    caption = "The observed rank, and the range of 95% of the ranks when the cases are resampled."
    if first["kendall_tau"] is not None:
        caption += f" Mean Kendall's tau to the observed ranking: {first['kendall_tau']:.2f}."
    name = f"ranks-{first['group'].replace('_', '-')}"
    return Plot(name, f"Rank stability: {measure(first)}", caption, chart, chart.inches)


_MOST_TESTS_IN_THE_HEADLINE = 16
_TESTS = {
    "sign_flip": "a two-sided sign-flip permutation test",
    "mcnemar": "McNemar's exact test for the share of clean images",
    "delong": "DeLong's test for AUROC",
}


def comparison_page(study: Study) -> Page:
    facts = [pluralize(len(study.names), "method"), study.case_count]
    study.notices.append(
        Notice("info", "All methods were scored on identical references, with the same metric settings.")
    )
    return study.page(
        "Comparison of methods",
        facts,
        partial(_panel, study),
        comparison_plots,
        partial(_overview, study),
        partial(_methods, study),
        _cases(study),
    )


def _panel(study: Study, label: LabelResults) -> Panel:
    tests = label.rows("comparison")
    panel = Panel(label.name, [_ranks(study, label)] * bool(label.rows("ranks")), _verdicts(label, tests))
    differences = _differences(study, tests, "Paired differences")
    if len(tests) <= _MOST_TESTS_IN_THE_HEADLINE:
        panel.headline.append(differences)
    elif tests:
        first = [it for it in tests if measure(it) == measure(tests[0])]
        panel.headline.append(_differences(study, first, f"Paired differences in {measure(tests[0])}"))
        panel.details.append(replace(differences, title="Every paired difference", name=None))
    return panel


def _ranks(study: Study, label: LabelResults) -> Sheet:
    rankings = first_rankings(label.rows("ranks"))
    titles, rows = [Cell("Method")], {it["method"]: [Cell(it["method"])] for own in rankings[:1] for it in own}
    for ranking in rankings:
        first = ranking[0]
        titles += [
            Cell(measure(first).partition(" (lesion-free")[0], f"{_group(first)}, n = {first['n']:,}"),
            Cell("Rank"),
        ]
        for it in ranking:
            spread = f"[{it['rank_low']}, {it['rank_high']}]" if it["rank_low"] is not None else ""
            value = row_estimate(it, unit_of(it["metric"]))
            rows[it["method"]] += [value, Cell(str(it["rank"]), spread)]
    note = "Mean [95% interval], and rank [the range of 95% of the resamples]." + label.averaging_and_n
    return Sheet(study.heading("Ranking", label), titles, list(rows.values()), note, "table")


def _group(row: Row) -> str:
    return str(row["group"]).replace("_", "-")


def _differences(study: Study, tests: Sequence[Row], title: str) -> Sheet:
    is_pair = len(study.names) == 2
    rows = [
        [
            *([] if is_pair else [Cell(f"{it['method_a']} \N{MINUS SIGN} {it['method_b']}")]),
            Cell(measure(it)),
            count_cell(it["n"]),
            estimate(it["difference"], it["ci_low"], it["ci_high"], unit_of(it["metric"])),
            Cell(NONE if it["p_holm"] is None else "< 0.001" if it["p_holm"] < 0.001 else f"{it['p_holm']:.3f}"),
            Cell(it["better"] or (NONE if it["same_cases"] else "not judged")),
        ]
        for it in tests
    ]
    titles = header(*([] if is_pair else ["Methods"]), "Measure", "n", "Difference", "p (Holm)", "Better")
    note = f"{study.names[0]} minus {study.names[1]}. " * is_pair
    note += f"Mean [95% interval, uncorrected]. Better: p < {ALPHA} after Holm's correction for {_test_count(study)}."
    note += " Not judged: defined on different images for the two." * any(not it["same_cases"] for it in tests)
    return Sheet(title, titles, rows, note + study.labels[0].averaging_and_n, "table-differences", 1 if is_pair else 2)


def _test_count(study: Study) -> str:
    return pluralize(sum(p is not None for p in study.tables["comparison"]["p"]), "test")


def _verdicts(label: LabelResults, tests: Sequence[Row]) -> list[Notice]:
    wins: dict[str, dict[str, None]] = {}
    for it in tests:
        if it["better"]:
            loser = it["method_b" if it["better"] == it["method_a"] else "method_a"]
            wins.setdefault(f"{it['better']} is better than {loser}", {})[measure(it)] = None
    texts = [f"{pair} in: {'; '.join(measures)}." for pair, measures in wins.items()]
    texts = texts if len(texts) <= 4 else [f"In at least one measure, {format_list(wins, 4)}."]
    if any(it["p"] is not None and it["same_cases"] and not it["better"] for it in tests):
        where = "In the other measures that were judged" if wins else "In the measures that were judged"
        texts.append(f"{where}, no difference was shown. There may still be one: see the intervals.")
    elif not wins:
        texts.append("No difference could be judged.")
    size = max((it["n"] for it in tests if it["group"] == "lesioned"), default=0)
    if label.unit == "scan":  # n counts slices, which are not independent
        size = len({it["case"] for it in label.rows("scores") if it["lesioned"]})
    return [*(Notice("info", text) for text in texts), *small_sample(size, f"lesioned {label.unit}")]


def _overview(study: Study) -> Sheet:
    rows, titles = [], set[str]()
    for label in study.labels:
        ranking = next((own for own in first_rankings(label.rows("ranks")) if own[0]["group"] == "lesioned"), [])
        values = {it["method"]: row_estimate(it, unit_of(it["metric"])) for it in ranking}
        titles.update(map(measure, ranking))
        decided = sum(bool(it["better"]) for it in label.rows("comparison"))
        size = count_cell(ranking[0]["n"] if ranking else 0)
        rows.append([Cell(label.name), size, *(values.get(it, Cell(NONE)) for it in study.names), count_cell(decided)])
    note = f"{format_list(sorted(titles))} in lesioned images: mean [95% interval]. Differences: Holm's p < {ALPHA}."
    return Sheet("Methods by label", header("Label", "n", *study.names, "Differences"), rows, note)


def _cases(study: Study) -> Listing:
    scores = study.tables["scores"]
    metric = list(scores)[list(scores).index("clean") + 1 :]
    name = metric[0] if metric else "clean"
    by_image: dict[tuple[Any, ...], list[float | None]] = {}
    for row in Table({it: scores[it] for it in ("case", "label", "slice", "lesioned", name) if it in scores}).rows():
        if row["lesioned"]:
            by_image.setdefault((row["case"], row["label"], row.get("slice")), []).append(row[name])
    table = Table({column: [key[place] for key in by_image] for place, column in enumerate(("case", "label"))})
    table |= {"slice": [key[2] for key in by_image]} if "slice" in scores else {}
    known = [[float(it) for it in values if it is not None] for values in by_image.values()]
    table["range"] = [max(it) - min(it) if it else None for it in known]
    columns = {"slice": ("Slice", "")}
    for place, method in enumerate(study.names):
        table[str(place)] = [None if (it := values[place]) is None else float(it) for values in by_image.values()]
        columns[str(place)] = (method, unit_of(name))
    note = (
        f"{measure({'metric': name, 'group': 'lesioned'})} in each lesioned image. The largest disagreement is first."
    )
    ordered = in_order(table, [-(it or 0) for it in table["range"]])
    return study.listing("Cases", ordered, columns | {"range": ("Range", unit_of(name))}, note)


def _methods(study: Study) -> list[str]:
    comparison, thresholds = study.tables["comparison"], study.run["thresholds"]
    made = {test for test, p in zip(comparison["test"], comparison["p"], strict=True) if p is not None}
    used = "; ".join(text for name, text in _TESTS.items() if name in made)
    settings = replace(study.settings, threshold=None)
    own = [f"{it:g} for {name}" for name, it in zip(study.names, thresholds.values(), strict=True) if it is not None]
    ranks = study.tables["ranks"]["rank_low"]
    again = f", and again in each of {RESAMPLES:,} resamples" * any(it is not None for it in ranks)
    return [
        f"The methods {in_words(study.names)} were scored on the same references of "
        f"{study.case_count} and compared using {study.version}.",
        *input_sentences(settings, with_roi=study.run.get("with_roi", False)),
        *([f"Predicted values were foreground above {in_words(own)}."] if own else []),
        _geometry(study),
        *["Predicted voxels beyond the reference's field of view were left out."] * (settings.outside == "ignore"),
        *_missing(study),
        f"Lesioned and lesion-free {'slices' if settings.slices else 'images'} were compared apart.",
        *metric_sentences(settings, set(comparison["metric"])),
        *[in_plane_sentence(settings)] * bool(settings.slices),
        *study.intervals(),
        *[f"Paired differences were tested ({used}), with Holm's correction over {_test_count(study)}."] * bool(used),
        *[f"Methods were ranked by their means{again}."] * bool(ranks),
    ]


def _geometry(study: Study) -> str:
    rule = f"Any prediction on another grid was resampled onto the reference's ({HOW_RESAMPLED})"
    if any("only some methods were scored with --ignore-geometry" in note for note in study.run["notes"]):
        return f"{rule}, except that some methods were compared by voxel index."
    return "Voxels were compared by index." if study.settings.ignore_geometry else f"{rule}."


def _missing(study: Study) -> Iterator[str]:
    """run.json has each method's own rule only in its notes."""
    for stored, name in zip(study.run["methods"], study.names, strict=True):
        for note in study.run["notes"]:
            if rule := re.match(rf"{re.escape(stored)} has no prediction \(--missing (\w+)\)", note):
                yield f"Cases for which {name} had no usable prediction were {MISSING_FATES[rule[1]]}."
    absent = study.run.get("absent_references", {})
    if absent.get("structures"):
        fate = MISSING_FATES[study.settings.missing_ref]
        yield f"Structures that were absent from a reference (n = {absent['structures']:,}) were {fate}."
    if absent.get("cases"):
        yield f"Cases without a reference mask (n = {absent['cases']:,}) were taken as lesion-free."


_MOST_PAIRS_IN_FULL = 3
_UNTESTED = "Too few images, or too little spread, to test"
_UNEVEN = "Not judged, as they are defined on different images"
_Row = Mapping[str, Any]


def comparison_text(tables: dict[str, Table]) -> str:
    pairs: dict[str, dict[tuple[str, str], list[_Row]]] = defaultdict(lambda: defaultdict(list))
    ranks: dict[str, list[_Row]] = defaultdict(list)
    for row in tables["comparison"].rows():
        pairs[row["label"]][row["method_a"], row["method_b"]].append(row)
    for row in tables["ranks"].rows():
        ranks[row["label"]].append(row)
    describe = _in_full if sum(map(len, pairs.values())) <= _MOST_PAIRS_IN_FULL else _in_brief
    blocks = []
    for label, by_pair in pairs.items():
        blocks += [_ranking(label, ranks[label]), describe(by_pair)]
    tests = pluralize(sum(p is not None for p in tables["comparison"]["p"]), "test")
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
        verdicts = _verdict_lines(first, second, rows)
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


def _verdict_lines(first: str, second: str, rows: list[_Row]) -> dict[str, list[_Row]]:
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
