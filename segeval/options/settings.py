"""The options that decide a case's numbers, and a cohort's statistics."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from segeval.errors import UsageError
from segeval.labels.spec import LabelSpec
from segeval.labels.tables import Entry, parse_extents
from segeval.options.schema import FilePath, Options, group, option


class LabelOptions(Options):
    """Labels and values."""

    binary: bool = option(False, "Treat all non-zero values as label 1.")
    label: Sequence[Entry] = option(
        (),
        "Use this label: 2, core=1,3 or tumour=2,3:1 (reference values:predicted values). Repeatable.",
        metavar="NAME=VALUES",
    )
    labels: FilePath | None = option(
        None,
        "Read the labels, regions and ignore label from nnU-Net's dataset.json.",
        metavar="dataset.json",
    )
    alias: Sequence[Entry] = option(
        (), "Other names for a structure, such as GTV=GTVp,gtv_1. Repeatable.", metavar="NAME=NAMES"
    )
    ignore_label: Sequence[Entry] = option(
        (), "Ignore the voxels where the reference has this value. Repeatable.", metavar="VALUE"
    )
    instances: bool = option(
        False, "Each value is one lesion, not a class. The lesions belong to label 1, or to a --label."
    )
    # Not an option: what the file of --labels defines, as JSON. It is stored, since the file may be gone later.
    defined_labels: str = field(default="", repr=False)


class ReadingOptions(Options):
    """Labels and values."""

    threshold: float | None = option(None, "Predicted values above this are foreground.", metavar="T")
    ref_threshold: float | None = option(None, "Reference values above this are foreground.", metavar="T")
    interpolate_contours: bool = option(False, "Fill the slices that an RTSTRUCT structure skips, by interpolation.")
    keep_contour_gaps: bool = option(False, "Keep the slices that an RTSTRUCT structure skips empty.")
    contour_grid: Literal["own", "scan"] = option(
        "own", "Measure an RTSTRUCT against an RTSTRUCT on the contours' own planes, or on the scan's voxels."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.interpolate_contours and self.keep_contour_gaps:
            raise UsageError("--keep-contour-gaps", "it cannot be combined with --interpolate-contours", "Use only one")


class GeometryOptions(Options):
    """Geometry."""

    outside: Literal["count", "ignore"] = option(
        "count", "Count predicted voxels outside the reference's field of view as false positives, or ignore them."
    )
    ignore_geometry: bool = option(
        False, "Ignore the prediction's geometry, and compare voxels by index on the reference's grid."
    )
    ignore_frame_of_reference: bool = option(
        False, "Compare DICOM masks even if their frames of reference or Patient IDs differ."
    )
    spacing: Sequence[float] | None = option(
        None,
        "The voxel size in mm, for files that have none or that have an identity affine.",
        metavar="X,Y[,Z]",
        within=(1e-6, 1e6),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.spacing is not None and not 1 <= len(self.spacing) <= 3:
            raise UsageError("--spacing", f"it has {len(self.spacing)} values", "Give one for each axis")


class PredictionOptions(Options):
    """Predictions."""

    probabilities: bool = option(False, "Also read nnU-Net's probabilities, from the .npz file beside each mask.")
    remove_below_ml: float = option(
        0.0, "Delete predicted lesions smaller than this, before scoring.", metavar="ML", within=(0, math.inf)
    )
    keep_largest: bool = option(False, "Keep only the largest predicted lesion of each label, before scoring.")
    sweep: bool = option(
        False, "Write sweep.csv, with the scores for several values of --threshold and of --remove-below-ml."
    )
    invalid: Literal["refuse", "worst"] = option(
        "refuse", "If a prediction is missing or cannot be scored: stop, or give it the worst score and list it."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sweep and self.changes_masks:
            flag = "--keep-largest" if self.keep_largest else "--remove-below-ml"
            raise UsageError(
                "--sweep", f"it starts from the unchanged masks, so it cannot be combined with {flag}", "Use only one"
            )

    @property
    def changes_masks(self) -> bool:
        return self.keep_largest or self.remove_below_ml > 0


def _protocol_names() -> tuple[str, ...]:
    """Read from the protocols' source, because importing them would load NumPy."""
    files = sorted((Path(__file__).parents[1] / "metrics" / "protocols").glob("[!_]*.py"))
    return tuple(name for file in files for name in re.findall(r'\bname="([a-z0-9-]+)"', file.read_text("utf-8")))


if TYPE_CHECKING:
    ProtocolName = str
else:
    ProtocolName = Literal[_protocol_names()]
_NOT_NEGATIVE = (0, math.inf)


