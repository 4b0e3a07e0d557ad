"""Masks, files and command lines for the tests. Arrays here are indexed x, y, z, as nibabel does."""

import csv
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import nibabel as nib
import numpy as np
from scipy import ndimage

ROOT = Path(__file__).parents[1]
SEGEVAL = [sys.executable, "-m", "segeval"]
SHAPE = (20, 18, 12)
# Voxels of 3 mm³, away from the origin.
AFFINE = np.array([[1.0, 0, 0, -11], [0, 1.5, 0, 7], [0, 0, 2.0, 30], [0, 0, 0, 1]])


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


def boxes(*places, shape=SHAPE, value=1, dtype=np.uint8):
    """A mask with the value at each np.s_[...]."""
    mask = np.zeros(shape, dtype)
    for place in places:
        mask[place] = value
    return mask


def blobs(seed, shape=SHAPE, share=0.2, smoothness=1.5):
    """Irregular lesions that fill this share of the image."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), smoothness)
    return (noise > np.quantile(noise, 1 - share)).astype(np.uint8)


def oblique(affine=AFFINE, degrees=(10, -20, 30)):
    turn = np.eye(4)
    turn[:3, :3] = nib.eulerangles.euler2mat(*np.radians(degrees))
    return turn @ affine


def save(path, array, affine=AFFINE):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, affine, dtype=array.dtype), path)
    return path


def save_cohort(folder, cases, affine=AFFINE):
    """`cases` maps names to (reference, prediction); None leaves a file out. Returns both folders."""
    for side, role in enumerate(("ref", "pred")):
        (folder / role).mkdir(parents=True, exist_ok=True)
        for name, masks in cases.items():
            if masks[side] is not None:
                save(folder / role / f"{name}.nii.gz", masks[side], affine)
    return folder / "ref", folder / "pred"


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def csv_files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.glob("*.csv"))}


def run_process(*arguments, **popen):
    """The command in a process of its own. The `cli` fixture is quicker where that does not matter."""
    done = subprocess.run([*SEGEVAL, *map(str, arguments)], capture_output=True, text=True, check=False, **popen)
    assert "Traceback" not in done.stderr, done.stderr
    return Outcome(done.returncode, done.stdout, done.stderr)


def fixture_s():
    """Two ellipsoids and a stray box, with their spacing in mm."""
    x, y, z = np.indices((48, 44, 20))
    ref = (x - 20) ** 2 + (y - 20) ** 2 + 9 * (z - 9) ** 2 <= 144
    pred = (x - 22) ** 2 + (y - 21) ** 2 + 9 * (z - 9) ** 2 <= 100
    pred[38:43, 34:39, 14:17] = True
    return ref.astype(np.uint8), pred.astype(np.uint8), (0.8, 1.0, 3.0)


def fixture_l():
    """A shifted lesion, a missed one, a split, a merge, two boxes that touch at a corner, two false positives."""
    s = np.s_
    ref = [s[4:14, 4:14, 4:14], s[18:22, 4:8, 4:8], s[30:40, 4:10, 4:10], s[4:8, 30:34, 4:8], s[16:20, 30:34, 4:8]]
    ref += [s[50:52, 50:52, 20:22], s[52:54, 52:54, 22:24]]
    pred = [s[5:15, 4:14, 4:14], s[30:34, 4:10, 4:10], s[36:40, 4:10, 4:10], s[4:20, 30:34, 4:8]]
    pred += [s[50:53, 10:13, 20:23], s[30, 50, 20], s[31, 51, 20]]
    return boxes(*ref, shape=(64, 64, 32)), boxes(*pred, shape=(64, 64, 32)), (1.0, 1.0, 1.0)
