import math
from dataclasses import dataclass

from segeval.options.declare import Options, option


@dataclass(frozen=True, kw_only=True)
class UnitOptions(Options):
    """Statistics.

    Those that change what is stored for each case.
    """


@dataclass(frozen=True, kw_only=True)
class StatisticsOptions(Options):
    """Statistics."""

    seed: int = option(0, "The seed of the bootstrap.", metavar="N", within=(0, math.inf))
