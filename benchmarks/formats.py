"""Reading each file format, against the library that is usually used for it.

python -m benchmarks.formats
"""

import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from PIL import Image

from benchmarks.measure import SEGEVAL, call_cpu_s, process_cost
from segeval.core.region import Array
from segeval.io.formats import read_mask, sources_among
from segeval.io.source import ReadRequest

PICTURES = 10_000
_PILLOW_DICE = """
import sys, pathlib, numpy as np, PIL.Image
for ref in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    a, b = (np.asarray(PIL.Image.open(it)) > 0 for it in (ref, pathlib.Path(sys.argv[2], ref.name)))
    print(2 * (a & b).sum() / max(a.sum() + b.sum(), 1))
"""


def organs(shape: tuple[int, int, int]) -> Array:
    """Five balls, each with its own value."""
    labels, (z, y, x) = np.zeros(shape, np.uint8), np.ogrid[:81, :81, :81]
    for value in range(1, 6):
        labels[35 * value :, 75 * value :, 60 * value :][:81, :81, :81][
            (z - 40) ** 2 + (y - 40) ** 2 + (x - 40) ** 2 < 1600
        ] = value
    return labels


def compare_volumes(folder: Path) -> None:
    labels = organs((300, 512, 512))
    image, layers = (sitk.GetImageFromArray(it) for it in (labels, np.stack([labels, labels[::-1]], axis=-1)))
    for number in range(10):
        for key, text in (("Name", f"organ {number}"), ("Layer", number // 5), ("LabelValue", number % 5 + 1)):
            layers.SetMetaData(f"Segment{number}_{key}", str(text))
    for name, stored in (("a.nrrd", image), ("a.seg.nrrd", layers), ("a.mha", image)):
        sitk.WriteImage(stored, folder / name, useCompression=True)
        _compare(folder / name, "SimpleITK", sitk.ReadImage)
    for name, kind in (("a.mgz", nib.MGHImage), ("a.hdr.gz", nib.Nifti1Pair)):
        nib.save(kind(labels.T, np.eye(4)), folder / name)
        _compare(folder / name, "nibabel", lambda path: np.asarray(nib.load(path).dataobj))
    first, *rest = map(Image.fromarray, labels)
    first.save(folder / "a.tif", save_all=True, append_images=rest, compression="tiff_adobe_deflate")
    _compare(folder / "a.tif", "SimpleITK", sitk.ReadImage)


def _compare(path: Path, peer: str, peer_read: Callable[[Path], object]) -> None:
    (source,) = sources_among([path])
    ours, theirs = call_cpu_s(partial(read_mask, source, ReadRequest())), call_cpu_s(partial(peer_read, path))
    print(f"{path.name:12} segeval {ours:6.3f} s   {peer:9} {theirs:6.3f} s   {theirs / ours:5.1f}x")


def compare_pictures(folder: Path) -> None:
    random, (y, x) = np.random.default_rng(0), np.ogrid[:128, :128]
    for side in ("ref", "pred"):
        (folder / side).mkdir()
        for number in range(PICTURES):
            row, column, radius = random.integers((50, 50, 0), (70, 70, 30))
            disc = (y - row) ** 2 + (x - column) ** 2 < radius**2
            Image.fromarray(disc * np.uint8(255)).save(folder / side / f"{number}.png")
    inputs, out = ["-r", folder / "ref", "-p", folder / "pred", "-q"], folder / "out"
    commands = {
        "evaluate": [*SEGEVAL, "evaluate", *inputs, "-o", out],
        "evaluate --metrics dice": [*SEGEVAL, "evaluate", *inputs, "-o", out, "--metrics", "dice"],
        "check": [*SEGEVAL, "check", *inputs],
        "Pillow and NumPy, Dice only": [sys.executable, "-c", _PILLOW_DICE, folder / "ref", folder / "pred"],
    }
    for name, command in commands.items():
        print(f"{name:28}", process_cost(command, repeats=1, fresh=out))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("512x512x300 voxels, CPU time. segeval also finds the structures; the peers only load the array.")
        compare_volumes(Path(scratch))
        print(f"\n{PICTURES:,} pairs of 128x128 PNG files, on one core")
        compare_pictures(Path(scratch))
