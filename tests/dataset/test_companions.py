import gzip
import re
import shlex
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from PIL import Image

from segeval.commands.report.scored_masks import find_scans
from segeval.dataset.discovery import find_masks
from segeval.errors import UsageError
from tests.dataset.test_finding import touch
from tests.support import boxes, read_csv, save, save_cohort

PHOTOGRAPH = np.add.outer(np.arange(48) * 2, np.arange(64) * 2).astype(np.uint8)


def square(row):
    pixels = np.zeros((48, 64), np.uint8)
    pixels[row : row + 8, 8:16] = 255
    return pixels


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def names(path):
    return sorted(source.path.name for source in find_masks(path, "--ref").values())


@pytest.mark.parametrize("pattern", ["", "{case}", "*"])
@pytest.mark.parametrize(
    "name",
    [
        *("b.npy", "b.NPZ", "b.mat", "b.pt", "b.pkl", "b.stl", "b.webp", "b.zip", "b.nii.gz.1"),
        *("b.nii.bz2", "b.nii.zip", "b.img", "b.raw.gz", "a_2.npy", "a_tumour.npy", "b.nrrd.gz", "b.dcm.gz"),
        *("b_nii.gz", "b-nii", "b.gz", "1.2.3.gz"),
    ],
)
def test_an_unreadable_mask_is_named(tmp_path, name, pattern):
    with pytest.raises(UsageError, match=re.escape(name) + ": it looks like a mask"):
        names(touch(tmp_path, "a.nii.gz", name) / pattern)


@pytest.mark.parametrize("pattern", ["", "{case}", "*"])
def test_an_array_that_is_a_folder_is_named(tmp_path, pattern):
    with pytest.raises(UsageError, match=r"d\.zarr: it looks like a mask"):
        names(touch(tmp_path, "a.nii.gz", "d.zarr/.zarray", "d.zarr/0.0.0") / pattern)


def test_compressed_text_is_ignored_and_a_compressed_mask_is_not(tmp_path):
    save(tmp_path / "a.nii.gz", boxes())
    for name in ("log.1.gz", "cases.csv.gz"):
        (tmp_path / name).write_bytes(gzip.compress(b"some text"))
    assert names(tmp_path) == ["a.nii.gz"]
    (tmp_path / "b.gz").write_bytes((tmp_path / "a.nii.gz").read_bytes())
    with pytest.raises(UsageError, match=r"b\.gz: it looks like a mask"):
        names(tmp_path)


def test_many_files_of_one_kind_are_one_problem(tmp_path):
    problems = []
    find_masks(touch(tmp_path, "a.npy", "b.npy", "c.npz"), "--pred", problems=problems)
    assert len(problems) == 1 and "b.npy, c.npz" in problems[0].cause


@pytest.mark.parametrize("pattern", ["", "{case}", "*"])
def test_companions_are_ignored(tmp_path, pattern):
    touch(tmp_path, "a.nii.gz", "a.npz", "a.pkl", "a.json", "a.png", "a.jpg", "a.h5", "a.vtk", "a.nii.gz.bak")
    touch(tmp_path, "a_softmax.npy", "a_left_kidney.stl", "a_qc.jpg", "thumbnail.jpg", "plans.pkl", "README.md")
    save_image(tmp_path / "scan_7.jpg", PHOTOGRAPH)
    with zipfile.ZipFile(tmp_path / "submission.zip", "w") as archive:
        archive.writestr("masks/a.nii.gz", "x")
    assert names(tmp_path / pattern) == ["a.nii.gz"]


def test_an_archive_with_other_masks_is_no_companion(tmp_path):
    with zipfile.ZipFile(touch(tmp_path, "a.nii.gz") / "more.zip", "w") as archive:
        archive.writestr("b.nii.gz", "x")
    with pytest.raises(UsageError, match="Extract"):
        names(tmp_path)


def test_a_jpeg_mask_is_a_case_and_a_jpeg_scan_is_for_images(tmp_path):
    for name, pixels in (("a_mask.png", square(8)), ("b_mask.jpg", square(9)), ("a.jpg", PHOTOGRAPH)):
        save_image(tmp_path / name, pixels)
    assert names(tmp_path) == ["a_mask.png", "b_mask.jpg"]
    assert find_scans(tmp_path, ["a"])["a"].path.name == "a.jpg"


def test_the_remedies_for_an_array_give_the_right_counts(tmp_path, cli):
    mask = boxes(np.s_[2:4, 2:5, 2:6])
    ref, pred = save_cohort(tmp_path, {"a": (mask, mask)})
    np.save(ref / "b.npy", mask)
    outcome = cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out")
    assert outcome.status == 2 and "b.npy" in outcome.stderr
    assert cli("evaluate", "-r", ref / "*.nii.gz", "-p", pred, "-o", tmp_path / "one").status == 0
    for folder in (ref, pred):
        save(folder / "b.nii.gz", mask)
    assert cli("evaluate", "-r", ref, "-p", pred, "-o", tmp_path / "out").status == 0
    assert [row["tp"] for row in read_csv(tmp_path / "out/cases.csv")] == ["24", "24"]


def test_the_remedy_for_a_file_for_each_lesion_joins_them(tmp_path, cli):
    for name, row in (("ref/a_mask", 2), ("ref/a_mask_1", 20), ("ref/b_mask", 2), ("pred/a", 2), ("pred/b", 2)):
        save_image(tmp_path / f"{name}.png", square(row))
    rest = ("-p", tmp_path / "pred", "-o", tmp_path / "out")
    with pytest.raises(UsageError) as error:
        find_masks(tmp_path / "ref/{case}_mask*.png", "--ref")
    outcome = cli("evaluate", *shlex.split(re.search("--ref .* --binary", error.value.remedy)[0]), *rest)
    assert outcome.status == 0, outcome.stderr
    assert [(row["tp"], row["fn"]) for row in read_csv(tmp_path / "out/cases.csv")] == [("64", "64"), ("64", "0")]


def test_a_png_run_imports_no_library_of_other_formats(tmp_path):
    save_image(tmp_path / "a.png", square(2))
    script = "import segeval, sys; segeval.evaluate(*sys.argv[1:], jobs=1); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script, tmp_path, tmp_path], capture_output=True, text=True, check=True)
    assert not {"SimpleITK", "tifffile", "nibabel", "pydicom"} & set(run.stdout.split())
