import re

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from segeval.core.grid import Grid
from segeval.core.mask import Mask
from segeval.core.region import Region
from segeval.io.dicom.synthetic import write_rtstruct, write_scan, write_seg
from segeval.reports.planes import PIXELS
from tests.report_support import AGREED, EXTRA, MISSED, Plane, Report
from tests.support import boxes, oblique

s = np.s_
SHAPE = (40, 30, 16)
RAS = np.array([[1.0, 0, 0, -20], [0, 1.5, 0, -9], [0, 0, 3.0, 40], [0, 0, 0, 1]])
# In RAS, low x is the patient's left. Of a box of 24 x 18 x 18 mm, the left, anterior, superior corner is missed.
REF = boxes(s[8:32, 8:20, 5:11], shape=SHAPE)
PRED = REF - boxes(s[8:18, 15:20, 8:11], shape=SHAPE)
SCAN = np.broadcast_to(np.linspace(900, 100, 40)[:, None, None], SHAPE).astype(np.int16)  # bright on the left


def store(path, array, codes="RAS", affine=RAS):
    path.parent.mkdir(parents=True, exist_ok=True)
    turn = nib.orientations.ornt_transform(nib.io_orientation(affine), nib.orientations.axcodes2ornt(codes))
    nib.save(nib.Nifti1Image(array, affine).as_reoriented(turn), path)
    return path


def overlay(cli, folder, *more, codes="RAS", affine=RAS, ref=REF, pred=PRED):
    paths = [store(folder / role / "a.nii.gz", mask, codes, affine) for role, mask in (("ref", ref), ("pred", pred))]
    done = cli("evaluate", "-r", paths[0], "-p", paths[1], "-o", folder / "out", "--metrics", "dice", "--report", *more)
    assert done.status == 0, done.stderr
    (figure,) = Report(folder / "out").overlays.values()
    return figure


def marks_beside(plane, colour, other):
    """The letters at the two edges that one colour lies toward, seen from the other."""
    down, right = (a.mean() > b.mean() for a, b in zip(plane.where(colour), plane.where(other), strict=True))
    return {plane.sides["right" if right else "left"], plane.sides["bottom" if down else "top"]}


@pytest.mark.parametrize(("codes", "affine"), [("RAS", RAS), ("LPS", RAS), ("SLA", RAS), ("LPS", oblique(RAS))])
def test_left_is_marked_left_and_sizes_are_true_however_the_file_is_stored(cli, tmp_path, codes, affine):
    figure = overlay(cli, tmp_path, codes=codes, affine=affine)
    expected = {"axial": ("LA", [10, 7.5]), "coronal": ("LS", [10, 9]), "sagittal": ("AS", [7.5, 9])}
    for name, (letters, size_mm) in expected.items():
        plane = Plane(figure, name)
        assert marks_beside(plane, MISSED, AGREED) == set(letters)
        assert plane.size(MISSED) == pytest.approx(size_mm, abs=0.25)
    assert Plane(figure, "axial").sides == {"left": "R", "right": "L", "top": "A", "bottom": "P"}


def test_ras_and_lps_give_the_same_pictures(cli, tmp_path):
    first, second = (overlay(cli, tmp_path / codes, codes=codes) for codes in ("RAS", "LPS"))
    for name in ("axial", "coronal", "sagittal"):
        assert Plane(first, name).masks_png == Plane(second, name).masks_png


def test_the_planes_cut_the_largest_error(cli, tmp_path):
    pred = REF + boxes(s[1, 1, 1], s[35:39, 24:28, 13:15], shape=SHAPE) - boxes(s[8, 8, 5], shape=SHAPE)
    figure = overlay(cli, tmp_path, pred=pred)
    assert "Largest error: 0.144 mL extra" in "".join(figure.itertext())  # 32 voxels of 4.5 mm³
    assert Plane(figure, "axial").size(EXTRA) == pytest.approx([4, 6], abs=0.2)
    assert Plane(figure, "sagittal").size(EXTRA) == pytest.approx([6, 6], abs=0.2)


def test_an_error_in_the_top_slice_lies_clear_of_the_side_mark(cli, tmp_path):
    figure = overlay(cli, tmp_path, ref=boxes(s[19:22, 14:16, 15], shape=SHAPE), pred=0 * REF)
    assert Plane(figure, "coronal").where(MISSED)[0].min() > 0.1 * PIXELS


def test_a_rim_is_cut_through_the_rim_and_not_its_hollow(cli, tmp_path):
    figure = overlay(cli, tmp_path, pred=boxes(s[9:31, 9:19, 6:10], shape=SHAPE))
    assert all(len(Plane(figure, name).where(MISSED)[0]) for name in ("axial", "coronal", "sagittal"))


