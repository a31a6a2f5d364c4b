"""Gaussian means and gradients that leave out no-data, and whatever lies beyond the array."""

import math
from collections.abc import Iterable

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES, load, splat, store

_HALF = np.float32(0.5)
# `_convolve` works four vectors at a time, so it reads and writes past the end of a row. This is ample room.
_SPARE_VECTORS = 9
# The last two rows of the working memory of `_blur`.
_SUMMED_DOWN = -2
_SUMMED_ACROSS = -1


def reach(sigma: float, sigmas: float = 2.5) -> int:
    """Return the radius, in pixels, of a Gaussian that is cut off after that many `sigmas`."""
    return math.ceil(sigmas * sigma)


class Blur:
    """A Gaussian mean of pixels that have `weights`. It also has values near them, where the weight is 0.

    The mean is blur(plane * weights) / blur(weights). The divisor is computed once, and serves every plane.
    """

    def __init__(self, weights: Array, sigma: float, sigmas: float = 2.5) -> None:
        radius = reach(sigma, sigmas)
        offsets = np.arange(-radius, radius + 1)
        self._taps = np.exp(-0.5 * (offsets / sigma) ** 2).astype(np.float32)
        self._weights = plain(weights, np.float32)
        ones = np.ones_like(self._weights)
        blurred_weights = self._weighted_sums(ones, gain=ones)
        self._gain = 1 / np.maximum(blurred_weights, 1e-20)  # with no weight in reach, the mean is 0

    def __call__(self, plane: Array) -> Array:
        """Blur a plane that has the shape of the weights."""
        return self._weighted_sums(plain(plane, np.float32), self._gain)

    def _weighted_sums(self, plane: Array, gain: Array) -> Array:
        """Compute blur(plane * weights) * gain."""
        n_taps = self._taps.size
        out = np.empty_like(self._weights)
        vectors_per_row = (out.shape[1] + n_taps) // LANES + _SPARE_VECTORS
        rows = np.zeros((n_taps + 2, vectors_per_row * LANES), np.float32)
        tap_starts = np.empty((2, n_taps), np.int64)
        _blur(plane, self._weights, gain, self._taps, rows, tap_starts, out)
        return out


@pixel_kernel
def _blur(plane: Array, weights: Array, gain: Array, taps: Array, rows: Array, tap_starts: Array, out: Array) -> None:
    """Write blur(plane * weights) * gain to `out`, in one pass down the plane.

    `rows` and `tap_starts` are working memory, and `rows` must start as zeros::

                        | radius |      width      | radius and spare |
        one row a tap   |  0 0 0 | plane * weights | 0 0 0            |   a ring: the newest replaces the oldest
        _SUMMED_DOWN    |  0 0 0 | their sum       | 0 0 0            |
        _SUMMED_ACROSS  | the sums along that row  |

    The margins stay 0, and rows beyond the plane are 0, so the edges need no code of their own.
    """
    height, width = plane.shape
    radius = taps.size // 2
    stride = rows.shape[1]
    # The flat index in `rows` of what each tap multiplies: a row of the ring, or _SUMMED_DOWN from some column on.
    starts_down = tap_starts[0]
    starts_across = tap_starts[1]
    for tap in range(taps.size):
        starts_down[tap] = tap * stride
        starts_across[tap] = taps.size * stride + tap

    for y in range(-radius, height):  # the turns before 0 only fill the ring
        oldest = starts_down[0]
        for tap in range(taps.size - 1):
            starts_down[tap] = starts_down[tap + 1]
        starts_down[-1] = oldest
        newest = rows[oldest // stride, radius:]
        entering = y + radius
        for x in range(width):
            newest[x] = plane[entering, x] * weights[entering, x] if entering < height else np.float32(0)
        if y >= 0:
            _convolve(rows, starts_down, taps, rows[_SUMMED_DOWN], width + 2 * radius)
            _convolve(rows, starts_across, taps, rows[_SUMMED_ACROSS], width)
            for x in range(width):
                out[y, x] = rows[_SUMMED_ACROSS, x] * gain[y, x]


@helper
def _convolve(source: Array, starts: Array, taps: Array, out: Array, count: int) -> None:
    """Set out[x] to the sum of taps[k] * source.flat[starts[k] + x], for at least `count` values of x.

    Each addition to a sum must wait for the one before, so four independent sums are made at once.
    """
    for x in range(0, count, 4 * LANES):
        first = splat(0)
        second = splat(0)
        third = splat(0)
        fourth = splat(0)
        for k in range(taps.size):
            tap = taps[k]
            start = starts[k] + x
            first += tap * load(source, start)
            second += tap * load(source, start + LANES)
            third += tap * load(source, start + 2 * LANES)
            fourth += tap * load(source, start + 3 * LANES)
        store(out, x, first)
        store(out, x + LANES, second)
        store(out, x + 2 * LANES, third)
        store(out, x + 3 * LANES, fourth)


def halved(plane: Array, weights: Array) -> Array:
    """Sum plane * weights over each block of 2 x 2 pixels. An odd last row or column counts twice."""
    out = np.empty([(side + 1) // 2 for side in plane.shape], np.float32)
    column_sums = np.empty(2 * out.shape[1], np.float32)
    _halve(plain(plane, np.float32), weights, column_sums, out)
    return out


@pixel_kernel
def _halve(plane: Array, weights: Array, column_sums: Array, out: Array) -> None:
    """Add pairs of rows into the working memory `column_sums`, and pairs of its columns into `out`."""
    height, width = plane.shape
    for y in range(len(out)):
        upper = 2 * y
        lower = min(upper + 1, height - 1)
        for x in range(width):
            column_sums[x] = plane[upper, x] * weights[upper, x] + plane[lower, x] * weights[lower, x]
        column_sums[-1] = column_sums[width - 1]  # repeats an odd last column; for an even width, does nothing
        for x in range(out.shape[1]):
            out[y, x] = column_sums[np.uint64(2 * x)] + column_sums[np.uint64(2 * x + 1)]


def gradient(plane: Array) -> Array:
    """Take central differences along y and along x, as (2, y, x). They are 0 across the ends of the array."""
    out = np.zeros((2, *plane.shape), np.float32)
    along_y, along_x = out
    np.subtract(plane[2:], plane[:-2], out=along_y[1:-1])
    np.subtract(plane[:, 2:], plane[:, :-2], out=along_x[:, 1:-1])
    out *= _HALF
    return out


def steepness(planes: Iterable[Array]) -> Array:
    """Compute the length of the `gradient` of one or more planes together, taking one plane at a time."""
    squares = None
    for plane in planes:
        if squares is None:
            squares = np.zeros_like(plane)
        _add_squared_gradient(plane, squares)
    assert squares is not None
    return np.sqrt(squares, out=squares)


@pixel_kernel
def _add_squared_gradient(plane: Array, squares: Array) -> None:
    """Add the squared length of a plane's `gradient` to `squares`."""
    height, width = plane.shape
    for y in range(height):
        if 0 < y < height - 1:
            _add_squared_difference(plane[y - 1], plane[y + 1], squares[y], width)
        # Along the row, pixel x + 1 lies between pixels x and x + 2.
        _add_squared_difference(plane[y], plane[y, 2:], squares[y, 1:], width - 2)


@helper
def _add_squared_difference(before: Array, after: Array, squares: Array, count: int) -> None:
    """Add the squares of the first `count` central differences to `squares`."""
    for x in range(count):
        squares[x] += ((after[x] - before[x]) * _HALF) ** 2
