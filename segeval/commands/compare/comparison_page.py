"""What `compare` shows: the ranking, and the paired differences."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from segeval.commands.compare.comparison import ALPHA
from segeval.errors import format_list, pluralize
from segeval.metrics.registry import in_words, metric_sentences
from segeval.reports.charts import MOST_ROWS, Estimates, IntervalChart, Plot, Scale, floats, scatter, shortened
from segeval.reports.display import (
    NONE,
    Block,
    Cell,
    Listing,
    Notice,
    Page,
    Panel,
    Presentation,
    Row,
    Sheet,
    count_cell,
    estimate_cell,
    mean_title,
    small_sample,
    text_cells,
    title,
    unit_of,
)
from segeval.reports.methods import (
    HOW_RESAMPLED,
    MISSING_FATES,
    in_plane_sentence,
    input_sentences,
    interval_sentences,
    version,
)
from segeval.reports.page import LabelResults, PlotMaker, Results, case_listing, fill_page
from segeval.stats.bootstrap import RESAMPLES
from segeval.stats.paired import first_rankings
from segeval.table import Table

_MOST_PAIRS_IN_THE_TERMINAL = 3
_MOST_VERDICTS_ON_THE_PAGE = 8
_MOST_TESTS_IN_THE_HEADLINE = 16
_CAVEAT = Notice("info", "Methods that cannot be told apart may still differ: see the intervals.")
_TESTS = {
    "sign_flip": "a two-sided sign-flip permutation test",
    "mcnemar": "McNemar's exact test for the proportion of clean images",
    "delong": "DeLong's test for AUROC",
}


def comparison_summary(results: Results) -> Iterator[Block]:
    """With many labels or methods, the verdicts stand for the tables of differences."""
    pairs = {label.name: _by_pair(label.rows("comparison")) for label in results.labels}
    is_brief = sum(map(len, pairs.values())) > _MOST_PAIRS_IN_THE_TERMINAL
    for label in results.labels:
        yield from _ranks(label)
        if not is_brief:
            yield from (_differences(results, tests, "Paired differences") for tests in pairs[label.name].values())
        yield from _verdicts(label)
        yield from _small_sample(label)
    if is_brief:
        yield Notice("info", _meaning_of_better(results))
    yield _CAVEAT


def comparison_page(results: Results) -> Page:
    facts = [pluralize(len(results.names), "method"), results.case_count]
    identical = Notice("info", "All methods were scored on identical references, with the same metric settings.")
    page = Page("Comparison of methods", facts, _listing(results), [_CAVEAT, identical])
    plots: list[PlotMaker] = [_difference_plot, _case_plot, _stability_plots]
    return fill_page(page, results, overview=_overview, panel=_panel, plots=plots, methods=_methods)


PRESENTATION = Presentation(comparison_summary, comparison_page)


def _measure(row: Row, *, with_group: bool = True) -> str:
    if row["group"] != "lesion_free":
        return mean_title(row["metric"])
    name = "Proportion clean" if row["metric"] == "dice" else mean_title(row["metric"])
    return f"{name} (lesion-free)" if with_group else name


def _by_pair(tests: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    pairs: dict[tuple[str, str], list[Row]] = {}
    for test in tests:
        pairs.setdefault((test["method_a"], test["method_b"]), []).append(test)
    return pairs


def _lesioned_ranking(label: LabelResults) -> list[Row]:
    return next((ranking for ranking in first_rankings(label.rows("ranks")) if ranking[0]["group"] == "lesioned"), [])


def _test_count(results: Results) -> str:
    return pluralize(sum(p is not None for p in results.tables["comparison"]["p"]), "test")


def _meaning_of_better(results: Results) -> str:
    return f"Better: p < {ALPHA} after Holm's correction for {_test_count(results)}."


def _panel(label: LabelResults) -> Panel:
    results, tests, verdicts = label.results, label.rows("comparison"), list(_verdicts(label))
    if (more := len(verdicts) - _MOST_VERDICTS_ON_THE_PAGE) > 0:
        verdicts[-more:] = [Notice("info", "The table of paired differences has the other verdicts.")]
    panel = Panel(label.name, _ranks(label), verdicts + _small_sample(label))
    differences = _differences(results, tests, "Paired differences")
    if len(tests) <= _MOST_TESTS_IN_THE_HEADLINE:
        panel.headline.append(differences)
    else:
        first = [test for test in tests if _measure(test) == _measure(tests[0])]
        panel.headline.append(_differences(results, first, f"Paired differences in {_measure(tests[0])}"))
        panel.details.append(replace(differences, title="Every paired difference", name=None))
    return panel


def _ranks(label: LabelResults) -> list[Sheet]:
    header, rows = [Cell("Method")], dict[str, list[Cell]]()
    for ranking in first_rankings(label.rows("ranks")):
        first = ranking[0]
        size = f"{first['group'].replace('_', '-')}, n = {first['n']:,}"
        header += [Cell(_measure(first, with_group=False), size), Cell("Rank")]
        for row in ranking:
            spread = "" if row["rank_low"] is None else f"[{row['rank_low']:.0f}, {row['rank_high']:.0f}]"
            cells = rows.setdefault(row["method"], [Cell(row["method"])])
            cells += [estimate_cell(row, unit_of(row["metric"])), Cell(str(row["rank"]), spread)]
    note = "Mean [95% interval], and rank [the range of 95% of the resamples]." + label.results.averaging_and_n
    return [Sheet(label.heading("Ranking"), header, list(rows.values()), note, "table")] if rows else []


def _differences(results: Results, tests: Sequence[Row], heading: str) -> Sheet:
    header = text_cells("Methods", "Measure", "n", "Difference", "p (Holm)", "Better")
    rows = [
        [
            Cell(f"{test['method_a']} \N{MINUS SIGN} {test['method_b']}"),
            Cell(_measure(test)),
            count_cell(test["n"]),
            estimate_cell(test, unit_of(test["metric"]), "difference"),
            Cell(NONE if test["p_holm"] is None else "< 0.001" if test["p_holm"] < 0.001 else f"{test['p_holm']:.3f}"),
            Cell(test["better"] or (NONE if test["same_cases"] else "not judged")),
        ]
        for test in tests
    ]
    note = f"Mean [95% interval, uncorrected]. {_meaning_of_better(results)}"
    if not all(test["same_cases"] for test in tests):
        note += " Not judged: defined on different images for the two."
    note += results.averaging_and_n
    if len(pairs := _by_pair(tests)) != 1:
        return Sheet(heading, header, rows, note, "table-differences", text_columns=2)
    header[3] = Cell("Difference", " minus ".join(*pairs))
    return Sheet(heading, header[1:], [row[1:] for row in rows], note, "table-differences")


def _verdicts(label: LabelResults) -> Iterator[Notice]:
    wins: list[str] = []
    undecided: dict[str, list[str]] = {}
    unjudged: dict[str, dict[str, None]] = {}
    for (first, second), tests in _by_pair(label.rows("comparison")).items():
        for test in tests:
            if test["n"] and (why := _why_unjudged(test)):
                unjudged.setdefault(why, {})[_measure(test)] = None
        for winner, loser in ((first, second), (second, first)):
            if won := [_measure(test) for test in tests if test["better"] == winner]:
                wins.append(f"{winner} is better than {loser} in: {'; '.join(won)}.")
        if not any(test["better"] for test in tests) and not all(map(_why_unjudged, tests)):
            undecided.setdefault(first, []).append(second)
    noun = "judged measure" if any(map(_why_unjudged, label.rows("comparison"))) else "measure"
    texts = [*wins, f"In their other {noun}s, these pairs cannot be told apart."] if wins else []
    texts += [
        f"{first} cannot be told apart in any {noun} from {', '.join(rest)}." for first, rest in undecided.items()
    ]
    texts += [f"{why}, for some or all pairs: {'; '.join(measures)}." for why, measures in unjudged.items()]
    return (Notice("info", text) for text in texts or ["No difference could be judged."])


def _why_unjudged(test: Row) -> str | None:
    if not test["same_cases"]:
        return "Not judged, as they are defined on different images"
    return "Too few images, or too little spread, to test" if test["p"] is None else None


def _small_sample(label: LabelResults) -> list[Notice]:
    unit = label.results.unit
    if unit == "scan":  # n counts slices, which are not independent
        size = len({row["case"] for row in label.rows("scores") if row["lesioned"]})
    else:
        size = max((test["n"] for test in label.rows("comparison") if test["group"] == "lesioned"), default=0)
    return small_sample(size, f"lesioned {unit}")


def _overview(results: Results) -> Panel:
    rows, measures = [], set[str]()
    for label in results.labels:
        ranking = _lesioned_ranking(label)
        values = {row["method"]: estimate_cell(row, unit_of(row["metric"])) for row in ranking}
        measures.update(map(_measure, ranking))
        size = count_cell(ranking[0]["n"] if ranking else 0)
        decided = count_cell(sum(bool(test["better"]) for test in label.rows("comparison")))
        rows.append([Cell(label.name), size, *(values.get(name, Cell(NONE)) for name in results.names), decided])
    note = f"{format_list(sorted(measures))} in lesioned images: mean [95% interval]. Differences: Holm's p < {ALPHA}."
    header = text_cells("Label", "n", *results.names, "Differences")
    return Panel(None, [Sheet("Methods by label", header, rows, note, "table", is_overview=True)])


def _listing(results: Results) -> Listing:
    """The first metric of each lesioned image, with a column for each method."""
    scores = results.tables["scores"]
    metric = next(iter(list(scores)[list(scores).index("clean") + 1 :]), "clean")
    keys = [column for column in ("case", "label", "slice") if column in scores]
    by_image: dict[tuple[object, ...], list[float | None]] = {}
    for lesioned, value, *key in zip(*(scores[column] for column in ("lesioned", metric, *keys)), strict=True):
        if lesioned:
            by_image.setdefault(tuple(key), []).append(None if value is None else float(value))
    table = Table({column: [key[place] for key in by_image] for place, column in enumerate(keys)})
    known = ([value for value in values if value is not None] for values in by_image.values())
    table["range"] = [max(values) - min(values) if values else None for values in known]
    columns = {"slice": ("Slice", "")}
    for place, method in enumerate(results.names):
        table[str(place)] = [values[place] for values in by_image.values()]
        columns[str(place)] = (method, unit_of(metric))
    columns["range"] = ("Range", unit_of(metric))
    note = f"{title(metric)} in each lesioned image. The largest disagreement is first."
    return case_listing(table, [-(spread or 0) for spread in table["range"]], columns, note)


def _difference_plot(label: LabelResults) -> Plot | None:
    """For two methods, every measure on the first one's scale. For more, the first measure of every pair."""
    tests = [row for row in label.rows("comparison") if row["difference"] is not None]
    if not tests:
        return None
    first, unit = tests[0], unit_of(tests[0]["metric"])
    pairs = [f"{shortened(row['method_a'], 26)} \N{MINUS SIGN} {shortened(row['method_b'], 26)}" for row in tests]
    if len({(row["method_a"], row["method_b"]) for row in tests}) == 1:
        named = [(_measure(row), row) for row in tests if unit_of(row["metric"]) == unit]
        axis, about = f"Difference, {unit}".rstrip(", "), f"{first['method_a']} minus {first['method_b']}"
    else:
        named = [(pair, row) for pair, row in zip(pairs, tests, strict=True) if _measure(row) == _measure(first)]
        axis, about = f"Difference in {_measure(first)}", "The first method minus the second"
    names, rows = zip(*named[:MOST_ROWS], strict=True)
    sizes = [f"{row['n']:,}{' *' if row['better'] else ''}" for row in rows]
    series = [Estimates.of(rows, "difference")]
    chart = IntervalChart(Scale(axis), "At the right, n", names, sizes, series, zero_line=True)
    caption = f"{about}: the mean and its 95% interval. A star marks a difference that holds after Holm's correction."
    return Plot("differences", "Paired differences", caption, chart)


