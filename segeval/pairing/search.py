"""Looking at each folder once, however many paths a command names."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_findings: ContextVar[dict[Hashable, Any] | None] = ContextVar("findings", default=None)


@contextmanager
def one_search() -> Iterator[None]:
    """Within it, files are taken not to change. Nothing is kept beyond the outermost one."""
    findings = _findings.get()
    token = _findings.set({} if findings is None else findings)
    try:
        yield
    finally:
        _findings.reset(token)


def remembered(function: Function) -> Function:
    """Cached for the length of a search."""

    @wraps(function)
    def cached(*arguments: Hashable) -> Any:
        findings, key = _findings.get(), (function, arguments)
        assert findings is not None
        if key not in findings:
            findings[key] = function(*arguments)
        return findings[key]

    return cast(Function, cached)
