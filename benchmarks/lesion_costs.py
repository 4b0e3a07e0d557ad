"""CPU time of `changes` and --regions beside `evaluate`, and the part that diameters and borders take of a run.

Give a folder of real lesion masks on one grid, and an atlas. Each mask becomes a second visit. Its first visit lacks
every eighth lesion, and the predictions are the references moved by one voxel.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import nibabel as nib
import numpy as np
from scipy import ndimage

import segeval
from segeval.metrics import lesions


def save(path, voxels, affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(voxels.astype(np.uint8), affine), path)


def write_visits(masks, folder):
    for subject, path in enumerate(sorted(masks.glob("*.nii.gz")), 1):
        image = nib.load(path)
        numbers, _ = ndimage.label(np.asarray(image.dataobj), np.ones((3, 3, 3)))
        for visit, voxels in enumerate((numbers % 8 != 0, numbers > 0), 1):
            save(folder / f"ref/sub-{subject:02}_ses-{visit}.nii.gz", voxels, image.affine)
            save(folder / f"pred/sub-{subject:02}_ses-{visit}.nii.gz", np.roll(voxels, 1, 0), image.affine)


def write_hard_inputs(folder):
    random, shape = np.random.default_rng(0), (200, 200, 200)
    seeds = np.zeros(shape, bool)
    seeds.flat[random.choice(seeds.size, 5500, replace=False)] = True
    many = ndimage.binary_dilation(seeds, iterations=2)
    ball = np.linalg.norm(np.indices(shape, np.float32) - 100, axis=0) < 90
    pairs = {"5000-lesions": (many, np.roll(many, 1, 0)), "noise": (many, random.random(shape) < 0.01)}
    for name, masks in (pairs | {"large-organ": (ball, np.roll(ball, 2, 0))}).items():
        for side, voxels in zip(("ref", "pred"), masks, strict=True):
            save(folder / name / side / "case.nii.gz", voxels, np.diag([0.9, 0.9, 1.0, 1.0]))
        yield folder / name


def cpu_seconds(folder, *commands):
    """For each command, the least of five fresh runs. They take turns, so that a busy machine slows all alike."""
    times = []
    for command in commands * 5:
        with tempfile.TemporaryDirectory() as out:
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            inputs = ("-r", folder / "ref", "-p", folder / "pred", "-o", out, "-j", "1", "-q")
            subprocess.run([sys.executable, "-m", "segeval", *command, *inputs], check=True)
            times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return np.reshape(times, (5, -1)).min(axis=0)


def extent_seconds(folder):
    spent = []

    def timed(function):
        def call(*arguments):
            start = time.process_time()
            result = function(*arguments)
            spent.append(time.process_time() - start)
            return result

        return call

    names = ("axial_diameters_mm", "touches_border")
    with mock.patch.multiple(lesions, **{name: timed(getattr(lesions, name)) for name in names}):
        segeval.evaluate(folder / "ref", folder / "pred", jobs=1, quiet=True)
    return sum(spent)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("masks", type=Path)
    parser.add_argument("atlas", type=Path)
    parser.add_argument("--keep", type=Path, help="make the inputs here, and keep them")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = given.keep or Path(temporary)
        write_visits(given.masks, visits := root / "visits")
        plain, changes, regions = cpu_seconds(visits, ["evaluate"], ["changes"], ["evaluate", "--regions", given.atlas])
        print(f"evaluate: {plain:.2f} s")
        print(f"changes: {changes / plain:.2f}x")
        print(f"--regions: {regions / plain:.2f}x")
        for folder in (visits, *write_hard_inputs(root)):
            whole = plain if folder == visits else cpu_seconds(folder, ["evaluate"])[0]
            spent = min(extent_seconds(folder) for _ in range(3))
            print(f"diameters and borders, {folder.name}: {spent / whole:.1%} of {whole:.2f} s")


if __name__ == "__main__":
    main()
