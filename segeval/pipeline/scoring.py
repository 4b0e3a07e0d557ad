"""From an aligned case to its record: scores, as a whole or by slice, or a command's own result."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, Generic, TypeVar

import numpy as np

from segeval.core import keys
from segeval.core.grid import Box, Grid
from segeval.core.mask import ProbabilityMap
from segeval.core.region import Region, Runs
from segeval.dataset.cases import PRED, REF
from segeval.errors import CohortError, InputError
from segeval.labels.names import is_number, shared_name
from segeval.labels.resolver import CaseStructures, joined_label, resolve_labels
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase, AlignedLabel, Members, ScoredArea, case_backdrops, find_backdrop
from segeval.metrics.families.overlap import case_confusion
from segeval.metrics.pair import MaskPair
from segeval.metrics.probabilities import THRESHOLDS, probabilities
from segeval.metrics.protocols import Misfit, protocol_named
from segeval.metrics.regions import LabelRegions, PlacedAtlas
from segeval.metrics.registry import Value, chosen_families, chosen_metrics
from segeval.metrics.together import measure_together
from segeval.notes import Note
from segeval.options.settings import Settings
from segeval.pipeline.atlas import placed_atlas
from segeval.pipeline.command import Run
from segeval.pipeline.sides import swap_notes
from segeval.results.records import CaseRecord, Confusion, LabelDetails, LabelScores, ProtocolScores, SliceScores
from segeval.stats.cohort import absence_failure, find_absences, is_skipped, refused_roles
from segeval.table import Table

_NO_LABEL = Label("", (), ())
_FEW_RUNS = 2**15  # a larger case gains nothing from a batch


def label_details(pair: MaskPair, settings: Settings) -> LabelDetails:
    """The volumes are here too, as the strata need them whatever --metrics says."""
    details, threshold = LabelDetails(predicted=int(pair.masks.has_prediction)), settings.reading.threshold
    if pair.grid.physical:
        details.ref_ml, details.pred_ml = pair.ref.voxels * pair.grid.voxel_ml, pair.pred.voxels * pair.grid.voxel_ml
    if settings.has_maps:
        soft = probabilities(pair.masks)
        details.highest = soft.highest
        if threshold is not None and threshold >= 1:
            details.has_shades = bool(((soft.values != 0) & (soft.values != soft.highest)).any())
        if soft.in_range:
            details.ref_voxels = pair.ref.voxels
            details.above_thresholds = [soft.predicted_voxels, soft.found_voxels]
            # An erased false positive leaves a slice no peak of its own, but it was above --threshold.
            erased = (
                sum(step <= (0.5 if threshold is None else threshold) for step in THRESHOLDS)
                if pair.masks.pred_lesions_lost
                else 0
            )
            details.exceeded_thresholds = max(soft.exceeded_thresholds, erased)
            details.calibration = [part.tolist() for part in soft.calibration]
    return details


def _protocol_scores(case: AlignedCase, name: str) -> ProtocolScores:
    try:
        return ProtocolScores(*protocol_named(name).score_case(case))
    except Misfit as misfit:
        return ProtocolScores(misfit=misfit.args)


_RAS_AXIS = {"sagittal": 0, "coronal": 1, "axial": 2}
_OF_WHOLE_SCANS = ("pred_native_ml", "pred_lesions_lost")  # the prediction's own grid has other slices


def score_slices(masks: AlignedLabel, settings: Settings, score: Callable[[MaskPair], LabelScores]) -> LabelScores:
    """A few facts of the scan, and in `details.slices` each set of scores with its slices."""
    axis = _axis_across(masks.grid, settings.slices or "")
    marked = _slices_of(masks.ref, axis) | _slices_of(masks.pred | masks.lost_places, axis)
    indices = set(range(masks.grid.shape[axis]))
    if masks.area.roi is not None:
        indices &= _slices_of(masks.area.of(masks.area.roi), axis)
    # Slices without a marked voxel score alike, unless their values or their counted voxels bear on calibration.
    is_masked = settings.has_maps and (masks.area.roi is not None or masks.area.ignored)
    are_alike = masks.pred_field is None and masks.ref_field is None and not is_masked
    blank = sorted(indices - marked) if are_alike else []
    groups = [[index] for index in sorted((indices | marked).difference(blank))] + ([blank] if blank else [])
    stored = []
    for group in groups:
        scores = score(MaskPair(_slice(masks, axis, group[0]), settings))
        scores.values.update((name, None) for name in _OF_WHOLE_SCANS if name in scores.values)
        stored.append(SliceScores(group, scores))
    return LabelScores(
        {"clean": masks.clean, "pred_outside_ml": masks.pred_outside_ml, "pred_lesions_lost": masks.pred_lesions_lost},
        details=LabelDetails(slices=stored),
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


def _record_absences(record: CaseRecord, case: AlignedCase, labels: Callable[[], Iterable[Members]]) -> None:
    """What the cohort's rules need to tell absent from empty."""
    for role, cause in case.missing.items():
        if role in case.predictions:
            record.mark_missing(cause)
        else:
            record.has_reference = False
    for role in filter(case.names_structures, case.masks):
        # By the names that --alias gives them, so that the parts of different masks can be compared.
        by_alias = replace(case.plan, named=())
        record.named_structures[role] = {
            label.name: [part.name for part in by_alias.labels(label[role], ())]
            for label in labels()
            if label.get(role)
        }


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
    return values | {metric.name: metric.value(pair) for metric in chosen_metrics(settings.metrics)}


