"""Voxel values that cannot mean what the labels take them for. Each check returns its error, or None."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from segeval.errors import CohortError, format_list
from segeval.labels.names import FULL_SCALE_VALUES, is_number, label_order
from segeval.labels.spec import LabelPlan
from segeval.metrics.aligned import Backdrop

CASES_TO_TRUST_AN_ABSENCE = 5
_CASES_TO_TRUST_A_PATTERN = 3
_BY_SIDE = "--label NAME=REF_VALUES:PRED_VALUES"

Masks = Sequence[Collection[str]]  # for each mask of one side, the structures that hold voxels


def check_values(plan: LabelPlan, refs: Masks, preds: Masks) -> CohortError | None:
    """`refs` and `preds` are of the same cases."""
    if plan.defined_values:
        return _check_defined(plan, refs, preds)
    if plan.binary:
        return None
    return _check_renumbering(plan, refs, preds) or (
        _check_named(plan, refs, preds) if plan.named else _check_scales([*refs, *preds])
    )


def check_backgrounds(
    plan: LabelPlan,
    backdrops: Sequence[Mapping[str, Backdrop]],
    refs: Masks,
    preds: Masks,
    names: Sequence[str] = (),
    owner: str = "",
) -> CohortError | None:
    """Each case has its backdrops by side, and perhaps a name. A prediction that only fills its image is a result."""
    if any(label.has_sides for label in plan.named):
        return None
    by_side = {
        side: {case: found[side] for case, found in enumerate(backdrops) if side in found} for side in ("ref", "pred")
    }
    # A few patches may lie inside a structure. Most of a cohort does not.
    uniform = sum(not (it["is_suspect"] or it["has_zero"]) for it in by_side["ref"].values())
    is_usual = 2 * sum(it["is_suspect"] for it in by_side["ref"].values()) > sum(map(bool, refs)) - uniform

    def is_contradicted(backdrop: Backdrop) -> bool:
        # A lone pair of 0/1 masks may be a test of the metrics: a mask against its complement has a Dice of 0.
        is_plain = backdrop["value"] == "1" and backdrop["has_zero"] and not backdrop["is_suspect"]
        return backdrop["is_contradicted"] and (not is_plain or len(backdrops) > 1)

    wrong = {
        side: {
            case: it
            for case, it in found.items()
            if is_contradicted(it)
            or (not plan.named and it["is_suspect"] and (is_usual or _is_never_a_structure(side, it, refs)))
        }
        for side, found in by_side.items()
    }
    if not any(wrong.values()):
        return None
    # Where the references have it, a prediction's same value is no better.
    ref_values = {it["value"] for it in wrong["ref"].values()}
    wrong["pred"] |= {case: it for case, it in by_side["pred"].items() if it["value"] in ref_values}
    ref, pred = (_structures(masks, wrong[side].values()) for side, masks in (("ref", refs), ("pred", preds)))
    first = {side: next(iter(found.values())) for side, found in wrong.items() if found}
    pairs = _pair_values(ref, pred, [side for side, it in first.items() if it["value"] == "1" and not it["has_zero"]])
    is_scored = any(it["value"] in plan.values for it in first.values())
    if plan.named and not is_scored and pairs and all(one == other for one, other in pairs):
        return None
    value = next(iter(first.values()))["value"]
    sides = owner or " and ".join({"ref": "references", "pred": "predictions"}[side] for side in first)
    cases = [name for case, name in enumerate(names) if name and (case in wrong["ref"] or case in wrong["pred"])]
    cause = f"the value {value} surrounds everything else in the {sides}, so it may be the background or a structure"
    is_everywhere = all(len(by_side[side]) == len(backdrops) for side in first)
    # No option reads some files in one way and others in another.
    remedy = (
        "" if is_everywhere else "If only some files have this background, save these files with 0 as the background. "
    )
    remedy += f"If it is the background{'' if is_everywhere else ' of all'}, pass {_label_options(pairs, plan)}. "
    remedy += f"If it is a structure, name it too, as in --label {value}={value}:{value}"
    if "ref" in first and first["ref"]["has_zero"]:
        remedy += f". If it marks voxels that were not annotated, pass --ignore-label {value}"
    return CohortError("labels", f"{cause} ({format_list(cases, 3)})" if cases else cause, remedy)


def _is_never_a_structure(side: str, backdrop: Backdrop, refs: Masks) -> bool:
    """A negative value, or white around structures of other values, in a prediction whose references lack it."""
    value = backdrop["value"]
    is_white = value != "1" and value in FULL_SCALE_VALUES and not backdrop["has_zero"]
    return int(value) < 0 or (side == "pred" and is_white and value not in _numbers(refs))


def _structures(masks: Masks, backdrops: Collection[Backdrop]) -> list[str]:
    """A side's structures, if its backdrops are the background."""
    held = {name for mask in masks for name in mask} - {it["value"] for it in backdrops}
    if any(it["has_zero"] and int(it["value"]) > 0 for it in backdrops):
        held.add("0")
    return sorted(held, key=label_order)


def _pair_values(ref: list[str], pred: list[str], counted_from_one: Collection[str]) -> list[tuple[str, str]]:
    """Which value of the references is which of the predictions. Empty if the values do not show it."""
    if len(ref) == len(pred) == 1:
        return [(ref[0], pred[0])]
    if not all(map(is_number, ref + pred)):
        return []
    step = ("pred" in counted_from_one) - ("ref" in counted_from_one)
    in_ref, in_pred = set(map(int, ref)), {int(value) - step for value in pred}
    if not (in_ref <= in_pred or in_pred <= in_ref):
        return []
    return [(str(value), str(value + step)) for value in sorted(in_ref | in_pred)]


