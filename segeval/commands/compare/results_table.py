"""paper/results.tex, .md and .csv: a paper's main table, with a row for each method."""

from collections.abc import Sequence
from typing import NamedTuple

from segeval.commands.compare import comparison_tables as tables
from segeval.commands.compare.differences import ALPHA
from segeval.commands.compare.methods import TEST_SET
from segeval.dataset.groups import group_column
from segeval.errors import pluralize
from segeval.metrics.registry import in_words
from segeval.options.settings import words_of
from segeval.reports.display import NONE, Cell, Row, Sheet, sentence
from segeval.reports.page import Results, file_endings
from segeval.table import Table

_MARKS = {"better": "*", "worse": "\N{DAGGER}"}


class _Column(NamedTuple):
    heading: str  # the label or the subgroup
    ranks: dict[str, Row]  # by method
    verdicts: dict[str, str]  # better or worse than the baseline, by method

    @property
    def first(self) -> Row:
        return next(iter(self.ranks.values()))


def results_sheets(results: Results) -> list[Sheet]:
    """The table by label, and one for the test sets and for each --group-by."""
    if "family" not in results.tables["comparison"]:
        return []
    tests, ranks = results.tables["comparison"], results.tables["ranks"]
    asked = words_of(tuple(results.run.options["metrics"]))
    shows_all = bool(asked) and "all" not in asked
    measures = [tables.measure_key(test) for test in tests.rows() if shows_all or test["family"] == "primary"]
    overall = [label.name for label in tables.primary_labels(results)]
    labels = [*(label.name for label in results.labels if label.name not in overall), *overall]
    columns = _columns(results, ranks, tests, labels, measures)
    # Lesion-free images stand apart, in one column for all labels.
    lesioned = [column for column in columns if column.first["group"] != "lesion_free"]
    free = [column for column in columns if column.first["group"] == "lesion_free" and column.heading in overall]
    if len(labels) == 1:
        lesioned = [column._replace(heading=_images(column.first, results)) for column in lesioned]
    else:
        lesioned = [column._replace(heading=_label_heading(column.heading, results)) for column in lesioned]
    free = [column._replace(heading=_images(column.first, results)) for column in free]
    sheets = [_sheet(results, f"Results on {results.case_count}", "results", lesioned + free)]
    groups = results.table("group_ranks").group_by("group_by")
    group_tests, endings = results.table("group_comparison").group_by("group_by"), file_endings([*groups, "all"])
    for name, table in groups.items():
        columns, own_tests = [], group_tests[name].group_by("subgroup")
        for group, own in table.group_by("subgroup").items():
            main = [label for label in overall if label in own["label"]] or own["label"][:1]
            found = _columns(results, own, own_tests[group], main, measures)
            columns += [
                column._replace(heading=f"No {group_column(name)}" if group is None else str(group)) for column in found
            ]
        more = "" if name == TEST_SET else " Subgroups are exploratory, and have no verdicts."
        sheets.append(_sheet(results, f"Results by {group_column(name)}", f"results{endings[name]}", columns, more))
    return [sheet for sheet in sheets if len(sheet.header) > 1]


def _label_heading(label: str, results: Results) -> str:
    if all(label != own.name for own in results.labels):
        return sentence(label)
    return f"Label {label}" if label.isdigit() else label


def _images(row: Row, results: Results) -> str:
    return sentence(f"{results.group_words(row['group'])} {results.image}s")


def _columns(
    results: Results, ranks: Table, tests: Table, labels: Sequence[str], measures: Sequence[tuple[str, str]]
) -> list[_Column]:
    found = {(label, *measure): _Column(label, {}, {}) for label in labels for measure in measures}
    for row in ranks.rows():
        if column := found.get((row["label"], *tables.measure_key(row))):
            column.ranks[row["method"]] = row
    for test in tests.rows() if tables.baseline_name(results) else ():
        if test["better"] and (column := found.get((test["label"], *tables.measure_key(test)))):
            column.verdicts[test["method_a"]] = "better" if test["better"] == test["method_a"] else "worse"
    return [column for column in found.values() if column.ranks]