def _case_plot(label: LabelResults) -> Plot | None:
    if not (ranking := _lesioned_ranking(label)):
        return None
    metric, names = ranking[0]["metric"], [row["method"] for row in ranking[:2]]
    scores = label.table("scores").group_by("method")
    y, x = (floats(scores[name][metric]) for name in names)
    lesioned = floats(scores[names[0]]["lesioned"]) == 1
    x, y = x[lesioned], y[lesioned]
    is_score = not unit_of(metric) and not ((np.fmin(x, y) < 0) | (np.fmax(x, y) > 1)).any()
    up, across = (Scale(f"{title(metric)}: {shortened(name)}", "score" if is_score else "linear") for name in names)
    heading, caption = "The best two, case by case", "On the dotted line, they score the same."
    return scatter("paired-cases", heading, caption, f"lesioned {label.image}", (across, x), (up, y), diagonal=True)


def _stability_plots(label: LabelResults) -> list[Plot]:
    return [
        _stability(ranking) for ranking in first_rankings(label.rows("ranks")) if ranking[0]["rank_low"] is not None
    ]


def _stability(ranking: list[Row]) -> Plot:
    first, rows = ranking[0], ranking[:MOST_ROWS]
    chart = IntervalChart(
        Scale("Rank (1 is best)", "count"),
        f"n = {first['n']:,}. At the right, the proportion of first places",
        [row["method"] for row in rows],
        [f"{row['share_first']:.0%}" for row in rows],
        [Estimates.of(rows, "rank", "rank_")],
    )
    caption = "The observed rank, and the range of 95% of the ranks when the cases are resampled."
    if first["kendall_tau"] is not None:
        caption += f" Mean Kendall's tau to the observed ranking: {first['kendall_tau']:.2f}."
    name = f"ranks-{first['group'].replace('_', '-')}"
    return Plot(name, f"Rank stability: {_measure(first)}", caption, chart)


