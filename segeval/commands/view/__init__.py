"""`segeval view`: one case, slice by slice."""

from segeval.commands import Subcommand
from segeval.options.groups import FileOptions, RunOptions
from segeval.options.schema import REQUIRED, FilePath, Options, group, option


class ViewOptions(Options):
    """Inputs."""

    result: FilePath = option(REQUIRED, "A result folder.", argument=True)
    case: str = option(REQUIRED, "The name of one of its cases.", argument=True)
    label: str | None = option(None, "Write the masks of only this label, and open the page on it.", metavar="LABEL")
    run: RunOptions = group(RunOptions(), only=("out", "quiet"))
    files: FileOptions = group(FileOptions(), only=("images",))


command = Subcommand(
    ViewOptions,
    "segeval.commands.view.viewing:run_view",
    help="""Look at one case, slice by slice, on its scan.

    OUT gets view.html, and the masks as they were scored, for ITK-SNAP or 3D Slicer: ref.nii.gz, pred.nii.gz and
    errors.nii.gz (1 agreed, 2 missed, 3 extra). By default, OUT is RESULT/views/CASE.
    """,
    purpose="Work with results",
    examples=(
        "segeval view results case_017",
        "segeval view results case_017 --images scans --label liver -o case_017",
    ),
    needs_out=False,
)
