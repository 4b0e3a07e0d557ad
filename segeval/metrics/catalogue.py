"""All metrics, and choosing among them."""

import pkgutil
from functools import cache, lru_cache
from importlib import import_module

from segeval.errors import UsageError, suggestion
from segeval.metrics import families
from segeval.metrics.declare import DECLARED, Metric
from segeval.options.metrics import MetricOptions

_FIRST_FAMILIES = ("overlap", "volume", "surface", "lesion")


@cache
def catalogue() -> dict[str, Metric]:
    """By name, in the order of the columns."""
    modules = sorted(module.name for module in pkgutil.iter_modules(families.__path__))
    for name in modules:
        import_module(f"{families.__name__}.{name}")
    order = [*_FIRST_FAMILIES, *sorted(metric.family for metric in DECLARED)]
    return {metric.name: metric for metric in sorted(DECLARED, key=lambda it: order.index(it.family))}


@lru_cache(maxsize=16)
def chosen_metrics(options: MetricOptions) -> tuple[Metric, ...]:
    """Those that the options ask for, in the order of the columns."""
    metrics = catalogue().values()
    words = {word.strip().lower() for text in options.metrics for word in text.split(",")}
    known = {"all", *catalogue(), *(metric.family for metric in metrics)}
    for word in sorted(words - known) or ([] if words else [""]):
        cause = f"{word!r} is no metric or family{suggestion(word, known)}"
        raise UsageError("--metrics", cause, "Run `segeval metrics` for the list")
    return tuple(metric for metric in metrics if words & {"all", metric.family, metric.name})
