"""Gaussian means and gradients that leave out no-data, and whatever lies beyond the array."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import aligned_zeros, helper, pixel_kernel, plain
from modeseek.engine.compiler.lanes import load_between, load_part, store_part
from modeseek.engine.compiler.loops import one_by_one
from modeseek.engine.compiler.simd import LANES, Vector, load, splat, sqrt, store

# `_convolve` makes this many sums at a time.
_STEP = 4 * LANES


def reach(sigma: float, sigmas: float = 2.5) -> int:
    """Return the radius, in pixels, of a Gaussian that is cut off after that many `sigmas`."""
    return math.ceil(sigmas * sigma)


class Blur:
    """A Gaussian mean of pixels or voxels that have `weights`. It also has values near them, where the weight is 0.

    The mean is blur(plane * weights) / blur(weights). The divisor is computed once, and serves every plane.
    `spacing` has a voxel's sides in the units of `sigma`. Nothing is blurred along an axis whose side is infinite.
    """

    def __init__(
        self, weights: Array, sigma: float, sigmas: float = 2.5, *, spacing: Sequence[float] | None = None
    ) -> None:
        self._taps = [taps_of(sigma / side, sigmas) for side in spacing or (1,) * weights.ndim]
        if len(self._taps) != weights.ndim:
            raise ValueError(f"The spacing {spacing} does not match weights of the shape {weights.shape}.")
        self._shape = weights.shape
        # If all rows or slices are alike, so are those of the divisor, but for those within the radius of an end.
        are_alike = (weights == weights[0]).all()
        weights = weights[: self._taps[0].size] if are_alike else weights
        if weights.ndim == 2:
            self._weights = plain(weights, np.float32)
            ones = np.ones(weights.shape, np.float32)
            divisor = _weighted_sums(self._weights, ones, ones, self._taps, np.empty_like(ones))
        else:
            self._weights = weights[:1] if are_alike else weights
            divisor = weights.astype(np.float32, order="C")
            ones = np.broadcast_to(np.float32(1), (1, *weights.shape[1:]))
            _weighted_sums_in_volume(divisor, ones, ones, self._taps, divisor)
        np.maximum(divisor, 1e-20, out=divisor)  # with no weight in reach, the mean is 0
        self._gain = np.reciprocal(divisor, out=divisor)

    def __call__(self, planes: Array, *, overwrite: bool = False) -> Array:
        """Blur a plane or a volume, or a stack of them, that has the shape of the weights."""
        if planes.shape[-len(self._shape) :] != self._shape:
            raise ValueError(f"Planes of the shape {planes.shape} do not match weights of the shape {self._shape}.")
        planes = plain(planes, np.float32)
        out = planes if overwrite else np.empty_like(planes)
        if len(self._shape) == 2:
            return _weighted_sums(planes, self._weights, self._gain, self._taps, out)
        for volume in np.ndindex(planes.shape[:-3]):
            _weighted_sums_in_volume(planes[volume], self._weights, self._gain, self._taps, out[volume])
        return out


@cache
def taps_of(sigma: float, sigmas: float) -> Array:
    """The weights of a Gaussian that is cut off after that many `sigmas`. The middle one is 1."""
    radius = reach(sigma, sigmas)
    offsets = np.arange(-radius, radius + 1)
    return np.exp(-0.5 * (offsets / (sigma or 1)) ** 2).astype(np.float32)


def _weighted_sums(planes: Array, weights: Array, gain: Array, taps: Sequence[Array], out: Array) -> Array:
    """Write blur(plane * weights) * gain to `out`, which may be `planes`. `taps` are by axis."""
    height, width = planes.shape[-2:]
    down, across = taps
    stride = _whole_steps(width)
    margin = _whole_steps(across.size // 2)
    rows = aligned_zeros(((down.size + 1) * stride + 2 * margin,), np.float32)
    starts = np.empty((2, max(down.size, across.size)), np.int64)
    _blur(planes.reshape(-1, height, width), weights, gain, down, across, stride, margin, rows, starts, out.ravel())
    return out


def _weighted_sums_in_volume(volume: Array, weights: Array, gain: Array, taps: Sequence[Array], out: Array) -> None:
    """Likewise: first within each slice, and then along z. One slice of `weights` or of `gain` may stand for all."""
    ones = np.ones(volume.shape[1:], np.float32)
    if len(weights) == 1:
        _weighted_sums(volume, plain(weights[0], np.float32), ones, taps[1:], out)
    else:
        for plane, of_plane, sums in zip(volume, weights, out, strict=True):
            _weighted_sums(plane, plain(of_plane, np.float32), ones, taps[1:], sums)
    along_z = taps[0]
    pillar = aligned_zeros(((len(volume) + along_z.size) * _STEP,), np.float32)
    starts = np.arange(along_z.size) * _STEP
    _blur_along_z(out.reshape(len(out), -1), plain(gain, np.float32).reshape(len(gain), -1), along_z, pillar, starts)


def _whole_steps(count: int) -> int:
    return -(-count // _STEP) * _STEP


@pixel_kernel
def _blur(
    planes: Array,
    weights: Array,
    gain: Array,
    taps: Array,
    taps_across: Array,
    stride: int,
    margin: int,
    rows: Array,
    starts: Array,
    out: Array,
) -> None:
    """Blur each plane in one pass down it. `rows` and `starts` are working memory, and `rows` must start as zeros::

        | stride          | stride          | ... | margin | stride    | margin |
        | plane * weights | plane * weights | ... | 0 0 0  | their sum | 0 0 0  |
          a ring of one row a tap: the newest replaces the oldest

    All that lies beyond the plane is 0, so the edges need no code of their own. `weights` and `gain` may have
    fewer rows than a plane. Their middle row then stands for those that they lack.
    """
    n_planes, height, width = planes.shape
    radius = taps.size // 2
    n_lacking = height - len(gain)
    summed_down = taps.size * stride + margin
    # Where in `rows` each tap finds what it multiplies: a row of the ring, or their sum from some column on.
    starts_down = starts[0]
    starts_across = starts[1]
    for tap in one_by_one(taps.size):
        starts_down[tap] = tap * stride
    for tap in one_by_one(taps_across.size):
        starts_across[tap] = summed_down - taps_across.size // 2 + tap

    # A plane leaves the ring with `radius` newest rows of zeros, which lie above the next plane.
    for plane in range(n_planes):
        for entering in range(height + radius):
            newest = starts_down[0]
            for tap in one_by_one(taps.size - 1):
                starts_down[tap] = starts_down[tap + 1]
            starts_down[taps.size - 1] = newest
            source = (plane * height + entering) * width
            in_weights = max(min(entering, radius), entering - n_lacking) * width
            end = width if entering < height else 0
            for x in range(0, width, LANES):
                weighted = load_part(planes, source + x, end - x) * load_part(weights, in_weights + x, end - x)
                store(rows, newest + x, weighted)

            y = entering - radius
            if y < 0:
                continue
            for x in range(0, width, _STEP):
                sums = _convolve(rows, starts_down, taps, x)
                for index in range(len(sums)):
                    store(rows, summed_down + x + index * LANES, sums[index])
            target = (plane * height + y) * width
            in_gain = max(min(y, radius), y - n_lacking) * width
            for x in range(0, width, _STEP):
                sums = _convolve(rows, starts_across, taps_across, x)
                for index in range(len(sums)):
                    column = x + index * LANES
                    if column < width:
                        mean = sums[index] * load_part(gain, in_gain + column, width - column)
                        store_part(out, target + column, width - column, mean)


@pixel_kernel
def _blur_along_z(slices: Array, gain: Array, taps: Array, pillar: Array, starts: Array) -> None:
    """Blur `slices` (z, pixel) in place, _STEP pixels at a time. `pillar` holds those between zeros, in the cache.

    `gain` may have fewer slices. Its middle one then stands for those that it lacks.
    """
    depth, n_pixels = slices.shape
    radius = taps.size // 2
    n_lacking = depth - len(gain)
    for first in range(0, n_pixels, _STEP):
        for z in range(depth):
            for lane in range(0, _STEP, LANES):
                values = load_part(slices, z * n_pixels + first + lane, n_pixels - first - lane)
                store(pillar, (z + radius) * _STEP + lane, values)
        for z in range(depth):
            in_gain = max(min(z, len(gain) // 2), z - n_lacking) * n_pixels
            sums = _convolve(pillar, starts, taps, z * _STEP)
            for index in range(len(sums)):
                pixel = first + index * LANES
                if pixel < n_pixels:
                    mean = sums[index] * load_part(gain, in_gain + pixel, n_pixels - pixel)
                    store_part(slices, z * n_pixels + pixel, n_pixels - pixel, mean)


@helper
def _convolve(source: Array, starts: Array, taps: Array, x: int) -> tuple[Vector, ...]:
    """Sum taps[k] * source[starts[k] + x] over k, for _STEP values from x on.

    Each addition to a sum must wait for the one before, so four independent sums are made at once.
    """
    first = splat(0)
    second = splat(0)
    third = splat(0)
    fourth = splat(0)
    for k in one_by_one(taps.size):
        tap = taps[k]
        start = starts[k] + x
        first += tap * load(source, start)
        second += tap * load(source, start + LANES)
        third += tap * load(source, start + 2 * LANES)
        fourth += tap * load(source, start + 3 * LANES)
    return first, second, third, fourth


def gradient(plane: Array) -> Array:
    """Take central differences along y and along x, as (2, y, x). They are 0 across the ends of the array."""
    out = np.empty((2, *plane.shape), np.float32)
    flat = plane.ravel()
    for differences, step in zip(out, (plane.shape[1], 1), strict=True):
        np.subtract(flat[2 * step :], flat[: -2 * step], out=differences.ravel()[step:-step])
    along_y, along_x = out
    along_y[0] = along_y[-1] = along_x[:, 0] = along_x[:, -1] = 0
    out *= 0.5
    return out


def steepness(planes: Array, spacing: float = 1) -> Array:
    """Compute the length of the `gradient` of the `planes` (c, y, x) together, whose pixels lie `spacing` apart."""
    out = np.empty(planes.shape[1:], np.float32)
    _steepness(plain(planes, np.float32), 0.5 / spacing, out)
    return out


@pixel_kernel
def _steepness(planes: Array, factor: float, out: Array) -> None:
    n_planes, height, width = planes.shape
    for y in range(height):
        for x in range(0, width, LANES):
            # The lanes that have a neighbour on both sides: along y, and along x.
            count = width - x if 0 < y < height - 1 else 0
            first = 1 - x
            end = width - 1 - x
            squares = splat(0)
            for plane in one_by_one(n_planes):
                index = (plane * height + y) * width + x
                down = load_part(planes, index + width, count) - load_part(planes, index - width, count)
                across = load_between(planes, index + 1, first, end) - load_between(planes, index - 1, first, end)
                squares += down * down + across * across
            store_part(out, y * width + x, width - x, sqrt(squares) * factor)
