"""The names that a result's mask files give to their label values. They are only shown: the tables keep the values."""

from collections.abc import Iterable
from pathlib import Path

from segeval.dataset.atlases import ATLAS
from segeval.dataset.cases import ROI
from segeval.io.nifti import value_names
from segeval.labels.names import is_number
from segeval.labels.spec import Label
from segeval.results.records import Input, RunDescription


def find_label_names(run: RunDescription, labels: Iterable[str]) -> dict[str, str]:
    """A value that two files name differently gets no name. Only if the first case has names are all cases read."""
    spec, cases = run.settings.labels, list(run.inputs.values())
    values = [
        label
        for label in labels
        if is_number(label) and Label(label, (label,), (label,)) in spec.labels([label], [label])
    ]
    if spec.binary or not values or not cases or not any(map(_names, cases[0].items())):
        return {}
    found: dict[str, set[str]] = {value: set() for value in values}
    for names in (_names(mask) for inputs in cases for mask in inputs.items()):
        for value in found.keys() & names.keys():
            found[value].add(names[value])
    return {value: names.pop() for value, names in found.items() if len(names) == 1}


def _names(item: tuple[str, Input]) -> dict[str, str]:
    role, mask = item
    if role in (ROI, ATLAS) or not mask.path.lower().endswith((".nii", ".nii.gz")):
        return {}
    return value_names(Path(mask.path))
