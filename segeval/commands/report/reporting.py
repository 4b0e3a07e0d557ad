"""From a result folder to report.html and paper/."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from segeval.commands import find_presentation
from segeval.commands.report import ReportOptions
from segeval.commands.report.overlays import add_overlays
from segeval.dataset.discovery import images_path
from segeval.errors import OutputError, SegevalError, UsageError
from segeval.notes import Note, log_note
from segeval.options.groups import PageOptions, RunOptions
from segeval.pipeline.workers import Executor, Failure
from segeval.reports.display import Page
from segeval.reports.documents import page_html, paper_files
from segeval.reports.figures import Drawn, render
from segeval.reports.page import Results, case_names
from segeval.results.folder import PAPER_FOLDER, REPORT_FILE, RUN_FILE, ResultFolder
from segeval.results.records import RunDescription
from segeval.results.store import SCORING_COMMANDS, load_result, read_run, read_tables
from segeval.stats.cohort import reduce_records
from segeval.table import Table


def run_report(options: ReportOptions) -> Path:
    """Write report.html and paper/ for a result of any command, and return the page's path."""
    result = Path(options.result)
    is_split = (result / "shards").is_dir() and not (result / RUN_FILE).exists()
    if is_split or (run := read_run(result)).shard:
        raise UsageError(result, "its shards have not been joined", "Run `segeval summarize OUT -o OUT --report`")
    _page_function(result, run)  # checked before anything is written
    if images := images_path(options.files.images):
        run = replace(run, images=str(images))
    out = Path(options.run.out or result)
    if (out / RUN_FILE).exists() and not out.samefile(result):
        raise UsageError(out, "it holds another result", "Choose another folder with -o")
    with ResultFolder(out, [REPORT_FILE]) as folder, _as_output_error(result):
        names = [name for name in run.files if re.fullmatch(r"[\w.]+\.csv", name)]
        tables = read_tables(result, [name for name in names if _is_needed(name.partition(".")[0], run)])
        _write(folder, result, run, tables, options.page, options.run, is_just_scored=False)
        return folder.path / REPORT_FILE


def write_report(folder: ResultFolder, tables: dict[str, Table], page: PageOptions, workers: RunOptions) -> None:
    """For --report: the command still holds the folder, and has written run.json."""
    with _as_output_error(folder.path):
        run = read_run(folder.path)
        needed = {name: table for name, table in tables.items() if _is_needed(name, run)}
        _write(folder, folder.path, run, needed, page, workers, is_just_scored=run.command == "evaluate")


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
) -> None:
    make_page = _page_function(result, run)
    tables = {name: _at_stored_precision(table) for name, table in tables.items()}
    with Executor(workers) as executor:
        if run.command in SCORING_COMMANDS:
            records = load_result(result).records
            shown = options.shown_names(record.case for record in records)
            options.check_overlays(shown)
            cohort = reduce_records([replace(record, case=shown[record.case]) for record in records], run.settings)
            tables |= {"cases": cohort.cases, "lesions": cohort.lesions}
            results = Results(tables, run, cohort, options.plot_label)
            page = make_page(results)
            add_overlays(page, results, shown, options.overlay, executor, check_hashes=not is_just_scored)
        else:
            shown = options.shown_names([*run.inputs, *run.failures, *case_names(tables)])
            page = make_page(Results(tables, run, plot_labels=options.plot_label).for_sharing(shown))
            if options.overlay:
                log_note(Note("unused_overlay", "--overlay draws only on a result of evaluate or summarize"))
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


def _draw_plots(page: Page, executor: Executor) -> dict[str, Drawn]:
    drawn = {}
    for plot, picture in executor.run(render, page.plots, lambda _: ()):
        if isinstance(picture, Failure):
            raise RuntimeError(f"{plot.name}{picture.message}")
        drawn[plot.name] = picture
    return dict(sorted(drawn.items()))
