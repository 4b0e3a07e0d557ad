"""Volumes of cases and lesions, where there is no reference."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from segeval.commands.volumes import VolumesOptions
from segeval.core.grid import Floats, Grid
from segeval.dataset.cases import MaskSet, mask_sets, within_regions
from segeval.labels.resolver import Naming
from segeval.metrics.features import FEATURES, Features, as_table, describe, in_order, stacked, taken
from segeval.metrics.pair import MaskPair
from segeval.options.settings import Settings
from segeval.pipeline.loading import LoadedCase, Masks, Studied, mask_settings
from segeval.pipeline.result import Result
from segeval.pipeline.runner import Study
from segeval.report.display import number
from segeval.stats.bootstrap import quantiles
from segeval.table import Table

ROLE = "mask"
VOLUME_COLUMNS = ("case", "label", "volume_ml", "lesions", "largest_ml", "voxels", "voxel_ml")
_QUANTILES = {"min_ml": 0, "q1_ml": 0.25, "median_ml": 0.5, "q3_ml": 0.75, "max_ml": 1}


@dataclass(frozen=True)
class Measured:
    grid: Grid
    lesions: dict[str, Features]  # by label, from large to small


def measure_case(settings: Settings, case: MaskSet) -> Studied[Measured]:
    loaded = LoadedCase(case, settings)

    def measure(labels: dict[str, Masks]) -> Measured:
        found = {name: MaskPair(masks[ROLE], settings).lesions.pred for name, masks in labels.items()}
        features = {name: describe(lesions, loaded.grid) for name, lesions in found.items()}
        return Measured(loaded.grid, {name: taken(it, in_order(it)) for name, it in features.items()})

    return loaded.study(measure)


def volume_table(cases: Mapping[str, Measured], labels: Sequence[str]) -> Table:
    """A row for every case and every label, also where the case lacks it."""
    rows = []
    for case, measured in cases.items():
        grid, lesions = measured.grid, measured.lesions
        for label in labels:
            sizes = lesions[label]["voxels"].astype(np.int64).tolist() if label in lesions else []
            row: dict[str, Any] = {"case": case, "label": label, "lesions": len(sizes), "voxels": sum(sizes)}
            if grid.physical:
                row.update(volume_ml=sum(sizes) * grid.voxel_ml, largest_ml=max(sizes, default=0) * grid.voxel_ml)
                row.update(voxel_ml=grid.voxel_ml)
            rows.append(row)
    return Table.from_rows(VOLUME_COLUMNS, rows)


def lesion_table(cases: Mapping[str, Measured], labels: Sequence[str]) -> Table:
    table = Table({"case": [], "label": [], "lesion": []})
    parts = []
    for case in sorted(cases):
        for label in filter(cases[case].lesions.__contains__, labels):
            parts.append(cases[case].lesions[label])
            count = len(parts[-1]["voxels"])
            table["case"] += [case] * count
            table["label"] += [label] * count
            table["lesion"] += range(1, count + 1)
    return Table(table | as_table(stacked(parts, FEATURES)))


def volume_summary(volumes: Table, labels: Sequence[str]) -> Table:
    """The volumes are those of the cases that have the label."""
    by_label: dict[str, list[dict[str, Any]]] = {label: [] for label in labels}
    for row in volumes.rows():
        by_label[row["label"]] += [row] if row["status"] == "ok" else []
    summary = []
    for label, rows in by_label.items():
        lesioned = [row for row in rows if row["voxels"]]
        cells: dict[str, Any] = {"label": label, "lesioned": len(lesioned), "lesion_free": len(rows) - len(lesioned)}
        cells["lesions"] = sum(row["lesions"] for row in rows)
        if volumes_ml := sorted(row["volume_ml"] for row in lesioned if row["volume_ml"] is not None):
            cells["mean_ml"] = float(np.mean(volumes_ml))
            cells.update(
                zip(_QUANTILES, quantiles(np.array(volumes_ml), tuple(_QUANTILES.values())).tolist(), strict=True)
            )
        summary.append(cells)
    return Table.from_rows(("label", "lesioned", "lesion_free", "lesions", "mean_ml", *_QUANTILES), summary)


FEWEST_TO_JUDGE = 5
_MAD_TO_SD = 1.4826
_ABSENT_SCORE = 10.0  # for a label that only one case of very many lacks, or has
_RARE_SHARE = 0.2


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
_Key = tuple[str, str | None, int | None]  # case, label and lesion
_Finding = tuple[int, float, str]  # the row, the score and the reason


def review_table(volumes: Table, lesions: Table, least_score: float) -> Table:
    """A row's score is that of its strongest reason."""
    reasons: dict[_Key, list[tuple[float, str]]] = {}

    def add(table: Table, findings: Iterator[_Finding], *, whole_case: bool = False) -> None:
        for row, score, reason in findings:
            lesion = table["lesion"][row] if "lesion" in table else None
            if score >= least_score:
                key = (table["case"][row], None if whole_case else table["label"][row], lesion)
                reasons.setdefault(key, []).append((score, reason))

    by_label = {
        label: [row for row in rows if volumes["status"][row] == "ok"]
        for label, rows in _rows_by_label(volumes).items()
    }
    add(volumes, _outliers(volumes, next(iter(by_label.values()), []), _VOXEL_SIZE, least_score), whole_case=True)
    for rows in by_label.values():
        present = [row for row in rows if volumes["voxels"][row]]
        add(volumes, _rare_presence(rows, present, several_labels=len(by_label) > 1))
        for trait in _CASE_TRAITS:
            add(volumes, _outliers(volumes, present, _in_units(trait, volumes), least_score))
    for rows in _rows_by_label(lesions).values():
        for trait in _LESION_TRAITS:
            add(lesions, _outliers(lesions, rows, _in_units(trait, lesions), least_score))
    ranked = sorted(reasons.items(), key=lambda it: (-round(max(it[1])[0], 6), it[0][0], it[0][1] or "", it[0][2] or 0))
    review = (
        {"rank": rank, "case": case, "label": label, "lesion": lesion, "score": round(max(found)[0], 2)}
        | {"reason": "; ".join(reason for _, reason in sorted(found, reverse=True))}
        for rank, ((case, label, lesion), found) in enumerate(ranked, 1)
    )
    return Table.from_rows(("rank", "case", "label", "lesion", "score", "reason"), review)


