"""Metrics that count and match lesions."""

from collections.abc import Iterator

from segeval.metrics.families import DIRECT_MEASUREMENT, OWN_DEFINITION
from segeval.metrics.lesions import f1_score
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better, Missed, amount, describes, metric
from segeval.options.settings import Settings


def lesion_words(settings: Settings) -> str:
    """What a lesion is, for a methods paragraph."""
    return (
        "the numbered objects" if settings.labels.instances else f"{settings.metrics.connectivity}-connected components"
    )


_ISLES = "ISLES 2022, compute_lesion_f1_score"
_ISLES_COUNTS = "The lesion counts of ISLES 2022"


@describes("lesion")
def _sentences(settings: Settings, definitions: list[str]) -> Iterator[str]:
    if settings.metrics.match_iou is None:
        rule = "a reference lesion was detected if any predicted voxel lay in it, and a predicted lesion that "
        rule += "overlapped none was a false positive"
    else:
        rule = f"they were matched one to one at an IoU of at least {settings.metrics.match_iou:g}, and an unmatched "
        rule += "predicted lesion was a false positive"
    yield f"Lesions were {lesion_words(settings)}; {rule}."
    if settings.metrics.min_lesion_ml:
        least = f"{settings.metrics.min_lesion_ml:g} mL"
        yield f"Reference lesions and false positives under {least} were left out of the lesion metrics."
    if settings.metrics.min_lesion_mm:
        least = f"with a longest axial diameter under {settings.metrics.min_lesion_mm:g} mm"
        yield f"Reference lesions and false positives {least} were left out of the lesion metrics."
    yield from definitions


@amount(family="lesion", unit="lesions", better=Better.NEITHER, title="Reference lesions", citation=DIRECT_MEASUREMENT)
def ref_lesions(pair: MaskPair) -> int:
    """Connected components of the reference."""
    return pair.lesion_totals.refs


@amount(family="lesion", unit="lesions", better=Better.NEITHER, title="Predicted lesions", citation=DIRECT_MEASUREMENT)
def pred_lesions(pair: MaskPair) -> int:
    """Connected components of the prediction, on the reference grid."""
    return pair.lesion_totals.preds


@amount(family="lesion", unit="lesions", better=Better.HIGHER, title="Detected lesions", citation=_ISLES)
def lesion_tp(pair: MaskPair) -> int:
    """Reference lesions that hold a predicted voxel or, with --match-iou, have a match."""
    return pair.lesion_totals.detected


@amount(
    family="lesion",
    unit="lesions",
    better=Better.LOWER,
    title="False lesions",
    mean_title="False lesions per image",
    headline=True,
    citation=_ISLES,
)
def lesion_fp(pair: MaskPair) -> int:
    """Predicted lesions that overlap no reference lesion or, with --match-iou, have no match."""
    return pair.lesion_totals.false_positives


@amount(family="lesion", unit="lesions", better=Better.LOWER, title="Missed lesions", citation=_ISLES)
def lesion_fn(pair: MaskPair) -> int:
    """Reference lesions that were missed."""
    return pair.lesion_totals.refs - pair.lesion_totals.detected


@metric(
    family="lesion", better=Better.HIGHER, when_missed=Missed.EMPTY, title="Lesion precision", citation=_ISLES_COUNTS
)
def lesion_precision(pair: MaskPair) -> float | None:
    """TP / (TP + FP), over lesions."""
    found, false = lesion_tp(pair), lesion_fp(pair)
    return found / (found + false) if found + false else None


@metric(family="lesion", better=Better.HIGHER, when_missed=Missed.ZERO, title="Lesion recall", citation=_ISLES_COUNTS)
def lesion_recall(pair: MaskPair) -> float:
    """TP / (TP + FN), over lesions."""
    return lesion_tp(pair) / ref_lesions(pair)


@metric(
    family="lesion",
    better=Better.HIGHER,
    when_missed=Missed.ZERO,
    title="Lesion F1",
    headline=True,
    method="Lesion F1 was 2TP/(2TP+FP+FN) over lesions.",
    citation=_ISLES,
)
def lesion_f1(pair: MaskPair) -> float:
    """2 TP / (2 TP + FP + FN), over lesions. Painting the whole image scores 1, so read it with lesion_dice."""
    return f1_score(lesion_tp(pair), lesion_fp(pair), lesion_fn(pair))


@metric(
    family="lesion",
    better=Better.HIGHER,
    when_missed=Missed.ZERO,
    title="Lesion Dice",
    headline=True,
    method="Lesion Dice was the sum of each reference lesion's Dice with the predicted lesions that overlap it, "
    "divided by the number of reference lesions and false positives.",
    citation="segeval's own variant of the lesion-wise Dice of BraTS 2023, with no dilation or size limit",
)
def lesion_dice(pair: MaskPair) -> float:
    """The sum of each reference lesion's Dice with the predicted lesions that overlap it, over the number of
    reference lesions and false positives."""
    return pair.lesion_totals.dice / (ref_lesions(pair) + lesion_fp(pair))


@metric(
    family="lesion",
    better=Better.HIGHER,
    when_missed=Missed.ZERO,
    title="Panoptic quality",
    citation="COCO panopticapi, pq_compute",
)
def pq(pair: MaskPair) -> float:
    """Panoptic quality: the sum of IoU over lesion pairs with IoU above 0.5, over the mean of the two masks'
    lesion counts."""
    return 2 * pair.lesion_totals.iou / (ref_lesions(pair) + pred_lesions(pair))


@amount(family="lesion", unit="lesions", better=Better.LOWER, title="Splits", citation=OWN_DEFINITION)
def splits(pair: MaskPair) -> int:
    """Reference lesions that several predicted lesions overlap."""
    return pair.lesion_totals.splits


@amount(family="lesion", unit="lesions", better=Better.LOWER, title="Merges", citation=OWN_DEFINITION)
def merges(pair: MaskPair) -> int:
    """Predicted lesions that overlap several reference lesions."""
    return pair.lesion_totals.merges


@amount(
    family="lesion",
    unit="mL",
    better=Better.LOWER,
    title="False lesions, mL",
    citation="autoPET, false_pos_pix (which uses 18-connectivity)",
)
def fp_lesion_ml(pair: MaskPair) -> float:
    """The volume of the false-positive lesions."""
    return pair.lesion_totals.false_voxels * pair.grid.voxel_ml


@amount(
    family="lesion",
    unit="mL",
    better=Better.LOWER,
    title="Missed lesions, mL",
    citation="autoPET, false_neg_pix (which uses 18-connectivity)",
)
def fn_lesion_ml(pair: MaskPair) -> float:
    """The volume of the missed lesions."""
    return pair.lesion_totals.missed_voxels * pair.grid.voxel_ml


@amount(
    family="lesion", unit="lesions", better=Better.LOWER, title="Lesions lost in resampling", citation=OWN_DEFINITION
)
def pred_lesions_lost(pair: MaskPair) -> int:
    """Predicted lesions so small that resampling erased them."""
    return pair.masks.pred_lesions_lost
