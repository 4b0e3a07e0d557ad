"""Synthetic cohorts with known answers."""

from functools import partial
from typing import Any

import numpy as np

from segeval.api.calling import python_call
from segeval.api.result import Result
from segeval.api.studying import Step, Study
from segeval.options.phantom import PhantomOptions
from segeval.stats.table import from_rows
from segeval.studies.phantoms.files import case_files
from segeval.studies.phantoms.layout import case_names, painted, phantom_grid, reference
from segeval.studies.phantoms.prediction import TRUTH_COLUMNS, predict, probability_map
from segeval.studies.phantoms.sweep import SWEEP_CASES, sweep_case, sweep_table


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
        tables = {"truth": from_rows(TRUTH_COLUMNS, (row for index in sorted(truth) for row in truth[index]))}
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
