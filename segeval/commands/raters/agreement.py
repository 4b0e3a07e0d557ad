"""How raters agree, and how a method compares with them: in each case, then in the cohort."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, permutations
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from segeval.commands import write_report
from segeval.commands.raters import RatersOptions
from segeval.commands.raters.consensus import Maps, Votes, pack
from segeval.core.grid import Floats, Grid
from segeval.core.region import Region
from segeval.dataset.cases import AUTOMATIC, ROI, Case, Role
from segeval.dataset.discovery import case_name
from segeval.errors import UsageError, format_list
from segeval.io.formats import split_extension
from segeval.io.writing import default_extension, label_map, stored_axes
from segeval.labels.names import is_number
from segeval.metrics.aligned import AlignedCase, Members
from segeval.metrics.protocols import with_implied_settings
from segeval.metrics.registry import Kind, Value, chosen_metrics
from segeval.metrics.surfaces import DirectedDistances
from segeval.notes import Note
from segeval.options.settings import Settings
from segeval.pipeline.command import Command, Outputs, Result, Run
from segeval.pipeline.loading import are_disjoint
from segeval.pipeline.runner import run_command
from segeval.pipeline.scoring import score_pair
from segeval.pipeline.studies import StudyCohort, study_case
from segeval.results.records import CaseRecord
from segeval.stats.agreement import icc
from segeval.stats.bootstrap import resampled_sums
from segeval.stats.estimates import IntervalMethod, mean_estimate, share_estimate
from segeval.stats.images import plain_images
from segeval.stats.intervals import (
    FEWEST_FOR_INTERVAL,
    Estimate,
    Subjects,
    percentile_estimate,
    subject_numbers,
    subject_sums,
)
from segeval.stats.summary import COLUMNS, summary_rows
from segeval.table import Table

_CASE_COLUMNS = ("case", "label", "raters", "marked_by", "mean_volume_ml", "consensus_ml", "dice", "distance_95_mm")
_METHOD_COLUMNS = ("rater_weighted_dice", "left_out_rater_dice", "method_dice", "dice_difference", "method_clean")
_RATER_COLUMNS = ("label", "rater", "dice", "ci_low", "ci_high", "n")
_DIFFERENCE_COLUMNS = ("difference", "difference_ci_low", "difference_ci_high", "difference_n")
_Statistic = tuple[str, Estimate, int]  # with the number of cases behind it


@dataclass
class RatedLabel:
    voxels: dict[str, float]  # by rater, of those who vote
    pairs: dict[str, dict[str, dict[str, Value]]]  # by the rater who is the reference, then by the other
    dice: list[float] = field(default_factory=list)  # of each pair in which either rater marked a voxel
    distance_95_mm: float | None = None
    consensus_voxels: int = 0
    method_is_clean: bool | None = None
    weighted_dice: float | None = None
    # Dice against each rater who marked something: by that rater, and then by the one who is scored.
    rater_dice: dict[str, dict[str, float]] = field(default_factory=dict)
    method_dice: dict[str, float] = field(default_factory=dict)

    def scores(self, raters: Sequence[str]) -> dict[str, float]:
        """The mean Dice of these raters against each other rater, and the method's against the same masks."""
        pairs = [(other, rater) for other, dice in self.rater_dice.items() for rater in raters if rater in dice]
        if not pairs:
            return {}
        own = fmean(self.rater_dice[other][rater] for other, rater in pairs)
        if not self.method_dice:
            return {"left_out_rater_dice": own}
        method = fmean(self.method_dice[other] for other, _ in pairs)
        return {"left_out_rater_dice": own, "method_dice": method, "dice_difference": method - own}


@dataclass(frozen=True)
class Rated:
    labels: dict[str, RatedLabel]
    unmarked: RatedLabel  # for any label that no mask has
    maps: Maps


