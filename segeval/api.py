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
_POSITIONAL = {
    "evaluate": ("ref", "pred", "out"), "check": ("ref", "pred", "out"), "score": ("ref", "pred"),
    "summarize": ("results", "out"), "compare": ("results", "out"), "report": ("result",), "phantom": (),
    "raters": ("masks",), "volumes": ("masks",), "apply_rules": ("rules", "masks"),
    "edits": ("auto", "corrected", "audited"),
}  # fmt: skip


def python_call(
    options: Callable[Arguments, AnyOptions], run: Callable[[AnyOptions], Returned]
) -> Callable[Arguments, Returned]:
    """`run_x(options)` as `x(*arguments)`, with the signature, types and help of the options' class."""
    options_class = cast(type[AnyOptions], options)
    name = run.__name__.removeprefix("run_")
    positional = _POSITIONAL[name]
    signature = inspect.Signature(
        [inspect.Parameter(key, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None) for key in positional]
        + [
            inspect.Parameter(item.name, inspect.Parameter.KEYWORD_ONLY, default=item.default)
            for item in declarations(options_class)
            if item.name not in positional
        ]
    )

    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        for key in kwargs.keys() - signature.parameters.keys():
            raise TypeError(f"{name}() has no option {key!r}{suggestion(key, signature.parameters)}")
        with one_thread():
            given = dict(signature.bind_partial(*args, **kwargs).arguments)
            return run(options_class(**given) if name == "score" else configured(options_class, given))

    call.__name__ = call.__qualname__ = name
    call.__module__, call.__doc__ = run.__module__, f"{inspect.getdoc(run)}\n\n{_describe(options_class)}"
    cast(Any, call).__signature__ = signature.replace(return_annotation=inspect.signature(run).return_annotation)
    return call


def _describe(options: type[Options]) -> str:
    return "\n".join(f"{declared.name}: {declared.about.help}" for declared in declarations(options))