@pytest.mark.parametrize("name", ["a.nii.gz", "a_0000.nii.gz", "a.nrrd", "a.mha"])
def test_the_scan_lies_under_the_masks_whatever_its_own_grid_and_format(cli, tmp_path, name):
    coarse = store(tmp_path / "scan.nii", SCAN[::2].copy(), "LPI", RAS @ np.diag([2, 1, 1, 1]))
    (tmp_path / "scans").mkdir()
    sitk.WriteImage(sitk.ReadImage(coarse), tmp_path / "scans" / name)
    store(tmp_path / "scans" / "a_0001.nii.gz", SCAN[::-1].copy())
    plane = Plane(overlay(cli, tmp_path, "--images", tmp_path / "scans"), "axial")
    row = plane.scan[len(plane.scan) // 2]
    assert plane.sides["right"] == "L"
    assert row[-40] > row[len(row) // 2] + 50 > row[40] + 100


@pytest.mark.parametrize("fault", ["damaged", "elsewhere", "absent"])
def test_a_scan_that_is_of_no_use_costs_only_the_background(cli, tmp_path, fault):
    affine = RAS + np.outer([1000, 0, 0, 0], [0, 0, 0, 1])
    path = store(tmp_path / "scans" / ("b.nii.gz" if fault == "absent" else "a.nii.gz"), SCAN, affine=affine)
    if fault == "damaged":
        path.write_bytes(path.read_bytes()[:200])
    plane = Plane(overlay(cli, tmp_path, "--images", tmp_path / "scans"), "axial")
    assert plane.scan is None
    assert len(plane.where(MISSED)[0])
    report = Report(tmp_path / "out")
    assert any("Drawn without the scan" in notice for notice in report.notices("info"))
    assert str(tmp_path) not in report.html


def test_a_picture_has_one_plane_as_it_is_stored_and_no_sides(cli, tmp_path):
    ref = np.zeros((40, 60), np.uint8)
    ref[10:30, 10:50] = 255
    pred = (ref > 0).astype(np.uint8)  # 1 and 255 are the same structure
    pred[10:16, 10:22] = 0  # the top left
    for role, pixels in (("ref", ref), ("pred", pred)):
        Image.fromarray(pixels).save(tmp_path / f"{role}.png")
    cli("evaluate", "-r", tmp_path / "ref.png", "-p", tmp_path / "pred.png", "-o", tmp_path / "out", "--report")
    report = Report(tmp_path / "out")
    (figure,) = report.overlays.values()
    assert len(figure.findall(".//img")) == 1
    plane = Plane(figure, "")
    assert (plane.sides, plane.bar) == ({}, "10 pixels")
    assert plane.size(MISSED) == pytest.approx([12, 6], abs=0.3)
    assert all(a.mean() < b.mean() for a, b in zip(plane.where(MISSED), plane.where(AGREED), strict=True))
    assert "Dice against lesion volume" not in report.plots
    assert "not met Add a spatial metric. It requires a physical size" in report.text("methods")


def test_a_colour_photograph_is_drawn_in_grey(cli, tmp_path):
    mask, photograph = np.zeros((40, 60), np.uint8), np.full((40, 60, 3), (200, 30, 30), np.uint8)
    mask[10:30, 10:50], photograph[:, :30] = 1, (20, 0, 60)
    Image.fromarray(mask).save(tmp_path / "mask.png")
    Image.fromarray(photograph).save(tmp_path / "eye.png")
    paths = ["-r", tmp_path / "mask.png", "-p", tmp_path / "mask.png", "--images", tmp_path / "eye.png"]
    cli("evaluate", *paths, "-o", tmp_path / "out", "--metrics", "dice", "--report")
    (figure,) = Report(tmp_path / "out").overlays.values()
    row = Plane(figure, "").scan[160]
    assert row[:150].max() < 10 < 245 < row[170:].min()


@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
def test_a_dicom_mask_is_drawn_on_its_series_and_no_identifier_gets_out(cli, tmp_path, write):
    grid = Grid.from_xyz(SHAPE, RAS)
    write_scan(tmp_path / "scans" / "1.2.3", SCAN.T.copy(), grid, "Secret")
    for role, array in (("ref", REF), ("pred", PRED)):
        (tmp_path / role).mkdir()
        write(tmp_path / role / "a.dcm", Mask("", grid, {"1": Region.from_array(array.T.copy())}), "Secret")
    paths = ["-r", tmp_path / "ref", "-p", tmp_path / "pred", "--images", tmp_path / "scans"]
    assert cli("evaluate", *paths, "-o", tmp_path / "out", "--metrics", "dice", "--report").status == 0
    report = Report(tmp_path / "out")
    plane = Plane(next(iter(report.overlays.values())), "axial")
    assert marks_beside(plane, MISSED, AGREED) == {"L", "A"}
    assert plane.scan[160, -40] > plane.scan[160, 40] + 100
    assert "Secret" not in report.html
    assert not re.search(r"\d+(\.\d+){3}|2\.25\.\d", report.html)
