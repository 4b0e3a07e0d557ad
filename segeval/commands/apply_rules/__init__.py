"""`segeval apply-rules`: apply rules to new masks."""

from segeval.cli.builder import Command
from segeval.commands.edits import ApplyRulesOptions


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
