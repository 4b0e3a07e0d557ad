"""A case's files, read and aligned."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Generic, TypeVar

from segeval.core.alignment import Alignment
from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import Region
from segeval.dataset.cases import AUTOMATIC, PAIR, ROI, Case, MaskSet, Role
from segeval.errors import InputError
from segeval.io.formats import probe_grid, read_mask
from segeval.io.source import ReadRequest, Source, Undecided
from segeval.io.value_checks import GradedValues
from segeval.labels.checks import Backdrop
from segeval.labels.dataset_json import with_label_file
from segeval.labels.names import is_number, label_order, shared_name
from segeval.metrics.aligned import (
    AlignedCase,
    AlignedLabel,
    Members,
    base_role,
    find_backdrop,
    label_plan,
    with_value_zero,
)
from segeval.metrics.protocols import reads_detection_maps
from segeval.options.schema import declarations
from segeval.options.settings import ComparisonOptions, LabelOptions, Settings


def read_requests(options: ComparisonOptions) -> tuple[ReadRequest, ReadRequest]:
    """For a reference and for a prediction."""
    spacing_mm = None if options.spacing is None else tuple(options.spacing)
    threshold = 0 if reads_detection_maps(options) else options.threshold
    shared = ReadRequest(
        spacing_mm=spacing_mm,
        binary=options.binary,
        interpolate_contours=options.interpolate_contours,
        keep_contour_gaps=options.keep_contour_gaps,
        is_scored=partial(_is_scored, options),
    )
    return (
        replace(shared, threshold=options.ref_threshold, threshold_flag="--ref-threshold"),
        replace(shared, threshold=threshold, threshold_flag="--threshold"),
    )


def _is_scored(options: ComparisonOptions, name: str) -> bool:
    """Whether a structure of this name can reach a score."""
    plan = label_plan(options)
    is_labelled = any(label.ref or label.pred for label in plan.labels([name], [name]))
    return is_labelled or bool(plan.ignored_structures([name]))


def as_prediction(mask: Mask, options: ComparisonOptions) -> Mask:
    """The mask that the prediction's request gave, as it is to be scored."""
    if not reads_detection_maps(options):
        return with_value_zero(mask, options)
    # A plain mask stays one. And a candidate has a sharp edge, so it is resampled as a label.
    is_graded = any(((it.values != 0) & (it.values != 1)).any() for it in mask.fields.values())
    return replace(mask, fields=mask.fields if is_graded else {}, threshold=None)


def is_unreadable(error: InputError) -> bool:
    """Whether a rule for missing predictions may cover it. None covers a sound file that only needs an option."""
    return not isinstance(error, GradedValues | Undecided)


def counts_as_missing(error: InputError, settings: Settings) -> bool:
    """For an error in reading a prediction."""
    return settings.missing in ("worst", "skip") and is_unreadable(error)


def read_role(case: Case, role: Role, roles: Sequence[Role], settings: Settings, read: Mapping[str, Mask]) -> Mask:
    """A format without a grid takes that of the masks that are `read` already, or else of the case's other files."""
    for_references, for_predictions = read_requests(settings)
    if for_references.threshold is None and not any(other.is_prediction for other in roles):
        for_references = for_predictions  # without a method, --threshold is for all masks

    def request(of: Role) -> ReadRequest:
        return for_predictions if of.is_prediction else for_references

    def other_grid() -> Grid | None:
        others = (other for other in roles if other != role and other.name in case.sources)
        probed = (probe_grid(case.sources[other.name], request(other)) for other in others)
        return next((mask.grid for mask in read.values()), None) or next(filter(None, probed), None)

    mask = read_mask(case.sources[role.name], replace(request(role), other_grid=other_grid))
    return as_prediction(mask, settings) if role.is_prediction else with_value_zero(mask, settings)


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


Found = TypeVar("Found")


class Masks(dict[str, AlignedLabel]):
    """One label by role, each mask as the `pred` of an empty reference."""

    members: Mapping[str, tuple[str, ...]]  # the structures that make it up, by role


def mask_settings(options: LabelOptions) -> Settings:
    """The settings of `evaluate` that a command shares, and the defaults of the others."""
    options = with_label_file(options)
    given = options.flat() | {"defined_labels": getattr(options, "defined_labels", "")}
    shared = {it.name: given[it.name] for it in declarations(Settings) if it.about.is_setting and it.name in given}
    settings = Settings(**shared, defined_labels=given["defined_labels"])
    label_plan(settings)  # refuses bad labels
    return settings


