"""Values and names that cannot mean what the labels take them for. A check of a cohort returns its error, or None."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import TypedDict

from segeval.errors import CohortError, InputError, format_list, nearest_spelling
from segeval.labels.names import (
    FULL_SCALE_VALUES,
    WHITE_VALUES,
    is_number,
    is_typo,
    label_order,
    may_be_minus,
    name_key,
    name_keys,
)
from segeval.labels.spec import LabelSpec

CASES_TO_TRUST_AN_ABSENCE = 5
_CASES_TO_TRUST_A_PATTERN = 3
_MOST_LABELS_IN_A_REMEDY = 12
_BY_SIDE = "--label NAME=REF_VALUES:PRED_VALUES"


class Backdrop(TypedDict):
    """The value that covers most of a mask's border."""

    value: str
    has_zero: bool
    is_suspect: bool  # the mask by itself looks as if this were its background
    is_contradicted: bool  # the other mask has its structures where this one has the other values


@dataclass(eq=False)
class Side:
    """The masks of one role, by case."""

    noun: str  # for messages: "references", "masks of anna"
    is_prediction: bool
    masks: Mapping[str, Collection[str]]  # the structures that have voxels
    backdrops: Mapping[str, Backdrop] = field(default_factory=dict)

    @cached_property
    def structures(self) -> list[str]:
        return sorted(set().union(*self.masks.values()), key=label_order)

    @cached_property
    def value_counts(self) -> Counter[str]:
        """How many masks have each value."""
        counts = Counter(name for mask in self.masks.values() for name in mask)
        return Counter({name: count for name, count in counts.items() if is_number(name)})

    def shared_with(self, other: "Side") -> "Side":
        """Only the cases that both have."""
        if self.masks.keys() == other.masks.keys():
            return self
        return Side(
            self.noun, self.is_prediction, {case: self.masks[case] for case in self.masks if case in other.masks}
        )


def check_names(spec: LabelSpec, masks: Sequence[tuple[str, Collection[str]]]) -> None:
    """Raises if one case's names are ambiguous. Each mask has its file's name and the structures with voxels."""
    if not spec.aliases and all(is_number(name) for _, structures in masks for name in structures):
        return
    for source_name, structures in masks:
        for name in structures:
            if len(rivals := dict.fromkeys(spec.aliases_of(name).values())) > 1:
                cause = f"its structure {name!r} matches the aliases of {' and '.join(rivals)}"
                raise InputError(source_name, cause, "Make the patterns narrower, or list this name as an alias")
        if twins := spec.namesakes(structures):
            is_by_alias = len(set(map(name_key, twins))) > 1
            raise InputError(
                source_name,
                f"{' and '.join(map(repr, twins))} would be joined into one label, but one may be a draft",
                f"To score one of them, {'remove the --alias and ' if is_by_alias else ''}pass "
                "--label NAME=REF_NAME:PRED_NAME with the exact names. To score their union, list both on this "
                "file's side",
            )
    named = [(source_name, [name for name in names if not is_number(name)]) for source_name, names in masks]
    if spec.binary or sum(bool(names) for _, names in named) < 2:
        return
    key_of = name_keys(names for _, names in named)
    sources: dict[str, dict[str, str]] = {}  # by key, then by spelling
    for source_name, names in named:
        for name in names:
            sources.setdefault(key_of[name], {}).setdefault(name, source_name)
    for spellings in sources.values():
        for name, other in permutations(spellings, 2):
            is_scored = not spec.named or spec.find(spec.values, [name])
            if may_be_minus(name, other) and is_scored and not (spec.lists(name) and spec.lists(other)):
                cause = f"it has {name!r} where another mask has {other!r}, and the hyphen may mean minus"
                alias = shlex.quote(f"{name}={other}")
                remedy = f"If they are the same structure, pass --alias {alias}. If not, rename one of them"
                raise InputError(spellings[name], cause, remedy)


def check_overlap(one: Side, other: Side, scored_cases: int) -> CohortError | None:
    """Without chosen labels: the two sides share no label, or one has a single label and the other has several."""
    fewest, most = sorted((len(one.structures), len(other.structures)))
    is_disjoint = fewest > 0 and not set(one.structures) & set(other.structures)
    if not is_disjoint and not (fewest == 1 < most and scored_cases >= CASES_TO_TRUST_AN_ABSENCE):
        return None
    by_side = f"{_label_form(one, other)} to say which values belong together"
    if not any(map(is_number, one.structures + other.structures)):
        remedy = "If two names mean the same structure, pass --alias NAME=OTHER_NAME. If not, give masks that share one"
    elif any(len(side.structures) == 1 and is_number(side.structures[0]) for side in (one, other)):
        remedy = f"If the single value stands for all structures, pass --binary. If not, pass {by_side}"
    else:
        remedy = f"Pass {by_side}"
    held = (f"the {side.noun} hold {format_list(side.structures, 30)}" for side in (one, other))
    return CohortError("labels", ", but ".join(held), remedy)


