"""From pixels to the maps of a model of instances, against slow and obvious references."""

import numpy as np
import pytest
from scipy import ndimage, signal
from scipy.special import expit

from helpers import blobs, holes
from modeseek.config import Model
from modeseek.core.boxes import Box, Frame
from modeseek.core.description import Facts
from modeseek.engine.predict import contrast, shifts, sizes
from modeseek.engine.predict.convolutions import INVERTED, SHIFT_NETWORK, SIZE_NETWORK, SIZES, planes_for, run_network
from teaching import discs

PREDICTOR = Model.load("nuclei-fluorescent").predictor


def naive_contrast(values, valid, appearance):
    def by_cells(planes):
        return planes.reshape(*planes.shape[:-2], 16, 4, 20, 4).mean(axis=(-3, -1))

    def to_pixels(cells):
        return ndimage.zoom(cells, 4, order=1, mode="reflect", grid_mode=True)

    def smoothed(levels, window):
        weights = has_data + 1e-3
        return np.exp(
            ndimage.uniform_filter(np.log(levels) * weights, window) / ndimage.uniform_filter(weights, window)
        )

    is_stained = appearance == "stained"
    has_data = by_cells(valid) > 0
    light = (-1 if is_stained else 1) * values.astype(float) * valid
    means = by_cells(light) / np.maximum(by_cells(valid), 1e-30)
    lowest = [ndimage.minimum_filter(np.where(has_data, plane, np.inf), 13) for plane in means]
    grounds = np.array([ndimage.maximum_filter(np.where(has_data, plane, -np.inf), 15) for plane in lowest])
    ground = np.array(list(map(to_pixels, grounds)))
    above = (light - ground) * valid
    if is_stained:
        above = np.clip(above / -ground, -1, 1)
    mean = above.mean(axis=0)
    least = 4e-3 if is_stained else 2e-5 * np.abs(grounds).mean(axis=0)
    level = by_cells(np.maximum(mean, 0))
    near = smoothed(ndimage.maximum_filter(level, 5) + least, 3)
    wide = smoothed(level + 0.003 * near + least, 13)

    planes = np.zeros((contrast.N_PLANES, *valid.shape))
    planes[:3] = np.clip(2 * above / to_pixels(near), -3, 6)
    planes[contrast.WIDE] = 2 * np.sign(mean) * ((1 + np.minimum(np.abs(mean) / to_pixels(wide), 1000)) ** 0.25 - 1)
    if is_stained:
        planes[contrast.STRENGTH] = 3 * mean
    if appearance == "other":
        strength = np.minimum(np.log10(near / np.abs(grounds).mean(axis=0) + 1e-3), 0) + 1
        planes[contrast.STRENGTH] = to_pixels(strength) * valid
    if is_stained and len(values) == 3:
        red, green, blue = values * valid
        brightness = (red + green + blue - 0.3 * ground[1]) / 5
        planes[[contrast.REDNESS, contrast.BLUENESS]] = [red - green, blue - green] / brightness
    planes[contrast.KIND] = valid * (-1 if appearance == "other" else 1)
    return planes


@pytest.mark.parametrize("appearance", ["bright", "stained", "other"])
@pytest.mark.parametrize("n_colours", [1, 3])
def test_the_contrast_planes_are_those_of_their_formulas(appearance, n_colours):
    values, valid = 100 * blobs(0, (64, 80), n_colours) + 80, holes(0, (64, 80))
    found = contrast.contrast_planes(values, valid, appearance, 4)
    np.testing.assert_allclose(found, naive_contrast(values, valid, appearance), atol=2e-4)  # float32