def rate_case(case: AlignedCase, run: Run[RatersOptions]) -> CaseRecord:
    raters = [role for role in case.masks if role != AUTOMATIC]
    grid = replace(case.grid, frame_of_reference=None, patient_id=None, series_uid=None)  # these are never stored
    axes = stored_axes(next(case.sources[role] for role in case.masks if role in case.sources), grid)

    def voters(members: Members) -> list[str]:
        return [rater for rater in raters if not (run.rule(rater) == "skip" and case.lacks(rater, members))]

    unmarked = _rate_label(case, voters(Members()), Members(), run.settings)

    def rate(labels: Mapping[str, Members]) -> Rated:
        def regions(role: str, names: Sequence[str]) -> list[Region]:
            return [case.carried(role, labels[name]).pred for name in names]

        rated = {name: _rate_label(case, voters(members), members, run.settings) for name, members in labels.items()}
        is_label_map = all(is_number(name) and len(rated[name].voxels) == len(raters) for name in labels) and all(
            are_disjoint(regions(rater, list(labels))) for rater in raters
        )
        maps = Maps(grid, axes, is_label_map, {}, {}, pack(case.area.ignored.numbered(1)))
        for names in [list(labels)] if is_label_map else [[name] for name in labels]:
            if not names or not (voting := list(rated[names[0]].voxels)):
                continue
            marks = [label_map(enumerate(regions(rater, names), 1)) for rater in voting]
            votes = Votes.of(marks, case.area.image_voxels)
            maps.support[names[0]] = pack(votes.support())
            for name, region in votes.consensus(names, run.options.voting).items():
                maps.consensus[name], rated[name].consensus_voxels = pack(region.numbered(1)), region.voxels
        return Rated(rated, unmarked, maps)

    return study_case(case, rate)


def _rate_label(case: AlignedCase, raters: Sequence[str], members: Members, settings: Settings) -> RatedLabel:
    masks = {rater: case.measured(rater, members) for rater in raters}
    regions = {rater: own.pred for rater, own in masks.items()}
    sizes = {rater: own.pred.voxels * (own.grid.voxel_ml / case.grid.voxel_ml) for rater, own in masks.items()}
    rated = RatedLabel(sizes, {rater: {} for rater in raters})
    distances: list[DirectedDistances] = []
    for one, other in combinations(raters, 2):
        forth, back = case.measured_pair(one, other, members), case.measured_pair(other, one, members)
        if forth.ref and forth.pred and forth.grid.physical:
            measured = forth.surface_distances
            distances += (measured.there, measured.back)
            # Measured once for both orders.
            vars(back)["surface_distances"] = measured._replace(there=measured.back, back=measured.there)
        rated.pairs[one][other], rated.pairs[other][one] = score_pair(forth, settings), score_pair(back, settings)
        if forth.ref or forth.pred:
            rated.dice.append(2 * forth.shared_voxels / (forth.ref.voxels + forth.pred.voxels))
            for reference, scored in ((one, other), (other, one)):
                if regions[reference]:
                    rated.rater_dice.setdefault(reference, {})[scored] = rated.dice[-1]
    if distances:
        distances_mm = np.concatenate([part.distances_mm for part in distances])
        weights = np.concatenate([part.weights for part in distances])
        rated.distance_95_mm = DirectedDistances(distances_mm, weights).percentile(95)
    if AUTOMATIC in case.masks:
        method = case.measured(AUTOMATIC, members)
        rated.method_is_clean = not method.has_prediction
        if marked := sum(region.voxels for region in regions.values()):
            shared = {rater: (region & method.pred).voxels for rater, region in regions.items() if region}
            rated.weighted_dice = 2 * sum(shared.values()) / (marked + len(raters) * method.pred.voxels)
            for rater, voxels in shared.items():
                rated.method_dice[rater] = 2 * voxels / (regions[rater].voxels + method.pred.voxels)
    return rated


