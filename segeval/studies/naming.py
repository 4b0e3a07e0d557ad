"""The cohort's labels for any number of roles, under the rules of `evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from segeval.errors import CohortError, listing
from segeval.masks.aligned import label_plan
from segeval.masks.labels import LabelPlan
from segeval.masks.names import label_order
from segeval.options.scoring import Settings
from segeval.run.record import CaseRecord
from segeval.stats.label_checks import check_backgrounds, check_values
from segeval.stats.labels import CohortLabels, check_tolerances, cohort_labels, mismatch_remedy
from segeval.studies.cases import Studied, joined_name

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
                self.notes.append(f"no mask has the values of {listing(unmatched)}; they hold {listing(held, 30)}")
            return
        sides = {
            role: sorted({self.of(it) for it in names}, key=label_order) for role, names in filled.items() if names
        }
        if joined := joined_name(sides.values()):
            lone = {names[0] for names in sides.values()}
            self._shown = {name: joined if old in lone else old for name, old in self._shown.items()} | {joined: joined}
            self.names = sorted({self.of(name) for name in self.names}, key=label_order)
            self.is_joined = True
            self.notes.append(f"{listing(sorted(lone, key=label_order))} are taken as one label, {joined}")
            return
        first, *others = sides or [""]
        for other in others:
            records = [
                CaseRecord("", "ok", ref_structures=it.structures[first], pred_structures=it.structures[other])
                for it in cases
                if first in it.structures and other in it.structures
            ]
            pair = cohort_labels(records, plan)
            held_text = f"{first} has {listing(sides[first], 30)}, but {other} has {listing(sides[other], 30)}"
            if pair.failure or pair.joined:
                remedy = mismatch_remedy(sides[first], sides[other], "NAME=VALUES")
                self.failure = CohortError("labels", held_text, remedy)
            elif alone := sorted(set(sides[first]) ^ set(sides[other]), key=label_order):
                self.notes.append(f"labels that only one of {first} and {other} has: {listing(alone, 30)}")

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
