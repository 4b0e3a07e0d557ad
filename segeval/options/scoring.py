"""The options that decide a case's numbers."""

from dataclasses import dataclass
from typing import Any, Literal

from segeval.options.declare import declarations, option
from segeval.options.masks import GeometryOptions, LabelOptions
from segeval.options.metrics import MetricOptions
from segeval.options.statistics import UnitOptions


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(LabelOptions, GeometryOptions, MetricOptions):
    """All that bears on two masks."""


@dataclass(frozen=True, kw_only=True)
class Settings(ComparisonOptions, UnitOptions):
    """Finding files.

    With the files' contents, these decide a case's stored record.
    """

    missing: Literal["refuse", "empty", "worst", "skip"] = option(
        "refuse",
        "For a reference without a prediction: stop, score it as empty or as the worst result, or skip it.",
    )

    def stored(self) -> dict[str, Any]:
        """As run.json holds them. `Settings(**stored)` restores them."""
        values = {it.name: getattr(self, it.name) for it in declarations(Settings) if it.about.is_setting}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
