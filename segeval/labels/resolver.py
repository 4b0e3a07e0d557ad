"""The labels of a case and of a cohort, for any number of roles."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from segeval.errors import CohortError, format_list, nearest_spelling, suggestion
from segeval.labels.checks import CASES_TO_TRUST_AN_ABSENCE, check_backgrounds, check_values
from segeval.labels.names import FULL_SCALE_VALUES, is_number, is_typo, label_order, name_key, name_keys, shared_name
from segeval.labels.spec import LabelPlan
from segeval.metrics.aligned import label_plan
from segeval.options.settings import Settings
from segeval.pipeline.loading import Studied, joined_name
from segeval.results.records import CaseRecord, LabelScores


@dataclass
class CohortLabels:
    names: list[str]
    key_of: dict[str, str] = field(default_factory=dict)  # equal for a label's spellings
    joined: str | None = None  # the label that both sides' only structures make up
    notes: list[str] = field(default_factory=list)
    failure: CohortError | None = None
    is_checked: bool = False  # whether any structure's values were checked; see cohort_labels

    def scores(self, record: CaseRecord) -> list[LabelScores | None]:
        """A case's scores for each label."""
        by_key: dict[str, LabelScores] = {}
        for name, scores in record.labels.items():
            if self.key_of[name] not in by_key or scores.values["clean"] != 1:
                by_key[self.key_of[name]] = scores
        if self.joined is not None and record.joined is not None:
            by_key[self.key_of[self.joined]] = record.joined
        return [by_key.get(self.key_of[name], record.absent) for name in self.names]


def cohort_labels(records: Sequence[CaseRecord], plan: LabelPlan, ref_only: Sequence[str] = ()) -> CohortLabels:
    """`ref_only` are labels that no prediction is expected to have."""
    refs, preds = (
        [record.ref_structures for record in records],
        [record.pred_structures for record in records],
    )
    if plan.is_explicit:
        labels = _named_labels(plan, refs, preds)
    else:
        labels = _found_labels(refs, preds, sum(record.status == "ok" for record in records), ref_only)
    found = {name for record in records for name in record.details.get("ignored", ())}
    if unused := [it for it in plan.ignored if not replace(plan, ignored=(it,)).ignored_structures(found)]:
        labels.notes.append(f"--ignore-label: no reference has {format_list(unused)}, so nothing was left out for it")
    # A record without "backdrops" failed, or is from an older result folder, which must still open.
    if checked := [record for record in records if record.status == "ok" and "backdrops" in record.details]:
        in_refs = [[it for it in _with_voxels(record.ref_structures) if it not in ref_only] for record in checked]
        in_preds = [_with_voxels(record.pred_structures) for record in checked]
        backdrops = [record.details["backdrops"] for record in checked]
        cases = [record.case for record in checked]
        labels.is_checked = any(in_refs) or any(in_preds)
        labels.failure = check_backgrounds(plan, backdrops, in_refs, in_preds, cases) or labels.failure
        if labels.joined is None:
            labels.failure = labels.failure or check_values(plan, in_refs, in_preds)
        labels.failure = labels.failure or _check_ignored(plan, unused, in_refs, in_preds)
    return labels


def _check_ignored(
    plan: LabelPlan, unused: Sequence[str], refs: list[list[str]], preds: list[list[str]]
) -> CohortError | None:
    """A value that no reference has is a slip if they hold another that looks like the one that was meant."""
    ref_only = {name for mask in refs for name in mask}.difference(*preds, plan.values, plan.defined_values)
    for name in (name for name in unused if name not in plan.defined_values):
        for other in sorted(ref_only, key=label_order):
            is_likely = len(refs) >= CASES_TO_TRUST_AN_ABSENCE or other in FULL_SCALE_VALUES - {"1"}
            if is_likely if is_number(name) and is_number(other) else is_typo(name, other):
                cause = f"no reference has {name}, but they hold {other}, which no prediction has"
                return CohortError("--ignore-label", cause, "Correct or remove it")
    return None