def check_values(spec: LabelSpec, sides: Sequence[Side], *, may_differ: bool) -> CohortError | None:
    """With `may_differ`, the sides need not share a value."""
    sides = [side for side in sides if side.masks]
    if spec.defined_values:
        return _check_defined(spec, sides)
    if spec.binary:
        return None
    for other in () if may_differ else sides[1:]:
        if failure := _check_renumbering(spec, sides[0].shared_with(other), other.shared_with(sides[0])):
            return failure
    masks = {tuple(mask) for side in sides for mask in side.masks.values()}
    if spec.named:
        return _check_named(spec, masks, cases=max((len(side.masks) for side in sides), default=0))
    return _check_scales(masks)


def _check_defined(spec: LabelSpec, sides: Sequence[Side]) -> CohortError | None:
    known = {"0", *spec.defined_values, *spec.values, *spec.ignored}
    for side in sides:
        if unknown := sorted(side.value_counts.keys() - known, key=label_order):
            return CohortError(
                "--labels",
                f"the {side.noun} hold {format_list(unknown)}, which the file does not define",
                f"If the two sides number a structure differently, pass {_BY_SIDE} for each label. "
                "If it is another structure, add it to the file, and choose what to score with --label",
            )
    return None


def _check_scales(masks: Collection[Collection[str]]) -> CohortError | None:
    """Some files were saved as 0/1 and others as 0/255."""
    values = {name for mask in masks for name in mask if is_number(name)}
    scales = sorted(FULL_SCALE_VALUES & values, key=label_order)
    if len(scales) < 2 or any(len(FULL_SCALE_VALUES.intersection(mask)) > 1 for mask in masks):
        return None
    join = (
        "--binary" if len(values) == len(scales) else "--label NAME=VALUES for each structure, with all of its values"
    )
    return CohortError(
        "labels",
        f"some masks hold {' and others '.join(scales)}, and no mask holds both",
        f"If the files only differ in scale, pass {join}. If these are different structures, name each with --label",
    )


def _check_renumbering(spec: LabelSpec, one: Side, other: Side) -> CohortError | None:
    """Each side has a value that the other never has, as 4 and 3 in two editions of BraTS."""
    shared = one.value_counts.keys() & other.value_counts.keys()
    # In a case or two, a model may simply have taken one structure for another.
    is_pattern = len(one.masks) >= _CASES_TO_TRUST_A_PATTERN

    def own_values(side: Side) -> set[str]:
        own = side.value_counts.keys() - shared - set(spec.ignored)
        if not shared:
            return own
        return {value for value in own if is_pattern and 2 * side.value_counts[value] > len(side.masks)}

    only_one, only_other = own_values(one), own_values(other)
    if not only_one or not only_other:
        return None
    if spec.named:
        taken = {value for label in spec.named if not label.has_sides for value in label.ref}
        is_split = (only_one & taken and only_other - spec.values) or (only_other & taken and only_one - spec.values)
        if not is_split or not (is_pattern or (only_one | only_other) <= FULL_SCALE_VALUES):
            return None
    held = (
        f"only the {side.noun} hold {format_list(sorted(values, key=label_order))}"
        for side, values in ((one, only_one), (other, only_other))
    )
    remedy = f"Pass {_label_form(one, other)} for each label, to say which values belong together"
    return CohortError("labels", ", and ".join(held), remedy)


def _label_form(one: Side, other: Side) -> str:
    return "--label NAME=VALUES" if one.is_prediction == other.is_prediction else _BY_SIDE


