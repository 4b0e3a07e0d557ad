"""`segeval evaluate --jobs 1` beside other tools: whole processes, each held to one core."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from benchmarks.measure import SEGEVAL, process_cost
from benchmarks.peer_loop import TOOLS

HERE = Path(__file__).parent


def copied(ref, pred, count, scratch):
    """The pairs over and over, as real copies under new names."""
    names = sorted(path.name for path in ref.iterdir())
    for role, folder in (("ref", ref), ("pred", pred)):
        (scratch / role).mkdir()
        for number in range(count):
            name = names[number % len(names)]
            shutil.copyfile(folder / name, scratch / role / f"{number:05}_{name}")
    return scratch / "ref", scratch / "pred"


def thinned(ref, pred, steps, scratch):
    """A pair for each step, with only every so-many-th slice. The slices are those of the finest spacing."""
    names = sorted(path.name for path in ref.iterdir())
    for role, folder in (("thin_ref", ref), ("thin_pred", pred)):
        (scratch / role).mkdir()
        for number, step in enumerate(steps):
            image = nib.load(folder / names[number % len(names)])
            factors = np.where(np.arange(3) == np.argmin(image.header.get_zooms()), step, 1)
            voxels = np.asarray(image.dataobj)[tuple(slice(None, None, factor) for factor in factors)]
            nib.save(nib.Nifti1Image(voxels, image.affine * [*factors, 1]), scratch / role / f"{number}.nii.gz")
    return scratch / "thin_ref", scratch / "thin_pred"


def perturbed(ref, scratch):
    """Predictions from the references: moved by a voxel, without every fifth lesion, and with every tenth mirrored."""
    (scratch / "perturbed").mkdir()
    for path in ref.iterdir():
        image = nib.load(path)
        lesions, _ = ndimage.label(np.asarray(image.dataobj) > 0, np.ones((3, 3, 3)))
        pred = np.roll(lesions % 5 > 0, 1, axis=0) | (lesions % 10 == 1)[::-1]
        nib.save(nib.Nifti1Image(pred.astype(np.uint8), image.affine), scratch / "perturbed" / path.name)
    return scratch / "perturbed"


def compare(ref, pred, scratch, *, options=(), peers=("surface-distance",), peer_python=sys.executable, repeats=3):
    """Each tool's cost by name, segeval's first."""
    out = scratch / "out"
    command = [*SEGEVAL, "evaluate", "-r", ref, "-p", pred, "-o", out, "--jobs", 1, "--quiet"]
    costs = {}
    for _ in range(repeats):  # in turn, as the CPU's speed drifts
        latest = {"segeval": process_cost([*command, *options], fresh=out, repeats=1)}
        labels = ["any"] if "--binary" in options else json.loads((out / "run.json").read_bytes())["labels"]
        for tool in peers:
            python = sys.executable if tool in ("surface-distance", "reading") else peer_python
            latest[tool] = process_cost([python, HERE / "peer_loop.py", tool, ref, pred, *labels], repeats=1)
        costs = {tool: min(cost, costs.get(tool, cost)) for tool, cost in latest.items()}
    return costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folders",
        nargs="*",
        type=Path,
        metavar="REF PRED",
        help="without PRED, perturbed copies; without both, phantoms",
    )
    parser.add_argument("--copies", type=int, help="copy the pairs until there are this many")
    parser.add_argument("--thin", nargs="+", type=int, metavar="STEP", help="make cases of thicker slices")
    parser.add_argument("--binary", action="store_true")
    parser.add_argument("--repeats", type=int, default=3, help="the quickest of this many runs counts")
    parser.add_argument("--also", nargs="+", default=[], choices=list(TOOLS)[1:], help="further tools")
    parser.add_argument("--peer-python", default=".venv-peers/bin/python", help="where those are installed")
    args = parser.parse_args()
    if len(args.folders) > 2:
        parser.error("give at most two folders")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        ref, *rest = args.folders or (scratch / "phantom/ref", scratch / "phantom/pred")
        pred = rest[0] if rest else perturbed(ref, scratch)
        if not args.folders:
            phantom = ["phantom", "-o", ref.parent, "--cases", "60", "--shape", "240,240,155", "--spacing", "1,1,1"]
            errors = ["--shift", "1", "--ragged", "2", "--miss", "0.1", "--false-positives", "1"]
            subprocess.run([*SEGEVAL, *phantom, *errors, "--quiet"], check=True)
        if args.thin:
            ref, pred = thinned(ref, pred, args.thin, scratch)
        if args.copies:
            ref, pred = copied(ref, pred, args.copies, scratch)
        peers = ("surface-distance", "reading", *args.also)
        costs = compare(
            ref,
            pred,
            scratch,
            options=["--binary"] * args.binary,
            peers=peers,
            peer_python=args.peer_python,
            repeats=args.repeats,
        )
        costs["inflating"] = process_cost([sys.executable, HERE / "inflate_only.py", ref, pred])
    titles = {
        "surface-distance": "SimpleITK + surface-distance",
        "reading": "SimpleITK, reading only",
        "inflating": "inflating only",
    }
    ours = costs["segeval"]
    for tool, cost in costs.items():
        ratios = f"{cost.wall_s / ours.wall_s:6.1f}x the time {cost.peak_mb / ours.peak_mb:5.1f}x the memory"
        print(f"{titles.get(tool, tool):29}{cost}{ratios}")


if __name__ == "__main__":
    main()
