"""What the pages of the other commands share."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from segeval.errors import format_list, pluralize
from segeval.options.groups import PageOptions
from segeval.options.schema import declarations
from segeval.options.settings import Settings
from segeval.report.console import printable
from segeval.report.display import Listing, Notice, Page, Panel, Plot, Sheet, listed, sentence, within_limit
from segeval.report.documents import file_names
from segeval.report.label_results import MOST_PANELS, LabelResults, by_label, labels_to_plot, why_unplotted
from segeval.report.sentences import HOW_RESAMPLED, independent_unit, input_sentences, interval_sentences
from segeval.table import Table

_NAME_COLUMNS = ("method", "method_a", "method_b", "better", "rater_a", "rater_b")


@dataclass(frozen=True)
class Study:
    run: Mapping[str, Any]  # run.json
    tables: Mapping[str, Table]
    options: PageOptions
    names: list[str]  # of the methods or the raters
    notices: list[Notice]

    @classmethod
    def of(cls, run: Mapping[str, Any], tables: Mapping[str, Table], options: PageOptions) -> Self:
        """With the names that may be shown. A failure's message is never quoted, since it holds a path."""
        failed = list(run.get("failures", ()))
        cases = options.shown_names([*failed, *(case for table in tables.values() for case in table.get("case", ()))])
        given = list(run.get("methods") or run.get("raters") or ())
        short = _without_folders(given)
        renamed = {
            name: Table(
                {
                    column: [new.get(it, it) for it in cells] if (new := _renaming(column, cases, short)) else cells
                    for column, cells in table.items()
                }
            )
            for name, table in tables.items()
        }
        notices = []
        if failed:
            names = format_list(map(cases.get, failed))
            text = f"{pluralize(len(failed), 'case')} failed, so there is no summary: {names}."
            notices.append(Notice("failed", text))
        elif not tables.keys() & {"summary", "comparison"}:
            notices.append(Notice("failed", "This result has no summary. Run it again to see the cause."))
        notices += _notes(run, short, hide=options.hide_names)
        return cls(run, renamed, options, [short.get(it, it) for it in given], notices)

    @cached_property
    def labels(self) -> list[LabelResults]:
        names = self.run.get("labels") or list(dict.fromkeys(self.tables["scores"]["label"]))
        return by_label(self.tables, names, "slice" if self.settings.slices else "image", self.unit)

    @property
    def statistics(self) -> Mapping[str, Any]:
        """The options that hold the subjects and the seed."""
        return dict(self.run.get("statistics", self.run["settings"]))

    @property
    def unit(self) -> str:
        return independent_unit(self.statistics, self.settings)

    @property
    def case_count(self) -> str:
        return pluralize(len({case for table in self.tables.values() for case in table.get("case", ())}), "case")

    def inputs(self) -> Iterator[str]:
        return input_sentences(self.settings, with_roi=bool(self.run["settings"].get("roi")))

    def intervals(self, *, with_icc: bool = False) -> Iterator[str]:
        return interval_sentences(self.unit, self.statistics["seed"], with_icc=with_icc)

    def treatments(self, grid: str, skipped_from: str) -> Iterator[str]:
        """Of masks that lay on another grid, or were missing."""
        if any("resampled onto the common grid" in note for note in self.run["notes"]):
            yield f"Masks on another grid were resampled onto {grid} ({HOW_RESAMPLED})."
        if (rule := self.settings.missing) != "refuse":
            fate = f"left out of {skipped_from}" if rule == "skip" else "given an empty one"
            yield f"Any case without an automatic mask was {fate}."

    @cached_property
    def settings(self) -> Settings:
        """Those that the command shares with `evaluate`."""
        stored = self.run["settings"]
        return Settings(**{it.name: stored[it.name] for it in declarations(Settings) if it.name in stored})

    @property
    def version(self) -> str:
        return f"segeval {self.run['versions']['segeval']}"

    def page(
        self,
        title: str,
        facts: list[str],
        panel: Callable[[LabelResults], Panel],
        plots: Callable[[LabelResults], Sequence[Plot | None]],
        overview: Callable[[], Sheet],
        methods: Callable[[], Sequence[str]],
        rows: Listing,
    ) -> Page:
        """An unfinished result gets only its notices and its rows."""
        if any(notice.level == "failed" for notice in self.notices):
            return Page(title, facts, [Panel(None)], self.notices, rows)
        names = [label.name for label in self.labels]
        plotted, endings = labels_to_plot(names, names, self.options.plot_label), file_names(names)
        panels = [Panel(None, [replace(overview(), name="table", links_labels=True)])] if names[1:] else []
        for place, label in enumerate(self.labels):
            if label.name in plotted:
                own, ending = panel(label), endings[label.name]
                own.plots = [replace(plot, name=plot.name + ending) for plot in plots(label) if plot]
                own.headline = [replace(it, name=it.name and it.name + ending) for it in own.headline]
                panels.append(own)
            elif place < MOST_PANELS:
                own = panel(label)
                headline = [replace(it, name=None) for it in own.headline[:1]]
                panels.append(Panel(label.name, headline, own.notices, about_plots=why_unplotted(label.name)))
        if names[1:]:
            panels[0].about_plots = "Choose a label at the top for its plots."
            facts = [*facts, pluralize(len(names), "label")]
        return Page(title, facts, panels, self.notices, rows, " ".join(methods()))

    def heading(self, words: str, label: LabelResults) -> str:
        return words if [it.name for it in self.labels] == ["1"] else f"{words}, label {label.name}"

    def listing(self, title: str, table: Table, columns: Mapping[str, tuple[str, str | None]], note: str) -> Listing:
        """`columns` gives each one's heading and unit, which is None for text. Text comes first."""
        has_labels = len(self.labels) > 1
        shown = {"case": ("Case", None), **({"label": ("Label", None)} if has_labels else {}), **columns}
        shown = {name: it for name, it in shown.items() if name in table}
        rows = within_limit(range(len(table["label"])), table["label"])
        cells = [
            [printable(table[name][row] or "") for row in rows]
            if unit is None
            else listed((table[name][row] for row in rows), unit)
            for name, (_, unit) in shown.items()
        ]
        if len(rows) < len(table["case"]):
            note += f" These are each label's first rows: {len(rows):,} of {len(table['case']):,}."
        header, texts = [heading for heading, _ in shown.values()], sum(unit is None for _, unit in shown.values())
        return Listing(title, header, list(zip(*cells, strict=True)), texts, has_labels, note)


