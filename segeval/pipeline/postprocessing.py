"""Rules that delete, relabel or merge a mask's lesions, for `apply-rules` and for the options of `evaluate`."""

import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from segeval.core.grid import Grid
from segeval.core.mask import Mask, ProbabilityMap
from segeval.core.morphology import components
from segeval.core.region import Array, Region, Runs
from segeval.errors import InputError
from segeval.io.source import Undecided
from segeval.labels.names import is_number, name_key
from segeval.metrics.aligned import AlignedCase
from segeval.metrics.bridges import shortest_bridge
from segeval.metrics.features import FEATURES, Features, describe, in_order
from segeval.options.settings import Settings

Action = Literal["delete", "relabel", "merge"]
ACTIONS: tuple[Action, ...] = ("delete", "relabel", "merge")
RULE_FEATURES = (*FEATURES, "size_rank")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ROLE = "pred"


class Condition(NamedTuple):
    feature: str
    comparison: str
    limit: float

    def holds(self, features: Features) -> Array:
        # The slack keeps a spacing stored as float32 from deciding.
        values = features[self.feature]
        values = np.where(abs(values - self.limit) < 1e-6 * abs(self.limit), self.limit, values)
        return np.asarray(_COMPARISONS[self.comparison](values, self.limit))

    def __str__(self) -> str:
        return f"{self.feature} {self.comparison} {self.limit:.10g}"


@dataclass(frozen=True)
class Rule:
    label: str | None  # None for every label
    conditions: tuple[Condition, ...]
    action: Action = "delete"
    to: str | None = None  # to relabel: the new label or value
    within_mm: float | None = None  # to merge: the longest distance between the nearest voxels' centres

    def applies_to(self, label: str) -> bool:
        return self.label is None or name_key(self.label) == name_key(label)

    def holds(self, features: Features) -> Array:
        return np.asarray(np.logical_and.reduce([condition.holds(features) for condition in self.conditions]))

    def __str__(self) -> str:
        return " and ".join(map(str, self.conditions))


class LabelLesions(NamedTuple):
    structures: tuple[str, ...]  # those that make up the label
    lesions: Runs
    features: Features

    def region(self, chosen: Array) -> Region:
        return Region.of(self.lesions.select(chosen[self.lesions.values - 1]))


