"""A result's CSV files as tables again."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from segeval.commands.compare.comparison_page import comparison_page
from segeval.commands.edits.edits_page import edits_page
from segeval.commands.raters.raters_page import raters_page
from segeval.commands.report import ReportOptions
from segeval.commands.report.overlays import choose_overlays, draw_overlays, find_scans, stale_cases
from segeval.commands.volumes.volumes_page import volumes_page
from segeval.dataset.discovery import images_path
from segeval.errors import OutputError, SegevalError, UsageError, format_list
from segeval.io.source import Source
from segeval.options.groups import ConsoleOptions, PageOptions, WorkerOptions
from segeval.pipeline.workers import Executor, Failure
from segeval.report import console
from segeval.report.charts import Drawn, render
from segeval.report.cohort_page import cohort_page, plotted_labels
from segeval.report.display import Page
from segeval.report.documents import page_html, paper_files
from segeval.report.label_results import Results
from segeval.report.study_page import Study
from segeval.results.folder import PAPER_FOLDER, REPORT_FILE, RUN_FILE, ResultFolder
from segeval.results.store import SCORING_COMMANDS, load_result, read_run
from segeval.stats.cohort import reduce_records
from segeval.table import Table

# Whatever they look like, these stay text: a label may be 007, and a site 1e3.
_TEXT_COLUMNS = {
    *("case", "case_from", "case_to", "label", "group", "group_by", "subject", "visit_from", "visit_to", "stratum"),
    *("method", "method_a", "method_b", "better", "require", "rater_a", "rater_b", "from_label"),
}


def read_tables(folder: Path, names: Iterable[str]) -> dict[str, Table]:
    """By file name without .csv. The summary of a run that failed its gates is the summary too."""
    return {name.partition(".")[0]: _read_table(folder / name) for name in names}


def as_stored(table: Table) -> Table:
    """As it would be read from its file, so that `--report` and `segeval report` make the same page."""
    return Table.from_csv(table.to_csv(), _TEXT_COLUMNS)


def _read_table(path: Path) -> Table:
    try:
        return Table.from_csv(path.read_bytes(), _TEXT_COLUMNS)
    except (OSError, ValueError) as error:
        cause = f"it cannot be read ({error.strerror})" if isinstance(error, OSError) else "it has been changed or cut"
        raise UsageError(path, cause, "Run the command that made it again") from None


_STUDY_PAGES = {"compare": comparison_page, "raters": raters_page, "edits": edits_page, "volumes": volumes_page}


def run_report(options: ReportOptions) -> Path:
    """Write report.html and paper/ for a result of any command, and return the page's path."""
    result = Path(options.result)
    _refuse_unfit(result)
    images_path(options.images)  # refuses one that is not there
    out = Path(options.out or result)
    if (out / RUN_FILE).exists() and not out.samefile(result):
        raise UsageError(out, "it holds another result, which this report would seem to be of", "Choose another -o")
    with ResultFolder(out, [REPORT_FILE]) as folder, _in_users_words(result):
        run = read_run(result)
        names = [
            it for it in run["files"] if re.fullmatch(r"[\w.]+\.csv", it) and _is_needed(it.partition(".")[0], run)
        ]
        _write(folder, result, run, read_tables(result, names), options, is_fresh=False)
        return folder.path / REPORT_FILE


def write_report(folder: ResultFolder, tables: dict[str, Table], options: PageOptions) -> None:
    """For `--report`: the command still holds the folder, and has written run.json."""
    with _in_users_words(folder.path):
        run = read_run(folder.path)
        needed = {name: as_stored(table) for name, table in tables.items() if _is_needed(name, run)}
        _write(folder, folder.path, run, needed, options, is_fresh=True)


def _is_needed(table: str, run: dict[str, Any]) -> bool:
    """A cohort's long tables come from its records, which are exact."""
    return run["command"] not in SCORING_COMMANDS or table not in ("cases", "lesions", "protocol")


