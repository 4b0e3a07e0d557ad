"""The Python functions' keywords, for type checkers. Do not edit: run `python -m tests.api.keywords`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from segeval.options.schema import FilePath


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
    apl_tolerance: float
    miss_distance: float | None
    connectivity: Literal[6, 18, 26]
    match_iou: float | None
    min_lesion_ml: float
    lesion_distances: bool
    confusion: bool
    protocol: str | None


class _Settings(_Label, _Reading, _Geometry, _Metric, total=False):
    missing: Literal["refuse", "empty", "worst", "skip"]
    missing_ref: Literal["refuse", "empty", "skip"]
    slices: Literal["axial", "coronal", "sagittal"] | None


class _Subject(TypedDict, total=False):
    metadata: FilePath | None
    case_column: str
    subject: str | None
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
    json: bool


class _Page(TypedDict, total=False):
    report: bool
    overlay: str | Sequence[str]
    plot_label: str | Sequence[str]
    hide_names: bool


class Evaluate(_Run, _File, _Settings, _Summary, _Page, total=False):
    pass


class ApplyRules(TypedDict, total=False):
    config: FilePath | None
    overwrite: bool
    quiet: bool
    jobs: int | None
    scheduler: str | None
    images: FilePath | None


class Compare(_Subject, _Page, total=False):
    metrics: str | Sequence[str]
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


class Phantom(_CohortDesign, _Perturbations, total=False):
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


class Raters(_Run, _Consensus, _Label, _Reading, _Geometry, _Metric, _Subject, _Page, total=False):
    names: str | Sequence[str]
    pred: FilePath | None
    margin: float | None
    case: str | None
    images: FilePath | None
    roi: FilePath | None
    missing: Literal["refuse", "empty", "worst", "skip"]
    missing_ref: Literal["refuse", "empty", "skip"]


class Report(TypedDict, total=False):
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


class Volumes(_Run, _Label, _Reading, _Page, total=False):
    outlier_score: float
    case: str | None
    images: FilePath | None
    roi: FilePath | None
    missing: Literal["refuse", "empty", "worst", "skip"]
    spacing: float | Sequence[float] | None
    connectivity: Literal[6, 18, 26]


class Score(_Label, _Reading, _Geometry, _Metric, total=False):
    pass