@dataclass(frozen=True)
class Agreement:
    rated: Mapping[tuple[str, str], RatedLabel]  # by case and label, in that order
    grids: Mapping[str, Grid]  # by case
    raters: Sequence[str]
    labels: Sequence[str]
    run: Run[RatersOptions]

    @property
    def method(self) -> IntervalMethod:
        return IntervalMethod(self.run.options.subjects.interval, self.run.options.subjects.seed)

    def tables(self) -> dict[str, Table]:
        rows = [self._case_row(case, label) for case, label in self.rated]
        by_label: dict[str, list[dict[str, Any]]] = {label: [] for label in self.labels}
        for row in rows:
            by_label[row["label"]].append(row)
        by_rater = {label: [self._rater_row(label, rater) for rater in self.raters] for label in self.labels}
        rater_columns = (*_RATER_COLUMNS, *(("method_dice", *_DIFFERENCE_COLUMNS) if self.run.predictions else ()))
        summary = [
            {"label": label, "statistic": name, **estimate._asdict(), "n": count}
            for label, own in by_label.items()
            for name, estimate, count in self._statistics(label, own, by_rater[label])
        ]
        return {
            "cases": Table.from_rows((*_CASE_COLUMNS, *(_METHOD_COLUMNS if self.run.predictions else ())), rows),
            **self._pair_tables(),
            "by_rater": Table.from_rows(rater_columns, [row for own in by_rater.values() for row in own]),
            "summary": Table.from_rows(("label", "statistic", *Estimate._fields, "n"), summary),
        }

    def _subjects(self, cases: Sequence[str]) -> Subjects:
        return subject_numbers(self.run.subjects[case] for case in cases)

    def _pair_tables(self) -> dict[str, Table]:
        """For each ordered pair, what `evaluate` gives on the cases that both raters have."""
        metrics, options = chosen_metrics(self.run.settings.metrics), self.run.options.subjects
        cases, summary = [], []
        for one, other in permutations(self.raters, 2):
            pair = {"rater_a": one, "rater_b": other}
            by_label: dict[str, list[dict[str, Any]]] = {label: [] for label in self.labels}
            for (case, label), rated in self.rated.items():
                if scores := rated.pairs.get(one, {}).get(other):
                    cases.append({**pair, "case": case, "label": label, **scores})
                    by_label[label].append(cases[-1])
            for label, rows in by_label.items():
                subjects = self._subjects([row["case"] for row in rows]) if options.subject else None
                described = summary_rows(plain_images(label, rows, metrics, subjects, self.method), metrics, ())
                summary += [pair | row for row in described if row["metric"] != "missing_predictions"]
        columns = ("case", "label", "lesioned", "clean", "pred_outside_ml", *(metric.name for metric in metrics))
        return {
            "pair_cases": Table.from_rows(("rater_a", "rater_b", *columns), cases),
            "pairwise": Table.from_rows(("rater_a", "rater_b", *COLUMNS), summary),
        }

    def _case_row(self, case: str, label: str) -> dict[str, Any]:
        rated, grid = self.rated[case, label], self.grids[case]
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
        if rated.method_is_clean is not None and not row["marked_by"]:
            row["method_clean"] = int(rated.method_is_clean)
        return row | rated.scores(self.raters) if rated.method_dice else row

    def _statistics(
        self, label: str, rows: list[dict[str, Any]], by_rater: list[dict[str, Any]]
    ) -> Iterator[_Statistic]:
        seed, shared = self.run.options.subjects.seed, [row for row in rows if row["raters"] > 1]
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
            [voxels * self.grids[case].voxel_ml for voxels in self.rated[case, label].voxels.values()]
            for case in complete
        ]
        yield "volume_icc", icc(sizes, self._subjects(complete), self.method), len(complete)
        distances = [row["distance_95_mm"] for row in rows if row["distance_95_mm"] is not None]
        yield "suggested_tolerance_mm", Estimate(median(distances) if distances else None), len(distances)
        if self.run.predictions:
            yield from self._method_statistics(rows, by_rater)

    def _method_statistics(self, rows: list[dict[str, Any]], by_rater: list[dict[str, Any]]) -> Iterator[_Statistic]:
        yield from (self._mean(column, rows) for column in _METHOD_COLUMNS)
        if (margin := self.run.options.margin) is not None:
            count = sum(row.get("dice_difference") is not None for row in rows)
            yield "dice_margin", Estimate(margin), count
            yield "non_inferior", Estimate(_verdict(by_rater, margin)), count

    def _rater_row(self, label: str, rater: str) -> dict[str, Any]:
        """One rater, and the method in that rater's place, against each of the other raters."""
        rows = []
        for case in self.grids:
            if (rated := self.rated.get((case, label))) and (scores := rated.scores([rater])):
                rows.append({"case": case, **scores})
        _, dice, count = self._mean("left_out_rater_dice", rows)
        row = {"label": label, "rater": rater, "dice": dice.value, "ci_low": dice.ci_low, "ci_high": dice.ci_high}
        row["n"], row["method_dice"] = count, self._mean("method_dice", rows)[1].value
        _, difference, count = self._mean("dice_difference", rows)
        return row | dict(zip(_DIFFERENCE_COLUMNS, (*difference, count), strict=True))

    def _mean(self, column: str, rows: list[dict[str, Any]]) -> _Statistic:
        rows = [row for row in rows if row.get(column) is not None]
        values, subjects = [row[column] for row in rows], self._subjects([row["case"] for row in rows])
        if column == "method_clean":
            return column, share_estimate(values, subjects, self.method), len(rows)
        kind = Kind.SIGNED if column == "dice_difference" else Kind.SCORE
        return column, mean_estimate(values, kind, subjects, self.method).within(-1, 1), len(rows)


