"""The metrics' registry. A metric is one declaration, from which its column, summary row and documentation follow."""

import inspect
import math
import pkgutil
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import TypedDict, TypeVar, Unpack

import numpy as np

from segeval.errors import UsageError, suggestion
from segeval.metrics import families
from segeval.metrics.pair import MaskPair
from segeval.options.settings import MetricOptions, Settings

Value = float | int | None
Measure = Callable[[MaskPair], Value]
AnyMeasure = TypeVar("AnyMeasure", bound=Measure)
Describe = Callable[[Settings, list[str]], Iterator[str]]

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


class Kind(Enum):
    """What sort of number a value is. That decides its confidence interval."""

    SCORE = "score"  # from 0 to 1
    COUNT = "count"
    DISTANCE = "distance"  # a miss gives a penalty, so a cohort is shown by its median
    AMOUNT = "amount"  # from 0 upwards
    SIGNED = "signed"


@dataclass(frozen=True, kw_only=True)
class Metric:
    name: str
    family: str
    definition: str
    measure: Measure
    unit: str
    kind: Kind
    better: Better
    when_missed: Missed
    lesion_free: bool  # whether it is defined for a lesion-free image
    needs_mm: bool
    range: tuple[float, float]
    title: str  # of one image's value, with the unit
    mean_title: str  # of a cohort's value
    headline: bool  # whether the summary shows it, and `compare` tests it
    method: str | Callable[[Settings], str]  # its part of the methods paragraph
    citation: str

    def value(self, pair: MaskPair) -> Value:
        """The only place that applies the rules for empty masks."""
        if self.needs_mm and not pair.grid.physical:
            return None
        # With all of its lesions below --min-lesion-ml, an image is lesion-free for the lesion metrics.
        if not (pair.has_ref and (self.family != "lesion" or pair.lesion_totals.refs)):
            return self.measure(pair) if self.lesion_free else None
        if pair.has_pred or self.when_missed is Missed.MEASURED:
            return self.measure(pair)
        if self.when_missed is Missed.DIAGONAL:
            return miss_distance_mm(pair)
        return 0.0 if self.when_missed is Missed.ZERO else None


class Facts(TypedDict, total=False):
    """The fields of a Metric that have a default."""

    kind: Kind
    needs_mm: bool
    range: tuple[float, float]
    title: str
    mean_title: str
    headline: bool
    method: str | Callable[[Settings], str]
    citation: str


DECLARED: list[Metric] = []
_DESCRIBERS: dict[str, Describe] = {}


def metric(
    *,
    family: str,
    unit: str = "",
    better: Better,
    when_missed: Missed,
    lesion_free: bool = False,
    **facts: Unpack[Facts],
) -> Callable[[AnyMeasure], AnyMeasure]:
    """Add the function to the catalogue, under its name and with its docstring as the definition."""

    def declare(measure: AnyMeasure) -> AnyMeasure:
        title = facts.get("title", measure.__name__)
        usual_range = (-math.inf if better is Better.NEAR_ZERO else 0, math.inf if unit else 1)
        DECLARED.append(
            Metric(
                name=measure.__name__,
                family=family,
                definition=" ".join((inspect.getdoc(measure) or "").split()),
                measure=measure,
                unit=unit,
                kind=facts.get("kind", _usual_kind(unit, when_missed, facts.get("range", usual_range))),
                better=better,
                when_missed=when_missed,
                lesion_free=lesion_free,
                needs_mm=facts.get("needs_mm", unit in ("mm", "mL")),
                range=facts.get("range", usual_range),
                title=title,
                mean_title=facts.get("mean_title", title),
                headline=facts.get("headline", False),
                method=facts.get("method", ""),
                citation=facts.get("citation", ""),
            )
        )
        return measure

    return declare


def _usual_kind(unit: str, when_missed: Missed, bounds: tuple[float, float]) -> Kind:
    if bounds[0] < 0:
        return Kind.SIGNED
    if bounds[1] == 1:
        return Kind.SCORE
    if when_missed is Missed.DIAGONAL:
        return Kind.DISTANCE
    return Kind.COUNT if unit == "lesions" else Kind.AMOUNT


def amount(*, family: str, unit: str, better: Better, **facts: Unpack[Facts]) -> Callable[[AnyMeasure], AnyMeasure]:
    """Declare a count or a volume: it is given for every image."""
    return metric(family=family, unit=unit, better=better, when_missed=Missed.MEASURED, lesion_free=True, **facts)


def describes(family: str) -> Callable[[Describe], Describe]:
    """Declare how a family joins its metrics' `method` texts into sentences. Otherwise each text is a sentence."""
    return lambda describe: _DESCRIBERS.setdefault(family, describe)


