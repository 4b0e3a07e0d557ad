"""`segeval report`: one offline page on a result."""

from segeval.commands import Subcommand
from segeval.options.groups import FileOptions, PageOptions, RunOptions
from segeval.options.schema import REQUIRED, FilePath, Options, group, option


class ReportOptions(Options):
    """Inputs."""

    result: FilePath = option(REQUIRED, "A result folder.", argument=True)
    training: FilePath | None = option(
        None,
        "A result of `volumes` on the training set. Its lesion sizes are set beside the test set's.",
        metavar="DIR",
    )
    run: RunOptions = group(RunOptions(), without=("overwrite", "shard"))
    files: FileOptions = group(FileOptions(), only=("images",))
    page: PageOptions = group(PageOptions(report=True), without=("report",))


command = Subcommand(
    ReportOptions,
    "segeval.commands.report.reporting:run_report",
    help="""Write one offline page that shows where a model fails.

    RESULT is a folder from evaluate, summarize, compare, raters, edits or volumes. Its files are not changed.
    The report is report.html, and paper/ with the figures, the tables and a methods paragraph.
    It is written to RESULT, unless you give -o. By default, it draws on the scans that evaluate was given.
    """,
    purpose="Work with results",
    common_options="result out images overlay hide_names",
    examples=(
        "segeval report results",
        "segeval report results --images scans --overlay case_017",
        "segeval report results --hide-names -o to_send",
    ),
    needs_out=False,
)
