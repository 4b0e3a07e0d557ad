"""Evaluate medical image segmentation, with lesioned and lesion-free images reported apart."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from segeval.errors import CohortError, GateError, InputError, OutputError, SegevalError, UsageError
from segeval.version import __version__

if TYPE_CHECKING:
    from segeval.commands.apply_rules.applying import apply_rules
    from segeval.commands.check.survey import check
    from segeval.commands.compare.comparison import compare
    from segeval.commands.edits.effort import edits
    from segeval.commands.evaluate.arrays import Scores, score
    from segeval.commands.evaluate.evaluation import evaluate
    from segeval.commands.phantom.generation import phantom
    from segeval.commands.raters.agreement import raters
    from segeval.commands.report.reporting import report
    from segeval.commands.summarize.summarizing import summarize
    from segeval.commands.volumes.measurement import volumes
    from segeval.pipeline.result import Result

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

_MODULE_OF = {
    "apply_rules": "segeval.commands.apply_rules.applying",
    "check": "segeval.commands.check.survey",
    "compare": "segeval.commands.compare.comparison",
    "edits": "segeval.commands.edits.effort",
    "Scores": "segeval.commands.evaluate.arrays",
    "score": "segeval.commands.evaluate.arrays",
    "evaluate": "segeval.commands.evaluate.evaluation",
    "phantom": "segeval.commands.phantom.generation",
    "raters": "segeval.commands.raters.agreement",
    "report": "segeval.commands.report.reporting",
    "summarize": "segeval.commands.summarize.summarizing",
    "volumes": "segeval.commands.volumes.measurement",
    "Result": "segeval.pipeline.result",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imported on first use, so that `segeval --help` does not wait for NumPy."""
        if name not in __all__:
            raise AttributeError(f"module 'segeval' has no attribute {name!r}")
        return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