def _found_labels(
    refs: list[dict[str, bool]], preds: list[dict[str, bool]], scored: int, ref_only: Sequence[str]
) -> CohortLabels:
    key_of = name_keys([*refs, *preds])
    shown: dict[str, str] = {}
    for name, key in key_of.items():  # the references' first spelling wins
        shown.setdefault(key, name)
    ref, pred = (
        _merged([{shown[key_of[name]]: found for name, found in it.items()} for it in side]) for side in (refs, preds)
    )
    in_ref, in_pred = _with_voxels(ref), _with_voxels(pred)
    labels = CohortLabels(sorted(shown.values(), key=label_order) or ["1"], key_of)
    only_ref, only_pred = in_ref or list(ref), in_pred or list(pred)
    if len(only_ref) == len(only_pred) == 1 and (joined := shared_name(only_ref[0], only_pred[0])):
        merged = {key_of[only_ref[0]], key_of[only_pred[0]]}
        key = key_of.setdefault(joined, joined)
        labels.key_of = {name: key if old in merged else old for name, old in key_of.items()}
        labels.names = sorted({joined, *(it for it in labels.names if key_of[it] not in merged)}, key=label_order)
        labels.joined = joined
        labels.notes.append(
            f"the references' {only_ref[0]} and the predictions' {only_pred[0]} are taken as one label, {joined}"
        )
        return labels
    key_of.setdefault("1", "1")
    counts = sorted((len(set(in_ref).difference(ref_only)), len(in_pred)))
    disjoint = counts[0] > 0 and not set(in_ref) & set(in_pred)
    if disjoint or (counts[0] == 1 < counts[1] and scored >= CASES_TO_TRUST_AN_ABSENCE):
        cause = f"the references hold {format_list(in_ref, 30)}, but the predictions hold {format_list(in_pred, 30)}"
        labels.failure = CohortError("labels", cause, mismatch_remedy(in_ref, in_pred))
        return labels
    for side, own, other in (("references", in_ref, in_pred), ("predictions", in_pred, in_ref)):
        if alone := sorted(set(own) - set(other), key=label_order):
            labels.notes.append(f"labels found only in the {side}: {format_list(alone, 30)}")
    return labels


def mismatch_remedy(one: Collection[str], other: Collection[str], form: str = "NAME=REF_VALUES:PRED_VALUES") -> str:
    """For two sides whose labels do not fit. --binary is right only if one side holds a single value."""
    if not any(map(is_number, (*one, *other))):
        return "If two names mean the same structure, pass --alias NAME=OTHER_NAME. If not, give masks that share one"
    by_side = f"--label {form} to say which values belong together"
    if any(len(side) == 1 and all(map(is_number, side)) for side in (one, other)):
        return f"If the single value stands for all structures, pass --binary. If not, pass {by_side}"
    return f"Pass {by_side}"


def check_tolerances(labels: CohortLabels, tolerances_mm: Collection[str], plan: LabelPlan, cases: int) -> None:
    """A mistyped name would leave a label with the default tolerance. A few cases may simply lack the label."""
    given, known = ({name_key(name): name for name in names} for names in (tolerances_mm, labels.names))
    without = [known[key] for key in known if key not in given]
    for name in (given[key] for key in given if key not in known):
        cause = f"there is no label {name}{suggestion(name, without)}"
        is_near = cases >= CASES_TO_TRUST_AN_ABSENCE and nearest_spelling(name, without)
        is_slip = any(is_typo(name, other) for other in without)
        has_no_names = without and not is_number(name) and all(map(is_number, labels.names))
        if plan.is_explicit or is_near or (labels.is_checked and (is_slip or has_no_names)):
            labels.failure = labels.failure or CohortError("--label-tolerance", cause, "Correct or remove it")
        else:
            labels.notes.append(f"--label-tolerance: {cause}")


def _named_labels(plan: LabelPlan, refs: list[dict[str, bool]], preds: list[dict[str, bool]]) -> CohortLabels:
    names = [label.name for label in plan.labels((), ())]
    labels = CohortLabels(names, {name: name for name in names})
    for side, masks in (("reference", refs), ("prediction", preds)) if plan.named else ():
        found = (label for mask in set(map(tuple, masks)) for label in plan.labels(mask, mask))
        matched = {label.name for label in found if (label.ref if masks is refs else label.pred)}
        if unmatched := [name for name in names if name not in matched]:
            held = format_list(sorted(_merged(masks), key=label_order), 30)
            labels.notes.append(f"no {side} has the values of {format_list(unmatched)}; they hold {held}")
    return labels


def _merged(masks: Sequence[dict[str, bool]]) -> dict[str, bool]:
    merged: dict[str, bool] = {}
    for mask in masks:
        for name, found in mask.items():
            merged[name] = found or merged.get(name, False)
    return merged


def _with_voxels(structures: dict[str, bool]) -> list[str]:
    return sorted((name for name, found in structures.items() if found), key=label_order)


Found = TypeVar("Found")


