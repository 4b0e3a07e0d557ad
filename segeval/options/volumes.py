"""The options of `volumes`."""

import math
from dataclasses import KW_ONLY, dataclass

from segeval.options.declare import REQUIRED, FilePath, option
from segeval.options.report import WithReportOptions
from segeval.options.studies import LesionOptions, MaskStudyOptions, RegionOptions


@dataclass(frozen=True)
class VolumesOptions(MaskStudyOptions, LesionOptions, RegionOptions, WithReportOptions):
    """Inputs."""

    masks: FilePath = option(REQUIRED, "A folder, a file or a pattern.", argument=True)
    _: KW_ONLY
    outlier_score: float = option(
        3.5,
        "Review what lies this many robust standard deviations from its label's median.",
        metavar="Z",
        within=(0, math.inf),
    )
