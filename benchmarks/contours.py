"""A structure set against a shifted copy of itself: on its own planes, and on the pixels of a scan.

    python benchmarks/contours.py RTSTRUCT.dcm [--shift X Y Z] [--pixels MM ...]

The contours must be axial and evenly spaced. The scans are blank ones with pixels of these sizes.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom

import segeval
from segeval.core.grid import LPS_TO_RAS, Grid
from segeval.io.dicom.synthetic import write_scan


def write_case(folder: Path, path: Path, shift_mm: list[float], pixel_mm: float) -> None:
    structures = pydicom.dcmread(path)
    contours = [contour for roi in structures.ROIContourSequence for contour in roi.get("ContourSequence", ())]
    points = [np.reshape(contour.ContourData, (-1, 3)) for contour in contours]
    everything = np.concatenate(points)
    planes = np.unique(everything[:, 2].round(2))
    # Only the scan's lattice matters, since a grid is extended to hold its contours.
    affine = np.diag([-pixel_mm, -pixel_mm, np.diff(planes).min(), 1])
    affine[:3, 3] = np.append(everything[:, :2].mean(axis=0), planes[0]) * LPS_TO_RAS
    grid = Grid.from_xyz((8, 8, len(planes)), affine)
    write_scan(folder / "ref" / "case", np.zeros(grid.shape, np.int16), grid, "benchmark")
    scan = pydicom.dcmread(next((folder / "ref" / "case").iterdir()))
    for element in structures.iterall():
        if element.keyword in ("FrameOfReferenceUID", "ReferencedFrameOfReferenceUID"):
            element.value = scan.FrameOfReferenceUID
    study = structures.ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    study.RTReferencedSeriesSequence[0].SeriesInstanceUID = scan.SeriesInstanceUID
    structures.save_as(folder / "ref" / "case" / "structures.dcm")
    for contour, own in zip(contours, points, strict=True):
        contour.ContourData = (own + shift_mm).round(3).ravel().tolist()
    (folder / "pred").mkdir()
    structures.save_as(folder / "pred" / "case.dcm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtstruct", type=Path)
    parser.add_argument("--shift", type=float, nargs=3, default=[1.3, 0.7, 0.0])
    parser.add_argument("--pixels", type=float, nargs="+", default=[1.171875, 0.15])
    arguments = parser.parse_args()
    columns = {}
    for number, pixel_mm in enumerate(arguments.pixels):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_case(folder, arguments.rtstruct, arguments.shift, pixel_mm)
            for grid in ("scan",) if number else ("scan", "own"):
                start = time.process_time()
                result = segeval.evaluate(
                    ref=folder / "ref", pred=folder / "pred", contour_grid=grid, jobs=1, quiet=True
                )
                scores = result.cases.set_index("label")["nsd"]
                scores["CPU seconds"] = time.process_time() - start
                columns["own planes" if grid == "own" else f"{pixel_mm:.3g} mm"] = scores
    print("Surface Dice at 1 mm", pd.DataFrame(columns).round(3), sep="\n")


if __name__ == "__main__":
    main()
