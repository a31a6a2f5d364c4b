"""Vector formulas against numpy in float64."""

import math

import numpy as np
import pytest
from scipy.optimize import linprog

from modeseek.engine.compiler import vector_math
from modeseek.engine.compiler.cache import DigestCache
from modeseek.engine.compiler.pixelwise import pixelwise
from modeseek.engine.compiler.vector_math import NO_DISTANCE


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(DigestCache, "load_overload", lambda *_: None)  # the cache is for the engine's modules
    monkeypatch.setattr(DigestCache, "save_overload", lambda *_: None)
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
    np.testing.assert_allclose(ratio, 4.279, rtol=0.004)
    assert not quick[-4:].any() and not exact[-4:].any()


def test_the_rough_gaussian(compiled):
    distances = np.append(np.arange(0, 59, 2.0**-7), [61, 200, 1e36, np.inf])
    rough, _ = compiled(lambda x: (vector_math.rough_gaussian(x), x))(NO_DISTANCE - distances)
    np.testing.assert_allclose(rough[:-4] / 2 ** -distances[:-4], -2.076, rtol=0.008)
    assert not rough[-4:].any()


@pytest.mark.parametrize("count", [1, 5, 37])  # under a vector, and with a part of one left over
def test_directions_with_a_number_among_the_planes(compiled, count):
    y, x = np.random.default_rng(0).normal(size=(2, count, 3))
    turns, shifted = compiled(lambda y, x, shift: (vector_math.half_turns(y, x), x + shift))(y, x, 2)
    np.testing.assert_allclose(turns, np.arctan2(y, x) / np.pi % 1, atol=0.001)
    np.testing.assert_allclose(shifted, x + 2, atol=1e-6)


def minimax(terms, target):
    """Find the coefficients of the sum of `terms` whose largest error from `target` is least, and that error."""
    basis = np.column_stack(terms)
    ones = np.ones((target.size, 1))
    # The unknowns are the coefficients, then the error e: minimise e, with -e <= basis @ coefficients - target <= e.
    fit = linprog(
        [0] * len(terms) + [1],
        A_ub=np.block([[basis, -ones], [-basis, -ones]]),
        b_ub=np.concatenate([target, -target]),
        bounds=(None, None),
    )
    return fit.x[:-1], fit.x[-1]


def test_the_gaussians_parabola_is_the_minimax_fit():
    m = np.linspace(1, 2, 2001)
    wanted = 2 ** (m - 1) / m
    (square, linear, constant), error = minimax([m**2 / wanted, m / wanted, 1 / wanted], np.ones(m.size))
    assert -linear / square == pytest.approx(vector_math._GAUSSIAN_LINEAR, abs=1e-6)
    assert constant / square == pytest.approx(vector_math._GAUSSIAN_CONSTANT, abs=1e-6)
    assert 1 / square == pytest.approx(4.279, abs=5e-4)
    assert error < 0.004


def test_the_arctangents_cubic_is_the_minimax_fit():
    s = np.linspace(0, 1, 2001)
    (constant, linear), error = minimax([s * (1 - s), s * (1 - s) * s], np.arctan(s) / np.pi - s / 4)
    assert round(constant, 4) == vector_math._ARCTAN_CONSTANT
    assert round(linear, 4) == vector_math._ARCTAN_LINEAR
    assert error < 0.001


def test_the_taylor_series_are_long_enough():
    m = np.linspace(1, 2, 2001)
    t = (m - np.sqrt(2)) / (m + np.sqrt(2))
    artanh = t + t**3 / 3 + t**5 / 5 + t**7 / 7
    np.testing.assert_allclose(0.5 + 2 * artanh / np.log(2), np.log2(m), rtol=0, atol=5e-8)
    x = np.linspace(-0.5, 0.5, 2001) * np.log(2)
    np.testing.assert_allclose(sum(x**n / math.factorial(n) for n in range(7)), np.exp(x), rtol=2e-7)


def test_the_bits_of_a_nearness_are_as_the_gaussian_draws_them():
    distances = np.arange(0, 60, 2.0**-7)
    whole, fraction = np.divmod(-distances, 1)
    bits = (NO_DISTANCE - distances).astype(np.float32).view(np.uint32)
    np.testing.assert_array_equal((bits << 8).view(np.float32), -(1 + fraction) * 2**whole)
