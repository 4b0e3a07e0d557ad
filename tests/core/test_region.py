import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from segeval.core.grid import Box
from segeval.core.morphology import components
from segeval.core.region import Region, Runs, regions_by_value
from tests.support import blobs

SHAPE, LOW = (4, 5, 6), (-2, 3, -4)
BOX = Box.of_shape(SHAPE, LOW)
masks = arrays(bool, SHAPE)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@quick
@given(masks, masks, st.sampled_from([operator.and_, operator.or_, operator.xor, operator.sub]))
def test_set_operations_agree_with_arrays(first, second, operation):
    expected = first & ~second if operation is operator.sub else operation(first, second)
    found = operation(Region.from_array(first, LOW), Region.from_array(second, LOW))
    assert np.array_equal(found.to_array(BOX), expected)
    assert np.array_equal(found.starts, Region.from_array(expected, LOW).starts)
    assert found.voxels == expected.sum()


@quick
@given(masks)
def test_clipping_is_slicing(mask):
    inner = Box((-1, 4, -3), (1, 7, 0))
    assert np.array_equal(Region.from_array(mask, LOW).to_array(inner), mask[1:3, 1:4, 1:4])


@quick
@given(arrays(np.int16, SHAPE, elements=st.integers(-1, 3)))
def test_each_value_gets_its_region(labels):
    regions = regions_by_value(Runs.from_array(labels, LOW))
    assert list(regions) == [value for value in np.unique(labels) if value]
    assert all(np.array_equal(region.to_array(BOX), labels == value) for value, region in regions.items())


@pytest.mark.parametrize(("connectivity", "rank"), [(6, 1), (18, 2), (26, 3)])
@pytest.mark.parametrize("seed", range(4))
def test_components_are_those_of_scipy(seed, connectivity, rank):
    mask = blobs(seed, (24, 30, 28), 0.1, smoothness=seed / 3)
    if seed % 2:  # mostly empty, with gaps of one plane and of many
        mask = np.pad(mask, ((0, 60), (40, 0), (30, 70)))
        mask[-1, 0, -1] = mask[-3, 0, -1] = mask[-1, 2, -1] = mask[-1, 0, -3] = 1
    expected, count = ndimage.label(mask, ndimage.generate_binary_structure(3, rank))
    found = components(Region.from_array(mask), connectivity).to_array(Box.of_shape(mask.shape))
    assert count > 1 and np.array_equal(found, expected)


@pytest.mark.parametrize("connectivity", [6, 18, 26])
def test_the_most_components_that_each_small_shape_can_hold(connectivity):
    for shape in itertools.product(range(1, 6), repeat=3):
        lattice = np.zeros(shape, bool)
        lattice[::2, ::2, ::2] = True
        mask = np.indices(shape).sum(axis=0) % 2 == 0 if connectivity == 6 else lattice
        assert components(Region.from_array(mask), connectivity).values.max() == mask.sum()


def test_a_comb_whose_teeth_come_before_its_back_is_one_component():
    comb = np.zeros((2, 3, 20_001), bool)
    comb[0, :2, ::2] = comb[1, 2] = True
    assert components(Region.from_array(comb), 26).values.max() == 1
    assert components(Region.from_array(comb), 6).values.max() == 10_002
