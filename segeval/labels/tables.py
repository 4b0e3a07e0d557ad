"""Labels as users write them: the texts of options, Python mappings and a config file's tables."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from segeval.errors import UsageError, format_list, suggestion

_KEYS = ("values", "pred_values", "aliases", "tolerance", "extent", "require", "limit")


@dataclass(frozen=True)
class Entry:
    """One use of --label, --alias, --ignore-label or --label-tolerance: NAME=VALUES or NAME=REF_VALUES:PRED_VALUES.

    It keeps every word as it was written, so `str` gives the user's own text.
    """

    name: str | None  # None if only values were given
    sides: tuple[tuple[str, ...], ...]

    def __str__(self) -> str:
        values = ":".join(",".join(side) for side in self.sides)
        return values if self.name is None else f"{self.name}={values}"

    @property
    def title(self) -> str:
        """Values without a name are their own name."""
        return (str(self) if self.name is None else self.name).strip()


# What an option takes: a text, a mapping from names to values, or a list of texts and entries.
Written = str | Mapping[Any, Any] | Iterable[str | Entry]


def parse_entries(written: Written, flag: str) -> tuple[Entry, ...]:
    if isinstance(written, Mapping):
        if any("=" in str(name) for name in written):
            raise UsageError(flag, "a name cannot contain an equals sign", "Rename it")
        return tuple(Entry(str(name), _sides(values, flag, f"{flag} {name}")) for name, values in written.items())
    items = written if isinstance(written, Iterable) and not isinstance(written, str) else [written]
    return tuple(_entry(item, flag) for item in items)


def _entry(item: object, flag: str) -> Entry:
    if isinstance(item, Entry):
        return item
    if not isinstance(item, str):
        return Entry(None, _sides([item], flag, flag))
    if flag == "--ignore-label" or "=" not in item:
        return Entry(None, _split(item, flag))
    name, _, values = item.rpartition("=") if flag in ("--label-tolerance", "--extent") else item.partition("=")
    return Entry(name, _split(values, flag))


def _split(text: str, flag: str) -> tuple[tuple[str, ...], ...]:
    """Only a label has two sides."""
    return tuple(tuple(side.split(",")) for side in (text.split(":") if flag == "--label" else [text]))


def _sides(values: Any, flag: str, place: str) -> tuple[tuple[str, ...], ...]:
    """A list has one value or name in each item. A single text is read as on the command line."""
    items = list(values) if isinstance(values, Iterable) and not isinstance(values, str | Mapping) else [values]
    if not items or not all(map(_is_value, items)):
        raise UsageError(place, f"{values!r} is not valid", 'Give numbers or names, such as [1, 3] or ["GTV"]')
    if isinstance(values, str):
        return _split(values, flag)
    return (tuple(plain(item) if isinstance(item, str) else str(item).removesuffix(".0") for item in items),)


@dataclass(frozen=True)
class LabelTable:
    name: str
    sides: tuple[tuple[str, ...], ...]  # empty if the table only describes a label
    aliases: tuple[str, ...]
    tolerance_mm: float | None
    require: tuple[str, ...]
    extent: str | None = None
    limit: tuple[str, ...] = ()

    @property
    def label(self) -> Entry:
        return Entry(self.name, self.sides or ((plain(self.name),),))


def keyed(table: dict[str, Any], place: str) -> dict[str, Any]:
    """With keys as Python spells options, whatever their letter case, dashes or spaces."""
    spelled: dict[str, Any] = {}
    for key, value in table.items():
        if (name := re.sub(r"[-\s]", "_", key.strip("- ").lower())) in spelled:
            raise UsageError(place, f"{name} is given twice", "Keep one of them")
        spelled[name] = value
    return spelled


def label_tables(stored: dict[str, Any], path: Path) -> list[LabelTable]:
    """`core = [1, 3]` is short for a table that has only values."""
    return [
        _table(name.strip(), table if isinstance(table, dict) else {"values": table}, f"{path}, label {name}")
        for name, table in stored.items()
    ]


def apply_label_tables(
    tables: list[LabelTable], stored: dict[str, Any], given: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A config file's options with what its tables add, and the given options, ready to be laid over them.

    A given `--label NAME` takes the values of its table. A given alias or tolerance replaces only that of its name.
    """
    stored, given = dict(stored), dict(given)
    scored, labels = tables, []
    if given.get("binary"):
        scored = [table for table in tables if table.name == "1" and not table.sides]
    elif given.get("label"):
        defined = {table.name.casefold(): table.label for table in tables}
        entries = parse_entries(given["label"], "--label")
        given["label"] = tuple(defined.get(str(entry).strip().casefold(), entry) for entry in entries)
        names = {entry.title.casefold() for entry in entries}
        scored = [table for table in tables if table.name.casefold() in names]
    elif given.get("labels"):
        scored = [table for table in tables if not table.sides]
    elif any(table.sides for table in tables):
        labels = [table.label for table in tables]
    aliases = [Entry(table.name, (table.aliases,)) for table in tables if table.aliases]
    tolerances = [
        Entry(table.name, ((f"{table.tolerance_mm:.9f}",),)) for table in scored if table.tolerance_mm is not None
    ]
    extents = [Entry(table.name, ((table.extent,),)) for table in scored if table.extent is not None]
    for name, added in (("label", labels), ("alias", aliases), ("label_tolerance", tolerances), ("extent", extents)):
        flag = "--" + name.replace("_", "-")
        if entries := (*parse_entries(stored.get(name, ()), flag), *added):
            stored[name] = entries
            if name != "label" and given.get(name):
                entries += parse_entries(given[name], flag)
                given[name] = tuple({entry.title.casefold(): entry for entry in entries}.values())
    for name in ("require", "limit"):
        if limits := [f"{table.name}:{limit}" for table in scored for limit in getattr(table, name)]:
            stored[name] = (*stored.get(name, ()), *limits)
    return stored, given