def _score_image(pair: MaskPair, atlas: PlacedAtlas | None = None) -> LabelScores:
    masks, settings = pair.masks, pair.options
    has_lesions = "lesion" in chosen_families(settings.metrics)
    details, namer = label_details(pair, settings), None
    if atlas is not None:
        details.regions = {}
    if atlas is not None and (masks.ref or masks.pred):
        regions = LabelRegions(masks, atlas)
        details.regions, namer = regions.scores(), regions.of_lesions
    return LabelScores(score_pair(pair, settings), pair.lesion_table(namer) if has_lesions else {}, details)


def _score_label(pair: MaskPair) -> LabelScores:
    return score_slices(pair.masks, pair.options, _score_image) if pair.options.slices else _score_image(pair)


def measure_ahead(cases: Sequence[AlignedCase], settings: Settings) -> None:
    """Measure the labels of small cases at once. It saves time in `score_masks`, and changes no value."""
    if settings.slices or settings.has_maps:
        return
    pairs: list[MaskPair] = []
    empty: dict[tuple[Grid, int | None], MaskPair] = {}
    for case in cases:
        runs = sum(len(region.starts) for mask in case.masks.values() for region in mask.structures.values())
        if runs > _FEW_RUNS or case.is_drawn:
            continue
        case.measured_ahead = {label: MaskPair(case.scored(label), settings) for label in case.labels}
        pairs += case.measured_ahead.values()
        if not (case.plan.is_explicit or case.area.ignored) and case.area.roi is None:
            key = case.grid, case.alignment.flat_axis
            empty[key] = empty.get(key) or MaskPair(case.select(_NO_LABEL), settings)
            case.measured_ahead[_NO_LABEL] = empty[key]
    measure_together(pairs, settings.metrics)


