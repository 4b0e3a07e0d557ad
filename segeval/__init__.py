"""Evaluate medical image segmentation, with lesioned and lesion-free images reported apart."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from segeval.errors import CohortError, GateError, InputError, OutputError, SegevalError, UsageError
from segeval.version import __version__

if TYPE_CHECKING:
    from segeval.api.apply_rules import apply_rules
    from segeval.api.check import check
    from segeval.api.compare import compare
    from segeval.api.edits import edits
    from segeval.api.evaluate import evaluate
    from segeval.api.phantom import phantom
    from segeval.api.raters import raters
    from segeval.api.report import report
    from segeval.api.result import Result
    from segeval.api.score import Scores, score
    from segeval.api.summarize import summarize
    from segeval.api.volumes import volumes

__all__ = [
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
    "check",
    "compare",
    "edits",
    "evaluate",
    "phantom",
    "raters",
    "report",
    "score",
    "summarize",
    "volumes",
]

_MODULE_OF_CLASS = {"Result": "result", "Scores": "score"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imported on first use, so that `segeval --help` does not wait for NumPy."""
        if name not in __all__:
            raise AttributeError(f"module 'segeval' has no attribute {name!r}")
        return getattr(import_module(f"segeval.api.{_MODULE_OF_CLASS.get(name, name)}"), name)


def __dir__() -> list[str]:
    return __all__
