"""Labels that a file defines: nnU-Net's dataset.json."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from segeval.errors import UsageError
from segeval.labels.names import is_number, name_key, name_keys
from segeval.labels.tables import Entry, plain
from segeval.user_files import read_text

DefinedLabels = dict[str, int | list[int]]  # each label's value, or each region's values
_AS_NNUNET = 'Write them as nnU-Net does: "labels": {"background": 0, "liver": 1, "liver and tumour": [1, 2]}'


def apply_defined_labels(
    defined: DefinedLabels, labels: Sequence[Entry], ignored: Sequence[Entry], *, scores_all: bool
) -> tuple[tuple[Entry, ...], tuple[Entry, ...]]:
    """The labels to score and the values to ignore. The given ones may use the file's names as values."""
    words_of = _with_segment_names(defined)

    def expand(word: str) -> tuple[str, ...]:
        key_of = name_keys([words_of, [word]])
        names = (name for name in words_of if key_of[name] == key_of[word] and not is_number(name))
        return next((words_of[name] for name in names), (word,))

    def expand_sides(entry: Entry) -> tuple[tuple[str, ...], ...]:
        return tuple(tuple(value for word in side for value in expand(word)) for side in entry.sides)

    to_score = [Entry(str(entry) if entry.name is None else entry.name, expand_sides(entry)) for entry in labels]
    to_ignore = [Entry(None, expand_sides(entry)) for entry in ignored]
    for name, words in words_of.items():
        if name_key(name) == "ignore":
            to_ignore.append(Entry(None, (words,)))
        elif scores_all and not labels:
            to_score.append(Entry(name, (words,)))
    return tuple(to_score), tuple(dict.fromkeys(to_ignore))


def _with_segment_names(defined: DefinedLabels) -> dict[str, tuple[str, ...]]:
    """Each label's values and, for masks that have names in their place, its own name and those of its parts."""
    labels = {name: values if isinstance(values, list) else [values] for name, values in defined.items()}
    names = {name: set(values) for name, values in labels.items() if any(map(str.isalpha, name))}
    return {
        label: (*map(str, values), *(plain(name) for name in names if names[name] <= set(values)))
        for label, values in labels.items()
    }


def read_labels(path: Path) -> DefinedLabels:
    """In the file's order, and without the background."""
    entries = _entries(path)
    is_reversed = all(is_number(key) and isinstance(value, str) for key, value in entries)
    if is_reversed and not all(is_number(value.strip()) for _, value in entries):
        entries = [(name.strip(), value) for value, name in entries]  # nnU-Net v1 maps values to names
    labels: DefinedLabels = {}
    for name, stored in entries:
        values = [_whole_number(value) for value in (stored if type(stored) is list else [stored])]
        if not name or not values or None in values:
            raise UsageError(path, f"the label {name!r} needs a name and whole numbers, not {stored!r}", _AS_NNUNET)
        if values == [0]:
            continue
        if 0 in values or name_key(name) == "background":
            remedy = "If the masks have another background, name each structure with --label NAME=VALUES instead"
            raise UsageError(path, f"the label {name!r} is {stored!r}, but only 0 is the background", remedy)
        if "=" in name or name in labels:
            fault = "is named twice" if name in labels else "contains an equals sign"
            raise UsageError(path, f"the label {name!r} {fault}", "Rename it")
        numbers = [value for value in values if value is not None]
        labels[name] = numbers if type(stored) is list else numbers[0]
    if all(name_key(name) == "ignore" for name in labels):
        raise UsageError(path, "it defines no label to score", _AS_NNUNET)
    return labels


def _entries(path: Path) -> list[tuple[str, Any]]:
    """Objects are read as tuples of pairs, since a dict would silently drop a repeated name."""
    try:
        document = json.loads(read_text(path), object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        raise UsageError(path, f"it is not valid JSON ({error})", "Fix it, or give nnU-Net's dataset.json") from None
    found = [value for key, value in document if name_key(key) == "labels"] if isinstance(document, tuple) else []
    if len(found) != 1 or not isinstance(found[0], tuple):
        raise UsageError(path, 'it must contain exactly one object named "labels"', _AS_NNUNET)
    return [(name.strip(), value) for name, value in found[0]]


def _whole_number(value: Any) -> int | None:
    text = str(value).strip().removesuffix(".0")
    return int(text) if is_number(text) else None
