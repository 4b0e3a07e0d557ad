import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from segeval.errors import UsageError
from segeval.options.declare import FilePath, Options, option


@dataclass(frozen=True, kw_only=True)
class UnitOptions(Options):
    """Statistics.

    Those that change what is stored for each case.
    """

    slices: Literal["axial", "coronal", "sagittal"] | None = option(
        None, "Score each slice as an image of its own, with its scan as the subject."
    )


@dataclass(frozen=True, kw_only=True)
class SubjectOptions(Options):
    """Statistics."""

    metadata: FilePath | None = option(None, "A CSV with a row for each case.", metavar="FILE.csv")
    case_column: str = option(
        "case", "Its column that names the case, or a template: '{patient_id}_{study_id}'.", metavar="COLUMN"
    )
    subject: str | None = option(
        None, "Its column of subjects: their images are averaged, and resampled together.", metavar="COLUMN"
    )
    seed: int = option(0, "The seed of the bootstrap.", metavar="N", within=(0, math.inf))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.subject is not None:
            self._need_metadata("--subject")
        if self.case_column != "case":
            self._need_metadata("--case-column")

    def _need_metadata(self, flag: str) -> None:
        if self.metadata is None:
            raise UsageError(flag, "it names a column, but no file was given", "Add --metadata FILE.csv")


@dataclass(frozen=True, kw_only=True)
class StatisticsOptions(SubjectOptions):
    """Statistics."""

    size_bins: Sequence[float] = option(
        (1.0, 10.0), "The volumes in mL that part the size strata.", metavar="ML,ML", within=(0, math.inf)
    )
    prevalence: float | None = option(
        None, "Give predictive values for this share of lesioned images.", metavar="SHARE", within=(0, 1)
    )
    average_labels: bool = option(False, "Also average each image's scores over the labels that its reference has.")
    group_by: Sequence[str] = option(
        (), "Also summarise each group in this column of --metadata. Repeatable.", metavar="COLUMN"
    )
    visit: str | None = option(
        None, "The column of visits in --metadata: compare the changes in volume between them.", metavar="COLUMN"
    )
    visit_order: str | None = option(
        None, "The visits from first to last, if they are neither numbered nor ISO dates.", metavar="NAME,NAME"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.size_bins or any(low >= high for low, high in pairwise((0, *self.size_bins))):
            remedy = "Use a point for decimals, for example 0.5,5"
            raise UsageError("--size-bins", "the volumes must be positive and increasing", remedy)
        if self.prevalence in (0, 1):
            raise UsageError("--prevalence", "it leaves nothing to predict", "Give a share between 0 and 1, as 0.05")
        if self.group_by:
            self._need_metadata("--group-by")
        if self.visit is not None and self.subject is None:
            raise UsageError("--visit", "it does not say whose visits they are", "Add --subject COLUMN")
        if self.visit_order is not None and self.visit is None:
            raise UsageError("--visit-order", "there are no visits to order", "Add --visit COLUMN")
