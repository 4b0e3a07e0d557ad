"""`segeval report`: one offline page on a result."""

from dataclasses import dataclass

from segeval.commands import Subcommand
from segeval.options.groups import FileOptions, PageOptions, RunOptions
from segeval.options.schema import REQUIRED, FilePath, Options, group, option


@dataclass(frozen=True, kw_only=True)
class ReportOptions(Options):
    """Inputs."""

    result: FilePath = option(REQUIRED, "A result folder.", argument=True)
    run: RunOptions = group(RunOptions(), without=("overwrite", "shard"))
    files: FileOptions = group(FileOptions(), only=("images",))
    page: PageOptions = group(PageOptions(report=True), without=("report",))


command = Subcommand(
    ReportOptions,
    "segeval.commands.report.reporting:run_report",
    help="""Write one offline page that shows where a model fails.

    RESULT gets report.html, and paper/ with the figures, the tables and a methods paragraph. It may come from
    evaluate, summarize, compare, raters, edits or volumes, and its own files stay as they are.
    """,
    examples=(
        "segeval report results",
        "segeval report results --images scans --overlay case_017",
        "segeval report results --hide-names -o to_send",
    ),
    needs_out=False,
)
