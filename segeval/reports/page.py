"""A result as a command's presentation sees it, a label at a time, and the page that is built from it."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from segeval.core.grid import Floats
from segeval.errors import UsageError, format_list, pluralize, suggestion
from segeval.labels.names import name_key
from segeval.options.settings import Settings
from segeval.reports.charts import Plot, floats
from segeval.reports.console import printable
from segeval.reports.display import (
    Listing,
    Notice,
    Page,
    Panel,
    Row,
    Sheet,
    group_words,
    label_title,
    number,
    sentence,
    with_label_names,
)
from segeval.results.records import RunDescription
from segeval.stats.cohort import Cohort
from segeval.table import NamedRows, Table

FEW_LABELS = 3  # among more, the terminal gives each label one line
_MOST_PANELS = 400  # each label's table adds 3 kB
_MOST_PLOTTED_LABELS = 16  # each costs about a second, and a quarter of a megabyte
_MOST_LISTED_ROWS = 30_000  # about 2.5 MB
CASE_COLUMNS = ("case", "case_from", "case_to", "worst_case")
_NAME_COLUMNS = ("method", "method_a", "method_b", "better", "rater", "rater_a", "rater_b")


@dataclass(frozen=True)
class Results:
    tables: Mapping[str, Table]  # by file name without .csv
    run: RunDescription
    cohort: Cohort | None = None  # of evaluate and summarize
    # Only for a page, but for the label names:
    plot_labels: Sequence[str] = ()
    notices: Sequence[Notice] = ()  # the run's failures and notes
    short_names: Mapping[str, str] = field(default_factory=dict)  # of methods or raters that are named by a path
    label_names: Mapping[str, str] = field(default_factory=dict)  # those that the files give to label values

    @property
    def settings(self) -> Settings:
        return self.run.settings

    @property
    def image(self) -> str:
        """What a row of cases.csv is."""
        return "slice" if self.settings.slices else "image"

    @property
    def unit(self) -> str:
        """What is independent, and so what the bootstrap resamples."""
        return "subject" if self.run.options.get("subject") else "scan" if self.settings.slices else "image"

    def group_words(self, group: str = "lesioned") -> str:
        return group_words(group, organs=self.settings.organs)

    @property
    def averaging(self) -> str:
        """For a table's note, which must explain why 2 of 6 images need not be a proportion of 0.333."""
        return "" if self.unit == "image" else f" Means are taken within each {self.unit} first."

    @property
    def n_counts(self) -> str:
        """What the n of a mean counts in summary.csv."""
        return "subjects" if self.unit == "subject" else f"{self.image}s"

    @property
    def averaging_and_n(self) -> str:
        return self.averaging and f"{self.averaging} Their n counts {self.n_counts}."

    @property
    def names(self) -> list[str]:
        """Of the methods or the raters."""
        return [self.short_names.get(name, name) for name in self.run.methods or self.run.raters]

    @property
    def is_finished(self) -> bool:
        return bool(self.tables.keys() & {"summary", "comparison"})

    @property
    def case_count(self) -> str:
        return pluralize(len(case_names(self.tables)), "case")

    @cached_property
    def labels(self) -> "list[LabelResults]":
        names = self.cohort.labels if self.cohort else self.run.labels or self.by_label("scores")
        return [LabelResults(name, self) for name in names]

    def table(self, name: str) -> Table:
        return self.tables.get(name, Table())

    def by_label(self, name: str) -> dict[str, Table]:
        """A table is split only on demand, since the terminal needs none of the long ones."""
        if name not in self._split:
            self._split[name] = self.table(name).group_by("label")
        return self._split[name]

    @cached_property
    def _split(self) -> dict[str, dict[str, Table]]:
        return {}

    def for_sharing(self, shown_cases: Mapping[str, str]) -> Self:
        """With no folder in any name, each case under the name to show, and the run's notes as notices.

        A failure's message is never quoted, since it holds a path.
        """
        short = _without_folders(self.names)
        tables = renamed(renamed(self.tables, CASE_COLUMNS, shown_cases), _NAME_COLUMNS, short)
        notices = []
        if failed := [shown_cases[case] for case in self.run.failures]:
            text = f"{pluralize(len(failed), 'case')} failed, so there is no summary: {format_list(failed)}."
            notices.append(Notice("failed", text))
        metadata = self.run.options.get("metadata")
        paths = short | ({str(metadata): "the metadata"} if metadata else {})
        for text in _note_texts(self.run, shown_cases):
            starts_with_name = text.startswith(tuple(self.names))  # which keeps its own first letter
            shown = text
            for path, name in paths.items():
                shown = shown.replace(path, name)
            notices.append(Notice("caution", f"{(shown if starts_with_name else sentence(shown)).rstrip('.')}."))
        return replace(self, tables=tables, notices=notices, short_names=short)


def renamed(tables: Mapping[str, Table], columns: Sequence[str], names: Mapping[str, str]) -> dict[str, Table]:
    copies = {name: Table(table) for name, table in tables.items()}
    for table in copies.values():
        for column in table.keys() & columns:
            table[column] = [names.get(cell, cell) for cell in table[column]]
    return copies