def _verdict(by_rater: list[dict[str, Any]], margin: float) -> int | None:
    """1 only if the method is non-inferior to every rater, since one careless rater lowers the raters' mean."""
    limits = [(row["difference_ci_low"], row["difference_ci_high"]) for row in by_rater if row["difference_n"]]
    if any(high is not None and high < -margin for _, high in limits):
        return 0
    return 1 if limits and all(low is not None and low > -margin for low, _ in limits) else None


def fleiss_kappa(marked: Floats, raters: Floats, subjects: Subjects, seed: int) -> Estimate:
    """From how many of each case's two or more raters marked it. Undefined if all cases are alike to all."""
    if marked.sum() in (0, raters.sum()):
        return Estimate()
    disagreement = 2 * marked * (raters - marked) / (raters * (raters - 1))
    moments = subject_sums(np.array([np.ones(len(marked)), marked / raters, disagreement]), subjects)

    def kappa(sums: Floats) -> Floats:
        cases, proportions, observed = sums
        with np.errstate(invalid="ignore", divide="ignore"):
            values: Floats = 1 - observed / (2 * proportions * (1 - proportions / cases))
        return values

    value = float(kappa(moments.sum(axis=1)))
    if moments.shape[1] < FEWEST_FOR_INTERVAL:
        return Estimate(value)
    return percentile_estimate(value, kappa(resampled_sums(moments, seed)))


def reduce_cases(records: Sequence[CaseRecord], run: Run[RatersOptions]) -> Outputs:
    cohort = StudyCohort(records, run, Rated)
    raters = [role.name for role in run.roles if not role.is_prediction]
    rated = dict(_counted_labels(cohort, run))
    maps = {
        case: replace(
            found.maps, consensus=cohort.renamed(found.maps.consensus), support=cohort.renamed(found.maps.support)
        )
        for case, found in cohort.results.items()
    }
    tables = Agreement(rated, {case: own.grid for case, own in maps.items()}, raters, cohort.names, run).tables()
    tables["cases"] = cohort.with_status(tables["cases"])
    notes = [*_coverage_notes(records, raters), *cohort.notes]
    if run.options.settings.metrics.protocol:
        wording = "--protocol only says what the labels are here. For its scores, use `evaluate` on two raters"
        notes.append(Note("unused_options", wording))
    facts = {"raters": raters, "labels": cohort.names}
    if cohort.failure or run.options.run.out is None:
        return Outputs(tables, notes, facts, failures=cohort.failures)
    is_label_map = len(cohort.names) == 1 or (
        all(map(is_number, cohort.names)) and all(own.is_label_map for own in maps.values())
    )

    def files() -> Iterator[tuple[str, bytes]]:
        for case, own in maps.items():
            voters = {label: len(rated[case, label].voxels) for label in cohort.names if (case, label) in rated}
            if not is_label_map:
                yield from own.structure_files(case, voters)
            elif voters:
                yield from own.label_map_files(case, max(voters.values()), run.settings.labels.ignored)

    return Outputs(tables, [*notes, *_layout_notes(maps, is_label_map=is_label_map)], facts, files())


def _counted_labels(
    cohort: StudyCohort[Rated], run: Run[RatersOptions]
) -> Iterator[tuple[tuple[str, str], RatedLabel]]:
    """Each case and label that has a vote. A method without a mask keeps the raters' scores."""
    for case, found in cohort.results.items():
        labels = cohort.renamed(found.labels)
        for label in cohort.names:
            rated = labels.get(label, found.unmarked)
            rules = {role: run.rule(role) for role in cohort.absent(case, label)}
            if any(rules.get(rater) == "refuse" for rater in rated.voxels):
                rated = replace(rated, pairs={})
            if rules.get(AUTOMATIC) == "skip":
                rated = replace(rated, method_is_clean=None, weighted_dice=None, method_dice={})
            elif rules.get(AUTOMATIC) == "worst":
                rated = replace(rated, method_is_clean=False)
            # A rater who drew only some parts of a label has voted, and that vote cannot be taken back.
            if rated.voxels and not any(rules.get(rater) == "skip" for rater in rated.voxels):
                yield (case, label), rated


