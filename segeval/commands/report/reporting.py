"""From a result folder to report.html and paper/."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from segeval.commands import find_presentation
from segeval.commands.report import ReportOptions
from segeval.commands.report.drawing import NOT_SCORED, about_viewer, draw_cases, drawing_notices
from segeval.commands.report.label_names import find_label_names
from segeval.commands.report.overlays import add_overlays, choose_overlays
from segeval.commands.report.scored_masks import scored_cases, shown_masks
from segeval.commands.report.training_sizes import add_training_sizes
from segeval.dataset.discovery import images_path
from segeval.errors import OutputError, SegevalError, UsageError
from segeval.notes import Note, log_note
from segeval.options.groups import PageOptions, RunOptions
from segeval.options.schema import FilePath
from segeval.pipeline.command import Result
from segeval.pipeline.workers import Executor, Failure
from segeval.reports.display import Page, ViewedCase, Viewer
from segeval.reports.documents import page_html, paper_files
from segeval.reports.figures import Drawn, render
from segeval.reports.page import CASE_COLUMNS, Results, case_names, renamed
from segeval.results.folder import PAPER_FOLDER, REPORT_FILE, RUN_FILE, ResultFolder
from segeval.results.records import RunDescription
from segeval.results.store import SCORING_COMMANDS, load_result, read_run, read_tables, write_records, write_run
from segeval.stats.cohort import reduce_records
from segeval.table import Table


def run_report(options: ReportOptions) -> Path:
    """Write report.html and paper/ for a result of any command, and return the page's path."""
    result = Path(options.result)
    run = read_reportable(result, options.files.images)
    out = Path(options.run.out or result)
    if (out / RUN_FILE).exists() and not out.samefile(result):
        raise UsageError(out, "it holds another result", "Choose another folder with -o")
    with ResultFolder(out, [REPORT_FILE]) as folder, _as_output_error(result):
        tables = read_needed_tables(result, run)
        _write(folder, result, run, tables, options.page, options.run, is_just_scored=False, training=options.training)
        return folder.path / REPORT_FILE


def read_reportable(result: Path, images: FilePath | None) -> RunDescription:
    """Refuses a result that has no page. `images` take the place of the run's own."""
    is_split = (result / "shards").is_dir() and not (result / RUN_FILE).exists()
    if is_split or (run := read_run(result)).shard:
        raise UsageError(result, "its shards have not been joined", "Run `segeval summarize OUT -o OUT --report`")
    _page_function(result, run)
    return replace(run, images=str(path)) if (path := images_path(images)) else run


def read_needed_tables(result: Path, run: RunDescription) -> dict[str, Table]:
    names = [name for name in run.files if re.fullmatch(r"[\w.]+\.csv", name)]
    return read_tables(result, [name for name in names if _is_needed(name.partition(".")[0], run)])


def write_report(folder: ResultFolder, tables: dict[str, Table], page: PageOptions, workers: RunOptions) -> None:
    """For --report: the command still holds the folder, and has written run.json."""
    with _as_output_error(folder.path):
        run = read_run(folder.path)
        needed = {name: table for name, table in tables.items() if _is_needed(name, run)}
        _write(
            folder, folder.path, run, needed, page, workers, is_just_scored=run.command not in ("summarize", "compare")
        )


def _page_function(result: Path, run: RunDescription) -> Callable[[Results], Page]:
    presentation = find_presentation(run.command)
    if presentation is None or presentation.page is None:
        remedy = "Give a result of a command that has --report"
        raise UsageError(result, f"there is no report on `segeval {run.command}`", remedy)
    return presentation.page


def _is_needed(table: str, run: RunDescription) -> bool:
    """A cohort's long tables come from its records, which are exact."""
    return run.command not in SCORING_COMMANDS or table not in ("cases", "lesions", "protocol")


def _at_stored_precision(table: Table) -> Table:
    """Equal for a table in memory and for its CSV file, so that --report and `segeval report` make the same page."""

    def rounded(cell: Any) -> Any:
        if cell is None or isinstance(cell, str):
            return cell or None
        value = float(f"{cell:.10g}")
        return None if math.isnan(value) else int(value) if value.is_integer() else value

    return Table({column: list(map(cache(rounded), cells)) for column, cells in table.items()})


@contextmanager
def _as_output_error(result: Path) -> Iterator[None]:
    try:
        yield
    except SegevalError:
        raise
    except Exception as error:  # files edited by hand, or our own fault
        remedy = "Run the command that made it again. If its files were not edited, please report this as a bug"
        raise OutputError(result, f"no report could be made of it ({error!r})", remedy) from error


