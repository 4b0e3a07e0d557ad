"""A case's files, read and aligned."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from segeval.errors import InputError
from segeval.masks.aligned import AlignedCase, label_plan, with_value_zero
from segeval.masks.grid import Grid
from segeval.masks.mask import Mask
from segeval.options.scoring import ComparisonOptions
from segeval.pairing.case import Case
from segeval.readers.formats import probe_grid, read_mask
from segeval.readers.source import ReadRequest, Source
from segeval.readers.undecided import Undecided
from segeval.readers.value_checks import GradedValues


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
