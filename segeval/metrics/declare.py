"""A metric is one declaration. Its column, summary row, empty-mask values and documentation follow from it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TypeVar

from segeval.metrics.pair import MaskPair

Value = float | int | None
Measure = Callable[[MaskPair], Value]
AnyMeasure = TypeVar("AnyMeasure", bound=Measure)

CROP_MISS_DISTANCE_MM = 374.0  # BraTS's penalty, for files that do not store the whole image


class Better(Enum):
    HIGHER = "higher"
    LOWER = "lower"
    NEAR_ZERO = "nearer 0"
    NEITHER = ""


class Missed(Enum):
    """The value for a lesioned image on which nothing was predicted."""

    ZERO = "0"
    EMPTY = "empty"
    DIAGONAL = "diagonal"
    MEASURED = "given"


@dataclass(frozen=True)
class Metric:
    name: str
    family: str
    unit: str
    better: Better
    when_missed: Missed
    lesion_free: bool  # whether it is defined for a lesion-free image
    needs_mm: bool
    definition: str
    measure: Measure

    def value(self, pair: MaskPair) -> Value:
        """The only place that applies the rules for empty masks."""
        if self.needs_mm and not pair.grid.physical:
            return None
        # With all of its lesions below --min-lesion-ml, an image is lesion-free for the lesion metrics.
        if not (pair.lesions.ref if self.family == "lesion" else pair.ref):
            return self.measure(pair) if self.lesion_free else None
        if pair.pred or self.when_missed is Missed.MEASURED:
            return self.measure(pair)
        if self.when_missed is Missed.DIAGONAL:
            return miss_distance_mm(pair)
        return 0.0 if self.when_missed is Missed.ZERO else None


DECLARED: list[Metric] = []


def metric(
    *,
    family: str,
    unit: str = "",
    better: Better,
    when_missed: Missed,
    lesion_free: bool = False,
    needs_mm: bool = False,
) -> Callable[[AnyMeasure], AnyMeasure]:
    """Add the function to the catalogue, under its name and with its docstring as the definition."""

    def declare(measure: AnyMeasure) -> AnyMeasure:
        definition = " ".join((inspect.getdoc(measure) or "").split())
        physical = needs_mm or unit in ("mm", "mL")
        DECLARED.append(
            Metric(
                measure.__name__,
                family,
                unit,
                better,
                when_missed,
                lesion_free,
                physical,
                definition,
                measure,
            )
        )
        return measure

    return declare


def amount(*, family: str, unit: str, better: Better) -> Callable[[AnyMeasure], AnyMeasure]:
    """Declare a count or a volume: it is given for every image."""
    return metric(family=family, unit=unit, better=better, when_missed=Missed.MEASURED, lesion_free=True)


def miss_distance_mm(pair: MaskPair) -> float:
    if pair.options.miss_distance is not None:
        return pair.options.miss_distance
    return CROP_MISS_DISTANCE_MM if pair.grid.is_crop else pair.grid.diagonal_mm
