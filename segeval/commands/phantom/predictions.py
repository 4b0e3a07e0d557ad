"""A prediction made from a reference by planting errors, with a record of each."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.random import Generator

from segeval.commands.phantom import CohortDesign, Perturbations
from segeval.commands.phantom import references as shapes
from segeval.commands.phantom.references import Lesion, drawn_volumes_ml, phantom_grid, scattered
from segeval.core.grid import Grid
from segeval.core.morphology import dilated
from segeval.core.region import EMPTY, Region, Runs
from segeval.io.writing import label_map
from segeval.metrics.aligned import AlignedLabel, ScoredArea
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import chosen_metrics
from segeval.options.settings import MetricOptions
from segeval.table import Table

# Each error, by the name of the edit that mends it.
PLANTED = ("add", "delete", "split", "merge", "relabel", "reshape")
TRUTH_COLUMNS = (
    *("case", "label", "ref_volume_ml", "pred_volume_ml", "tp", "fp", "fn", "dice"),
    *("ref_lesions", "pred_lesions", "lesion_tp", "lesion_fp", "lesion_fn", "splits", "merges"),
    *(f"{kind}_edits" for kind in PLANTED),
)
_FATES = ("miss", "split", "merge", "relabel", "found")


@dataclass
class Phantom:
    """No two predicted lesions touch, and each touches only its own references, so the record is exact."""

    grid: Grid
    ref: list[Lesion]
    pred: list[Lesion] = field(default_factory=list)
    counts: Counter[tuple[int, str]] = field(default_factory=Counter)  # by label and column of truth.csv

    def truth(self, label: int) -> dict[str, Any]:
        refs, preds = ([it.region for it in side if it.label == label] for side in (self.ref, self.pred))
        ref, pred = Region.union(refs), Region.union(preds)
        shared = (ref & pred).voxels
        return {name: self.counts[label, name] for name in TRUTH_COLUMNS[2:]} | {
            "label": str(label),
            "ref_volume_ml": ref.voxels * self.grid.voxel_ml,
            "pred_volume_ml": pred.voxels * self.grid.voxel_ml,
            "tp": shared,
            "fp": pred.voxels - shared,
            "fn": ref.voxels - shared,
            "dice": 2 * shared / (ref.voxels + pred.voxels) if ref else None,
            "ref_lesions": len(refs),
            "pred_lesions": len(preds),
            "lesion_tp": len(refs) - self.counts[label, "lesion_fn"],
        }

    def record(self, label: int, *columns: str) -> None:
        self.counts.update((label, column) for column in columns)

    def clear_of_others(self, region: Region, *own: Lesion) -> Region:
        near = region.box.grown(1)
        for other in (*self.ref, *self.pred):
            if other not in own and other.region.box.intersection(near).size:
                region -= dilated(other.region, 26)
        return region


def predict(ref: list[Lesion], grid: Grid, design: CohortDesign, errors: Perturbations, index: int) -> Phantom:
    """Each lesion has draws of its own, so a higher grade of an error keeps the errors of a lower one."""
    phantom = Phantom(grid, ref)
    randoms = [np.random.default_rng([design.seed, index, errors.method + 1, n]) for n in range(len(ref) + 1)]
    bounds = np.cumsum([errors.miss, errors.split, errors.merge, errors.relabel])
    fates = {}
    for lesion, random in zip(ref, randoms[1:], strict=True):
        fate = _FATES[bounds.searchsorted(random.random(), "right")]
        fates[lesion] = "miss" if lesion.region.voxels * grid.voxel_ml < errors.miss_below else fate
    for lesion in ref:
        if fates[lesion] == "merge":
            _merge(phantom, lesion, fates)
    for lesion, random in zip(ref, randoms[1:], strict=True):
        if fates[lesion] == "miss":
            phantom.record(lesion.label, "lesion_fn", "add_edits")
        elif fates[lesion] == "relabel":
            label = lesion.label % design.labels + 1
            phantom.pred.append(Lesion(label, lesion.region))
            phantom.record(lesion.label, "lesion_fn", "relabel_edits")
            phantom.record(label, "lesion_fp")
        elif fates[lesion] != "merged":
            region = _reshaped(lesion.region, errors, grid, random)
            region = shapes.largest_piece(phantom.clear_of_others(region, lesion))
            _plant(phantom, lesion, shapes.cut(region) if fates[lesion] == "split" and region else [region])
    random = randoms[0]
    count = int(np.count_nonzero(random.random(4000) < errors.false_positives / 4000))  # near enough to Poisson
    for lesion in scattered(drawn_volumes_ml(errors.false_ml, count, random), design, grid, random, ref + phantom.pred):
        phantom.pred.append(lesion)
        phantom.record(lesion.label, "lesion_fp", "delete_edits")
    return phantom


def _reshaped(region: Region, errors: Perturbations, grid: Grid, random: Generator) -> Region:
    if random.random() >= errors.reshaped:
        return region
    if errors.shift:
        region = shapes.shifted(region, errors.shift, grid, random)
    if errors.grow:
        region = shapes.dilated(region, errors.grow, grid)
    if errors.shrink:
        region = shapes.eroded(region, errors.shrink, grid)
    return shapes.ragged(region, errors.ragged, grid, random) if errors.ragged and region else region


def _plant(phantom: Phantom, lesion: Lesion, parts: Sequence[Region]) -> None:
    """Record what the parts amount to: a shift may carry one off the lesion, and an erosion may leave none."""
    hits = 0
    for part in filter(None, parts):
        phantom.pred.append(Lesion(lesion.label, part))
        if part & lesion.region:
            hits += 1
        else:
            phantom.record(lesion.label, "lesion_fp", "delete_edits")
    if not hits:
        phantom.record(lesion.label, "lesion_fn", "add_edits")
    elif hits > 1:
        phantom.record(lesion.label, "splits", "merge_edits")
    elif len(parts) > 1 or parts[0] ^ lesion.region:
        phantom.record(lesion.label, "reshape_edits")


def _merge(phantom: Phantom, lesion: Lesion, fates: dict[Lesion, str]) -> None:
    """Join it to the first free lesion of its label that a straight thread reaches, if there is one."""
    for other in phantom.ref:
        if other is not lesion and other.label == lesion.label and fates[other] in ("found", "merge"):
            thread = shapes.bridge(lesion.region, other.region)
            if phantom.clear_of_others(thread, lesion, other).voxels == thread.voxels:
                phantom.pred.append(Lesion(lesion.label, lesion.region | thread | other.region))
                phantom.record(lesion.label, "merges", "split_edits")
                fates[lesion] = fates[other] = "merged"
                return


def probability_map(phantom: Phantom, random: Generator) -> Runs:
    """Above 0.5 on the prediction, falling off in steps. True and large lesions tend to be surer than the others."""
    truth = Region.union(lesion.region for lesion in phantom.ref)
    step_mm = float(phantom.grid.spacing_mm[1:].max())
    painted, levels = Region.union(lesion.region for lesion in phantom.pred), []
    for _, region in phantom.pred:
        evidence = 0.25 * bool(region & truth) + 0.25 * min(region.voxels * phantom.grid.voxel_ml, 1)
        peak = 0.54 + 0.45 * (evidence + 0.5 * random.random())
        inner = EMPTY
        for depth, share in ((2, 1.0), (1, 0.7), (0, 0.35)):
            layer = shapes.eroded(region, depth * step_mm, phantom.grid)
            levels.append((round(100 * (0.5 + share * (peak - 0.5))), layer - inner))
            inner = layer
        for depth, percent in ((1, 35), (2, 12)):
            layer = shapes.dilated(region, depth * step_mm, phantom.grid) - painted
            levels.append((percent, layer))
            painted |= layer
    percents = label_map(levels)
    return Runs(percents.starts, percents.stops, (percents.values / 100).astype(np.float32))


_MM = (0, 1, 2, 3, 5)
_SHARES = (0, 0.25, 0.5, 1)
_GRADES: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("shift", "grow", "shrink", "ragged"), _MM),
    **dict.fromkeys(("miss", "split"), _SHARES),
    "false_positives": (0, 1, 2, 4),
}
_SIZES = 4
_CASES_PER_SIZE = 4
_LESIONS_PER_CASE = 2
_KEYS = ("error", "grade", "lesion_ml")
SWEEP_CASES = _SIZES * _CASES_PER_SIZE


def sweep_case(design: CohortDesign, index: int) -> list[dict[str, Any]]:
    """The metrics of one reference, whose lesions have one size, under every error."""
    lesion_ml = float(f"{np.geomspace(design.lesion_ml[0], design.lesion_ml[-1], _SIZES)[index % _SIZES]:.2g}")
    # An image with room to spare, so that its border cuts no error short.
    side_mm = 100 + 100 * math.cbrt(design.lesion_ml[-1])
    shape = [
        1 if size == 1 else min(math.ceil(side_mm / step), 2048)
        for size, step in zip(design.shape, design.spacing, strict=True)
    ]
    design = replace(design, shape=shape, labels=1)
    grid, options = phantom_grid(design), MetricOptions()
    lesions = scattered([lesion_ml] * _LESIONS_PER_CASE, design, grid, np.random.default_rng([design.seed, index]))
    ref = Region.union(lesion.region for lesion in lesions)
    rows = []
    for error, grades in _GRADES.items():
        for grade in grades:
            planted: dict[str, Any] = {error: grade}
            phantom = predict(lesions, grid, design, Perturbations(**planted), index)
            pred = Region.union(lesion.region for lesion in phantom.pred)
            masks = AlignedLabel("1", grid, ref, pred, ScoredArea(grid), grid.flat_axis, pred.voxels * grid.voxel_ml)
            pair = MaskPair(masks, options)
            values = {metric.name: metric.value(pair) for metric in chosen_metrics(options)}
            rows.append({"error": error, "grade": grade, "lesion_ml": lesion_ml} | values)
    return rows


def sweep_table(rows: Iterable[dict[str, Any]]) -> Table:
    """Each metric's mean over the cases in which it is defined."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in sorted(rows, key=lambda row: (list(_GRADES).index(row["error"]), row["lesion_ml"], row["grade"])):
        groups.setdefault(tuple(row[key] for key in _KEYS), []).append(row)
    metrics = [metric.name for metric in chosen_metrics(MetricOptions())]

    def mean(group: list[dict[str, Any]], metric: str) -> float | None:
        values = [row[metric] for row in group if row[metric] is not None]
        return fmean(values) if values else None

    means = (group[0] | {"cases": len(group)} | {it: mean(group, it) for it in metrics} for group in groups.values())
    return Table.from_rows((*_KEYS, "cases", *metrics), means)
