"""The kernels that work by vectors, against numpy and scipy, on rows that end anywhere in a vector."""

import numpy as np
import pytest
from scipy import ndimage

from modeseek.core.boxes import Box
from modeseek.engine.merge_tree import cue_sums as cue
from modeseek.engine.merge_tree.cue_sums import sum_square
from modeseek.engine.presegment.boundaries import unvisited_counts
from modeseek.engine.values.blur import Blur, gradient, steepness

SHAPES = [(1, 1), (1, 70), (70, 1), (2, 2), (3, 15), (12, 16), (11, 17), (30, 33), (9, 64), (14, 65)]
any_shape = pytest.mark.parametrize("shape", SHAPES, ids=str)


def random_planes(shape):
    return np.random.default_rng(0).random((3, *shape), np.float32)


def some_valid(shape):
    return np.random.default_rng(1).random(shape) < 0.7


@any_shape
@pytest.mark.parametrize("has_holes", [False, True])
def test_a_stack_is_blurred_plane_by_plane(shape, has_holes):
    planes = random_planes(shape)
    valid = some_valid(shape) | (not has_holes)
    sums, weights = (
        ndimage.gaussian_filter(a * 1.0, 2, mode="constant", radius=5, axes=(-2, -1)) for a in (planes * valid, valid)
    )
    blurred = Blur(valid, 2)(planes)
    np.testing.assert_allclose(blurred[:, valid], sums[:, valid] / weights[valid], rtol=1e-5)  # float32
    np.testing.assert_array_equal(Blur(valid, 2)(planes, overwrite=True), blurred)


def test_a_hole_changes_no_bit_beyond_the_reach_of_a_blur():
    """So a window without no-data, which takes a short cut, gives what a larger one with some does."""
    plane = random_planes((40, 40))[0]
    valid = np.ones((40, 40), bool)
    without_hole = Blur(valid, 2)(plane)
    valid[:, 0] = np.arange(40) % 2
    np.testing.assert_array_equal(Blur(valid, 2)(plane)[:, 6:], without_hole[:, 6:])


@pytest.mark.parametrize("shape", [(1, 5, 7), (4, 1, 70), (30, 9, 19)])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (2.5, 1, 1), (1, 3, 1.5), (1, 1, 4), (np.inf, 1, 1)])
@pytest.mark.parametrize("holes", ["none", "in pillars", "anywhere"])
def test_a_volume_is_blurred_by_its_spacing(shape, spacing, holes):
    volumes = random_planes(shape)
    valid = np.ones(shape, bool) if holes == "none" else some_valid(shape)
    if holes == "in pillars":
        valid[:] = valid[0]
    sigmas = 2 / np.array(spacing)
    radii = np.ceil(2.5 * sigmas).astype(int).tolist()
    sums, weights = (
        ndimage.gaussian_filter(a * 1.0, sigmas, mode="constant", radius=radii, axes=(-3, -2, -1))
        for a in (volumes * valid, valid)
    )
    blurred = Blur(valid, 2, spacing=spacing)(volumes)
    np.testing.assert_allclose(blurred[:, valid], sums[:, valid] / weights[valid], rtol=1e-5)  # float32


def test_a_window_of_a_volume_is_blurred_to_the_same_bits():
    volume = random_planes((40, 30, 30))[0]
    valid = np.ones(volume.shape, bool)
    valid[0, 3] = False
    whole = Blur(valid, 2, spacing=(2, 1, 1))(volume)
    part = Blur(valid[7:, 3:, 1:], 2, spacing=(2, 1, 1))(volume[7:, 3:, 1:])
    np.testing.assert_array_equal(part[3:, 5:, 5:], whole[10:, 8:, 6:])


def test_a_blur_refuses_planes_of_another_shape():
    with pytest.raises(ValueError, match="do not match"):
        Blur(np.ones((20, 4)), 1)(np.ones((20, 5)))


@any_shape
def test_gradients_are_central_differences(shape):
    planes = random_planes(shape)
    expected = np.zeros((3, 2, *shape), np.float32)
    expected[:, 0, 1:-1] = (planes[:, 2:] - planes[:, :-2]) / 2
    expected[:, 1, :, 1:-1] = (planes[:, :, 2:] - planes[:, :, :-2]) / 2
    np.testing.assert_array_equal(gradient(planes[0]), expected[0])
    length = np.sqrt(np.square(expected).sum(axis=(0, 1)))
    np.testing.assert_allclose(steepness(planes, spacing=2), length / 2, rtol=1e-6)  # float32


@any_shape
def test_halved_shares_are_means_of_the_valid_pixels(shape):
    values = random_planes(shape)[0] * 1.2 - 0.1
    valid = some_valid(shape)
    terms = np.stack([np.ones(shape), *(np.maximum(1 - abs(values.clip(0, 1) * 7 - k), 0) for k in range(8))]) * valid
    even = np.pad(terms, [(0, 0), (0, shape[0] % 2), (0, shape[1] % 2)], mode="edge")
    expected = sum(even[:, dy::2, dx::2] for dy in range(2) for dx in range(2))
    expected[1:] /= np.maximum(expected[0], 1)
    np.testing.assert_allclose(cue._shares(valid, values), expected, atol=1e-6)  # float32


@any_shape
@pytest.mark.parametrize("window", [1, 3, 15])
def test_unvisited_pixels_are_counted_in_a_window(shape, window):
    convergence = (random_planes(shape)[0] * 2).astype(np.uint32)
    valid = some_valid(shape)
    expected = ndimage.correlate(((convergence == 0) & valid) * 1, np.ones((window, window)), mode="constant")
    np.testing.assert_array_equal(unvisited_counts(convergence, valid, window), expected)


def sums_of_one_region(lab):
    shape = lab.shape[1:]
    return sum_square(lab, np.ones(shape, bool), np.ones(shape), np.ones(shape, np.uint32), Box.of(shape), 1).regions[0]


def test_the_tallies_of_the_largest_square_do_not_overflow():
    """Black and neutral red lie on bins, so one tally gets every pixel's whole weight. Yellow moves 31 parts up."""
    lab = np.zeros((3, 512, 1023), np.float32)
    lab[2] = 0.046
    pixel = sums_of_one_region(lab[:, :1, :1])
    assert {column: pixel[column] >> 11 for column in np.flatnonzero(pixel[: cue.ORIENTATION])} == {12: 1, 13: 31}
    np.testing.assert_array_equal(sums_of_one_region(lab)[: cue.ORIENTATION], pixel[: cue.ORIENTATION] * lab[0].size)
    with pytest.raises(ValueError, match="that a tally can count"):
        sums_of_one_region(np.zeros((3, 512, 1024), np.float32))


def test_directions_are_shared_between_two_bins_and_wrap_around():
    y, x = np.indices((40, 40))
    angle = np.pi * 7.76 / cue.DIRECTIONS  # three quarters of the way from the last bin to the first
    lab = np.zeros((3, 40, 40), np.float32)
    lab[0] = 0.0101 * (y * np.sin(angle) + x * np.cos(angle))  # just over half the full strength
    inside = Box((1, 1), (39, 39))
    row = sum_square(lab, x >= 0, x, np.ones((40, 40), np.uint32), inside, 1).regions[0]
    assert row[cue.AREA] == 38 * 38 * 2**16
    shares = row[cue.ORIENTATION : cue.ORIENTATION + cue.DIRECTIONS + 1] / row[cue.AREA]
    assert shares.tolist() == [0.375, 0, 0, 0, 0, 0, 0, 0.125, 0.5]