def _label_options(pairs: list[tuple[str, str]], plan: LabelPlan) -> str:
    instead = " in place of --binary" if plan.binary else " in place of your labels" if plan.named else ""
    if not pairs or len(pairs) > 12:
        return f"{_BY_SIDE} for each structure{instead}"
    if plan.binary:
        return f"--label 1={','.join(ref for ref, _ in pairs)}:{','.join(pred for _, pred in pairs)}{instead}"
    return " ".join(f"--label {'zero' if ref == '0' else ref}={ref}:{pred}" for ref, pred in pairs) + instead


def _check_defined(plan: LabelPlan, refs: Masks, preds: Masks) -> CohortError | None:
    known = {*plan.defined_values, *plan.values, *plan.ignored}
    for side, masks in (("references", refs), ("predictions", preds)):
        if unknown := sorted(_numbers(masks).keys() - known - {"0"}, key=label_order):
            remedy = f"If the two sides number a structure differently, pass {_BY_SIDE} for each label"
            remedy += ". If it is another structure, add it to the file, and choose what to score with --label"
            return CohortError(
                "--labels", f"the {side} hold {format_list(unknown)}, which the file does not define", remedy
            )
    return None


def _check_scales(masks: Masks) -> CohortError | None:
    """Some files were saved as 0/1 and others as 0/255."""
    held = _numbers(masks)
    scales = sorted(FULL_SCALE_VALUES & held.keys(), key=label_order)
    if len(scales) < 2 or any(len(FULL_SCALE_VALUES.intersection(mask)) > 1 for mask in masks):
        return None
    join = "--binary" if len(held) == len(scales) else "--label NAME=VALUES for each structure, with all of its values"
    return CohortError(
        "labels",
        f"some masks hold {' and others '.join(scales)}, and no mask holds both",
        f"If the files only differ in scale, pass {join}. If these are different structures, name each with --label",
    )


def _check_renumbering(plan: LabelPlan, refs: Masks, preds: Masks) -> CohortError | None:
    """Each side has a value that the other never has, as 4 and 3 in two editions of BraTS."""
    ref, pred = _numbers(refs), _numbers(preds)
    shared = ref.keys() & pred.keys()
    # In a case or two, a model may simply have taken one structure for another.
    is_pattern = len(refs) >= _CASES_TO_TRUST_A_PATTERN
    only_ref, only_pred = (
        {
            value
            for value, count in side.items()
            if value not in shared
            and value not in plan.ignored
            and (not shared or (is_pattern and 2 * count > len(refs)))
        }
        for side in (ref, pred)
    )
    if not only_ref or not only_pred:
        return None
    if plan.named:
        taken = {value for label in plan.named if not label.has_sides for value in label.ref}
        is_split = (only_ref & taken and only_pred - plan.values) or (only_pred & taken and only_ref - plan.values)
        if not is_split or not (is_pattern or (only_ref | only_pred) <= FULL_SCALE_VALUES):
            return None
    in_ref, in_pred = (format_list(sorted(side, key=label_order)) for side in (only_ref, only_pred))
    return CohortError(
        "labels",
        f"only the references hold {in_ref}, and only the predictions hold {in_pred}",
        f"Pass {_BY_SIDE} for each label, to say which values belong together",
    )


def _check_named(plan: LabelPlan, refs: Masks, preds: Masks) -> CohortError | None:
    """Labels that take nothing would call every image clean. But a case or a rare label may be absent."""
    masks = {tuple(mask) for mask in (*refs, *preds)}
    held = sorted({name for mask in masks for name in mask}, key=label_order)
    if not held or not all(map(is_number, held)):
        return None
    keys = {key for key, _ in plan.aliases}
    if wordy := [it.name for it in plan.named if not any(map(is_number, it.ref + it.pred)) and not keys & set(held)]:
        cause = (
            f"{format_list(wordy)} names no value, but the masks hold only values ({format_list(held)}) and no names"
        )
        return CohortError("--label", cause, "Write NAME=VALUES, as in liver=1")
    plain = [label for label in plan.named if not label.has_sides]
    if FULL_SCALE_VALUES.issuperset(held) and not any(len(mask) > 1 for mask in masks):
        split = [it for it in plain if FULL_SCALE_VALUES.intersection(it.ref) and not set(held) <= plan.values]
        if split:
            remedy = f"Pass --label {split[0].name}={','.join(held)}, with all values of the structure"
            return CohortError("--label", f"the masks hold {format_list(held)}, but not all of these are named", remedy)
    takes_nothing = not plan.values.intersection(held) and not keys.intersection(held)
    if takes_nothing and len(refs) >= CASES_TO_TRUST_AN_ABSENCE and len(plain) == len(plan.named):
        remedy = f"Correct the values. If the structure is absent from all cases, confirm its values with {_BY_SIDE}"
        return CohortError("--label", f"no mask has any of its values; they hold {format_list(held, 30)}", remedy)
    return None


def _numbers(masks: Masks) -> Counter[str]:
    """How many masks hold each value."""
    return Counter(name for mask in masks for name in mask if is_number(name))
