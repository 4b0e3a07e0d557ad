"""The public functions."""

import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from segeval.errors import suggestion
from segeval.options.groups import AnyOptions, configured
from segeval.options.schema import Options, declarations
from segeval.pipeline.pool import one_thread

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def python_call(
    options: Callable[Arguments, AnyOptions], run: Callable[[AnyOptions], Returned]
) -> Callable[Arguments, Returned]:
    """`run_x(options)` as `x(*arguments)`, with the signature, types and help of the options' class."""
    options_class = cast(type[AnyOptions], options)
    signature = inspect.signature(options)
    name = run.__name__.removeprefix("run_")

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        for key in kwargs.keys() - signature.parameters.keys():
            raise TypeError(f"{name}() has no option {key!r}{suggestion(key, signature.parameters)}")
        with one_thread():
            return run(configured(options_class, dict(signature.bind_partial(*args, **kwargs).arguments)))

    call.__name__ = call.__qualname__ = name
    call.__module__, call.__doc__ = run.__module__, f"{inspect.getdoc(run)}\n\n{_describe(options_class)}"
    cast(Any, call).__signature__ = signature.replace(return_annotation=inspect.signature(run).return_annotation)
    return call


def _describe(options: type[Options]) -> str:
    return "\n".join(f"{declared.name}: {declared.about.help}" for declared in declarations(options))
