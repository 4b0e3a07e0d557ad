import locale

import numpy as np
import pytest

import segeval
from segeval.errors import InputError
from tests.io.masks_on_disk import LABELS, LPS, OBLIQUE, assert_holds, label_map, read, save_itk
from tests.support import read_csv, save

EXTENSIONS = ["vtk", "gipl", "gipl.gz", "mrc", "mnc", "h5"]
UPRIGHT = LPS @ np.array([[0.5, 0, 0, 3], [0, 1.5, 0, -4], [0, 0, 2, 5], [0, 0, 0, 1]])


def dice(cli, ref, pred):
    outcome = cli("evaluate", "-r", ref, "-p", pred, "-o", ref.parent / f"out_{ref.name}", "--binary")
    if outcome.status:
        return " ".join(outcome.stderr.split())
    return read_csv(ref.parent / f"out_{ref.name}" / "cases.csv")[0]["dice"]


@pytest.mark.parametrize("extension", [extension for extension in EXTENSIONS if extension != "mrc"])
def test_values_and_geometry(tmp_path, extension):
    assert_holds(save_itk(tmp_path / f"a.{extension}", affine=UPRIGHT), affine=UPRIGHT)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_direction_that_the_format_lost_comes_from_the_other_mask(tmp_path, cli, extension):
    nifti, other = save(tmp_path / "a.nii", LABELS, OBLIQUE), save_itk(tmp_path / f"b.{extension}")
    assert dice(cli, nifti, other) == dice(cli, other, nifti) == "1"


def test_minc_in_ras_coordinates(tmp_path, cli):
    minc = save_itk(tmp_path / "b.mnc", affine=LPS @ OBLIQUE)
    assert dice(cli, save(tmp_path / "a.nii", LABELS, OBLIQUE), minc) == "1"


def test_minc_that_may_be_mirrored_is_refused(tmp_path, cli):
    ref = save(tmp_path / "a.nii", LABELS, UPRIGHT)
    assert "directions of its axes" in dice(cli, ref, save_itk(tmp_path / "b.mnc", LABELS[:-1], UPRIGHT))


def test_a_lost_direction_on_another_grid_is_refused_until_the_mask_is_nifti(tmp_path, cli):
    padded = np.pad(LABELS, ((0, 2), (0, 0), (0, 0)))
    ref = save(tmp_path / "a.nii", LABELS, OBLIQUE)
    assert "directions of its axes" in dice(cli, ref, save_itk(tmp_path / "b.vtk", padded))
    assert dice(cli, ref, save_itk(tmp_path / "b.nii", padded)) == "1"


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_cut_file_is_refused_quietly(tmp_path, capfd, extension):
    path = save_itk(tmp_path / f"a.{extension}", LABELS.astype(np.int16), UPRIGHT)
    stored = path.read_bytes()
    capfd.readouterr()
    for length in (0, 100, len(stored) // 2, len(stored) - 3):
        path.write_bytes(stored[:length])
        with pytest.raises(InputError, match=r"truncated|cut short"):
            read(path)
    assert capfd.readouterr() == ("", "")


def test_vtk_as_text_and_as_a_mesh(tmp_path):
    path, head = tmp_path / "a.vtk", "# vtk DataFile Version 3.0\nx\nASCII\nDATASET "
    image = "STRUCTURED_POINTS\nDIMENSIONS 2 1 2\nSPACING 1 1 1\nORIGIN 0 0 0\nPOINT_DATA 4\n"
    image += "SCALARS s short 1\nLOOKUP_TABLE default\n0 1 2"
    path.write_text(head + image + " 0\n")
    assert label_map(read(path)).T.ravel().tolist() == [0, 1, 2, 0]
    for content, cause in ((image, "truncated"), ("POLYDATA\nPOINTS 1 float\n0 0 0\n", "a mesh")):
        path.write_text(head + content)
        with pytest.raises(InputError, match=cause):
            read(path)


def test_the_unit_of_mrc_comes_from_the_other_mask_or_from_spacing(tmp_path, cli):
    mrc, nifti = save_itk(tmp_path / "a.mrc", affine=UPRIGHT), save(tmp_path / "b.nii", LABELS, UPRIGHT)
    assert "angstroms" in dice(cli, mrc, mrc)
    for pred, options in ((nifti, {}), (mrc, {"spacing": (0.5, 1.5, 2)})):
        cases = segeval.evaluate(mrc, pred, binary=True, metrics="overlap,volume", **options).cases
        assert (cases.dice[0], cases.ref_volume_ml[0]) == pytest.approx((1, np.count_nonzero(LABELS) * 1.5e-3))


def test_reading_vtk_keeps_the_locale(tmp_path):
    path, before = save_itk(tmp_path / "a.vtk"), locale.setlocale(locale.LC_ALL)
    read(path)
    assert locale.setlocale(locale.LC_ALL) == before