def miss_distance_mm(pair: MaskPair) -> float:
    if pair.options.metrics.miss_distance is not None:
        return pair.options.metrics.miss_distance
    return CROP_MISS_DISTANCE_MM if pair.grid.is_crop else pair.grid.diagonal_mm


# The order of the families. Others follow alphabetically.
_COLUMN_ORDER = ("overlap", "volume", "surface", "lesion")
_TEXT_ORDER = ("overlap", "surface", "lesion", "editing", "volume")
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
        from segeval.metrics.families.surface import percentile_method

        variant = replace(
            catalogue()["hd95_mm"],
            definition=f"As hd95_mm, at percentile {match[1]}.",
            measure=lambda pair: pair.surface_distances.hausdorff(percent),
            method=partial(percentile_method, match[1]),
        )
    elif match := re.fullmatch(f"nsd_{_NUMBER}mm", name):
        tolerance_mm = float(match[1])
        variant = replace(
            catalogue()["nsd"],
            definition=f"As nsd, at a tolerance of {match[1]} mm.",
            measure=lambda pair: pair.surface_distances.nsd(tolerance_mm),
            method=f"NSD was also given at {match[1]} mm",
        )
    else:
        return None
    return replace(variant, name=name, title=name, mean_title=name, headline=False)


@cache
def headline_metrics() -> dict[str, Metric]:
    """By name, in the order in which a summary shows them: within a family, scores come before counts."""
    headline = [metric for metric in catalogue().values() if metric.headline]
    headline.sort(key=lambda metric: (_place(metric.family, _TEXT_ORDER), metric.when_missed is Missed.MEASURED))
    return {metric.name: metric for metric in headline}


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
            cause = f"{word!r} is not a metric or a family{suggestion(word, known)}"
            raise UsageError("--metrics", cause, "Run `segeval metrics` for the list")
        variants.append(variant)
    variants.sort(key=lambda metric: (metric.name[0], float(re.findall(_NUMBER, metric.name)[0])))
    chosen = [metric for metric in catalogue().values() if words & {"all", metric.family, metric.name}]
    if options.lesion_distances and not any(metric.family == "lesion" for metric in chosen):
        raise UsageError("--lesion-distances", "it requires a lesion metric", "Add lesion to --metrics")
    return tuple(sorted([*chosen, *variants], key=_column_order))


@lru_cache(maxsize=16)
def chosen_families(options: MetricOptions) -> frozenset[str]:
    return frozenset(metric.family for metric in chosen_metrics(options))


def metric_sentences(
    settings: Settings, names: Collection[str], *, has_misses: bool = True, has_crops: bool = True
) -> Iterator[str]:
    """The methods paragraph's sentences on these metrics. Names of other things are ignored.

    `has_misses` says whether a lesioned image had no prediction, and `has_crops` whether such a file stores a crop.
    """
    used = [metric for name, metric in catalogue().items() if name in names]
    used += filter(None, map(metric_named, sorted(set(names) - catalogue().keys())))
    for family in sorted({metric.family for metric in used}, key=lambda family: _place(family, _TEXT_ORDER)):
        methods = [metric.method for metric in used if metric.family == family and metric.method]
        texts = list(dict.fromkeys(method if isinstance(method, str) else method(settings) for method in methods))
        yield from _DESCRIBERS[family](settings, texts) if family in _DESCRIBERS else texts
    rules = []
    if any(metric.when_missed is Missed.ZERO and metric.family in ("overlap", "surface") for metric in used):
        rules.append("overlap scores were 0")
    if any(metric.when_missed is Missed.EMPTY for metric in used):
        rules.append("precision was left out as undefined")
    if any(metric.when_missed is Missed.DIAGONAL for metric in used):
        rules.append(f"distances were set to {_miss_distance_words(settings, has_crops)}")
    if rules and has_misses:
        image = "slice" if settings.slices else "image"
        where = "for a contoured organ" if settings.organs else f"in a lesioned {image}"
        yield f"Where nothing was predicted {where}, {in_words(rules)}."


def _miss_distance_words(settings: Settings, has_crops: bool) -> str:
    if settings.metrics.miss_distance is not None:
        return f"{settings.metrics.miss_distance:g} mm"
    if settings.slices:
        return "the slice's diagonal"
    crops = f" ({CROP_MISS_DISTANCE_MM:g} mm where a file stores only a crop)" if has_crops else ""
    return f"the image's diagonal{crops}"


def in_words(items: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def _column_order(metric: Metric) -> tuple[int, str]:
    return _place(metric.family, _COLUMN_ORDER)


def _place(family: str, order: tuple[str, ...]) -> tuple[int, str]:
    return (*order, family).index(family), family
