"""Scoring one case, as a whole or slice by slice."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from segeval.core import keys
from segeval.core.grid import Box, Grid
from segeval.core.mask import Mask, ProbabilityMap
from segeval.core.region import Region, Runs
from segeval.dataset.cases import Case
from segeval.errors import InputError
from segeval.io.source import Source
from segeval.labels.names import is_number, shared_name
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase, AlignedLabel, ScoredArea, case_backdrops
from segeval.metrics.confusion import case_confusion
from segeval.metrics.pair import MaskPair
from segeval.metrics.probabilities import THRESHOLDS, probabilities
from segeval.metrics.registry import Value, chosen_metrics
from segeval.options.settings import Settings
from segeval.pipeline.loading import load_case
from segeval.results.fingerprint import describe_inputs
from segeval.results.records import CaseRecord, LabelScores


def label_details(pair: MaskPair, settings: Settings) -> dict[str, Any]:
    """The volumes are here too, as the strata need them whatever --metrics says."""
    details: dict[str, Any] = {"predicted": int(pair.masks.has_prediction)}
    if pair.grid.physical:
        details |= {"ref_ml": pair.ref.voxels * pair.grid.voxel_ml, "pred_ml": pair.pred.voxels * pair.grid.voxel_ml}
    if settings.threshold is not None:
        soft = probabilities(pair.masks)
        details["highest"] = soft.highest
        if settings.threshold >= 1:
            details["has_shades"] = bool(((soft.values != 0) & (soft.values != soft.highest)).any())
        if soft.in_range:
            details["ref_voxels"] = pair.ref.voxels
            details["above_thresholds"] = [soft.predicted_voxels, soft.found_voxels]
            # An erased false positive leaves a slice no peak of its own, but it was above --threshold.
            erased = sum(it <= settings.threshold for it in THRESHOLDS) if pair.masks.pred_lesions_lost else 0
            details["exceeded_thresholds"] = max(soft.exceeded_thresholds, erased)
            details["calibration"] = [part.tolist() for part in soft.calibration]
    return details


def case_details(case: AlignedCase, settings: Settings) -> dict[str, Any]:
    details: dict[str, Any] = {"backdrops": case_backdrops(case)}
    if settings.protocol is not None:
        details["protocol"] = _protocol_scores(case, settings.protocol)
    if settings.confusion:
        details["confusion"] = case_confusion(case)
    return details


def _protocol_scores(case: AlignedCase, name: str) -> dict[str, Any]:
    """Each label's values and the lesion-free labels; or else why the protocol does not fit."""
    from segeval.metrics.protocols import Misfit
    from segeval.metrics.protocols.catalogue import PROTOCOLS

    protocol = PROTOCOLS[name]
    try:
        labels = protocol.labels(case)
        # Regions that unite the same structures are scored once.
        scores = {key: protocol.score(case, label) for key, label in {(it.ref, it.pred): it for it in labels}.items()}
    except Misfit as misfit:
        return {"misfit": list(misfit.args)}
    if not case.ref.grid.physical:
        for values in scores.values():
            values.update({metric: None for metric in values if metric.endswith(("_mm", "_ml"))})
    return {
        "labels": {it.name: scores[it.ref, it.pred] for it in labels},
        "lesion_free": [
            it.name for it in labels if not any(case.area.of(case.ref.structures[name]) for name in it.ref)
        ],
    }


_RAS_AXIS = {"sagittal": 0, "coronal": 1, "axial": 2}
_OF_WHOLE_SCANS = ("pred_native_ml", "pred_lesions_lost")  # the prediction's own grid has other slices


