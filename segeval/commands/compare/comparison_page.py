"""What `compare` shows, in the terminal and on its page."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from segeval.commands.compare import comparison_tables as tables
from segeval.commands.compare.comparison_methods import methods_sentences
from segeval.commands.compare.comparison_tables import family, main_rankings, measure_title, measure_unit, pair_names
from segeval.commands.compare.leaderboard_page import (
    change_details,
    change_summary,
    leaderboard_sheets,
    review_sentence,
)
from segeval.commands.compare.results_table import results_sheets
from segeval.core.grid import Floats
from segeval.errors import format_list, pluralize
from segeval.reports.charts import MOST_ROWS, Estimates, IntervalChart, Plot, Scale, floats, scatter, shortened
from segeval.reports.display import (
    Block,
    Listing,
    Notice,
    Page,
    Panel,
    Presentation,
    Row,
    Sheet,
    ShownMask,
    small_sample,
    title,
    unit_of,
)
from segeval.reports.page import LabelResults, PlotMaker, Results, case_listing, fill_page
from segeval.results.records import RunDescription
from segeval.stats.paired import first_rankings
from segeval.table import Table

_MOST_LISTED_TESTS = 24
_CAVEAT = Notice("info", "Methods that cannot be told apart may still differ: see the intervals.")


def comparison_summary(results: Results) -> Iterator[Block]:
    """The primary tests. The others are shown only if they are few."""
    tests = list(results.tables["comparison"].rows())
    pair_count = len(pair_names(tests))
    lists_pairs = pair_count <= tables.MOST_PAIRS or tables.baseline_name(results) is not None
    labels = tables.primary_labels(results)
    for label in labels:
        primary = tables.deciding_tests(label)
        yield from tables.ranking_sheets(label, with_wins=not lists_pairs)
        if lists_pairs:
            yield from tables.difference_sheets(results, primary, tables.heading(label, "Paired differences"))
        if pair_count <= tables.MOST_PAIRS:
            yield from tables.win_sheets(primary)
        yield from tables.margin_sheets(label.rows("comparison"))
    if by_label := [test for test in tests if family(test) == "labels"]:
        if pair_count == 1 and len(by_label) <= _MOST_LISTED_TESTS:
            yield from tables.difference_sheets(results, by_label, "Paired differences by label")
        else:
            yield tables.label_overview(results, with_values=len(results.names) <= tables.MOST_PAIRS)
    if "group_comparison" in results.tables:
        yield from (sheet for sheet in _group_sheets(results) if len(sheet.rows) <= _MOST_LISTED_TESTS // 2)
        yield Notice("info", "group_ranks.csv and group_comparison.csv have every subgroup and test set.")
    if pair_count == 1:
        for label in labels:
            yield from tables.difference_sheets(results, _exploratory(label), tables.heading(label, "Exploratory"))
    if not lists_pairs:
        if unjudged := [test for test in tests if family(test) == "primary" and not test["same_cases"]]:
            measures = "; ".join(dict.fromkeys(map(measure_title, unjudged)))
            yield Notice("info", f"Not judged where they are defined on different images: {measures}.")
        yield Notice("info", f"{tables.meaning_of_better(results, 'primary')} comparison.csv has every pair.")
    yield from change_summary(results)
    yield from leaderboard_sheets(results)
    if review := review_sentence(results):
        yield Notice("info", review)
    yield from (notice for label in labels for notice in _small_sample(label))
    yield from _caveats(results)


def comparison_page(results: Results) -> Page:
    facts = [pluralize(len(results.names), "method"), results.case_count]
    identical = Notice("info", "All methods were scored on identical references, with the same metric settings.")
    page = Page("Comparison of methods", facts, _listing(results), [*_caveats(results), identical])
    plots: list[PlotMaker] = [_difference_plot, _case_plot, _stability_plots]
    fill_page(page, results, overview=_overview, panel=_panel, plots=plots, methods=methods_sentences)
    if results.is_finished:
        page.panels[0].headline[:0] = [*leaderboard_sheets(results), *results_sheets(results)]
        page.panels[0].details += [*_group_sheets(results), *change_summary(results), *change_details(results)]
    return page


def _masks(run: RunDescription) -> list[ShownMask]:
    """Each method's own result knows its masks and its settings."""
    reference = ShownMask("ref", "Reference", result=next(iter(run.methods.values())))
    return [
        reference,
        *(ShownMask("pred", name, is_prediction=True, result=path) for name, path in run.methods.items()),
    ]