@dataclass(frozen=True)
class Studied(Generic[Found]):
    """What was found in a case. Only the cohort can say whether lone structures, such as 1 and 255, are one."""

    structures: dict[str, dict[str, bool]]  # by role: each name, and whether it holds a voxel that counts
    notes: list[str]
    apart: Found
    joined: Found | None
    backdrops: dict[str, Backdrop]  # by role


class LoadedCase:
    """The common grid is that of the first mask, other than an automatic one, that stores a whole image."""

    def __init__(self, case: MaskSet, settings: Settings) -> None:
        names = [*case.masks, *([AUTOMATIC] if case.lacks_automatic else [])]
        roles = [Role(name, is_prediction=name == AUTOMATIC) for name in names]
        sources = case.masks | ({ROI: case.roi} if case.roi else {})
        self._case = aligned = load_case(Case(case.name, sources), settings, roles)
        self.settings, self._plan, self.grid, self.ignored = settings, aligned.plan, aligned.grid, aligned.area.ignored
        self._gap = "no mask" if case.lacks_automatic else "unreadable mask" if aligned.missing else None
        self.masks = {r: m for r, m in aligned.masks.items() if r not in aligned.missing or settings.missing == "empty"}
        self.members = aligned.members

    def select(self, name: str, members: Mapping[str, tuple[str, ...]]) -> Masks:
        masks = Masks({role: self._case.carried(role, Members(name, members)) for role in self.masks})
        masks.members = members
        return masks

    def as_stored(self, masks: Masks, role: str) -> tuple[AlignedLabel, Alignment] | None:
        return self._case.as_stored(role, Members(masks[role].name, masks.members))

    def study(self, analyse: Callable[[dict[str, Masks]], Found]) -> Studied[Found]:
        """`analyse` takes the masks of each label."""
        found = {role: find_backdrop(mask, self._plan.ignored) for role, mask in self.masks.items()}
        backdrops = {role: backdrop for role, backdrop in found.items() if backdrop}
        labels = {name: self.select(name, members) for name, members in self.members.items()}
        if self._plan.is_explicit:
            held = {
                role: {it: bool(mask.structures[it]) for it in mask.structures} for role, mask in self.masks.items()
            }
            return Studied(held, self._notes(labels), analyse(labels), None, backdrops)
        # A value is in a file only by its voxels, while a segment is there even when it is empty.
        labels = {
            name: masks
            for name, masks in labels.items()
            if not is_number(name) or any(it.has_prediction for it in masks.values())
        }
        held = {
            role: {name: masks[role].has_prediction for name, masks in labels.items() if role in self.members[name]}
            for role in self.masks
        }
        filled = {role: [name for name, is_filled in names.items() if is_filled] for role, names in held.items()}
        joined = None
        if name := joined_name(filled.values()):
            members = {role: self.members[names[0]][role] for role, names in filled.items() if names}
            joined = analyse({name: self.select(name, members)})
        return Studied(held, self._notes(labels), analyse(labels), joined, backdrops)

    def _notes(self, labels: dict[str, Masks]) -> list[str]:
        treatment = "taken as empty" if self.settings.missing == "empty" else "skipped"
        notes = [f"{AUTOMATIC}: {self._gap}, {treatment}"] if self._gap else []
        for role, mask in self.masks.items():
            own = [*mask.notes, self._case.alignments[role].note]
            if self._case.alignments[role].kind == "resampled":
                own.append("resampled onto the common grid")
            if any(masks[role].pred_outside_ml for masks in labels.values()):
                treated = "counted" if self.settings.outside == "count" else "left out"
                own.append(f"voxels beyond the common field of view, {treated}")
            notes += [f"{role}: {note}" for note in own if note]
        return notes


def joined_name(sides: Collection[Collection[str]]) -> str | None:
    """The label that each side's only structure stands for, if they differ in name alone."""
    names = sorted({name for side in sides for name in side}, key=label_order)
    if len(names) < 2 or any(len(side) > 1 for side in sides):
        return None
    shared = [shared_name(*pair) for pair in combinations(names, 2)]
    return shared[-1] if all(shared) else None


def paired(ref: AlignedLabel, pred: AlignedLabel) -> AlignedLabel:
    """Two roles' masks as a reference and a prediction."""
    return replace(pred, ref=ref.pred, ref_objects=ref.pred_objects, ref_field=ref.pred_field)


def are_disjoint(regions: Collection[Region]) -> bool:
    return len(regions) < 2 or Region.union(regions).voxels == sum(region.voxels for region in regions)
