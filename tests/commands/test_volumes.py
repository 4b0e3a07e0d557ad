import shutil

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from segeval import phantom, volumes
from tests.support import blobs, boxes, csv_files, oblique, read_csv, save

s = np.s_


def test_lesions_equal_simpleitks_on_an_oblique_grid(tmp_path):
    path = save(tmp_path / "a.nii.gz", blobs(3, (40, 36, 24), share=0.08), oblique())
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(sitk.ConnectedComponent(sitk.ReadImage(path), True))
    result = volumes(path, quiet=True)
    assert len(result.lesions) == shapes.GetNumberOfLabels() > 5
    assert result.lesions.volume_ml.is_monotonic_decreasing
    for label in shapes.GetLabels():
        centre = np.array(shapes.GetCentroid(label)) * (-1, -1, 1)
        (row,) = result.lesions[np.isclose(result.lesions[["x_mm", "y_mm", "z_mm"]], centre, atol=1e-3).all(1)].index
        assert result.lesions.volume_ml[row] == pytest.approx(shapes.GetPhysicalSize(label) / 1000)


def test_the_shape_of_a_box_follows_from_its_sides(tmp_path):
    # 12 x 6 x 4 mm. A side s has the variance s²/12, and an ellipsoid's axis d has d²/20.
    lesion = volumes(save(tmp_path / "a.nii", boxes(s[2:14, 3:7, 4:6]), oblique()), quiet=True).lesions.iloc[0]
    axes = lesion[["length_mm", "width_mm", "thickness_mm"]].tolist()
    assert axes == pytest.approx(np.array([12, 6, 4]) * (20 / 12) ** 0.5, rel=1e-5)
    assert (lesion.volume_ml, lesion.elongation, lesion.flatness) == pytest.approx((0.288, 2, 1.5), rel=1e-5)


def test_every_case_has_a_row_for_every_label(tmp_path):
    save(tmp_path / "a.nii", boxes(s[:2, :2, :2], s[5, 5, 5]) + boxes(s[9:12, 0, 0], value=7))
    save(tmp_path / "b.nii", boxes())
    rows = volumes(tmp_path, quiet=True).volumes
    assert rows[["case", "label", "lesions"]].to_numpy().tolist() == [
        ["a", "1", 2],
        ["a", "7", 1],
        ["b", "1", 0],
        ["b", "7", 0],
    ]
    assert rows.volume_ml.tolist() == pytest.approx([0.027, 0.009, 0, 0])
    assert volumes(tmp_path, label="all=1,7", quiet=True).volumes.lesions.tolist() == [3, 0]
    assert volumes(tmp_path, ignore_label=7, quiet=True).volumes.label.tolist() == ["1", "1"]


def test_probabilities_take_a_threshold_and_pictures_have_no_volume(tmp_path):
    save(tmp_path / "a.nii", boxes(s[:2, :2, :2], value=0.7, dtype=np.float32))
    assert volumes(tmp_path / "a.nii", threshold=0.5, quiet=True).volumes.voxels.tolist() == [8]
    Image.fromarray(boxes(s[:2, :3], shape=(9, 9), value=255)).save(tmp_path / "b.png")
    row = volumes(tmp_path / "b.png", quiet=True).volumes.iloc[0]
    assert (row.voxels, np.isnan(row.volume_ml)) == (6, True)


def test_lone_voxels_have_a_voxels_shape_and_their_volume_is_not_rounded_away(tmp_path):
    for case in range(6):
        specks = [s[0, 0, 0], s[19, 17, 11]] if case == 0 else []
        save(tmp_path / f"{case}.nii", boxes(s[3:15, 3:15, 3:9], *specks), np.diag([0.5, 0.6, 1, 1]))
    result = volumes(tmp_path, quiet=True)
    sides = result.lesions[["length_mm", "width_mm", "thickness_mm"]][:3].to_numpy() / (20 / 12) ** 0.5
    assert sides == pytest.approx(np.array([[7.2, 6, 6], [1, 0.6, 0.5], [1, 0.6, 0.5]]), rel=1e-5)
    assert result.review.reason[0].startswith("small lesion: 0.0003 mL")


