"""Group edits, applied to new masks."""

from functools import partial
from pathlib import Path

from segeval.api.calling import python_call
from segeval.api.result import Result
from segeval.api.studying import Study
from segeval.errors import listing
from segeval.masks.names import label_order
from segeval.options.edits import ApplyRulesOptions
from segeval.stats.table import from_rows
from segeval.studies.cases import mask_settings
from segeval.studies.edits.applying import CHANGE_COLUMNS, apply_to_case
from segeval.studies.edits.rules import read_rules
from segeval.studies.finding import AUTOMATIC, mask_sets


def run_apply_rules(options: ApplyRulesOptions) -> Result:
    """Write the masks to `out` without the lesions that the rules delete. The table `changes` lists those."""
    rules, reading = read_rules(Path(options.rules))
    settings = mask_settings(reading)
    cases = mask_sets({AUTOMATIC: (options.masks, "MASKS")}, options)
    study = Study("apply-rules", options, "changes", [options.rules, options.masks, options.images])
    with study.open(cases, [f"{case.name}.nii.gz" for case in cases]):
        changes, labels, by_structure = {}, set[str](), []
        for case, applied in study.run(partial(apply_to_case, rules, settings), cases):
            study.write(applied.files)
            changes[case.name] = applied.changes
            by_structure += [case.name] if any(name.startswith(f"{case.name}/") for name in applied.files) else []
            labels.update(applied.labels)
        if not rules:
            study.note(f"{options.rules} holds no rule, so the masks are unchanged")
        for number, rule in enumerate(rules, 1):
            if rule.label is not None and not any(map(rule.applies_to, labels)):
                held = listing(sorted(labels, key=label_order), 30)
                study.note(f"rule {number} is for label {rule.label}, which no mask has; they hold {held}")
        if by_structure:
            study.note(f"each structure has its own file, as {{case}}/{{label}}: {listing(sorted(by_structure), 5)}")
        log = from_rows(CHANGE_COLUMNS, (row for case in sorted(changes) for row in changes[case]))
        stored = [{"label": rule.label, "delete_if": str(rule)} for rule in rules]
        return study.finish({"changes": log}, {"rules": stored})


apply_rules = python_call(ApplyRulesOptions, run_apply_rules)
