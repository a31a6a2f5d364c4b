"""Gaussian means and gradients that leave out no-data, and whatever lies beyond the array."""

import math
from collections.abc import Iterable

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES, load, splat, store

_HALF = np.float32(0.5)


def reach(sigma: float, sigmas: float = 2.5) -> int:
    return math.ceil(sigmas * sigma)


class Blur:
    """A Gaussian mean of pixels that have `weights`. It also has values near them, where the weight is 0."""

    def __init__(self, weights: Array, sigma: float, sigmas: float = 2.5) -> None:
        radius = reach(sigma, sigmas)
        self._taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2).astype(np.float32)
        self._weights = plain(weights, np.float32)
        self._gain = np.ones_like(self._weights)
        self._gain = 1 / np.maximum(self(self._gain), 1e-20)

    def __call__(self, plane: Array) -> Array:
        taps, out = self._taps, np.empty_like(self._weights)
        rows = np.zeros((taps.size + 2, ((out.shape[1] + taps.size) // LANES + 9) * LANES), np.float32)
        _blur(plain(plane, np.float32), self._weights, self._gain, taps, rows, np.empty((2, taps.size), np.int64), out)
        return out


@pixel_kernel
def _blur(plane: Array, weights: Array, gain: Array, taps: Array, rows: Array, places: Array, out: Array) -> None:
    """`rows` is a ring of the weighted rows under the taps, then their sum down, then that summed across."""
    (height, width), radius, stride = plane.shape, taps.size // 2, rows.shape[1]
    down, across = places[0], places[1]
    for k in range(taps.size):
        down[k], across[k] = k * stride, taps.size * stride + k
    for y in range(-radius, height):
        oldest = down[0]
        for k in range(taps.size - 1):
            down[k] = down[k + 1]
        down[-1], newest = oldest, rows[oldest // stride, radius:]
        for x in range(width):
            newest[x] = plane[y + radius, x] * weights[y + radius, x] if y + radius < height else np.float32(0)
        if y >= 0:
            _convolve(rows, down, taps, rows[-2], width + 2 * radius)
            _convolve(rows, across, taps, rows[-1], width)
            for x in range(width):
                out[y, x] = rows[-1, x] * gain[y, x]


@helper
def _convolve(source: Array, places: Array, taps: Array, out: Array, count: int) -> None:
    """out[x] = sum of taps[k] * source[places[k] + x]; four sums at once hide their latency."""
    for x in range(0, count, 4 * LANES):
        a = b = c = d = splat(0)
        for k in range(taps.size):
            tap, at = taps[k], places[k] + x
            a, b = a + tap * load(source, at), b + tap * load(source, at + LANES)
            c, d = c + tap * load(source, at + 2 * LANES), d + tap * load(source, at + 3 * LANES)
        for index, sums in enumerate((a, b, c, d)):
            store(out, x + index * LANES, sums)


def halved(plane: Array, weights: Array) -> Array:
    """The weighted sums of squares of four pixels. An odd last row or column counts twice."""
    out = np.empty([(side + 1) // 2 for side in plane.shape], np.float32)
    _halve(plain(plane, np.float32), weights, np.empty(2 * out.shape[1], np.float32), out)
    return out


@pixel_kernel
def _halve(plane: Array, weights: Array, columns: Array, out: Array) -> None:
    height, width = plane.shape
    for y in range(len(out)):
        upper, lower = 2 * y, min(2 * y + 1, height - 1)
        for x in range(width):
            columns[x] = plane[upper, x] * weights[upper, x] + plane[lower, x] * weights[lower, x]
        columns[-1] = columns[width - 1]
        for x in range(out.shape[1]):
            out[y, x] = columns[np.uint64(2 * x)] + columns[np.uint64(2 * x + 1)]


def gradient(plane: Array) -> Array:
    """Central differences, (2, y, x), along y and x. They are 0 across the ends of the array."""
    out = np.zeros((2, *plane.shape), np.float32)
    np.subtract(plane[2:], plane[:-2], out=out[0, 1:-1])
    np.subtract(plane[:, 2:], plane[:, :-2], out=out[1, :, 1:-1])
    out *= _HALF
    return out


def steepness(planes: Iterable[Array]) -> Array:
    """The length of the `gradient` of several planes together."""
    squares = None
    for plane in planes:
        squares = np.zeros_like(plane) if squares is None else squares
        _add_squared_gradient(plane, squares)
    assert squares is not None
    return np.sqrt(squares, out=squares)


@pixel_kernel
def _add_squared_gradient(plane: Array, squares: Array) -> None:
    height, width = plane.shape
    for y in range(height):
        if 0 < y < height - 1:
            _add_squared_difference(plane[y - 1], plane[y + 1], squares[y], width)
        _add_squared_difference(plane[y], plane[y, 2:], squares[y, 1:], width - 2)


@helper
def _add_squared_difference(before: Array, after: Array, squares: Array, count: int) -> None:
    for x in range(count):
        squares[x] += ((after[x] - before[x]) * _HALF) ** 2
