"""The background, boundary and topology families."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.morphology import skeletonize

import segeval
from segeval.metrics import nearest as signed_distance
from tests.support import AFFINE, blobs, boxes, oblique, save, save_cohort

S = np.s_


def test_specificity_and_normalised_dice_count_only_the_scored_background():
    ref, pred = boxes(S[0:4, 0:5, 0]), boxes(S[2:8, 0:5, 0])
    ref[:, :, 6:] = 9
    scores = segeval.score(ref, pred, ignore_label="9", metrics="background")
    negatives = 20 * 18 * 6 - 20
    assert scores["specificity"] == pytest.approx(1 - 20 / negatives)
    assert scores["normalised_dice"] == pytest.approx(20 / (20 + 999 * 20 / negatives * 20 + 10))


def test_normalised_dice_is_dice_at_a_load_of_a_thousandth():
    ref, pred = (boxes(place, shape=(100, 100)) for place in (S[0, 0:10], S[0, 4:20]))
    scores = segeval.score(ref, pred, metrics="dice,normalised_dice")
    assert scores["normalised_dice"] == pytest.approx(scores["dice"])


def test_boundary_loss_of_a_perfect_line():
    line = np.array([[0, 0, 1, 1, 1, 0, 0]])
    scores = segeval.score(line, line, spacing=1, metrics="boundary")
    assert (scores["boundary_loss"], scores["boundary_error"]) == (pytest.approx(-4 / 7), 0)


@pytest.mark.parametrize("steps", [1, 2, 12])
def test_boundary_error_grows_in_proportion_to_a_stray_voxels_distance(steps):
    ref = boxes(S[1:5, 1:5, 1:5])
    scores = segeval.score(ref, ref | boxes(S[4 + steps, 2, 2]), spacing=2, metrics="boundary_error")
    assert scores["boundary_error"] == pytest.approx(2 * steps * 0.008)


@pytest.mark.parametrize("steps_per_search", [0, 10**9], ids=["search", "transform"])
@pytest.mark.parametrize(
    ("shape", "spacing"),
    [
        ((30, 26, 22), (1, 1, 1)),
        ((30, 26, 22), (3, 1, 1)),
        ((30, 26, 22), (0.7, 1.1, 2.5)),
        ((200, 6, 5), (2, 2, 2)),
        ((50, 40), (0.5, 1.2)),
    ],
)
@pytest.mark.parametrize("share", [0.03, 0.85])
def test_boundary_metrics_agree_with_distance_transforms(shape, spacing, share, steps_per_search, monkeypatch):
    monkeypatch.setattr(signed_distance, "_STEPS_PER_SEARCH", steps_per_search)
    ref, pred = blobs(1, shape, share, 4) > 0, blobs(2, shape, 0.5, 3) > 0
    outside, inside = (ndimage.distance_transform_edt(mask, spacing) for mask in (~ref, ref))
    padded_inside = ndimage.distance_transform_edt(np.pad(ref, 1), spacing)[(S[1:-1],) * ref.ndim]
    scores = segeval.score(ref, pred, spacing=spacing, metrics="boundary")
    assert scores["boundary_loss"] == pytest.approx(((outside - inside) * pred).mean(), rel=1e-12)
    error = (outside + padded_inside)[ref != pred].sum() * np.prod(spacing) / 1000
    assert scores["boundary_error"] == pytest.approx(error, rel=1e-12)


@pytest.mark.parametrize("shear", [0, 1.3])
def test_boundary_loss_on_oblique_and_sheared_grids(shear, tmp_path):
    affine = oblique(AFFINE + shear * np.eye(4, k=2) * [[1], [0], [0], [0]])
    ref, pred = blobs(1, share=0.4, smoothness=3) > 0, blobs(2, share=0.3) > 0
    folders = save_cohort(tmp_path, {"a": (ref.astype("u1"), pred.astype("u1"))}, affine)

    def total_mm(voxels, targets):
        return cdist(*(np.argwhere(mask) @ affine[:3, :3].T for mask in (voxels, targets))).min(axis=1).sum()

    expected = (total_mm(pred & ~ref, ref) - total_mm(pred & ref, ~ref)) / ref.size
    assert segeval.evaluate(*folders, metrics="boundary").cases.boundary_loss[0] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("shape", "share"), [((60, 50), 0.3), ((30, 26, 22), 0.2), ((60, 50, 40), 0.004)])
def test_cldice_follows_its_formula_on_scikit_images_skeletons(shape, share):
    ref = blobs(5, shape, share, 2) > 0
    pred = np.roll(ref, 1, 0) & (blobs(6, shape, 0.8) > 0)
    precision, recall = ref[skeletonize(pred)].mean(), pred[skeletonize(ref)].mean()
    expected = 2 * precision * recall / (precision + recall)
    assert segeval.score(ref, pred, metrics="cldice")["cldice"] == pytest.approx(expected)


def test_cldice_forgives_thickness_but_not_a_gap():
    vessel = boxes(S[1:19, 8, 5])
    assert segeval.score(vessel, boxes(S[1:19, 7:10, 4:7]), metrics="cldice")["cldice"] == 1
    assert segeval.score(vessel, boxes(S[1:10, 8, 5]), metrics="cldice")["cldice"] == pytest.approx(2 / 3)


def test_cldice_of_a_cube_that_thinning_erases():
    cube = boxes(S[2:6, 2:6, 2:6])
    assert segeval.score(cube, cube, metrics="cldice")["cldice"] == 1


def test_storage_order_does_not_change_cldice(tmp_path):
    masks = blobs(1, share=0.3), blobs(1, share=0.4, smoothness=2)
    turned = np.array([[0, 0, -1, 19], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    files = [
        save(tmp_path / f"{n}.nii", mask[::-1].transpose(1, 2, 0), AFFINE @ turned) for n, mask in enumerate(masks)
    ]
    assert (
        segeval.evaluate(*files, metrics="cldice").cases.cldice[0] == segeval.score(*masks, metrics="cldice")["cldice"]
    )
