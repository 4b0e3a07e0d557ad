import numpy as np
import pytest
import surface_distance
from scipy.spatial.distance import cdist

import segeval
from segeval.metrics.element_areas import element_areas
from tests.support import blobs, boxes, fixture_s, save

NAMES = ("hd_mm", "hd95_mm", "assd_mm", "masd_mm", "nsd")


def by_surface_distance(ref, pred, spacing, tolerance=1.0):
    found = surface_distance.compute_surface_distances(ref > 0, pred > 0, spacing)
    means = surface_distance.compute_average_surface_distance(found)
    areas = found["surfel_areas_gt"].sum(), found["surfel_areas_pred"].sum()
    return {
        "hd_mm": surface_distance.compute_robust_hausdorff(found, 100),
        "hd95_mm": surface_distance.compute_robust_hausdorff(found, 95),
        "assd_mm": np.average(means, weights=areas),
        "masd_mm": np.mean(means),
        "nsd": surface_distance.compute_surface_dice_at_tolerance(found, tolerance + 1e-4),
    }


def surface_scores(*arguments, **options):
    scores = segeval.score(*arguments, **options)
    return {name: scores[name] for name in NAMES}


@pytest.mark.parametrize("seed", range(24))
def test_random_masks_agree_with_surface_distance(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(8, 60, 2 if seed % 4 == 0 else 3))
    spacing = rng.uniform(0.3, 4, len(shape)) if seed % 3 else np.ones(len(shape))
    share, smoothness = rng.choice([0.01, 0.2, 0.7]), rng.choice([0, 1, 3])
    ref = blobs(seed, shape, share, smoothness)
    pred = np.roll(ref, 1, 0) | blobs(seed + 99, shape, 0.01, 2) if seed % 2 else blobs(seed + 50, shape, share)
    ref = np.asfortranarray(ref) if seed % 5 else ref
    assert surface_scores(ref, pred, spacing=spacing) == pytest.approx(by_surface_distance(ref, pred, spacing))


@pytest.mark.parametrize("stray", [False, True])
def test_large_masks_agree_with_surface_distance(stray):
    shape, spacing = (110, 120, 100), (0.5, 0.9, 0.9)
    ref = blobs(1, shape, 0.3, 5)
    pred = (np.roll(ref, (1, 2), (0, 1)) & ~blobs(2, shape, 0.05, 6)) | blobs(3, shape, 0.01, 4)
    if stray:
        ref, pred = (np.pad(mask, ((0, 150), (0, 100), (0, 20))) for mask in (ref, pred))
        pred[-1, -1, -1] = 1
    assert surface_scores(ref, pred, spacing=spacing) == pytest.approx(by_surface_distance(ref, pred, spacing))


def test_scattered_noise_agrees_with_surface_distance():
    shape, spacing = (110, 120, 100), (0.5, 0.9, 1.3)
    ref, pred = boxes(np.s_[10:30, 20:50, 70:80], shape=shape), blobs(1, shape, 0.03, smoothness=0)
    assert surface_scores(ref, pred, spacing=spacing) == pytest.approx(by_surface_distance(ref, pred, spacing))


def test_fixture_s_has_its_published_values():
    ref, pred, spacing = fixture_s()
    scores = segeval.score(ref, pred, spacing=spacing, tolerance=2)
    expected = {"dice": 0.733039, "ref_volume_ml": 5.6472, "hd_mm": 21.7476, "hd95_mm": 17.3251, "nsd": 0.6679}
    expected["masd_mm"] = (1.3789 + 2.9351) / 2
    expected["assd_mm"] = (1.3789 * 1780.4669 + 2.9351 * 1497.0395) / (1780.4669 + 1497.0395)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_every_element_area_is_that_of_surface_distance():
    spacing = (0.8, 1.1, 3.0)
    theirs = surface_distance.lookup_tables.create_table_neighbour_code_to_surface_area(spacing)
    kernel = surface_distance.lookup_tables.ENCODE_NEIGHBOURHOOD_3D_KERNEL
    their_bit = [kernel[1 - (bit >> 1 & 1), 1 - (bit & 1), 1 - (bit >> 2)] for bit in range(8)]
    expected = [theirs[sum(their_bit[bit] for bit in range(8) if code >> bit & 1)] for code in range(256)]
    assert element_areas(np.diag(spacing), None) == pytest.approx(expected)


def test_distances_on_a_sheared_grid_are_in_true_millimetres(tmp_path):
    affine = np.array([[1, 0, 0.75, 3], [0, 1, 0.5, 4], [0, 0, 2, 5], [0, 0, 0, 1]])
    ref, pred = blobs(1), blobs(2)

    def corners_mm(mask):
        blocks = np.lib.stride_tricks.sliding_window_view(np.pad(mask, 1), (2, 2, 2)).sum(axis=(3, 4, 5))
        return np.argwhere((blocks > 0) & (blocks < 8)) @ affine[:3, :3].T

    distances = cdist(corners_mm(ref), corners_mm(pred))
    result = segeval.evaluate(save(tmp_path / "r.nii", ref, affine), save(tmp_path / "p.nii", pred, affine))
    assert result.cases.hd_mm[0] == pytest.approx(max(distances.min(0).max(), distances.min(1).max()))
    assert result.cases.ref_volume_ml[0] == pytest.approx(ref.sum() * 2 / 1000)


def test_float32_spacing_does_not_decide_nsd():
    ref, pred = boxes(np.s_[2:9, 2:9, 2:9]), boxes(np.s_[3:10, 2:9, 2:9])
    assert segeval.score(ref, pred, spacing=(np.float32(1.1), 5, 5), tolerance=1.1)["nsd"] == pytest.approx(1)


def test_a_label_may_have_its_own_tolerance():
    ref, pred = boxes(np.s_[2:9, 2:9, 2:9]), boxes(np.s_[4:11, 2:9, 2:9])
    scores = segeval.score(ref, pred, spacing=1, label=["a=1", "b=1"], label_tolerance="B=2")
    assert scores.labels["a"]["nsd"] == pytest.approx(by_surface_distance(ref, pred, (1, 1, 1))["nsd"])
    assert scores.labels["b"]["nsd"] == pytest.approx(1)
