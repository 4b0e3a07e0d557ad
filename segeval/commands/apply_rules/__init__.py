"""`segeval apply-rules`: apply rules to new masks."""

from segeval.commands import Subcommand, show_summary
from segeval.options.groups import FileOptions, RunOptions
from segeval.options.schema import REQUIRED, FilePath, Options, group, option


class ApplyRulesOptions(Options):
    """Inputs."""

    rules: FilePath = option(REQUIRED, "A rules.toml, as `segeval edits` writes it.", argument=True)
    masks: FilePath = option(REQUIRED, "A folder, a file or a pattern.", argument=True)
    run: RunOptions = group(RunOptions(), without=("shard",))
    files: FileOptions = group(FileOptions(), only=("images",))


command = Subcommand(
    ApplyRulesOptions,
    "segeval.commands.apply_rules.applying:run_apply_rules",
    help="""Delete, relabel or merge the lesions that rules describe, and write new masks.

    OUT gets the new masks and changes.csv, with a row for each changed lesion. MASKS are never changed.
    """,
    present="segeval.commands.apply_rules.applying:PRESENTATION",
    show=show_summary,
    purpose="Tools",
    examples=(
        "segeval apply-rules edits/rules.toml predictions -o cleaned",
        "segeval apply-rules edits/groups/2.toml predictions -o cleaned",
        "segeval apply-rules edits/rules.toml case_001.nii.gz -o cleaned",
    ),
)
