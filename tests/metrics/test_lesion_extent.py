"""Diameters and borders, against every pair of points and against the array's faces."""

import itertools

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, label
from scipy.spatial.distance import pdist

import segeval
from segeval.core.grid import Grid
from segeval.core.region import Runs
from segeval.metrics.lesion_extent import axial_diameters_mm, touches_border


def by_all_pairs(mask, grid, across):
    halves = [sign * 0.5 * np.eye(3)[axis] for axis in range(3) if axis != across for sign in (-1, 1)]
    voxels = np.argwhere(mask)
    slices = (voxels[voxels[:, across] == index] for index in set(voxels[:, across]))
    return max(pdist(np.concatenate([part + half for half in halves]) @ grid.axes_mm.T).max() for part in slices)


@pytest.mark.parametrize(("across", "shear"), list(itertools.product(range(3), (0, 0.3, -0.3))))
@pytest.mark.parametrize("kind", ["noise", "blobs", "touching"])
def test_diameter_and_border(across, shear, kind):
    random = np.random.default_rng(across)
    shape = [12, 12, 12] if kind == "noise" else [34, 34, 34]
    shape[across] = 6
    noise = random.random(shape)
    smooth = gaussian_filter(noise, 2.5)
    if kind == "touching":
        numbers = np.digitize(smooth, np.quantile(smooth, [0.7, 0.8, 0.9]))
    else:
        numbers = label(noise > 0.88 if kind == "noise" else smooth > np.quantile(smooth, 0.7))[0]
    affine = np.eye(4)
    affine[:3, :3] = np.roll([[0, 0.7, shear], [0, 0, -1.1], [3, 0, 0]], across, axis=1)
    grid, runs, count = Grid(shape, affine), Runs.from_array(numbers), numbers.max()
    masks = [numbers == number for number in range(1, count + 1)]
    expected = [by_all_pairs(mask, grid, across) for mask in masks]
    twice = Runs(np.tile(runs.starts, 2), np.tile(runs.stops, 2), np.append(runs.values, runs.values + len(expected)))
    assert axial_diameters_mm(grid, twice) == pytest.approx(expected * 2, rel=1e-9)
    assert touches_border(runs, np.tile(grid.shape, (count, 1)).T).tolist() == [
        mask.sum() > mask[1:-1, 1:-1, 1:-1].sum() for mask in masks
    ]


def test_a_disc_large_enough_to_need_its_hull():
    rows, columns = np.ogrid[-150:151, -150:151]
    disc = (rows**2 + columns**2 <= 150**2)[None].astype(int)
    assert axial_diameters_mm(Grid(disc.shape, np.eye(4)), Runs.from_array(disc)) == pytest.approx([301])


def test_smallest_lesion_in_mm():
    ref = np.zeros((9, 20), int)
    ref[1, 1:4] = ref[4, 1:3] = 1  # 3 mm and 2 mm
    pred = np.zeros_like(ref)
    pred[1, 1] = pred[7, 1:3] = pred[7, 10:13] = 1  # a small detection, and false lesions of 2 mm and 3 mm
    scores = segeval.score(ref, pred, spacing=(1, 1), min_lesion_mm=3)
    assert [scores[name] for name in ("lesion_tp", "lesion_fn", "lesion_fp")] == [1, 0, 1]
