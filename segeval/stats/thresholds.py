"""What probability maps give: ROC and FROC curves, Dice by threshold, and calibration.

A curve's point counts the scores at or above its threshold.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segeval.core.grid import Floats
from segeval.metrics.probabilities import CALIBRATION_BINS, THRESHOLDS, curve, placements, summed_precision
from segeval.metrics.registry import Kind
from segeval.stats.bootstrap import resample_counts
from segeval.stats.distributions import Z_95
from segeval.stats.estimates import mean_estimates
from segeval.stats.findings import Finding
from segeval.stats.images import Flags, Images
from segeval.stats.intervals import (
    FEWEST_FOR_INTERVAL,
    NOISE,
    Estimate,
    Subjects,
    percentile_estimate,
    subject_means,
    subject_sums,
)
from segeval.stats.limits import auroc_limits, outer_limits

FROC_RATES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # false positives per image
COLUMNS = {
    "roc": ("label", "threshold", "sensitivity", "specificity"),
    "froc": ("label", "threshold", "sensitivity", "fp_per_image"),
    "thresholds": ("label", "threshold", "dice", "ci_low", "ci_high", "n", "clean", "clean_n"),
    "calibration": ("label", "bin_from", "bin_to", "voxels", "mean_probability", "share_in_reference"),
}
_LESION_STATISTICS = (
    "average_precision",
    "froc_mean_sensitivity",
    *(f"sensitivity_at_{rate:g}_fp" for rate in FROC_RATES),
)
_CELLS_AT_A_TIME = 2**17


class Froc(NamedTuple):
    thresholds: Floats
    sensitivity: Floats
    fp_per_image: Floats


def auroc(is_positive: ArrayLike, scores: ArrayLike, subjects: Subjects = None) -> Estimate:
    """The area under the ROC curve, with the outer limits of Newcombe's interval and DeLong's."""
    positive = np.asarray(is_positive, bool)
    if positive.all() or not positive.any():
        return Estimate()
    shares = placements(positive, np.asarray(scores, np.float64))
    area = float(shares[positive].mean())
    classes = np.array([positive, ~positive], np.float64)
    if error := delong_error(positive, shares, subjects):
        delong = area - Z_95 * error, area + Z_95 * error
    else:  # nothing shows how alike a subject's images are, so each subject counts once
        delong, classes = None, subject_sums(classes, subjects)
    newcombe = auroc_limits(area, *np.count_nonzero(classes, axis=1).tolist())
    return Estimate(area, *outer_limits(newcombe, delong)).within(0, 1)


def delong_error(positive: NDArray[np.bool_], shares: Floats, subjects: Subjects) -> float | None:
    """The standard error of an area, or of a difference of two, from placements or their differences.

    With subjects it is Obuchowski's form for clustered data. None if it is zero, or a class is too small.
    """
    classes = np.array([positive, ~positive], np.float64)
    pulls = subject_sums(classes * (shares - shares[positive].mean()) / classes.sum(axis=1, keepdims=True), subjects)
    sizes = np.count_nonzero(subject_sums(classes, subjects), axis=1)
    units = pulls.shape[1]
    if sizes.min() < 3 or units < FEWEST_FOR_INTERVAL:
        return None
    variance = ((pulls**2).sum(axis=1) * sizes / (sizes - 1)).sum() + 2 * pulls.prod(axis=0).sum() * units / (units - 1)
    return math.sqrt(variance) if variance > NOISE**2 else None


def froc_points(is_hit: ArrayLike, confidences: ArrayLike, lesions: int, images: int) -> Froc:
    """As `average_precision` takes them. Without lesions, the sensitivity is NaN."""
    thresholds, found, false = curve(is_hit, confidences)
    return Froc(thresholds, found / (lesions or math.nan), false / (images or math.nan))


def holds_probabilities(images: Images) -> bool:
    return all(details.calibration is not None for details in images.details if details.highest is not None)


def curve_rows(images: Images) -> dict[str, list[dict[str, Any]]]:
    """By table. Maps with values beyond 0 to 1 still rank images and lesions, but give nothing else."""
    cells = {"roc": _roc(images)}
    if images.has_lesions:
        cells["froc"] = _froc(images)
    if holds_probabilities(images):
        cells |= {"thresholds": _dice_by_threshold(images), "calibration": _calibration(images)}
    return {
        name: [dict(zip(COLUMNS[name], (images.label, *row), strict=True)) for row in rows]
        for name, rows in cells.items()
    }


def curve_findings(images: Images) -> Iterator[Finding]:
    yield Finding("auroc", auroc(images["lesioned"], image_scores(images), images.subjects), len(images))
    if images.has_lesions:
        lesions = sum(outcome != "false_positive" for outcome in images.lesion_column("outcome"))
        estimates = _lesion_estimates(images) if lesions else [Estimate()] * len(_LESION_STATISTICS)
        for name, estimate in zip(_LESION_STATISTICS, estimates, strict=True):
            yield Finding(name, estimate, lesions)


def image_scores(images: Images) -> Floats:
    """Each map's highest value. Without a prediction an image ranks last, or first if that is the worst."""
    is_wrong = (images["lesioned"] == 0) & (images["clean"] == 0)
    lowest = 0.0 if holds_probabilities(images) else -np.inf
    absent = np.where(is_wrong, np.inf, lowest)
    return np.where(images["missing"] == 1, absent, images["highest"])


