"""`volumes` against SimpleITK, `edits` against `evaluate`, and `raters` as raters are added. Whole processes, one core.

python -m benchmarks.studies [REF PRED]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.measure import SEGEVAL, Cost, process_cost
from segeval import phantom

_CT = {"cases": 4, "lesion_free": 0, "shape": (512, 512, 500), "spacing": (0.8, 0.8, 1), "lesion_ml": (20, 200)}
_MRI = {"cases": 200, "lesions": (5, 25), "lesion_ml": (0.02, 3)}
_ERRORS = {"ragged": 1.5, "miss": 0.1, "split": 0.1, "false_positives": 3, "false_ml": (0.005, 0.1), "quiet": True}
_SIMPLEITK = """
import pathlib, sys, SimpleITK as sitk
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.nii*")):
    image, shapes = sitk.ReadImage(path), sitk.LabelShapeStatisticsImageFilter()
    is_float = "float" in image.GetPixelIDTypeAsString()
    shapes.SetComputePerimeter(False)
    shapes.Execute(sitk.Cast(image, sitk.sitkUInt16) if is_float else image)
    print([shapes.GetPhysicalSize(label) for label in shapes.GetLabels()])
"""
# The same work as `volumes`: a row for each lesion, with its size, shape and position.
_SIMPLEITK_LESIONS = """
import csv, pathlib, sys, SimpleITK as sitk
rows = csv.writer(sys.stdout)
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.nii*")):
    image, labels = sitk.Cast(sitk.ReadImage(path), sitk.sitkUInt16), sitk.LabelShapeStatisticsImageFilter()
    labels.SetComputePerimeter(False)
    labels.Execute(image)
    for label in labels.GetLabels():
        box, it = labels.GetBoundingBox(label), sitk.LabelShapeStatisticsImageFilter()
        crop = sitk.RegionOfInterest(image, box[len(box) // 2 :], box[: len(box) // 2])
        it.SetComputePerimeter(False)
        it.Execute(sitk.ConnectedComponent(crop == label, True))
        for n in it.GetLabels():
            shape = *it.GetEquivalentEllipsoidDiameter(n), it.GetElongation(n), it.GetFlatness(n)
            rows.writerow((path.name, label, it.GetPhysicalSize(n), *it.GetCentroid(n), *shape))
"""


def _segeval(out: Path, *arguments: object) -> Cost:
    return process_cost([*SEGEVAL, *arguments, "-o", out, "-q", "-j", 1], fresh=out)


def compare_volumes(masks: Path, out: Path) -> None:
    ours = _segeval(out, "volumes", masks)
    print(f"  segeval volumes               {ours}")
    for title, script in (("volumes of labels", _SIMPLEITK), ("a row per lesion", _SIMPLEITK_LESIONS)):
        peer = process_cost([sys.executable, "-c", script, masks])
        print(f"  SimpleITK, {title:19}{peer}  {peer.cpu_s / ours.cpu_s:.2f}x segeval")


def compare(ref: Path, pred: Path, out: Path) -> None:
    compare_volumes(ref, out)
    plain = _segeval(out, "evaluate", "-r", ref, "-p", pred)
    print(f"  segeval evaluate              {plain}")
    for extra in ((), ("--groups",)):
        cost = _segeval(out, "edits", "--auto", pred, "--corrected", ref, *extra)
        print(f"  {' '.join(('segeval edits', *extra)):30}{cost}  {cost.cpu_s / plain.cpu_s:.2f}x evaluate")


def write_noise(folder: Path) -> None:
    folder.mkdir()
    for seed in range(3):
        noise = np.random.default_rng(seed).random((192, 192, 96)) < 0.02
        nib.save(nib.Nifti1Image(noise.astype(np.uint8), np.eye(4)), folder / f"{seed}.nii.gz")


def compare_raters(folder: Path) -> None:
    raters = [folder / f"rater{number}" / "pred" for number in range(5)]
    for number, rater in enumerate(raters):
        phantom(out=rater.parent, method=number, **_CT | {"cases": 2}, **_ERRORS)
    pair = _segeval(folder / "out", "evaluate", "-r", raters[0], "-p", raters[1])
    for count in (2, 3, 5):
        cost, pairs = _segeval(folder / "out", "raters", *raters[:count]), count * (count - 1)
        print(
            f"  {count} raters, with their maps     {cost}  {cost.cpu_s / pair.cpu_s:.1f}x one of {pairs} evaluate runs"
        )


def main(folders: list[Path]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        if folders:
            compare(*folders, root / "out")
            return
        for title, design in {"4 large CT phantoms": _CT, "200 MRI phantoms with many lesions": _MRI}.items():
            print(title)
            phantom(out=root / "cohort", **design, **_ERRORS)
            compare(root / "cohort/ref", root / "cohort/pred", root / "out")
        print("3 masks of noise, with over 50,000 specks each")
        write_noise(root / "noise")
        compare_volumes(root / "noise", root / "out")
        print("2 large CT phantoms")
        compare_raters(root)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, metavar="REF PRED", help="by default, phantoms")
    main(parser.parse_args().folders)
