"""cohort.csv: detection by image, pooled overlap, and agreement in volume."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from segeval.core.grid import Floats
from segeval.metrics.registry import Kind
from segeval.stats.agreement import icc, limits_of_agreement, rank_correlation
from segeval.stats.estimates import mean_estimate, mean_estimates, pooled_score, share_estimate
from segeval.stats.images import Images
from segeval.stats.intervals import Estimate
from segeval.stats.withheld import has_withheld

GROWING_ERROR = 0.3  # the error_size_correlation from which a report shows ratios in place of differences
# The statistics that a summary shows, in its order. A title is a template for the values of the others.
HEADLINE_STATISTICS = {
    "localised_sensitivity": "Sensitivity, with overlap",
    "sensitivity": "Sensitivity, any prediction",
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
        Finding(name, share_estimate(flags, group.subjects, images.method), group.n(flags))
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
        false = _unless_withheld(images["lesion_fp"], images)
        yield Finding("fp_per_image", mean_estimate(false, Kind.COUNT, images.subjects, images.method), images.n(false))


def _unless_withheld(errors: Floats, images: Images) -> Floats:
    """An error without a worst value has no mean where a prediction was withheld."""
    return np.full(len(images), np.nan) if has_withheld(images) else errors


def volume_findings(images: Images) -> Iterator[Finding]:
    """Of the lesioned images: pairs of zeros would narrow the limits and raise the ICC."""
    sized = images.lesioned.where(~np.isnan(images.lesioned["ref_ml"]))
    errors = sized["volume_error_ml"] if "volume_error_ml" in sized.places else sized["pred_ml"] - sized["ref_ml"]
    sizes = _unless_withheld(np.abs(errors), sized)
    bias, size = mean_estimates(np.array([errors, sizes]), (Kind.SIGNED, Kind.AMOUNT), sized.subjects, sized.method)
    lower, upper = limits_of_agreement(errors, sized.subjects, sized.method)
    yield Finding("volume_bias_ml", bias, sized.n(errors))
    yield Finding("abs_volume_error_ml", size, sized.n(sizes))
    yield Finding("loa_low_ml", lower, len(sized))
    yield Finding("loa_high_ml", upper, len(sized))
    yield Finding("icc", icc(sized.samples(["ref_ml", "pred_ml"]).T, sized.subjects, sized.method), len(sized))
    yield from _ratio_findings(sized.where(sized["pred_ml"] > 0))


def _ratio_findings(images: Images) -> Iterator[Finding]:
    """Predicted over reference volume, where both are above zero."""
    ref, pred = images.samples(["ref_ml", "pred_ml"])
    logs = np.log(pred / ref)
    centre = mean_estimate(logs, Kind.SIGNED, images.subjects, images.method)
    lower, upper = limits_of_agreement(logs, images.subjects, images.method)
    for name, estimate, n in (
        ("volume_ratio", centre, images.n(logs)),
        ("ratio_loa_low", lower, len(images)),
        ("ratio_loa_high", upper, len(images)),
    ):
        yield Finding(name, Estimate(*(None if log is None else math.exp(log) for log in estimate)), n)
    # Rounded, so that errors of equally many voxels are ties.
    errors, sizes = np.abs(pred - ref).round(9), (pred + ref).round(9)
    yield Finding("error_size_correlation", Estimate(rank_correlation(errors, sizes)), len(images))


def error_grows_with_size(statistics: Mapping[str, Mapping[str, Any]]) -> bool:
    """From a label's rows of cohort.csv. Limits of agreement in mL then hold for no size."""
    return bool((statistics.get("error_size_correlation", {}).get("value") or 0) >= GROWING_ERROR)


def overlap_findings(images: Images) -> Iterator[Finding]:
    """From the summed voxel counts of the lesioned images, so that large lesions weigh most."""
    if {"tp", "fp", "fn"} <= images.places.keys():
        lesioned = images.lesioned
        tp, fp, fn = lesioned.samples(["tp", "fp", "fn"])
        pooled = {"aggregated_dice": (2 * tp, 2 * tp + fp + fn), "pooled_precision": (tp, tp + fp)}
        for name, (parts, wholes) in pooled.items():
            if has_withheld(lesioned):  # any number of false voxels may have been withheld
                yield Finding(name, Estimate(), 0)
                continue
            estimate = pooled_score(parts, wholes, lesioned.subjects, images.method)
            yield Finding(name, estimate, int(np.count_nonzero(wholes)))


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