def _refuse_unfit(result: Path) -> None:
    is_split = (result / "shards").is_dir() and not (result / RUN_FILE).exists()
    if is_split or "shard" in (run := read_run(result)):
        raise UsageError(result, "its shards have not been joined", "Run `segeval summarize OUT -o OUT --report`")
    if (command := run.get("command")) not in (known := (*SCORING_COMMANDS, *_STUDY_PAGES)):
        raise UsageError(result, f"there is no report on `segeval {command}`", f"Give a result of {format_list(known)}")


@contextmanager
def _in_users_words(result: Path) -> Iterator[None]:
    try:
        yield
    except SegevalError:
        raise
    except Exception as error:  # files edited by hand, or our own fault
        remedy = "Run the command that made it again. If its files were not edited, please report this as a fault"
        raise OutputError(result, f"no report could be made of it ({error!r})", remedy) from error


def _write(
    folder: ResultFolder,
    result: Path,
    run: dict[str, Any],
    tables: dict[str, Table],
    options: PageOptions,
    *,
    is_fresh: bool,
) -> None:
    quiet = isinstance(options, ConsoleOptions) and options.quiet
    with Executor(options if isinstance(options, WorkerOptions) else WorkerOptions()) as executor:
        if run["command"] in SCORING_COMMANDS:
            just_scored = is_fresh and run["command"] == "evaluate"
            page, problems = _cohort_page(result, tables, options, executor, just_scored=just_scored)
        else:
            page = _STUDY_PAGES[run["command"]](Study.of(run, tables, options))
            problems = ["--overlay draws only on a result of evaluate or summarize"] * bool(options.overlay)
        drawn = _draw(page, executor)
    if not options.hide_names:
        page.facts.insert(0, result.resolve().name)
    if any(picture.lacks_glyphs for picture in drawn.values()):
        problems.append(
            "no installed font has all the names' letters, so the PNG files lack some; the SVG files do not"
        )
    files = {PAPER_FOLDER + name: content for name, content in paper_files(page, drawn).items()}
    files[REPORT_FILE] = page_html(page, {name: picture.svg for name, picture in drawn.items()})
    folder.clear(keep=[name for name in folder.owned if name != REPORT_FILE and not name.startswith(PAPER_FOLDER)])
    for name, content in files.items():
        folder.write(name, content)
    for note in (*problems, f"the report is {folder.path / REPORT_FILE}"):
        console.note(note, quiet=quiet)


def _cohort_page(
    result: Path, tables: dict[str, Table], options: PageOptions, executor: Executor, *, just_scored: bool
) -> tuple[Page, list[str]]:
    """The page, and the problems that only stderr may name."""
    stored = load_result(result)
    shown = options.shown_names(record.case for record in stored.records)
    options.refuse_unknown_overlays(shown)
    records = {shown[it.case]: replace(it, case=shown[it.case]) for it in stored.records}
    results = Results(reduce_records(records.values(), stored.settings), stored.run, tables)
    plotted, others = plotted_labels(results, options.plot_label)
    key_of = results.cohort.key_of
    choices = choose_overlays(results.cohort, plotted, others, [shown[it] for it in options.overlay])
    spellings = {
        label: frozenset(name for name, key in key_of.items() if key == key_of[label])
        for label in {choice.label for choice in choices}
    }
    scans, problems = _scans(options, stored.run, list(shown))
    scans = scans and {shown[case]: scan for case, scan in scans.items()}
    stale = {} if just_scored else stale_cases(results.cohort.records)
    revisit = draw_overlays(choices, records, spellings, stale, scans, stored.settings, executor)
    return cohort_page(results, plotted, others, revisit), problems + revisit.problems


def _scans(options: PageOptions, run: dict[str, Any], names: list[str]) -> tuple[dict[str, Source] | None, list[str]]:
    images = (options.images if isinstance(options, ReportOptions) else None) or run.get("images")
    try:
        return None if images is None else find_scans(Path(images), names), []
    except SegevalError as error:
        return {}, [str(error)]


def _draw(page: Page, executor: Executor) -> dict[str, Drawn]:
    drawn = {}
    for plot, picture in executor.run(render, page.plots, lambda _: ()):
        if isinstance(picture, Failure):
            raise RuntimeError(f"{plot.name}{picture.message}")
        drawn[plot.name] = picture
    return dict(sorted(drawn.items()))
