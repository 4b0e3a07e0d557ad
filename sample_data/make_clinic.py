"""A planning system's export: `python -m sample_data.make_clinic sample_data/clinic/export`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom

from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import EMPTY, Region
from segeval.io.dicom.synthetic import write_rtstruct, write_scan

GRID = Grid.from_xyz((48, 32, 6), np.array([[-2, 0, 0, 47], [0, -2, 0, 31], [0, 0, 3, 0], [0, 0, 0, 1]]))
DATES = {"RT001": "20240108", "RT002": "20240122", "RT003": "20240205"}


def write_export(folder: Path) -> None:
    """Three patients, each with a CT, the clinic's structure set and a model's, in one folder with UID names."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, (patient, date) in enumerate(DATES.items()):
        body, heart = _organ((15.5, 23.5), (29, 45)), _organ((12, 24), (11 + number, 10))
        left, right = _organ((15, 37), (18, 11 + number)), _organ((15, 10), (18 + number, 12))
        oesophagus = _organ((22, 24), (5, 5))
        clinical = {"BODY": body, "Heart": heart, "Lung_L": left, "Lung_R": right, "Oesophagus": oesophagus}
        if patient == "RT002":
            clinical["Oesophagus"] = EMPTY  # in the template, but not drawn
        automatic = {
            "Heart": _organ((12, 24 + (3 if patient == "RT003" else 0.3)), (11 + number, 10)),
            "Lt Lung": _organ((15, 37), (17.5, 11 + number)),
            "Rt Lung": _organ((15.3, 10), (18 + number, 12)),
            "Esophagus": _organ((22, 24), (5, 6.5)),
        }
        values = -1000 + 1040 * body.to_array(GRID.box) - 800 * (left | right).to_array(GRID.box)
        with TemporaryDirectory() as name:
            scratch = Path(name)
            write_scan(scratch, values, GRID, patient)
            for structures, maker, label, approval in (
                (clinical, "Planning system", "Clinical", "APPROVED"),
                (automatic, "Autocontouring", "Automatic", "UNAPPROVED"),
            ):
                write_rtstruct(
                    scratch / f"{label}.dcm",
                    Mask(patient, GRID, structures),
                    patient,
                    Manufacturer=maker,
                    StructureSetLabel=label,
                    StructureSetDate=date,
                    ApprovalStatus=approval,
                )
            for path in scratch.iterdir():
                header = pydicom.dcmread(path)
                kind = "CT" if header.Modality == "CT" else "RS"
                (folder / f"{kind}.{header.SOPInstanceUID[-12:]}.dcm").write_bytes(path.read_bytes())


def _organ(centre: tuple[float, float], radii_mm: tuple[float, float]) -> Region:
    """A barrel through all slices. The centre is a row and a column."""
    planes, rows, columns = np.indices(GRID.shape)
    across = np.hypot((rows - centre[0]) * 2 / radii_mm[0], (columns - centre[1]) * 2 / radii_mm[1])
    return Region.from_array(np.hypot(across, (planes - 2.5) / 6) <= 1)


if __name__ == "__main__":
    write_export(Path(sys.argv[1]))
