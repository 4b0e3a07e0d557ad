"""How the report's time and size grow with the cohort: python -m benchmarks.report"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

import segeval
from benchmarks.measure import SEGEVAL, call_cpu_s, process_cost

_SHAPE = (48, 48, 24)
_DISTINCT_CASES = 600  # more are links to these, which keeps the set-up short


def write_cohort(folder: Path, cases: int, labels: int) -> None:
    """Boxes of all sizes, shifted, missed or made up. A quarter of the references are empty."""
    for role in ("ref", "pred"):
        (folder / role).mkdir(parents=True)
    random = np.random.default_rng(0)
    for case in range(cases):
        masks = {role: np.zeros(_SHAPE, np.uint8) for role in ("ref", "pred")}
        is_lesioned = random.random() > 0.25
        for lesion in range(max(labels, 4) if case < _DISTINCT_CASES else 0):
            low, size = random.integers(2, np.array(_SHAPE) - 10), random.integers(1, 9, 3)
            for role, share in (("ref", is_lesioned), ("pred", 0.85 if is_lesioned else 0.05)):
                if random.random() < share:
                    start = low + (random.integers(-1, 2, 3) if role == "pred" else 0)
                    masks[role][tuple(map(slice, start, start + size))] = lesion % labels + 1
        for role, mask in masks.items():
            path = folder / role / f"case_{case:05}.nii.gz"
            if case < _DISTINCT_CASES:
                nib.save(nib.Nifti1Image(mask, np.diag([1.0, 1.0, 3.0, 1.0])), path)
            else:
                os.link(path.with_name(f"case_{case % _DISTINCT_CASES:05}.nii.gz"), path)


def measure(folder: Path, cases: int, labels: int, repeats: int) -> float:
    write_cohort(folder, cases, labels)
    out = folder / "out"
    subprocess.run([*SEGEVAL, "evaluate", "-r", folder / "ref", "-p", folder / "pred", "-o", out, "-q"], check=True)
    cost = process_cost([*SEGEVAL, "report", out, "-q"], repeats=repeats)
    in_python_s = call_cpu_s(lambda: segeval.report(out, quiet=True), repeats=repeats)
    size_mb = (out / "report.html").stat().st_size / 1e6
    print(f"{cases:6,} cases x {labels:3} labels {cost}; {in_python_s:5.2f} s CPU from Python; page {size_mb:.2f} MB")
    return cost.cpu_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=600, help="the smaller cohort")
    parser.add_argument("--labels", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small_s, large_s = (
            measure(Path(scratch, str(cases)), cases, arguments.labels, arguments.repeats)
            for cases in (arguments.cases, 10 * arguments.cases)
        )
    print(f"Ten times the cases cost {large_s / small_s:.2f} times the CPU time.")


if __name__ == "__main__":
    main()
