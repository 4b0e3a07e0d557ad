"""`segeval edits`: validate a method by the corrections that people made."""

import math

from segeval.commands import Subcommand, show_summary
from segeval.options.groups import FileOptions, PageOptions, RunOptions
from segeval.options.schema import FilePath, Options, group, option
from segeval.options.settings import Settings, SubjectOptions


class GroupEditOptions(Options):
    """Group edits."""

    groups: bool = option(False, "Also cluster the edits by their features, and write groups.csv and their rules.")
    loss_weight: float = option(
        3.0,
        "A rule must fix more than this many errors for each true lesion that it deletes.",
        metavar="N",
        within=(0, math.inf),
    )


class EditsOptions(Options):
    """Inputs."""

    auto: FilePath | None = option(None, "The automatic masks: a folder, a file or a pattern.", metavar="MASKS")
    corrected: FilePath | None = option(None, "The same masks after a person's corrections.", metavar="MASKS")
    audited: FilePath | None = option(
        None, "Some or all of the corrected masks after a supervisor's review.", metavar="MASKS"
    )
    run: RunOptions = group(RunOptions())
    files: FileOptions = group(FileOptions())
    settings: Settings = group(
        Settings(), only=("label_options", "reading", "geometry", "connectivity", "missing", "missing_ref")
    )
    group_edits: GroupEditOptions = group(GroupEditOptions())
    subjects: SubjectOptions = group(SubjectOptions())
    page: PageOptions = group(PageOptions())


command = Subcommand(
    EditsOptions,
    "segeval.commands.edits.effort:run_edits",
    help="""Validate a method by the corrections that people made to its masks.

    OUT gets edits.csv (a row for each edit), summary.csv (the effort) and rules.toml (proposed rules).
    In the file of --pairs, ref is the corrected mask and pred is the automatic mask.
    """,
    present="segeval.commands.edits.edits_page:PRESENTATION",
    show=show_summary,
    purpose="Other studies",
    common_options="auto corrected audited out jobs images binary label groups report",
    examples=(
        "segeval edits --auto predictions --corrected corrected -o edits",
        "segeval edits --auto predictions --corrected corrected --audited final --groups -o edits",
    ),
)