def test_planted_outliers_lead_the_review(tmp_path):
    design = {"shape": (96, 96, 48), "spacing": (1, 1, 1.5), "lesions": (2, 3), "lesion_ml": (0.5, 2)}
    phantom(out=tmp_path, cases=20, lesion_free=0, quiet=True, **design)
    affine, shape = nib.load(tmp_path / "ref/case_001.nii.gz").affine, design["shape"]
    planted = {
        "huge": ("large", boxes(s[15:75, 15:75, 5:40], shape=shape)),
        "needle": ("elongated", boxes(s[10:90, 46:49, 22:25], shape=shape)),
        "empty": ("absent", boxes(shape=shape)),
        "speck": ("small", boxes(s[40:50, 40:50, 20:28], s[60, 60, 30], shape=shape)),
    }
    for name, (_, mask) in planted.items():
        save(tmp_path / f"ref/{name}.nii.gz", mask, affine)
    review = volumes(tmp_path / "ref", quiet=True).review.drop_duplicates("case")
    assert set(review.case[:4]) == set(planted)
    assert all(planted[row.case][0] in row.reason for row in review[:4].itertuples())
    assert len(review) <= 6


def test_a_failed_case_is_named_the_others_are_kept_and_the_summary_goes(cli, tmp_path):
    masks, out = tmp_path / "masks", tmp_path / "out"
    save(masks / "good.nii.gz", boxes(s[:2, :2, :2]))
    assert cli("volumes", masks, "-o", out).status == 0
    (masks / "bad.nii.gz").write_bytes((masks / "good.nii.gz").read_bytes()[:-9])
    outcome = cli("volumes", masks, "-o", out)
    assert (outcome.status, "bad.nii.gz" in outcome.stderr) == (1, True)
    assert [(row["status"], row["volume_ml"]) for row in read_csv(out / "volumes.csv")] == [
        ("error", ""),
        ("ok", "0.024"),
    ]
    assert not (out / "summary.csv").exists()


def test_no_result_folder_may_harm_an_input(cli, tmp_path):
    phantom(out=tmp_path / "made", cases=2, shape=(40, 40, 20), lesion_ml=0.1, quiet=True)
    shutil.copytree(tmp_path / "made/ref", tmp_path / "own")
    for masks, out in (("made/ref", "made"), ("own", "made"), ("own", "own")):
        assert cli("volumes", tmp_path / masks, "-o", tmp_path / out).status == 2
    assert len(list(tmp_path.rglob("*.nii.gz"))) == 6


def test_the_workers_change_no_byte(cli, tmp_path):
    for seed in range(6):
        save(tmp_path / f"masks/{seed}.nii", blobs(seed, share=0.05))
    for jobs in "13":
        assert cli("volumes", tmp_path / "masks", "-o", tmp_path / jobs, "-j", jobs).status == 0
    assert csv_files(tmp_path / "1") == csv_files(tmp_path / "3")


def test_an_organ_is_no_outlier_among_its_specks(tmp_path):
    for case in range(6):
        save(tmp_path / f"{case}.nii", boxes(s[2:12, 2:10, 2:8], s[15, 12, 6], s[4, 15, 6]))
    assert volumes(tmp_path, quiet=True).review.empty


def test_threshold_wins_over_a_reference_threshold_that_is_meant_for_evaluate(tmp_path):
    values = boxes(np.s_[2:6, 2:6, 2:6], value=0.4, dtype=np.float32)
    values[3:5, 3:5, 3:5] = 0.9
    result = volumes(save(tmp_path / "a.nii.gz", values), threshold=0.5, ref_threshold=0.1, jobs=1)
    assert result.tables["volumes"]["voxels"] == [8]
