"""What ten times the usual input costs, in CPU time and memory: python -m benchmarks.growth [NAME...]

Each feature runs on a cohort and on ten times the cases, then on one image and on ten times the voxels and lesions.
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from benchmarks.hard_inputs import CT_AFFINE, ellipsoids, merged_lesions, touching_cells
from benchmarks.measure import SEGEVAL, process_cost
from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import Runs, regions_by_value
from segeval.io.dicom.synthetic import write_rtstruct

_DISTINCT_CASES = 10  # more are links to these, which keeps the set-up short
_MASKS = ["-r", "ref", "-p", "pred"]
_RUNS = {f"{method}{run}": 2 * place + run for place, method in enumerate("abc") for run in (1, 2)}
FEATURES = {
    "evaluate": ["evaluate", *_MASKS],
    "sweep": ["evaluate", "-r", "ref", "-p", "maps", "--threshold", "0.5", "--sweep"],
    "probabilities": ["evaluate", *_MASKS, "--probabilities"],
    "regions": ["evaluate", *_MASKS, "--regions", "atlas.nii.gz"],
    "changes": ["changes", *_MASKS, "--registered"],
    "contours": ["evaluate", "-r", "ref_contours", "-p", "pred_contours"],
    "report": ["report", "result"],
    "compare": ["compare", "a=result_a*", "b=result_b*", "c=result_c*", "--rank", "cases"],
}
# An input of its own, its usual size, and the options whose cost is set beside that of a run without the last ones.
CROWDED = {
    "lesion-distances": (merged_lesions, 400, [], ["--lesion-distances"]),
    "brats2023-met": (merged_lesions, 400, [], ["--protocol", "brats2023-met"]),
    "match-iou": (touching_cells, 5000, ["--instances"], ["--match-iou", "0.1"]),
}


def write_case(folder, name, shape, lesions, seed):
    def save(role, voxels):
        nib.save(nib.Nifti1Image(voxels, CT_AFFINE), path(role, ".nii.gz"))

    def path(role, extension):
        (folder / role).mkdir(parents=True, exist_ok=True)
        return folder / role / (name + extension)

    ref, pred = ellipsoids(shape, lesions, (2, 7), seed=seed)
    graded = ndimage.uniform_filter(pred.astype(np.float32), 3).round(3)
    save("ref", ref)
    save("maps", graded)
    save("pred", (graded > 0.5).astype(np.uint8))
    np.savez_compressed(path("pred", ".npz"), probabilities=np.array([1 - graded.T, graded.T]))
    for run, number in _RUNS.items() if shape[2] < 100 else ():
        save(run, (graded > number / 8).astype(np.uint8))
    organs = ellipsoids(shape, max(lesions // 20, 2), (8, min(min(shape) // 3, 25)), numbered=True, seed=seed)
    for role, voxels in zip(("ref_contours", "pred_contours"), organs, strict=True):
        regions = regions_by_value(Runs.from_array(np.ascontiguousarray(voxels.T)))
        structures = {f"organ {number}": region for number, region in regions.items()}
        write_rtstruct(path(role, ".dcm"), Mask("", Grid.from_xyz(shape, CT_AFFINE), structures), "benchmark")


def write_cohort(folder, cases, shape, lesions):
    """Each subject has two visits. The atlas has a region for each block of 32 voxels a side."""
    names = [f"sub-{case // 2:05}_ses-{case % 2 + 1}" for case in range(cases)]
    for seed, name in enumerate(names[:_DISTINCT_CASES]):
        write_case(folder, name, shape, lesions, seed)
    for case, name in enumerate(names[_DISTINCT_CASES:]):
        original = names[case % _DISTINCT_CASES]
        for role in folder.iterdir():
            for extension in (".nii.gz", ".npz", ".dcm"):
                if (role / (original + extension)).exists():
                    os.link(role / (original + extension), role / (name + extension))
    blocks = np.ix_(*(np.arange(size, dtype=np.int16) // 32 for size in shape))
    atlas = 1 + blocks[0] + (blocks[0].max() + 1) * (blocks[1] + (blocks[1].max() + 1) * blocks[2])
    nib.save(nib.Nifti1Image(atlas, CT_AFFINE), folder / "atlas.nii.gz")


def cost(folder, arguments):
    os.chdir(folder)
    needed = {"report": {"result": "pred"}, "compare": {f"result_{run}": run for run in _RUNS}}
    for out, pred in needed.get(arguments[0], {}).items():
        subprocess.run([*SEGEVAL, "evaluate", "-r", "ref", "-p", pred, "-o", out, "-q", "-j", "1"], check=True)
    jobs = [] if arguments[0] == "compare" else ["-j", 1]
    with tempfile.TemporaryDirectory() as out:
        return process_cost([*SEGEVAL, *arguments, "-o", out, "-q", *jobs], repeats=1)


def show(title, usual, large):
    ratios = f"{large.cpu_s / usual.cpu_s:5.1f}x the time {large.peak_mb / usual.peak_mb:4.1f}x the memory"
    print(f"{title:32}{usual}  ->{large} {ratios}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(FEATURES | CROWDED))
    parser.add_argument("--keep", type=Path, help="make the inputs here, and keep them")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        root = (given.keep or Path(temporary)).resolve()

        def made(name, write, *arguments):
            if not (root / name).exists():
                for role in ("ref", "pred"):
                    (root / name / role).mkdir(parents=True)
                write(root / name, *arguments)
            return root / name

        for name in given.names or FEATURES | CROWDED:
            if name in CROWDED:
                write, count, plain, options = CROWDED[name]
                folders = [made(f"{write.__name__}{times}", write, count * times) for times in (1, 10)]
                for title, words in ((f"without {name}", plain), (name, plain + options)):
                    show(title, *(cost(folder, [*FEATURES["evaluate"], *words]) for folder in folders))
                continue
            cohorts = [made(f"cases{times}", write_cohort, 100 * times, (64, 64, 32), 5) for times in (1, 10)]
            show(f"{name}, cases", *(cost(folder, FEATURES[name]) for folder in cohorts))
            if name != "compare":  # it reads no image
                images = [made(f"image{n}", write_cohort, 2, (160, 160, 120 * n), 100 * n) for n in (1, 10)]
                show(f"{name}, voxels", *(cost(folder, FEATURES[name]) for folder in images))


if __name__ == "__main__":
    main()
