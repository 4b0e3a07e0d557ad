"""cohort.csv: detection by image, and agreement in volume by ICC(A,1) and by Bland and Altman's limits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from segeval.core.grid import Floats
from segeval.stats.bootstrap import resampled_sums, shuffled_places
from segeval.stats.images import Images
from segeval.stats.intervals import (
    FEWEST_FOR_BOOTSTRAP,
    NOISE,
    Estimate,
    Subjects,
    f_quantile,
    mean_estimate,
    mean_estimates,
    percentile_estimate,
    share_estimate,
    subject_sums,
    varies,
)

_FEWEST_FOR_AGREEMENT = 3
_LIMIT_SDS = 1.96
# The statistics that a summary shows, in its order. A title is a template for the values of the others.
HEADLINE_STATISTICS = {
    "sensitivity": "Sensitivity, by image",
    "localised_sensitivity": "Sensitivity, with overlap",
    "ppv": "PPV at prevalence {prevalence:g}",
    "npv": "NPV at prevalence {prevalence:g}",
    "icc": "Volume ICC(A,1)",
    "auroc": "AUROC, by image",
    "average_precision": "Average precision",
    "froc_mean_sensitivity": "FROC, mean sensitivity",
    "change_bias_ml": "Bias in change, mL",
    "abs_change_error_ml": "Abs. error in change, mL",
}
COLUMNS = ("label", "statistic", "value", "ci_low", "ci_high", "n")


class Finding(NamedTuple):
    statistic: str
    estimate: Estimate
    n: int


def icc(ratings: ArrayLike, subjects: Subjects = None, seed: int = 0) -> Estimate:
    """Absolute agreement of single ratings, from a row for each image and a column for each rater.

    The interval is McGraw and Wong's, or a bootstrap of whole subjects if one has several images.
    """
    table = np.asarray(ratings, np.float64)
    if len(table) < _FEWEST_FOR_AGREEMENT or not varies(table.T).any():
        return Estimate()
    count, raters = table.shape
    table = table - table.mean()
    row_means = table.mean(axis=1)
    offsets = table.T - row_means
    moments = subject_sums(np.array([np.ones(count), row_means, row_means**2, (offsets**2).sum(0), *offsets]), subjects)
    between, across, error, value = np.ravel(_mean_squares(moments.sum(axis=1, keepdims=True))).tolist()
    if moments.shape[1] < FEWEST_FOR_BOOTSTRAP or min(error, between) <= NOISE * max(error, between):
        return Estimate(value)
    if moments.shape[1] < count:
        return percentile_estimate(value, _mean_squares(resampled_sums(moments, seed))[3])
    weight = raters * value / (count * (1 - value))
    parts = weight * across, (1 + weight * (count - 1)) * error
    df = sum(parts) ** 2 / (parts[0] ** 2 / (raters - 1) + parts[1] ** 2 / ((count - 1) * (raters - 1)))
    if df < 0.1:  # Satterthwaite's approximation has broken down, as it can for a negative ICC
        return Estimate(value)
    rest = raters * across + (raters * count - raters - count) * error
    scaled = (between / f_quantile(share, count - 1, df) for share in (0.975, 0.025))
    return Estimate(value, *(count * (bound - error) / (rest + count * bound) for bound in scaled))


def limits_of_agreement(differences: Floats, subjects: Subjects = None, seed: int = 0) -> tuple[Estimate, Estimate]:
    """The mean difference less and plus 1.96 standard deviations, with bootstrap intervals."""
    if len(differences) < _FEWEST_FOR_AGREEMENT:
        return Estimate(), Estimate()
    centre, spread = float(differences.mean()), _LIMIT_SDS * float(differences.std(ddof=1))
    offsets = differences - centre
    moments = subject_sums(np.array([np.ones(len(offsets)), offsets, offsets**2]), subjects)
    if moments.shape[1] < FEWEST_FOR_BOOTSTRAP or not varies(differences):
        return Estimate(centre - spread), Estimate(centre + spread)
    moments = moments[:, np.lexsort(moments)]
    count, total, squares = resampled_sums(moments[:, shuffled_places(moments[2])], seed)
    centres = centre + total / count
    spreads = _LIMIT_SDS * np.sqrt(np.maximum(squares - total**2 / count, 0) / (count - 1))
    lower, upper = (percentile_estimate(centre + sign * spread, centres + sign * spreads) for sign in (-1, 1))
    return lower, upper


def _mean_squares(moments: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Of the images, the raters and the error, and then the ICC, for each column of summed moments."""
    count, total, squares, within = moments[:4]
    raters = len(moments) - 4
    between = raters * (squares - total**2 / count) / (count - 1)
    across = (moments[4:] ** 2).sum(axis=0) / count / (raters - 1)
    error = np.maximum(within / (raters - 1) - across, 0) / (count - 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = (between - error) / (between + (raters - 1) * error + raters * (across - error) / count)
    return between, across, error, value


def detection_findings(images: Images, prevalence: float | None) -> Iterator[Finding]:
    """An image is called positive when anything is predicted in it."""
    lesioned, free = images.lesioned, images.lesion_free
    for group, flags, names in (
        (lesioned, lesioned["predicted"], ("true_positives", "false_negatives")),
        (free, 1 - free["clean"], ("false_positives", "true_negatives")),
    ):
        positives = int(flags.sum())
        yield Finding(names[0], Estimate(positives), len(group))
        yield Finding(names[1], Estimate(len(group) - positives), len(group))
    sensitivity, localised, specificity = (
        Finding(name, share_estimate(flags, group.subjects, images.seed), group.n(flags))
        for name, group, flags in (
            ("sensitivity", lesioned, lesioned["predicted"]),
            ("localised_sensitivity", lesioned, 1 - lesioned["missed"]),
            ("specificity", free, free["clean"]),
        )
    )
    yield from (sensitivity, localised, specificity)
    if prevalence is not None:
        values = predictive_values(sensitivity.estimate, specificity.estimate, prevalence)
        for name, estimate in {"prevalence": Estimate(prevalence), **values}.items():
            yield Finding(name, estimate, images.n(images["lesioned"]))
    if "lesion_fp" in images.places:
        false = images["lesion_fp"]
        yield Finding("fp_per_image", mean_estimate(false, images.subjects, images.seed), images.n(false))


def volume_findings(images: Images) -> Iterator[Finding]:
    """Of the lesioned images: pairs of zeros would narrow the limits and raise the ICC."""
    sized = images.lesioned.where(~np.isnan(images.lesioned["ref_ml"]))
    errors = sized["volume_error_ml"] if "volume_error_ml" in sized.places else sized["pred_ml"] - sized["ref_ml"]
    bias, size = mean_estimates(np.array([errors, np.abs(errors)]), sized.subjects, sized.seed)
    lower, upper = limits_of_agreement(errors, sized.subjects, sized.seed)
    yield Finding("volume_bias_ml", bias, sized.n(errors))
    yield Finding("abs_volume_error_ml", size, sized.n(errors))
    yield Finding("loa_low_ml", lower, len(sized))
    yield Finding("loa_high_ml", upper, len(sized))
    yield Finding("icc", icc(sized.samples(["ref_ml", "pred_ml"]).T, sized.subjects, sized.seed), len(sized))


def predictive_values(sensitivity: Estimate, specificity: Estimate, prevalence: float) -> dict[str, Estimate]:
    """By Bayes' rule. The intervals are recovered from those of the two proportions (Zou and Donner's MOVER)."""
    found, clean = np.array(sensitivity, np.float64), np.array(specificity, np.float64)  # None becomes NaN
    missed, false = 1 - found[[0, 2, 1]], 1 - clean[[0, 2, 1]]
    rest = 1 - prevalence
    accuracy = prevalence * found[0] + rest * clean[0]
    margins = np.hypot(prevalence * (found[1:] - found[0]), rest * (clean[1:] - clean[0]))
    values = {
        "ppv": _share_of_sum(*(prevalence * found).tolist(), *(rest * false).tolist()),
        "npv": _share_of_sum(*(rest * clean).tolist(), *(prevalence * missed).tolist()),
        "accuracy": (float(accuracy), float(accuracy - margins[0]), float(accuracy + margins[1])),
    }
    return {name: Estimate(*(None if math.isnan(cell) else cell for cell in cells)) for name, cells in values.items()}


def _share_of_sum(a: float, a_low: float, a_high: float, b: float, b_low: float, b_high: float) -> tuple[float, ...]:
    """a / (a + b), with its limits."""
    if not a + b > 0:
        return (math.nan,) * 3
    if math.isnan(a_low + b_low):
        return a / (a + b), math.nan, math.nan
    lowest, lowest_inverse = _lowest_ratio(a, a_low, b, b_high), _lowest_ratio(b, b_low, a, a_high)
    return a / (a + b), lowest / (1 + lowest), 1 / (1 + lowest_inverse)


def _lowest_ratio(a: float, a_low: float, b: float, b_high: float) -> float:
    """The lower root r of (a - r b)² = (a - a_low)² + r² (b_high - b)²."""
    constant = a_low * (2 * a - a_low)
    root = math.sqrt(max((a * b) ** 2 - constant * b_high * (2 * b - b_high), 0))
    return constant / (a * b + root) if constant else 0.0