def _check_named(spec: LabelSpec, masks: Collection[Collection[str]], cases: int) -> CohortError | None:
    """Labels that take nothing would call every image clean. But a case or a rare label may be absent."""
    held = sorted(set().union(*masks), key=label_order)
    if not held or not all(map(is_number, held)):
        return None
    has_alias = any(map(spec.aliases_of, held))
    without_values = [label.name for label in spec.named if not any(map(is_number, label.ref + label.pred))]
    if without_values and not has_alias:
        cause = f"{format_list(without_values)} has no value, but the masks hold only values ({format_list(held)})"
        return CohortError("--label", f"{cause} and no names", "Write NAME=VALUES, as in liver=1")
    unconfirmed = [label for label in spec.named if not label.has_sides]
    are_binary = FULL_SCALE_VALUES.issuperset(held) and all(len(mask) <= 1 for mask in masks)
    if are_binary and not spec.values.issuperset(held):
        for label in unconfirmed:
            if FULL_SCALE_VALUES.intersection(label.ref):
                cause = f"the masks hold {format_list(held)}, but not all of these are named"
                remedy = f"Pass --label {label.name}={','.join(held)}, with all values of the structure"
                return CohortError("--label", cause, remedy)
    takes_nothing = spec.values.isdisjoint(held) and not has_alias
    if takes_nothing and cases >= CASES_TO_TRUST_AN_ABSENCE and len(unconfirmed) == len(spec.named):
        remedy = f"Correct the values. If the structure is absent from all cases, confirm its values with {_BY_SIDE}"
        return CohortError("--label", f"no mask has any of its values; they hold {format_list(held, 30)}", remedy)
    return None


def absent_parts(spec: LabelSpec, sides: Sequence[Side]) -> Iterator[tuple[str, str, str | None]]:
    """Each label with a listed name that no mask has, that name, and a similar one that is not used.

    A label that is absent as a whole is left to --missing and --missing-ref.
    """
    unions = [label for label in spec.named if max(len(label.ref), len(label.pred)) > 1]
    if not unions or all(is_number(name) for side in sides for name in side.structures):
        return
    wanted = [*spec.values, *spec.ignored]
    for label in unions:
        for parts in dict.fromkeys((label.ref, label.pred)):
            own = [side for side in sides if parts == (label.pred if side.is_prediction else label.ref)]
            names = sorted({name for side in own for name in side.structures if not is_number(name)})
            # Name by name, since these are of different masks.
            found = [name for name in names if spec.find(parts, [name])]
            if not found:
                continue
            for part in parts:
                is_region_name = spec.defined and name_key(part) == name_key(label.name)  # it stands for all parts
                if not (is_number(part) or is_region_name or any(spec.find([part], [name]) for name in found)):
                    unused = [name for name in names if not spec.find(wanted, [name])]
                    yield label.name, part, nearest_spelling(part, unused)


def check_ignored(spec: LabelSpec, unused: Iterable[str], sides: Sequence[Side]) -> CohortError | None:
    """An ignored value that no reference has is a slip if they have another that looks like the one that was meant."""
    references = [side for side in sides if not side.is_prediction]
    predicted = [side.structures for side in sides if side.is_prediction]
    if not references or not predicted:
        return None
    candidates = {name for side in references for name in side.structures}
    candidates.difference_update(*predicted, spec.values, spec.defined_values)
    has_many_cases = len(references[0].masks) >= CASES_TO_TRUST_AN_ABSENCE
    for name in unused:
        for other in sorted(candidates, key=label_order):
            are_values = is_number(name) and is_number(other)
            is_likely = (has_many_cases or other in WHITE_VALUES) if are_values else is_typo(name, other)
            if is_likely and name not in spec.defined_values:
                cause = f"no reference has {name}, but they hold {other}, which no prediction has"
                return CohortError("--ignore-label", cause, "Correct or remove it")
    return None


