"""A case's files, read and aligned."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Generic, TypeVar

from segeval.core.alignment import Alignment
from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import Region
from segeval.dataset.cases import AUTOMATIC, Case, MaskSet
from segeval.errors import InputError
from segeval.io.formats import probe_grid, read_mask
from segeval.io.source import ReadRequest, Source, Undecided
from segeval.io.value_checks import GradedValues
from segeval.labels.dataset_json import with_label_file
from segeval.labels.names import is_number, label_order, name_keys, shared_name
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase, AlignedLabel, Backdrop, find_backdrop, label_plan, with_value_zero
from segeval.options.schema import declarations
from segeval.options.settings import ComparisonOptions, LabelOptions, Settings


def read_requests(options: ComparisonOptions) -> tuple[ReadRequest, ReadRequest]:
    """For a reference and for a prediction."""
    spacing_mm = None if options.spacing is None else tuple(options.spacing)
    threshold = 0 if _is_detection_map(options) else options.threshold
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
    if not _is_detection_map(options):
        return with_value_zero(mask, options)
    # A plain mask stays one. And a candidate has a sharp edge, so it is resampled as a label.
    is_graded = any(((it.values != 0) & (it.values != 1)).any() for it in mask.fields.values())
    return replace(mask, fields=mask.fields if is_graded else {}, threshold=None)


def _is_detection_map(options: ComparisonOptions) -> bool:
    """Whether the prediction's non-zero values are its lesions' confidences, and not classes or objects."""
    if options.protocol != "picai" or options.threshold is not None or options.instances:
        return False
    return all(label.pred == ("1",) for label in label_plan(options).named)


def roi_request(request: ReadRequest) -> ReadRequest:
    """No threshold applies to a region of interest, and all of its structures count."""
    return replace(request, threshold=None, threshold_flag=None, is_scored=lambda name: True)


def read_ref(ref: Source, pred: Source | None, options: ComparisonOptions) -> Mask:
    ref_request, pred_request = read_requests(options)

    def pred_grid() -> Grid | None:
        return None if pred is None else probe_grid(pred, pred_request)

    return with_value_zero(read_mask(ref, replace(ref_request, other_grid=pred_grid)), options)


def is_unreadable(error: InputError) -> bool:
    """Whether a rule for missing predictions may cover it. None covers a sound file that only needs an option."""
    return not isinstance(error, GradedValues | Undecided)


def load_case(
    case: Case, options: ComparisonOptions, on_unreadable: Callable[[InputError], None] | None = None
) -> AlignedCase:
    """A prediction that is missing is empty. So is an unreadable one, if `on_unreadable` takes its error."""
    if case.ref is None:
        return _load_without_ref(case, options)
    ref = read_ref(case.ref, case.pred, options)
    request = replace(read_requests(options)[1], other_grid=lambda: ref.grid)
    pred = Mask(ref.origin, ref.grid, {})
    try:
        pred = pred if case.pred is None else as_prediction(read_mask(case.pred, request), options)
    except InputError as error:
        if on_unreadable is None or not is_unreadable(error):
            raise
        on_unreadable(error)
    roi = None if case.roi is None else read_mask(case.roi, roi_request(request))
    return AlignedCase(ref, pred, options, roi)


def _load_without_ref(case: Case, options: ComparisonOptions) -> AlignedCase:
    """The reference is empty, on the prediction's grid."""
    request = read_requests(options)[1]
    pred = as_prediction(read_mask(case.sources["pred"], request), options)
    roi = None if case.roi is None else read_mask(case.roi, replace(roi_request(request), other_grid=lambda: pred.grid))
    return AlignedCase(Mask(pred.origin, pred.grid, {}), pred, options, roi)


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
        self.settings, self._plan = settings, label_plan(settings)
        self.masks: dict[str, Mask] = {}
        self._gap = "no mask" if case.lacks_automatic else None
        for role, source in case.masks.items():
            try:
                mask = read_mask(source, replace(self._request(case, role), other_grid=self._lender(case)))
                self.masks[role] = with_value_zero(mask, settings)
            except InputError as error:
                if role != AUTOMATIC or settings.missing != "skip" or not is_unreadable(error):
                    raise
                self._gap = "unreadable mask"
        base = min(self.masks.items(), key=lambda it: (it[0] == AUTOMATIC, it[1].grid.is_crop))[1]
        self.grid = base.grid
        blank = Mask(base.origin, base.grid, {})
        if self._gap and settings.missing == "empty":
            self.masks[AUTOMATIC] = blank
        self._aligned = {role: AlignedCase(blank, mask, settings) for role, mask in self.masks.items()}
        self._ignored_names = {
            role: () if role == AUTOMATIC else self._plan.ignored_structures(mask.structures)
            for role, mask in self.masks.items()
        }
        self.ignored = Region.union(
            self._aligned[role].alignment.region(self.masks[role].structures[name])
            for role, names in self._ignored_names.items()
            for name in names
        )
        area = replace(next(iter(self._aligned.values())).area, ignored=self.ignored)
        if case.roi is not None:
            request = replace(roi_request(read_requests(settings)[1]), other_grid=lambda: self.grid)
            area = replace(area, roi=AlignedCase(blank, blank, settings, read_mask(case.roi, request)).area.roi)
        for aligned in self._aligned.values():
            aligned.area = area

    def _request(self, case: MaskSet, role: str) -> ReadRequest:
        for_people, for_method = read_requests(self.settings)
        has_method = AUTOMATIC in case.masks or case.lacks_automatic
        takes_threshold = role == AUTOMATIC or (not has_method and for_people.threshold is None)
        return for_method if takes_threshold else for_people

    def _lender(self, case: MaskSet) -> Callable[[], Grid | None]:
        """For a format without a grid of its own."""

        def grid() -> Grid | None:
            probed = (probe_grid(source, self._request(case, role)) for role, source in case.masks.items())
            return next((mask.grid for mask in self.masks.values()), None) or next(filter(None, probed), None)

        return grid

    @cached_property
    def members(self) -> dict[str, dict[str, tuple[str, ...]]]:
        """For each label, in order: the structures that make it up in each role."""
        labels = {}
        for role, mask in self.masks.items():
            names = [name for name in mask.structures if name not in self._ignored_names[role]]
            labels[role] = self._plan.labels((), names) if role == AUTOMATIC else self._plan.labels(names, ())
        key_of = name_keys([label.name for label in own] for own in labels.values())
        shown: dict[str, str] = {}
        members: dict[str, dict[str, tuple[str, ...]]] = {}
        for role, own in labels.items():
            for label in own:
                name = shown.setdefault(key_of[label.name], label.name)
                members.setdefault(name, {})[role] = label.ref + label.pred
        return {name: members[name] for name in sorted(members, key=label_order)}

    def select(self, name: str, members: Mapping[str, tuple[str, ...]]) -> Masks:
        masks = Masks({role: it.select(Label(name, (), members.get(role, ()))) for role, it in self._aligned.items()})
        masks.members = members
        return masks

    def as_stored(self, masks: Masks, role: str) -> tuple[AlignedLabel, Alignment] | None:
        """A role's whole mask on its own grid, and the way from there; None if it is that already."""
        mask, aligned = self.masks[role], self._aligned[role]
        is_whole = not aligned.area.ignored and aligned.area.roi is None
        if is_whole and aligned.alignment.kind == "same" and _is_alike(mask.grid, self.grid):
            return None
        alone = AlignedCase(Mask(mask.origin, mask.grid, {}), mask, self.settings)
        return alone.select(Label(masks[role].name, (), masks.members.get(role, ()))), aligned.alignment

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
        for role, aligned in self._aligned.items():
            own = [*aligned.pred.notes, aligned.alignment.note]
            if aligned.alignment.kind == "resampled":
                own.append("resampled onto the common grid")
            if any(masks[role].pred_outside_ml for masks in labels.values()):
                treated = "counted" if self.settings.outside == "count" else "left out"
                own.append(f"voxels beyond the common field of view, {treated}")
            notes += [f"{role}: {note}" for note in own if note]
        return notes


def _is_alike(one: Grid, other: Grid) -> bool:
    flags = [(grid.shape, grid.physical, grid.is_crop) for grid in (one, other)]
    return flags[0] == flags[1] and one.affine.tolist() == other.affine.tolist()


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
