"""All metrics, and choosing among them."""

import pkgutil
import re
from dataclasses import replace
from functools import cache, lru_cache
from importlib import import_module

import numpy as np

from segeval.errors import UsageError, suggestion
from segeval.metrics import families
from segeval.metrics.declare import DECLARED, Metric
from segeval.options.metrics import MetricOptions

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
