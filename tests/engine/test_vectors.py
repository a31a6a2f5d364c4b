"""Vector formulas against numpy in float64."""

import numpy as np
import pytest

from modeseek.engine.compiler import jit, vector_math
from modeseek.engine.compiler.pixelwise import pixelwise
from modeseek.engine.compiler.vector_math import NO_DISTANCE


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(jit._DigestCache, "load_overload", lambda *_: None)  # the cache is for the engine's modules
    monkeypatch.setattr(jit._DigestCache, "save_overload", lambda *_: None)
    return pixelwise(2)


def test_logarithms_and_powers(compiled):
    values = np.geomspace(1e-6, 1e6, 1001, dtype=np.float32)
    logs, powers = compiled(lambda x: (vector_math.log(x), vector_math.power(x, 2.4)))(values)
    np.testing.assert_allclose(logs, np.log(values, dtype=float), atol=2e-6)
    np.testing.assert_allclose(powers, values.astype(float) ** 2.4, rtol=1e-5)


def test_gaussians(compiled):
    distances = np.append(np.arange(0, 59, 2.0**-7), [61, 200, 1e36, np.inf])
    quick, exact = compiled(lambda x: (vector_math.gaussian(x), vector_math.exact_gaussian(x)))(NO_DISTANCE - distances)
    np.testing.assert_allclose(exact[:-4], 2 ** -distances[:-4], rtol=1e-6)
    ratio = quick[:-4] / exact[:-4]
    assert ratio.min() > 0 and np.ptp(ratio) / ratio.mean() < 2 * 0.004
    assert not quick[-4:].any() and not exact[-4:].any()


@pytest.mark.parametrize("count", [1, 5, 37])  # under a vector, and with a part of one left over
def test_directions_with_a_number_among_the_planes(compiled, count):
    y, x = np.random.default_rng(0).normal(size=(2, count, 3))
    turns, shifted = compiled(lambda y, x, shift: (vector_math.half_turns(y, x), x + shift))(y, x, 2)
    np.testing.assert_allclose(turns, np.arctan2(y, x) / np.pi % 1, atol=0.001)
    np.testing.assert_allclose(shifted, x + 2, atol=1e-6)