def _coverage_notes(records: Sequence[CaseRecord], raters: Sequence[str]) -> Iterator[Note]:
    for rater in raters:
        if cases := tuple(record.case for record in records if rater not in record.inputs):
            yield Note("rater_lacks_cases", "no mask by {rater}", cases, {"rater": rater})
    if cases := tuple(record.case for record in records if len(record.inputs.keys() & raters) == 1):
        yield Note("one_rater", "one rater only, so that mask is the consensus", cases)


def _layout_notes(maps: Mapping[str, Maps], *, is_label_map: bool) -> Iterator[Note]:
    if maps and not is_label_map:
        pattern = f"OUT/consensus/{{case}}/{{label}}.{default_extension(next(iter(maps.values())).grid)}"
        wording = "the labels have names or overlap, so each has its own file: give evaluate -r '{pattern}'"
        yield Note("file_per_structure", wording, data={"pattern": pattern})
    if cropped := tuple(case for case, own in maps.items() if own.grid.is_crop):
        remedy = "pass --images here, or --miss-distance to evaluate"
        yield Note("cropped_consensus", f"the masks store only a crop, and so does their consensus ({remedy})", cropped)


def _roles(options: RatersOptions) -> list[Role]:
    names = zip(_rater_names(options), options.masks, strict=True)
    roles = [Role(name, path, "MASKS", is_optional=True) for name, path in names]
    if options.pred is not None:
        roles.append(Role(AUTOMATIC, options.pred, "--pred", is_prediction=True))
    return roles


def _rater_names(options: RatersOptions) -> list[str]:
    """The shortest ends of the paths that tell them apart, unless names were given."""
    if len(options.masks) < 2:
        raise UsageError("MASKS", "at least two raters are required", "Give a folder for each rater")
    paths = [os.path.abspath(path) for path in options.masks]  # noqa: PTH100 - a link keeps the name that it was given
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise UsageError("MASKS", "a rater's masks are given twice", "Give each rater once")
    if options.names:
        names = [name.strip() for text in options.names for name in text.split(",")]
        if len(set(names) - {"", AUTOMATIC, ROI}) != len(names) or len(names) != len(paths):
            cause = f"it requires {len(paths)} different names, one for each rater"
            raise UsageError("--names", cause, f"Give them in the order of the masks. Do not use {AUTOMATIC} or {ROI}")
        return names
    parts = [Path(case_name(path)).parts for path in paths]
    while len({own[-1] for own in parts}) == 1 and min(map(len, parts)) > 1:  # as in a/masks and b/masks
        parts = [own[:-1] for own in parts]
    for count in range(1, max(map(len, parts))):
        names = [split_extension("/".join(own[-count:]))[0] for own in parts]
        if len(set(names) - {AUTOMATIC, ROI}) == len(names):
            return names
    return list(map(case_name, paths))


def _check_shared_cases(run: Run[RatersOptions], cases: Sequence[Case]) -> None:
    raters = {role.name: role.path for role in run.roles if not role.is_prediction}
    shared = {role for case in cases if len(case.sources.keys() & raters) > 1 for role in case.sources}
    for rater, path in raters.items():
        if cases and not run.is_part and rater not in shared:
            own = format_list((case.name for case in cases if rater in case.sources), 3)
            raise UsageError(path, f"no other rater has any of its cases ({own})", "Give a case's files the same name")


def _settings(options: RatersOptions) -> Settings:
    """A protocol may say what the labels are, and these must be the same as in `evaluate`."""
    settings = with_implied_settings(options.settings).with_flat(protocol=None)
    chosen_metrics(settings.metrics)  # refuses unknown ones
    return settings


COMMAND = Command(
    "raters",
    RatersOptions,
    rate_case,
    reduce_cases,
    roles=_roles,
    result_type=Rated,
    settings=_settings,
    prepare=_check_shared_cases,
    files=("cases.csv", "pair_cases.csv", "pairwise.csv", "by_rater.csv"),
    case_options=("consensus", "ties"),
    write_report=write_report,
)


def run_raters(options: RatersOptions) -> Result:
    """Measure how raters agree: the tables `summary`, `by_rater`, `pairwise`, `pair_cases` and `cases`.

    With `out`, also write their consensus and agreement maps.
    """
    return run_command(COMMAND, options)
