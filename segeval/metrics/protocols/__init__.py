"""Challenges' and other tools' own rules for one case, composed from the metrics' parts."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from segeval.errors import format_list
from segeval.labels.names import label_order
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase, AlignedLabel
from segeval.metrics.pair import MaskPair
from segeval.options.settings import MetricOptions

# By metric; None where the protocol leaves a value undefined. A list is for the aggregate alone.
Values = dict[str, Any]

_DEFAULT_RULES = MetricOptions()


class Misfit(Exception):
    """A case that the protocol cannot score. It is reported once for the cohort, and the standard tables stand."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)


def foreground(case: AlignedCase) -> list[Label]:
    return [Label("1", tuple(case.ref_names), tuple(case.pred.structures))]


@dataclass(frozen=True)
class Protocol:
    definition: str
    score: Callable[[AlignedCase, Label], Values]
    own_labels: Callable[[AlignedCase], list[Label]] = foreground  # unless the user names labels
    # For a lesion-free image without a prediction, under --missing worst. Other values are left undefined.
    worst: Mapping[str, float] = field(default_factory=dict)

    def labels(self, case: AlignedCase) -> list[Label]:
        return case.labels if case.plan.named else self.own_labels(case)


def own_pair(masks: AlignedLabel, rules: MetricOptions = _DEFAULT_RULES) -> MaskPair:
    """The masks under the protocol's rules, whatever options the standard tables follow."""
    return MaskPair(replace(masks, ref_objects=None, pred_objects=None), rules)


def refuse_other_values(held: Collection[str], known: Collection[str], remedy: str) -> None:
    if others := sorted(set(held).difference(known), key=label_order):
        raise Misfit(f"it knows the values {format_list(known)}, but the masks hold {format_list(others)}", remedy)


def detection_counts(counts: tuple[int, int, int]) -> Values:
    return dict(zip(("lesion_tp", "lesion_fp", "lesion_fn"), counts, strict=True))
