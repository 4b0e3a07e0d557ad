"""The display tables of a comparison. A folder without the column `family` had one family of all its tests."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from segeval.commands.compare.differences import ALPHA, FEWEST_FOR_VERDICT
from segeval.commands.compare.measures import PROTOCOL
from segeval.errors import pluralize
from segeval.reports.display import (
    NONE,
    Cell,
    Row,
    Sheet,
    count_cell,
    estimate_cell,
    mean_title,
    text_cells,
    unit_of,
    value_cell,
)
from segeval.reports.page import LabelResults, Results
from segeval.stats.paired import first_rankings

MOST_PAIRS = 3  # without a baseline, more pairs than this are not listed one by one
_MEASURES_IN_A_RANKING = 2
_TITLES = {  # of the metrics that only protocols have
    "lesion_hd95_mm": "Lesion HD95, mm",
    "abs_lesion_count_error": "Abs. error in lesion count",
    "abs_volume_error_voxels": "Abs. volume error, voxels",
    "abs_log_volume_ratio": "Abs. log volume ratio",
    "score": "Score",
}
_FAMILIES = {"primary": "primary test", "labels": "label test"}


def family(test: Row) -> str:
    return str(test.get("family", "primary"))


def measure_key(row: Row) -> tuple[str, str]:
    return row["metric"], row["group"]


def measure_title(row: Row, *, with_group: bool = True) -> str:
    metric = row["metric"].removeprefix(PROTOCOL)
    name = (
        "Proportion clean" if measure_key(row) == ("dice", "lesion_free") else _TITLES.get(metric, mean_title(metric))
    )
    if metric != row["metric"]:
        return f"{name} (protocol)"
    if row.get("statistic") == "median":
        name = f"Median {name}"
    return f"{name} (lesion-free)" if with_group and row["group"] == "lesion_free" else name


def measure_unit(row: Row) -> str:
    metric = row["metric"].removeprefix(PROTOCOL)
    return unit_of(metric) or ("mm" if metric.endswith("_mm") else "")


def pair_names(tests: Iterable[Row]) -> list[tuple[str, str]]:
    return list(dict.fromkeys((test["method_a"], test["method_b"]) for test in tests))


def baseline_name(results: Results) -> str | None:
    name: str | None = results.run.options.get("baseline")
    return name and results.short_names.get(name, name)


def primary_labels(results: Results) -> list[LabelResults]:
    """The only label, or else the average of the labels."""
    names = (test["label"] for test in results.tables["comparison"].rows() if family(test) == "primary")
    return [LabelResults(name, results) for name in dict.fromkeys(names)] or results.labels[:1]


def heading(label: LabelResults, words: str) -> str:
    is_average = all(label.name != own.name for own in label.results.labels)
    return f"{words}, average of the labels" if is_average else label.heading(words)


def deciding_tests(label: LabelResults) -> list[Row]:
    return [test for test in label.rows("comparison") if family(test) != "exploratory"]


def main_rankings(label: LabelResults) -> list[list[Row]]:
    """The rankings of the primary measures, or else of each group's first measure."""
    decide = {measure_key(test) for test in deciding_tests(label) if "family" in test}
    rankings: dict[tuple[str, str], list[Row]] = {}
    for row in label.rows("ranks"):
        if measure_key(row) in decide:
            rankings.setdefault(measure_key(row), []).append(row)
    return list(rankings.values()) or first_rankings(label.rows("ranks"))


def run_count(results: Results) -> dict[str, int]:
    """By method."""
    folders = results.run.options.get("results", {})
    return {
        shown: len(folders.get(name, [name])) for name, shown in zip(results.run.methods, results.names, strict=True)
    }


def family_size(results: Results, name: str) -> str:
    tests = results.tables["comparison"].rows()
    return pluralize(sum(family(test) == name and test["p_holm"] is not None for test in tests), _FAMILIES[name])


def meaning_of_better(results: Results, name: str) -> str:
    return f"Better: p < {ALPHA} after Holm's correction for {family_size(results, name)}."


def own_value_cell(row: Row) -> Cell:
    """A method's value with its interval or, if it has several runs, with their standard deviation."""
    if row.get("sd_runs") is None:
        return estimate_cell(row, measure_unit(row))
    value, spread = (value_cell(row[name], measure_unit(row)).text for name in ("value", "sd_runs"))
    if "e" not in value:
        spread = f"{row['sd_runs']:.{len(value.partition('.')[2])}f}"  # with the value's decimals
    return Cell(value, f"\N{PLUS-MINUS SIGN} {spread}")


