"""From an aligned case to the record of its scores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from segeval.core.grid import Grid
from segeval.dataset.cases import PRED, REF
from segeval.labels.names import is_number, shared_name
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase, AlignedLabel, Members
from segeval.metrics.backdrops import case_backdrops
from segeval.metrics.families.overlap import case_confusion
from segeval.metrics.pair import MaskPair
from segeval.metrics.probabilities import THRESHOLDS, probabilities
from segeval.metrics.protocols import Misfit, protocol_named
from segeval.metrics.regions import LabelRegions, PlacedAtlas
from segeval.metrics.registry import Value, chosen_families, chosen_metrics
from segeval.metrics.together import measure_together
from segeval.options.settings import Settings
from segeval.pipeline.atlas import placed_atlas
from segeval.pipeline.sides import swap_notes
from segeval.pipeline.slices import score_slices
from segeval.results.records import CaseRecord, Confusion, LabelDetails, LabelScores, ProtocolScores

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


def record_absences(record: CaseRecord, case: AlignedCase, labels: Callable[[], Iterable[Members]]) -> None:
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
    if settings.slices or settings.has_maps or settings.prediction.sweep:  # a sweep adds to scores that are shared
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


@lru_cache(maxsize=1)
def _shared_scores(pair: MaskPair, measure: Callable[[MaskPair], LabelScores]) -> LabelScores:
    """Of the empty pair that the cases of a batch share."""
    return measure(pair)


def score_masks(
    case: AlignedCase, settings: Settings, measure: Callable[[MaskPair], LabelScores] = _score_label
) -> CaseRecord:
    record = CaseRecord(case.name, "ok", alignment="contours" if case.is_drawn else case.alignment.kind)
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
        if empty := case.measured_ahead.get(_NO_LABEL):
            record.absent = _shared_scores(empty, measure)
        else:
            record.absent = measure(MaskPair(case.select(_NO_LABEL), settings))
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
    record_absences(
        record, case, lambda: (Members(name, {REF: label.ref, PRED: label.pred}) for name, label in labels.items())
    )
    return record
