"""The methods for far points, merged lesions and touching cells, against plain ones."""

import tracemalloc

import numpy as np
import pytest
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from surface_distance import compute_robust_hausdorff, compute_surface_distances

import segeval
from segeval.core import keys
from segeval.core.grid import Box, transform
from segeval.core.mask import ProbabilityMap
from segeval.core.morphology import components
from segeval.core.region import Region
from segeval.core.resample import resample_linear
from segeval.metrics.lesions import Lesions, heaviest_matching
from segeval.metrics.near_table import near_mm
from segeval.metrics.nearest import nearest_mm
from segeval.metrics.separable import SeparableSearch
from segeval.metrics.surfaces import DirectedDistances, Surfaces
from tests.support import save_cohort


@pytest.mark.parametrize("spacing", [(1, 1, 1), (3, 0.7, 0.7), (0.5, 2, 0.9)])
@pytest.mark.parametrize("shape", [(1, 9, 9), (9, 1, 300), (7, 300, 1), (12, 15, 11), (3, 400, 400)])
def test_a_separable_search_finds_the_nearest_of_all_targets(spacing, shape):
    rng = np.random.default_rng(0)
    axes_mm = np.linalg.qr(rng.normal(size=(3, 3)))[0] * spacing
    queries, targets = (rng.integers(0, shape, (count, 3)) - offset for count, offset in ((300, 0), (60, 4)))
    found = SeparableSearch(keys.pack(queries.T), axes_mm).nearest_mm(np.unique(keys.pack(targets.T)))
    assert found == pytest.approx(cdist(queries @ axes_mm.T, targets @ axes_mm.T).min(axis=1), rel=1e-12)


def scattered(shape, counts, seed=0):
    """Distinct points that reach the sides of their box, which begins below 0."""
    points = np.random.default_rng(seed).permutation(np.indices(shape).reshape(3, -1).T)[: sum(counts)] - 7
    return *np.split(points, counts[:1]), Box.of_shape(shape, (-7, -7, -7))


@pytest.mark.parametrize("spacing", [(1, 1, 1), (3, 0.7, 0.7), (0.9, 0.2, 0.9), (0.8, 0.8, 3), (0.8, 0.8, 0.5)])
@pytest.mark.parametrize("shape", [(40, 50, 30), (1, 70, 60), (60, 1, 70), (70, 60, 1)])
def test_a_table_has_every_distance_within_its_reach(spacing, shape):
    queries, targets, box = scattered(shape, (3000, 9))
    axes_mm = np.eye(3)[[2, 0, 1]] * spacing * [1, -1, 1]
    found = near_mm(keys.pack(queries.T), keys.pack(targets.T), axes_mm, box)
    expected = cdist(queries @ axes_mm.T, targets @ axes_mm.T).min(axis=1)
    is_near = np.isfinite(found)
    assert found[is_near] == pytest.approx(expected[is_near], rel=1e-12)
    assert is_near[expected < min(14.9 * np.median(spacing), 30 * min(spacing))].all() and not is_near.all()


@pytest.mark.parametrize("axes_mm", [np.diag([3, 0.7, 0.7]), np.array([[1, 0.6, 0], [0, 0.8, -0.3], [0.1, 0, 2]])])
@pytest.mark.parametrize("seed", range(3))
def test_the_few_far_points_among_many_targets_find_their_nearest(axes_mm, seed):
    queries, targets, box = scattered((50, 90, 70), (200, 100_000), seed)
    is_filled = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=box.shape), 9) > 0
    targets = targets[is_filled[*(targets + 7).T]]
    found = nearest_mm(keys.pack(queries.T), keys.pack(targets.T), axes_mm, box)
    expected = cdist(queries @ axes_mm.T, targets @ axes_mm.T).min(axis=1)
    assert len(targets) > 20_000 and expected.max() > 10
    assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("percent", [0, 3, 50, 95, 99.9])
@pytest.mark.parametrize("weight_of_zero", [1, 10**7])
def test_the_percentile_of_many_distances(percent, weight_of_zero):
    rng = np.random.default_rng(0)
    distances = np.append(np.sqrt(rng.integers(1, 5000, 40_000)), 0)
    weights = np.append(rng.random(40_000), weight_of_zero)
    expected = np.percentile(distances, percent, weights=weights, method="inverted_cdf")
    assert DirectedDistances(distances, weights).percentile(percent) == expected


def merged_lesions():
    """Most lesions lie in one blob. One of these also meets a second predicted lesion, and one lies apart."""
    ref, pred = np.zeros((2, 40, 40, 50), bool)
    ref[4:36:8, 4:36:12, 4:30:12] = ref[20, 20, 28:38] = ref[3:6, 3:6, 44:47] = True
    pred[2:36, 2:36, 2:30] = pred[19:22, 19:22, 35:40] = pred[4:7, 3:6, 44:47] = True
    return ref, pred


def by_lesion(ref, pred, surfaces, score):
    lesions = Lesions(*(components(Region.from_array(mask)) for mask in (ref, pred)))
    return surfaces.by_lesion(lesions.ref, lesions.pred, lesions.link_ref, lesions.link_pred, score)


