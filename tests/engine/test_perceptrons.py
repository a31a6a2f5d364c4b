"""The maps of a model of format 1. tests/recorded pins its labels."""

import numpy as np
import pytest
from scipy import ndimage

from helpers import blobs, holes, random_network
from modeseek.core.boxes import Box
from modeseek.engine.predict import perceptrons
from modeseek.engine.predict.perceptrons import n_features


def test_the_levels_of_a_pyramid_are_means_of_the_valid_pixels():
    plane, valid = blobs(0, (200, 208))[0], holes(0, (200, 208))
    found = perceptrons.build_pyramid(np.where(valid, plane, 99)[None].astype(np.float32), valid)
    inside = np.s_[perceptrons.MARGIN : -perceptrons.MARGIN, perceptrons.MARGIN : -perceptrons.MARGIN]
    sums = np.stack([plane * valid, valid]).astype(float)
    for level, spacing in enumerate(perceptrons.SPACINGS):
        taps = np.zeros(4 * spacing + 1)
        taps[::spacing] = np.array([1, 4, 6, 4, 1]) / 16
        sums = ndimage.convolve1d(ndimage.convolve1d(sums, taps, axis=1), taps, axis=2)
        expected = sums[0][inside][valid[inside]] / sums[1][inside][valid[inside]]
        np.testing.assert_allclose(found[perceptrons.SMOOTH + level][inside][valid[inside]], expected, rtol=1e-5)


def maps_of(planes, valid, zoom, box=None, covered=None):
    n_first = n_features(len(planes))
    sizes = (n_first, n_first + n_features(perceptrons.N_DRAFT_PLANES))
    networks = [random_network(seed, size, 8, perceptrons.N_OUTPUTS) for seed, size in enumerate(sizes)]
    covered = covered or Box.of(valid.shape)
    source = perceptrons.Excerpt(planes[:, *covered.window], valid[covered.window], covered, valid.shape)
    return perceptrons.predict_maps(source, box or covered, networks, zoom)


def test_the_maps_turn_and_flip_with_the_image():
    planes, valid = blobs(0, (40, 70), 2), np.ones((40, 70), bool)
    plain = maps_of(planes, valid, 1)
    # Sums come in another order, and a gradient near 0 has no sure direction.
    np.testing.assert_allclose(maps_of(planes.swapaxes(1, 2), valid.T, 1).swapaxes(1, 2), plain, atol=2e-3)
    np.testing.assert_allclose(maps_of(planes[:, ::-1], valid, 1)[:, ::-1], plain, atol=2e-3)


@pytest.mark.parametrize("zoom", [1, 0.6, 1.7])
@pytest.mark.parametrize("box", [Box((301, 303), (330, 341)), Box((0, 590), (33, 620))])
def test_the_maps_of_a_box_need_only_its_halo(zoom, box):
    planes, valid = blobs(0, (610, 620)), holes(0, (610, 620))
    valid[:, 400:] = True  # so that some squares have no hole at all
    covered = box.grown(perceptrons.halo_for(zoom), valid.shape)
    own = maps_of(planes, valid, zoom, box, covered)
    wider = box.grown(37, valid.shape)
    expected = maps_of(planes, valid, zoom, wider)[:, *box.within(wider).window]
    np.testing.assert_array_equal(own[:, valid[box.window]], expected[:, valid[box.window]])
