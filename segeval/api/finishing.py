"""The order in which every command completes its result folder."""

from collections.abc import Sequence
from typing import Any

from segeval.options.report import PageOptions
from segeval.output.csv_files import csv_bytes
from segeval.run.folder import ResultFolder
from segeval.run.store import write_run
from segeval.stats.table import Table


def finish_folder(
    folder: ResultFolder,
    command: str,
    facts: dict[str, Any],
    tables: dict[str, Table],
    *,
    last: str,
    last_file: str | None = None,
    report: PageOptions | None,
    kept: Sequence[str] = (),
) -> None:
    """The tables, run.json and any report, then the table `last`, if there is one: it says that all is there.

    `last_file` gives it another file than its name does. `kept` are the result's files that are there already.
    """
    for name, table in tables.items():
        if name != last:
            folder.write(f"{name}.csv", csv_bytes(table))
    final = {last_file or f"{last}.csv": csv_bytes(tables[last])} if last in tables else {}
    write_run(folder, command, facts, kept, final)
    if report is not None:
        from segeval.api.report import write_report

        write_report(folder, tables, report)
    for file, content in final.items():
        folder.write(file, content)
