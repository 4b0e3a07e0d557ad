"""The Python functions' keywords, for type checkers. Do not edit: run `python -m tests.api.keywords`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from segeval.options.schema import FilePath

if TYPE_CHECKING:
    from pandas import DataFrame


class _Run(TypedDict, total=False):
    config: FilePath | None
    overwrite: bool
    quiet: bool
    jobs: int | None
    scheduler: str | None
    shard: str | None


class _File(TypedDict, total=False):
    pairs: FilePath | None
    case: str | None
    images: FilePath | None
    roi: FilePath | None


class _Header(TypedDict, total=False):
    ref_where: str | Sequence[str]
    pred_where: str | Sequence[str]
    case_from: str | Sequence[str]


class _Label(TypedDict, total=False):
    binary: bool
    label: str | Sequence[str] | Mapping[str, Any]
    labels: FilePath | None
    alias: str | Sequence[str] | Mapping[str, Any]
    ignore_label: str | Sequence[str]
    instances: bool


class _Reading(TypedDict, total=False):
    threshold: float | None
    ref_threshold: float | None
    interpolate_contours: bool
    keep_contour_gaps: bool
    contour_grid: Literal["own", "scan"]


class _Prediction(TypedDict, total=False):
    probabilities: bool
    remove_below_ml: float
    keep_largest: bool
    sweep: bool
    invalid: Literal["refuse", "worst"]


class _Geometry(TypedDict, total=False):
    outside: Literal["count", "ignore"]
    ignore_geometry: bool
    ignore_frame_of_reference: bool
    spacing: float | Sequence[float] | None


class _Metric(TypedDict, total=False):
    metrics: str | Sequence[str]
    surface: Literal["surfel", "voxel", "voxel-pooled"]
    surface_connectivity: Literal[6, 18, 26]
    tolerance: float | Sequence[float]
    label_tolerance: str | Sequence[str] | Mapping[str, Any]
    extent: str | Sequence[str] | Mapping[str, Any]
    apl_tolerance: float
    miss_distance: float | None
    connectivity: Literal[6, 18, 26]
    match_iou: float | None
    min_lesion_ml: float
    min_lesion_mm: float
    lesion_distances: bool
    confusion: bool
    protocol: str | None


class _Settings(_Label, _Reading, _Prediction, _Geometry, _Metric, total=False):
    missing: Literal["refuse", "empty", "worst", "skip"]
    missing_ref: Literal["refuse", "empty", "skip"]
    slices: Literal["axial", "coronal", "sagittal"] | None
    organs: bool
    pred_suffix: str | None


class _Region(TypedDict, total=False):
    regions: FilePath | None
    region_names: FilePath | None


class _Subject(TypedDict, total=False):
    metadata: "FilePath | DataFrame | None"
    case_column: str
    subject: str | None
    interval: Literal["auto", "bootstrap"]
    seed: int


class _Statistics(_Subject, total=False):
    size_bins: float | Sequence[float]
    prevalence: float | None
    average_labels: bool
    group_by: str | Sequence[str]
    visit: str | None
    visit_order: str | None


class _Summary(_Statistics, total=False):
    case_files: bool
    require: str | Sequence[str]
    limit: str | Sequence[str]
    xlsx: bool
    json: bool


class _Page(TypedDict, total=False):
    report: bool
    overlay: str | Sequence[str]
    plot_label: str | Sequence[str]
    hide_names: bool


class Evaluate(_Run, _File, _Header, _Settings, _Region, _Summary, _Page, total=False):
    pass


class ApplyRules(TypedDict, total=False):
    config: FilePath | None
    overwrite: bool
    quiet: bool
    jobs: int | None
    scheduler: str | None
    images: FilePath | None


class _ChangeLimits(TypedDict, total=False):
    min_change_pct: float
    min_change_ml: float
    registered: bool


class Changes(_ChangeLimits, _Subject, _Run, _Reading, _Page, total=False):
    visit: str | None
    visit_order: str | None
    pairs: FilePath | None
    images: FilePath | None
    roi: FilePath | None
    missing: Literal["refuse", "empty", "worst", "skip"]
    missing_ref: Literal["refuse", "empty", "skip"]
    binary: bool
    label: str | Sequence[str] | Mapping[str, Any]
    labels: FilePath | None
    alias: str | Sequence[str] | Mapping[str, Any]
    ignore_label: str | Sequence[str]
    ignore_frame_of_reference: bool
    spacing: float | Sequence[float] | None
    connectivity: Literal[6, 18, 26]
    match_iou: float | None
    min_lesion_ml: float
    min_lesion_mm: float


class Compare(_Subject, _Page, total=False):
    metrics: str | Sequence[str]
    primary: str | Sequence[str]
    baseline: str | None
    margin: str | Sequence[str] | Mapping[str, Any]
    rank: Literal["cases", "means", "wins"] | None
    group_by: str | Sequence[str]
    external: str | Sequence[str] | Mapping[str, Any]
    config: FilePath | None
    quiet: bool


class _GroupEdit(TypedDict, total=False):
    groups: bool
    loss_weight: float


class Edits(_Run, _File, _Label, _Reading, _Geometry, _GroupEdit, _Subject, _Page, total=False):
    missing: Literal["refuse", "empty", "worst", "skip"]
    missing_ref: Literal["refuse", "empty", "skip"]
    connectivity: Literal[6, 18, 26]


class _CohortDesign(TypedDict, total=False):
    cases: int
    lesion_free: float
    shape: int | Sequence[int]
    spacing: float | Sequence[float]
    lesions: int | Sequence[int]
    lesion_ml: float | Sequence[float]
    labels: int
    irregularity: float
    seed: int


class _VisitDesign(TypedDict, total=False):
    visits: int
    new_lesions: float
    new_ml: float | Sequence[float]
    growing: float
    vanishing: float


class _Perturbations(TypedDict, total=False):
    shift: float
    grow: float
    shrink: float
    ragged: float
    reshaped: float
    miss: float
    miss_below: float
    split: float
    merge: float
    relabel: float
    false_positives: float
    false_ml: float | Sequence[float]
    method: int


class Phantom(_CohortDesign, _VisitDesign, _Perturbations, total=False):
    config: FilePath | None
    quiet: bool
    jobs: int | None
    scheduler: str | None
    format: Literal["nii.gz", "nii", "nrrd", "mha", "png", "dicom", "seg", "rtstruct"]
    probabilities: bool
    sweep: bool


class _Consensus(TypedDict, total=False):
    consensus: Literal["majority", "staple", "union", "intersection"]
    ties: Literal["background", "foreground"]


class Raters(_Run, _Consensus, _Label, _Reading, _Geometry, _Subject, _Page, total=False):
    names: str | Sequence[str]
    pred: FilePath | None
    margin: float | None
    case: str | None
    images: FilePath | None
    roi: FilePath | None
    missing: Literal["refuse", "empty", "worst", "skip"]
    missing_ref: Literal["refuse", "empty", "skip"]
    metrics: str | Sequence[str]
    surface: Literal["surfel", "voxel", "voxel-pooled"]
    surface_connectivity: Literal[6, 18, 26]
    tolerance: float | Sequence[float]
    label_tolerance: str | Sequence[str] | Mapping[str, Any]
    extent: str | Sequence[str] | Mapping[str, Any]
    apl_tolerance: float
    miss_distance: float | None
    connectivity: Literal[6, 18, 26]
    match_iou: float | None
    min_lesion_ml: float
    min_lesion_mm: float
    protocol: str | None


class Report(TypedDict, total=False):
    training: FilePath | None
    config: FilePath | None
    quiet: bool
    jobs: int | None
    scheduler: str | None
    images: FilePath | None
    overlay: str | Sequence[str]
    plot_label: str | Sequence[str]
    hide_names: bool


class Summarize(_Summary, _Page, total=False):
    expect: FilePath | None
    config: FilePath | None
    overwrite: bool
    quiet: bool


class View(TypedDict, total=False):
    label: str | None
    quiet: bool
    images: FilePath | None


class Volumes(_Run, _Label, _Reading, _Page, total=False):
    outlier_score: float
    case: str | None
    images: FilePath | None
    roi: FilePath | None
    missing: Literal["refuse", "empty", "worst", "skip"]
    spacing: float | Sequence[float] | None
    connectivity: Literal[6, 18, 26]


class Score(_Label, _Reading, _Geometry, _Metric, total=False):
    remove_below_ml: float
    keep_largest: bool


class Accumulator(_Label, _Metric, _Statistics, total=False):
    threshold: float | None
    ref_threshold: float | None
    remove_below_ml: float
    keep_largest: bool
    quiet: bool
