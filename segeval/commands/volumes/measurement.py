"""Volumes of cases and lesions, where there is no reference, and the outliers among them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from segeval.commands import write_report
from segeval.commands.volumes import VolumesOptions
from segeval.core.grid import Floats
from segeval.core.region import Array
from segeval.dataset.cases import Role
from segeval.metrics.aligned import AlignedCase, Members
from segeval.metrics.features import FEATURES, Features, as_table, describe, in_order, stacked, taken
from segeval.notes import Note
from segeval.pipeline.command import Command, Outputs, Result, Run
from segeval.pipeline.runner import run_command
from segeval.pipeline.studies import StudyCohort, study_case
from segeval.reports.display import number
from segeval.results.records import CaseRecord
from segeval.stats.bootstrap import quantiles
from segeval.table import Table

_ROLE = "mask"
_VOLUME_COLUMNS = ("case", "label", "volume_ml", "lesions", "largest_ml", "voxels", "voxel_ml")
_LESION_COLUMNS = ("case", "label", "lesion", *FEATURES)
_QUANTILES = {"min_ml": 0, "q1_ml": 0.25, "median_ml": 0.5, "q3_ml": 0.75, "max_ml": 1}
FEWEST_TO_JUDGE = 5
_MAD_TO_SD = 1.4826
_ABSENT_SCORE = 10.0  # for a label that only one case of very many lacks, or has
_RARE_PROPORTION = 0.2


class Trait(NamedTuple):
    column: str
    low: str | None  # the words for a low value; None if that is no cause for a review
    high: str
    unit: str
    least_sd: float  # a spread below this is chance, and would make outliers of trifles
    is_ratio: bool = True  # judged on a log scale


_CASE_TRAITS = (
    Trait("volume_ml", "small volume", "large volume", "mL", 0.1),
    Trait("lesions", "few lesions", "many lesions", "", 0.4),
)
_VOXEL_SIZE = Trait("voxel_ml", "small voxels (check the header)", "large voxels (check the header)", "mL", 0.6)
_LESION_TRAITS = (
    Trait("volume_ml", "small lesion", "large lesion", "mL", 0.3),
    Trait("elongation", None, "elongated", "times as long as wide", 0.25),
    Trait("flatness", None, "flat", "times as wide as thick", 0.25),
    Trait("off_centre_mm", "near the image's centre", "far from the image's centre", "mm", 10, is_ratio=False),
)
_Columns = dict[str, Array]
_Finding = tuple[int, float, str]  # the row, the score and the reason


@dataclass(frozen=True)
class Measured:
    voxel_ml: float | None  # None for a 2D image without a pixel size
    lesions: dict[str, Features]  # by label, from large to small


def measure_case(case: AlignedCase, run: Run[VolumesOptions]) -> CaseRecord:
    def measure(labels: Mapping[str, Members]) -> Measured:
        lesions = {}
        for name, members in labels.items():
            pair = case.measured_pair(None, _ROLE, members)
            features = describe(pair.lesions.pred, pair.grid)
            # Contours are filled on a finer lattice, so they hold fractions of the case's voxels.
            features["voxels"] = features["voxels"] * (pair.grid.voxel_ml / case.grid.voxel_ml)
            lesions[name] = taken(features, in_order(features))
        return Measured(case.grid.voxel_ml if case.grid.physical else None, lesions)

    return study_case(case, measure)


def reduce_cases(records: Sequence[CaseRecord], run: Run[VolumesOptions]) -> Outputs:
    cohort, rule = StudyCohort(records, run, Measured), run.rule(_ROLE)
    rows, parts = [], []
    for case, measured in cohort.results.items():
        found = cohort.renamed(measured.lesions)
        for label in cohort.names:
            is_absent = bool(cohort.absent(case, label))
            if is_absent and rule == "skip":
                continue
            voxels = found[label]["voxels"] if label in found else np.zeros(0)
            row = {"case": case, "label": label}
            # No volume is the worst one, and an absent structure must not pass for a lesion-free image.
            is_unknown = is_absent and (rule == "refuse" or (rule == "worst" and not len(voxels)))
            rows.append(row if is_unknown else row | _volumes(voxels, measured.voxel_ml))
            if len(voxels) and not is_unknown:
                names = {column: np.array([name], object).repeat(len(voxels)) for column, name in row.items()}
                parts.append(found[label] | names | {"lesion": np.arange(1, len(voxels) + 1)})
    volumes = Table.from_rows(_VOLUME_COLUMNS, rows)
    known = volumes.take([place for place, voxels in enumerate(volumes["voxels"]) if voxels is not None])
    by_label = {label: known.take([]) for label in cohort.names} | known.group_by("label")
    tables = {
        "volumes": cohort.with_status(volumes),
        "lesions": as_table(stacked(parts, _LESION_COLUMNS)),
        "review": _review(known, parts, run.options.outlier_score),
        "summary": _summary(by_label),
    }
    notes = list(cohort.notes)
    if len(cohort.results) < FEWEST_TO_JUDGE:
        notes.append(
            Note("too_few_cases", f"with fewer than {FEWEST_TO_JUDGE} cases, no case can be identified as an outlier")
        )
    return Outputs(tables, notes, {"labels": cohort.names}, failures=cohort.failures)


def _volumes(lesion_voxels: Array, voxel_ml: float | None) -> dict[str, Any]:
    voxels, largest = float(lesion_voxels.sum()), float(lesion_voxels.max(initial=0))
    row = {"lesions": len(lesion_voxels), "voxels": math.ceil(round(voxels, 6)), "voxel_ml": voxel_ml}
    return row if voxel_ml is None else row | {"volume_ml": voxels * voxel_ml, "largest_ml": largest * voxel_ml}


def _summary(by_label: Mapping[str, Table]) -> Table:
    """The volumes are those of the cases that have the label."""
    rows = []
    for label, cases in by_label.items():
        free = cases["voxels"].count(0)
        row: dict[str, Any] = {"label": label, "lesioned": cases.row_count - free, "lesion_free": free}
        row["lesions"] = sum(cases["lesions"])
        if volumes_ml := sorted(filter(None, cases["volume_ml"])):
            row["mean_ml"] = float(np.mean(volumes_ml))
            row.update(
                zip(_QUANTILES, quantiles(np.array(volumes_ml), tuple(_QUANTILES.values())).tolist(), strict=True)
            )
        rows.append(row)
    return Table.from_rows(("label", "lesioned", "lesion_free", "lesions", "mean_ml", *_QUANTILES), rows)


def _review(volumes: Table, lesions: Sequence[_Columns], least_score: float) -> Table:
    """`lesions` has a part for each case and label. A row's score is that of its strongest reason."""
    reasons: dict[tuple[str, str | None, int | None], list[tuple[float, str]]] = {}  # by case, label and lesion

    def add(columns: _Columns, findings: Iterator[_Finding]) -> None:
        for row, score, reason in findings:
            if score >= least_score:
                label = columns["label"][row] if "label" in columns else None
                lesion = int(columns["lesion"][row]) if "lesion" in columns else None
                reasons.setdefault((columns["case"][row], label, lesion), []).append((score, reason))

    # 2D images without a pixel size are judged by their pixels.
    size: dict[str, Any] = {} if any(volumes["voxel_ml"]) else {"column": "voxels", "unit": "pixels"}

    def judge(columns: _Columns, *traits: Trait) -> None:
        for trait in traits:
            add(
                columns,
                _outliers(columns, trait._replace(**size) if trait.column == "volume_ml" else trait, least_score),
            )

    voxel_ml = dict(zip(volumes["case"], volumes["voxel_ml"], strict=True))
    judge({"case": np.array(list(voxel_ml), object), "voxel_ml": np.array(list(voxel_ml.values()))}, _VOXEL_SIZE)
    by_label, lesions_by_label = volumes.group_by("label"), defaultdict(list)
    judged = ("case", "label", "lesion", "voxels", *(trait.column for trait in _LESION_TRAITS))
    for part in lesions:
        lesions_by_label[part["label"][0]].append(part)
    for label, table in by_label.items():
        cases = {name: np.array(cells, object) for name, cells in table.items()}
        is_present = cases["voxels"] > 0
        add(cases, _rare_presence(is_present, several_labels=len(by_label) > 1))
        judge(taken(cases, is_present), *_CASE_TRAITS)
        judge(stacked(lesions_by_label[label], judged), *_LESION_TRAITS)
    for found in reasons.values():
        found.sort(reverse=True)
    keys = sorted(reasons, key=lambda key: (-round(reasons[key][0][0], 6), key[0], key[1] or "", key[2] or 0))
    return Table(
        rank=list(range(1, len(keys) + 1)),
        case=[case for case, _, _ in keys],
        label=[label for _, label, _ in keys],
        lesion=[lesion for _, _, lesion in keys],
        score=[round(reasons[key][0][0], 2) for key in keys],
        reason=["; ".join([words for _, words in reasons[key]]) for key in keys],
    )


