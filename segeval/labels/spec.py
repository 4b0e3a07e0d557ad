"""Which structures of two masks make up each label."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from segeval.errors import UsageError
from segeval.labels.names import is_number, label_order, name_key, name_keys, spelling


@dataclass(frozen=True)
class Label:
    """A name, and the structures that it unites on each side."""

    name: str
    ref: tuple[str, ...]
    pred: tuple[str, ...]
    has_sides: bool = False  # written as REF_VALUES:PRED_VALUES, so the user has thought about each side's values


@dataclass(frozen=True)
class LabelPlan:
    """The user's choice of labels."""

    named: tuple[Label, ...] = ()
    binary: bool = False
    ignored: tuple[str, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()  # (another name's key, the name that it stands for)
    defined_values: frozenset[str] = frozenset()  # with --labels, all that a mask may hold

    @classmethod
    def parse(
        cls, labels: Sequence[str], aliases: Sequence[str], ignored: Sequence[str], *, binary: bool
    ) -> "LabelPlan":
        named = tuple(map(_parse_label, labels))
        names = [spelling(label.name) for label in named]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise UsageError("--label", f"{repeated} is named twice", "List its values once, as in core=1,3")
        if binary and named:
            raise UsageError("--label", "it cannot be combined with --binary", "Drop one of them")
        others: dict[str, str] = {}
        for text in aliases:
            name, _, rest = (part.strip() for part in text.partition("="))
            for other in (name, *_parse_values(rest, "--alias", text)):
                if others.setdefault(name_key(other), name) != name or not name:
                    raise UsageError(f"--alias {text}", f"{other!r} has no name or two", "Give it one name")
        left_out = tuple(value for text in ignored for value in _parse_values(text, "--ignore-label", text))
        if "0" in left_out:
            raise UsageError("--ignore-label", "0 cannot be ignored", "Pass --roi to score only a part of the image")
        return cls(named, binary, left_out, tuple(others.items()))

    @property
    def is_explicit(self) -> bool:
        return self.binary or bool(self.named)

    @property
    def values(self) -> set[str]:
        """The values and names that the named labels take, on either side."""
        return {value for label in self.named for value in (*label.ref, *label.pred)}

    @property
    def names_zero(self) -> bool:
        return "0" in self.values

    def namesakes(self, structures: Collection[str]) -> tuple[str, ...]:
        """Structures of one mask that a label would join, though the user did not ask for their union."""
        names = [name for name in structures if not is_number(name)]
        if self.binary or len(names) < 2:
            return ()
        shown = {name: self._alias(name) for name in names}
        key_of = name_keys([shown.values()])
        groups: dict[str, list[str]] = {}
        for name in names:
            groups.setdefault(key_of[shown[name]], []).append(name)
        for group in (group for group in groups.values() if len(group) > 1):
            sides = [side for label in self.named for side in (label.ref, label.pred) if self._find(side, group)]
            if not self.named or any(not set(group) <= set(side) for side in sides):
                return tuple(group)
        return ()

    def ignored_structures(self, ref: Collection[str]) -> tuple[str, ...]:
        return self._find(self.ignored, ref)

    def labels(self, ref: Collection[str], pred: Collection[str]) -> list[Label]:
        """The labels of a case whose masks hold these structures."""
        if self.binary:
            return [Label("1", tuple(ref), tuple(pred))]
        if self.named:
            return [Label(it.name, self._find(it.ref, ref), self._find(it.pred, pred)) for it in self.named]
        sides = [{name: self._alias(name) for name in side} for side in (ref, pred)]
        key_of = name_keys(side.values() for side in sides)
        members: dict[str, tuple[str, list[str], list[str]]] = {}
        for is_pred, side in enumerate(sides):
            for name, shown in side.items():
                entry = members.setdefault(key_of[shown], (shown, [], []))
                (entry[2] if is_pred else entry[1]).append(name)
        labels = [Label(name, tuple(in_ref), tuple(in_pred)) for name, in_ref, in_pred in members.values()]
        return sorted(labels, key=lambda label: label_order(label.name))

    def _alias(self, name: str) -> str:
        return next((shown for key, shown in self.aliases if key == name_key(name)), name)

    def _find(self, values: Iterable[str], structures: Collection[str]) -> tuple[str, ...]:
        if not values:
            return ()
        shown = {name: self._alias(name) for name in structures}
        values = [self._alias(value) for value in values]
        key_of = name_keys([shown.values(), *([value] for value in values)])
        wanted = {key_of[value] for value in values}
        return tuple(name for name in structures if key_of[shown[name]] in wanted)


def _parse_label(text: str) -> Label:
    """ "2", "core=1,3" or "tumour=2,3:1"."""
    name, equals, values = (part.strip() for part in text.partition("="))
    sides = (values if equals else name).split(":")
    if not name or len(sides) > 2:
        raise UsageError(f"--label {text}", "this is not a label", "Write NAME=1,3 or NAME=REF_VALUES:PRED_VALUES")
    ref, pred = (_parse_values(side, "--label", text) for side in (sides[0], sides[-1]))
    if name_key(name) == "0" or (name_key(name) == "background" and "0" in ref):
        remedy = "Leave it out. If 0 is a structure, give it that structure's name, as in --label cup=0"
        raise UsageError(f"--label {text}", "the background is not scored", remedy)
    return Label(name, ref, pred, has_sides=len(sides) == 2)


def _parse_values(values: str, flag: str, text: str) -> tuple[str, ...]:
    parsed = tuple(re.sub(r"^(-?[0-9]+)\.0*$", r"\1", value.strip()) for value in values.split(","))
    if not all(parsed):
        raise UsageError(f"{flag} {text}", "a value is missing", "List values or segment names between commas")
    return tuple(str(int(value)) if is_number(value) else value for value in parsed)
