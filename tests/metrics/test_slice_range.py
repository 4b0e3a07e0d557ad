"""--extent on voxel masks: a square tube within a wider one."""

import nibabel as nib
import numpy as np
import pytest

import segeval
from segeval.errors import SegevalError


@pytest.fixture
def score(tmp_path):
    def run(ref_slices, pred_slices, order=(0, 1, 2), upward=2, **options):
        for name, across, slices in (("ref", slice(2, 12), ref_slices), ("pred", slice(4, 10), pred_slices)):
            array = np.zeros((14, 14, 20), np.uint8)
            array[across, across, slice(*slices)] = 1
            affine = np.diag([1.0, 1, upward, 1])[:, [*order, 3]]
            nib.save(nib.Nifti1Image(array.transpose(order), affine), tmp_path / f"{name}.nii")
        return segeval.evaluate(tmp_path / "ref.nii", tmp_path / "pred.nii", jobs=1, **options).cases.iloc[0]

    return run


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (0, 2, 1)])
@pytest.mark.parametrize("surface", ["surfel", "voxel"])
def test_only_the_walls_are_measured_however_the_mask_is_stored(score, order, surface):
    row = score((5, 10), (2, 18), order, extent=["1=reference"], surface=surface, tolerance=[1.9])
    assert (row.dice, row.nsd, row.hd_mm) == pytest.approx((72 / 136, 0, 8**0.5))
    assert (row.superior_end_mm, row.inferior_end_mm) == (16, 6)


def test_a_short_prediction_is_forgiven_only_by_common(score):
    assert score((5, 15), (5, 10), extent=["1=reference"]).dice == pytest.approx(2 * 180 / 1180)
    row = score((5, 15), (5, 10), upward=-2, extent=["1=common"])
    assert (row.dice, row.superior_end_mm, row.inferior_end_mm) == pytest.approx((72 / 136, 0, -10))


@pytest.mark.parametrize("pred_slices", [(0, 0), (12, 18)])
def test_a_prediction_that_shares_no_slice_is_a_miss(score, pred_slices):
    row = score((5, 10), pred_slices, extent=["1=common"], label=["1"])
    assert (row.lesioned, row.dice, row.ref_volume_ml) == (1, 0, 1)


def test_the_centroid_moves_by_half_of_the_added_length(score):
    assert score((5, 10), (5, 14), metrics=["position"]).centroid_shift_mm == pytest.approx(4)


def test_a_table_of_the_config_file_gives_it(score, tmp_path):
    (tmp_path / "organs.toml").write_text('[label.Cord]\nvalues = [1]\nextent = "reference"\n')
    assert score((5, 10), (2, 18), config=tmp_path / "organs.toml").dice == pytest.approx(72 / 136)


@pytest.mark.parametrize("extent", ["Cord=both", "Crod=common"])
def test_a_mistyped_rule_or_name_is_refused(score, extent):
    with pytest.raises(SegevalError, match="extent"):
        score((5, 10), (2, 18), label=["Cord=1"], extent=[extent])