class MetricOptions(Options):
    """Metrics."""

    metrics: Sequence[str] = option(
        ("overlap", "volume", "surface", "lesion"),
        "Metrics or families of metrics, separated by commas, or all. Any percentile works, such as hd99_mm.",
        metavar="NAMES",
    )
    surface: Literal["surfel", "voxel", "voxel-pooled"] = option(
        "surfel", "Define surfaces as DeepMind's surface-distance (surfel), MONAI (voxel) or MedPy (voxel-pooled) does."
    )
    surface_connectivity: Literal[6, 18, 26] = option(
        6, "For voxel surfaces: a voxel is on the surface if one of this many neighbours is background."
    )
    tolerance: Sequence[float] = option(
        (1.0,),
        "The tolerance of nsd in mm. Further values, separated by commas, add columns such as nsd_2mm.",
        metavar="MM",
        within=_NOT_NEGATIVE,
    )
    label_tolerance: Sequence[Entry] = option((), "The tolerance of nsd for one label. Repeatable.", metavar="LABEL=MM")
    extent: Sequence[Entry] = option(
        (),
        "Score a label only on the slices that the reference spans (Cord=reference), or that both masks span "
        "(Cord=common). Repeatable.",
        metavar="LABEL=RULE",
    )
    apl_tolerance: float = option(
        0.0, "apl_mm accepts a contour within this distance in mm.", metavar="MM", within=_NOT_NEGATIVE
    )
    miss_distance: float | None = option(
        None,
        "The distance in mm to report when nothing is predicted. By default, the image's diagonal.",
        metavar="MM",
        within=_NOT_NEGATIVE,
    )
    connectivity: Literal[6, 18, 26] = option(26, "The number of neighbours that connect a voxel to a lesion.")
    match_iou: float | None = option(
        None,
        "Match lesions one to one if their IoU is at least this. By default, any overlap is a detection.",
        metavar="T",
        within=(0, 1),
    )
    min_lesion_ml: float = option(
        0.0,
        "The lesion metrics ignore reference lesions and false positives smaller than this.",
        metavar="ML",
        within=_NOT_NEGATIVE,
    )
    min_lesion_mm: float = option(
        0.0,
        "The lesion metrics ignore reference lesions and false positives whose longest axial diameter is below this.",
        metavar="MM",
        within=_NOT_NEGATIVE,
    )
    lesion_distances: bool = option(False, "Add each lesion's surface distances to lesions.csv.")
    confusion: bool = option(False, "Write confusion.csv, which shows how each label was predicted.")
    protocol: ProtocolName | None = option(
        None,
        f"Also score by the rules of a challenge or tool, in protocol.csv: {', '.join(get_args(ProtocolName))}.",
        metavar="NAME",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tolerance:
            raise UsageError("--tolerance", "it has no value", "Give a distance in mm")
        if self.surface == "surfel" and self.surface_connectivity != 6:
            remedy = "Add --surface voxel or --surface voxel-pooled"
            raise UsageError("--surface-connectivity", "it applies only to voxel surfaces", remedy)

    @property
    def nsd_tolerance_mm(self) -> float:
        return self.tolerance[0]

    @property
    def metric_words(self) -> frozenset[str]:
        words = words_of(tuple(self.metrics))
        return words | {"extent"} if self.extent else words


@lru_cache(maxsize=16)
def words_of(texts: tuple[str, ...]) -> frozenset[str]:
    return frozenset(word.strip().lower() for text in texts for word in text.split(","))


class SubjectOptions(Options):
    """Statistics."""

    metadata: FilePath | None = option(
        None, "A CSV, TSV or Excel file with a row for each case, or for each BIDS subject.", metavar="FILE.csv"
    )
    case_column: str = option(
        "case",
        "The column of --metadata with the case names, or a template such as '{patient_id}_{study_id}'.",
        metavar="COLUMN",
    )
    subject: str | None = option(
        None,
        "The column of --metadata with the subjects. A subject's images are averaged, and resampled together.",
        metavar="COLUMN",
    )
    interval: Literal["auto", "bootstrap"] = option(
        "auto", "The confidence intervals: the one that suits each metric, or the plain percentile bootstrap."
    )
    seed: int = option(0, "The random seed of the bootstrap.", metavar="N", within=(0, math.inf))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.subject not in (None, "sub"):  # BIDS names hold it
            self.require_metadata("--subject")
        if self.case_column != "case":
            self.require_metadata("--case-column")

    def require_metadata(self, flag: str) -> None:
        if self.metadata is None:
            raise UsageError(flag, "it requires --metadata", "Add --metadata FILE.csv")


class StatisticsOptions(Options):
    """Statistics."""

    subjects: SubjectOptions = group(SubjectOptions())
    size_bins: Sequence[float] = option(
        (1.0, 10.0), "The volumes in mL that separate the size groups.", metavar="ML,ML", within=(0, math.inf)
    )
    prevalence: float | None = option(
        None, "Report predictive values for this proportion of lesioned images.", metavar="P", within=(0, 1)
    )
    average_labels: bool = option(False, "Also average each image's scores over the labels in its reference.")
    group_by: Sequence[str] = option(
        (),
        "Also summarise each group in this column of --metadata, in bins of its numbers such as age:50,65, or by a "
        "DICOM attribute such as pred:SoftwareVersions or ref:StructureSetDate:month. Repeatable.",
        metavar="COLUMN",
    )
    visit: str | None = option(
        None,
        "The column of --metadata with the visits. Changes in volume between visits are compared.",
        metavar="COLUMN",
    )
    visit_order: str | None = option(
        None, "The visits from first to last. Needed unless they are numbers or ISO dates.", metavar="NAME,NAME"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.size_bins or any(low >= high for low, high in pairwise((0, *self.size_bins))):
            remedy = "Use a point for decimals, for example 0.5,5"
            raise UsageError("--size-bins", "the volumes must be positive and increasing", remedy)
        if self.prevalence in (0, 1):
            raise UsageError("--prevalence", "it cannot be 0 or 1", "Give a proportion between them, such as 0.05")
        if set(self.group_by).difference(self.header_groups):
            self.subjects.require_metadata("--group-by")
        if self.visit not in (None, "ses") and self.subjects.subject is None:
            raise UsageError("--visit", "it requires --subject", "Add --subject COLUMN")
        if self.visit_order is not None and self.visit is None:
            raise UsageError("--visit-order", "it requires --visit", "Add --visit COLUMN")

    @property
    def header_groups(self) -> list[str]:
        """Those of --group-by that name a DICOM attribute."""
        return [column for column in self.group_by if column.startswith(("ref:", "pred:"))]


class Settings(Options):
    """Cases.

    With the files' contents, these settings decide a case's stored record.
    """

    missing: Literal["refuse", "empty", "worst", "skip"] = option(
        "refuse",
        "If a prediction, or a named structure in it, is missing: stop, treat it as empty, give it the worst "
        "score, or skip it.",
    )
    missing_ref: Literal["refuse", "empty", "skip"] = option(
        "refuse",
        "If a reference lacks a named structure: stop, treat it as empty, or skip it. With empty, predictions "
        "that have no reference file are also scored.",
    )
    label_options: LabelOptions = group(LabelOptions())
    reading: ReadingOptions = group(ReadingOptions())
    prediction: PredictionOptions = group(PredictionOptions())
    geometry: GeometryOptions = group(GeometryOptions())
    metrics: MetricOptions = group(MetricOptions())
    slices: Literal["axial", "coronal", "sagittal"] | None = option(
        None, "Score each slice as a separate image. Its scan is its subject."
    )
    organs: bool = option(
        False,
        "Score organs for radiotherapy: only those that both sides draw, and only where the reference is contoured.",
        implies={"missing_ref": "skip", "metrics": "overlap,volume,surface,apl_mm,position", "apl_tolerance": 1.0},
    )
    pred_suffix: str | None = option(
        None, "The predicted structures are those whose names end in this, such as _AI.", metavar="TEXT"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.label_options.ignore_label and self.reading.ref_threshold is not None:
            raise UsageError("--ignore-label", "it cannot be combined with --ref-threshold", "Use --roi instead")
        if self.prediction.invalid == "worst":
            if self.missing not in ("refuse", "worst"):
                cause = f"with --missing {self.missing}, a withheld prediction could score better than a broken one"
                raise UsageError("--invalid worst", cause, "Remove --missing")
            object.__setattr__(self, "missing", "worst")
        if self.prediction.probabilities and self.label_options.instances:
            raise UsageError("--probabilities", "it cannot be combined with --instances", "Use only one")
        if self.slices and self.prediction.sweep:
            raise UsageError(
                "--sweep", "it scores whole images, so it cannot be combined with --slices", "Use only one"
            )
        if self.organs and (self.slices or self.metrics.protocol or self.missing_ref != "skip"):
            flag = "--slices" if self.slices else "--protocol" if self.metrics.protocol else "--missing-ref"
            raise UsageError(flag, "it cannot be combined with --organs", "Use only one")
        if self.slices and (self.metrics.protocol or self.metrics.confusion):
            flag = "--protocol" if self.metrics.protocol else "--confusion"
            raise UsageError(flag, "it scores whole images, so it cannot be combined with --slices", "Use only one")

    @property
    def has_maps(self) -> bool:
        """Whether the predictions come with graded values, such as probabilities."""
        return self.reading.threshold is not None or self.prediction.probabilities

    @property
    def keeps_contours(self) -> bool:
        """Whether contours against contours stay on their own planes. Some options work on the scan's voxels."""
        changes_voxels = self.prediction.changes_masks or self.prediction.sweep
        counts_voxels = self.slices or self.metrics.protocol or self.metrics.confusion or self.geometry.ignore_geometry
        return self.reading.contour_grid == "own" and not (changes_voxels or counts_voxels)

    @cached_property
    def labels(self) -> LabelSpec:
        """Parsed on first use, which reads the file of --labels. Worker processes receive the result."""
        spec = LabelSpec.from_options(**vars(self.label_options), label_tolerance=self.metrics.label_tolerance)
        return replace(spec, extents=parse_extents(self.metrics.extent))

    def stored(self) -> dict[str, Any]:
        """The flat values, with what the file of --labels defines in place of its path. The file may be gone later."""
        values = self.flat() | self.labels.stored()
        del values["labels"]
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        values = dict(stored)
        defined = values.pop("defined_labels", "")
        settings = cls.from_flat(values)
        return replace(settings, label_options=replace(settings.label_options, defined_labels=defined))
