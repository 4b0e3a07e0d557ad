"""Labels that a file defines: nnU-Net's dataset.json."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from segeval.errors import UsageError
from segeval.labels.names import is_number, name_key, name_keys
from segeval.labels.tables import plain
from segeval.options.settings import LabelOptions
from segeval.user_files import read_text

AnyLabelOptions = TypeVar("AnyLabelOptions", bound=LabelOptions)
_AS_NNUNET = 'Write them as nnU-Net does: "labels": {"background": 0, "liver": 1, "liver and tumour": [1, 2]}'


def with_label_file(options: AnyLabelOptions) -> AnyLabelOptions:
    """The options with what --labels defines written out as --label and --ignore-label.

    --label and --binary choose what is scored in its place. --label may then use its names as values.
    """
    if options.labels is None:
        return options
    stored = _read_labels(Path(options.labels))
    defined = _with_segment_names({name: it if isinstance(it, list) else [it] for name, it in stored.items()})

    def values_of(word: str) -> str:
        key_of = name_keys([defined, [word]])
        return next((defined[it] for it in defined if key_of[it] == key_of[word] and not is_number(it)), word)

    def with_values(text: str) -> str:
        return re.sub(r"[^,:]+", lambda word: values_of(word[0]), text)

    labels = [f"{name}={values}" for name, values in defined.items() if name_key(name) != "ignore"]
    if options.label or options.binary or options.instances:
        chosen = (text.partition("=") for text in options.label)
        labels = [f"{name}={with_values(values if equals else name)}" for name, equals, values in chosen]
    ignored = [*map(with_values, options.ignore_label), *(defined[it] for it in defined if name_key(it) == "ignore")]
    return replace(options, label=labels, ignore_label=tuple(dict.fromkeys(ignored)), defined_labels=json.dumps(stored))


def _with_segment_names(labels: dict[str, list[int]]) -> dict[str, str]:
    """Each label's values and, for masks that have names in their place, its own name and those of its parts."""
    names = {name: set(values) for name, values in labels.items() if any(map(str.isalpha, name))}
    return {
        label: ",".join([*map(str, values), *(plain(name) for name in names if names[name] <= set(values))])
        for label, values in labels.items()
    }


def _read_labels(path: Path) -> dict[str, int | list[int]]:
    """Each label or region with its values, in the file's order, and without the background."""
    entries = _entries(path)
    is_reversed = all(is_number(key) and isinstance(value, str) for key, value in entries)
    if is_reversed and not all(is_number(value.strip()) for _, value in entries):
        entries = [(name.strip(), value) for value, name in entries]  # nnU-Net v1 maps values to names
    labels: dict[str, int | list[int]] = {}
    for name, stored in entries:
        values = [_whole_number(value) for value in (stored if type(stored) is list else [stored])]
        if not name or not values or None in values:
            raise UsageError(path, f"the label {name!r} needs a name and whole numbers, not {stored!r}", _AS_NNUNET)
        if values == [0]:
            continue
        if 0 in values or name_key(name) == "background":
            remedy = "If the masks have another background, name each structure with --label NAME=VALUES instead"
            raise UsageError(path, f"the label {name!r} is {stored!r}, but 0, alone, is the background", remedy)
        if "=" in name or name in labels:
            fault = "is named twice" if name in labels else "holds an equals sign"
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
        raise UsageError(path, f"it is not valid JSON ({error})", "Mend it, or give nnU-Net's dataset.json") from None
    found = [value for key, value in document if name_key(key) == "labels"] if isinstance(document, tuple) else []
    if len(found) != 1 or not isinstance(found[0], tuple):
        raise UsageError(path, 'it does not hold exactly one object named "labels"', _AS_NNUNET)
    return [(name.strip(), value) for name, value in found[0]]


def _whole_number(value: Any) -> int | None:
    text = str(value).strip().removesuffix(".0")
    return int(text) if is_number(text) else None
