"""The labels of a case and of a cohort, for any number of roles.

A role is of the reference kind (a reference, a rater) or of the predicted kind. `predictions` names the latter.
"""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, combinations
from typing import NamedTuple, TypeVar

from segeval.errors import CohortError, format_list, nearest_spelling, suggestion
from segeval.labels.checks import (
    CASES_TO_TRUST_AN_ABSENCE,
    Backdrop,
    Side,
    absent_parts,
    check_backgrounds,
    check_ignored,
    check_overlap,
    check_values,
)
from segeval.labels.names import WHITE_VALUES, find_name, is_number, is_typo, label_order, name_keys, shared_name
from segeval.labels.spec import LabelSpec
from segeval.notes import Note

Structures = Mapping[str, bool]  # a mask's values or names, and whether each has a voxel that counts
_Result = TypeVar("_Result")
_NOUNS = {"ref": "references", "pred": "predictions"}


def case_labels(
    spec: LabelSpec, structures: Mapping[str, Collection[str]], predictions: Collection[str]
) -> dict[str, dict[str, tuple[str, ...]]]:
    """A case's labels in order, each with its structures by role. The first role's spelling names a label."""
    by_role = {}
    for role, names in structures.items():
        if role in predictions:
            by_role[role] = spec.labels((), names)
        else:
            ignored = spec.ignored_structures(names)
            by_role[role] = spec.labels([name for name in names if name not in ignored], ())
    key_of = name_keys([label.name for label in labels] for labels in by_role.values())
    shown: dict[str, str] = {}
    members: dict[str, dict[str, tuple[str, ...]]] = {}
    for role, labels in by_role.items():
        for label in labels:
            name = shown.setdefault(key_of[label.name], label.name)
            members.setdefault(name, {})[role] = label.ref + label.pred
    return members if spec.named else {name: members[name] for name in sorted(members, key=label_order)}


def joined_label(structures: Mapping[str, Structures]) -> tuple[str, dict[str, str]] | None:
    """If the roles' only structures are one label, as 1 and 255 are: its name, and each role's structure."""
    filled = {role: _with_voxels(mask) for role, mask in structures.items()}
    if any(len(names) > 1 for names in filled.values()):
        return None
    lone = {role: names[0] for role, names in filled.items() if names}
    lone_or_empty = {role: next(iter(mask)) for role, mask in structures.items() if len(mask) == 1} | lone
    for by_role in (lone, lone_or_empty):
        names = sorted(set(by_role.values()), key=label_order)
        shared = [shared_name(*pair) for pair in combinations(names, 2)]
        if shared and all(shared):
            return str(shared[-1]), by_role
    return None


class CaseStructures(NamedTuple):
    """What the cohort's labels depend on in one case."""

    name: str
    structures: Mapping[str, Structures]  # by role. Label names stand for the structures, unless labels were chosen
    backdrops: Mapping[str, Backdrop] | None = None  # by role. None in older results, whose values are not checked
    ignored: Collection[str] = ()  # the structures that --ignore-label found
    is_scored: bool = True  # False if it failed, or its prediction is missing


@dataclass
class CohortLabels:
    names: list[str]
    key_of: dict[str, str]  # equal for a label's spellings
    joined: str | None = None  # the label that the roles' only structures make up
    notes: list[Note] = field(default_factory=list)
    failure: CohortError | None = None  # the labels do not fit the masks
    one_sided: dict[str, str] = field(default_factory=dict)  # the structures left out, each with its only role

    def name_of(self, name: str) -> str:
        """The cohort's name for a case's label."""
        key = self.key_of.get(name)
        return next((label for label in self.names if self.key_of[label] == key), name)

    def renamed(self, by_label: Mapping[str, _Result]) -> dict[str, _Result]:
        shown = {self.key_of[label]: label for label in self.names}
        return {shown.get(self.key_of.get(name, ""), name): result for name, result in by_label.items()}


