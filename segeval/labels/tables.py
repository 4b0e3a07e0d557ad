"""A config file's table for each label, written out as the options that it stands for."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

from segeval.errors import UsageError, format_list, suggestion

_KEYS = ("values", "pred_values", "aliases", "tolerance", "require")


@dataclass(frozen=True)
class LabelTable:
    name: str
    values: str | None  # as --label takes them
    aliases: str | None
    tolerance_mm: float | None
    require: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"{self.name}={self.values or plain(self.name)}"


def keyed(table: dict[str, Any], place: str) -> dict[str, Any]:
    """With keys as Python spells options, whatever their letter case, dashes or spaces."""
    spelled: dict[str, Any] = {}
    for key, value in table.items():
        if (name := re.sub(r"[-\s]", "_", key.strip("- ").lower())) in spelled:
            raise UsageError(place, f"{name} is given twice", "Keep one of them")
        spelled[name] = value
    return spelled


def named_entries(stored: Mapping[Any, Any], flag: str) -> list[str]:
    """A mapping as NAME=VALUES entries."""
    if any("=" in str(name) for name in stored):
        raise UsageError(flag, "a name cannot hold an equals sign", "Rename it")
    return [f"{name}={_joined(value, f'{flag} {name}')}" for name, value in stored.items()]


def label_tables(stored: dict[str, Any], path: Path) -> list[LabelTable]:
    """`core = [1, 3]` is short for a table that has only values."""
    return [
        _table(name.strip(), table if isinstance(table, dict) else {"values": table}, f"{path}, label {name}")
        for name, table in stored.items()
    ]


def with_label_tables(
    tables: list[LabelTable], stored: dict[str, Any], given: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The file's options with what the tables add, and the given ones with `--label NAME` as its table defines it."""
    chooses = any(table.values for table in tables)  # tables without values only describe labels
    scored = tables
    if given.get("binary"):
        scored = [table for table in tables if table.name == "1" and not table.values]
    elif given.get("label"):
        defined = {table.name.casefold(): table.label for table in tables}
        given = given | {"label": [defined.get(text.strip().casefold(), text) for text in given["label"]]}
        names = {text.partition("=")[0].strip().casefold() for text in given["label"]}
        scored = [table for table in tables if table.name.casefold() in names]
    elif given.get("labels"):
        scored = [table for table in tables if not table.values]
    is_overruled = any(given.get(name) for name in ("binary", "label", "labels"))
    added = {
        "label": [table.label for table in tables] if chooses and not is_overruled else [],
        "alias": [f"{table.name}={table.aliases}" for table in tables if table.aliases],
        "label_tolerance": [f"{it.name}={it.tolerance_mm:.9f}" for it in scored if it.tolerance_mm is not None],
        "require": [f"{table.name}:{limit}" for table in scored for limit in table.require],
    }
    return stored | {name: (*stored.get(name, ()), *entries) for name, entries in added.items() if entries}, given


def _table(name: str, stored: dict[str, Any], place: str) -> LabelTable:
    table = keyed(stored, place)
    if not name or "=" in name:
        raise UsageError(place, "a label's name cannot be empty or hold an equals sign", "Rename it")
    for key in table:
        if key not in _KEYS:
            remedy = f"Use {format_list(_KEYS)}. Options for the whole run go above the first table"
            raise UsageError(place, f"{key} is no setting of a label{suggestion(key, _KEYS)}", remedy)
    lists = {key: _joined(table[key], f"{place}, {key}") for key in _KEYS[:3] if key in table}
    values = lists.get("values")
    if "pred_values" in lists:
        values = f"{values or plain(name)}:{lists['pred_values']}"
    tolerance, require = table.get("tolerance"), table.get("require", [])
    with suppress(ValueError):
        tolerance = float(tolerance) if isinstance(tolerance, str) else tolerance
    if tolerance is not None and not (type(tolerance) in (int, float) and 0 <= tolerance < 1e9):
        raise UsageError(place, f"the tolerance {tolerance!r} is not valid", "Give a number of mm, such as 2.5")
    limits = tuple(require) if isinstance(require, list) else (require,)
    if not all(isinstance(limit, str) for limit in limits):
        raise UsageError(place, f"{require!r} is no limit", 'Write require = ["dice>=0.7", "hd95_mm<=5"]')
    return LabelTable(name, values, lists.get("aliases"), tolerance, limits)


def _joined(stored: Any, place: str) -> str:
    """Values or names between commas. A single text is taken as the command line would take it."""
    items = list(stored) if isinstance(stored, Iterable) and not isinstance(stored, str | Mapping) else [stored]
    if not items or not all(map(_is_value, items)):
        raise UsageError(place, f"{stored!r} is not valid", 'Give numbers or names, such as [1, 3] or ["GTV"]')
    if isinstance(stored, str):
        return stored
    return ",".join(plain(item) if isinstance(item, str) else str(item).removesuffix(".0") for item in items)


def _is_value(item: object) -> bool:
    return not isinstance(item, bool) and isinstance(item, str | Real) and bool(str(item).strip())


def plain(name: str) -> str:
    """Without the marks that separate values. Names match without regard to punctuation."""
    return re.sub(r"[,:=]", " ", name)
