"""One file with the structures of both sides, where --pred-suffix marks the predicted ones."""

from dataclasses import fields, replace
from typing import Any

from segeval.core.mask import Mask
from segeval.errors import InputError, format_list


def without_suffix(name: str, suffix: str | None) -> str:
    """Letter case does not count."""
    text = name.rstrip()
    has_suffix = suffix and len(text) > len(suffix) and text[-len(suffix) :].casefold() == suffix.casefold()
    return text[: -len(suffix or "")].rstrip("_ ") if has_suffix else name


def one_side(mask: Mask, suffix: str, *, is_prediction: bool) -> Mask:
    """The prediction is the structures with the suffix, named without it. The reference is the others."""
    stems = {name: without_suffix(name, suffix) for name in mask.structures}
    names = {name: stem for name, stem in stems.items() if (stem != name) == is_prediction}
    if is_prediction and not names:
        cause = f"no structure's name ends in {suffix!r}; it has {format_list(mask.structures)}"
        raise InputError(mask.source_name, cause, "Correct --pred-suffix, or export the predicted structures too")
    if twins := [name for name, stem in names.items() if list(names.values()).count(stem) > 1]:
        cause = f"{format_list(map(repr, twins))} have the same name without the suffix"
        raise InputError(mask.source_name, cause, "Rename or delete all but one")
    # Each of a mask's mappings is by structure.
    mappings: dict[str, Any] = {
        field.name: {names[name]: value for name, value in held.items() if name in names}
        for field in fields(mask)
        if isinstance(held := getattr(mask, field.name), dict)
    }
    return replace(mask, **mappings)
