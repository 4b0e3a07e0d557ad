"""Workers, reruns, cohort size, start-up and `segeval.score` in a loop."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import segeval
from benchmarks.cohort import copied
from benchmarks.hard_inputs import ellipsoids, save
from benchmarks.measure import SEGEVAL, call_cpu_s, process_cost
from benchmarks.peer_loop import with_surface_distance


def cohort(folder, shape, lesions, radii, copies):
    for role in ("ref", "pred"):
        (folder / "first" / role).mkdir(parents=True)
    for seed in range(min(copies, 10)):
        save(folder / "first", *ellipsoids(shape, lesions, radii, seed=seed), name=f"{seed}.nii.gz")
    return copied(folder / "first/ref", folder / "first/pred", copies, folder)


def show(title, before, after):
    print(f"{title}\n  {before}\n  {after}   {after.wall_s / before.wall_s:.2f}x the time", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="REF PRED", help="a large cohort for the rerun")
    given = parser.parse_args().folders
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        out = scratch / "out"

        def cost(folders, jobs=1, *, fresh=out):
            command = [*SEGEVAL, "evaluate", "-r", folders[0], "-p", folders[1], "-o", out, "-q", "--jobs", jobs]
            return process_cost(command, fresh=fresh, one_core=jobs == 1)

        typer_alone = process_cost([sys.executable, "-c", "import typer"], repeats=9)
        show("import typer, then segeval --help", typer_alone, process_cost([*SEGEVAL, "--help"], repeats=9))
        large = cohort(scratch / "large", (400, 400, 250), 6, (30, 60), 130)
        show("2 workers, then 1", cost(large, jobs=2), cost(large))
        tiny = cost(cohort(scratch / "tiny", (32, 32, 32), 1, (3, 6), 1))
        cost(given or large)
        show("one tiny pair, then an unchanged rerun of a large cohort", tiny, cost(given or large, fresh=None))
        few, many = (cost(cohort(scratch / str(count), (64, 64, 32), 2, (3, 8), count)) for count in (1000, 10_000))
        show("1,000 small cases, then 10,000", few, many)
        small, big = (cost(cohort(scratch / f"deep{n}", (512, 512, 150 * n), 4 * n, (30, 60), 1)) for n in (1, 10))
        show("an image, then one of ten times the voxels and lesions", small, big)
    for shape, radii, count in (((32, 32), (3, 8), 1000), ((128, 128), (8, 30), 1000), ((96, 96, 96), (8, 25), 30)):
        ref, pred = (np.ascontiguousarray(mask > 0) for mask in ellipsoids(shape, 2, radii))
        ours, peer = (
            call_cpu_s(lambda call=call, count=count: [call() for _ in range(count)]) / count * 1000
            for call in loop_calls(ref, pred)
        )
        print(f"segeval.score on {shape}: {ours:.2f} ms, surface-distance {peer:.2f} ms, {peer / ours:.1f}x")


def loop_calls(ref, pred):
    spacing = (1.0,) * ref.ndim
    return lambda: segeval.score(ref, pred, spacing=spacing), lambda: with_surface_distance(ref, pred, spacing)


if __name__ == "__main__":
    main()
