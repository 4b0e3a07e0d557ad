"""`segeval apply-rules`: apply rules to new masks."""

from dataclasses import dataclass

from segeval.cli.builder import Command
from segeval.options.groups import FileOptions, RunOptions
from segeval.options.schema import REQUIRED, FilePath, Options, group, option


@dataclass(frozen=True, kw_only=True)
class ApplyRulesOptions(Options):
    """Inputs."""

    rules: FilePath = option(REQUIRED, "A rules.toml, as `segeval edits` proposes.", argument=True)
    masks: FilePath = option(REQUIRED, "A folder, a file or a pattern.", argument=True)
    run: RunOptions = group(RunOptions(), without=("shard",))
    files: FileOptions = group(FileOptions(), only=("images",))


def apply_rules(options: ApplyRulesOptions) -> None:
    """Delete the lesions that rules describe, into a new folder.

    OUT gets the new masks and changes.csv, a row for each deleted lesion. MASKS are never altered.
    """
    from segeval.commands.apply_rules.applying import run_apply_rules
    from segeval.report.console import show
    from segeval.report.study_text import apply_rules_text

    result = run_apply_rules(options)
    if not options.quiet:
        show(apply_rules_text(result.tables))


command = Command(
    ApplyRulesOptions,
    apply_rules,
    examples=(
        "segeval apply-rules edits/rules.toml predictions -o cleaned",
        "segeval apply-rules edits/rules.toml case_001.nii.gz -o cleaned",
    ),
)