def score_masks(
    case: AlignedCase, settings: Settings, measure: Callable[[MaskPair], LabelScores] = _score_label
) -> CaseRecord:
    record = CaseRecord(case.name, "ok", "; ".join(case.notes), "contours" if case.is_drawn else case.alignment.kind)
    explicit = case.plan.is_explicit
    if (atlas := placed_atlas(case)) and measure is _score_label:
        measure = partial(_score_image, atlas=atlas)
    if explicit:
        record.ref_structures = {name: bool(case.ref.structures[name]) for name in case.ref_names}
        record.pred_structures = {name: bool(region) for name, region in case.pred.structures.items()}
    labels = {label.name: label for label in case.labels}
    for label in labels.values():
        pair = case.measured_ahead.pop(label, None) or MaskPair(case.scored(label), settings)
        masks = pair.masks
        if not explicit:
            # A value is in a file only by its voxels, while a segment is there even when it is empty.
            if label.ref and (masks.ref or not is_number(label.name)):
                record.ref_structures[label.name] = bool(masks.ref)
            # So is a probability map, whose values below the threshold count in the curves.
            is_there = masks.has_prediction or masks.pred_outside_ml or masks.pred_field is not None
            if label.pred and (is_there or not is_number(label.name)):
                record.pred_structures[label.name] = masks.has_prediction
        if explicit or label.name in record.ref_structures or label.name in record.pred_structures:
            record.labels[label.name] = measure(pair)
    if not explicit:
        record.absent = measure(case.measured_ahead.get(_NO_LABEL) or MaskPair(case.select(_NO_LABEL), settings))
        refs, preds = (
            [name for name, found in side.items() if found] for side in (record.ref_structures, record.pred_structures)
        )
        preds = preds or [name for name in record.pred_structures if name in case.pred.probability_maps]
        if len(refs) == len(preds) == 1 and (joined := shared_name(refs[0], preds[0])):
            masks = case.scored(Label(joined, labels[refs[0]].ref, labels[preds[0]].pred))
            record.joined = measure(MaskPair(masks, settings))
    record.backdrops, record.ignored = case_backdrops(case), list(case.ignored)
    record.note = "; ".join([*case.notes, *swap_notes(case, record.labels)])
    if case.plan.aliases:
        names = {name for mask in case.masks.values() for name in mask.structures}
        record.used_aliases = sorted({alias for name in names for alias in case.plan.aliases_of(name)})
    if settings.metrics.protocol is not None:
        record.protocol = _protocol_scores(case, settings.metrics.protocol)
    if settings.metrics.confusion:
        record.confusion = Confusion(**case_confusion(case))
    _record_absences(
        record, case, lambda: (Members(name, {REF: label.ref, PRED: label.pred}) for name, label in labels.items())
    )
    return record


def study_case(case: AlignedCase, analyse: Callable[[dict[str, Members]], object]) -> CaseRecord:
    """The record of a command with a result of its own, which `analyse` makes from the case's labels.

    Only the cohort can say whether lone structures, such as 1 and 255, are one label. So both results are kept.
    """
    record, labels = CaseRecord(case.name, "ok", missing_roles=tuple(case.missing)), case.members
    present = {role: mask for role, mask in case.masks.items() if role not in case.missing}
    backdrops = {role: find_backdrop(mask, case.plan.ignored) for role, mask in present.items()}
    record.backdrops = {role: backdrop for role, backdrop in backdrops.items() if backdrop}
    if case.plan.is_explicit:
        for role, mask in present.items():
            record.role_structures[role] = {name: bool(mask.structures[name]) for name in case.structure_names(role)}
    else:
        # A value is in a file only by its voxels, while a segment is there even when it is empty.
        labels = {
            name: label
            for name, label in labels.items()
            if not is_number(name) or any(case.carried(role, label).has_prediction for role in present)
        }
        for role in present:
            own = (label for label in labels.values() if role in label)
            record.role_structures[role] = {label.name: case.carried(role, label).has_prediction for label in own}
        if joined := joined_label(record.role_structures):
            name, lone = joined
            members = Members(name, {role: tuple(case.structure_names(role)) for role in present})  # even if empty
            members.update((role, labels[own][role]) for role, own in lone.items())
            record.joined_result = analyse({name: members})
    record.ignored = list(dict.fromkeys(name for names in case.ignored_names.values() for name in names))
    record.result, record.notes = analyse(labels), list(_study_notes(case, labels.values()))
    record.labels = {name: LabelScores({}) for name in labels}
    _record_absences(record, case, labels.values)
    return record


_TREATMENTS = {"empty": "taken as empty", "worst": "scored as the worst result", "skip": "skipped"}


def _study_notes(case: AlignedCase, labels: Collection[Members]) -> Iterator[Note]:
    def note(code: str, role: str, text: object) -> Note:
        return Note(code, "{role}: {text}" if len(case.masks) > 1 else "{text}", data={"role": role, "text": str(text)})

    if case.is_drawn:
        yield Note("own_planes", "contours were measured on their own planes")
    for role in case.missing:
        rule = case.options.missing if role in case.predictions else case.options.missing_ref
        gap = "unreadable mask" if role in case.sources else "no mask"
        yield note("missing", role, f"{gap}, {_TREATMENTS[rule]}")
    for role, mask in case.masks.items():
        alignment = case.alignments[role]
        yield from (note(own.code, role, own) for own in (*mask.notes, alignment.note) if own)
        if alignment.kind == "resampled" and not case.is_drawn:
            yield note("resampled", role, "resampled onto the common grid")
        if any(case.carried(role, label).pred_outside_ml for label in labels):
            treated = "counted" if case.options.geometry.outside == "count" else "left out"
            yield note("outside", role, f"voxels beyond the common field of view, {treated}")


