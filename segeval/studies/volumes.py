"""Volumes of cases and lesions, where there is no reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from segeval.masks.grid import Grid
from segeval.metrics.pair import MaskPair
from segeval.options.scoring import Settings
from segeval.stats.resampling import quantiles
from segeval.stats.table import Table, from_rows, rows_of
from segeval.studies.cases import LoadedCase, Masks, Studied
from segeval.studies.features import FEATURES, Features, as_table, describe, in_order, stacked, taken
from segeval.studies.finding import MaskSet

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
    return from_rows(VOLUME_COLUMNS, rows)


def lesion_table(cases: Mapping[str, Measured], labels: Sequence[str]) -> Table:
    table: Table = {"case": [], "label": [], "lesion": []}
    parts = []
    for case in sorted(cases):
        for label in filter(cases[case].lesions.__contains__, labels):
            parts.append(cases[case].lesions[label])
            count = len(parts[-1]["voxels"])
            table["case"] += [case] * count
            table["label"] += [label] * count
            table["lesion"] += range(1, count + 1)
    return table | as_table(stacked(parts, FEATURES))


def volume_summary(volumes: Table, labels: Sequence[str]) -> Table:
    """The volumes are those of the cases that have the label."""
    by_label: dict[str, list[dict[str, Any]]] = {label: [] for label in labels}
    for row in rows_of(volumes):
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
    return from_rows(("label", "lesioned", "lesion_free", "lesions", "mean_ml", *_QUANTILES), summary)