def _rows_by_label(table: Table) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    first = 0
    for label, alike in groupby(table["label"]):
        last = first + len(list(alike))
        rows.setdefault(label, []).extend(range(first, last))
        first = last
    return rows


def _in_units(trait: Trait, table: Table) -> Trait:
    """Pictures without a pixel size are judged by their pixels."""
    is_unsized = trait.column == "volume_ml" and all(value is None for value in table["volume_ml"])
    return trait._replace(column="voxels", unit="pixels") if is_unsized else trait


def _outliers(table: Table, rows: list[int], trait: Trait, least_score: float) -> Iterator[_Finding]:
    values = np.array(itemgetter(*rows)(table[trait.column]) if len(rows) >= FEWEST_TO_JUDGE else (), np.float64)
    if (is_undefined := np.isnan(values)).any():
        rows, values = list(compress(rows, ~is_undefined)), values[~is_undefined]
    if len(rows) < FEWEST_TO_JUDGE:
        return
    scaled = np.log(values) if trait.is_ratio else values
    offsets = scaled - _median(scaled)
    scores = offsets / max(_MAD_TO_SD * _median(np.abs(offsets)), trait.least_sd)
    usual = _median(values)
    if "lesion" in table and trait.column in ("volume_ml", "voxels"):
        # An organ dwarfs the specks around it in case after case. One that is too large stands out as a case.
        large = {table["case"][rows[place]] for place in (scores >= least_score).nonzero()[0].tolist()}
        if 2 * len(large) > max(len({table["case"][row] for row in rows}), 2):
            scores = scores.clip(max=0)
    for place in (np.abs(scores) >= least_score).nonzero()[0].tolist():
        if words := trait.high if scores[place] > 0 else trait.low:
            value, median = map(_shown, (float(values[place]), usual))
            measure = f"{value} {trait.unit}".rstrip()
            yield rows[place], abs(float(scores[place])), f"{words}: {measure}, against a median of {median}"


def _shown(value: float) -> str:
    """A speck's volume is not rounded to nothing."""
    if value < 0.01:
        return np.format_float_positional(value, precision=2, fractional=False, trim="-")
    return number(value, "mL") if value % 1 else f"{value:.0f}"


def _median(values: Floats) -> float:
    return float(quantiles(np.sort(values), (0.5,))[0])


def _rare_presence(rows: list[int], present: list[int], *, several_labels: bool) -> Iterator[_Finding]:
    """A label that nearly every case has, where it is absent. Among several labels, also the reverse."""
    if len(rows) < FEWEST_TO_JUDGE:
        return
    absent = sorted(set(rows) - set(present))
    odd = [(absent, f"absent, though {len(present):,} of {len(rows):,} cases have this label")]
    if several_labels:
        odd.append((present, f"present, though {len(absent):,} of {len(rows):,} cases lack this label"))
    for few, reason in odd:
        if len(few) <= _RARE_SHARE * len(rows):
            # From the top score down to half of it, where a fifth of the cases are like this.
            score = _ABSENT_SCORE / (1 + (len(few) / len(rows) / _RARE_SHARE) ** 0.5)
            yield from ((row, score, reason) for row in few)


def run_volumes(options: VolumesOptions) -> Result:
    """Measure each case and lesion, and rank the outliers: the tables `volumes`, `lesions`, `review` and `summary`."""
    settings = mask_settings(options)
    cases = within_regions(mask_sets({ROLE: (options.masks, "MASKS")}, options), options)
    study = Study("volumes", options, "summary", [options.masks, options.images, options.roi])
    with study.open(cases, ("volumes.csv", "lesions.csv", "review.csv")):
        studied = study.by_name(partial(measure_case, settings), cases)
        naming = Naming(list(studied.values()), [ROLE], settings)
        measured = {name: Measured(it.apart.grid, naming.renamed(it.apart.lesions)) for name, it in studied.items()}
        notes = {name: [note.removeprefix(f"{ROLE}: ") for note in it.notes] for name, it in studied.items()}
        study.note(*naming.notes)
        study.note_cases(notes)
        if len(measured) < FEWEST_TO_JUDGE:
            study.note(f"with fewer than {FEWEST_TO_JUDGE} cases, no case can be judged an outlier")
        volumes = study.with_status(volume_table(measured, naming.names), naming.names, notes)
        lesions = lesion_table(measured, naming.names)
        tables = {
            "volumes": volumes,
            "lesions": lesions,
            "review": review_table(volumes, lesions, options.outlier_score),
            "summary": volume_summary(volumes, naming.names),
        }
        return study.finish(tables, {"labels": naming.names}, naming.failure)
