"""The cohort's tables of agreement."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from statistics import fmean, median, variance
from typing import Any

import numpy as np

from segeval.masks.grid import Floats
from segeval.options.raters import RatersOptions
from segeval.options.scoring import Settings
from segeval.run.record import CaseRecord
from segeval.stats.agreement import icc
from segeval.stats.cohort import Cohort, Row
from segeval.stats.images import label_images
from segeval.stats.intervals import (
    FEWEST_FOR_BOOTSTRAP,
    Estimate,
    Subjects,
    mean_estimate,
    percentile_estimate,
    share_estimate,
    subject_numbers,
    subject_sums,
)
from segeval.stats.resampling import resampled_sums
from segeval.stats.summary import COLUMNS, summary_rows
from segeval.stats.table import Table, from_rows
from segeval.studies.raters.case import Rated, RatedLabel

_CASE_COLUMNS = ("case", "label", "raters", "marked_by", "mean_volume_ml", "consensus_ml", "dice", "distance_95_mm")
_METHOD_COLUMNS = ("rater_weighted_dice", "left_out_rater_dice", "method_dice", "dice_difference", "method_clean")
_Statistic = tuple[str, Estimate, int]  # with the number of cases behind it


@dataclass(frozen=True)
class Agreement:
    cases: Mapping[str, Rated]  # in order of name
    raters: Sequence[str]
    labels: Sequence[str]
    subject_of: Mapping[str, str]
    settings: Settings
    options: RatersOptions

    def tables(self) -> dict[str, Table]:
        rows = [self._case_row(case, label) for case in self.cases for label in self.labels]
        summary = [
            {"label": label, "statistic": name, **estimate._asdict(), "n": count}
            for index, label in enumerate(self.labels)
            for name, estimate, count in self._statistics(label, rows[index :: len(self.labels)])
        ]
        return {
            "cases": from_rows((*_CASE_COLUMNS, *(_METHOD_COLUMNS if self.options.pred else ())), rows),
            **self._pair_tables(),
            "summary": from_rows(("label", "statistic", *Estimate._fields, "n"), summary),
        }

    def _rated(self, case: str, label: str) -> RatedLabel:
        return self.cases[case].labels.get(label, self.cases[case].absent)

    def _subjects(self, cases: Sequence[str]) -> Subjects:
        return subject_numbers(self.subject_of[case] for case in cases)

    def _pair_tables(self) -> dict[str, Table]:
        """For each ordered pair, what `evaluate` gives on the cases that both raters have."""
        tables: dict[str, Table] = {"pair_cases": {}, "pairwise": {}}
        for pair in permutations(self.raters, 2):
            records = [CaseRecord(case, "ok") for case, rated in self.cases.items() if pair in rated.absent.pairs]
            rows = [Row(it, label, self._rated(it.case, label).pairs[pair]) for it in records for label in self.labels]
            cohort = Cohort(self.settings, records, list(self.labels), rows, [], [], None)
            cases = {name: cells for name, cells in cohort.cases.items() if name not in ("status", "alignment", "note")}
            subjects = self.subject_of if self.options.subject else None
            images = (label_images(cohort, label, subjects, self.options.seed) for label in self.labels)
            summary = (row for it in images for row in summary_rows(it, cohort.metrics, ()))
            kept = (row for row in summary if row["metric"] != "missing_predictions")
            for table, part in zip(tables.values(), (cases, from_rows(COLUMNS, kept)), strict=True):
                count = len(part["label"])
                for name, cells in {"rater_a": [pair[0]] * count, "rater_b": [pair[1]] * count, **part}.items():
                    table.setdefault(name, []).extend(cells)
        return tables

    def _case_row(self, case: str, label: str) -> dict[str, Any]:
        rated, grid = self._rated(case, label), self.cases[case].grid
        row: dict[str, Any] = {
            "case": case,
            "label": label,
            "raters": len(rated.voxels),
            "marked_by": sum(map(bool, rated.voxels.values())),
            "dice": fmean(rated.dice) if rated.dice else None,
            "distance_95_mm": rated.distance_95_mm,
            "rater_weighted_dice": rated.weighted_dice,
        }
        if grid.physical:
            row["mean_volume_ml"] = fmean(rated.voxels.values()) * grid.voxel_ml
            row["consensus_ml"] = rated.consensus_voxels * grid.voxel_ml
        if rated.method_is_empty is not None and not row["marked_by"]:
            row["method_clean"] = int(rated.method_is_empty)
        if rated.left_out:
            own, method = map(fmean, zip(*rated.left_out, strict=True))
            row.update(left_out_rater_dice=own, method_dice=method, dice_difference=method - own)
        return row

    def _statistics(self, label: str, rows: list[dict[str, Any]]) -> Iterator[_Statistic]:
        seed, shared = self.options.seed, [row for row in rows if row["raters"] > 1]
        counts = {
            "marked_by_all": sum(row["marked_by"] == row["raters"] for row in shared),
            "marked_by_some": sum(0 < row["marked_by"] < row["raters"] for row in shared),
            "marked_by_none": sum(not row["marked_by"] for row in shared),
        }
        yield from ((name, Estimate(count), len(shared)) for name, count in counts.items())
        yield self._mean("dice", rows)
        marked, raters = np.array([[row[column] for row in shared] for column in ("marked_by", "raters")], np.float64)
        subjects = self._subjects([row["case"] for row in shared])
        yield "presence_kappa", fleiss_kappa(marked, raters, subjects, seed), len(shared)
        # Cases that are empty to all would flatter the agreement.
        complete = [row["case"] for row in rows if row["raters"] == len(self.raters) and row["marked_by"]]
        sizes = [
            [voxels * self.cases[case].grid.voxel_ml for voxels in self._rated(case, label).voxels.values()]
            for case in complete
        ]
        yield "volume_icc", icc(sizes, self._subjects(complete), seed), len(complete)
        distances = [row["distance_95_mm"] for row in rows if row["distance_95_mm"] is not None]
        yield "suggested_tolerance_mm", Estimate(median(distances) if distances else None), len(distances)
        if self.options.pred:
            yield from self._method_statistics(label, rows)

    def _method_statistics(self, label: str, rows: list[dict[str, Any]]) -> Iterator[_Statistic]:
        means = [self._mean(column, rows) for column in _METHOD_COLUMNS]
        yield from means
        _, difference, count = means[_METHOD_COLUMNS.index("dice_difference")]
        scores = [[own for own, _ in self._rated(case, label).left_out] for case in self.cases]
        variances = [variance(own) for own in scores if len(own) > 1]
        margin = fmean(variances or [0]) ** 0.5 if self.options.margin is None else self.options.margin
        yield "dice_margin", Estimate(margin), count
        verdict = None
        subjects = {self.subject_of[row["case"]] for row in rows if row.get("dice_difference") is not None}
        if difference.value is not None and len(subjects) >= FEWEST_FOR_BOOTSTRAP:
            # Enough subjects lack an interval only if they all have the same difference.
            low, high = (difference.value if bound is None else bound for bound in difference[1:])
            verdict = 1 if low >= -margin else 0 if high < -margin else None
        yield "within_rater_variation", Estimate(verdict), count

    def _mean(self, column: str, rows: list[dict[str, Any]]) -> _Statistic:
        rows = [row for row in rows if row.get(column) is not None]
        estimate = share_estimate if column == "method_clean" else mean_estimate
        subjects = self._subjects([row["case"] for row in rows])
        return column, estimate([row[column] for row in rows], subjects, self.options.seed), len(rows)


def fleiss_kappa(marked: Floats, raters: Floats, subjects: Subjects, seed: int) -> Estimate:
    """From how many of each case's two or more raters marked it. Undefined if all cases are alike to all."""
    if marked.sum() in (0, raters.sum()):
        return Estimate()
    disagreement = 2 * marked * (raters - marked) / (raters * (raters - 1))
    moments = subject_sums(np.array([np.ones(len(marked)), marked / raters, disagreement]), subjects)

    def kappa(sums: Floats) -> Floats:
        cases, shares, observed = sums
        with np.errstate(invalid="ignore", divide="ignore"):
            values: Floats = 1 - observed / (2 * shares * (1 - shares / cases))
        return values

    value = float(kappa(moments.sum(axis=1)))
    if moments.shape[1] < FEWEST_FOR_BOOTSTRAP:
        return Estimate(value)
    return percentile_estimate(value, kappa(resampled_sums(moments, seed)))