def check_backgrounds(spec: LabelSpec, ref: Side, pred: Side) -> CohortError | None:
    """A value other than 0 is the background. To judge one side by itself, pass it twice."""
    if any(label.has_sides for label in spec.named):
        return None
    wrong = {side: _false_structures(spec, side, ref) for side in (ref, pred)}
    if not any(wrong.values()):
        return None
    # Where the references have it, a prediction's same value is no better.
    ref_values = {backdrop["value"] for backdrop in wrong[ref].values()}
    wrong[pred] |= {case: backdrop for case, backdrop in pred.backdrops.items() if backdrop["value"] in ref_values}
    examples = {side: next(iter(backdrops.values())) for side, backdrops in wrong.items() if backdrops}
    pairs = _pair_values(ref, pred, wrong)
    is_scored = any(backdrop["value"] in spec.values for backdrop in examples.values())
    if spec.named and not is_scored and pairs and all(one == other for one, other in pairs):
        return None

    value = next(iter(examples.values()))["value"]
    nouns = " and ".join(side.noun for side in examples)
    cause = f"the value {value} surrounds everything else in the {nouns}, so it may be the background or a structure"
    if cases := [case for case in ref.masks if case and (case in wrong[ref] or case in wrong[pred])]:
        cause += f" ({format_list(cases, 3)})"
    if all(len(side.backdrops) == len(side.masks) for side in examples):
        remedies = [f"If it is the background, pass {_label_options(spec, pairs)}"]
    else:  # no option reads some files in one way and others in another
        remedies = [
            "If only some files have this background, save these files with 0 as the background",
            f"If it is the background of all, pass {_label_options(spec, pairs)}",
        ]
    remedies.append(f"If it is a structure, name it too, as in --label {value}={value}:{value}")
    if ref in examples and examples[ref]["has_zero"]:
        remedies.append(f"If it marks voxels that were not annotated, pass --ignore-label {value}")
    return CohortError("labels", cause, ". ".join(remedies))


def _false_structures(spec: LabelSpec, side: Side, ref: Side) -> dict[str, Backdrop]:
    """By case, the backdrops that are the background. A prediction that only fills its image is a result."""
    # A few patches may lie inside a structure. Most of a cohort does not.
    suspect_refs = sum(backdrop["is_suspect"] for backdrop in ref.backdrops.values())
    filled_refs = sum(not (backdrop["is_suspect"] or backdrop["has_zero"]) for backdrop in ref.backdrops.values())
    is_usual = 2 * suspect_refs > sum(map(bool, ref.masks.values())) - filled_refs

    def is_background(backdrop: Backdrop) -> bool:
        value = backdrop["value"]
        # A lone pair of 0/1 masks may be a test of the metrics: a mask against its complement has a Dice of 0.
        may_be_test = len(side.masks) == 1 and value == "1" and backdrop["has_zero"] and not backdrop["is_suspect"]
        if backdrop["is_contradicted"] and not may_be_test:
            return True
        if not backdrop["is_suspect"] or (spec.named and value not in spec.values):
            return False
        is_foreign_white = value in WHITE_VALUES and not backdrop["has_zero"] and value not in ref.value_counts
        return is_usual or int(value) < 0 or is_foreign_white

    return {case: backdrop for case, backdrop in side.backdrops.items() if is_background(backdrop)}


def _pair_values(ref: Side, pred: Side, backgrounds: Mapping[Side, Mapping[str, Backdrop]]) -> list[tuple[str, str]]:
    """Which value of the references is which of the predictions. Empty if the values do not show it."""
    in_ref, in_pred = (_true_structures(side, backgrounds[side].values()) for side in (ref, pred))
    if len(in_ref) == len(in_pred) == 1:
        return [(in_ref.pop(), in_pred.pop())]
    if not all(map(is_number, in_ref | in_pred)):
        return []
    step = _counts_from_one(backgrounds[pred].values()) - _counts_from_one(backgrounds[ref].values())
    ref_values, pred_values = set(map(int, in_ref)), {int(value) - step for value in in_pred}
    if not (ref_values <= pred_values or pred_values <= ref_values):
        return []
    return [(str(value), str(value + step)) for value in sorted(ref_values | pred_values)]


def _true_structures(side: Side, backgrounds: Collection[Backdrop]) -> set[str]:
    structures = set(side.structures) - {backdrop["value"] for backdrop in backgrounds}
    if any(backdrop["has_zero"] and int(backdrop["value"]) > 0 for backdrop in backgrounds):
        structures.add("0")
    return structures


def _counts_from_one(backgrounds: Iterable[Backdrop]) -> bool:
    first = next(iter(backgrounds), None)
    return first is not None and first["value"] == "1" and not first["has_zero"]


def _label_options(spec: LabelSpec, pairs: list[tuple[str, str]]) -> str:
    """The options that score these pairs of values."""
    if not pairs or len(pairs) > _MOST_LABELS_IN_A_REMEDY:
        options = f"{_BY_SIDE} for each structure"
    elif spec.binary:
        options = f"--label 1={','.join(ref for ref, _ in pairs)}:{','.join(pred for _, pred in pairs)}"
    else:
        options = " ".join(f"--label {'zero' if ref == '0' else ref}={ref}:{pred}" for ref, pred in pairs)
    if spec.is_binary_given:
        return f"{options} in place of --binary"
    return f"{options} in place of your labels" if spec.named else options
