"""Noticing that a prediction has left and right the wrong way round."""

from collections.abc import Iterator, Mapping
from itertools import permutations

from segeval.labels.names import sided_words
from segeval.labels.spec import Label
from segeval.metrics.aligned import AlignedCase
from segeval.results.records import LabelScores

_LOW_DICE = 0.2  # the two lungs may touch


def swap_notes(case: AlignedCase, scores: Mapping[str, LabelScores]) -> Iterator[str]:
    """The scores stay as they are: a swap is the method's error. Only labels that were all but missed are compared."""
    sided = [label for label in case.labels if label.name in scores and sided_words(label.name)[0]]
    for label, other in permutations(sided, 2):
        (side, words), (other_side, other_words) = sided_words(label.name), sided_words(other.name)
        if side == other_side or words != other_words or not (label.ref and other.pred):
            continue
        values = scores[label.name].values
        if values.get("missed", 1) or 0 < (values.get("dice") or 0) < _LOW_DICE:  # `check` measures neither
            crossed = case.select(Label(label.name, label.ref, other.pred))
            if 4 * (crossed.ref & crossed.pred).voxels > crossed.ref.voxels + crossed.pred.voxels:  # a Dice over 0.5
                yield f"left and right may be swapped: the predicted {other.name} lies on the reference's {label.name}"
