"""How an option is declared, and how its value is checked."""

import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, replace
from numbers import Integral, Real
from operator import attrgetter
from pathlib import Path
from types import NoneType
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar, cast, dataclass_transform, get_args, get_origin

from segeval.errors import UsageError, format_list, suggestion
from segeval.labels.tables import Entry, parse_entries
from segeval.user_files import TableInMemory

FilePath = str | os.PathLike[str]
REQUIRED: Any = MISSING
_Group = TypeVar("_Group", bound="Options")


class About(NamedTuple):
    help: str
    metavar: str | None
    short: str | None
    within: tuple[float, float]
    is_argument: bool
    implies: Mapping[str, Any]


def option(
    default: Any,
    help: str,
    *,
    metavar: str | None = None,
    short: str | None = None,
    within: tuple[float, float] = (-math.inf, math.inf),
    argument: bool = False,
    implies: Mapping[str, Any] | None = None,
) -> Any:
    """Declare an option. It becomes a flag, a key of the config file and a Python keyword.

    Its annotation is bool, int, float, str, a Literal or FilePath, or a Sequence of those or of label entries.
    Add `| None` if it may be left out. `argument` makes it a positional argument of the command line.
    A preset `implies` other defaults: the values of the options that were not given.
    After a change, run `python -m tests.api.keywords`, which writes the keywords for type checkers.
    """
    about = About(help, metavar, short, within, argument, implies or {})
    return field(default=default, metadata={"about": about})


class _Selection(NamedTuple):
    only: tuple[str, ...]
    without: tuple[str, ...]


def group(default: _Group, *, only: tuple[str, ...] = (), without: tuple[str, ...] = ()) -> _Group:
    """Hold a group of options in a field. Users still give them flat: `--jobs 2` sets `options.run.jobs`.

    `only` and `without` name options or inner groups. What a command does not offer keeps its value in `default`.
    """
    return field(default=default, metadata={"group": _Selection(only, without)})


class Declaration(NamedTuple):
    name: str
    default: Any
    about: About
    kind: Any  # of one value: bool, int, float, str, Path or Entry
    choices: tuple[Any, ...]
    is_list: bool
    heading: str  # in --help
    groups: tuple[str, ...] = ()  # the fields that lead to it, outermost first

    @property
    def flag(self) -> str:
        return self.name.upper() if self.about.is_argument else "--" + self.name.replace("_", "-")

    def checked(self, value: Any) -> Any:
        """The value in its one stored form. Lists become tuples, and a single value counts as a list."""
        if value is None and self.default is None:
            return None
        if self.name == "metadata" and (isinstance(value, TableInMemory) or hasattr(value, "columns")):
            return value if isinstance(value, TableInMemory) else TableInMemory.of(value)
        if isinstance(value, Mapping) and "=" not in (self.about.metavar or ""):
            raise UsageError(self.flag, "it does not accept a mapping", f"Give {_EXPECTED[self.kind]}")
        if self.kind is Entry:
            value = parse_entries(value, self.flag)
        if not self.is_list:
            return self._checked_item(value)
        items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
        if self.kind in (int, float):
            items = [part for item in items for part in (item.split(",") if isinstance(item, str) else [item])]
        return tuple(map(self._checked_item, items))

    def _checked_item(self, value: Any) -> Any:
        try:
            item = _convert(value, self.kind)
        except (TypeError, ValueError, OverflowError):
            raise UsageError(self.flag, f"{value!r} is not valid", f"Give {_EXPECTED[self.kind]}") from None
        if self.choices and item not in self.choices:
            cause = f"{value!r} is unknown{suggestion(str(value), map(str, self.choices))}"
            raise UsageError(self.flag, cause, f"Choose one of {format_list(self.choices, 30)}")
        low, high = self.about.within
        if self.kind in (int, float) and not low <= item <= high:
            bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise UsageError(self.flag, f"{value} is out of range", f"Give a value {bounds}")
        return item


_EXPECTED = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number, with a point for decimals",
    str: "UTF-8 text",
    Entry: "UTF-8 text",
    Path: "a path",
}


