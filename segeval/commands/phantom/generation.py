"""A synthetic cohort's files and true values, and the sweep of errors against metrics."""

import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from segeval.commands.phantom import CohortDesign, Perturbations, PhantomOptions
from segeval.commands.phantom.synthesis import (
    TRUTH_COLUMNS,
    VISIT_COLUMNS,
    case_names,
    painted,
    phantom_grid,
    predict,
    probability_map,
    reference_at,
    scattered,
    visit_names,
)
from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import Region, Runs, regions_by_value
from segeval.dataset.cases import Case
from segeval.errors import pluralize
from segeval.io.writing import WRITABLE, mask_bytes
from segeval.metrics.aligned import AlignedLabel, ScoredArea
from segeval.metrics.pair import MaskPair
from segeval.metrics.registry import chosen_metrics
from segeval.options.settings import MetricOptions, Settings
from segeval.pipeline.command import Command, Outputs, Result, Run
from segeval.pipeline.runner import run_command
from segeval.reports.display import Block, Cell, Presentation, Sheet, count_cell, text_cells, value_cell
from segeval.reports.page import Results
from segeval.results.records import CaseRecord
from segeval.table import Table

# The sweep's errors and grades.
_MM = (0, 1, 2, 3, 5)
_PROPORTIONS = (0, 0.25, 0.5, 1)
_GRADES: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("shift", "grow", "shrink", "ragged"), _MM),
    **dict.fromkeys(("miss", "split"), _PROPORTIONS),
    "false_positives": (0, 1, 2, 4),
}
_SWEEP = "sweep"
_SIZES = 4
_CASES_PER_SIZE = 4
_LESIONS_PER_CASE = 2
_KEYS = ("error", "grade", "lesion_ml")
_SWEEP_CASES = _SIZES * _CASES_PER_SIZE


def _find_cases(options: PhantomOptions) -> list[Case]:
    """They have no files yet. Each name holds the case's number and, among several visits, the visit's."""
    phantom_grid(options.design)  # refuses a shape past the limit
    sweep = [f"{_SWEEP}_{number}" for number in range(1, _SWEEP_CASES + 1)] if options.sweep else []
    return [Case(name, {}) for name in (*_names(options), *sweep)]


def _names(options: PhantomOptions) -> list[str]:
    return visit_names(options.design, options.timeline) if options.timeline.visits > 1 else case_names(options.design)


def _mask_files(run: Run[PhantomOptions]) -> list[str]:
    return [f"{role}/{case}.{run.options.format}" for case in _names(run.options) for role in ("ref", "pred")]


def _make_case(case: Case, run: Run[PhantomOptions]) -> tuple[CaseRecord, dict[str, bytes]]:
    """Its result is its rows of truth.csv or of the sweep."""
    options, design = run.options, run.options.design
    index, *later = (int(number) - 1 for number in re.findall("[0-9]+", case.name))
    visit, grid = sum(later), phantom_grid(design)
    if case.name.startswith(_SWEEP):
        return CaseRecord(case.name, "ok", result=_sweep_case(design, index)), {}
    lesions, changes = reference_at(design, options.timeline, index, visit, grid)
    index += visit * design.cases  # each visit has errors of its own
    made = predict(lesions, grid, design, options.errors, index)
    rows = [
        made.truth(label) | {"case": case.name} | {name: changes[label, name] for name in VISIT_COLUMNS if visit}
        for label in range(1, design.labels + 1)
    ]
    files = {}
    if options.run.out is not None:
        masks = {"ref": painted(made.ref), "pred": painted(made.pred)}
        if options.probabilities:
            masks["probabilities"] = probability_map(made, np.random.default_rng([design.seed, index]))
        files = _case_files(case.name, masks, grid, options.format)
    return CaseRecord(case.name, "ok", result=rows), files


def _reduce_cases(records: Sequence[CaseRecord], run: Run[PhantomOptions]) -> Outputs:
    rows = [row for record in records if record.status == "ok" for row in record.result]
    columns = (*TRUTH_COLUMNS, *VISIT_COLUMNS) if run.options.timeline.visits > 1 else TRUTH_COLUMNS
    tables = {"truth": Table.from_rows(columns, (row for row in rows if "case" in row))}
    if run.options.sweep:
        tables["sweep"] = _sweep_table(row for row in rows if "grade" in row)
    return Outputs(tables)


