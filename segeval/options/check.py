"""The options of `check`."""

from dataclasses import dataclass

from segeval.options.evaluate import EvaluateOptions


@dataclass(frozen=True)
class CheckOptions(EvaluateOptions):
    """Those of `evaluate`, so that one command line serves both."""
