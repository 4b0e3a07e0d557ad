"""A case's files, read and aligned."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from segeval.core.grid import Grid
from segeval.core.mask import Mask, ProbabilityMap
from segeval.core.region import Region
from segeval.dataset.cases import PAIR, ROI, Case, Role
from segeval.errors import InputError
from segeval.io.formats import probe_grid, read_mask
from segeval.io.source import ReadRequest, Source, Undecided
from segeval.io.value_checks import GradedValues
from segeval.labels.names import is_number
from segeval.labels.spec import LabelSpec
from segeval.metrics.aligned import AlignedCase, base_role
from segeval.metrics.protocols import reads_detection_maps
from segeval.options.settings import Settings
from segeval.pipeline.postprocessing import postprocessed
from segeval.pipeline.suffix import one_side, without_suffix


def read_request(settings: Settings, *, is_prediction: bool, **further: Any) -> ReadRequest:
    """`further` has fields that the settings do not give."""
    reading, spacing_mm = settings.reading, settings.geometry.spacing
    threshold = reading.ref_threshold
    if is_prediction:
        threshold = 0 if _reads_detection_maps(settings) else reading.threshold
    return ReadRequest(
        threshold=threshold,
        threshold_flag="--threshold" if is_prediction else "--ref-threshold",
        spacing_mm=None if spacing_mm is None else tuple(spacing_mm),
        binary=settings.label_options.binary,
        interpolate_contours=reading.interpolate_contours,
        keep_contour_gaps=reading.keep_contour_gaps,
        is_scored=partial(_is_scored, settings.labels, settings.pred_suffix),
        **further,
    )


def read_requests(settings: Settings) -> tuple[ReadRequest, ReadRequest]:
    """For a reference and for a prediction."""
    return read_request(settings, is_prediction=False), read_request(settings, is_prediction=True)


def keeps_maps(settings: Settings) -> bool:
    """Whether a mask may come with graded values. Unlike runs, these take much memory even from a small file."""
    return settings.has_maps or any(request.threshold is not None for request in read_requests(settings))


def _is_scored(spec: LabelSpec, suffix: str | None, name: str) -> bool:
    """Whether a structure of this name can reach a score."""
    name = without_suffix(name, suffix)
    is_labelled = any(label.ref or label.pred for label in spec.labels([name], [name]))
    return is_labelled or bool(spec.ignored_structures([name]))


def as_reference(mask: Mask, settings: Settings) -> Mask:
    """A mask as it was read, with its voxels of value 0 as a structure if a label names them."""
    if not settings.labels.names_zero or not all(map(is_number, mask.structures)):
        return mask
    zero = Region.of_box(mask.grid.box) - Region.union(mask.structures.values())
    return replace(mask, structures={"0": zero} | mask.structures) if zero else mask


def as_prediction(mask: Mask, settings: Settings, ref_grid: Callable[[], Grid | None] = lambda: None) -> Mask:
    """The mask that the prediction's request gave, as it is to be scored."""
    mask = _as_detection_map(mask) if _reads_detection_maps(settings) else as_reference(mask, settings)
    if settings.prediction.probabilities:
        mask = _with_label_maps(mask, settings.labels)
    if settings.prediction.changes_masks:
        mask = postprocessed(mask, settings, measuring_grid(mask, settings, ref_grid))
    return mask


def measuring_grid(mask: Mask, settings: Settings, ref_grid: Callable[[], Grid | None]) -> Grid:
    """The grid that gives a prediction's voxels their size. Compared by index, they have the reference's."""
    is_trusted = mask.grid.physical and not settings.geometry.ignore_geometry
    return mask.grid if is_trusted else ref_grid() or mask.grid


def _with_label_maps(mask: Mask, spec: LabelSpec) -> Mask:
    """The classes of a softmax exclude each other, so a label's probability is the sum of its classes'."""
    joint_maps = dict(mask.joint_maps)
    for label in spec.labels((), mask.structures):
        if not label.pred or frozenset(label.pred) in joint_maps:
            continue
        if not all(name in mask.probability_maps for name in label.pred):
            remedy = "Score the regions of the model's dataset.json with --labels, or remove --probabilities"
            raise Undecided(mask.source_name, f"its model gives no probability for the label {label.name}", remedy)
        if len(label.pred) > 1:
            total = reduce(np.add, (mask.probability_maps[name].values for name in label.pred))
            joint_maps[frozenset(label.pred)] = ProbabilityMap(total)
    return replace(mask, joint_maps=joint_maps)