def _sheet(results: Results, title: str, name: str, columns: Sequence[_Column], more: str = "") -> Sheet:
    header = [Cell("Method")]
    header += [Cell(column.heading, tables.measure_title(column.first, with_group=False)) for column in columns]
    rows = [[Cell(method), *(_cell(column, method) for column in columns)] for method in results.names]
    rows.append([Cell("n"), *(Cell(f"{column.first['n']:,}") for column in columns)])
    note = _caption(results, columns, is_tested=not more) + more
    return Sheet(title, header, rows, note, name, has_spans=True, numbers=_numbers(results, header[1:], columns))


def _cell(column: _Column, method: str) -> Cell:
    if (row := column.ranks.get(method)) is None:
        return Cell(NONE)
    cell = tables.own_value_cell(row)
    mark = _MARKS.get(column.verdicts.get(method, ""), "")
    is_best = row["rank"] == 1 and any(other["rank"] > 1 for other in column.ranks.values())
    return Cell(cell.text + mark, cell.aside, is_best)


def _numbers(results: Results, header: Sequence[Cell], columns: Sequence[_Column]) -> Table:
    table = Table({"method": results.names})
    for heading, column in zip(header, columns, strict=True):
        name = f"{heading.text}/{column.first['metric']}/{column.first['group']}"
        rows = [column.ranks.get(method, {}) for method in results.names]
        table[name] = [row.get("value") for row in rows]
        table |= {f"{name}/{key}": [row.get(key) for row in rows] for key in ("sd_runs", "ci_low", "ci_high", "n")}
        table[f"{name}/verdict"] = [column.verdicts.get(method) for method in results.names]
    return table


def _caption(results: Results, columns: Sequence[_Column], *, is_tested: bool) -> str:
    runs = {column.ranks[name]["runs"] for column in columns for name in column.ranks}
    has_medians = any(column.first["statistic"] == "median" for column in columns)
    parts = [
        f"Each value is a mean over the {results.n_counts}{', or a median for a distance' if has_medians else ''}."
    ]
    if runs - {1}:
        count = pluralize(max(runs), "run") if len(runs) == 1 else f"{min(runs)} to {max(runs)} runs"
        parts.append(f"It is averaged over {count} of each method (\N{PLUS-MINUS SIGN} their standard deviation).")
    if 1 in runs:
        parts.append("A single run has its 95% confidence interval in brackets.")
    labels = {label.name for label in results.labels}
    if any(column.first["label"] not in labels for column in columns):
        parts.append(f"Labels are averaged within each {results.image}, leaving out those that have no value there.")
    if any(column.first["group"] == "lesion_free" for column in columns):
        parts.append("Clean: nothing was predicted where the reference has no lesion.")
    has_empty = any(note.code == "empty_method" for note in results.run.notes)
    parts.append(
        f"The best value is in bold{', but never for a label that a method did not predict' if has_empty else ''}."
    )
    if is_tested and (baseline := tables.baseline_name(results)):
        tests = [test for test in results.tables["comparison"].rows() if test["family"] != "exploratory"]
        apart = ", for the average and for the labels apart" if any(t["family"] == "labels" for t in tests) else ""
        parts.append(
            f"{_MARKS['better']} Better and {_MARKS['worse']} worse than {baseline} "
            f"(paired tests, p < {ALPHA} after Holm's correction{apart})."
        )
        tested = set(map(tables.measure_key, tests))
        if others := {
            tables.measure_title(c.first): None for c in columns if tables.measure_key(c.first) not in tested
        }:
            parts.append(f"Exploratory, and so without marks: {in_words(others)}.")
    overall = {label.name for label in tables.primary_labels(results)}
    counts = [(row, name, row["penalties"]) for column in columns for name, row in column.ranks.items()]
    return " ".join(parts) + tables.penalty_note(count for count in counts if count[0]["label"] in overall)