def _write(
    folder: ResultFolder,
    result: Path,
    run: RunDescription,
    tables: dict[str, Table],
    options: PageOptions,
    workers: RunOptions,
    *,
    is_just_scored: bool,
    training: FilePath | None = None,
) -> None:
    page, results, shown = build_page(result, run, tables, options)
    if training is not None:
        add_training_sizes(page, results, Path(training))
    with Executor(workers) as executor:
        _add_cases(page, result, results, shown, options, executor, check_hashes=not is_just_scored)
        drawn = _draw_plots(page, executor)
    if not options.hide_names:
        page.facts.insert(0, result.resolve().name)
    if any(picture.lacks_glyphs for picture in drawn.values()):
        wording = "no installed font has all the names' letters, so the PNG files lack some. The SVG files are complete"
        log_note(Note("missing_font", wording))
    files = {PAPER_FOLDER + name: content for name, content in paper_files(page, drawn).items()}
    files[REPORT_FILE] = page_html(page, drawn)
    folder.clear(keep=[name for name in folder.owned if name != REPORT_FILE and not name.startswith(PAPER_FOLDER)])
    for name, content in files.items():
        folder.write(name, content)
    log_note(Note("report_written", "the report is {path}", data={"path": str(folder.path / REPORT_FILE)}))


def build_page(
    result: Path, run: RunDescription, tables: Mapping[str, Table], options: PageOptions
) -> tuple[Page, Results, dict[str, str]]:
    """The page without pictures, what it was made from, and the name to show for each case."""
    tables = {name: _at_stored_precision(table) for name, table in tables.items()}
    if run.command in SCORING_COMMANDS:
        records = load_result(result).records
        shown = options.shown_names(record.case for record in records)
        records = [replace(record, case=shown[record.case]) for record in records]
        tables = renamed(tables, CASE_COLUMNS, shown)
        cohort = reduce_records(records, run.settings, stored_labels=run.labels)
        results = Results(tables | {"cases": cohort.cases, "lesions": cohort.lesions}, run, cohort, options.plot_label)
    else:
        shown = options.shown_names([*run.inputs, *run.failures, *case_names(tables)])
        results = Results(tables, run, plot_labels=options.plot_label).for_sharing(shown)
    options.check_overlays(shown)
    results = replace(results, label_names=find_label_names(run, (label.name for label in results.labels)))
    return _page_function(result, run)(results), results, shown


def new_viewer(results: Results, cases: Mapping[str, ViewedCase], about: str) -> Viewer:
    masks = shown_masks(results.run)
    titles = [results.short_names.get(mask.title, mask.title) for mask in masks]
    has_methods = len({mask.result for mask in masks}) > 1
    return Viewer(titles, cases, about, results.settings.slices, is_side_by_side=has_methods)


def _add_cases(
    page: Page,
    result: Path,
    results: Results,
    shown: Mapping[str, str],
    options: PageOptions,
    executor: Executor,
    *,
    check_hashes: bool,
) -> None:
    """The overlays, and the viewer."""
    if not shown_masks(results.run):
        return
    scored = scored_cases(result, results.run, [label.name for label in results.labels])
    scored = {shown[name]: case for name, case in scored.items() if name in shown}
    requested = [shown[name] for name in options.overlay]
    choices = choose_overlays(page, results, requested)
    overlay_labels: dict[str, list[str]] = {name: [] for name in requested}
    for choice in choices:
        overlay_labels.setdefault(choice.case, []).append(choice.label)
    in_order = dict.fromkeys((*overlay_labels, *(row[0] for row in page.listing.rows)))
    cases = {name: scored[name] for name in in_order if name in scored}
    drawings, viewed = draw_cases(cases, overlay_labels, executor, check_hashes=check_hashes)
    page.notices += drawing_notices(cases, drawings, wants_scans=results.run.images is not None)
    viewed |= {name: ViewedCase(remark=NOT_SCORED) for name in in_order if name not in cases}
    page.viewer = new_viewer(results, viewed, about_viewer(viewed, len(in_order)))
    if choices:
        add_overlays(page, results, choices, drawings)


def _draw_plots(page: Page, executor: Executor) -> dict[str, Drawn]:
    drawn = {}
    for plot, picture in executor.run(render, page.plots, lambda _: ()):
        if isinstance(picture, Failure):
            raise RuntimeError(f"{plot.name}{picture.message}")
        drawn[plot.name] = picture
    return dict(sorted(drawn.items()))


@contextmanager
def as_folder(result: FilePath | Result, *, has_out: bool) -> Iterator[FilePath]:
    """A Result is written to a temporary folder, so that it gets the same report as a stored one."""
    if not isinstance(result, Result):
        yield result
    elif result.folder is not None:
        yield result.folder
    elif result.run is None or not has_out:
        raise UsageError("result", "it has no result folder", "Give the report a folder with out=")
    else:
        with TemporaryDirectory() as parent:
            path = Path(parent) / result.run.command
            with ResultFolder(path) as folder:
                for name, table in result.tables.items():
                    folder.write(f"{name}.csv", table.to_csv())
                write_records(folder, result.records)
                write_run(folder, result.run)
            yield path
