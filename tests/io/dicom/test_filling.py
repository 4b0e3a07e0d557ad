import numpy as np
import pytest
from skimage.measure import points_in_poly

from segeval.core.grid import Box
from segeval.io.dicom.contours import fill

BOX = Box((0, 0, 0), (1, 40, 40))


def filled(*outlines):
    return fill([np.array(outline, float) for outline in outlines], [0] * len(outlines)).to_array(BOX)[0]


def square(low, high):
    return [(low, low), (low, high), (high, high), (high, low)]


@pytest.mark.parametrize("seed", range(30))
def test_crossing_polygons_equal_scikit_images_test_of_every_centre(seed):
    random = np.random.default_rng(seed)
    outlines = [random.uniform(-3, 43, (random.integers(3, 15), 2)).round(3) for _ in range(3)]
    centres = np.indices((40, 40)).reshape(2, -1).T
    expected = np.logical_xor.reduce([points_in_poly(centres, outline) for outline in outlines])
    assert (filled(*outlines).ravel() == expected).all()


@pytest.mark.parametrize("seed", range(30))
def test_centres_on_slanted_edges_are_counted_as_picks_theorem_does(seed):
    corners = np.random.default_rng(seed).integers(0, 40, (3, 2))
    edges = corners - np.roll(corners, 1, axis=0)
    twice_area, on_edges = abs(edges[0, 0] * edges[1, 1] - edges[0, 1] * edges[1, 0]), np.gcd(*edges.T).sum()
    assert filled(corners).sum() == (twice_area + on_edges) // 2 + 1


@pytest.mark.parametrize("noise", [0, 1e-5, -1e-5])
def test_edges_through_centres_count_whatever_the_winding_and_rounding(noise):
    assert filled(np.add(square(5, 15), noise)).sum() == filled(square(5, 15)[::-1]).sum() == 11 * 11


def test_a_nested_contour_is_a_hole_and_its_line_is_not():
    assert filled(square(4.5, 24.5), square(9.5, 19.5)).sum() == 400 - 100
    assert filled(square(5, 25), square(10, 20)).sum() == 21 * 21 - 9 * 9


def test_an_island_in_a_hole():
    assert filled(square(4.5, 24.5), square(9.5, 19.5), square(12.5, 14.5)).sum() == 400 - 100 + 4


def test_a_keyhole_keeps_the_centres_on_its_channel():
    outer = [(5, 0.5), (0.5, 0.5), (0.5, 10.5), (10.5, 10.5), (10.5, 0.5), (5, 0.5)]
    inner = [(5, 4.5), (6.5, 4.5), (6.5, 6.5), (4.5, 6.5), (4.5, 4.5), (5, 4.5)]
    assert filled(outer + inner).sum() == 100 - 4


def test_contours_of_one_and_two_points():
    assert np.argwhere(filled([(3, 4)])).tolist() == [[3, 4]]
    assert np.argwhere(filled([(3, 4), (3, 6)], [(7, 1), (9, 3)])).tolist() == [
        [3, 4],
        [3, 5],
        [3, 6],
        [7, 1],
        [8, 2],
        [9, 3],
    ]
    assert not filled([(3.2, 4.2), (3.4, 4.6)]).any()
