import itertools

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import segeval
from segeval.core.alignment import align
from segeval.core.grid import Grid
from segeval.core.mask import ProbabilityMap
from segeval.core.region import Runs
from tests.support import AFFINE, SHAPE, blobs, boxes, oblique, save

s = np.s_
CUBE = boxes(s[4:10, 4:10, 4:8])


@pytest.fixture
def evaluate(tmp_path):
    """Each side is an array or (array, affine)."""

    def call(ref, pred, **options):
        sides = (side if isinstance(side, tuple) else (side,) for side in (ref, pred))
        paths = [save(tmp_path / role / "a.nii", *side) for role, side in zip(("ref", "pred"), sides, strict=True)]
        return segeval.evaluate(*paths, **options)

    return call


def refusal(evaluate, *sides, **options):
    with pytest.raises(segeval.CohortError) as raised:
        evaluate(*sides, **options)
    return raised.value.result.cases.note[0]


def moved(offset, scale=1, affine=AFFINE):
    return affine @ nib.affines.from_matvec(np.diag(np.broadcast_to(scale, 3)).astype(float), offset)


def reoriented(mask, affine, order, flips):
    image = nib.Nifti1Image(mask, affine).as_reoriented(np.column_stack([order, flips]))
    return np.asarray(image.dataobj), image.affine


def assert_same_scores(first, second):
    kept = first.cases.columns.drop(["alignment", "pred_outside_ml"])
    pd.testing.assert_frame_equal(first.cases[kept], second.cases[kept], rtol=1e-5)
    kept = first.lesions.columns.drop("touches_border")  # the border moves with the field of view
    pd.testing.assert_frame_equal(first.lesions[kept], second.lesions[kept], rtol=1e-5, atol=1e-4)


def as_itk(array, affine):
    image = sitk.GetImageFromArray(array.T)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing)
    image.SetOrigin(affine[:3, 3])
    image.SetDirection((affine[:3, :3] / spacing).ravel())
    return image


def random_grids(seed):
    rng = np.random.default_rng(seed)
    affine = moved(rng.uniform(-2, 2, 3), rng.uniform(0.5, 1.8, 3))
    if seed >= 8:  # nearly the same lattice
        affine = moved(rng.uniform(-2, 2, 3), rng.uniform(0.995, 1.005, 3))
    elif seed % 2:
        affine = oblique(affine, rng.uniform(-6, 6, 3))
    if seed % 3 == 0:
        affine[0, 2] += 0.3  # gantry tilt
    return affine, align(Grid.from_xyz(SHAPE, affine), Grid.from_xyz((25, 20, 15), AFFINE), "pred", "ref")


@pytest.mark.parametrize("seed", range(15))
def test_labels_are_resampled_as_by_simpleitk(seed):
    affine, alignment = random_grids(seed)
    labels = blobs(seed) + 2 * blobs(seed + 20)
    target = as_itk(np.zeros((25, 20, 15), np.uint8), AFFINE)
    # Moving the source back by 0.001 voxel gives the rule for ties.
    source = as_itk(labels, moved([-0.001] * 3, affine=affine))
    expected = sitk.GetArrayFromImage(sitk.Resample(source, target, sitk.Transform(), sitk.sitkNearestNeighbor))
    found = alignment.runs(Runs.from_array(labels.T)).to_array(Grid.from_xyz((25, 20, 15), AFFINE).box)
    assert expected.any()
    assert np.array_equal(found, expected)


@pytest.mark.parametrize("seed", range(4))
def test_probabilities_are_resampled_as_by_simpleitk(seed):
    affine, alignment = random_grids(seed)
    values = np.random.default_rng(seed).random(SHAPE)
    target = as_itk(np.zeros((25, 20, 15)), AFFINE)
    expected = sitk.GetArrayFromImage(sitk.Resample(as_itk(values, affine), target, sitk.Transform(), sitk.sitkLinear))
    found = alignment.field(ProbabilityMap(values.T)).to_array(Grid.from_xyz((25, 20, 15), AFFINE).box)
    # Apart from centres within 0.001 voxel of the file's edge, which the rule for ties decides.
    differs = np.abs(found - expected) > 2e-4
    assert differs.mean() < 0.005
    assert not (found * expected)[differs].any()