def _outliers(columns: _Columns, trait: Trait, least_score: float) -> Iterator[_Finding]:
    values = columns[trait.column].astype(np.float64)
    rows = (~np.isnan(values)).nonzero()[0]
    if len(rows) < FEWEST_TO_JUDGE:
        return
    values = values[rows]
    scaled = np.log(values) if trait.is_ratio else values
    offsets = scaled - _median(scaled)
    scores = offsets / max(_MAD_TO_SD * _median(np.abs(offsets)), trait.least_sd)
    usual = _shown(_median(values))
    if "lesion" in columns and trait.column in ("volume_ml", "voxels"):
        # An organ dwarfs the specks around it in case after case. One that is too large stands out as a case.
        cases = columns["case"][rows]
        if 2 * len(set(cases[scores >= least_score])) > max(len(set(cases)), 2):
            scores = scores.clip(max=0)
    listed = np.abs(scores) >= least_score

    @cache  # very many lesions share few values
    def reason(value: float, is_high: bool) -> str:
        measure = f"{_shown(value)} {trait.unit}".rstrip()
        return f"{trait.high if is_high else trait.low}: {measure}, against a median of {usual}"

    for row, score, value in zip(*(column[listed].tolist() for column in (rows, scores, values)), strict=True):
        if score > 0 or trait.low:
            yield row, abs(score), reason(value, score > 0)


