"""Absent is not empty: the named structures that masks lack.

A label map cannot leave a value out, so a value without voxels is empty. A mask that names its structures can, and
then nobody knows whether the structure is empty, was not drawn, or has another name. Only the cohort shows which
labels there are, so the rule is applied to records. It takes any number of roles.
"""

import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from segeval.errors import CohortError, counted, listing
from segeval.masks.labels import LabelPlan
from segeval.masks.names import name_key
from segeval.run.record import CaseRecord
from segeval.stats.labels import CohortLabels

_MOST_LABELS_SHOWN = 5


class Role(NamedTuple):
    """How errors speak of a role's masks."""

    noun: str
    remedy: str  # for a structure that is truly not there


ROLES = {
    "ref": Role(
        "reference",
        "If a reference was not annotated for it, pass --missing-ref skip. "
        "If the patient does not have it, pass --missing-ref empty",
    ),
    "pred": Role("prediction", "If the method did not predict it, pass --missing empty, worst or skip"),
}

Absences = dict[tuple[str, str], tuple[str, ...]]  # by case and label: the roles whose masks lack it


def find_absences(
    records: Sequence[CaseRecord], labels: CohortLabels, plan: LabelPlan, ref_only: Collection[str] = ()
) -> Absences:
    """A label that unites structures is also absent where a mask has only some of the parts that another has.

    `ref_only` are labels that only mark something in some references.
    """
    parts: dict[tuple[str, str], dict[str, set[str]]] = {}  # by case and role, then by the label's key
    for record in records:
        for role, held in record.named_structures.items():
            own = parts[record.case, role] = {}
            for label, names in held.items():
                own.setdefault(labels.key_of.get(label, label), set()).update(map(name_key, names))
    if not parts:
        return {}
    has_sides = {label.name for label in plan.named if label.ref != label.pred}
    in_use = {labels.key_of[name] for record in records for name in record.labels}
    absences: Absences = {}
    for label in labels.names:
        key = labels.key_of[label]
        if key not in in_use or label in ref_only:  # a cohort without any structure has a stand-in label
            continue
        unions: dict[str | None, set[frozenset[str]]] = defaultdict(set)
        for (_, role), own in parts.items():
            if plan.named and len(own.get(key, ())) > 1:
                unions[role if label in has_sides else None].add(frozenset(own[key]))
        for (case, role), own in parts.items():
            if key not in own or any(own[key] < union for union in unions[role if label in has_sides else None]):
                absences[case, label] = (*absences.get((case, label), ()), role)
    return absences


def is_skipped(roles: Collection[str], rules: Mapping[str, str]) -> bool:
    """`roles` lack a label, and `rules` has the user's choice for each role."""
    return any(rules[role] == "skip" for role in roles)


def refused_roles(roles: Collection[str], rules: Mapping[str, str]) -> list[str]:
    """Those of `roles` that need a choice. A label that is skipped anyway needs none."""
    return [] if is_skipped(roles, rules) else [role for role in roles if rules[role] == "refuse"]


def absence_failure(
    absences: Absences, rules: Mapping[str, str], records: Sequence[CaseRecord], plan: LabelPlan
) -> CohortError | None:
    """One error for all that `rules`, the choice for each role, leave unsettled."""
    refused: dict[str, dict[str, list[str]]] = {role: defaultdict(list) for role in rules}
    for (case, label), roles in absences.items():
        for role in refused_roles(roles, rules):
            refused[role][label].append(case)
    causes, remedies = [], []
    for role, cases_by_label in refused.items():
        if cases_by_label:
            lacks = [
                f"{label} ({listing(cases, 3)}{_other_names(records, role, cases)})"
                for label, cases in cases_by_label.items()
            ]
            count = len(set().union(*cases_by_label.values()))
            verb = "lacks" if count == 1 else "lack"
            causes.append(f"{counted(count, ROLES[role].noun)} {verb} {listing(lacks, _MOST_LABELS_SHOWN)}")
            remedies.append(ROLES[role].remedy)
    if not causes:
        return None
    example = shlex.quote(f"{next(label for by_label in refused.values() for label in by_label)}=OTHER_NAME")
    first = [f"If a structure has another name there, pass --alias {example}"]
    if not plan.is_explicit:
        first.append("To score only some structures, name them with --label")
    return CohortError("structures", "; ".join(causes), ". ".join([*first, *remedies]))


def _other_names(records: Sequence[CaseRecord], role: str, cases: Collection[str]) -> str:
    """What these masks hold and the other cases' do not: perhaps the same structure under another name."""
    lacking = set(cases)
    usual = {name for record in records if record.case not in lacking for name in record.structures(role)}
    own = {name: None for record in records if record.case in lacking for name in record.structures(role)}
    others = [name for name in own if name not in usual]
    return f"; found there: {listing(others, 5)}" if others else ""