@pytest.mark.parametrize(
    ("inside", "outside", "threshold"), [(0.6, 0, 0.5), (0.99, 0, 0.2), (5.5, -5.5, 0), (-0.1, -9, -0.69)]
)
def test_a_map_reaches_to_the_edge_of_its_file_and_no_further(evaluate, inside, outside, threshold):
    column = boxes(s[4:10, 4:10, :])
    thick = (np.where(column[..., ::2], inside, outside), moved([0, 0, 0.5], [1, 1, 2]))
    assert evaluate(column, thick, threshold=threshold).cases.dice[0] == 1


def test_a_transposed_array_with_a_placeholder_affine_is_refused(evaluate):
    assert "placeholder" in refusal(evaluate, (CUBE, moved([8, -6, -16])), (CUBE.T, np.eye(4)))


def test_far_apart_lesions_are_all_resampled(evaluate):
    coarse = boxes(s[1:4, 1:4, 1:4], s[90:95, 2:5, 70:75], s[3:6, 88:90, 2:4], shape=(100, 90, 80))
    fine = coarse.repeat(2, 0).repeat(2, 1)
    row = evaluate((fine, moved([-0.25, -0.25, 0], [0.5, 0.5, 1])), coarse).cases.iloc[0]
    assert (row.alignment, row.dice, row.pred_lesions) == ("resampled", 1, 3)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("kind", ["same", "ties", "probabilities"])
def test_flips_and_axis_order_change_no_score(evaluate, order, kind):
    ref, pred, options = (blobs(1), oblique()), (blobs(2), oblique()), {}
    if kind != "same":  # every reference centre lies on a border between predicted voxels
        pred = (blobs(2, (40, 36, 12)), moved([-0.25, -0.25, 0], [0.5, 0.5, 1], oblique()))
    if kind == "probabilities":
        pred, options = (pred[0] * np.float32(0.5), pred[1]), {"threshold": 0.25}
    flips = np.random.default_rng(order).choice([-1, 1], 3)
    plain = evaluate(ref, pred, **options)
    assert_same_scores(plain, evaluate(ref, reoriented(*pred, order, flips), **options))
    assert_same_scores(plain, evaluate(reoriented(*ref, order, -flips), pred, **options))


def test_a_tie_goes_to_the_right(evaluate):
    # Predicted voxel 5 spans reference indices 5 to 6. Of those two centres, only 5 has it on its right.
    result = evaluate(boxes(s[5, 5, 5]), (boxes(s[5, 5, 5]), moved([0.5, 0, 0])))
    assert (result.cases.tp[0], result.cases.fp[0]) == (1, 0)


@pytest.mark.parametrize("seed", range(4))
def test_padding_and_cropping_change_no_score(evaluate, seed):
    ref, pred = np.pad(blobs(seed, (12, 10, 6)), ((4, 4), (4, 4), (3, 3))), blobs(seed + 9)
    plain = evaluate(ref, pred)
    assert_same_scores(plain, evaluate((np.pad(ref, 3), moved([-3, -3, -3])), pred))
    assert_same_scores(plain, evaluate(ref, (np.pad(pred, ((2, 0), (0, 5), (1, 1))), moved([-2, 0, -1]))))
    cropped = evaluate((ref[4:-4, 4:-4, 3:-3], moved([4, 4, 3])), pred)
    assert_same_scores(plain, cropped)
    assert cropped.cases.alignment[0] == "reindexed"
    assert cropped.cases.pred_outside_ml[0] == pytest.approx((pred.sum() - pred[4:-4, 4:-4, 3:-3].sum()) * 0.003)


def test_voxels_beyond_the_reference_can_be_left_out(evaluate):
    pred = boxes(s[4:10, 4:10, 4:8], s[22:24, :2, :2], shape=(30, 18, 12))
    assert evaluate(CUBE, pred).cases.fp[0] == 8
    row = evaluate(CUBE, pred, outside="ignore").cases.iloc[0]
    assert (row.fp, row.pred_outside_ml) == (0, pytest.approx(0.024))