PRESENTATION = Presentation(comparison_summary, comparison_page, _masks)


def _caveats(results: Results) -> Iterator[Notice]:
    yield _CAVEAT
    single = [name for name, count in tables.run_count(results).items() if count == 1]
    if single:
        whose = "each method" if len(single) == len(results.names) else format_list(single)
        yield Notice("info", f"With one run of {whose}, a verdict is about these trained models, not the methods.")


def _group_sheets(results: Results) -> Iterator[Sheet]:
    """The primary tests again, in each subgroup and test set."""
    tests = results.tables["comparison"].rows()
    primary = {tables.measure_key(test) for test in tests if family(test) == "primary"}
    labels = {label.name for label in tables.primary_labels(results)}
    for column, table in results.table("group_comparison").group_by("group_by").items():
        own = [row for row in table.rows() if family(row) == "primary"]
        own = own or [row for row in table.rows() if row["label"] in labels and tables.measure_key(row) in primary]
        yield from tables.difference_sheets(results, own, f"Paired differences by {column}")


def _exploratory(label: LabelResults) -> list[Row]:
    return [test for test in label.rows("comparison") if family(test) == "exploratory"]


def _panel(label: LabelResults) -> Panel:
    results, deciding = label.results, tables.deciding_tests(label)
    is_long = len(deciding) > _MOST_LISTED_TESTS
    panel = Panel(label.name, list(tables.ranking_sheets(label, with_wins=is_long)), _small_sample(label))
    place = panel.details if is_long else panel.headline
    place += tables.difference_sheets(results, deciding, "Paired differences", "table-differences")
    panel.headline += tables.margin_sheets(label.rows("comparison"))
    panel.details += tables.other_ranking_sheets(label)
    panel.details += tables.win_sheets(deciding)
    panel.details += tables.difference_sheets(results, _exploratory(label), "Exploratory", "table-exploratory")
    return panel


def _overview(results: Results) -> Panel:
    names = {label.name for label in results.labels}
    average = next((label for label in tables.primary_labels(results) if label.name not in names), None)
    panel = Panel(None) if average is None else replace(_panel(average), label=None)
    panel.headline.append(tables.label_overview(results, with_values=True))
    return panel


def _small_sample(label: LabelResults) -> list[Notice]:
    unit = label.results.unit
    if unit == "scan":  # n counts slices, which are not independent
        size = len({row["case"] for row in label.rows("scores") if row["lesioned"]})
    else:
        size = max((test["n"] for test in label.rows("comparison") if test["group"] == "lesioned"), default=0)
    return small_sample(size, f"{label.results.group_words()} {unit}")


def _listing(results: Results) -> Listing:
    """Every image and, if it is lesioned, each method's first metric."""
    scores = results.tables["scores"]
    metric = next(iter(list(scores)[list(scores).index("clean") + 1 :]), "clean")
    by_method = scores.group_by("method")
    first = by_method[results.names[0]]
    first = next(iter(first.group_by("run").values()), first)
    values = np.array([_mean_of_runs(by_method[name], metric) for name in results.names])
    is_lesioned = floats(first["lesioned"]) == 1
    values[:, ~is_lesioned] = np.nan
    alarms = (np.array([_mean_of_runs(by_method[name], "clean") for name in results.names]) < 1).sum(axis=0)
    table = Table({column: first[column] for column in ("case", "label", "slice") if column in first})
    table["outcome"] = [
        results.group_words() if lesioned else f"lesion-free, {pluralize(count, 'false alarm') if count else 'clean'}"
        for lesioned, count in zip(is_lesioned, alarms.tolist(), strict=True)
    ]
    columns = {"outcome": ("Outcome", None), "slice": ("Slice", "")}
    spreads = np.fmax.reduce(values) - np.fmin.reduce(values)
    for place, (heading, own) in enumerate(zip((*results.names, "Range"), (*values, spreads), strict=True)):
        table[str(place)] = [None if np.isnan(value) else value for value in own.tolist()]
        columns[str(place)] = (f"{title(metric)}: {heading}", unit_of(metric))
    note = "The largest disagreement between the methods is first."
    if max(tables.run_count(results).values()) > 1:
        note += " The values are means over runs, and the viewer shows each method's first run."
    keys = list(zip(~is_lesioned, -np.nan_to_num(spreads), -alarms, strict=True))
    return case_listing(table, keys, columns, note)


