"""The options of `edits` and `apply-rules`."""

import math
from dataclasses import dataclass

from segeval.options.declare import REQUIRED, FilePath, Options, option
from segeval.options.masks import GeometryOptions
from segeval.options.report import WithReportOptions
from segeval.options.statistics import SubjectOptions
from segeval.options.studies import LesionOptions, ScanOptions, StudyOptions


@dataclass(frozen=True, kw_only=True)
class GroupEditOptions(Options):
    """Group edits."""

    groups: bool = option(False, "Also cluster the edits by their features, into groups.csv.")
    loss_weight: float = option(
        3.0, "A rule must fix more than this many errors for each true lesion lost.", metavar="N", within=(0, math.inf)
    )
    overwrite: bool = option(False, "Replace OUT/rules.toml even if it was edited.")


@dataclass(frozen=True)
class EditsOptions(
    StudyOptions, GroupEditOptions, LesionOptions, GeometryOptions, ScanOptions, SubjectOptions, WithReportOptions
):
    """Inputs."""

    auto: FilePath = option(REQUIRED, "The automatic masks: a folder, a file or a pattern.", metavar="MASKS")
    corrected: FilePath = option(REQUIRED, "The same masks after a person's corrections.", metavar="MASKS")
    audited: FilePath | None = option(None, "All or some of those after a supervisor's second pass.", metavar="MASKS")


@dataclass(frozen=True)
class ApplyRulesOptions(StudyOptions, ScanOptions):
    """Inputs."""

    rules: FilePath = option(REQUIRED, "A rules.toml, as `segeval edits` proposes.", argument=True)
    masks: FilePath = option(REQUIRED, "A folder, a file or a pattern.", argument=True)
