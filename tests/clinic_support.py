"""Structure sets of boxes, whose overlaps can be counted by hand."""

import numpy as np

from segeval.core.grid import Box, Grid
from segeval.core.mask import Mask
from segeval.core.region import EMPTY, Region
from segeval.io.dicom.synthetic import write_rtstruct, write_scan

GRID = Grid.from_xyz((32, 12, 3), np.diag([-1.0, -1.0, 2.0, 1.0]))
SORTED = ("--ref-where", "ApprovalStatus=APPROVED", "--pred-where", "Manufacturer=Auto*")


def structure_set(path, subject, columns, **attributes):
    """Each structure is 10 columns wide from the given one, or empty. A shift by n gives a Dice of 1 - n / 10."""
    boxes = {
        name: EMPTY if first is None else Region.of_box(Box.of_shape((3, 8, 10), (0, 2, first)))
        for name, first in columns.items()
    }
    write_rtstruct(path, Mask(subject, GRID, boxes), subject, **attributes)
    return path


def export(folder, patients, **attributes):
    """One flat folder. `patients` has each one's clinical and automatic structures, and no name says whose they are."""
    for number, (subject, (clinical, automatic)) in enumerate(patients.items()):
        write_scan(folder / "scan", np.zeros(GRID.shape), GRID, subject)
        for path in sorted((folder / "scan").iterdir()):
            path.rename(folder / f"CT.{number}.{path.name}")
        own = {"Manufacturer": "Planning", "ApprovalStatus": "APPROVED"}
        structure_set(folder / f"RS.1.{number}.dcm", subject, clinical, **own | attributes)
        if automatic is not None:
            own = {"Manufacturer": "AutoContour", "ApprovalStatus": "UNAPPROVED"}
            structure_set(folder / f"RS.2.{9 - number}.dcm", subject, automatic, **own | attributes)
    return folder