def _difference_plot(label: LabelResults) -> Plot | None:
    """For two methods, every measure on the first one's scale. For more, the first measure of every pair."""
    tests = [row for row in label.rows("comparison") if row["difference"] is not None]
    if not tests:
        return None
    first, unit = tests[0], measure_unit(tests[0])
    pairs = [f"{shortened(row['method_a'], 26)} \N{MINUS SIGN} {shortened(row['method_b'], 26)}" for row in tests]
    if len(pair_names(tests)) == 1:
        named = [(measure_title(row), row) for row in tests if measure_unit(row) == unit]
        axis, about = f"Difference, {unit}".rstrip(", "), f"{first['method_a']} minus {first['method_b']}"
    else:
        named = [
            (pair, row) for pair, row in zip(pairs, tests, strict=True) if measure_title(row) == measure_title(first)
        ]
        axis, about = f"Difference in {measure_title(first)}", "The first method minus the second"
    names, rows = zip(*named[:MOST_ROWS], strict=True)
    sizes = [f"{row['n']:,}{' *' if row['better'] else ''}" for row in rows]
    series = [Estimates.of(rows, "difference")]
    chart = IntervalChart(Scale(axis), "At the right, n", names, sizes, series, zero_line=True)
    caption = (
        f"{about}: the difference and its 95% interval. A star marks a difference that holds after Holm's correction."
    )
    return Plot("differences", "Paired differences", caption, chart)


def _case_plot(label: LabelResults) -> Plot | None:
    ranking = next((own for own in main_rankings(label) if own[0]["group"] == "lesioned"), [])
    if not ranking or ranking[0]["metric"] not in label.table("scores"):
        return None
    metric, names = ranking[0]["metric"], [row["method"] for row in ranking[:2]]
    scores = label.table("scores").group_by("method")
    y, x = (_mean_of_runs(scores[name], metric) for name in names)
    lesioned = _mean_of_runs(scores[names[0]], "lesioned") == 1
    x, y = x[lesioned], y[lesioned]
    is_score = not unit_of(metric) and not ((np.fmin(x, y) < 0) | (np.fmax(x, y) > 1)).any()
    up, across = (Scale(f"{title(metric)}: {shortened(name)}", "score" if is_score else "linear") for name in names)
    heading, caption = "The best two, case by case", "On the dotted line, they score the same."
    cases = list(compress(scores[names[0]]["case"], lesioned))
    point = f"{label.results.group_words()} {label.image}"
    return scatter("paired-cases", heading, caption, point, (across, x), (up, y), diagonal=True, names=cases)


def _mean_of_runs(scores: Table, column: str) -> Floats:
    """From one method's rows of scores.csv."""
    runs = scores.group_by("run").values() or [scores]
    return np.asarray(np.mean([floats(run[column]) for run in runs], axis=0))


def _stability_plots(label: LabelResults) -> list[Plot]:
    rankings = first_rankings(row for ranking in main_rankings(label) for row in ranking)
    return [_stability(ranking) for ranking in rankings if ranking[0]["rank_low"] is not None]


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
    return Plot(name, f"Rank stability: {measure_title(first)}", caption, chart)