def _note_texts(run: RunDescription, shown_cases: Mapping[str, str]) -> list[str]:
    """Where names are hidden, a note is kept only if its cases can be replaced and its words name none."""
    notes, hidden = run.notes, [case for case, shown in shown_cases.items() if case != shown]
    if not hidden:
        return list(map(str, notes))
    hidden += run.unpaired_predictions  # they are no cases, but have patients' names too
    texts = []
    for note in notes:
        words = str(replace(note, cases=()))
        is_only_text = "text" in note.data  # as in a folder that stores no codes
        if not is_only_text and not any(case in words for case in hidden):
            texts.append(str(replace(note, cases=tuple(shown_cases.get(case, "(hidden)") for case in note.cases))))
    if withheld := len(notes) - len(texts):
        texts.append(f"Not shown, as names are hidden: {pluralize(withheld, 'note')} in run.json")
    return texts


def case_names(tables: Mapping[str, Table]) -> set[str]:
    return {case for table in tables.values() for case in table.get("case", ())}


def _without_folders(names: Sequence[str]) -> dict[str, str]:
    """For the names that are absolute paths, the parts that tell them apart."""
    paths = [name for name in names if os.path.isabs(name)]  # noqa: PTH117
    shared = os.path.commonpath([os.path.dirname(path) for path in paths]) if paths else ""  # noqa: PTH120
    return {path: os.path.relpath(path, shared) for path in paths}


@dataclass(frozen=True)
class LabelResults:
    """One label's rows of each table."""

    name: str
    results: Results

    @property
    def image(self) -> str:
        return self.results.image

    @property
    def title(self) -> str:
        return label_title(self.name, self.results.label_names)

    def heading(self, words: str) -> str:
        return words if self.title == "1" and len(self.results.labels) == 1 else f"{words}, label {self.title}"

    def table(self, name: str) -> Table:
        return self.results.by_label(name).get(self.name, Table())

    def rows(self, table: str) -> list[Row]:
        return list(self.table(table).rows())

    def column(self, name: str, table: str = "cases") -> Floats:
        """NaN where it is undefined, or was not computed."""
        columns = self.table(table)
        return floats(columns[name]) if name in columns else np.full(columns.row_count, np.nan)

    @property
    def cases(self) -> Sequence[str]:
        """The case of each row of cases.csv."""
        return self.table("cases").get("case", [])

    @cached_property
    def lesioned(self) -> NDArray[np.bool_]:
        return np.asarray(self.column("lesioned") == 1)

    @cached_property
    def lesion_free(self) -> NDArray[np.bool_]:
        return np.asarray(self.column("lesioned") == 0)

    @cached_property
    def summary(self) -> NamedRows:
        """The rows of summary.csv, by metric or statistic."""
        table = self.table("summary")
        return table.rows_by("statistic" if "statistic" in table else "metric")

    @cached_property
    def statistics(self) -> dict[str, Row]:
        """The rows of cohort.csv that have a value."""
        return {row["statistic"]: row for row in self.rows("cohort") if row["value"] is not None}

    @cached_property
    def mean_dice(self) -> float:
        """For putting labels in order, the worst first: infinite if there is none."""
        mean = self.summary["dice"]["lesioned"] if "dice" in self.summary else None
        if not self.summary and np.isfinite(dice := self.column("dice")).any():  # some cases failed
            mean = np.nanmean(dice)
        return np.inf if mean is None else float(mean)


PlotMaker = Callable[[LabelResults], Plot | list[Plot] | None]


def fill_page(
    page: Page,
    results: Results,
    *,
    overview: Callable[[Results], Panel],
    panel: Callable[[LabelResults], Panel],
    plots: Sequence[PlotMaker],
    methods: Callable[[Results], Iterable[str]],
    details: Callable[[LabelResults], list[Sheet]] = lambda label: [],
    worth_plots: Sequence[str] | None = None,
) -> Page:
    """Add an overview of several labels, a panel for each label, and the methods paragraph.

    Each of `plots` gives None where it has no data. Only the first labels of `worth_plots` get plots and `details`.
    """
    page.notices += results.notices
    if not results.is_finished and all(notice.level != "failed" for notice in page.notices):
        page.notices.append(Notice("failed", "This result has no summary. Run it again to see the cause."))
    if not results.is_finished and results.cohort is None:  # a cohort's finished cases can still be shown
        page.panels.append(Panel(None))
        return page
    names = [label.name for label in results.labels]
    page.plotted_labels = _plotted_labels(names, names if worth_plots is None else worth_plots, results.plot_labels)
    if len(names) > 1:
        page.facts.append(pluralize(len(names), "label"))
        about = "Choose a label at the top for its own plots." if page.plotted_labels else ""
        page.panels.append(replace(overview(results), about_plots=about))
    endings = file_endings(names)
    others = [name for name in names if name not in page.plotted_labels][:_MOST_PANELS]
    for label in results.labels:
        if label.name in page.plotted_labels:
            own, ending = panel(label), endings[label.name]
            for make in plots:
                made = make(label) or []
                own.plots += made if isinstance(made, list) else [made]
            own.plots = [replace(plot, name=plot.name + ending) for plot in own.plots]
            own.details += details(label)
            for sheets in (own.headline, own.details):
                sheets[:] = [replace(sheet, name=sheet.name and sheet.name + ending) for sheet in sheets]
            page.panels.append(own)
        elif label.name in others:
            own = panel(label)
            why = "There are too many labels to plot them all."
            if worth_plots is not None and label.name not in worth_plots:
                images = f"{results.group_words()} {results.image}s"
                why = f"This label has fewer than two {images}, so a plot would show one point at most."
            why += f" The option --plot-label '{label.name}' adds its plots."
            headline = [replace(sheet, name=None) for sheet in own.headline[:1]]
            page.panels.append(Panel(label.name, headline, own.notices, about_plots=why))
    page.label_names = results.label_names
    page.part = "island" if results.settings.organs else "lesion"
    for own in page.panels:
        own.headline = [with_label_names(sheet, page.label_names) for sheet in own.headline]
    if results.is_finished:
        page.methods = " ".join(methods(results))
    return page


