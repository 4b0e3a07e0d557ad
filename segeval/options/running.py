from dataclasses import dataclass

from segeval.options.declare import Options, option


@dataclass(frozen=True, kw_only=True)
class ConsoleOptions(Options):
    """Output."""

    quiet: bool = option(False, "Print no table, progress or notes; only errors.", short="-q")


@dataclass(frozen=True, kw_only=True)
class WorkerOptions(Options):
    """Running."""

    jobs: int | None = option(
        None,
        "Worker processes. By default, one for each CPU really available.",
        metavar="N",
        short="-j",
        within=(1, 4096),
    )
    scheduler: str | None = option(None, "Run the cases on this Dask cluster.", metavar="ADDRESS")


@dataclass(frozen=True, kw_only=True)
class OverwriteOptions(Options):
    """Running."""

    overwrite: bool = option(False, "Delete the stored results of cases that this run lacks.")
