"""The DICOM example: `python -m sample_data.make_dicom sample_data/dicom`."""

import sys
from pathlib import Path

import numpy as np

from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import EMPTY, Region
from segeval.io.dicom.synthetic import write_mask_series, write_rtstruct, write_scan, write_seg

GRID = Grid.from_xyz((36, 32, 8), np.array([[-1.2, 0, 0, 20], [0, -1.5, 0, 24], [0, 0, 3, -10], [0, 0, 0, 1]]))


def write_sample(folder: Path) -> None:
    """One case with a tumour and a node, which the prediction misses, and one with neither."""
    tumour, node = _ball((3.5, 14, 14), 9), _ball((2, 23, 27), 4)
    cases = {
        "case_001": ({"Tumour": tumour, "Node": node}, {"tumour": _ball((3.5, 14, 15), 8.5), "node": EMPTY}),
        "case_002": ({"Tumour": EMPTY, "Node": EMPTY}, {"tumour": EMPTY, "node": EMPTY}),
    }
    body = _ball((3.5, 15.5, 17.5), 21).to_array(GRID.box)
    for case, (ref, pred) in cases.items():
        lesions = Region.union(ref.values()).to_array(GRID.box)
        noise = np.arange(GRID.box.size).reshape(GRID.shape) ** 2 % 41 - 20  # the same in every release of NumPy
        write_scan(folder / "ref" / case / "ct", -1000 + 1040 * body + 80 * lesions + noise, GRID, case)
        write_rtstruct(folder / "ref" / case / "rtstruct.dcm", Mask(case, GRID, ref), case)
        write_seg(folder / "seg" / f"{case}.dcm", Mask(case, GRID, pred), case)
        write_mask_series(folder / "series" / case, Mask(case, GRID, pred), case)


def _ball(centre: tuple[float, float, float], radius_mm: float) -> Region:
    offsets_mm = (np.moveaxis(np.indices(GRID.shape), 0, -1) - centre) * GRID.spacing_mm
    return Region.from_array(np.square(offsets_mm).sum(axis=-1) <= radius_mm**2)


if __name__ == "__main__":
    write_sample(Path(sys.argv[1]))