def score_slices(
    masks: AlignedLabel, settings: Settings, score: Callable[[AlignedLabel, Settings], LabelScores]
) -> LabelScores:
    """A few facts of the scan, and in `details["slices"]` each set of scores with the slices that it is `at`."""
    axis = _axis_across(masks.grid, settings.slices or "")
    marked = _slices_of(masks.ref, axis) | _slices_of(masks.pred | masks.lost_places, axis)
    indices = set(range(masks.grid.shape[axis]))
    if masks.area.roi is not None:
        indices &= _slices_of(masks.area.of(masks.area.roi), axis)
    # Slices without a marked voxel score alike, unless their values or their counted voxels bear on calibration.
    is_masked = settings.threshold is not None and (masks.area.roi is not None or masks.area.ignored)
    are_alike = masks.pred_field is None and masks.ref_field is None and not is_masked
    blank = sorted(indices - marked) if are_alike else []
    groups = [[index] for index in sorted((indices | marked).difference(blank))] + ([blank] if blank else [])
    stored = []
    for group in groups:
        scores = score(_slice(masks, axis, group[0]), settings)
        scores.values.update((name, None) for name in _OF_WHOLE_SCANS if name in scores.values)
        stored.append({"at": group, **vars(scores)})
    return LabelScores(
        {"clean": masks.clean, "pred_outside_ml": masks.pred_outside_ml, "pred_lesions_lost": masks.pred_lesions_lost},
        details={"slices": stored},
    )


def _axis_across(grid: Grid, plane: str) -> int:
    """The grid's axis that is nearest to the plane's normal, so that no slice is interpolated."""
    if grid.is_crop:
        cause = "the reference stores only a crop of its scan, so its lesion-free slices cannot be counted"
        raise InputError("--slices", cause, "Give the scan with --images, or save the reference on the whole grid")
    axis = int(np.abs(grid.axes_mm[_RAS_AXIS[plane]] / grid.spacing_mm).argmax())
    if grid.flat_axis is None or grid.shape[axis] == 1:
        return axis
    if grid.positioned:
        raise InputError("--slices", f"the reference is one slice, which is not {plane}", "Name its plane")
    return grid.flat_axis


def _slices_of(region: Region, axis: int) -> set[int]:
    first = region.first_indices[axis]
    if axis < 2 or not region:
        return set(first.tolist())
    low, size = region.box.low[2], region.box.shape[2] + 1
    opened = np.bincount(first - low, minlength=size) - np.bincount(first - low + region.lengths, minlength=size)
    return set((opened.cumsum().nonzero()[0] + low).tolist())


def _slice(masks: AlignedLabel, axis: int, index: int) -> AlignedLabel:
    """On a grid of its own, one voxel thick."""

    def along(values: tuple[int, ...], value: int) -> tuple[int, ...]:
        return (*values[:axis], value, *values[axis + 1 :])

    slab = Box(along(keys.LATTICE.low, index), along(keys.LATTICE.high, index + 1))
    offset = along((0, 0, 0), -index)

    def region(whole: Region) -> Region:
        return whole.clipped(slab).shifted(offset)

    def objects(whole: Runs | None) -> Runs | None:
        if whole is None:
            return None
        part = whole.clipped(slab)
        return Runs(part.starts + keys.step(offset), part.stops + keys.step(offset), part.values)

    def field(whole: ProbabilityMap | None) -> ProbabilityMap | None:
        if whole is None:
            return None
        box = whole.box.intersection(slab)
        if box.size:
            return ProbabilityMap(whole.to_array(box), along(box.low, 0), whole.background)
        # Without a field the slice would score 0, which is high for logits.
        return (
            ProbabilityMap(np.full((1, 1, 1), whole.background), background=whole.background)
            if whole.background
            else None
        )

    affine = masks.grid.affine.copy()
    affine[:, 3] += index * affine[:, axis]
    grid = replace(masks.grid, shape=along(masks.grid.shape, 1), affine=affine, slice_axis=axis)
    area, pred = masks.area, region(masks.pred)
    inside = pred.clipped(grid.box).voxels if 0 <= index < masks.grid.shape[axis] else 0
    return AlignedLabel(
        masks.name,
        grid,
        region(masks.ref),
        pred,
        ScoredArea(grid, region(area.ignored), None if area.roi is None else region(area.roi), area.image_only),
        axis,
        pred_outside_ml=(pred.voxels - inside) * grid.voxel_ml,
        pred_lesions_lost=int(bool(region(masks.lost_places))),  # so that the slice is not clean
        ref_objects=objects(masks.ref_objects),
        pred_objects=objects(masks.pred_objects),
        ref_field=field(masks.ref_field),
        pred_field=field(masks.pred_field),
    )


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
