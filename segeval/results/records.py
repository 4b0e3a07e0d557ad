"""What is kept of a case, and of a run. A case's record depends only on its files and the settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from segeval.io.source import Source
from segeval.labels.checks import Backdrop
from segeval.metrics.registry import Value
from segeval.notes import Note
from segeval.options.settings import Settings
from segeval.version import __version__


class SweepPoint(NamedTuple):
    threshold: float | None  # None for the masks as they are
    remove_below_ml: float
    dice: Value
    lesion_f1: Value
    clean: Value


@dataclass(slots=True)
class LabelDetails:
    """What the statistics need of one image and label, whatever --metrics says. None where it does not apply."""

    predicted: int | None = None  # 1 if any voxel was predicted, else 0
    ref_ml: float | None = None
    pred_ml: float | None = None
    # With --threshold:
    highest: float | None = None  # of the predicted values
    has_shades: bool | None = None  # for a threshold of 1 or more: some value is neither 0 nor the highest
    # If the predicted values are probabilities:
    ref_voxels: int | None = None
    above_thresholds: list[Any] | None = None  # the predicted voxels and the found voxels, each by threshold
    exceeded_thresholds: int | None = None
    calibration: list[Any] | None = None  # the voxels, the sum of probabilities and the reference voxels, each by bin
    # With --regions, for each region that either mask reaches: its Dice, reference mL and predicted mL.
    regions: dict[str, list[float | None]] | None = None
    sweep: list[SweepPoint] | None = None
    # With --slices, in place of all the others:
    slices: "list[SliceScores] | None" = None


@dataclass(slots=True)
class LabelScores:
    values: dict[str, Value]  # the numeric columns of cases.csv
    lesions: dict[str, list[Any]] = field(default_factory=dict)  # the columns of lesions.csv
    details: LabelDetails = field(default_factory=LabelDetails)


class SliceScores(NamedTuple):
    indices: list[int]  # the slices that have these scores
    scores: LabelScores


@dataclass
class ProtocolScores:
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)  # each label's values
    lesion_free: list[str] = field(default_factory=list)  # the labels that the reference lacks
    misfit: tuple[str, str] | None = None  # the cause and the remedy, if the protocol does not fit the case


@dataclass
class Confusion:
    cells: list[tuple[str, str, int]]  # the reference's label, the prediction's, and the voxels with both
    ref_voxels: dict[str, int]  # by label
    voxel_ml: float | None


@dataclass(frozen=True)
class Input:
    """A mask as it was scored. Paths are absolute, and stay text until `source` is needed: a series has hundreds."""

    path: str
    format: str = ""
    files: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    structures: tuple[tuple[str, "Input"], ...] = ()
    sha256: str | None = None  # whatever the order of the files; for one file, what sha256sum prints. None if unread
    ordered_sha256: str | None = None  # where the order of the files places the slices
    series_sha256: str | None = None
    earlier_paths: tuple[str, ...] = ()  # of the masks that earlier runs into this folder were given in its place

    @property
    def hashes(self) -> tuple[str | None, ...]:
        return self.sha256, self.ordered_sha256, self.series_sha256

    @property
    def source(self) -> Source:
        structures = tuple((name, part.source) for name, part in self.structures)
        files, series = tuple(map(Path, self.files)), tuple(map(Path, self.series))
        return Source(Path(self.path), self.format, files, series, structures)


@dataclass
class CaseRecord:
    case: str
    status: Literal["ok", "missing", "error"]
    note: str = ""
    alignment: str | None = None
    # The names in each file, and whether each holds any voxel that counts.
    ref_structures: dict[str, bool] = field(default_factory=dict)
    pred_structures: dict[str, bool] = field(default_factory=dict)
    labels: dict[str, LabelScores] = field(default_factory=dict)
    absent: LabelScores | None = None  # for any label that neither mask has
    joined: LabelScores | None = None  # for the cohort in which the two masks' only structures are one
    backdrops: dict[str, Backdrop] | None = None  # by role; None if they were not looked for
    protocol: ProtocolScores | None = None
    confusion: Confusion | None = None
    ignored: list[str] = field(default_factory=list)  # the ignored labels that the reference has
    used_aliases: list[str] | None = None  # those that a structure matched; None if that was not looked for
    # For each role whose mask names its structures: the labels that it has, each with its parts.
    named_structures: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    has_reference: bool = True
    # With --invalid worst: the record without the prediction, in case the cohort shows that it is invalid.
    unpredicted: "CaseRecord | None" = None
    # For the commands whose roles are not "ref" and "pred":
    role_structures: dict[str, dict[str, bool]] = field(default_factory=dict)
    missing_roles: tuple[str, ...] = ()  # those without a usable file
    notes: list[Note] = field(default_factory=list)
    result: Any = None  # the command's own: see `format_v1.encode_result`
    joined_result: Any = None  # as `joined`
    inputs: dict[str, Input] = field(default_factory=dict)  # by role
    settings_hash: str = ""  # of the settings, the scoring code and the numeric libraries

    def structures(self, role: str) -> dict[str, bool]:
        if self.role_structures:
            return self.role_structures.get(role, {})
        return self.ref_structures if role == "ref" else self.pred_structures

    def mark_missing(self, cause: str) -> None:
        self.status, self.alignment, self.note = "missing", None, cause


@dataclass(frozen=True)
class Shard:
    """What one shard saw of the whole cohort, for `summarize` to check that all shards saw the same."""

    index: int  # from 1
    count: int
    case_bytes: dict[str, int]  # the size of each case's files, for all cases of the cohort
    run_id: str | None
    stamps: dict[str, str]  # for its own cases: a digest of the paths, sizes and times of their files
    outdated_runs: list[str]  # the IDs of the other shards that scored other contents than this one was given


@dataclass(frozen=True, kw_only=True)
class RunDescription:
    """What run.json says. Each command fills the fields that apply to it."""

    command: str
    settings: Settings = field(default_factory=Settings)
    # By Python keyword. For evaluate, summarize and compare, the options of the statistics; for the others, all.
    options: dict[str, Any] = field(default_factory=dict)
    require: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)  # of "cases", and of those with each status
    inputs: dict[str, dict[str, Input]] = field(default_factory=dict)  # by case and role: only paths and hashes
    failures: dict[str, str] = field(default_factory=dict)  # the message, by case
    unpaired_predictions: list[str] = field(default_factory=list)
    images: str | None = None
    with_roi: bool = False
    notes: list[Note] = field(default_factory=list)
    shard: Shard | None = None
    # summarize
    scored_with: dict[str, str] | None = None  # the versions, by package
    joined_within: list[str] | None = None  # the results inside this folder that it joins
    left_out_within: list[str] | None = None  # and those that it does not
    # compare
    methods: dict[str, str] = field(default_factory=dict)  # each one's folder
    thresholds: dict[str, float | None] = field(default_factory=dict)  # by method
    structures_without_reference: int = 0
    cases_without_reference: int = 0
    # raters
    raters: list[str] = field(default_factory=list)
    # apply-rules
    rules: Any = None
    # Filled in when it is written:
    versions: dict[str, str] = field(default_factory=lambda: {"segeval": __version__})
    files: dict[str, str | None] = field(default_factory=dict)  # each with its sha256, if that is known

    @property
    def scoring_version(self) -> str:
        """Of the segeval that scored the cases."""
        return (self.scored_with or self.versions)["segeval"]