def resolve_labels(
    spec: LabelSpec,
    cases: Sequence[CaseStructures],
    roles: Sequence[str] = ("ref", "pred"),
    predictions: Collection[str] = ("pred",),
    *,
    ref_only: Collection[str] = (),
    is_part: bool = False,
    shared_only: bool = False,
    is_training: bool = False,
    apart: Collection[str] = (),
) -> CohortLabels:
    """A cohort's labels, with all checks. The first role is compared with each of the others.

    `ref_only` are labels that no prediction is expected to have. `is_part` says that `summarize` sees more cases.
    With `is_training`, the model may be untrained, so its values show nothing about the labels.
    With `shared_only`, a structure is a label only if every role draws it somewhere, or if the user names it.
    The names in `apart` are different labels, however alike they are.
    """
    masks = {role: {case.name: case.structures[role] for case in cases if role in case.structures} for role in roles}
    labels = _chosen_labels(spec, masks, predictions) if spec.is_explicit else _found_labels(masks, apart)
    # In a part of a cohort, a model may have taken one class for another. But 255 is no other class.
    may_differ = is_training or (is_part and WHITE_VALUES.isdisjoint(labels.names))
    if shared_only and not spec.is_explicit:
        _keep_shared(labels, masks, is_part=is_part)
    elif not spec.is_explicit and labels.joined is None:
        _compare_roles(labels, cases, masks, predictions, ref_only, may_differ=may_differ)

    found = {name for case in cases for name in case.ignored}
    unused = [name for name in spec.ignored if not spec.find([name], found)]
    if unused and set(roles) - set(predictions):
        wording = "--ignore-label: no reference has {values}, so it had no effect"
        labels.notes.append(Note("unused_ignore_label", wording, data={"values": format_list(unused)}))

    checked = [case for case in cases if case.is_scored and case.backdrops is not None]
    judged = [role for role in roles if not (is_training and role in predictions)]
    sides = [_side(role, checked, role in predictions, ref_only) for role in judged]
    if checked:
        labels.failure = _check_backgrounds(spec, sides) or labels.failure
        if labels.joined is None:
            labels.failure = labels.failure or check_values(spec, sides, may_differ=may_differ and not spec.named)
        labels.failure = labels.failure or check_ignored(spec, unused, sides)
        _check_parts(labels, spec, checked, roles, predictions, is_part=is_part)
    for flag, given in (("--label-tolerance", spec.tolerances), ("--extent", spec.extents)):
        names = [name for name, _ in given]
        _check_named(labels, spec, flag, names, len(cases), has_structures=any(side.structures for side in sides))
    return labels


def _chosen_labels(
    spec: LabelSpec, masks: Mapping[str, Mapping[str, Structures]], predictions: Collection[str]
) -> CohortLabels:
    names = [label.name for label in spec.labels((), ())]
    labels = CohortLabels(names, {name: name for name in names})
    for noun, is_prediction in (("reference", False), ("prediction", True)):
        roles = [role for role in masks if (role in predictions) == is_prediction]
        # Mask by mask: two spellings within one are two structures, but across cases they are one.
        kinds = {tuple(mask) for role in roles for mask in masks[role].values()}
        unmatched = [
            label.name
            for label in spec.named
            if not any(spec.find(label.pred if is_prediction else label.ref, kind) for kind in kinds)
        ]
        if roles and unmatched:
            structures = sorted({name for kind in kinds for name in kind}, key=label_order)
            held = format_list(structures, 30)
            wording = (
                f"no {'mask' if len(roles) == len(masks) else noun} has the values of {{labels}}; they hold {{held}}"
            )
            labels.notes.append(Note("unmatched_label", wording, data={"labels": format_list(unmatched), "held": held}))
    return labels


