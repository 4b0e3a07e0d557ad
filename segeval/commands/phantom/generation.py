"""A phantom's files, in the format that was asked for."""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from segeval.api import python_call
from segeval.commands.phantom import PhantomOptions
from segeval.commands.phantom.predictions import (
    SWEEP_CASES,
    TRUTH_COLUMNS,
    predict,
    probability_map,
    sweep_case,
    sweep_table,
)
from segeval.commands.phantom.references import case_names, painted, phantom_grid, reference
from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import Runs, regions_by_value
from segeval.io.writing import WRITABLE, mask_bytes
from segeval.pipeline.result import Result
from segeval.pipeline.runner import Step, Study
from segeval.table import Table


def case_files(case: str, masks: Mapping[str, Runs], grid: Grid, format_name: str) -> dict[str, bytes]:
    """By name, from the voxels for each folder."""
    if format_name in WRITABLE:
        return {f"{role}/{case}.{format_name}": mask_bytes(runs, grid, format_name) for role, runs in masks.items()}
    from segeval.io.dicom import synthetic as dicom_writing

    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        for role, runs in masks.items():
            mask = Mask(role, grid, {str(value): region for value, region in regions_by_value(runs).items()})
            if format_name == "dicom":
                dicom_writing.write_mask_series(root / role / case, mask, case)
            elif format_name == "seg":
                dicom_writing.write_seg(root / role / f"{case}.dcm", mask, case)
            else:
                dicom_writing.write_rtstruct(root / role / f"{case}.dcm", mask, case)
        if format_name != "dicom":  # the scan that they refer to
            dicom_writing.write_scan(root / "images" / case, 100 * (masks["ref"].to_array(grid.box) > 0), grid, case)
        files = sorted(path for path in root.rglob("*") if path.is_file())
        return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


def run_phantom(options: PhantomOptions) -> Result:
    """Write a seeded cohort to OUT/ref and OUT/pred, and return its true values as the table `truth`."""
    phantom_grid(options)  # refuses a shape past the limit
    steps = [Step(name, index) for index, name in enumerate(case_names(options))]
    files = [f"{role}/{step.name}.{options.format}" for step in steps for role in ("ref", "pred")]
    with Study("phantom", options, "truth").open(steps, files) as study:
        truth = {}
        for step, (rows, masks) in study.run(partial(_make_case, options), steps):
            truth[step.index] = rows
            study.write(masks)
        tables = {"truth": Table.from_rows(TRUTH_COLUMNS, (row for index in sorted(truth) for row in truth[index]))}
        if options.sweep:
            cases = [Step(f"sweep {index + 1}", index) for index in range(SWEEP_CASES)]
            tables["sweep"] = sweep_table(row for _, rows in study.run(partial(_sweep, options), cases) for row in rows)
        return study.finish(tables)


phantom = python_call(PhantomOptions, run_phantom)


def _make_case(options: PhantomOptions, step: Step) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
    grid = phantom_grid(options)
    made = predict(reference(options, step.index, grid), grid, options, options, step.index)
    masks = {"ref": painted(made.ref), "pred": painted(made.pred)} if options.out else {}
    if options.out and options.probabilities:
        masks["probabilities"] = probability_map(made, np.random.default_rng([options.seed, step.index]))
    rows = [made.truth(label) | {"case": step.name} for label in range(1, options.labels + 1)]
    return rows, case_files(step.name, masks, grid, options.format) if masks else {}


def _sweep(options: PhantomOptions, step: Step) -> list[dict[str, Any]]:
    return sweep_case(options, step.index)