def _case_files(case: str, masks: Mapping[str, Runs], grid: Grid, format_name: str) -> dict[str, bytes]:
    """By name, from the voxels for each folder."""
    if format_name in WRITABLE:
        return {f"{role}/{case}.{format_name}": mask_bytes(runs, grid, format_name) for role, runs in masks.items()}
    from segeval.io.dicom import synthetic

    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for role, runs in masks.items():
            mask = Mask(role, grid, {str(value): region for value, region in regions_by_value(runs).items()})
            if format_name == "dicom":
                synthetic.write_mask_series(root / role / case, mask, case)
            elif format_name == "seg":
                synthetic.write_seg(root / role / f"{case}.dcm", mask, case)
            else:
                synthetic.write_rtstruct(root / role / f"{case}.dcm", mask, case)
        if format_name != "dicom":  # the scan that they refer to
            synthetic.write_scan(root / "images" / case, 100 * (masks["ref"].to_array(grid.box) > 0), grid, case)
        files = sorted(path for path in root.rglob("*") if path.is_file())
        return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def _sweep_case(design: CohortDesign, index: int) -> list[dict[str, Any]]:
    """The metrics of one reference, whose lesions have one size, under every error."""
    lesion_ml = float(f"{np.geomspace(design.lesion_ml[0], design.lesion_ml[-1], _SIZES)[index % _SIZES]:.2g}")
    # An image with room to spare, so that its border cuts no error short.
    side_mm = 100 + 100 * math.cbrt(design.lesion_ml[-1])
    shape = [
        1 if size == 1 else min(math.ceil(side_mm / step), 2048)
        for size, step in zip(design.shape, design.spacing, strict=True)
    ]
    design = replace(design, shape=shape, labels=1)
    grid, settings = phantom_grid(design), Settings()
    lesions = scattered([lesion_ml] * _LESIONS_PER_CASE, design, grid, np.random.default_rng([design.seed, index]))
    ref = Region.union(lesion.region for lesion in lesions)
    rows = []
    for error, grades in _GRADES.items():
        for grade in grades:
            planted: dict[str, Any] = {error: grade}
            phantom = predict(lesions, grid, design, Perturbations(**planted), index)
            pred = Region.union(lesion.region for lesion in phantom.pred)
            masks = AlignedLabel("1", grid, ref, pred, ScoredArea(grid), grid.flat_axis, pred.voxels * grid.voxel_ml)
            pair = MaskPair(masks, settings)
            values = {metric.name: metric.value(pair) for metric in chosen_metrics(settings.metrics)}
            rows.append({"error": error, "grade": grade, "lesion_ml": lesion_ml} | values)
    return rows


def _sweep_table(rows: Iterable[dict[str, Any]]) -> Table:
    """Each metric's mean over the cases in which it is defined."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in sorted(rows, key=lambda row: (list(_GRADES).index(row["error"]), row["lesion_ml"], row["grade"])):
        groups.setdefault(tuple(row[key] for key in _KEYS), []).append(row)
    metrics = [metric.name for metric in chosen_metrics(MetricOptions())]

    def mean(group: list[dict[str, Any]], metric: str) -> float | None:
        values = [row[metric] for row in group if row[metric] is not None]
        return fmean(values) if values else None

    means = (
        group[0] | {"cases": len(group)} | {name: mean(group, name) for name in metrics} for group in groups.values()
    )
    return Table.from_rows((*_KEYS, "cases", *metrics), means)


COMMAND = Command(
    "phantom",
    PhantomOptions,
    _make_case,
    _reduce_cases,
    find_cases=_find_cases,
    files=_mask_files,
    target="truth",
    resumes=False,
)


def run_phantom(options: PhantomOptions) -> Result:
    """Write a seeded cohort to OUT/ref and OUT/pred, and return its true values as the table `truth`."""
    return run_command(COMMAND, options)


_COUNTS = {
    "ref_lesions": "Reference lesions",
    "pred_lesions": "Predicted lesions",
    "add_edits": "Missed",
    "delete_edits": "False",
    "merge_edits": "Split",
    "split_edits": "Merged pairs",
    "relabel_edits": "Mislabelled",
    "reshape_edits": "Misshapen",
}


def phantom_summary(results: Results) -> Iterator[Block]:
    truth, sweep = results.tables["truth"], results.table("sweep")
    rows = [[Cell(text), count_cell(sum(truth[column]))] for column, text in _COUNTS.items()]
    yield Sheet(pluralize(len(set(truth["case"])), "synthetic case"), text_cells("Lesions", "Count"), rows)
    if sweep:
        dice: dict[str, list[Cell]] = {}
        for row in sweep.rows():
            if row["grade"]:
                dice.setdefault(f"{row['error']} {row['grade']:g}", []).append(value_cell(row["dice"]))
        header = text_cells("Error", *(f"{size:g} mL" for size in dict.fromkeys(sweep["lesion_ml"])))
        yield Sheet("Dice by lesion volume", header, [[Cell(error), *cells] for error, cells in dice.items()])


PRESENTATION = Presentation(phantom_summary)
