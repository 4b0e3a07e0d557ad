"""Reading and aligning one case as `evaluate` does, without measuring it."""

from dataclasses import dataclass, field, replace

import numpy as np

from segeval.errors import InputError
from segeval.masks.aligned import AlignedCase, AlignedLabel, label_plan
from segeval.masks.alignment import TOLERANCE_VOXELS
from segeval.masks.grid import Grid
from segeval.masks.mask import Mask
from segeval.metrics.pair import MaskPair
from segeval.options.scoring import Settings
from segeval.pairing.case import Case
from segeval.readers.formats import read_mask
from segeval.run.details import label_details
from segeval.run.loading import is_unreadable, read_ref, read_requests, roi_request
from segeval.run.record import CaseRecord, LabelScores
from segeval.run.scoring import forgives_unreadable, load_under_missing, presence, record_absences, score_masks


@dataclass
class Survey:
    record: CaseRecord  # with what the cohort's rules need, and no metric
    problems: list[str] = field(default_factory=list)
    # By role, for the masks that could be read.
    grids: dict[str, str] = field(default_factory=dict)
    structures: dict[str, list[str]] = field(default_factory=dict)  # those with voxels, as the file names them
    difference: str = ""  # between the grids


def survey_case(case: Case, settings: Settings) -> Survey:
    try:
        return _survey_aligned(case, *load_under_missing(case, settings), settings)
    except InputError as error:
        return _survey_failed(case, settings, error)


def _survey_aligned(case: Case, aligned: AlignedCase, gap: str | None, settings: Settings) -> Survey:
    if settings.slices or (settings.min_lesion_ml and not aligned.ref.grid.physical):
        record = score_masks(case.name, aligned, settings)  # only measuring shows whether these are refused
    else:
        record = score_masks(case.name, aligned, settings, _presence)
    record_absences(record, case, aligned, gap)
    masks = {"ref": aligned.ref} if case.ref else {}
    if not gap:
        survey = _described(Survey(record), masks | {"pred": aligned.pred})
        if record.alignment == "resampled" and not survey.difference:
            survey.difference = "slight differences that add up"
        return survey
    return _described(Survey(record), masks)


def _survey_failed(case: Case, settings: Settings, first: InputError) -> Survey:
    """Loading stops at the first problem, so each file is read again by itself to find the others."""
    errors = [first]
    masks: dict[str, Mask] = {}
    for role, source in case.sources.items():
        request = replace(read_requests(settings)[1], other_grid=lambda: masks["ref"].grid if "ref" in masks else None)
        try:
            if role == "ref":
                masks[role] = read_ref(source, case.pred, settings)
            else:
                masks[role] = read_mask(source, request if role == "pred" else roi_request(request))
        except InputError as error:
            if role != "pred" or not forgives_unreadable(settings) or not is_unreadable(error):
                errors.append(error)
    problems = list(dict.fromkeys(map(str, errors)))
    record = CaseRecord(case.name, "error", " ".join(problems))
    if "ref" in masks and "pred" in masks:  # their labels count in the cohort's rules, though their grids do not fit
        ref, pred = (_with_voxels(masks[role]) for role in ("ref", "pred"))
        plan = label_plan(settings)
        ref = [name for name in ref if name not in plan.ignored_structures(ref)]
        if not plan.is_explicit:
            labels = plan.labels(ref, pred)
            ref, pred = [it.name for it in labels if it.ref], [it.name for it in labels if it.pred]
        record.ref_structures, record.pred_structures = dict.fromkeys(ref, True), dict.fromkeys(pred, True)
    return _described(Survey(record, problems), masks)


def _presence(masks: AlignedLabel, settings: Settings) -> LabelScores:
    details = {} if settings.threshold is None else label_details(MaskPair(masks, settings), settings)
    return LabelScores(presence(masks) | {"pred_lesions_lost": masks.pred_lesions_lost}, details=details)


def _described(survey: Survey, masks: dict[str, Mask]) -> Survey:
    survey.grids = {role: str(mask.grid) for role, mask in masks.items()}
    survey.structures = {role: _with_voxels(mask) for role, mask in masks.items()}
    if "ref" in masks and "pred" in masks:
        survey.difference = ", ".join(grid_differences(masks["ref"].grid, masks["pred"].grid))
    return survey


def _with_voxels(mask: Mask) -> list[str]:
    return [name for name, region in mask.structures.items() if region]


def grid_differences(ref: Grid, pred: Grid) -> list[str]:
    """What differs by enough to move a corner by a thousandth of a voxel."""
    tolerance = TOLERANCE_VOXELS / max(ref.shape)
    found = ["size"] if ref.shape != pred.shape else []
    if ref.physical and pred.physical and np.abs(pred.spacing_mm / ref.spacing_mm - 1).max() > tolerance:
        found.append("spacing")
    if not (ref.positioned and pred.positioned):
        return found
    ref_axes, pred_axes = (grid.axes_mm / grid.spacing_mm for grid in (ref, pred))
    turn = np.linalg.solve(ref_axes, pred_axes)
    if np.abs(turn - turn.round()).max() > tolerance:
        cosine = np.abs(ref_axes.T @ pred_axes).max(axis=0).min()
        found.append(f"rotation ({np.degrees(np.arccos(min(cosine, 1))):.3g} degrees)")
    elif (turn.round() != np.eye(3)).any():
        found.append("axis order" if not turn.round().diagonal().all() else "flipped axes")
    apart_mm = np.linalg.norm(ref.affine[:3, 3] - pred.affine[:3, 3])
    if apart_mm > TOLERANCE_VOXELS * ref.spacing_mm.min():
        found.append(f"origin ({apart_mm:.4g} mm)")
    return found
