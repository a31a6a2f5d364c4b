import os
import subprocess
import sys

import numpy as np
import pytest

import modeseek
from helpers import holes, mosaic, photo
from modeseek.engine.filter.mean_shift import mean_shift_filter
from reference import song
from reference.megret import adjusted_rand_index


def fast(image, valid, h_d=5.0, h_r=0.1, stop=0.01):
    planes = np.ascontiguousarray(np.moveaxis(image, 2, 0), np.float32)
    values, convergence, _ = mean_shift_filter(
        lambda box: planes[:, *box.window], valid, spatial_bandwidth=h_d, range_bandwidth=h_r, stop=stop
    )
    return np.moveaxis(values, 0, 2), convergence


def assert_within_bounds(actual, expected, valid, h_r):
    assert np.mean(np.linalg.norm(actual[0] - expected[0], axis=2)[valid] <= 0.1 * h_r) >= 0.99
    assert np.mean(((actual[1] == 0) == (expected[1] == 0))[valid]) >= 0.97
    assert actual[1].sum() == valid.sum() and not actual[1][~valid].any()


@pytest.mark.parametrize("name", ["coffee.png", "chelsea.png", "rocket.jpg"])
def test_a_photograph_agrees_with_the_reference(name):
    image = photo(name, 1)[150:220, 200:290]
    result = modeseek.segment(image / 255, {"levels": ["pre"], "filter": {"color_space": "rgb"}})
    actual, valid = (np.moveaxis(result.filtered.values, 0, 2), result.convergence.values), np.ones((70, 90), bool)
    assert_within_bounds(actual, song.mean_shift_filter(image / 255, valid), valid, 0.1)


@pytest.mark.parametrize(
    ("n_channels", "h_d", "h_r", "stop"),
    [(1, 5, 0.1, 0.01), (3, 2.5, 0.2, 0.01), (3, 8, 0.05, 0.001), (6, 5, 0.1, 0.01)],
)
def test_masks_channels_and_settings_agree_with_the_reference(n_channels, h_d, h_r, stop):
    image, valid = mosaic(n_channels, (40, 45), n_channels) / 255, holes(1, (40, 45))
    expected = song.mean_shift_filter(image, valid, h_d, h_r, stop)
    assert_within_bounds(fast(image, valid, h_d, h_r, stop), expected, valid, h_r)


def test_a_pixel_does_not_depend_on_where_the_array_begins():
    image = photo(reduce=1)[:130, 250:] / 255
    wide = np.concatenate([image[:, :201], image], axis=1)  # so that packed squares end elsewhere
    alone, within = (fast(each, np.ones(each.shape[:2], bool)) for each in (image, wide))
    for a, b in zip(alone, within, strict=True):
        np.testing.assert_array_equal(a[:, 90:], b[:, 291:])


@pytest.mark.parametrize("shape", [(1, 700), (700, 1), (3, 5), (300, 7)])
def test_thin_images_agree_with_the_reference(shape):
    image = photo(reduce=1)[100:200].reshape(-1, 3)[: np.prod(shape)].reshape(*shape, 3) / 255
    valid = np.ones(shape, bool)
    assert_within_bounds(fast(image, valid), song.mean_shift_filter(image, valid), valid, 0.1)


@pytest.mark.parametrize("stop", [0.01, 1e-20])
def test_skipping_an_even_area_changes_no_bit(stop):
    image = np.full((70, 150, 3), 0.3)
    image[35, 70, 2] = 0.33
    # Whether a pixel is skipped depends on those that share its vector, and so on where the array begins.
    results = [fast(image[:, shift:], np.ones((70, 150 - shift), bool), h_d=1.5, stop=stop) for shift in range(16)]
    for shift, (values, convergence) in enumerate(results):
        np.testing.assert_array_equal(values[:, 50 - shift :], results[0][0][:, 50:])
        np.testing.assert_array_equal(convergence[:, 50 - shift :], results[0][1][:, 50:])
    assert results[0][0][35, 73, 2] > results[0][0][35, 90, 2] == np.float32(0.3)


def test_the_generic_processor_gives_the_same_results(tmp_path):
    image = photo(reduce=4) / 255
    np.save(tmp_path / "image.npy", image)
    script = """
import numpy as np, modeseek
from modeseek.engine.compiler.simd import LANES
result = modeseek.segment(np.load("image.npy"))
np.savez("generic.npz", lanes=LANES, F=result.filtered, M=result.convergence, labels=result.labels)
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    generic, own = np.load(tmp_path / "generic.npz"), modeseek.segment(image)
    assert generic["lanes"] == 4
    expected = np.moveaxis(own.filtered.values, 0, 2), own.convergence.values
    assert_within_bounds(
        (np.moveaxis(generic["F"], 0, 2), generic["M"]), expected, np.ones(image.shape[:2], bool), 0.001
    )
    # Rounding differs, and a few labels with it.
    assert min(map(adjusted_rand_index, generic["labels"], own.labels.values)) > 0.9
