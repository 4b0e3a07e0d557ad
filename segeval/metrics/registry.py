"""The metrics' registry. A metric is one declaration, from which its column, summary row and documentation follow."""

import inspect
import pkgutil
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, lru_cache
from importlib import import_module
from typing import TypeVar

import numpy as np

from segeval.errors import UsageError, suggestion
from segeval.metrics import families
from segeval.metrics.pair import MaskPair
from segeval.options.settings import MetricOptions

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


_FIRST_FAMILIES = ("overlap", "volume", "surface", "lesion")
_NUMBER = r"([0-9]+(?:\.[0-9]+)?)"


@cache
def catalogue() -> dict[str, Metric]:
    """By name, in the order of the columns."""
    modules = sorted(module.name for module in pkgutil.iter_modules(families.__path__))
    for name in modules:
        import_module(f"{families.__name__}.{name}")
    return {metric.name: metric for metric in sorted(DECLARED, key=_column_order)}


def metric_named(name: str) -> Metric | None:
    """One of the catalogue, or hd95_mm at another percentile (hd99_mm), or nsd at a tolerance (nsd_2mm)."""
    if name in catalogue():
        return catalogue()[name]
    if (match := re.fullmatch(f"hd{_NUMBER}_mm", name)) and 0 < (percent := float(match[1])) <= 100:
        return replace(
            catalogue()["hd95_mm"],
            name=name,
            definition=f"As hd95_mm, at percentile {match[1]}.",
            measure=lambda pair: pair.surface_distances.hausdorff(percent),
        )
    if match := re.fullmatch(f"nsd_{_NUMBER}mm", name):
        tolerance_mm = float(match[1])
        return replace(
            catalogue()["nsd"],
            name=name,
            definition=f"As nsd, at a tolerance of {match[1]} mm.",
            measure=lambda pair: pair.surface_distances.nsd(tolerance_mm),
        )
    return None


@lru_cache(maxsize=16)
def chosen_metrics(options: MetricOptions) -> tuple[Metric, ...]:
    """Those that the options ask for, in the order of the columns."""
    words = set(options.metric_words)
    known = {"all", *catalogue(), *(metric.family for metric in catalogue().values())}
    if len(options.tolerance) > 1 and words & {"all", "surface", "nsd"}:
        words |= {f"nsd_{np.format_float_positional(abs(mm), trim='-')}mm" for mm in options.tolerance}
    variants = []
    for word in sorted(words - known) or ([] if words else [""]):
        if (variant := metric_named(word)) is None:
            cause = f"{word!r} is no metric or family{suggestion(word, known)}"
            raise UsageError("--metrics", cause, "Run `segeval metrics` for the list")
        variants.append(variant)
    variants.sort(key=lambda it: (it.name[0], float(re.findall(_NUMBER, it.name)[0])))
    chosen = [metric for metric in catalogue().values() if words & {"all", metric.family, metric.name}]
    if options.lesion_distances and not any(metric.family == "lesion" for metric in chosen):
        raise UsageError(
            "--lesion-distances", "without a lesion metric there are no lesions", "Add lesion to --metrics"
        )
    return tuple(sorted([*chosen, *variants], key=_column_order))


def _column_order(metric: Metric) -> tuple[int, str]:
    return (*_FIRST_FAMILIES, metric.family).index(metric.family), metric.family