def _found_labels(masks: Mapping[str, Mapping[str, Structures]], apart: Collection[str]) -> CohortLabels:
    """Each structure is a label, under the first spelling that occurs."""
    # A case's masks name its labels, so two names within a case were scored apart, and must stay so.
    of_cases: dict[str, list[str]] = {}
    for by_case in masks.values():
        for case, mask in by_case.items():
            of_cases.setdefault(case, []).extend(mask)
    of_masks = [mask for by_case in masks.values() for mask in by_case.values()]
    key_of = name_keys([*of_masks, *of_cases.values(), set(apart).intersection(chain.from_iterable(of_masks))])
    shown: dict[str, str] = {}
    for name, key in key_of.items():
        shown.setdefault(key, name)
    merged: dict[str, dict[str, bool]] = {role: {} for role in masks}
    for role, by_case in masks.items():
        for mask in by_case.values():
            for name, has_voxels in mask.items():
                label = shown[key_of[name]]
                merged[role][label] = has_voxels or merged[role].get(label, False)
    if not (found := joined_label(merged)):
        return CohortLabels(sorted(shown.values(), key=label_order) or ["1"], {"1": "1"} | key_of)

    joined, lone = found
    lone_keys = {key_of[name] for name in lone.values()}
    joined_key = key_of.setdefault(joined, joined)
    names = {joined, *(name for key, name in shown.items() if key not in lone_keys)}
    key_of = {name: joined_key if key in lone_keys else key for name, key in key_of.items()}
    parts = " and ".join(f"the {_NOUNS[role]}' {lone[role]}" for role in masks) if _is_pair(masks) else ""
    lone_names = sorted(set(lone.values()), key=label_order)
    data = {"structures": parts or format_list(lone_names), "label": joined}
    note = Note("joined_label", "{structures} are taken as one label, {label}", data=data)
    return CohortLabels(sorted(names, key=label_order), key_of, joined, [note])


def _keep_shared(labels: CohortLabels, masks: Mapping[str, Mapping[str, Structures]], *, is_part: bool) -> None:
    drawn = {
        role: {labels.key_of[name] for mask in by_case.values() for name in _with_voxels(mask)}
        for role, by_case in masks.items()
    }
    roles_of = {name: [role for role in masks if labels.key_of[name] in drawn[role]] for name in labels.names}
    alone = {role: [name for name, roles in roles_of.items() if roles == [role]] for role in masks}
    if shared := [name for name, roles in roles_of.items() if len(roles) == len(masks)]:
        labels.names, labels.one_sided = shared, {name: role for role in alone for name in alone[role]}
        for role in filter(alone.__getitem__, masks):
            data = {"side": _noun(role), "labels": format_list(alone[role], 30)}
            labels.notes.append(Note("one_sided_label", "only the {side} draw these, not scored: {labels}", data=data))
    elif any(drawn.values()) and not is_part:
        cause = ", but ".join(f"the {_noun(role)} draw {format_list(alone[role], 30)}" for role in masks)
        remedy = "If two names mean the same structure, pass --alias NAME=OTHER_NAME"
        labels.failure = CohortError("structures", cause, remedy)


def _compare_roles(
    labels: CohortLabels,
    cases: Sequence[CaseStructures],
    masks: Mapping[str, Mapping[str, Structures]],
    predictions: Collection[str],
    ref_only: Collection[str],
    *,
    may_differ: bool,
) -> None:
    """Note the labels that only one role has, or fail if two roles' labels do not belong together."""
    shown = {name: labels.name_of(name) for name in labels.key_of}
    sides = [
        Side(
            _noun(role),
            role in predictions,
            {case: [shown[name] for name in mask if mask[name]] for case, mask in by_case.items()},
        )
        for role, by_case in masks.items()
    ]
    if not _is_pair(masks):
        sides = [side for side in sides if side.structures]
    for other in sides[1:]:
        first = sides[0]
        scored = sum(case.is_scored and case.name in first.masks and case.name in other.masks for case in cases)
        expected = first.shared_with(other)
        if ref_only:
            kept = {case: set(mask).difference(ref_only) for case, mask in expected.masks.items()}
            expected = replace(expected, masks=kept)
        if not may_differ and (failure := check_overlap(expected, other.shared_with(first), scored)):
            labels.failure = failure
            return
        for side, rest in ((first, other), (other, first)):
            if alone := [name for name in side.structures if name not in rest.structures]:
                wording = "labels found only in the {side}" + ("" if len(sides) == 2 else ", not in the {rest}")
                data = {"side": side.noun, "rest": rest.noun, "labels": format_list(alone, 30)}
                labels.notes.append(Note("one_sided_label", wording + ": {labels}", data=data))