def _shown(value: float) -> str:
    """A speck's volume is not rounded to nothing."""
    if value < 0.01:
        return np.format_float_positional(value, precision=2, fractional=False, trim="-")
    return number(value, "mL") if value % 1 else f"{value:.0f}"


def _median(values: Floats) -> float:
    return float(quantiles(np.sort(values), (0.5,))[0])


def _rare_presence(is_present: Array, *, several_labels: bool) -> Iterator[_Finding]:
    """A label that nearly every case has, where it is absent. Among several labels, also the reverse."""
    cases, present, absent = len(is_present), is_present.nonzero()[0], (~is_present).nonzero()[0]
    if cases < FEWEST_TO_JUDGE:
        return
    odd = [(absent, f"absent, though {len(present):,} of {cases:,} cases have this label")]
    if several_labels:
        odd.append((present, f"present, though {len(absent):,} of {cases:,} cases lack this label"))
    for few, reason in odd:
        if len(few) <= _RARE_PROPORTION * cases:
            # From the top score down to half of it, where a fifth of the cases are like this.
            score = _ABSENT_SCORE / (1 + (len(few) / cases / _RARE_PROPORTION) ** 0.5)
            yield from ((row, score, reason) for row in few.tolist())


def _roles(options: VolumesOptions) -> list[Role]:
    return [Role(_ROLE, options.masks, "MASKS")]


COMMAND = Command(
    "volumes",
    VolumesOptions,
    measure_case,
    reduce_cases,
    roles=_roles,
    result_type=Measured,
    files=("volumes.csv", "lesions.csv", "review.csv"),
    write_report=write_report,
)


def run_volumes(options: VolumesOptions) -> Result:
    """Measure each case and lesion, and rank the outliers: the tables `volumes`, `lesions`, `review` and `summary`."""
    return run_command(COMMAND, options)
