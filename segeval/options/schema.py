"""How an option is declared, and how its value is checked."""

import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, field, fields
from numbers import Integral, Real
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar, get_args, get_origin

from segeval.errors import UsageError, format_list, suggestion
from segeval.labels.tables import named_entries

FilePath = str | os.PathLike[str]
REQUIRED: Any = MISSING

if TYPE_CHECKING:
    _Item = TypeVar("_Item")

    class OneOrMore(Generic[_Item]):
        """Tells type checkers that a call may give one value where the option holds a list."""

        def __get__(self, options: object, owner: object) -> Sequence[_Item]: ...
        def __set__(self, options: object, value: _Item | Sequence[_Item]) -> None: ...
else:
    OneOrMore = Sequence


class About(NamedTuple):
    help: str
    metavar: str | None
    short: str | None
    within: tuple[float, float]
    is_argument: bool
    is_setting: bool


def option(
    default: Any,
    help: str,
    *,
    metavar: str | None = None,
    short: str | None = None,
    within: tuple[float, float] = (-math.inf, math.inf),
    argument: bool = False,
    setting: bool = True,
) -> Any:
    """Declare an option. Its annotation is one of bool, int, float, str, a Literal, FilePath, or a
    Sequence of those, with `| None` if it may be left out.

    `argument` makes it a positional argument of the command line.
    `setting=False` keeps a scoring option out of the stored settings, because the inputs' hashes cover it.
    """
    about = About(help, metavar, short, within, argument, setting)
    return field(default=default, metadata={"about": about})


class Declaration(NamedTuple):
    name: str
    default: Any
    about: About
    kind: Any  # of one value: bool, int, float, str or Path
    choices: tuple[Any, ...]
    is_list: bool
    group: str  # the heading in --help

    @property
    def flag(self) -> str:
        return self.name.upper() if self.about.is_argument else "--" + self.name.replace("_", "-")

    def checked(self, value: Any) -> Any:
        """The value in its one stored form. Lists become tuples, and a single value counts as a list."""
        if value is None and self.default is None:
            return None
        if isinstance(value, Mapping):
            if "=" not in (self.about.metavar or ""):
                raise UsageError(self.flag, "it takes no mapping", f"Give {_EXPECTED[self.kind]}")
            value = named_entries(value, self.flag)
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
    Path: "a path",
}


def _convert(value: Any, kind: Any) -> Any:
    if isinstance(value, bool) != (kind is bool):
        raise TypeError
    if kind is Path:
        if not os.fspath(value) or "\0" in os.fspath(value):
            raise ValueError
        return Path(os.path.expanduser(value))  # noqa: PTH111 - Path.expanduser raises on "~name"
    if not isinstance(value, str | (Real if kind is float else Integral)):
        raise TypeError
    if kind is float and not math.isfinite(float(value)):
        raise ValueError
    if kind is str:
        str(value).encode()  # an argument may be bytes in another encoding
    return kind(value)


@dataclass(frozen=True)
class Options:
    """A group of options. The first line of a group's docstring is its heading in --help."""

    def __post_init__(self) -> None:
        for declared in declarations(type(self)):
            value = getattr(self, declared.name)
            if value is not declared.default:
                object.__setattr__(self, declared.name, declared.checked(value))


def declarations(options: type[Options]) -> tuple[Declaration, ...]:
    """A class's options: its own first, then its groups' in the order that it lists them."""
    if options not in _DECLARATIONS:
        _DECLARATIONS[options] = _collect(options)
    return _DECLARATIONS[options]


_DECLARATIONS: dict[type[Options], tuple[Declaration, ...]] = {}


def _collect(options: type[Options]) -> tuple[Declaration, ...]:
    by_name = {declared.name: declared for declared in fields(options) if declared.metadata}
    found: dict[str, Declaration] = {}
    for group in options.__mro__:
        for name in getattr(group, "__annotations__", {}):
            if name in by_name and name not in found:
                found[name] = _declaration(by_name[name], (group.__doc__ or "").splitlines()[0].rstrip("."))
    return tuple(found.values())


def _declaration(declared: Field[Any], group: str) -> Declaration:
    kind: Any = declared.type
    if NoneType in get_args(kind):
        others = [member for member in get_args(kind) if member is not NoneType]
        kind = others[0] if len(others) == 1 else FilePath
    is_list = get_origin(kind) in (Sequence, Collection)
    kind = get_args(kind)[0] if is_list else kind
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    kind = type(choices[0]) if choices else Path if kind == FilePath else kind
    return Declaration(declared.name, declared.default, declared.metadata["about"], kind, choices, is_list, group)