def _side(role: str, cases: Sequence[CaseStructures], is_prediction: bool, ref_only: Collection[str]) -> Side:
    left_out = () if is_prediction else ref_only
    masks = {
        case.name: [name for name, has_voxels in case.structures[role].items() if has_voxels and name not in left_out]
        for case in cases
        if role in case.structures
    }
    backdrops = {case.name: case.backdrops[role] for case in cases if case.backdrops and role in case.backdrops}
    return Side(_noun(role), is_prediction, masks, backdrops)


def _check_backgrounds(spec: LabelSpec, sides: Sequence[Side]) -> CohortError | None:
    """Only a reference and its prediction were compared voxel by voxel. Other roles are judged by themselves."""
    if [side.noun for side in sides] == list(_NOUNS.values()):
        return check_backgrounds(spec, *sides)
    backgrounds = {
        side.backdrops[case]["value"] if case in side.backdrops else "0" for side in sides for case in side.masks
    }
    for side in sides:
        if failure := check_backgrounds(spec, side, side):
            remedy = "Save all masks with 0 as the background. If it is a structure, name each label with --label"
            return failure if len(backgrounds) == 1 else CohortError("labels", failure.cause, remedy)
    return None


def _check_parts(
    labels: CohortLabels,
    spec: LabelSpec,
    cases: Sequence[CaseStructures],
    roles: Sequence[str],
    predictions: Collection[str],
    *,
    is_part: bool,
) -> None:
    """A mistyped part of a union would be taken as empty."""
    if not spec.named:
        return
    # Empty segments count too, since their names are right.
    sides = [
        Side(role, role in predictions, {case.name: case.structures.get(role, {}) for case in cases}) for role in roles
    ]
    for label, part, similar in absent_parts(spec, sides):
        if similar and not is_part:
            cause = f"no mask has {part}, which is a part of {label}, but {similar} is not used"
            alias = shlex.quote(f"{part}={similar}")
            remedy = f"If they are the same structure, pass --alias {alias}. If not, remove {part} from the label"
            labels.failure = labels.failure or CohortError("--label", cause, remedy)
        else:
            wording = "no mask has {part}, so {label} was scored without it"
            labels.notes.append(Note("absent_part", wording, data={"part": part, "label": label}))


def _check_named(
    labels: CohortLabels, spec: LabelSpec, flag: str, named: list[str], cases: int, *, has_structures: bool
) -> None:
    """A mistyped name would leave a label with the default setting. A few cases may simply lack the label."""
    without = [name for name in labels.names if not find_name(name, named)]
    for name in (name for name in named if not find_name(name, [*labels.names, *labels.one_sided])):
        cause = f"there is no label {name}{suggestion(name, without)}"
        is_near = cases >= CASES_TO_TRUST_AN_ABSENCE and nearest_spelling(name, without)
        is_slip = any(is_typo(name, other) for other in without)
        has_no_names = without and not is_number(name) and all(map(is_number, labels.names))
        if spec.is_explicit or is_near or (has_structures and (is_slip or has_no_names)):
            labels.failure = labels.failure or CohortError(flag, cause, "Correct or remove it")
        else:
            labels.notes.append(Note("unused_tolerance", flag + ": {cause}", data={"cause": cause}))


def _noun(role: str) -> str:
    return _NOUNS.get(role, f"masks of {role}")


def _is_pair(roles: Iterable[str]) -> bool:
    return list(roles) == list(_NOUNS)


def _with_voxels(structures: Structures) -> list[str]:
    return [name for name, has_voxels in structures.items() if has_voxels]
