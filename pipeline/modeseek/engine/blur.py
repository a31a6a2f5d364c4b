"""Gaussian means and gradients that leave out no-data, and whatever lies beyond the array."""

import math
from collections.abc import Iterable

import numpy as np

from modeseek.engine.jit import Array, helper, kernel, plain
from modeseek.engine.simd import LANES, fma, load, splat, store


def reach(sigma: float, sigmas: float = 2.5) -> int:
    return math.ceil(sigmas * sigma)


class Blur:
    """A Gaussian mean over the valid pixels. It also has values at no-data near them."""

    def __init__(self, valid: Array, sigma: float, sigmas: float = 2.5) -> None:
        radius = reach(sigma, sigmas)
        self._taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2).astype(np.float32)
        self._valid = valid.astype(np.float32)
        self._padded = np.zeros((valid.shape[0] + 2 * radius, valid.shape[1] + 2 * radius + 8 * LANES), np.float32)
        self._gain: Array = np.ones_like(self._valid)
        self._gain = 1 / np.maximum(self(self._valid), 1e-20)

    def __call__(self, plane: Array) -> Array:
        return _blur(plain(plane, np.float32), self._valid, self._gain, self._taps, self._padded)


@kernel
def _blur(plane: Array, valid: Array, gain: Array, taps: Array, padded: Array) -> Array:
    height, width = plane.shape
    radius, stride = taps.size // 2, padded.shape[1]
    for y in range(height):
        inside = padded[y + radius, radius:]
        for x in range(width):
            inside[x] = plane[y, x] * valid[y, x]
    out = np.empty_like(plane)
    columns, row = np.zeros(stride, np.float32), np.empty(stride, np.float32)
    for y in range(height):
        _convolve(padded, y * stride, stride, taps, columns, width + 2 * radius)
        _convolve(columns, 0, 1, taps, row, width)
        for x in range(width):
            out[y, x] = row[x] * gain[y, x]
    return out


@helper
def _convolve(source: Array, first: int, step: int, taps: Array, out: Array, count: int) -> None:
    """out[x] = sum of taps[k] * source[first + x + k * step]; four sums at once hide their latency."""
    for x in range(0, count, 4 * LANES):
        a = b = c = d = splat(0)
        for k in range(taps.size):
            tap, at = splat(taps[k]), first + x + k * step
            a, b = fma(tap, load(source, at), a), fma(tap, load(source, at + LANES), b)
            c, d = fma(tap, load(source, at + 2 * LANES), c), fma(tap, load(source, at + 3 * LANES), d)
        store(out, x, a)
        store(out, x + LANES, b)
        store(out, x + 2 * LANES, c)
        store(out, x + 3 * LANES, d)


@kernel
def gradient(plane: Array) -> Array:
    """Central differences, (2, y, x), along y and x. They are 0 across the ends of the array."""
    height, width = plane.shape
    out = np.zeros((2, height, width), np.float32)
    for y in range(height):
        above, below, left, right = plane[max(y - 1, 0)], plane[min(y + 1, height - 1)], plane[y], plane[y, 2:]
        down, across = out[0, y], out[1, y, 1:]
        for x in range(width if 0 < y < height - 1 else 0):
            down[x] = (below[x] - above[x]) * np.float32(0.5)
        for x in range(width - 2):
            across[x] = (right[x] - left[x]) * np.float32(0.5)
    return out


def steepness(planes: Iterable[Array]) -> Array:
    """The length of the gradient of several planes together."""
    squares = None
    for plane in planes:
        squares = np.zeros_like(plane) if squares is None else squares
        _add_squared_gradient(plane, squares)
    assert squares is not None
    return np.sqrt(squares, out=squares)


@kernel
def _add_squared_gradient(plane: Array, squares: Array) -> None:
    height, width = plane.shape
    for y in range(height):
        if 0 < y < height - 1:
            _add_squared_difference(plane[y - 1], plane[y + 1], squares[y], width)
        _add_squared_difference(plane[y], plane[y, 2:], squares[y, 1:], width - 2)


@helper
def _add_squared_difference(before: Array, after: Array, squares: Array, count: int) -> None:
    for x in range(count):
        squares[x] += (after[x] - before[x]) * (after[x] - before[x]) * np.float32(0.25)