def _renaming(column: str, cases: dict[str, str], names: dict[str, str]) -> dict[str, str]:
    return cases if column == "case" else names if column in _NAME_COLUMNS else {}


def _without_folders(names: Sequence[str]) -> dict[str, str]:
    """For the names that are absolute paths, the parts that tell them apart."""
    paths = [name for name in names if os.path.isabs(name)]  # noqa: PTH117
    shared = os.path.commonpath([os.path.dirname(path) for path in paths]) if paths else ""  # noqa: PTH120
    return {path: os.path.relpath(path, shared) for path in paths}


def _notes(run: Mapping[str, Any], short: Mapping[str, str], *, hide: bool) -> list[Notice]:
    notes = list(run["notes"])
    if hide and notes:
        return [Notice("caution", f"Not shown, as names are hidden: {pluralize(len(notes), 'note')} in run.json.")]
    metadata = run.get("statistics", run["settings"]).get("metadata")
    for path, name in {**short, **({metadata: "the metadata"} if metadata else {})}.items():
        notes = [note.replace(path, name) for note in notes]
    names = (*run.get("methods", ()), *short.values())  # these keep their own first letter
    return [Notice("caution", f"{(it if it.startswith(names) else sentence(it)).rstrip('.')}.") for it in notes]


def in_order(table: Table, keys: Sequence[Any]) -> Table:
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return Table({name: [cells[row] for row in order] for name, cells in table.items()})