def _reads_detection_maps(settings: Settings) -> bool:
    return reads_detection_maps(settings) and not settings.prediction.probabilities


def _as_detection_map(mask: Mask) -> Mask:
    # A plain mask stays one. And a candidate has a sharp edge, so it is resampled as a label.
    maps = mask.probability_maps
    is_graded = any(((graded.values != 0) & (graded.values != 1)).any() for graded in maps.values())
    return Mask(mask.source_name, mask.grid, mask.structures, maps if is_graded else {}, notes=mask.notes)


def counts_as_missing(error: InputError, settings: Settings) -> bool:
    """Whether --missing covers an error in reading a prediction. It covers no sound file that only needs an option."""
    return settings.missing in ("worst", "skip") and not isinstance(error, GradedValues | Undecided)


def read_role(case: Case, role: Role, roles: Sequence[Role], settings: Settings, read: Mapping[str, Mask]) -> Mask:
    """A format without a grid takes that of the masks that are `read` already, or else of the case's other files."""
    # Without a method, --threshold is for all masks.
    is_one_threshold = settings.reading.ref_threshold is None and not any(other.is_prediction for other in roles)
    is_one_threshold |= len(roles) == 1 and settings.reading.threshold is not None  # a config file may give both
    formats = {case.sources[other.name].format for other in roles if other.name in case.sources}
    own_planes = settings.keeps_contours and formats == {"dicom.rtstruct"}

    def request(of: Role, **further: Any) -> ReadRequest:
        is_prediction = of.is_prediction or is_one_threshold
        return read_request(settings, is_prediction=is_prediction, own_planes=own_planes, **further)

    def other_grid() -> Grid | None:
        others = (other for other in roles if other != role and other.name in case.sources)
        probed = (probe_grid(case.sources[other.name], request(other)) for other in others)
        return next((mask.grid for mask in read.values()), None) or next(filter(None, probed), None)

    mask = read_mask(case.sources[role.name], request(role, other_grid=other_grid))
    if settings.pred_suffix:
        mask = one_side(mask, settings.pred_suffix, is_prediction=role.is_prediction)
    return as_prediction(mask, settings, other_grid) if role.is_prediction else as_reference(mask, settings)


def read_roi(source: Source, settings: Settings, grid: Grid | None) -> Mask:
    """No threshold applies to a region of interest, and all of its structures count."""
    request = replace(read_requests(settings)[1], threshold=None, threshold_flag=None, is_scored=lambda name: True)
    return read_mask(source, replace(request, other_grid=lambda: grid))


def load_case(case: Case, settings: Settings, roles: Sequence[Role] = PAIR) -> AlignedCase:
    """A missing mask is loaded as an empty one, unless its role is optional. The cohort's rules then apply."""
    predictions = [role.name for role in roles if role.is_prediction]
    read: dict[str, Mask] = {}
    missing: dict[str, str] = {}
    has_reference = any(role.name in case.sources for role in roles if not role.is_prediction)
    for role in sorted(roles, key=lambda role: role.is_prediction):
        if role.name in case.sources:
            try:
                read[role.name] = read_role(case, role, roles, settings, read)
            except InputError as error:
                if not (role.is_prediction and read and counts_as_missing(error, settings)):
                    raise
                missing[role.name] = str(error)
        elif role.is_prediction:
            missing[role.name] = "no prediction"
        elif not role.is_optional or not (has_reference or _has_required_reference(roles)):
            missing[role.name] = "no reference"
    base = read[base_role(read, predictions)]
    masks = read | dict.fromkeys(missing, Mask(base.source_name, base.grid, {}))
    return AlignedCase(
        case.name,
        {role.name: masks[role.name] for role in roles if role.name in masks},
        settings,
        predictions,
        read_roi(case.sources[ROI], settings, base.grid) if ROI in case.sources else None,
        missing,
        case.sources,
    )


def _has_required_reference(roles: Sequence[Role]) -> bool:
    return any(not role.is_prediction and not role.is_optional for role in roles)


def are_disjoint(regions: Collection[Region]) -> bool:
    return len(regions) < 2 or Region.union(regions).voxels == sum(region.voxels for region in regions)
