"""ROC, precision-recall and FROC curves. A point counts the scores at or above its threshold."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from segeval.masks.grid import Floats
from segeval.stats.intervals import FEWEST_FOR_BOOTSTRAP, NOISE, Z_95, Estimate, Subjects, subject_sums

FROC_RATES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # false positives per image


class Curve(NamedTuple):
    """A point for each distinct score, from the highest down."""

    thresholds: Floats
    true_positives: Floats
    false_positives: Floats


class Froc(NamedTuple):
    thresholds: Floats
    sensitivity: Floats
    fp_per_image: Floats


def curve(is_true: ArrayLike, scores: ArrayLike) -> Curve:
    values = np.asarray(scores, np.float64)
    order = (-values).argsort(kind="stable")
    values, found = values[order], np.asarray(is_true, bool)[order].cumsum(dtype=np.float64)
    last = np.append(values[1:] != values[:-1], True)[: len(values)].nonzero()[0]
    return Curve(values[last], found[last], last + 1 - found[last])


def auroc(is_positive: ArrayLike, scores: ArrayLike, subjects: Subjects = None) -> Estimate:
    """The area under the ROC curve, with DeLong's interval."""
    positive = np.asarray(is_positive, bool)
    if positive.all() or not positive.any():
        return Estimate()
    shares = placements(positive, np.asarray(scores, np.float64))
    area = float(shares[positive].mean())
    error = delong_error(positive, shares, subjects)
    return Estimate(area, max(area - Z_95 * error, 0.0), min(area + Z_95 * error, 1.0)) if error else Estimate(area)


def placements(positive: NDArray[np.bool_], scores: Floats) -> Floats:
    """For each image, the share of the other class that it is rightly ordered with. A tie counts half."""
    shares = np.empty(len(scores))
    for own, sign in ((positive, 1), (~positive, -1)):
        others, values = np.sort(sign * scores[~own]), sign * scores[own]
        shares[own] = (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / (2 * len(others))
    return shares


def delong_error(positive: NDArray[np.bool_], shares: Floats, subjects: Subjects) -> float | None:
    """The standard error of an area, or of a difference of two, from placements or their differences.

    With subjects it is Obuchowski's form for clustered data. None if it is zero, or a class is too small.
    """
    classes = np.array([positive, ~positive], np.float64)
    pulls = subject_sums(classes * (shares - shares[positive].mean()) / classes.sum(axis=1, keepdims=True), subjects)
    sizes = np.count_nonzero(subject_sums(classes, subjects), axis=1)
    units = pulls.shape[1]
    if sizes.min() < 3 or units < FEWEST_FOR_BOOTSTRAP:
        return None
    variance = ((pulls**2).sum(axis=1) * sizes / (sizes - 1)).sum() + 2 * pulls.prod(axis=0).sum() * units / (units - 1)
    return math.sqrt(variance) if variance > NOISE**2 else None


def average_precision(is_hit: ArrayLike, confidences: ArrayLike, lesions: int) -> float | None:
    """From the detected lesions and the false positives. `lesions` also counts those that were missed."""
    _, found, false = curve(is_hit, confidences)
    return float(summed_precision(found, false)) / lesions if lesions else None


def summed_precision(found: Floats, false: Floats) -> Floats:
    """The sum, over a curve's detected lesions, of the precision at which each is found."""
    return np.asarray((np.diff(found, prepend=0) * found / np.maximum(found + false, 1)).sum(axis=-1))


def froc_points(is_hit: ArrayLike, confidences: ArrayLike, lesions: int, images: int) -> Froc:
    """As `average_precision` takes them. Without lesions, the sensitivity is NaN."""
    thresholds, found, false = curve(is_hit, confidences)
    return Froc(thresholds, found / (lesions or math.nan), false / (images or math.nan))