Found = TypeVar("Found")


class StudyCohort(Generic[Found]):
    """The records of `study_case`, under the cohort's labels and the rules for what a mask lacks."""

    def __init__(self, records: Sequence[CaseRecord], run: Run[Any], result_type: type[Found]) -> None:
        self.failed = {record.case: record.note for record in records if record.status == "error"}
        self._records = {record.case: record for record in records if record.status != "error"}
        self._run, self._rules = run, {role.name: run.rule(role.name) for role in run.roles}
        done, spec = list(self._records.values()), run.settings.labels
        cases = [CaseStructures(case.case, case.role_structures, case.backdrops, case.ignored) for case in done]
        predictions = [role.name for role in run.roles if role.is_prediction]
        labels = resolve_labels(spec, cases, list(self._rules), predictions, is_part=run.is_part)
        self.names, self.of, self.renamed = labels.names, labels.name_of, labels.renamed
        self.is_joined = labels.joined is not None
        self.results: dict[str, Found] = {
            record.case: record.joined_result if self.is_joined and record.joined_result else record.result
            for record in done
        }
        self._absences = find_absences(done, labels, spec)
        self.failure = labels.failure or absence_failure(self._absences, self._rules, done, spec, run.predictions)
        if done and run.settings.missing == "skip" and all(record.status == "missing" for record in done):
            self.failure = CohortError("--missing skip", "it skipped all cases", "Remove this option to see the causes")
        self.failures = [self.failure]
        self.notes = [*labels.notes, *self._case_notes()]

    def absent(self, case: str, label: str) -> tuple[str, ...]:
        """The roles that lack a label, or have no usable file. A rater who did not see the case is not among them."""
        return (*self._records[case].missing_roles, *self._absences.get((case, label), ()))

    def is_skipped(self, case: str, label: str) -> bool:
        return is_skipped(self.absent(case, label), self._rules)

    def with_status(self, table: Table) -> Table:
        """A table of cases and labels with `status` and `note`, and with rows for the cases that failed."""
        rows = []
        for row in table.rows():
            case, label, status = row["case"], row["label"], "ok"
            notes = list(map(str, self._records[case].notes))
            notes += (f"absent from {role}" for role in self._absences.get((case, label), ()))
            if absent := self.absent(case, label):
                if refused_roles(absent, self._rules):  # its values would be those of an empty structure
                    row, status = {"case": case, "label": label}, "error"
                elif any(role in self._run.predictions and self._rules[role] != "skip" for role in absent):
                    status = "missing"
            rows.append(row | {"status": status, "note": "; ".join(notes) or None})
        for case, cause in self.failed.items():
            rows += ({"case": case, "label": label, "status": "error", "note": cause} for label in self.names)
        columns = list(dict.fromkeys(("case", "label", "status", *table, "note")))
        return Table.from_rows(columns, sorted(rows, key=itemgetter("case")))

    def _case_notes(self) -> list[Note]:
        """Each remark once, with its cases."""
        by_text: dict[str, tuple[Note, dict[str, None]]] = {}
        for case, record in self._records.items():
            for note in record.notes:
                by_text.setdefault(str(note), (note, {}))[1][case] = None
        for (case, label), roles in self._absences.items():
            for role in roles if not refused_roles(roles, self._rules) else ():
                data = {"label": label, "role": role, "treated": _TREATMENTS.get(self._rules[role], "skipped")}
                note = Note("absent", "{label} is absent from {role}, {treated}", data=data)
                by_text.setdefault(str(note), (note, {}))[1][case] = None
        return [replace(note, cases=tuple(cases)) for note, cases in by_text.values()]