def _convert(value: Any, kind: Any) -> Any:
    if isinstance(value, bool) != (kind is bool):
        raise TypeError
    if kind is Path:
        if not os.fspath(value) or "\0" in os.fspath(value):
            raise ValueError
        return Path(os.path.expanduser(value))  # noqa: PTH111 - Path.expanduser raises on "~name"
    if kind in (str, Entry):
        str(value).encode()  # an argument may be bytes in another encoding
    if kind is Entry:
        return value
    if not isinstance(value, str | (Real if kind is float else Integral)):
        raise TypeError
    if kind is float and not math.isfinite(float(value)):
        raise ValueError
    return kind(value)


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, eq=False, repr=False)
class Options:
    """Options and groups of them, checked when they are made. The docstring's first line is the heading in --help."""

    _values: ClassVar["attrgetter[Any]"] = attrgetter("__class__")

    def __init_subclass__(cls) -> None:
        """Each is a frozen dataclass. They share the methods below, since making those for each slows the start."""
        dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)
        cls._values = attrgetter("__class__", *(item.name for item in fields(cls)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and self._values(self) == other._values(other)

    def __hash__(self) -> int:
        return hash(self._values(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.flat()})"

    def __post_init__(self) -> None:
        for declared in declarations(type(self)):
            if not declared.groups and (value := getattr(self, declared.name)) is not declared.default:
                object.__setattr__(self, declared.name, declared.checked(value))

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> Self:
        """From values by their options' names, as users give them."""
        for declared in declarations(cls):
            if declared.about.implies and values.get(declared.name):
                values = {**declared.about.implies, **values}
        return cls(**_nested(cls, cls, values))

    def with_flat(self, **values: Any) -> Self:
        """A copy with these options changed, in whichever group they are."""
        return replace(self, **_nested(type(self), self, values))

    def flat(self) -> dict[str, Any]:
        """The value of each option that is offered, by its name, as users could give it."""
        values = {}
        for declared in declarations(type(self)):
            value = attrgetter(".".join((*declared.groups, declared.name)))(self)
            values[declared.name] = tuple(map(str, value)) if declared.kind is Entry else value
        return values


def _nested(options: type[Options], defaults: object, values: Mapping[str, Any]) -> dict[str, Any]:
    """The constructor's arguments. Each group is made, and so checked, once."""
    groups = {declared.name: declared.groups for declared in declarations(options)}
    arguments: dict[str, Any] = {}
    by_group: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        if name not in groups:
            raise TypeError(f"there is no option {name!r}{suggestion(name, groups)}")
        if groups[name]:
            by_group.setdefault(groups[name][0], {})[name] = value
        else:
            arguments[name] = value
    return arguments | {name: getattr(defaults, name).with_flat(**inner) for name, inner in by_group.items()}


_DECLARATIONS: dict[type[Options], tuple[Declaration, ...]] = {}


def declarations(options: type[Options]) -> tuple[Declaration, ...]:
    """The options that a class offers, with those of its groups, in the order of the fields."""
    if options not in _DECLARATIONS:
        _DECLARATIONS[options] = tuple(_collect(options))
    return _DECLARATIONS[options]


def _collect(options: type[Options]) -> Iterator[Declaration]:
    heading = (options.__doc__ or "").splitlines()[0].rstrip(".")
    for item in fields(options):
        if "about" in item.metadata:
            yield _declaration(item, heading)
        elif "group" in item.metadata:
            only, without = item.metadata["group"]
            for declared in declarations(cast(type[Options], item.type)):
                names = {*declared.groups, declared.name}
                if names.isdisjoint(without) and (not only or names.intersection(only)):
                    yield declared._replace(groups=(item.name, *declared.groups))


def _declaration(declared: Field[Any], heading: str) -> Declaration:
    kind: Any = declared.type
    if NoneType in get_args(kind):
        others = [member for member in get_args(kind) if member is not NoneType]
        kind = others[0] if len(others) == 1 else FilePath
    is_list = get_origin(kind) in (Sequence, Collection)
    kind = get_args(kind)[0] if is_list else kind
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    kind = type(choices[0]) if choices else Path if kind == FilePath else kind
    return Declaration(declared.name, declared.default, declared.metadata["about"], kind, choices, is_list, heading)
