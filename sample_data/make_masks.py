"""The project's sample data. `python -m sample_data.make_masks sample_data` writes it."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from sample_data.make_bids import bids_masks, bids_tables
from segeval.commands.phantom import CohortDesign, Perturbations
from segeval.commands.phantom.synthesis import (
    Lesion,
    case_names,
    painted,
    phantom_grid,
    predict,
    probability_map,
    scattered,
)
from segeval.core.alignment import align
from segeval.core.grid import Grid
from segeval.core.region import Runs
from segeval.io.writing import mask_bytes
from segeval.table import Table

_DESIGN = CohortDesign(cases=18, irregularity=0.7, seed=1)
# Each case's lesions in mL. Two cases in a row are a subject's two visits.
_VOLUMES_ML: tuple[list[float], ...] = (
    *([62, 1.4, 0.3], [100, 2.1, 0.4, 0.08], [], [0.6, 0.05], [8.5, 0.9], [12, 1.1, 0.15]),
    *([], [], [31, 0.7, 0.2, 0.1], [24, 0.5], [0.12], [], [3.2, 0.4, 0.25], [4.5, 0.6, 0.3, 0.06]),
    *([], [], [17, 2.6], [1.8, 0.9, 0.07]),
)
_CAUTIOUS = Perturbations(
    shift=0.9,
    ragged=1.3,
    shrink=0.9,
    miss=0.05,
    miss_below=0.2,
    split=0.1,
    false_positives=0.25,
    false_ml=(0.02, 0.2),
    method=6,
)
_SENSITIVE = Perturbations(shift=0.9, grow=0.9, ragged=1.3, false_positives=1.4, false_ml=(0.01, 0.1), method=5)
_RATERS = {
    "a": Perturbations(ragged=1.0, method=2),
    "b": Perturbations(grow=0.9, ragged=1.0, miss=0.1, false_positives=0.15, false_ml=(0.05, 0.2), method=3),
    "c": Perturbations(shift=0.9, ragged=1.3, miss_below=0.15, method=4),
}
_AUDITED_CASES = 8
_ON_ANOTHER_GRID = "case_005"
_NOT_SEEN_BY_RATER_C = "case_018"


def sample_masks() -> Iterator[tuple[str, Runs, Grid]]:
    """Each file's name, voxels and grid."""
    grid = phantom_grid(_DESIGN)
    for index, case in enumerate(case_names(_DESIGN)):
        random = np.random.default_rng([_DESIGN.seed, index])
        ref = scattered(_VOLUMES_ML[index], _DESIGN, grid, random)
        cautious, sensitive = (predict(ref, grid, _DESIGN, errors, index) for errors in (_CAUTIOUS, _SENSITIVE))
        yield f"ref/{case}.nii.gz", painted(ref), grid
        if case == _ON_ANOTHER_GRID:
            yield f"pred/{case}.nii.gz", *_on_finer_grid(cautious.pred, grid)
        else:
            yield f"pred/{case}.nii.gz", painted(cautious.pred), grid
        yield f"pred_sensitive/{case}.nii.gz", painted(sensitive.pred), grid
        yield f"probabilities/{case}.nii.gz", probability_map(sensitive, random), grid
        if index < _AUDITED_CASES:
            yield f"audited/{case}.nii.gz", painted(_audited(ref, sensitive.pred, index)), grid
        for rater, errors in _RATERS.items():
            if (rater, case) != ("c", _NOT_SEEN_BY_RATER_C):
                yield f"raters/{rater}/{case}.nii.gz", painted(predict(ref, grid, _DESIGN, errors, index).pred), grid
    yield from bids_masks()


def _audited(corrected: list[Lesion], automatic: list[Lesion], index: int) -> list[Lesion]:
    """A supervisor restores a deleted lesion in every other case, and deletes the smallest in every third."""
    deleted = [lesion for lesion in automatic if not any(lesion.region & kept.region for kept in corrected)]
    return (corrected if index % 3 else corrected[:-1]) + deleted[: index % 2]


def _on_finer_grid(lesions: list[Lesion], grid: Grid) -> tuple[Runs, Grid]:
    finer = phantom_grid(replace(_DESIGN, shape=(174, 202, 76), spacing=(1, 1, 2)))
    return align(grid, finer, "", "").runs(painted(lesions)).clipped(finer.box), finer


def sample_metadata() -> Table:
    indices = range(_DESIGN.cases)
    return Table(
        {
            "case": case_names(_DESIGN),
            "subject": [f"subject_{index // 2 + 1}" for index in indices],
            "visit": [index % 2 + 1 for index in indices],
            "site": ["north" if index < 10 else "south" for index in indices],
        }
    )


def write_sample(folder: Path) -> None:
    for name, runs, grid in sample_masks():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(mask_bytes(runs, grid))
    (folder / "metadata.csv").write_bytes(sample_metadata().to_csv())
    for name, text in bids_tables().items():
        (folder / name).write_bytes(text.encode())


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]))