def test_lesions_in_one_blob_each_have_their_distances_to_all_of_it():
    (ref, pred), spacing = merged_lesions(), (2.0, 0.7, 0.7)
    found = by_lesion(ref, pred, Surfaces(np.diag(spacing), None), lambda lesion: (lesion.hausdorff(95), lesion.assd()))
    (refs, count), (preds, _) = (ndimage.label(mask, np.ones((3, 3, 3))) for mask in (ref, pred))
    assert list(found) == list(range(count))
    for number in {*range(1, count, 9), refs[20, 20, 30], refs[4, 4, 45]}:
        own = refs == number
        peer = compute_surface_distances(own, np.isin(preds, preds[own & pred]), spacing)
        distances = np.append(peer["distances_gt_to_pred"], peer["distances_pred_to_gt"])
        mean = np.average(distances, weights=np.append(peer["surfel_areas_gt"], peer["surfel_areas_pred"]))
        assert found[number - 1] == pytest.approx((compute_robust_hausdorff(peer, 95), mean), rel=1e-10)


def peak_bytes(call):
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_blob_is_not_held_once_for_each_of_its_lesions():
    ref, pred = merged_lesions()
    surfaces, few = Surfaces(np.eye(3), None), ref & (np.arange(40) == 20)[:, None, None]
    peaks = [peak_bytes(lambda mask=mask: by_lesion(mask, pred, surfaces, len))[1] for mask in (few, ref)]
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("bonus", [0.001, 1, 10_000])
def test_sparse_matching_is_as_heavy_as_a_dense_assignment(bonus):
    rng = np.random.default_rng(0)
    for _ in range(30):
        shape = rng.integers(2, 40, 2)
        table = (rng.integers(1, 6, shape) / 5 + bonus) * (rng.random(shape) < 0.1)
        table[0, 0] = bonus
        refs, preds = table.nonzero()
        taken = heaviest_matching(refs, preds, table[refs, preds])
        assert len(set(refs[taken])) == len(set(preds[taken])) == taken.sum()
        best = table[linear_sum_assignment(table, maximize=True)].sum()
        assert table[refs, preds][taken].sum() == pytest.approx(best, abs=1e-7)


def test_a_chain_of_touching_cells_is_matched_in_little_memory():
    """Cell i overlaps the predicted cells i and i + 1. The second links are heavier, and one fewer."""
    count = 5000
    refs, preds = np.arange(count).repeat(2)[:-1], np.arange(count).repeat(2)[1:]
    weights = len(refs) + np.where(refs == preds, 0.2, 0.4)
    heaviest_matching(refs[:5], preds[:5], weights[:5])  # the imports
    taken, peak = peak_bytes(lambda: heaviest_matching(refs, preds, weights))
    assert (taken == (refs == preds)).all()
    assert peak < 1000 * count


@pytest.mark.parametrize("turn", [0, 0.2])
@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_a_dense_map_is_resampled_as_scipy_does(turn, order):
    values = np.random.default_rng(0).random((20, 50, 60), np.float32)
    matrix = euler2mat(turn, turn)[list(order)] * (1.25, -0.8, 1.6)
    field, to_target = ProbabilityMap(values), from_matvec(matrix, (0.31, 0.17, 0.23))
    found = resample_linear(field, field.box, to_target, np.zeros(3))
    places = transform(np.linalg.inv(to_target), np.indices(found.box.shape).reshape(3, -1) + np.c_[list(found.low)])
    is_inside = ((places >= -0.5) & (places < np.c_[list(values.shape)] - 0.5)).all(axis=0)
    expected = ndimage.map_coordinates(values, places, order=1, mode="nearest") * is_inside
    # A place within 1e-4 of a voxel's centre or edge is moved onto it.
    np.testing.assert_allclose(found.values.reshape(-1), expected, atol=2e-4)
    assert np.median(np.abs(found.values.reshape(-1) - expected)[is_inside]) < 1e-7


def test_thresholds_and_calibration_count_every_voxel_of_a_large_map(tmp_path):
    values = np.random.default_rng(0).random((70, 70, 70)) ** 3
    result = segeval.evaluate(
        *save_cohort(tmp_path, {"a": ((values > 0.4).view("u1"), values)}), threshold=0.5, metrics="dice"
    )
    counts, sums = (np.histogram(values, 10, (0, 1), weights=weights)[0] for weights in (None, values))
    calibration = result.tables["calibration"]
    assert calibration["voxels"] == counts.tolist()
    assert calibration["mean_probability"] == pytest.approx(sums / counts)


@pytest.mark.parametrize("turn", [0, 0.05])
def test_the_logits_of_a_sure_model_are_resampled_without_overflow(turn):
    """Infinite logits are read as the largest numbers. Their signs interpolate as 1 and -1 do."""
    signs = np.where(np.random.default_rng(0).random((6, 7, 8)) < 0.5, 1.0, -1.0)
    to_target = from_matvec(euler2mat(turn, turn, 0) * [1, 1, 1.3])
    unit, huge = (
        resample_linear(ProbabilityMap(signs * size), Box.of_shape(signs.shape), to_target, np.zeros(3)).values / size
        for size in (1, np.finfo(float).max)
    )
    assert huge == pytest.approx(unit, abs=1e-12)
