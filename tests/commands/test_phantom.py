from itertools import pairwise

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from scipy import ndimage

from segeval import evaluate, phantom
from segeval.commands.phantom import synthesis
from segeval.core.grid import Grid
from segeval.core.region import Region, Runs
from segeval.io.writing import mask_bytes
from tests.support import AFFINE, SHAPE, blobs, oblique

SMALL = {"shape": (96, 96, 30), "spacing": (1, 1, 3), "lesion_ml": (0.05, 3), "quiet": True}
ERRORS = {"shift": 2, "ragged": 1.5, "reshaped": 0.6, "miss": 0.1, "split": 0.2, "merge": 0.2, "false_positives": 1}
KNOWN = ["ref_volume_ml", "pred_volume_ml", "tp", "fp", "fn", "dice", "ref_lesions", "pred_lesions"]
KNOWN += ["lesion_tp", "lesion_fp", "lesion_fn", "splits", "merges"]


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*")}


@pytest.mark.parametrize("connectivity", [6, 26])
def test_evaluate_finds_the_true_values(tmp_path, connectivity):
    truth = phantom(out=tmp_path, cases=12, lesions=(3, 7), labels=2, relabel=0.1, **SMALL, **ERRORS).truth
    scored = evaluate(tmp_path / "ref", tmp_path / "pred", connectivity=connectivity, quiet=True).cases
    assert truth[KNOWN[-4:]].sum().min() > 0
    pd.testing.assert_frame_equal(scored[["case", "label", *KNOWN]], truth[["case", "label", *KNOWN]])


@pytest.mark.parametrize("kind", ["nii", "nrrd", "mha", "png", "dicom", "seg", "rtstruct"])
def test_every_format_gives_the_true_values(tmp_path, kind):
    design = SMALL | {"shape": (96, 96, 1 if kind == "png" else 12), "lesion_ml": (0.05, 0.5)}
    truth = phantom(out=tmp_path, cases=4, format=kind, shift=2, **design).truth
    on_the_scan = {"images": tmp_path / "images", "contour_grid": "scan"}  # the truth counts the scan's voxels
    extra = {"png": {"spacing": (1, 1, 3)}, "rtstruct": on_the_scan}.get(kind, {})
    scored = evaluate(tmp_path / "ref", tmp_path / "pred", quiet=True, **extra).cases
    pd.testing.assert_frame_equal(scored[["case", *KNOWN]], truth[["case", *KNOWN]])


def test_without_errors_every_score_is_perfect(tmp_path):
    phantom(out=tmp_path, cases=8, **SMALL)
    cases = evaluate(tmp_path / "ref", tmp_path / "pred", quiet=True).cases
    assert cases.dice.dropna().tolist() == [1] * 6
    assert cases.clean.dropna().tolist() == [1] * 2


def test_the_references_depend_on_the_seed_and_not_on_the_errors_or_workers(tmp_path):
    for name, options in {"a": ERRORS, "b": ERRORS | {"jobs": 1}, "c": {}, "d": {"seed": 1}}.items():
        phantom(out=tmp_path / name, cases=3, **SMALL, **options)
    a, b, c, d = (files(tmp_path / name) for name in "abcd")
    assert a == b
    assert {name.parts[0] for name in a if a[name] != c[name]} == {"pred"}
    assert c != d


def test_a_ball_has_the_volume_and_the_radius_asked_for(tmp_path):
    phantom(out=tmp_path, cases=1, shape=(64, 64, 64), spacing=(1, 1, 1), lesions=1, lesion_ml=14.137, irregularity=0)
    ball = np.argwhere(nib.load(tmp_path / "ref/case_001.nii.gz").get_fdata())
    assert len(ball) == pytest.approx(14137, rel=0.02)
    assert np.linalg.norm(ball - ball.mean(axis=0), axis=1).max() == pytest.approx(15, abs=0.1)


@pytest.mark.parametrize("radius_mm", [1, 2, 3.3])
def test_growing_and_shrinking_follow_the_distance_transform(radius_mm):
    mask, grid = blobs(1, smoothness=3, share=0.4).T.astype(bool), Grid.from_xyz(SHAPE, AFFINE)
    region = Region.from_array(mask)
    outside, inside = (ndimage.distance_transform_edt(part, grid.spacing_mm) for part in (~mask, mask))
    assert np.array_equal(synthesis.dilated(region, radius_mm, grid).to_array(grid.box), outside <= radius_mm)
    assert np.array_equal(synthesis.eroded(region, radius_mm, grid).to_array(grid.box), inside > radius_mm)


def test_scores_fall_as_an_error_grows_and_small_lesions_suffer_most():
    sweep = phantom(cases=1, sweep=True, spacing=(1, 1, 1), lesion_ml=(0.2, 3), irregularity=0, quiet=True).sweep
    assert (sweep[sweep.grade == 0][["dice", "nsd", "lesion_f1"]] == 1).all(axis=None)
    for _, graded in sweep.groupby(["error", "lesion_ml"]):
        assert all(before >= after for before, after in pairwise(graded.dice))
        assert graded.dice.iloc[-1] < 1
    assert sweep.query("error == 'grow' and grade == 2").dice.is_monotonic_increasing
    assert sweep.query("error == 'grow' and grade == 3").hd_mm.tolist() == pytest.approx([3] * 4)


@pytest.mark.parametrize("extension", ["nii.gz", "nii", "nrrd", "mha"])
def test_written_masks_open_elsewhere_with_their_geometry(tmp_path, extension):
    affine, mask = np.diag([-1, 1, 1, 1]) @ oblique(), blobs(2).astype(np.uint16) * 300
    path = tmp_path / f"mask.{extension}"
    path.write_bytes(mask_bytes(Runs.from_array(mask.T), Grid.from_xyz(SHAPE, affine), extension))
    image = sitk.ReadImage(path)
    assert np.array_equal(sitk.GetArrayFromImage(image), mask.T)
    for index in ((0, 0, 0), (19, 3, 11)):
        ras = (affine @ [*index, 1])[:3]
        assert image.TransformIndexToPhysicalPoint(index) == pytest.approx(ras * (-1, -1, 1), abs=1e-4)
    if extension.startswith("nii"):
        assert np.allclose(nib.load(path).affine, affine, atol=1e-5)
        assert np.array_equal(nib.load(path).dataobj, mask)


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--shape", "10,10"], 2, "X,Y,Z"),
        (["--shape", "30000,30000,30000"], 2, "limit"),
        (["--lesions", "5,2"], 2, "not a valid range"),
        (["--relabel", "0.5"], 2, "--labels"),
        (["--miss", "0.7", "--split", "0.7"], 2, "more than 1"),
        (["--shape", "8,8,8", "--lesion-ml", "50", "--cases", "1"], 1, "no room"),
    ],
)
def test_impossible_designs_are_refused(cli, tmp_path, options, status, words):
    outcome = cli("phantom", "-o", tmp_path, *options)
    assert (outcome.status, words in outcome.stderr) == (status, True)
    assert not (tmp_path / "truth.csv").exists()
