"""What changed against the baseline, case by case and lesion by lesion, and where the reference may be wrong."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from segeval.commands.compare.differences import Cells
from segeval.commands.compare.measures import Plan
from segeval.commands.compare.samples import Sample, TestSet
from segeval.stats.cohort import Row
from segeval.stats.intervals import NOISE
from segeval.table import Table

_PLACE = ("x_mm", "y_mm", "z_mm")
_REGRESSION_COLUMNS = ("metric", "group", "baseline_value", "value", "difference")
_CHANGE_COLUMNS = ("lesion", "change", "volume_ml", *_PLACE, "found_by_baseline", "found_by_method")
_REVIEW_COLUMNS = ("finding", "lesion", "volume_ml", *_PLACE, "methods")


class _Image(NamedTuple):
    """One label of one image, as one run scored it."""

    method: str
    has_say: bool  # it has a usable file, and its method is no empty submission
    reference_lesions: list[Cells]  # their rows of lesions.csv
    false_positives: list[Cells]


def change_tables(test_set: TestSet, plan: Plan, samples: Sequence[Sample], baseline: str | None) -> dict[str, Table]:
    """The tables of lesions need the lesion metrics in every result."""
    keys = ("case", "slice", "label") if test_set.runs[0].cohort.settings.slices else ("case", "label")
    tables = {}
    if baseline is not None:
        judged = (own for own in samples if own.measure in plan.primary and not (own.is_average or own.is_pooled))
        rows = (row for sample in judged for row in _regressions(sample, baseline))
        tables["regressions"] = Table.from_rows(("method", *keys, *_REGRESSION_COLUMNS), rows)
    if not all(any(metric.family == "lesion" for metric in run.cohort.metrics) for run in test_set.runs):
        return tables
    changes: list[Cells] = []
    findings: list[Cells] = []
    for names, runs in _images(test_set):
        if baseline is not None:
            changes += (names | row for row in _lesion_changes(runs, baseline))
        findings += (names | row for row in _likely_errors(runs))
    if baseline is not None:
        tables["lesion_changes"] = Table.from_rows(("method", *keys, *_CHANGE_COLUMNS), _largest_first(changes))
    return tables | {"reference_review": Table.from_rows((*keys, *_REVIEW_COLUMNS), _largest_first(findings))}


def _largest_first(rows: list[Cells]) -> list[Cells]:
    return sorted(rows, key=lambda row: -(row["volume_ml"] or 0))


def _regressions(sample: Sample, baseline: str) -> Iterator[Cells]:
    """The images in which a method's mean over its runs is worse than the baseline's, the greatest loss first."""
    if not sample.measure.sign:
        return
    names = {"label": sample.label, "metric": sample.measure.metric, "group": sample.measure.group}
    to_beat, before = sample.merits[baseline].mean(axis=0), sample.values[baseline].mean(axis=0)
    for method, merits in sample.merits.items():
        losses, after = to_beat - merits.mean(axis=0), sample.values[method].mean(axis=0)
        worse = (losses > NOISE * np.abs(to_beat)).nonzero()[0]
        for at in worse[(-losses[worse]).argsort(kind="stable")].tolist():
            values = {"baseline_value": before[at], "value": after[at], "difference": after[at] - before[at]}
            cells = {name: None if np.isnan(value) else float(value) for name, value in values.items()}
            case, index = sample.images[at]
            yield {"method": method, "case": case, "slice": index, **names, **cells}


def _images(test_set: TestSet) -> Iterator[tuple[Cells, list[_Image]]]:
    for label, scored in test_set.images.items():
        empty = test_set.empty_methods.get(label, ())
        for rows in zip(*(images.rows for images in scored), strict=True):
            if any(row.scores.lesions for row in rows):
                runs = [_image(run.name, row, empty) for run, row in zip(test_set.runs, rows, strict=True)]
                yield {"case": rows[0].record.case, "slice": rows[0].slice, "label": label}, runs


def _image(method: str, row: Row, empty_methods: Collection[str]) -> _Image:
    lesions = list(Table(row.scores.lesions).rows())
    false = [lesion for lesion in lesions if lesion["outcome"] == "false_positive"]
    of_reference = [lesion for lesion in lesions if lesion["outcome"] != "false_positive"]
    return _Image(method, row.status == "ok" and method not in empty_methods, of_reference, false)


def _reference_lesions(runs: Sequence[_Image]) -> Iterator[tuple[Cells, list[bool]]]:
    """Each lesion, and whether each run found it. Contours that were drawn on different grids cannot be matched."""
    volumes_ml = [[lesion["ref_volume_ml"] or 0 for lesion in run.reference_lesions] for run in runs]
    if len(set(map(len, volumes_ml))) == 1 and np.allclose(volumes_ml, volumes_ml[0], rtol=1e-4, atol=0):
        for same in zip(*(run.reference_lesions for run in runs), strict=True):
            cells = {name: same[0][name] for name in ("lesion", *_PLACE)} | {"volume_ml": same[0]["ref_volume_ml"]}
            yield cells, [lesion["outcome"] == "detected" for lesion in same]


def _lesion_changes(runs: Sequence[_Image], baseline: str) -> Iterator[Cells]:
    """With several runs, most runs of one method must find the lesion, and most runs of the other must miss it."""
    for lesion, found in _reference_lesions(runs):
        by_method: dict[str, list[bool]] = {}
        for run, is_found in zip(runs, found, strict=True):
            by_method.setdefault(run.method, []).append(is_found)
        shares = {method: sum(own) / len(own) for method, own in by_method.items()}
        for method, share in shares.items():
            if min(share, shares[baseline]) < 0.5 < max(share, shares[baseline]):
                cells = {"method": method, "change": "newly_found" if share > 0.5 else "newly_missed"}
                yield lesion | cells | {"found_by_baseline": shares[baseline], "found_by_method": share}


def _likely_errors(runs: Sequence[_Image]) -> Iterator[Cells]:
    """One method alone shows nothing."""
    runs = [run for run in runs if run.has_say]
    if (methods := len({run.method for run in runs})) < 2:
        return
    for lesion, found in _reference_lesions(runs):
        if not any(found):
            yield lesion | {"finding": "missed_by_all", "methods": methods}
    for same in _shared_false_positives([run.false_positives for run in runs]):
        medians = np.median([[own[name] for name in ("pred_volume_ml", *_PLACE)] for own in same], axis=0).tolist()
        yield dict(zip(("volume_ml", *_PLACE), medians, strict=True), finding="predicted_by_all", methods=methods)


def _shared_false_positives(by_run: Sequence[list[Cells]]) -> Iterator[list[Cells]]:
    """Results hold no voxels. So two lesions are the same if their centres lie within the larger one's radius."""
    if not all(by_run) or by_run[0][0]["x_mm"] is None:
        return
    by_run = sorted(by_run, key=len)
    centres = [np.array([[lesion[name] for name in _PLACE] for lesion in own]) for own in by_run]
    radii_mm = [np.array(list(map(_radius_mm, own))) for own in by_run]
    for at, lesion in enumerate(by_run[0]):
        matches = []
        for own_centres, own_radii_mm in zip(centres[1:], radii_mm[1:], strict=True):
            distances_mm = np.linalg.norm(own_centres - centres[0][at], axis=1)
            distances_mm[~(distances_mm <= np.maximum(own_radii_mm, radii_mm[0][at]))] = np.inf
            if distances_mm.min() == np.inf:
                break
            matches.append(int(distances_mm.argmin()))
        else:
            for own_centres, match in zip(centres[1:], matches, strict=True):
                own_centres[match] = np.inf  # it is taken
            yield [lesion, *(own[match] for own, match in zip(by_run[1:], matches, strict=True))]


def _radius_mm(lesion: Cells) -> float:
    """Of a ball with the lesion's volume."""
    return math.cbrt(1000 * lesion["pred_volume_ml"] * 3 / (4 * math.pi))