class MaskLesions:
    """Each label's whole lesions, on the mask's own grid. `grid` measures them, if the mask's header must not."""

    def __init__(self, mask: Mask, settings: Settings, grid: Grid | None = None) -> None:
        self.mask, self.grid, self._settings = mask, grid or mask.grid, settings
        self.labels: dict[str, LabelLesions] = {}
        case = AlignedCase("", {_ROLE: mask}, settings, [_ROLE])
        for label, members in case.members.items():
            masks = case.carried(_ROLE, members)
            if (objects := masks.pred_objects) is None:
                lesions = components(masks.pred, settings.metrics.connectivity)
            else:
                lesions = Runs(objects.starts, objects.stops, np.unique(objects.values, return_inverse=True)[1] + 1)
            features = describe(lesions, self.grid)
            features["size_rank"] = in_order(features).argsort().astype(np.float64) + 1
            self.labels[label] = LabelLesions(members.get(_ROLE, ()), lesions, features)

    def choose(self, rules: Sequence[Rule]) -> dict[str, Array]:
        """By label and lesion: the number, from 1, of the first rule that holds, or else 0."""
        chosen = {}
        for label, (_, _, features) in self.labels.items():
            numbers = chosen[label] = np.zeros(len(features["voxels"]), int)
            for number, rule in reversed(list(enumerate(rules, 1))):
                if rule.applies_to(label):
                    self._check_defined(number, rule, features)
                    numbers[rule.holds(features)] = number
        return chosen

    def _check_defined(self, number: int, rule: Rule, features: Features) -> None:
        needed = [name for name, _, _ in rule.conditions] + (["length_mm"] if rule.action == "merge" else [])
        if undefined := [name for name in needed if np.isnan(features[name]).any()]:
            remedy = "Use other features in the rule. For 2D images, you can also add spacing = [X, Y] above the rules"
            cause = f"rule {number} needs {undefined[0]}, which is undefined for this mask"
            raise InputError(self.mask.source_name, cause, remedy)

    def apply(self, rules: Sequence[Rule]) -> tuple[Mask, dict[str, Array]]:
        """The new mask and, as from `choose`, the rule that changed each lesion. All rules see the original mask."""
        chosen, mask = self.choose(rules), self.mask
        # Where labels overlap, deleting overrides relabelling. Only what remains is merged.
        for action in ("relabel", "delete", "merge"):
            for number, rule in enumerate(rules, 1):
                for label, own in self.labels.items():
                    if rule.action != action or not (hit := chosen[label] == number).any():
                        continue
                    if action == "merge":
                        mask, is_merged = self._merged(mask, own, hit, rule.within_mm or 0)
                        chosen[label][hit & ~is_merged] = 0
                    else:
                        mask = self._moved(mask, own.region(hit), own.structures, rule.to)
        return mask, chosen

    def _moved(self, mask: Mask, region: Region, names: Collection[str], to: str | None) -> Mask:
        """The mask with these voxels taken from some structures, and given to another or to the background."""
        structures = {name: own - region if name in names else own for name, own in mask.structures.items()}
        if to is not None or self._settings.labels.names_zero:
            target = self._background() if to is None else self._structure_named(to)
            structures[target] = Region.union(filter(None, (structures.get(target), region)))
        maps = {name: _erased(own, region) if name in names else own for name, own in mask.probability_maps.items()}
        joint = {key: own if key.isdisjoint(names) else _erased(own, region) for key, own in mask.joint_maps.items()}
        return replace(mask, structures=structures, probability_maps=maps, joint_maps=joint)

    def _background(self) -> str:
        """Where 0 is a structure, a deleted lesion needs another value: the one that no label takes."""
        others = set(self.mask.structures).difference(*(own.structures for own in self.labels.values()))
        if len(others) != 1:
            cause = "0 is a structure, and the labels do not leave exactly one value as the background"
            raise InputError(self.mask.source_name, cause, "Name each structure's values in the rules' labels")
        return others.pop()

    def _structure_named(self, name: str) -> str:
        """The structure that a label, a value or a name stands for. This mask need not have it yet."""
        spec, structures = self._settings.labels, self.mask.structures
        words = next((label.pred for label in spec.named if name_key(label.name) == name_key(name)), (name,))
        is_label_map = all(map(is_number, structures))
        found = [word for word in words if is_number(word)] if is_label_map else spec.find(words, structures) or words
        if len(found) != 1:
            cause = f"a rule relabels lesions to {name}, which is not one value or structure of this mask"
            raise InputError(self.mask.source_name, cause, "Give one value in the rule, such as to = 2")
        return found[0]

    def _merged(self, mask: Mask, own: LabelLesions, hit: Array, within_mm: float) -> tuple[Mask, Array]:
        """Each lesion gets a bridge to its nearest neighbour, if that is near enough and only background is between."""
        structures, is_merged = dict(mask.structures), np.zeros(len(hit), bool)
        label = Region.union(structures[name] for name in own.structures)
        remaining = own.lesions.within(label)
        others = mask.foreground - label
        if self._settings.labels.names_zero:
            others -= structures[self._background()]
        for index, lesion, bridge in _bridges(remaining, hit, self.grid, within_mm):
            if not bridge & others:
                is_merged[index] = True
                target = max(own.structures, key=lambda name: (structures[name] & lesion).voxels)
                added, label = bridge - label, label | bridge
                structures = {
                    name: part | added if name == target else part - added for name, part in structures.items()
                }
        return replace(mask, structures=structures), is_merged


def _bridges(lesions: Runs, hit: Array, grid: Grid, within_mm: float) -> Iterator[tuple[int, Region, Region]]:
    for index in hit.nonzero()[0].tolist():
        is_own = lesions.values == index + 1
        lesion, rest = Region.of(lesions.select(is_own)), Region.of(lesions.select(~is_own))
        if bridge := shortest_bridge(lesion, rest, grid, within_mm):
            yield index, lesion, bridge.voxels


def _erased(graded: ProbabilityMap, region: Region) -> ProbabilityMap:
    """A deleted lesion must not come back through its probabilities, nor count in an image's score."""
    values, box = graded.values.copy(), region.box.intersection(graded.box)
    if box.size:
        values[box.slices_in(graded.box)][region.to_array(box)] = graded.background
    return replace(graded, values=values)


def size_rules(remove_below_ml: float, *, keep_largest: bool = False) -> list[Rule]:
    rules = [Rule(None, (Condition("volume_ml", "<", remove_below_ml),))] if remove_below_ml else []
    return [*rules, Rule(None, (Condition("size_rank", ">", 1),))] if keep_largest else rules


def postprocessed(mask: Mask, settings: Settings, grid: Grid | None = None) -> Mask:
    """A prediction after --remove-below-ml and --keep-largest."""
    options = settings.prediction
    if options.remove_below_ml:
        check_has_volume("--remove-below-ml", grid or mask.grid)
    rules = size_rules(options.remove_below_ml, keep_largest=options.keep_largest)
    return MaskLesions(mask, settings, grid).apply(rules)[0]


def check_has_volume(flag: str, grid: Grid) -> None:
    if not grid.physical:
        raise Undecided(flag, "a 2D image without a pixel size has no volume", "Pass --spacing, or remove the option")