class NaiveOperations:
    def __init__(self, architecture, network):
        self.layers, self.weights = architecture.layers, network.layers

    def convolve(self, x, name):
        n_inputs, _, side, stride = self.layers[name]
        padded = np.pad(x, [(0, 0), *[((side - 1) // 2,) * 2] * 2])
        kernels = self.weights[name][:, :-1].reshape(-1, side, side, n_inputs).transpose(0, 3, 1, 2)
        sums = [signal.correlate(padded, kernel, "valid", "direct")[0, ::stride, ::stride] for kernel in kernels]
        return np.array(sums) + self.weights[name][:, -1:, None]

    def relu(self, x):
        return np.maximum(x, 0)

    def add(self, x, y):
        return x + y

    def doubled(self, x):
        return np.kron(x, np.ones((2, 2)))


@pytest.mark.parametrize(("architecture", "name"), [(SHIFT_NETWORK, "shifts"), (SIZE_NETWORK, "sizes")])
def test_onnxruntime_gives_what_plain_correlations_do(architecture, name):
    network, planes = getattr(PREDICTOR.pixels, name), blobs(0, (32, 32), contrast.N_PLANES)
    expected = architecture.forward(NaiveOperations(architecture, network), planes.astype(float))
    np.testing.assert_allclose(run_network(architecture, network, planes), expected, atol=1e-3)  # float32


def mapped(values, valid, box, zoom=1):
    """The maps of a box, and the box around all that was read for them."""
    read_boxes = []

    def read(wanted):
        read_boxes.append(wanted)
        return values[:, *wanted.window], valid[wanted.window]

    found = shifts.mapped(read, Frame(box, valid.shape), PREDICTOR.pixels, zoom)
    around = Box.around(read_boxes)
    return found.maps[:, *box.within(found.covered).window], around


def test_m_counts_where_the_foreground_arrives_by_the_networks_shifts():
    values, valid = discs(0, (51, 75))[0][None].astype(np.float32), np.ones((51, 75), bool)
    outputs = run_network(SHIFT_NETWORK, PREDICTOR.pixels.shifts, planes_for(SHIFT_NETWORK, values, valid, "bright"))
    is_object, is_outline, *shift = outputs.reshape(4, 2, 2, 32, 40).transpose(0, 3, 1, 4, 2).reshape(4, 64, 80)
    shift = np.array(shift)
    arrivals = np.zeros(valid.shape)
    for pixel in np.argwhere(expit(is_object[:51, :75]) > 0.47):
        place = np.float32(pixel + 0.5)
        for _ in range(10):
            place = np.clip(place + shift[:, *place.astype(int)], 0, np.float32([50.5, 74.5]))
        arrivals[*place.astype(int)] += 1
    assert arrivals.max() > 10

    maps, _ = mapped(values, valid, Box.of(valid.shape))
    np.testing.assert_allclose(np.expm1(maps[shifts.CONVERGENCE]), arrivals, atol=1e-3)
    np.testing.assert_allclose(maps[shifts.OUTLINE], expit(is_outline[:51, :75]), atol=1e-6)
    np.testing.assert_allclose(maps[shifts.SURENESS], np.hypot(*shift)[:51, :75], atol=1e-6)
    divergence = np.gradient(shift[0], axis=0) + np.gradient(shift[1], axis=1)
    np.testing.assert_allclose(maps[shifts.PARTING, 1:-1, 1:-1], 2 * divergence[1:50, 1:74], atol=1e-5)


@pytest.mark.parametrize("zoom", [1, 0.3, 1.7])
def test_the_maps_of_a_box_are_the_whole_images_to_the_last_bit_and_need_only_its_halo(zoom):
    values, valid = blobs(0, (70, 2700)), holes(0, (70, 2700))
    whole, _ = mapped(values, valid, Box.of(valid.shape), zoom)
    for box in [
        Box((3, 500), (40, 531)),
        Box((0, 2040), (70, 2060)),
        Box((30, 2048), (70, 2700)),
        Box((0, 1022), (9, 1024)),
    ]:
        own, around = mapped(values, valid, box, zoom)
        np.testing.assert_array_equal(own, whole[:, *box.window])
        assert box.grown(shifts.halo_for(zoom), valid.shape).overlap(around) == around


def sight(votes, facts=None):
    """`votes` are numbers of squares, by the diameter in the image's pixels that they vote for."""
    counts = np.zeros((1, 2, INVERTED + 1))
    for diameter, count in votes.items():
        counts[0, 0, np.abs(2 * SIZES - diameter).argmin()] = count
    return sizes.choose_sight(PREDICTOR, [sizes.Votes(np.zeros((1, 2)), counts)], facts or Facts())


def test_the_size_is_the_mode_of_the_votes_and_the_pixel_size_settles_doubt():
    assert sight({16: 10, 128: 6}).diameter == pytest.approx(16, rel=0.01)
    fine = Facts(pixel_size=(0.1, 0.1), unit="µm")
    assert sight({16: 10, 128: 6}, fine).diameter == pytest.approx(128, rel=0.01)
    assert sight({16: 10}, fine).diameter == pytest.approx(16, rel=0.01)  # the header is wrong
    assert sight({}, fine).diameter == pytest.approx(110)
    assert sight({}, Facts(pixel_size=(350, 350), unit="µm")).diameter == PREDICTOR.diameter


def test_grain_does_not_outvote_large_objects():
    assert sight({5: 300, 80: 60}).diameter == pytest.approx(80, rel=0.02)
    assert sight({5: 300, 80: 2}).diameter == pytest.approx(5, rel=0.02)