def test_an_erased_false_positive_does_not_make_an_image_clean(evaluate):
    speck = (boxes(s[9, 9, 9], shape=(60, 54, 36)), moved([-1 / 3] * 3, 1 / 3))
    row = evaluate(boxes(), speck).cases.iloc[0]
    assert (row.fp, row.pred_lesions_lost, row.clean) == (0, 1, 0)
    assert row.pred_native_ml == pytest.approx(0.003 / 27)
    # Unless it lay where nothing counts.
    assert evaluate(boxes(s[2:5, 2:5, 2:5], value=9), speck, ignore_label=9).cases.clean[0] == 1


def test_a_threshold_on_labels_does_not_swell_them(evaluate):
    fine = (CUBE.repeat(2, 0), moved([-0.25, 0, 0], [0.5, 1, 1]))
    assert evaluate(fine, CUBE, threshold=0).cases.dice[0] == 1


def test_rounding_in_a_header_is_the_same_grid(evaluate):
    assert evaluate(CUBE, (CUBE, moved([0.0005, 0, 0]))).cases.alignment[0] == "same"
    assert evaluate(CUBE, (CUBE, moved([0.002, 0, 0]))).cases.alignment[0] == "resampled"


def test_two_single_slices_meet_in_their_plane_whatever_their_thickness(evaluate):
    ref, pred = boxes(s[4:10, 4:10], shape=(20, 18, 1)), boxes(s[6:12, 4:10], shape=(20, 18, 1))
    row = evaluate(ref, (pred, moved([0, 0, 0.2], [1, 1, 4]))).cases.iloc[0]
    assert (row.tp, row.fp, row.hd_mm) == (24, 12, 2)
    assert evaluate(ref, 0 * ref).cases.hd_mm[0] == pytest.approx(np.hypot(20, 27))


@pytest.mark.parametrize("placeholder", [np.eye(4), np.diag([-1, -1, 1, 1]), np.diag([1, 1.5, 2, 1])])
def test_a_placeholder_affine_is_refused(evaluate, placeholder):
    near_origin = moved([8, -6, -16])
    note = refusal(evaluate, (CUBE, near_origin), (CUBE, placeholder))
    assert "placeholder" in note
    assert "--ignore-geometry" in note
    row = evaluate((CUBE, near_origin), (CUBE, placeholder), ignore_geometry=True).cases.iloc[0]
    assert (row.dice, row.pred_native_ml) == (1, pytest.approx(144 * 0.003))


def test_a_placeholder_reference_is_refused(evaluate):
    assert "reference has a placeholder" in refusal(evaluate, (CUBE, np.eye(4)), (CUBE, moved([8, -6, -16])))


def test_a_true_grid_at_the_origin_is_no_placeholder(evaluate):
    flipped = reoriented(CUBE, np.eye(4), (0, 1, 2), (-1, -1, 1))
    assert evaluate(flipped, (CUBE, np.eye(4))).cases.dice[0] == 1


def test_fields_of_view_that_do_not_meet_are_refused(evaluate):
    note = refusal(evaluate, CUBE, (CUBE, moved([20, 0, 0])))
    assert "do not overlap" in note
    assert "--ignore-geometry" in note


def test_a_region_of_interest_keeps_its_own_grid_when_the_prediction_goes_by_index(evaluate, tmp_path):
    roi = save(tmp_path / "roi.nii", np.ones((3, 18, 12), np.uint8), moved([4, 0, 0]))
    assert evaluate(CUBE, (CUBE, np.eye(4)), ignore_geometry=True, roi=roi).cases.tp[0] == 72


def test_other_shapes_cannot_be_compared_by_index(evaluate):
    assert "different shapes" in refusal(evaluate, CUBE, CUBE[1:], ignore_geometry=True)


def test_an_absurdly_large_prediction_is_refused(evaluate):
    assert "above the limit" in refusal(evaluate, CUBE, (CUBE[1:], moved([0, 0, 0], 1000)))
