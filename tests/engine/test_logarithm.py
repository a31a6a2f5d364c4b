"""values.transform = "log"."""

import numpy as np
import pytest

import modeseek

LOG = {"levels": ["refined"], "values": {"transform": "log"}}
LEVELS = np.array([[1e-4, 1e-2], [1, 100]])
RADAR = np.kron(LEVELS, np.ones((20, 20))) * np.random.default_rng(0).lognormal(0, 0.05, (40, 40))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_it_segments_as_the_logarithm_would_and_measures_the_source(dtype):
    result = modeseek.segment(RADAR.astype(dtype), LOG)
    by_hand = modeseek.segment(np.log(RADAR), {"levels": ["refined"]})
    np.testing.assert_array_equal(result.level("refined"), by_hand.level("refined"))
    np.testing.assert_allclose(result.region_means("refined").ravel(), LEVELS.ravel(), rtol=0.01)
    np.testing.assert_allclose(result.filtered, np.exp(by_hand.filtered), rtol=1e-4)
    assert modeseek.segment(RADAR, {"levels": ["refined"]}).level("refined")[0, 0:40:39].tolist() == [1, 1]


def test_zeros_are_the_darkest_region_and_a_range_is_in_the_sources_units():
    image = np.hstack([RADAR, np.zeros((40, 10))])
    for settings in (LOG, LOG | {"values": {"transform": "log", "range": [1e-4, 100]}}):
        assert modeseek.segment(image, settings).regions("refined").area.tolist() == [400, 400, 400, 400, 400]


def test_what_has_no_logarithm_is_refused():
    with pytest.raises(modeseek.InputError, match="decibels"):
        modeseek.segment(-RADAR, LOG)
    with pytest.raises(modeseek.SettingsError, match="above 0"):
        modeseek.Config(values={"transform": "log", "range": [0, 1]})
