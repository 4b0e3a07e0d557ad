"""The BIDS part of the sample data, which make_masks.py writes."""

from collections.abc import Iterator

import numpy as np

from segeval.commands.phantom import CohortDesign, Perturbations, VisitDesign
from segeval.commands.phantom.synthesis import painted, phantom_grid, predict, reference_at
from segeval.core.grid import Grid
from segeval.core.region import Runs

_DESIGN = CohortDesign(
    cases=12, lesion_free=0, shape=(96, 112, 40), spacing=(1, 1, 2), lesions=(4, 9), lesion_ml=(0.05, 3), seed=2
)
_VISITS = VisitDesign(visits=2, new_lesions=0.7, new_ml=(0.02, 0.4), growing=0.15)
_MODEL = Perturbations(ragged=1, reshaped=0.4, miss_below=0.04, false_positives=0.4, false_ml=(0.01, 0.05))
_REGIONS = [f"{side} {part}" for part in ("anterior", "posterior") for side in ("right", "left")]


def bids_masks() -> Iterator[tuple[str, Runs, Grid]]:
    """Each file's name, voxels and grid."""
    grid = phantom_grid(_DESIGN)
    for subject in range(_DESIGN.cases):
        for visit in range(_VISITS.visits):
            ref, _ = reference_at(_DESIGN, _VISITS, subject, visit, grid)
            pred = predict(ref, grid, _DESIGN, _MODEL, subject + visit * _DESIGN.cases).pred
            sub, ses = f"sub-{subject + 1:02}", f"ses-{visit + 1}"
            start = f"{sub}/{ses}/anat/{sub}_{ses}"
            yield f"bids/derivatives/manual/{start}_label-lesion_mask.nii.gz", painted(ref), grid
            yield f"bids/derivatives/model/{start}_desc-model_dseg.nii.gz", painted(pred), grid
    coarse = phantom_grid(CohortDesign(shape=(34, 40, 30), spacing=(3, 3, 3)))
    x, y, _ = coarse.to_ras_mm(np.indices(coarse.shape).reshape(3, -1))
    quadrants = (1 + (x < 0) + 2 * (y < 0)).astype(np.uint8).reshape(coarse.shape)
    yield "bids/derivatives/atlas/quadrants_dseg.nii.gz", Runs.from_array(quadrants), coarse


def bids_tables() -> dict[str, str]:
    ages = [34, 51, 28, "n/a", 45, 39, 62, 31, 47, 55, 42, 36]
    rows = (f"sub-{place + 1:02}\t{age}\t{'FFM'[place % 3]}\n" for place, age in enumerate(ages))
    names = (f"{index}\t{name}\n" for index, name in enumerate(_REGIONS, 1))
    return {
        "bids/participants.tsv": "participant_id\tage\tsex\n" + "".join(rows),
        "bids/derivatives/atlas/quadrants_dseg.tsv": "index\tname\n" + "".join(names),
    }