def _plotted_labels(labels: Sequence[str], worth_plots: Sequence[str], requested: Sequence[str]) -> list[str]:
    plotted = list(worth_plots[:_MOST_PLOTTED_LABELS])
    for name in requested:
        matches = [name] if name in labels else [label for label in labels if name_key(label) == name_key(name)]
        if not matches:
            cause = f"there is no label {name}{suggestion(name, labels)}"
            raise UsageError("--plot-label", cause, "Use a name from the label column of the result's tables")
        plotted += matches
    return list(dict.fromkeys(plotted))


def file_endings(labels: Iterable[str]) -> dict[str, str]:
    """For each label, an ending for its files' names that is safe in any file system and in LaTeX."""
    plain = {label: re.sub(r"[^a-z0-9]+", "-", label.lower())[:40].strip("-") for label in labels}
    if len(plain) == 1:
        return dict.fromkeys(plain, "")
    if all(plain.values()) and len(set(plain.values())) == len(plain):
        return {label: f"-{name}" for label, name in plain.items()}
    return {label: f"-{number}-{name}".rstrip("-") for number, (label, name) in enumerate(plain.items(), 1)}


def case_listing(
    table: Table,
    keys: Sequence[Any],
    columns: Mapping[str, tuple[str, str | None]],
    note: str,
    marks: Mapping[str, Sequence[str]] | None = None,
) -> Listing:
    """The rows by rising key. `columns` has each one's heading and unit, which is None for text. Text comes first.

    `marks` has, for some columns, a sign to put after each row's value.
    """
    has_labels = len(set(table["label"])) > 1
    shown = {"case": ("Case", None), **({"label": ("Label", None)} if has_labels else {}), **columns}
    shown = {name: column for name, column in shown.items() if name in table}
    rows = within_limit(sorted(range(len(keys)), key=keys.__getitem__), table["label"])
    if len(rows) < len(keys):
        note += f" These are each label's first rows: {len(rows):,} of {len(keys):,}."
    cells = {name: _listed([table[name][row] for row in rows], unit) for name, (_, unit) in shown.items()}
    for name, signs in (marks or {}).items():
        cells[name] = [text and text + signs[row] for text, row in zip(cells[name], rows, strict=True)]
    header, units = zip(*shown.values(), strict=True)
    place = {name: number for number, name in enumerate(shown)}
    return Listing(
        header,
        list(zip(*cells.values(), strict=True)),
        units.count(None),
        has_labels,
        note,
        position_column=place.get("x_mm"),
        slice_column=place.get("slice"),
    )


def lesion_listing(
    title: str, table: Table, keys: Sequence[Any], columns: Mapping[str, tuple[str, str | None]], note: str
) -> Listing | None:
    """A listing of things within cases, each with its position. The viewer steps through a case's rows."""
    if not table.row_count:
        return None
    if any(cell is not None for cell in table.get("x_mm", ())):
        columns = {**columns, **{f"{axis}_mm": (f"{axis}, mm", "mm") for axis in "xyz"}}
        note += " x, y and z rise towards the patient's right, front and head."
    return replace(case_listing(table, keys, columns, note), title=title)


def within_limit(rows: Sequence[int], labels: Sequence[str]) -> list[int]:
    """The rows that a listing has room for: the first ones of each label."""
    if len(rows) <= _MOST_LISTED_ROWS:
        return list(rows)
    most, seen, kept = max(_MOST_LISTED_ROWS // len(set(labels)), 1), Counter[str](), []
    for row in rows:
        seen[labels[row]] += 1
        if seen[labels[row]] <= most:
            kept.append(row)
    return kept


def _listed(cells: list[Any], unit: str | None) -> list[str]:
    """Each distinct value is formatted once."""
    # A CSV file gives a score of 1 as a whole number.
    kind = float if any(isinstance(cell, float) for cell in cells) else int
    texts = {cell: printable(cell) if unit is None else number(kind(cell), unit) for cell in set(cells) - {None}}
    return [texts.get(cell, "") for cell in cells]
