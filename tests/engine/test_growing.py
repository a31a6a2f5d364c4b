"""The kernels of named sets against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from skimage import measure

from modeseek.core.description import OF_CHANNELS, SHAPE_DETAILS, shape_details
from modeseek.engine.objects import growing
from modeseek.engine.objects.details import WholeObjects
from reference import objects as reference


def some_seeds(rng, shape):
    numbers = rng.integers(1, 9, shape) * (rng.random(shape) < 0.02)
    return ndimage.maximum_filter(numbers, 2).astype(np.uint32)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("reach", [(1, 1), (4.5, 4.5), (3, 6), (50, 50), (3, 3, 3), (2, 5, 5), (0.5, 2, 1)])
def test_growth_by_a_distance_gives_each_pixel_its_nearest_seed(seed, reach):
    rng = np.random.default_rng(seed)
    seeds = some_seeds(rng, tuple(rng.integers(1, 25 if len(reach) == 2 else 12, len(reach))))
    np.testing.assert_array_equal(growing.grow_by(seeds, reach), reference.grown_by(seeds, reach))


def test_growth_reaches_the_slice_at_just_its_distance():
    seeds = np.zeros((9, 1, 1), np.uint32)
    seeds[0] = 1
    for in_slice in np.random.default_rng(0).uniform(7, 20, 50):
        assert growing.grow_by(seeds, (7, in_slice, in_slice)).sum() == 8


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("reach", [3, 40])
@pytest.mark.parametrize("spacing", [(1, 1), (1, 1, 1), (2.44, 1, 1.3)])
def test_growth_over_resistance_takes_the_cheapest_paths(seed, reach, spacing):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 30 if len(spacing) == 2 else 10, len(spacing)))
    seeds = some_seeds(rng, shape)
    resistance = growing.as_resistance(rng.integers(0, 3, shape), rng.random(shape) < 0.7)
    expected = reference.grown_over(seeds, resistance, reach, growing.FREE, spacing)
    np.testing.assert_array_equal(growing.grow_over(seeds, resistance, reach, spacing), expected)


@pytest.mark.parametrize("reach", [1, 12, 12.3, 29.9])
def test_free_growth_goes_as_far_as_blocks_look(reach):
    spacing = (2.44, 1, 1.3)
    seeds = np.zeros((32, 32, 32), np.uint32)
    seeds[0, 0, 0] = 1
    grown = growing.grow_over(seeds, np.full(seeds.shape, growing.FREE), reach, spacing)
    assert np.argwhere(grown).max(axis=0).tolist() == growing.steps_within(reach, spacing)


def objects_of(labels, spacing):
    windows = {number: window for number, window in enumerate(ndimage.find_objects(labels), 1) if window}
    boxes = np.array([[[span.start for span in window], [span.stop for span in window]] for window in windows.values()])
    return WholeObjects(labels, np.array(list(windows)), boxes, spacing)


@pytest.mark.parametrize("seed", range(6))
def test_details_are_those_of_scikit_image(seed):
    rng = np.random.default_rng(seed)
    shape = (40, 50)
    labels = growing.grow_by(some_seeds(rng, shape), (2, 3)) * (rng.random(shape) < 0.9)  # in several pieces
    labels[0, 0] = 20
    labels[39, 3:9] = 21
    plane = rng.integers(0, [5, 1000][seed % 2], shape)
    objects = objects_of(labels, (1, 1))
    found = np.hstack([objects.shapes(), objects.of_channel(plane, np.ones(shape, bool))])
    expected = pd.DataFrame(reference.details(labels, plane))[[*SHAPE_DETAILS, *(f"{name}_0" for name in OF_CHANNELS)]]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)  # sums in another order

    others = rng.integers(0, 3, shape)
    assert objects.commonest(others).tolist() == commonest(labels, others)


def commonest(labels, others):
    return [np.bincount(others[labels == number]).argmax() for number in np.unique(labels[labels > 0])]


@pytest.mark.parametrize(("seed", "spacing"), [(0, (1, 1, 1)), (1, (2.5, 1, 1)), (2, (7, 1, 1.5))])
def test_details_in_a_volume_are_as_defined(seed, spacing):
    rng = np.random.default_rng(seed)
    shape = (7, 8, 9)
    labels = np.pad(growing.grow_by(some_seeds(rng, shape), (1, 2, 2)) * (rng.random(shape) < 0.9), (0, 7))
    labels[0, 0, 0] = 20
    labels[-1, 3:9, 2:5] = 21
    labels[8:13, -1, -1] = 22
    volume = rng.integers(0, [5, 1000][seed % 2], labels.shape)
    objects = objects_of(labels, spacing)
    found = np.hstack([objects.shapes(), objects.of_channel(volume, np.ones(labels.shape, bool))])
    expected = pd.DataFrame(reference.details_in_volume(labels, volume, spacing))
    assert list(expected) == [*shape_details(3), *(f"{name}_0" for name in OF_CHANNELS)]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)  # sums in another order

    others = rng.integers(0, 3, labels.shape)
    assert objects.commonest(others).tolist() == commonest(labels, others)


def test_hulls_in_a_volume_are_those_of_scikit_image():
    seeds = np.zeros((14, 24, 24), np.uint32)
    seeds[4, 6, 6] = seeds[9, 15, 9] = 1
    seeds[6, 12, 17] = 2
    labels = growing.grow_by(seeds, (3, 6, 6))
    regions = measure.regionprops(labels, spacing=(2, 1, 1))
    expected = [(region.solidity, region.feret_diameter_max) for region in regions]
    np.testing.assert_allclose(objects_of(labels, (2, 1, 1)).shapes(), expected)
