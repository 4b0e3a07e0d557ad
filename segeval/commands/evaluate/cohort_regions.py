"""What a report shows of --regions."""

from collections.abc import Iterator

import numpy as np

from segeval.reports.charts import Estimates, IntervalChart, Plot, Scale
from segeval.reports.display import Cell, Sheet, count_cell, estimate_cell, text_cells
from segeval.reports.page import LabelResults, Results

_MOST_PLOTTED = 40
_PLOTS = {
    "detection_rate": ("Detection by region", Scale("Detection rate", "score"), "reference lesions"),
    "lesion_fp": ("False lesions by region", Scale("False lesions per lesioned image"), None),
    "dice": ("Dice by region", Scale("Dice", "score"), None),
    "ref_volume_ml": ("Reference volume by region", Scale("Mean volume, mL"), None),
}


def region_plots(label: LabelResults) -> list[Plot]:
    plots = []
    for metric, table in label.table("regions").group_by("metric").items():
        rows = [row for row in table.rows() if row["lesioned"] is not None]
        if metric not in _PLOTS or not rows:
            continue
        title, scale, counted = _PLOTS[metric]
        caption = "Of the lesioned images, with 95% intervals."
        if len(rows) > _MOST_PLOTTED:
            weights = [(row["lesioned_n"], row["lesioned"]) for row in rows]
            rows = [rows[place] for place in np.sort(np.lexsort(np.transpose(weights)[::-1])[-_MOST_PLOTTED:])]
            caption += f" These are the {_MOST_PLOTTED} regions with the most; regions.csv has all."
        chart = IntervalChart(
            scale,
            f"At the right, n of {counted or label.results.n_counts}",
            [row["region"] for row in rows],
            [f"{row['lesioned_n']:,}" for row in rows],
            [Estimates.of(rows, "lesioned", "lesioned_ci_")],
        )
        plots.append(Plot(title.lower().replace(" ", "-"), title, caption, chart))
    return plots


def region_sheets(label: LabelResults) -> list[Sheet]:
    columns = {
        "detection_rate": ("Detection rate", ""),
        "lesion_fp": ("False lesions per image", "lesions"),
        "dice": ("Dice", ""),
        "ref_volume_ml": ("Reference, mL", "mL"),
        "pred_volume_ml": ("Predicted, mL", "mL"),
    }
    rows = []
    for region, table in label.table("regions").group_by("region").items():
        by_metric = table.rows_by("metric")
        columns = {name: column for name, column in columns.items() if name in by_metric}
        cells = [estimate_cell(by_metric[name], unit, "lesioned", "lesioned_") for name, (_, unit) in columns.items()]
        rows.append([Cell(region), count_cell(by_metric.get("ref_lesions_total", {}).get("lesioned")), *cells])
    header = text_cells("Region", "Lesions", *(title for title, _ in columns.values()))
    note = "Of the lesioned images, with [95% intervals]. regions.csv also has the lesion-free ones."
    return [Sheet(label.heading("By region"), header, rows, note, "regions")] if rows else []


def region_sentences(results: Results) -> Iterator[str]:
    if "regions" in results.tables:
        yield (
            "Each whole lesion was assigned to the atlas region that held most of its voxels, by nearest neighbour. "
            "A region's Dice and volumes were those of the voxels within it."
        )
