"""The options of `raters`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from segeval.options.declare import REQUIRED, FilePath, Options, option
from segeval.options.report import WithReportOptions
from segeval.options.scoring import ComparisonOptions
from segeval.options.statistics import SubjectOptions
from segeval.options.studies import MaskStudyOptions, MethodOptions


@dataclass(frozen=True, kw_only=True)
class ConsensusOptions(Options):
    """Consensus."""

    consensus: Literal["majority", "staple", "union", "intersection"] = option(
        "majority", "How the raters' masks become one."
    )
    ties: Literal["background", "foreground"] = option(
        "background", "What the majority makes of a voxel that exactly half of the raters marked."
    )


@dataclass(frozen=True)
class RatersOptions(
    MaskStudyOptions, ConsensusOptions, ComparisonOptions, MethodOptions, SubjectOptions, WithReportOptions
):
    """Inputs."""

    masks: Sequence[FilePath] = option(REQUIRED, "Each rater's folder, file or pattern.", argument=True)
    _: KW_ONLY
    names: Sequence[str] = option((), "The raters' names, between commas. By default, their folders'.", metavar="NAMES")
    pred: FilePath | None = option(None, "A method's masks, to set against the raters.", metavar="MASKS", short="-p")
    margin: float | None = option(
        None,
        "The Dice by which the method may fall short of the raters. By default, their own standard deviation.",
        metavar="DICE",
        within=(0, 1),
    )
