"""Scoring one case."""

from collections.abc import Callable
from dataclasses import replace

from segeval.errors import InputError
from segeval.masks.aligned import AlignedCase, AlignedLabel
from segeval.masks.labels import Label
from segeval.masks.mask import Mask
from segeval.masks.names import is_number, shared_name
from segeval.metrics.catalogue import chosen_metrics
from segeval.metrics.declare import Value
from segeval.metrics.pair import MaskPair
from segeval.options.scoring import Settings
from segeval.pairing.case import Case
from segeval.readers.source import Source
from segeval.run.challenge import case_details
from segeval.run.details import label_details
from segeval.run.fingerprint import describe_inputs
from segeval.run.loading import load_case
from segeval.run.record import CaseRecord, LabelScores
from segeval.run.slices import score_slices


def score_case(case: Case, settings: Settings, method: str) -> CaseRecord:
    # Hashed before it is read: a file that changes in between is then scored again by the next run.
    inputs = describe_inputs(case)
    aligned, gap = load_under_missing(case, settings)
    record = score_masks(case.name, aligned, settings)
    record_absences(record, case, aligned, gap)
    record.inputs, record.method = inputs, method
    return record


def forgives_unreadable(settings: Settings) -> bool:
    return settings.missing in ("worst", "skip")


def load_under_missing(case: Case, settings: Settings) -> tuple[AlignedCase, str | None]:
    """The masks and, if the prediction counts as missing, why."""
    unreadable: list[InputError] = []
    aligned = load_case(case, settings, unreadable.append if forgives_unreadable(settings) else None)
    return aligned, str(unreadable[0]) if unreadable else "no prediction" if case.pred is None else None


def record_absences(record: CaseRecord, case: Case, aligned: AlignedCase, gap: str | None) -> None:
    """What the cohort's rules need to tell absent from empty."""
    if gap:
        record.mark_missing(gap)
    if case.ref is None:
        record.details["no_reference"] = True
    if aligned.plan.binary:  # it joins whatever is there
        return
    masks = {"ref": (case.ref, aligned.ref), "pred": (None if gap else case.pred, aligned.pred)}
    roles = [role for role, (source, mask) in masks.items() if source and _names_structures(source, mask)]
    if roles:
        # By the names that --alias gives them, so that the parts of different masks can be compared.
        by_alias, labels = replace(aligned.plan, named=()), aligned.labels
        record.details["named"] = {
            role: {
                label.name: [part.name for part in by_alias.labels(members, ())]
                for label in labels
                if (members := label.ref if role == "ref" else label.pred)
            }
            for role in roles
        }


def _names_structures(source: Source, mask: Mask) -> bool:
    """Unlike a label map, such a mask can leave a structure out."""
    return (
        source.format in ("dicom.rtstruct", "dicom.seg", "structures")
        or source.path.name.lower().endswith((".seg.nrrd", ".seg.nhdr"))
        or not all(map(is_number, mask.structures))
    )


def presence(masks: AlignedLabel) -> dict[str, Value]:
    """The columns of cases.csv that need no metric."""
    return {
        "lesioned": int(bool(masks.ref)),
        "clean": masks.clean,
        "pred_outside_ml": masks.pred_outside_ml if masks.grid.physical else None,
    }


def score_pair(pair: MaskPair, settings: Settings) -> dict[str, Value]:
    """The numeric columns of cases.csv, and whether the image was missed."""
    values = presence(pair.masks) | {"missed": int(not pair.shared_voxels) if pair.masks.ref else None}
    return values | {metric.name: metric.value(pair) for metric in chosen_metrics(settings)}


def _score_image(masks: AlignedLabel, settings: Settings) -> LabelScores:
    pair = MaskPair(masks, settings)
    has_lesions = any(metric.family == "lesion" for metric in chosen_metrics(settings))
    return LabelScores(
        score_pair(pair, settings), pair.lesion_table() if has_lesions else {}, label_details(pair, settings)
    )


def _score_label(masks: AlignedLabel, settings: Settings) -> LabelScores:
    return score_slices(masks, settings, _score_image) if settings.slices else _score_image(masks, settings)


def score_masks(
    name: str,
    case: AlignedCase,
    settings: Settings,
    measure: Callable[[AlignedLabel, Settings], LabelScores] = _score_label,
) -> CaseRecord:
    record = CaseRecord(name, "ok", "; ".join(case.notes), case.alignment.kind)
    explicit = case.plan.is_explicit
    if explicit:
        record.ref_structures = {name: bool(case.ref.structures[name]) for name in case.ref_names}
        record.pred_structures = {name: bool(region) for name, region in case.pred.structures.items()}
    labels = {label.name: label for label in case.labels}
    for label in labels.values():
        masks = case.select(label)
        if not explicit:
            # A value is in a file only by its voxels, while a segment is there even when it is empty.
            if label.ref and (masks.ref or not is_number(label.name)):
                record.ref_structures[label.name] = bool(masks.ref)
            # So is a probability map, whose values below the threshold count in the curves.
            is_there = masks.has_prediction or masks.pred_outside_ml or masks.pred_field is not None
            if label.pred and (is_there or not is_number(label.name)):
                record.pred_structures[label.name] = masks.has_prediction
        if explicit or label.name in record.ref_structures or label.name in record.pred_structures:
            record.labels[label.name] = measure(masks, settings)
    if not explicit:
        record.absent = measure(case.select(Label("", (), ())), settings)
        refs, preds = (
            [it for it, found in side.items() if found] for side in (record.ref_structures, record.pred_structures)
        )
        preds = preds or [name for name in record.pred_structures if name in case.pred.fields]
        if len(refs) == len(preds) == 1 and (joined := shared_name(refs[0], preds[0])):
            record.joined = measure(case.select(Label(joined, labels[refs[0]].ref, labels[preds[0]].pred)), settings)
    record.details = case_details(case, settings) | ({"ignored": list(case.ignored)} if case.ignored else {})
    return record