def ranking_sheets(label: LabelResults, *, with_wins: bool = False) -> Iterator[Sheet]:
    rankings, results = main_rankings(label), label.results
    won = Counter((measure_key(test), test["better"]) for test in label.rows("comparison"))
    for start in range(0, len(rankings), _MEASURES_IN_A_RANKING):
        header, rows, penalties = [Cell("Method")], dict[str, list[Cell]](), []
        for ranking in rankings[start : start + _MEASURES_IN_A_RANKING]:
            first = ranking[0]
            size = f"{results.group_words(first['group'])}, n = {first['n']:,}"
            header += [Cell(measure_title(first, with_group=False), size), Cell("Rank")]
            header += [Cell("Beats")] if with_wins else []
            for row in ranking:
                spread = "" if row["rank_low"] is None else f"[{row['rank_low']:.0f}, {row['rank_high']:.0f}]"
                cells = rows.setdefault(row["method"], [Cell(row["method"])])
                cells += [own_value_cell(row), Cell(str(row["rank"]), spread)]
                cells += [count_cell(won[measure_key(row), row["method"]])] if with_wins else []
            penalties += ranking
        value = (
            "Mean \N{PLUS-MINUS SIGN} SD over runs" if max(run_count(results).values()) > 1 else "Value [95% interval]"
        )
        note = f"{value}, and rank [the range of 95% of the resamples of the cases].{results.averaging_and_n}"
        if with_wins:
            note += " Beats: the number of methods that it is better than."
        note += penalty_note((row, row["method"], row.get("penalties")) for row in penalties)
        shown = [cells for cells in rows.values() if len(cells) == len(header)]
        yield Sheet(heading(label, "Ranking"), header, shown, note, f"table-{start}" if start else "table")


def other_ranking_sheets(label: LabelResults) -> Iterator[Sheet]:
    """The rankings by the measures that do not decide."""
    shown = {measure_key(ranking[0]) for ranking in main_rankings(label)}
    rows = [
        [Cell(measure_title(row)), Cell(row["method"]), own_value_cell(row), count_cell(row["rank"])]
        for row in label.rows("ranks")
        if measure_key(row) not in shown
    ]
    if rows:
        header = text_cells("Measure", "Method", "Value", "Rank")
        yield Sheet("Rankings by the other measures", header, rows, text_columns=2)


def penalty_note(counts: Iterable[tuple[Row, str, int | None]]) -> str:
    """From a row of each measure, a method, and how many of its values are penalties."""
    distinct = {(measure_title(row), method, row.get("subgroup")): count for row, method, count in counts if count}
    by_measure: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (title, method, _), count in distinct.items():
        by_measure[title][method] += count
    by_counts = defaultdict(list)
    for title, totals in by_measure.items():
        by_counts[", ".join(f"{count:,} of {method}" for method, count in totals.items())].append(title)
    listed = "; ".join(f"{parts} ({' and '.join(titles)})" for parts, titles in by_counts.items())
    return listed and f" Values that are the penalty for a miss or a missing prediction: {listed}."


def _p_cell(p: float | None) -> Cell:
    return Cell(NONE if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}")


def _verdict(test: Row) -> str:
    if not test["same_cases"]:
        return "not judged"
    if test["p"] is None or test.get("units", FEWEST_FOR_VERDICT) < FEWEST_FOR_VERDICT:
        return "too few"
    return str(test["better"] or NONE)


def _test_sheet(
    title: str, tests: Sequence[Row], header: list[Cell], cells: Iterable[list[Cell]], note: str, name: str | None
) -> Sheet:
    """With columns for the subgroup, the label and the pair, where the tests differ in those."""
    keys = {
        "Group": [test.get("subgroup") or NONE for test in tests],
        "Label": [test["label"] for test in tests],
        "Methods": [f"{test['method_a']} \N{MINUS SIGN} {test['method_b']}" for test in tests],
    }
    keys = {key: texts for key, texts in keys.items() if len(set(texts)) > 1}
    if "Methods" not in keys:
        note = f"{tests[0]['method_a']} minus {tests[0]['method_b']}. {note}"
    keys["Measure"] = list(map(measure_title, tests))
    rows = [text_cells(*texts) + own for own, *texts in zip(cells, *keys.values(), strict=True)]
    return Sheet(title, text_cells(*keys) + header, rows, note, name, text_columns=len(keys))


