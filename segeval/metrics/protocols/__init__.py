"""Challenges' and other tools' own rules, composed from the metrics' parts.

Each module here lists its records in PROTOCOLS. Write a name as in `name="isles2022"`: --help reads the names from
the source, since an import would load NumPy.
"""

import pkgutil
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, get_args

from segeval.core.morphology import Connectivity
from segeval.errors import format_list
from segeval.labels.names import label_order
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase, AlignedLabel
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import Better
from segeval.options.settings import MetricOptions, Settings
from segeval.table import Table

# By metric; None where the protocol leaves a value undefined. A list is only for the totals.
Values = dict[str, Any]

ABSENT = ""  # the label that stands for any that neither mask of a case has
_RULES = {number: Settings(metrics=MetricOptions(connectivity=number)) for number in get_args(Connectivity)}


class Misfit(Exception):
    """A case that the protocol cannot score. It is reported once for the cohort, and the standard tables stand."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)


class ProtocolResults(NamedTuple):
    """What a protocol's own files are made from."""

    cases: Table  # protocol.csv
    summary: Table  # protocol_summary.csv
    settings: Settings
    labels: list[str]
    paths: dict[str, dict[str, str]]  # by case, then role


def foreground(case: AlignedCase) -> list[Label]:
    return [Label("1", tuple(case.ref_names), tuple(case.pred.structures))]


@dataclass(frozen=True, kw_only=True)
class Protocol:
    name: str  # for --protocol
    definition: str
    score: Callable[[AlignedCase, Label], Values]
    citation: str = ""
    ranked: Mapping[str, Better] = field(default_factory=dict)  # the metrics by which it ranks methods, for `compare`
    rank_weights: Mapping[str, int] = field(default_factory=dict)  # of those that count more than once in the mean rank
    # Unless the user names labels. A protocol that includes ABSENT must give ref_voxels and pred_voxels.
    own_labels: Callable[[AlignedCase], list[Label]] = foreground
    ref_only_labels: tuple[str, ...] = ()  # values that its references hold and its predictions do not
    implies_binary: bool = False  # unless the user names labels
    detection_maps: bool = False  # a prediction's non-zero values are its lesions' confidences
    # For a lesion-free image without a prediction, under --missing worst. Other values are left undefined.
    worst: Mapping[str, float] = field(default_factory=dict)
    totals: Callable[[list[Values]], Values] | None = None  # of one label's cases, in place of their means
    further_rows: Callable[[Table], Iterable[dict[str, Any]]] = lambda summary: ()  # for protocol_summary.csv
    files: Mapping[str, Callable[[ProtocolResults], Any]] = field(default_factory=dict)  # JSON, by file name

    @property
    def pooling(self) -> str:
        """How protocol_summary.csv is to be read."""
        return "Totals over all cases." if self.totals else "Means over all cases that define them, lesion-free or not."

    def score_case(self, case: AlignedCase) -> tuple[dict[str, Values], list[str]]:
        """Each label's values, and the labels that the reference lacks. May raise Misfit."""
        labels = case.labels if case.plan.named else self.own_labels(case)
        # Regions that unite the same structures are scored once.
        distinct = {(label.ref, label.pred): label for label in labels}
        scores = {key: self.score(case, label) for key, label in distinct.items()}
        if not case.ref.grid.physical:
            for values in scores.values():
                values.update({metric: None for metric in values if metric.endswith(("_mm", "_ml"))})
        lesion_free = [
            label.name for label in labels if not any(case.area.of(case.ref.structures[name]) for name in label.ref)
        ]
        return {label.name: scores[label.ref, label.pred] for label in labels}, lesion_free


@cache
def protocols() -> dict[str, Protocol]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    return {protocol.name: protocol for module in modules for protocol in module.PROTOCOLS}


def protocol_named(name: str) -> Protocol:
    return protocols()[name]


def with_implied_settings(settings: Settings) -> Settings:
    """The settings with those that their protocol implies. They hold for the standard tables too."""
    name, labels = settings.metrics.protocol, settings.labels
    if name is None or labels.named or labels.instances or not protocol_named(name).implies_binary:
        return settings
    return settings.with_flat(binary=True)


def ref_only_labels(settings: Settings) -> tuple[str, ...]:
    name = settings.metrics.protocol
    return () if name is None else protocol_named(name).ref_only_labels


def reads_detection_maps(settings: Settings) -> bool:
    """Whether a prediction's non-zero values are its lesions' confidences, and not classes or objects."""
    name, labels = settings.metrics.protocol, settings.labels
    if name is None or settings.reading.threshold is not None or labels.instances:
        return False
    return protocol_named(name).detection_maps and all(label.pred == ("1",) for label in labels.named)


def own_pair(masks: AlignedLabel, connectivity: Connectivity = 26) -> MaskPair:
    """The masks under the protocol's rules, whatever options the standard tables follow."""
    return MaskPair(replace(masks, ref_objects=None, pred_objects=None), _RULES[connectivity])


def check_values(held: Collection[str], known: Collection[str], remedy: str) -> None:
    if others := sorted(set(held).difference(known), key=label_order):
        raise Misfit(
            f"it accepts only the values {format_list(known)}, but the masks hold {format_list(others)}", remedy
        )


def detection_counts(counts: tuple[int, int, int]) -> Values:
    return dict(zip(("lesion_tp", "lesion_fp", "lesion_fn"), counts, strict=True))