class Naming:
    """`names` are the labels, in order. `failure` says that the roles' labels do not belong together."""

    def __init__(self, cases: Sequence[Studied[Any]], roles: Sequence[str], settings: Settings) -> None:
        plan = label_plan(settings)
        masks = [case.structures[role] for role in roles for case in cases if role in case.structures]
        whole = cohort_labels([CaseRecord("", "ok", ref_structures=it, pred_structures=it) for it in masks], plan)
        shown = {whole.key_of[name]: name for name in whole.names}
        self._shown = {name: shown[key] for name, key in whole.key_of.items() if key in shown}
        self.names, self.is_joined = whole.names, False
        self.notes: list[str] = []
        self.failure: CohortError | None = None
        self._join_roles(cases, roles, plan)
        self.failure = _check_backgrounds(cases, roles, plan) or self.failure
        if not self.is_joined:
            held = [[name for name, found in mask.items() if found] for mask in masks]
            self.failure = self.failure or check_values(plan, held, held)

    def _join_roles(self, cases: Sequence[Studied[Any]], roles: Sequence[str], plan: LabelPlan) -> None:
        filled = {
            role: {name for case in cases for name, found in case.structures.get(role, {}).items() if found}
            for role in roles
        }
        if plan.is_explicit:
            held = sorted({name for names in filled.values() for name in names}, key=label_order)
            # Mask by mask: two spellings within one are two structures, but across cases they are one.
            kinds = {
                tuple(name for name, found in mask.items() if found)
                for case in cases
                for mask in case.structures.values()
            }
            matched = {it.name for names in kinds for it in plan.labels(names, names) if it.ref or it.pred}
            if unmatched := [it.name for it in plan.named if it.name not in matched]:
                self.notes.append(
                    f"no mask has the values of {format_list(unmatched)}; they hold {format_list(held, 30)}"
                )
            return
        sides = {
            role: sorted({self.of(it) for it in names}, key=label_order) for role, names in filled.items() if names
        }
        if joined := joined_name(sides.values()):
            lone = {names[0] for names in sides.values()}
            self._shown = {name: joined if old in lone else old for name, old in self._shown.items()} | {joined: joined}
            self.names = sorted({self.of(name) for name in self.names}, key=label_order)
            self.is_joined = True
            self.notes.append(f"{format_list(sorted(lone, key=label_order))} are taken as one label, {joined}")
            return
        first, *others = sides or [""]
        for other in others:
            records = [
                CaseRecord("", "ok", ref_structures=it.structures[first], pred_structures=it.structures[other])
                for it in cases
                if first in it.structures and other in it.structures
            ]
            pair = cohort_labels(records, plan)
            held_text = f"{first} has {format_list(sides[first], 30)}, but {other} has {format_list(sides[other], 30)}"
            if pair.failure or pair.joined:
                remedy = mismatch_remedy(sides[first], sides[other], "NAME=VALUES")
                self.failure = CohortError("labels", held_text, remedy)
            elif alone := sorted(set(sides[first]) ^ set(sides[other]), key=label_order):
                self.notes.append(f"labels that only one of {first} and {other} has: {format_list(alone, 30)}")

    def check_tolerances(self, settings: Settings, cases: int) -> None:
        labels = CohortLabels(self.names, notes=self.notes, failure=self.failure, is_checked=True)
        check_tolerances(labels, settings.label_tolerances_mm, label_plan(settings), cases)
        self.failure = labels.failure

    def of(self, name: str) -> str:
        """The cohort's name for a case's label."""
        return self._shown.get(name, name)

    def found(self, case: Studied[Found]) -> Found:
        return case.joined if self.is_joined and case.joined is not None else case.apart

    def renamed(self, by_label: Mapping[str, Found]) -> dict[str, Found]:
        return {self.of(name): value for name, value in by_label.items()}


def _check_backgrounds(cases: Sequence[Studied[Any]], roles: Sequence[str], plan: LabelPlan) -> CohortError | None:
    """Each role's masks are judged by themselves, as references are."""
    values = {
        case.backdrops[role]["value"] if role in case.backdrops else "0" for case in cases for role in case.structures
    }
    for role in roles:
        own = [case for case in cases if role in case.structures]
        held = [[name for name, found in case.structures[role].items() if found] for case in own]
        backdrops = [dict.fromkeys(("ref", "pred"), it.backdrops[role]) if role in it.backdrops else {} for it in own]
        if failure := check_backgrounds(plan, backdrops, held, held, owner=f"masks of {role}"):
            if len(values) == 1:
                return failure
            remedy = "Save all masks with 0 as the background. If it is a structure, name each label with --label"
            return CohortError("labels", failure.cause, remedy)
    return None
