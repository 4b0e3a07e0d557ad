"""Evaluate medical image segmentation, with separate results for lesioned and lesion-free images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from segeval.errors import CohortError, GateError, InputError, OutputError, SegevalError, UsageError
from segeval.version import __version__

if TYPE_CHECKING:
    from segeval.api import (
        apply_rules,
        changes,
        check,
        compare,
        edits,
        evaluate,
        phantom,
        raters,
        report,
        score,
        summarize,
        view,
        volumes,
    )
    from segeval.commands.evaluate.arrays import Scores
    from segeval.pipeline.command import Result
    from segeval.training import Accumulator

__all__ = [
    "Accumulator",
    "CohortError",
    "GateError",
    "InputError",
    "OutputError",
    "Result",
    "Scores",
    "SegevalError",
    "UsageError",
    "__version__",
    "apply_rules",
    "changes",
    "check",
    "compare",
    "edits",
    "evaluate",
    "phantom",
    "raters",
    "report",
    "score",
    "summarize",
    "view",
    "volumes",
]

_MODULE_OF = {
    "Accumulator": "segeval.training",
    "Scores": "segeval.commands.evaluate.arrays",
    "Result": "segeval.pipeline.command",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imported on first use, so that `segeval --help` does not wait for NumPy."""
        if name not in __all__:
            raise AttributeError(f"module 'segeval' has no attribute {name!r}")
        return getattr(import_module(_MODULE_OF.get(name, "segeval.api")), name)


def __dir__() -> list[str]:
    return __all__
