"""The kernels of named sets against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

from modeseek.core.description import OF_CHANNELS, SHAPE_DETAILS
from modeseek.engine.objects import growing
from modeseek.engine.objects.details import WholeObjects
from reference import objects as reference


def some_seeds(rng, shape):
    numbers = rng.integers(1, 9, shape) * (rng.random(shape) < 0.02)
    return ndimage.maximum_filter(numbers, 2).astype(np.uint32)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("reach", [(1, 1), (4.5, 4.5), (3, 6), (50, 50)])
def test_growth_by_a_distance_gives_each_pixel_its_nearest_seed(seed, reach):
    rng = np.random.default_rng(seed)
    seeds = some_seeds(rng, tuple(rng.integers(1, 25, 2)))
    np.testing.assert_array_equal(growing.grow_by(seeds, reach), reference.grown_by(seeds, reach))


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("reach", [3, 40])
def test_growth_over_resistance_takes_the_cheapest_paths(seed, reach):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 30, 2))
    seeds = some_seeds(rng, shape)
    resistance = growing.as_resistance(rng.integers(0, 3, shape), rng.random(shape) < 0.7)
    expected = reference.grown_over(seeds, resistance, reach, growing.FREE)
    np.testing.assert_array_equal(growing.grow_over(seeds, resistance, reach), expected)


@pytest.mark.parametrize("seed", range(6))
def test_details_are_those_of_scikit_image(seed):
    rng = np.random.default_rng(seed)
    shape = (40, 50)
    labels = growing.grow_by(some_seeds(rng, shape), (2, 3)) * (rng.random(shape) < 0.9)  # in several pieces
    labels[0, 0] = 20
    labels[39, 3:9] = 21
    plane = rng.integers(0, [5, 1000][seed % 2], shape)
    windows = {number: window for number, window in enumerate(ndimage.find_objects(labels), 1) if window}
    boxes = np.array([[[span.start for span in window], [span.stop for span in window]] for window in windows.values()])
    objects = WholeObjects(labels, np.array(list(windows)), boxes)
    found = np.hstack([objects.shapes(), objects.of_channel(plane, np.ones(shape, bool))])
    expected = pd.DataFrame(reference.details(labels, plane))[[*SHAPE_DETAILS, *(f"{name}_0" for name in OF_CHANNELS)]]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)  # sums in another order

    others = rng.integers(0, 3, shape)
    assert objects.commonest(others).tolist() == [np.bincount(others[labels == n]).argmax() for n in windows]
