"""The cohort's labels for any number of roles, under the rules of `evaluate`."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from segeval.errors import CohortError, listing
from segeval.masks.aligned import label_plan
from segeval.masks.names import label_order
from segeval.options.scoring import Settings
from segeval.run.record import CaseRecord
from segeval.stats.labels import CohortLabels, check_tolerances, cohort_labels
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
        filled = {
            role: {name for case in cases for name, found in case.structures.get(role, {}).items() if found}
            for role in roles
        }
        if plan.is_explicit:
            held = sorted({name for names in filled.values() for name in names}, key=label_order)
            # Mask by mask: two spellings within one are two structures, but across cases they are one.
            kinds = {tuple(name for name, found in mask.items() if found) for mask in masks}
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
                remedy = "Pass --binary to join all values, or --label NAME=VALUES to say which belong together"
                self.failure = CohortError("labels", held_text, remedy)
            elif alone := sorted(set(sides[first]) ^ set(sides[other]), key=label_order):
                self.notes.append(f"labels that only one of {first} and {other} has: {listing(alone, 30)}")

    def check_tolerances(self, settings: Settings, cases: int) -> None:
        labels = CohortLabels(self.names, notes=self.notes, failure=self.failure)
        check_tolerances(labels, settings.label_tolerances_mm, label_plan(settings), cases)
        self.failure = labels.failure

    def of(self, name: str) -> str:
        """The cohort's name for a case's label."""
        return self._shown.get(name, name)

    def found(self, case: Studied[Found]) -> Found:
        return case.joined if self.is_joined and case.joined is not None else case.apart

    def renamed(self, by_label: Mapping[str, Found]) -> dict[str, Found]:
        return {self.of(name): value for name, value in by_label.items()}
