"""A folder for each command. Its `__init__.py` declares `command`, and imports no NumPy, so that --help is quick."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from segeval.errors import GateError, SegevalError
from segeval.options.groups import PageOptions, RunOptions
from segeval.options.schema import Options

if TYPE_CHECKING:
    from segeval.pipeline.command import Result
    from segeval.reports.display import Presentation
    from segeval.results.folder import ResultFolder
    from segeval.table import Table

AnyOptions = TypeVar("AnyOptions", bound=Options)
Purpose = Literal["Score a method", "Work with results", "Other studies", "Tools"]


@dataclass(frozen=True)
class Subcommand(Generic[AnyOptions]):
    """What the command line, the config file and the Python API know of a command before it runs."""

    options: type[AnyOptions]
    work: str  # "module:function", imported when it is needed. The function takes the options
    help: str
    examples: tuple[str, ...]
    purpose: Purpose = "Tools"  # its heading in the main help
    common_options: str = ""  # the names of those that -h shows, separated by spaces. By default, all
    present: str | None = None  # "module:name" of its Presentation, which the terminal and the report draw
    show: Callable[[Any, AnyOptions], None] | None = None  # prints what `work` returned
    shows_despite: type[SegevalError] = GateError  # the errors whose `result` is printed too
    needs_out: bool = True  # on the command line

    def parse(self, given: Mapping[str, Any]) -> AnyOptions:
        """The options that were given, over those of the config file that they name."""
        if given.get("config") is None:
            return self.options.from_flat(given)
        from segeval.options.config_file import apply_config

        path = Path(RunOptions(config=given["config"]).config or "")
        commands = {name: find_subcommand(name).options for name in subcommand_names()}
        return self.options.from_flat(apply_config(path, self.options, given, commands))

    def run(self, options: AnyOptions) -> Any:
        return pkgutil.resolve_name(self.work)(options)


def subcommand_names() -> list[str]:
    names = (module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))
    return sorted(names, key=lambda name: name != "evaluate")


def find_subcommand(name: str) -> Subcommand[Any]:
    command: Subcommand[Any] = import_module(f"{__name__}.{name.replace('-', '_')}").command
    return command


def find_presentation(name: str) -> "Presentation | None":
    """What a command shows, from its name in run.json."""
    present = find_subcommand(name).present if name in subcommand_names() else None
    return pkgutil.resolve_name(present) if present else None


def show_summary(result: "Result", options: Any) -> None:
    """Print the display tables of the command that the result is of, and where to look next. A shard has none."""
    run = result.run
    if not run or run.shard or options.run.quiet:  # before the imports, which are slow
        return
    from segeval.commands.report.label_names import find_label_names
    from segeval.reports import console, terminal
    from segeval.reports.display import with_label_names
    from segeval.reports.page import Results

    if presentation := find_presentation(run.command):
        results = Results(result.tables, run, result.cohort)
        names = find_label_names(run, (label.name for label in results.labels))
        blocks = list(presentation.summary(replace(results, label_names=names)))
        parts = [terminal.draw(with_label_names(block, names) for block in blocks)]
        if result.folder is not None:
            has_report = bool(options.flat().get("report"))
            parts.append(terminal.next_steps(result.folder, results, blocks, has_report=has_report))
        console.show("\n\n".join(filter(None, parts)))


def write_report(folder: "ResultFolder", tables: "dict[str, Table]", page: PageOptions, workers: RunOptions) -> None:
    """For --report. The plotting libraries are slow to import, so a run without a report leaves them alone."""
    from segeval.commands.report import reporting

    reporting.write_report(folder, tables, page, workers)
