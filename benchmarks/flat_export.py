"""Pairing a flat export of 50 patients, against a loop over pydicom's headers: `python -m benchmarks.flat_export`."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom

from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import Region
from segeval.dataset.cases import PAIR, Layout, pair_cases
from segeval.io.dicom.synthetic import write_rtstruct, write_scan
from segeval.options.groups import HeaderOptions

PATIENTS = 50
GRID = Grid.from_xyz((128, 128, 100), np.diag([-4.0, -4.0, 3.0, 1.0]))


def write_export(folder: Path) -> None:
    planes, rows, columns = np.indices(GRID.shape)
    organ = Region.from_array((planes - 50) ** 2 + (rows - 64) ** 2 + (columns - 64) ** 2 < 15**2)
    mask = Mask("", GRID, {"Heart": organ})
    for number in range(PATIENTS):
        patient = f"RT{number:03}"
        write_scan(folder / "scan", np.zeros(GRID.shape), GRID, patient)
        for path in list((folder / "scan").iterdir()):
            path.rename(folder / f"CT.{number}.{path.name}")
        write_rtstruct(folder / f"RS.1.{number}.dcm", mask, patient, ApprovalStatus="APPROVED")
        write_rtstruct(folder / f"RS.2.{number}.dcm", mask, patient, Manufacturer="Auto")


def cpu_seconds(work: Callable[[], object]) -> float:
    """The best of three."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def measure(folder: Path) -> None:
    headers = HeaderOptions(
        ref_where=["ApprovalStatus=APPROVED"], pred_where=["Manufacturer=Auto*"], case_from=["PatientID"]
    )
    layout = Layout([replace(role, path=folder) for role in PAIR], headers=headers)
    assert len(pair_cases(layout).cases) == PATIENTS
    files = list(folder.glob("*.dcm"))
    own = cpu_seconds(lambda: pair_cases(layout))
    loop = cpu_seconds(lambda: [pydicom.dcmread(path, stop_before_pixels=True).Modality for path in files])
    print(f"{len(files):,} files: segeval {own:.2f} s, pydicom {loop:.2f} s, {loop / own:.1f} times as fast")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        write_export(Path(name))
        measure(Path(name))
