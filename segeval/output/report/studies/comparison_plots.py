"""The plots of a comparison, for one label."""

import numpy as np

from segeval.output.numbers import unit_of
from segeval.output.report.cells import Row, split_by, title
from segeval.output.report.charts import MOST_ROWS, Estimates, IntervalChart, Scale, scatter
from segeval.output.report.content import Plot
from segeval.output.report.drawing import floats, shortened
from segeval.output.report.labels import LabelResults
from segeval.stats.ranking import first_rankings


def measure(row: Row) -> str:
    if row["group"] != "lesion_free":
        return title(row["metric"])
    return f"{'Share clean' if row['metric'] == 'dice' else title(row['metric'])} (lesion-free)"


def comparison_plots(label: LabelResults) -> list[Plot | None]:
    rankings = first_rankings(label.rows("ranks"))
    return [_differences(label), *(_cases(label, it) for it in rankings[:1]), *map(_stability, rankings)]


def _differences(label: LabelResults) -> Plot | None:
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


def _cases(label: LabelResults, ranking: list[Row]) -> Plot | None:
    if ranking[0]["group"] != "lesioned":
        return None
    metric, names = ranking[0]["metric"], [it["method"] for it in ranking[:2]]
    scores = split_by(label.tables["scores"], "method")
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