def _roc(images: Images) -> list[tuple[Any, ...]]:
    if not (images.lesioned and images.lesion_free):
        return []
    thresholds, found, false = curve(images["lesioned"], image_scores(images))
    return _rows(thresholds, found / len(images.lesioned), 1 - false / len(images.lesion_free))


def _froc(images: Images) -> list[tuple[Any, ...]]:
    is_hit, is_false, confidences = _candidates(images)
    kept = is_hit | is_false
    return _rows(*froc_points(is_hit[kept], confidences[kept], int((~is_false).sum()), int(_is_scored(images).sum())))


def _candidates(images: Images) -> tuple[Flags, Flags, Floats]:
    """For each row of lesions.csv. A prediction without graded values is certain."""
    outcomes = np.array(images.lesion_column("outcome"), str)
    confidences = np.nan_to_num(np.array(images.lesion_column("confidence"), np.float64), nan=1.0)
    return outcomes == "detected", outcomes == "false_positive", confidences


def _is_scored(images: Images) -> Flags:
    """Not a lesion-free image under --missing worst, whose false positives are unknown."""
    return np.asarray(~np.isnan(images["highest"]))


def _lesion_estimates(images: Images) -> list[Estimate]:
    """Each resample of the subjects weights the lesions, which stay in their order of confidence."""
    is_hit, is_false, confidences = _candidates(images)
    subjects = np.arange(len(images)) if images.subjects is None else images.subjects
    units, owners = int(subjects.max()) + 1, images.lesion_subjects
    totals = np.array([np.bincount(owners, ~is_false, units), np.bincount(subjects, _is_scored(images), units)]).T
    hits, falses = (flags.nonzero()[0][(-confidences[flags]).argsort()] for flags in (is_hit, is_false))
    # Only the thresholds at which a lesion is found can raise the sensitivity.
    thresholds, hits_above, _ = curve(np.ones(len(hits)), confidences[hits])
    falses_above = (-confidences[falses]).searchsorted(-thresholds, "right")

    def running(counts: Floats, lesions: Any, above: Any) -> Floats:
        sums = np.zeros((len(counts), len(lesions) + 1))
        np.cumsum(counts[:, owners[lesions]], axis=1, out=sums[:, 1:])
        return sums[:, np.append(0, above).astype(np.intp)]

    def statistics(counts: Floats) -> Floats:
        found, false = running(counts, hits, hits_above), running(counts, falses, falses_above)
        lesions, scored = (counts @ totals).T
        last = [np.count_nonzero(false <= rate * scored[:, None], axis=1) - 1 for rate in FROC_RATES]
        at_rates = found[np.arange(len(counts)), last]
        with np.errstate(invalid="ignore"):
            return np.asarray(np.array([summed_precision(found, false), at_rates.mean(axis=0), *at_rates]) / lesions)

    values = statistics(np.ones((1, units)))[:, 0].tolist()
    if images.lesioned.independent_units < FEWEST_FOR_INTERVAL:
        return [Estimate(value) for value in values]
    batch = max(_CELLS_AT_A_TIME // len(owners), 1)
    counts = resample_counts(units, images.seed)
    resampled = [statistics(counts[at : at + batch].astype(np.float64, "C")) for at in range(0, len(counts), batch)]
    return list(map(percentile_estimate, values, np.concatenate(resampled, axis=1)))


def _dice_by_threshold(images: Images) -> list[tuple[Any, ...]]:
    lesioned, free = images.lesioned, images.lesion_free
    predicted, found = _above_thresholds(lesioned)
    dice = 2 * found / (predicted + np.array([details.ref_voxels for details in lesioned.details]))
    # An image under --missing worst has no map, and is never clean.
    exceeded = np.nan_to_num(np.array([details.exceeded_thresholds for details in free.details], float), nan=np.inf)
    clean = subject_means((np.arange(len(THRESHOLDS))[:, None] >= exceeded).astype(np.float64), free.subjects)
    shares = clean.mean(axis=1).tolist() if free else [None] * len(THRESHOLDS)
    estimates = mean_estimates(dice, [Kind.SCORE] * len(dice), lesioned.subjects, images.method)
    sizes = lesioned.n(lesioned["lesioned"]), free.n(free["lesioned"])
    return [
        (threshold, *estimate, sizes[0], share, sizes[1])
        for threshold, estimate, share in zip(THRESHOLDS, estimates, shares, strict=True)
    ]


def _above_thresholds(images: Images) -> Floats:
    """Predicted and found voxels, by threshold and image."""
    stored = [details.above_thresholds for details in images.details]
    return np.array(stored, np.float64).reshape(-1, 2, len(THRESHOLDS)).transpose(1, 2, 0)


def _calibration(images: Images) -> list[tuple[Any, ...]]:
    stored = [details.calibration for details in images.details if details.calibration is not None]
    voxels, predicted, observed = np.array(stored, np.float64).reshape(-1, 3, CALIBRATION_BINS).sum(axis=0)
    edges = np.arange(CALIBRATION_BINS + 1) / CALIBRATION_BINS
    counted = np.where(voxels > 0, voxels, np.nan)
    return _rows(edges[:-1], edges[1:], voxels.astype(np.int64), predicted / counted, observed / counted)


def _rows(*columns: Any) -> list[tuple[Any, ...]]:
    cells = ([cell if math.isfinite(cell) else None for cell in column.tolist()] for column in columns)
    return list(zip(*cells, strict=True))
