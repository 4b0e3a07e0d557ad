"""The cohort's tables of agreement."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from pathlib import Path
from statistics import fmean, median, variance
from typing import Any

import numpy as np

from segeval.commands.raters import RatersOptions
from segeval.commands.raters.consensus import MapSpool, Rated, RatedLabel, layout_notes, rate_case
from segeval.core.grid import Floats
from segeval.dataset.cases import AUTOMATIC, MaskSet, expecting_automatic, mask_sets, within_regions
from segeval.dataset.discovery import case_name
from segeval.errors import UsageError, format_list, pluralize
from segeval.io.formats import split_extension
from segeval.labels.resolver import Naming
from segeval.metrics.aligned import label_plan
from segeval.metrics.registry import chosen_metrics
from segeval.options.settings import Settings
from segeval.pipeline.loading import mask_settings
from segeval.pipeline.result import Result
from segeval.pipeline.runner import Study, subjects_of
from segeval.results.records import CaseRecord
from segeval.stats.bootstrap import resampled_sums
from segeval.stats.cohort import Cohort, Row
from segeval.stats.findings import icc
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
from segeval.stats.summary import COLUMNS, summary_rows
from segeval.table import Table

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
            "cases": Table.from_rows((*_CASE_COLUMNS, *(_METHOD_COLUMNS if self.options.pred else ())), rows),
            **self._pair_tables(),
            "summary": Table.from_rows(("label", "statistic", *Estimate._fields, "n"), summary),
        }

    def _rated(self, case: str, label: str) -> RatedLabel:
        return self.cases[case].labels.get(label, self.cases[case].absent)

    def _subjects(self, cases: Sequence[str]) -> Subjects:
        return subject_numbers(self.subject_of[case] for case in cases)

    def _pair_tables(self) -> dict[str, Table]:
        """For each ordered pair, what `evaluate` gives on the cases that both raters have."""
        tables: dict[str, Table] = {"pair_cases": Table(), "pairwise": Table()}
        for pair in permutations(self.raters, 2):
            records = [CaseRecord(case, "ok") for case, rated in self.cases.items() if pair in rated.absent.pairs]
            rows = [Row(it, label, self._rated(it.case, label).pairs[pair]) for it in records for label in self.labels]
            cohort = Cohort(self.settings, records, list(self.labels), rows, [], [], None)
            cases = {name: cells for name, cells in cohort.cases.items() if name not in ("status", "alignment", "note")}
            subjects = self.subject_of if self.options.subject else None
            images = (label_images(cohort, label, subjects, self.options.seed) for label in self.labels)
            summary = (row for it in images for row in summary_rows(it, cohort.metrics, ()))
            kept = (row for row in summary if row["metric"] != "missing_predictions")
            for table, part in zip(tables.values(), (cases, Table.from_rows(COLUMNS, kept)), strict=True):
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


_FILES = ("cases.csv", "pair_cases.csv", "pairwise.csv")
_ONLY_FOR_EVALUATE = ("protocol", "confusion", "lesion_distances")  # not refused, as one config file may serve both


def run_raters(options: RatersOptions) -> Result:
    """Measure how raters agree: the tables `summary`, `pairwise`, `pair_cases` and `cases`.

    With `out`, also write their consensus and agreement maps.
    """
    idle = [f"--{name.replace('_', '-')}" for name in _ONLY_FOR_EVALUATE if getattr(options, name)]
    settings, raters = replace(mask_settings(options), protocol=None, confusion=False), _rater_names(options)
    chosen_metrics(settings)  # refuses unknown ones
    paths = {rater: (path, "MASKS") for rater, path in zip(raters, options.masks, strict=True)}
    paths |= {} if options.pred is None else {AUTOMATIC: (options.pred, "--pred")}
    found = mask_sets(paths, options)
    cases = [case for case in found if case.masks.keys() != {AUTOMATIC}]
    unrated = [case.name for case in found if case.masks.keys() == {AUTOMATIC}]
    _refuse_lone_raters(cases, raters, options)
    if options.pred is not None:
        cases = expecting_automatic(cases, options.missing, options.pred, unrated)
    cases = within_regions(cases, options)
    subject_of = subjects_of(cases, options)
    inputs = [*options.masks, options.pred, options.images, options.roi, options.metadata]
    with Study("raters", options, "summary", inputs).open(cases, _FILES) as study, closing(MapSpool()) as spool:
        if idle:
            study.note(f"`raters` writes no table for {format_list(idle)}: use `evaluate` on two raters")
        if unrated:
            study.note(
                f"{pluralize(len(unrated), 'prediction')} without a rater's mask, not scored: {format_list(unrated)}"
            )
        study.note_cases({case.name: _gaps(case, raters) for case in cases})
        studied = {}
        for case, outcome in study.run(partial(rate_case, settings, options), cases):
            studied[case.name] = outcome
            spool.take(case.name, outcome)
        naming = Naming([studied[name] for name in sorted(studied)], list(paths), settings)
        naming.check_tolerances(settings, len(studied))
        study.note(*naming.notes)
        study.note_cases({name: case.notes for name, case in studied.items()})
        rated = {name: naming.found(studied[name]) for name in sorted(studied)}
        rated = {name: replace(it, labels=naming.renamed(it.labels)) for name, it in rated.items()}
        if options.out is not None and not naming.failure:
            for files in spool.files(rated, naming, label_plan(settings).ignored):
                study.write(files)
            study.note(*layout_notes(rated, naming.names))
        tables = Agreement(rated, raters, naming.names, subject_of, settings, options).tables()
        tables["cases"] = study.with_status(tables["cases"], naming.names, {it: studied[it].notes for it in studied})
        return study.finish(tables, {"raters": raters, "labels": naming.names}, naming.failure)


def _rater_names(options: RatersOptions) -> list[str]:
    """The shortest ends of the paths that tell them apart, unless names were given."""
    if len(options.masks) < 2:
        raise UsageError("MASKS", "agreement takes two raters or more", "Give a folder for each")
    paths = [os.path.abspath(path) for path in options.masks]  # noqa: PTH100 - a link keeps the name that it was given
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise UsageError("MASKS", "a rater's masks are given twice", "Give each once")
    if options.names:
        names = [name.strip() for text in options.names for name in text.split(",")]
        if len(set(names) - {"", AUTOMATIC}) != len(names) or len(names) != len(paths):
            cause = f"{pluralize(len(paths), 'rater')} need as many different names, other than {AUTOMATIC}"
            raise UsageError("--names", cause, "Give them in the order of the masks")
        return names
    parts = [Path(case_name(path)).parts for path in paths]
    while len({own[-1] for own in parts}) == 1 and min(map(len, parts)) > 1:  # as in a/masks and b/masks
        parts = [own[:-1] for own in parts]
    for count in range(1, max(map(len, parts))):
        names = [split_extension("/".join(own[-count:]))[0] for own in parts]
        if len(set(names) - {AUTOMATIC}) == len(names):
            return names
    return list(map(case_name, paths))


def _refuse_lone_raters(cases: Sequence[MaskSet], raters: Sequence[str], options: RatersOptions) -> None:
    shared = {role for case in cases if len(case.masks.keys() - {AUTOMATIC}) > 1 for role in case.masks}
    for rater, path in zip(raters, options.masks, strict=True):
        if rater not in shared:
            own = format_list((case.name for case in cases if rater in case.masks), 3)
            raise UsageError(path, f"no other rater has any of its cases ({own})", "Name each case's files alike")


def _gaps(case: MaskSet, raters: Sequence[str]) -> list[str]:
    gaps = [f"no mask by {rater}" for rater in raters if rater not in case.masks]
    return gaps if len(raters) - len(gaps) > 1 else [*gaps, "one rater only, whose mask is the consensus"]
