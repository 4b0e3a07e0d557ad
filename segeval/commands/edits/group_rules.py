"""A rules file for each group of edits that a rule can repeat: deleting, relabelling or merging."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from segeval.commands.edits.rules import rule_lines, sealed_rules
from segeval.errors import pluralize
from segeval.metrics.features import COMPARABLE, Features, stacked
from segeval.options.settings import Settings
from segeval.pipeline.postprocessing import ACTIONS, Condition, Rule
from segeval.table import Table

GROUPS_FOLDER = "groups"
_SHAPE_AND_PLACE = ("elongation", "flatness", "off_centre_mm", "height_mm")  # with the size, what makes a group
_DIGITS = 3


def group_files(
    edits: Table, lesions: Sequence[Mapping[str, Features]], settings: Settings, *, names_labels: bool
) -> Iterator[tuple[str, bytes]]:
    """`edits` has the columns `group` and `gap_mm`. `lesions` has each case's automatic lesions, by label."""
    for number, group in sorted(edits.group_by("group").items()):
        lines = []
        for part in group.group_by("from_label").values():
            label = part["from_label"][0] or part["label"][0]
            if rule := _rule(part, label if names_labels else None):
                own = stacked([case[label] for case in lesions if label in case], (*COMPARABLE, "deleted"))
                lines += ["", f"# {_reach(rule, own)}", *rule_lines(rule)]
        if lines:
            remark = f"group {number} has {pluralize(group.row_count, 'edit')}. Its rule was not tested on other cases"
            yield f"{GROUPS_FOLDER}/{number}.toml", sealed_rules(lines, settings, remark)


def _rule(edits: Table, label: str | None) -> Rule | None:
    """It holds within the range of the edits' features."""
    action = edits["edit"][0]
    if action not in ACTIONS:
        return None
    size = "voxels" if None in edits["volume_ml"] else "volume_ml"
    if action == "merge":  # the features are of the merged lesion, and its parts are smaller
        if None in edits["gap_mm"]:
            return None
        condition = Condition(size, "<=", _rounded(max(edits[size]), ROUND_CEILING))
        return Rule(label, (condition,), action, within_mm=_rounded(max(edits["gap_mm"]), ROUND_CEILING))
    conditions = [
        Condition(name, comparison, _rounded(limit(edits[name]), rounding))
        for name in (size, *_SHAPE_AND_PLACE)
        if None not in edits[name]
        for comparison, limit, rounding in ((">=", min, ROUND_FLOOR), ("<=", max, ROUND_CEILING))
    ]
    return Rule(label, tuple(conditions), action, to=edits["label"][0] if action == "relabel" else None)


def _rounded(value: float, rounding: str) -> float:
    return float(Context(_DIGITS, rounding).create_decimal(f"{value:.7g}"))


def _reach(rule: Rule, lesions: Features) -> str:
    held = rule.holds(lesions)
    text = f"Its conditions hold for {np.count_nonzero(held):,} of {pluralize(len(held), 'automatic lesion')}"
    if rule.action == "delete":
        text += f". The person kept {np.count_nonzero(lesions['deleted'][held] == 0):,} of these"
    return f"{text}."
