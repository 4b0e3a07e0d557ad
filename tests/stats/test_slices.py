import nibabel as nib
import numpy as np
import pytest

import segeval
from tests.stats.cohorts import rows_by
from tests.support import AFFINE, blobs, boxes, save, save_cohort


def dice_row(result):
    row = rows_by(result.tables["summary"], "metric")["dice"]
    return row["lesioned"], row["lesion_free"], row["lesioned_n"], row["lesion_free_n"]


def test_clean_slices_do_not_raise_the_dice(tmp_path):
    ref, pred = (boxes(np.s_[start : start + 2, 1, :100], shape=(4, 4, 250)) for start in (0, 1))
    result = segeval.evaluate(*save_cohort(tmp_path, {"scan": (ref, pred)}), slices="axial", metrics="overlap")
    assert dice_row(result) == (0.5, 1.0, 100, 150)
    assert result.tables["cases"]["slice"] == list(range(250))
    assert set(result.tables["summary"]["lesion_free_ci_low"]) == {None}  # one scan is one subject


@pytest.mark.parametrize(("plane", "axis"), [("sagittal", 0), ("coronal", 1), ("axial", 2)])
def test_a_slice_scores_as_the_same_picture_would(tmp_path, plane, axis):
    ref, pred = blobs(1, share=0.03), blobs(2, share=0.05)
    result = segeval.evaluate(*save_cohort(tmp_path, {"scan": (ref, pred)}), slices=plane)
    rows = rows_by(result.tables["cases"], "slice")
    assert len(rows) == ref.shape[axis]
    for index, row in rows.items():
        alone = segeval.score(ref.take([index], axis), pred.take([index], axis), spacing=(1, 1.5, 2))
        names = alone.keys() - {"pred_native_ml", "pred_lesions_lost", "label"}
        assert {name: row[name] for name in names} == pytest.approx({name: alone[name] for name in names})
    lesions = result.lesions
    assert lesions["xyz"[axis] + "_mm"].tolist() == (lesions["slice"] * AFFINE[axis, axis] + AFFINE[axis, 3]).tolist()


def test_the_plane_follows_the_patient_and_not_the_storage(tmp_path):
    masks = blobs(1, share=0.03), blobs(2, share=0.05)
    turned = [nib.Nifti1Image(mask, AFFINE).as_reoriented([[2, 1], [0, -1], [1, -1]]) for mask in masks]
    folders = save_cohort(tmp_path / "a", {"scan": masks})
    others = save_cohort(tmp_path / "b", {"scan": [np.asarray(image.dataobj) for image in turned]}, turned[0].affine)
    expected = dice_row(segeval.evaluate(*folders, slices="axial"))
    assert dice_row(segeval.evaluate(*others, slices="axial")) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("missing", "expected"), [("empty", (0.5, 1, 10, 14)), ("worst", (0.5, 0.5, 10, 14)), ("skip", (1, 1, 2, 10))]
)
def test_each_scan_weighs_the_same_also_without_a_prediction(tmp_path, missing, expected):
    small, large = boxes(np.s_[2:4, 2:4, :2]), boxes(np.s_[2:4, 2:4, :8])
    folders = save_cohort(tmp_path, {"a": (small, small), "b": (large, None)})
    result = segeval.evaluate(*folders, out=tmp_path / "out", slices="axial", missing=missing)
    assert dice_row(result) == expected
    assert segeval.summarize(tmp_path / "out").tables == result.tables


def test_slices_outside_the_region_of_interest_are_no_images(tmp_path):
    mask = boxes(np.s_[2:4, 2:4, :3])
    roi = save(tmp_path / "roi.nii.gz", boxes(np.s_[:, :, 1:6]))
    result = segeval.evaluate(*save_cohort(tmp_path, {"a": (mask, mask)}), slices="axial", roi=roi)
    assert dice_row(result) == (1, 1, 2, 3)


def test_a_prediction_beyond_the_last_slice_is_a_false_positive(tmp_path):
    ref, pred = boxes(np.s_[2, 2, 0]), boxes(np.s_[2, 2, 0], np.s_[2, 2, 13], shape=(20, 18, 14))
    assert dice_row(segeval.evaluate(*save_cohort(tmp_path, {"a": (ref, pred)}), slices="axial")) == (1, 11 / 12, 1, 12)


def erased(folder, value=1, dtype=np.uint8):
    """An empty reference, and a prediction three times as fine with a speck between the centres of slice 2."""
    fine = np.diag([1 / 3, 1 / 3, 1 / 3, 1])
    fine[:3, 3] = -1 / 3
    ref = save(folder / "ref.nii.gz", boxes(shape=(6, 6, 6)), np.eye(4))
    return ref, save(folder / "pred.nii.gz", boxes((6, 6, 6), shape=(18, 18, 18), value=value, dtype=dtype), fine)


@pytest.mark.parametrize("plane", ["axial", "coronal", "sagittal"])
def test_an_erased_false_positive_leaves_its_slice_unclean(tmp_path, plane):
    cases = segeval.evaluate(*erased(tmp_path), slices=plane).tables["cases"]
    assert cases["fp"] == [0] * 6 and cases["clean"] == [1, 1, 0, 1, 1, 1]


@pytest.mark.parametrize("outside", ["count", "ignore"])
def test_an_erased_false_positive_is_not_clean_at_any_threshold_below_its_peak(tmp_path, outside):
    files = erased(tmp_path, 0.8, np.float32)
    table = segeval.evaluate(*files, threshold=0.5, outside=outside).tables["thresholds"]
    assert table["clean"] == [threshold >= 0.8 for threshold in table["threshold"]]
    by_slice = segeval.evaluate(*files, threshold=0.5, slices="axial").tables["thresholds"]
    assert rows_by(by_slice, "threshold")[0.5]["clean"] == 5 / 6


def test_a_peak_outside_the_region_of_interest_does_not_count(tmp_path):
    roi = save(tmp_path / "roi.nii.gz", boxes(np.s_[:, :, 3:], shape=(6, 6, 6)), np.eye(4))
    table = segeval.evaluate(*erased(tmp_path, 0.8, np.float32), threshold=0.5, roi=roi).tables["thresholds"]
    assert set(table["clean"]) == {1}
