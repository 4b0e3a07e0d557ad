"""A report on a `Result`, which may never have been written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from segeval.errors import UsageError
from segeval.options.schema import FilePath
from segeval.pipeline.command import Result
from segeval.results.folder import ResultFolder
from segeval.results.store import write_records, write_run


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