def _table(name: str, stored: dict[str, Any], place: str) -> LabelTable:
    table = keyed(stored, place)
    if not name or "=" in name:
        raise UsageError(place, "a label's name cannot be empty or contain an equals sign", "Rename it")
    for key in table:
        if key not in _KEYS:
            remedy = f"Use {format_list(_KEYS)}. Options for the whole run go above the first table"
            raise UsageError(place, f"{key} is not a setting of a label{suggestion(key, _KEYS)}", remedy)
    sides = _sides(table["values"], "--label", f"{place}, values") if "values" in table else ()
    if "pred_values" in table:
        sides = (sides or ((plain(name),),)) + _sides(table["pred_values"], "--label", f"{place}, pred_values")
    aliases = _sides(table["aliases"], "--alias", f"{place}, aliases")[0] if "aliases" in table else ()
    tolerance = table.get("tolerance")
    with suppress(ValueError):
        tolerance = float(tolerance) if isinstance(tolerance, str) else tolerance
    if tolerance is not None and not (type(tolerance) in (int, float) and 0 <= tolerance < 1e9):
        raise UsageError(place, f"the tolerance {tolerance!r} is not valid", "Give a number of mm, such as 2.5")
    extent = str(table["extent"]) if "extent" in table else None
    require, limit = (_limits(table.get(key, []), key, place) for key in ("require", "limit"))
    return LabelTable(name, sides, aliases, tolerance, require, extent, limit)


def _limits(written: Any, key: str, place: str) -> tuple[str, ...]:
    limits = tuple(written) if isinstance(written, list) else (written,)
    if not all(isinstance(limit, str) for limit in limits):
        raise UsageError(place, f"{written!r} is not a valid limit", f'Write {key} = ["dice>=0.7", "hd95_mm<=5"]')
    return limits


def _is_value(item: object) -> bool:
    return not isinstance(item, bool) and isinstance(item, str | Real) and bool(str(item).strip())


def plain(name: str) -> str:
    """Without the marks that separate values. Names match without regard to punctuation."""
    return re.sub(r"[,:=]", " ", name)


_EXTENT_RULES = ("reference", "common")


def parse_extents(written: Written) -> tuple[tuple[str, str], ...]:
    """Each label with its rule."""
    extents = []
    for entry in parse_entries(written, "--extent"):
        rule = ",".join(entry.sides[0]).strip().lower()
        if not entry.name or rule not in _EXTENT_RULES:
            raise UsageError("--extent", f"{str(entry)!r} is not valid", "Write LABEL=reference or LABEL=common")
        extents.append((entry.title, rule))
    return tuple(extents)