def difference_sheets(results: Results, tests: Sequence[Row], title: str, name: str | None = None) -> list[Sheet]:
    """For tests of one family."""
    if not tests:
        return []
    decides = family(tests[0]) != "exploratory"
    header = text_cells("n", "Difference", *(("p (Holm)", "Better") if decides else ("p",)))
    rows = []
    for test in tests:
        cells = [count_cell(test["n"]), estimate_cell(test, measure_unit(test), "difference")]
        if decides:
            rows.append([*cells, _p_cell(test["p_holm"]), Cell(_verdict(test))])
        else:
            rows.append([*cells, _p_cell(test["p"]) if test["same_cases"] else Cell("not judged")])
    note = "In brackets, the 95% interval, uncorrected. "
    if not decides:
        note += "These p are uncorrected, and decide nothing."
    elif "subgroup" in tests[0]:
        note += f"Better: p < {ALPHA} after Holm's correction within each test set."
    else:
        note += meaning_of_better(results, family(tests[0]))
    if not all(test["same_cases"] for test in tests):
        note += " Not judged: defined on different images for the two."
    if decides and any(_verdict(test) == "too few" for test in tests):
        note += f" Too few: no test can find a difference below n = {FEWEST_FOR_VERDICT}."
    if len({(test["label"], test.get("subgroup")) for test in tests}) == 1:
        distances = [test for test in tests if test.get("statistic") == "median"]
        note += penalty_note((t, t[f"method_{side}"], t[f"penalties_{side}"]) for t in distances for side in "ab")
    return [_test_sheet(title, tests, header, rows, note + results.averaging_and_n, name)]


def win_sheets(tests: Sequence[Row]) -> list[Sheet]:
    if not (tests := [test for test in tests if test.get("wins") is not None]):
        return []
    header = text_cells("Wins", "Ties", "Losses", "Worst loss", "Least detectable")
    rows = (
        [count_cell(test[name]) for name in ("wins", "ties", "losses")]
        + [value_cell(test[name], measure_unit(test)) for name in ("worst_loss", "least_detectable")]
        for test in tests
    )
    note = "Least detectable: the true difference that one uncorrected test would find 4 times in 5."
    return [_test_sheet("Case by case", tests, header, rows, note, None)]


def margin_sheets(tests: Sequence[Row]) -> list[Sheet]:
    if not (tests := [test for test in tests if test.get("margin") is not None]):
        return []
    rows = (
        [
            Cell(f"{test['margin']:g}"),
            estimate_cell(test, measure_unit(test), "difference"),
            Cell(test["margin_verdict"] or "not judged"),
        ]
        for test in tests
    )
    note = "The verdict is on the first method, from the 95% interval. It is not corrected for other tests."
    return [_test_sheet("Margins", tests, text_cells("Margin", "Difference", "Verdict"), rows, note, "table-margins")]


def label_overview(results: Results, *, with_values: bool) -> Sheet:
    """A line for each label, with every method's value or only the best one's."""
    rows, measures = [], dict[str, None]()
    for label in results.labels:
        ranking = next((own for own in main_rankings(label) if own[0]["group"] != "lesion_free"), [])
        values = {row["method"]: own_value_cell(row) for row in ranking}
        measures |= dict.fromkeys(map(measure_title, ranking))
        if with_values:
            cells = [values.get(name, Cell(NONE)) for name in results.names]
        else:
            firsts = [row["method"] for row in ranking if row["rank"] == 1]
            cells = [Cell("tied" if len(firsts) > 1 else firsts[0]), values[firsts[0]]] if firsts else [Cell(NONE)] * 2
        decided = count_cell(sum(bool(test["better"]) for test in label.rows("comparison")))
        rows.append([Cell(label.name), count_cell(ranking[0]["n"] if ranking else 0), *cells, decided])
    note = f"{'; '.join(measures)}. Differences: the number of tests with Holm's p < {ALPHA}."
    header = text_cells("Label", "n", *(results.names if with_values else ("First", "Its value")), "Differences")
    return Sheet("Methods by label", header, rows, note, "table-labels", is_overview=True)
