"""The user's choice of labels, and which structures of a mask make up each."""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from segeval.errors import UsageError
from segeval.labels.dataset_json import DefinedLabels, apply_defined_labels, read_labels
from segeval.labels.names import (
    are_opposite_sides,
    find_name,
    has_wildcard,
    is_number,
    label_order,
    matches_wildcard,
    name_key,
    name_keys,
    spelling,
)
from segeval.labels.tables import Entry, Written, parse_entries


@dataclass(frozen=True)
class Label:
    """A name, and the structures that it unites on each side."""

    name: str
    ref: tuple[str, ...]
    pred: tuple[str, ...]
    has_sides: bool = False  # written as REF_VALUES:PRED_VALUES, so the user has thought about each side's values


@dataclass(frozen=True)
class LabelSpec:
    """The user's choice of labels. Without any, each value or name is a label."""

    named: tuple[Label, ...] = ()
    binary: bool = False  # all structures are label 1: with --binary, or with --instances alone
    instances: bool = False
    ignored: tuple[str, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()  # (another name or a pattern, the name that it stands for)
    tolerances: tuple[tuple[str, float], ...] = ()  # (label, mm)
    extents: tuple[tuple[str, str], ...] = ()  # (label, the rule of --extent)
    defined_values: frozenset[str] = frozenset()  # with --labels, all that a mask may hold
    defined: DefinedLabels = field(default_factory=dict, hash=False)  # what the file of --labels defines
    _entries: dict[str, tuple[Entry, ...]] = field(default_factory=dict, compare=False, repr=False)
    is_binary_given: bool = field(default=False, compare=False, repr=False)

    @classmethod
    def from_options(
        cls,
        *,
        binary: bool = False,
        label: Written = (),
        labels: str | os.PathLike[str] | None = None,
        alias: Written = (),
        ignore_label: Written = (),
        instances: bool = False,
        label_tolerance: Written = (),
        defined_labels: str = "",
    ) -> "LabelSpec":
        """Takes the options of these names, or what `stored` returned."""
        chosen, left_out = parse_entries(label, "--label"), parse_entries(ignore_label, "--ignore-label")
        aliases, tolerances = parse_entries(alias, "--alias"), parse_entries(label_tolerance, "--label-tolerance")
        defined: DefinedLabels = json.loads(defined_labels or "{}")
        if labels is not None:
            defined = read_labels(Path(labels))
            chosen, left_out = apply_defined_labels(defined, chosen, left_out, scores_all=not (binary or instances))
        named = _parse_labels(chosen)
        if binary and named:
            raise UsageError("--label", "it cannot be combined with --binary", "Remove one of them")
        ignored = tuple(value for entry in left_out for value in _parse_values(entry, "--ignore-label"))
        if "0" in ignored:
            raise UsageError("--ignore-label", "0 cannot be ignored", "Pass --roi to score only a part of the image")
        regions = [values if isinstance(values, list) else [values] for values in defined.values()]
        return cls(
            named=named,
            binary=binary or (instances and not named),
            instances=instances,
            ignored=ignored,
            aliases=_parse_aliases(aliases),
            tolerances=tuple(map(_parse_tolerance, tolerances)),
            defined_values=frozenset(() if instances else (str(value) for values in regions for value in values)),
            defined=defined,
            _entries={"label": chosen, "alias": aliases, "ignore_label": left_out, "label_tolerance": tolerances},
            is_binary_given=binary,
        )

    def stored(self) -> dict[str, Any]:
        """The options as a result folder holds them, in the user's own words. They need no file of --labels."""
        stored: dict[str, Any] = {"binary": self.is_binary_given, "instances": self.instances}
        for name in ("label", "alias", "ignore_label", "label_tolerance"):
            stored[name] = list(map(str, self._entries.get(name, ())))
        if self.defined:
            stored["defined_labels"] = json.dumps(self.defined)
        return stored

    @property
    def tolerances_mm(self) -> dict[str, float]:
        return dict(self.tolerances)

    def tolerance_mm(self, label: str, default_mm: float) -> float:
        if not self.tolerances:
            return default_mm
        return self.tolerances_mm.get(find_name(label, reversed(self.tolerances_mm)) or "", default_mm)

    def extent(self, label: str) -> str | None:
        rules = dict(self.extents)
        return rules.get(find_name(label, reversed(rules)) or "") if rules else None

    @property
    def is_explicit(self) -> bool:
        return self.binary or bool(self.named)

    @property
    def values(self) -> set[str]:
        """The values and names that the named labels take, on either side."""
        return {value for label in self.named for value in (*label.ref, *label.pred)}

    @cached_property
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
            sides = [(label, side) for label in self.named for side in (label.ref, label.pred)]
            taken = [(self._members(label, side, group), side) for label, side in sides]
            if not self.named or any(len(found) > 1 and not set(found) <= set(side) for found, side in taken):
                return tuple(group)
        return ()

    def lacking_name(self, label: str, structures: Collection[str], *, is_prediction: bool) -> str:
        """The name that an --alias must supply, so that a mask with these structures has the whole label."""
        parts = [part for own in self.named if own.name == label for part in (own.pred if is_prediction else own.ref)]
        return next((part for part in parts if not is_number(part) and not self.find([part], structures)), label)

    def ignored_structures(self, ref: Collection[str]) -> tuple[str, ...]:
        return self.find(self.ignored, ref)

    def labels(self, ref: Collection[str], pred: Collection[str]) -> list[Label]:
        """The labels of a case whose masks hold these structures."""
        return list(_labels(self, tuple(ref), tuple(pred)))

    def _match(self, ref: tuple[str, ...], pred: tuple[str, ...]) -> list[Label]:
        if self.binary:
            return [Label("1", ref, pred)]
        if self.named:
            return [
                Label(label.name, self._members(label, label.ref, ref), self._members(label, label.pred, pred))
                for label in self.named
            ]
        sides = [{name: self._alias(name) for name in side} for side in (ref, pred)]
        key_of = name_keys(side.values() for side in sides)
        members: dict[str, tuple[str, list[str], list[str]]] = {}
        for is_pred, side in enumerate(sides):
            for name, shown in side.items():
                entry = members.setdefault(key_of[shown], (shown, [], []))
                (entry[2] if is_pred else entry[1]).append(name)
        labels = [Label(name, tuple(in_ref), tuple(in_pred)) for name, in_ref, in_pred in members.values()]
        return sorted(labels, key=lambda label: label_order(label.name))

    def _members(self, label: Label, values: Sequence[str], structures: Collection[str]) -> tuple[str, ...]:
        """A label with both sides written can choose between GTV and gtv, by its letter case."""
        found = self.find(values, structures)
        exact = {spelling(name) for name in found if name in values} if label.has_sides else ()
        return tuple(name for name in found if name in values or spelling(name) not in exact)

    def lists(self, name: str) -> bool:
        """Whether an option gives this very spelling as a value or an alias."""
        words = [*self.values]
        for entry in self._entries.get("alias", ()):
            words += [entry.title, *entry.sides[0]]
        return spelling(name) in map(spelling, words)

    def _alias(self, name: str) -> str:
        return next(iter(self.aliases_of(name).values()), name)

    def aliases_of(self, name: str) -> Mapping[str, str]:
        """The aliases that take a structure, each with the name that it stands for."""
        return _matching_aliases(self.aliases, name) if self.aliases else {}

    def unused_aliases(self, used: Collection[str]) -> list[str]:
        return [other for other, shown in self.aliases if other != shown and other not in used]

    def find(self, values: Iterable[str], structures: Collection[str]) -> tuple[str, ...]:
        """Those of one mask's structures that have these values or names."""
        if not values:
            return ()
        shown = {name: self._alias(name) for name in structures}
        values = [self._alias(value) for value in values]
        key_of = name_keys([shown.values(), *([value] for value in values)])
        wanted = {key_of[value] for value in values}
        return tuple(name for name in structures if key_of[shown[name]] in wanted)


_labels = lru_cache(maxsize=256)(LabelSpec._match)  # most cases of a cohort hold the same structures


def _parse_labels(entries: Iterable[Entry]) -> tuple[Label, ...]:
    labels: dict[str, Label] = {}
    for entry in entries:
        name = entry.title
        if not name or len(entry.sides) > 2:
            raise UsageError(
                f"--label {entry}", "this is not a valid label", "Write NAME=1,3 or NAME=REF_VALUES:PRED_VALUES"
            )
        ref, pred = _parse_values(entry, "--label"), _parse_values(entry, "--label", side=-1)
        if name_key(name) == "0" or (name_key(name) == "background" and "0" in ref):
            remedy = "Remove this label. If 0 is a structure, give it that structure's name, as in --label cup=0"
            raise UsageError(f"--label {entry}", "the background is not scored", remedy)
        if spelling(name) in labels:
            raise UsageError("--label", f"{spelling(name)} is named twice", "List its values once, as in core=1,3")
        labels[spelling(name)] = Label(name, ref, pred, has_sides=len(entry.sides) == 2)
    return tuple(labels.values())


def _parse_aliases(entries: Iterable[Entry]) -> tuple[tuple[str, str], ...]:
    names: dict[str, tuple[str, str]] = {}
    for entry in entries:
        if entry.name is None:
            raise UsageError(f"--alias {entry}", "a value is missing", "Write NAME=OTHER_NAME")
        for other in (entry.title, *_parse_values(entry, "--alias")):
            key = spelling(other) if has_wildcard(other) else name_key(other)
            if names.setdefault(key, (other, entry.title))[1] != entry.title or not entry.title:
                raise UsageError(
                    f"--alias {entry}",
                    f"{other!r} must have exactly one name",
                    "Write NAME=OTHER_NAME, and list each other name once",
                )
    return tuple(names.values())


@lru_cache(maxsize=4096)
def _matching_aliases(aliases: tuple[tuple[str, str], ...], name: str) -> Mapping[str, str]:
    """A name that is written out comes before any pattern. No pattern takes a structure of the other side."""
    written = {other: shown for other, shown in aliases if other == shown or not has_wildcard(other)}
    if other := find_name(name, written):
        return {other: written[other]}
    return {
        pattern: shown
        for pattern, shown in aliases
        if pattern not in written and matches_wildcard(name, pattern) and not are_opposite_sides(name, shown)
    }


def _parse_tolerance(entry: Entry) -> tuple[str, float]:
    mm, *more = entry.sides[0]
    if not entry.name or more or not re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", mm.strip()):
        raise UsageError("--label-tolerance", f"{str(entry)!r} is not valid", "Give LABEL=MM, as in liver=2.5")
    return entry.title, float(mm)


def _parse_values(entry: Entry, flag: str, side: int = 0) -> tuple[str, ...]:
    """Numbers in one form, so that 2, 02 and 2.0 are equal."""
    values = [re.sub(r"^(-?[0-9]+)\.0*$", r"\1", word.strip()) for word in entry.sides[side]]
    if not all(values):
        raise UsageError(f"{flag} {entry}", "a value is missing", "List values or segment names, separated by commas")
    return tuple(str(int(value)) if is_number(value) else value for value in values)
