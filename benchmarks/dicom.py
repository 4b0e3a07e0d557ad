"""Reading a SEG beside highdicom, and filling an RTSTRUCT beside rt-utils. Needs the test and peers extras.

Each reader runs in a process of its own, and its time is given with and without its imports.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measure import process_cost

SHAPE = (300, 512, 512)


def read_by_segeval(folder, name):
    from importlib import import_module

    from segeval.dataset.discovery import require_masks
    from segeval.io.formats import read_mask
    from segeval.io.source import ReadRequest

    import_module(f"segeval.io.dicom.{name}")
    yield
    (source,) = require_masks(folder / name / "mask" / "mask.dcm", "--ref").values()
    yield [region.voxels for region in read_mask(source, ReadRequest()).structures.values()]


def read_by_highdicom(folder, name):
    import highdicom as hd

    yield
    yield hd.seg.segread(folder / name / "mask" / "mask.dcm").get_volume().array


def read_by_rt_utils(folder, name):
    import numpy as np
    from rt_utils import RTStructBuilder

    yield
    rtstruct = RTStructBuilder.create_from(str(folder / name / "ct"), str(folder / name / "mask" / "mask.dcm"))
    yield [int(np.count_nonzero(rtstruct.get_roi_mask_by_name(roi))) for roi in rtstruct.get_roi_names()]


def run_reader(reader, folder, name):
    """In the child. Each reader yields after its imports, and then its voxel counts or its array."""
    steps = globals()[f"read_by_{reader}"](Path(folder), name)
    next(steps)
    started = time.process_time()
    found = next(steps)
    cpu_s = time.process_time() - started
    times = Path(folder, f"{reader}.{name}.jsonl")
    if not isinstance(found, list):  # counted only once, since that is no part of reading
        found = None if times.exists() else found.sum(axis=(0, 1, 2), dtype=int).tolist()
    with times.open("a") as file:
        print(json.dumps([cpu_s, found]), file=file)


def organs(count):
    """The centre and radii of ellipsoids, in voxels. The first is as large as a body."""
    import numpy as np

    random = np.random.default_rng(0)
    yield np.array([149.5, 256.2, 255.7]), np.array([160, 150, 210])
    for _ in range(count - 1):
        radii = random.uniform(10, 70, 3)
        yield random.uniform(radii + 2, SHAPE - radii - 2), radii


def write_inputs(folder):
    import highdicom as hd
    import numpy as np
    import pydicom
    from pydicom.sr.codedict import codes

    from segeval.core.grid import Grid, transform
    from segeval.core.mask import Mask
    from segeval.core.region import Region
    from segeval.io.dicom.synthetic import write_rtstruct, write_scan

    grid = Grid.from_xyz(SHAPE[::-1], [[-0.9, 0, 0, 230], [0, -0.9, 0, 230], [0, 0, 2, -300], [0, 0, 0, 1]])
    write_scan(folder / "rtstruct" / "ct", np.zeros(SHAPE, np.int16), grid, "subject")
    images = [pydicom.dcmread(file) for file in sorted((folder / "rtstruct" / "ct").iterdir())]

    labels = np.zeros(SHAPE, np.uint8)
    for number, (centre, radii) in enumerate(organs(10), 1):
        planes, rows, columns = (
            (np.arange(size) - mid) ** 2 / half**2 for size, mid, half in zip(SHAPE, centre, radii, strict=True)
        )
        for plane, height in enumerate(planes):
            labels[plane][rows[:, None] + columns <= 1 - height] = number
    tissue = codes.SCT.Tissue
    segments = [hd.seg.SegmentDescription(n, f"organ {n}", tissue, tissue, "MANUAL") for n in range(1, 11)]
    (folder / "seg" / "mask").mkdir(parents=True)
    seg = hd.seg.Segmentation(images, labels, "BINARY", segments, hd.UID(), 2, hd.UID(), 1, "m", "m", "1", "1")
    seg.save_as(folder / "seg" / "mask" / "mask.dcm")

    # A voxel on each of a structure's slices gives it a contour there, which then becomes an ellipse.
    shapes, structures = list(organs(30)), {}
    for number, (centre, radii) in enumerate(shapes):
        structures[f"organ {number}"] = Region.from_array(
            (abs(np.arange(SHAPE[0]) - centre[0]) < radii[0])[:, None, None]
        )
    path = folder / "rtstruct" / "mask" / "mask.dcm"
    write_rtstruct(path, Mask("", grid, structures), "subject")
    rtstruct = pydicom.dcmread(path)
    for roi, region, (centre, radii) in zip(rtstruct.ROIContourSequence, structures.values(), shapes, strict=True):
        for contour, plane in zip(roi.ContourSequence, region.first_indices[0], strict=True):
            halves = radii[1:] * np.sqrt(1 - ((plane - centre[0]) / radii[0]) ** 2)
            angles = np.linspace(0, 2 * np.pi, max(int(2 * halves.sum()), 8), endpoint=False)
            indices = [
                angles * 0 + plane,
                centre[1] + halves[0] * np.sin(angles),
                centre[2] + halves[1] * np.cos(angles),
            ]
            contour.ContourData = (transform(grid.affine, indices).T * [-1, -1, 1]).round(2).ravel().tolist()
            contour.NumberOfContourPoints = len(angles)
    rtstruct.save_as(path)
    return {
        "seg": f"{seg.NumberOfFrames} frames",
        "rtstruct": f"{sum(it.voxels for it in structures.values())} contours",
    }


def compare(folder, name, peer, repeats):
    results = {}
    for reader in ("segeval", peer):
        command = [sys.executable, "-m", "benchmarks.dicom", "--child", reader, folder, name]
        cost = process_cost(command, repeats=repeats)
        runs = [json.loads(line) for line in Path(folder, f"{reader}.{name}.jsonl").read_text().splitlines()]
        results[reader] = min(cpu_s for cpu_s, _ in runs), cost, runs[0][1]
        print(f"  {reader:10} reading {results[reader][0]:6.2f} s CPU; with imports {cost}")
    (our_s, ours, our_voxels), (their_s, theirs, their_voxels) = results.values()
    surplus = max((their / our - 1 for our, their in zip(our_voxels, their_voxels, strict=True)), key=abs)
    print(
        f"  segeval reads {their_s / our_s:.1f}x faster ({theirs.cpu_s / ours.cpu_s:.1f}x with imports), in "
        f"{ours.peak_mb / theirs.peak_mb:.0%} of the memory; {peer}'s voxel counts differ by up to {surplus:+.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="at least 2")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        run_reader(*arguments.child)
        return
    with tempfile.TemporaryDirectory() as folder:
        sizes = write_inputs(Path(folder))
        print(f"SEG of 10 segments on 512x512x300, {sizes['seg']}")
        compare(folder, "seg", "highdicom", arguments.repeats)
        print(f"RTSTRUCT of 30 structures on 512x512x300, {sizes['rtstruct']}, with its series")
        compare(folder, "rtstruct", "rt_utils", arguments.repeats)


if __name__ == "__main__":
    main()
