"""Other tools' definitions beside those tools, and each protocol beside the default run. Needs the peers extra.

Times are CPU seconds from files to scores, with one thread on both sides. A call is timed after another has done the
imports. A command is a whole process on both sides, start-up included.
"""

import argparse
import contextlib
import io
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import get_args

import nibabel as nib
import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

import segeval
from benchmarks.measure import SEGEVAL, call_cpu_s, process_cost
from segeval.options.settings import MetricOptions, ProtocolName


def blobs(seed, shape, share, smoothness):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape, np.float32), smoothness)
    return noise > np.quantile(noise, 1 - share)


def synthetic(folder, shape, core, share, smoothness, cases):
    """Lesions within a core of the image; the prediction is moved, gnawed, and has lesions of its own."""
    margins = [((size - inner) // 2, (size - inner + 1) // 2) for size, inner in zip(shape, core, strict=True)]
    for case in range(cases):
        ref = blobs(case, core, share, smoothness)
        pred = np.roll(ref, 1, 0) & blobs(case + 100, core, 0.9, 2) | blobs(case + 200, core, share / 10, smoothness)
        ref &= case % 5 != 4  # every fifth image is lesion-free
        for role, mask in (("ref", ref), ("pred", pred)):
            (folder / role).mkdir(parents=True, exist_ok=True)
            nib.save(nib.Nifti1Image(np.pad(mask, margins).astype("u1"), np.eye(4)), folder / role / f"{case}.nii.gz")
    return folder / "ref", folder / "pred"


def arrays(ref, pred):
    for path in sorted(ref.iterdir()):
        images = nib.load(path), nib.load(pred / path.name)
        yield *(np.asarray(image.dataobj) for image in images), images[0].header.get_zooms()


def by_medpy(ref, pred):
    from medpy.metric import binary

    for truth, guess, spacing in arrays(ref, pred):
        binary.dc(guess, truth)
        if truth.any() and guess.any():
            binary.hd95(guess, truth, spacing), binary.assd(guess, truth, spacing)


def by_panoptica(ref, pred):
    import panoptica

    evaluator = panoptica.Panoptica_Evaluator(
        expected_input=panoptica.InputType.SEMANTIC,
        instance_approximator=panoptica.ConnectedComponentsInstanceApproximator(),
        instance_matcher=panoptica.NaiveThresholdMatching(),
    )
    for truth, guess, _ in arrays(ref, pred):
        evaluator.evaluate(guess, truth, verbose=False)


def by_picai_eval(ref, pred):
    import picai_eval

    names = sorted(path.name for path in ref.iterdir())
    maps, labels = ([str(folder / name) for name in names] for folder in (pred, ref))
    return picai_eval.evaluate(y_det=maps, y_true=labels, num_parallel_calls=1, verbose=0).score


def by_scipy(ref, pred, spacing):
    return (
        (ndimage.distance_transform_edt(~ref, spacing) - ndimage.distance_transform_edt(ref, spacing)) * pred
    ).mean()


def evaluate(folders, **options):
    return partial(segeval.evaluate, *folders, jobs=1, quiet=True, **options)


def command(folders, out, *options):
    return [*SEGEVAL, "evaluate", "-r", folders[0], "-p", folders[1], "-o", out, "--jobs", 1, "--quiet", *options]


def race(title, ours, theirs, repeats):
    with contextlib.redirect_stdout(io.StringIO()), threadpool_limits(1):
        own_s, other_s = call_cpu_s(ours, repeats=5), call_cpu_s(theirs, repeats=repeats)
    show(title, own_s, other_s)


def show(title, own_s, other_s):
    print(f"{title:58} {own_s:7.3f} s {other_s:7.3f} s {other_s / own_s:6.1f}x", flush=True)


def against_peers(tumours, prostates, repeats):
    import medpy.metric, picai_eval  # noqa: E401, F401, I001 - imports are not timed

    pooled = evaluate(tumours, binary=True, surface="voxel-pooled", metrics="dice,hd95_mm,assd_mm")
    race("--surface voxel-pooled / MedPy", pooled, partial(by_medpy, *tumours), repeats)
    picai = evaluate(prostates, protocol="picai")
    race("--protocol picai / picai_eval", picai, partial(by_picai_eval, *prostates), repeats)


def against_panoptica(folders, out, repeats):
    """With --metrics dice, both do the same work. Without it, segeval also makes all of its standard tables."""
    import panoptica  # noqa: F401 - a call's imports are not timed

    script = "import sys, pathlib, benchmarks.protocols as it; it.by_panoptica(*map(pathlib.Path, sys.argv[1:]))"
    other_s = process_cost([sys.executable, "-c", script, *folders], repeats=repeats).cpu_s
    for metrics in ("dice", ",".join(MetricOptions().metrics)):
        title = f"panoptica, {folders[0].parent.name}, {'same work' if metrics == 'dice' else 'all tables'}"
        ours = evaluate(folders, protocol="panoptica", metrics=metrics)
        race(f"{title}, call", ours, partial(by_panoptica, *folders), repeats)
        own = process_cost(command(folders, out, "--protocol", "panoptica", "--metrics", metrics), fresh=out)
        show(f"{title}, command", own.cpu_s, other_s)


def against_distance_transforms(repeats):
    radii = np.linalg.norm(np.indices((128,) * 3) - 64, axis=0)
    shapes = {"ball of radius 20": radii < 20, "ball of radius 40": radii < 40}
    shapes["scattered lesions"] = blobs(0, radii.shape, 0.02, 3)
    for name, ref in shapes.items():
        pred = np.roll(ref, (2, 1), (0, 2))
        for spacing in ((1, 1, 1), (0.8, 0.8, 3)):
            ours = partial(segeval.score, ref, pred, spacing=spacing, metrics="boundary_loss")
            race(f"boundary_loss / SciPy, {name}, {spacing}", ours, partial(by_scipy, ref, pred, spacing), repeats)


def against_default(folders, out):
    print(f"{'':16} {'Python':>9} {'':6} {'command':>9}")
    default = None
    for protocol in (None, *get_args(ProtocolName)):
        run = command(folders, out, *(["--protocol", protocol] if protocol else []))
        times = call_cpu_s(evaluate(folders, protocol=protocol)), process_cost(run, fresh=out).cpu_s
        default = default or times
        cells = (f"{time:7.3f} s {time / base:5.2f}x" for time, base in zip(times, default, strict=True))
        print(f"{protocol or 'default':16}", *cells, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, against in (("tumours", "MedPy"), ("prostates", "picai_eval"), ("lesions", "the default")):
        text = f"folders to time against {against}; by default synthetic"
        parser.add_argument(f"--{name}", nargs=2, type=Path, metavar=("REF", "PRED"), help=text)
    text = "folders with like values, to time against panoptica; repeatable, and by default the tumours"
    parser.add_argument("--panoptic", nargs=2, type=Path, metavar=("REF", "PRED"), action="append", help=text)
    parts = ("peers", "panoptica", "boundary", "default")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=2, help="the quickest of this many runs of a peer counts")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        if {"peers", "panoptica"} & set(args.only):
            tumours = args.tumours or synthetic(scratch / "tumours", (240, 240, 155), (70, 70, 60), 0.1, 8, 10)
        print(f"{'':58} {'segeval':>9} {'peer':>9}")
        if "peers" in args.only:
            prostates = args.prostates or synthetic(scratch / "prostates", (384, 384, 19), (80, 80, 12), 0.03, 4, 20)
            against_peers(tumours, prostates, args.repeats)
        if "panoptica" in args.only:
            for folders in args.panoptic or [tumours]:
                against_panoptica(folders, scratch / "out", args.repeats)
        if "boundary" in args.only:
            against_distance_transforms(args.repeats)
        if "default" in args.only:
            lesions = args.lesions or synthetic(scratch / "lesions", (182, 218, 182), (120, 150, 100), 0.015, 2.5, 1)
            against_default(lesions, scratch / "out")


if __name__ == "__main__":
    main()
