"""The options that decide a case's numbers."""

from dataclasses import dataclass
from typing import Any, Literal

from segeval.errors import UsageError
from segeval.options.declare import declarations, option
from segeval.options.masks import GeometryOptions, LabelOptions
from segeval.options.metrics import MetricOptions
from segeval.options.statistics import UnitOptions


@dataclass(frozen=True, kw_only=True)
class ComparisonOptions(LabelOptions, GeometryOptions, MetricOptions):
    """All that bears on two masks."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.protocol == "picai" and not (self.label or self.labels or self.instances):
            object.__setattr__(self, "binary", True)  # its references hold grades, and its predictions confidences


@dataclass(frozen=True, kw_only=True)
class Settings(ComparisonOptions, UnitOptions):
    """Finding files.

    With the files' contents, these decide a case's stored record.
    """

    missing: Literal["refuse", "empty", "worst", "skip"] = option(
        "refuse",
        "For a prediction, or a named structure in one, that is absent: stop, score it as empty or as the worst "
        "result, or skip it.",
    )
    missing_ref: Literal["refuse", "empty", "skip"] = option(
        "refuse",
        "For a named structure that a reference lacks: stop, take it as empty, or skip it. "
        "With empty, predictions without a reference file are scored too.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.slices and (self.protocol or self.confusion):
            flag = "--protocol" if self.protocol else "--confusion"
            raise UsageError(flag, "it scores whole images, so it cannot be combined with --slices", "Drop one of them")

    def stored(self) -> dict[str, Any]:
        """As run.json holds them. `Settings(**stored)` restores them."""
        values = {it.name: getattr(self, it.name) for it in declarations(Settings) if it.about.is_setting}
        if self.defined_labels:
            values["defined_labels"] = self.defined_labels
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}