def _methods(results: Results) -> Iterator[str]:
    comparison, settings, names = results.tables["comparison"], results.settings, results.names
    yield (
        f"The methods {in_words(names)} were scored on the same references of {results.case_count} "
        f"and compared using {version(results)}."
    )
    yield from input_sentences(results)
    thresholds = zip(names, results.run.thresholds.values(), strict=True)
    if own := [f"{threshold:g} for {name}" for name, threshold in thresholds if threshold is not None]:
        yield f"Predicted values were foreground above {in_words(own)}."
    yield _geometry(results)
    if settings.geometry.outside == "ignore":
        yield "Predicted voxels beyond the reference's field of view were left out."
    yield from _missing(results)
    yield f"Lesioned and lesion-free {results.image}s were compared apart."
    yield from metric_sentences(settings, set(comparison["metric"]))
    if settings.slices:
        yield in_plane_sentence(settings)
    yield from interval_sentences(results)
    made = {test["test"] for test in comparison.rows() if test["p"] is not None}
    if used := "; ".join(text for name, text in _TESTS.items() if name in made):
        yield f"Paired differences were tested ({used}), with Holm's correction over {_test_count(results)}."
    if ranks := results.tables["ranks"]["rank_low"]:
        again = f", and again in each of {RESAMPLES:,} resamples" if any(ranks) else ""
        yield f"Methods were ranked by their means{again}."


def _geometry(results: Results) -> str:
    rule = f"Any prediction on another grid was resampled onto the reference's ({HOW_RESAMPLED})"
    if any(note.code == "geometry_partly_ignored" for note in results.run.notes):
        return f"{rule}, except that some methods were compared by voxel index."
    return "Voxels were compared by index." if results.settings.geometry.ignore_geometry else f"{rule}."


def _missing(results: Results) -> Iterator[str]:
    run = results.run
    for method, name in zip(run.methods, results.names, strict=True):
        for note in run.notes:
            if note.code == "method_missing" and note.data["method"] == method:
                yield f"Cases for which {name} had no usable prediction were {MISSING_FATES[note.data['rule']]}."
    if run.structures_without_reference:
        fate = MISSING_FATES[results.settings.missing_ref]
        yield f"Structures that were absent from a reference (n = {run.structures_without_reference:,}) were {fate}."
    if run.cases_without_reference:
        yield f"Cases without a reference mask (n = {run.cases_without_reference:,}) were taken as lesion-free."
