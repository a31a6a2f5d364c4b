"""What a model sees of a pixel, which is read from smoothed copies of a few planes and their local extremes.

Nothing is decimated. Each level is the one before under the taps 1 4 6 4 1, spread twice as far apart, so it costs
the same at any width, and a pixel's values do not depend on where the array begins.

The arrays are worked on as flat rows of vectors. What wraps around their sides spoils only the outer MARGIN.

No feature changes when the image is flipped or turned by a right angle, so one example stands for eight. Most are
divided by the local contrast, so that a dim object looks like a bright one.
"""

import math
from functools import reduce
from itertools import count

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import aligned_zeros, helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES, Vector, load, splat, sqrt, store
from modeseek.engine.compiler.vector_math import log2
from modeseek.engine.predict.network import CHUNK

# The distance between the taps that make each level. Their sigmas are 1, 2.2, 4.6, 9.2 and 18.5 pixels.
SPACINGS = (1, 2, 4, 8, 16)
N_LEVELS = len(SPACINGS)
# No feature depends on a pixel that is further away.
MARGIN = 80

# The planes of a pyramid. All but the last kind are of the first plane that is given.
RAW = 0
SMOOTH = RAW + 1  # one for each level
N_RADII = 3  # the extremes are over 3, 7 and 31 pixels to each side
LOWEST = SMOOTH + N_LEVELS
HIGHEST = LOWEST + N_RADII
SLOPE = HIGHEST + N_RADII  # the length of the finest level's gradient, and then that smoothed as the levels 1, 2 and 3
N_SLOPES = 4
OTHERS = SLOPE + N_SLOPES  # for each further plane, its levels
# For each radius: the spacings of the further steps that reach it, and that of the blur that rounds its corners.
_EXTREME_STEPS = (((1, 2), 1), ((4,), 2), ((8, 16), 8))
_BEYOND_ALL = np.float32(1e9)


def build_pyramid(planes: Array, valid: Array, room: Array | None = None) -> Array:
    """Give the pyramid (plane, y, x) of `planes` (plane, y, x), leaving out the pixels that are not valid.

    Their width must be whole vectors. The pyramid is written over `room`, a flat array, if that is large enough.
    """
    if planes.shape[2] % LANES or planes.shape[1:] != valid.shape:
        raise ValueError(f"Planes {planes.shape} must be whole vectors wide, and fit their mask {valid.shape}.")
    shape = (OTHERS + N_LEVELS * (len(planes) - 1), *valid.shape)
    size = math.prod(shape)
    pyramid = aligned_zeros(shape, np.float32) if room is None or room.size < size else room[:size].reshape(shape)
    smoother = _Smoother(valid)
    pyramid[RAW] = planes[0]
    smoother.levels(pyramid[RAW], pyramid[SMOOTH : SMOOTH + N_LEVELS])
    for first, plane in zip(count(OTHERS, N_LEVELS), planes[1:]):
        smoother.levels(plain(plane, np.float32), pyramid[first : first + N_LEVELS])

    # The finest level of the slope is not kept. It borrows the place of a plane that is made later.
    _slope(pyramid[SMOOTH], pyramid[SLOPE])
    smoother.levels(pyramid[SLOPE], [pyramid[LOWEST], *pyramid[SLOPE + 1 : SLOPE + N_SLOPES]])

    # The lowest values are the negatives of the highest negatives.
    for first, sign in ((HIGHEST, 1), (LOWEST, -1)):
        highest = np.multiply(pyramid[SMOOTH], np.float32(sign), out=pyramid[first + N_RADII - 1])
        smoother.leave_out(highest)
        for radius, (spacings, rounding) in enumerate(_EXTREME_STEPS):
            for spacing in spacings:
                smoother.widen(highest, spacing)
            smoother.blur(highest, rounding, pyramid[first + radius], sign)
    return pyramid


class _Smoother:
    def __init__(self, valid: Array) -> None:
        self._valid = valid
        self._ring = aligned_zeros((_ring_size(max(SPACINGS), valid.shape[1]),), np.float32)
        # With no hole near, a pixel's weight is exactly 1, so it does not matter whether the array has one elsewhere.
        self._weights = None
        if not valid.all():
            self._weights = aligned_zeros((N_LEVELS, *valid.shape), np.float32)
            self._cascade(valid.astype(np.float32), self._weights)
            np.maximum(self._weights, np.float32(1e-12), out=self._weights)

    def blur(self, plane: Array, spacing: int, out: Array, sign: int = 1) -> None:
        """`out` may be the plane itself."""
        _blur(plane, spacing, np.float32(sign), self._ring[: _ring_size(spacing, plane.shape[1])], out)

    def widen(self, plane: Array, spacing: int) -> None:
        """Replace each value by the highest of the 3 x 3 that lie `spacing` apart."""
        _widen(plane, spacing, self._ring[: _ring_size(spacing, plane.shape[1])])

    def leave_out(self, plane: Array) -> None:
        """Keep the pixels that are not valid from being the highest."""
        if self._weights is not None:
            plane[~self._valid] = -_BEYOND_ALL

    def levels(self, plane: Array, out: Array | list[Array]) -> None:
        if self._weights is None:
            self._cascade(plane, out)
            return
        self._cascade(plane * self._valid, out)
        for level, weights in zip(out, self._weights, strict=False):
            level /= weights

    def _cascade(self, plane: Array, out: Array | list[Array]) -> None:
        for spacing, level in zip(SPACINGS, out, strict=False):
            self.blur(plane, spacing, level)
            plane = level


def _ring_size(spacing: int, width: int) -> int:
    """A power of two that holds all the rows from a blur's first tap to its last."""
    return 1 << (4 * spacing * width).bit_length()


# Both filters go across and down in one pass. What they find across goes into `ring`, at its flat index modulo the
# ring's size, and so stays in the cache. They write behind what they read, and write all of the plane. Near its top
# and bottom, they use whatever the ring holds.


@helper
def _weighted(far_before: Vector, before: Vector, centre: Vector, after: Vector, far_after: Vector) -> Vector:
    """The taps 1 4 6 4 1, over 16. Only one product is inexact, so the compiler has one way to fuse it."""
    return (centre * 1.5 + (before + after)) * 0.25 + (far_before + far_after) * 0.0625


@pixel_kernel
def _blur(plane: Array, step: int, sign: float, ring: Array, out: Array) -> None:
    down = step * plane.shape[1]
    wrap = ring.size - 1
    for at in range(0, plane.size + 2 * down, LANES):
        newest = splat(0)
        if 2 * step <= at <= plane.size - 2 * step - LANES:
            newest = _weighted(
                load(plane, at - 2 * step),
                load(plane, at - step),
                load(plane, at),
                load(plane, at + step),
                load(plane, at + 2 * step),
            )
        store(ring, at & wrap, newest)
        centre = at - 2 * down
        if centre >= 0:
            blurred = _weighted(
                load(ring, (centre - 2 * down) & wrap),
                load(ring, (centre - down) & wrap),
                load(ring, centre & wrap),
                load(ring, (centre + down) & wrap),
                newest,
            )
            store(out, centre, blurred * sign)


@pixel_kernel
def _widen(plane: Array, step: int, ring: Array) -> None:
    down = step * plane.shape[1]
    wrap = ring.size - 1
    for at in range(0, plane.size + down, LANES):
        newest = splat(0)
        if step <= at <= plane.size - step - LANES:
            newest = max(load(plane, at), max(load(plane, at - step), load(plane, at + step)))
        store(ring, at & wrap, newest)
        centre = at - down
        if centre >= 0:
            store(plane, centre, max(load(ring, centre & wrap), max(load(ring, (centre - down) & wrap), newest)))


@pixel_kernel
def _slope(plane: Array, out: Array) -> None:
    width = plane.shape[1]
    for at in range(0, plane.size, LANES):
        slope = splat(0)
        if width <= at < plane.size - width:
            down = load(plane, at + width) - load(plane, at - width)
            across = load(plane, at + 1) - load(plane, at - 1)
            slope = sqrt(down * down + across * across)
        store(out, at, slope)


# A contrast, in scaled values, under which there is only noise.
_FAINT = 0.02
_TINY = 1e-12
# The rings around a pixel: the plane that is read, the radius, and the offset of the diagonal points.
_RINGS = (
    (SMOOTH, 2, 1),
    (SMOOTH, 4, 3),
    (SMOOTH + 1, 7, 5),
    (SMOOTH + 1, 11, 8),
    (SMOOTH + 2, 17, 12),
    (SLOPE + 1, 7, 5),
)
_PER_LEVEL = 5
_PER_RING = 5
_PER_OTHER_PLANE = 7
_OF_FIRST_PLANE = 3 + _PER_LEVEL * N_LEVELS + 3 * N_RADII + N_SLOPES + _PER_RING * len(_RINGS)


def n_features(n_planes: int) -> int:
    return _OF_FIRST_PLANE + _PER_OTHER_PLANE * (n_planes - 1)


def n_features_of(pyramid: Array) -> int:
    return n_features(1 + (len(pyramid) - OTHERS) // N_LEVELS)


def vectors_with(is_marked: Array) -> Array:
    """List the vectors that hold a marked pixel (y, x) as chunks (chunk, vector, 2), by their row and first column.

    The width must be whole vectors. The last vector is repeated to fill its chunk.
    """
    # Four pixels at a time, since numpy is slow to reduce short rows.
    fours = plain(is_marked, bool).view(np.uint32)
    by_vector = reduce(np.bitwise_or, (fours[:, first :: LANES // 4] for first in range(LANES // 4)))
    vectors = np.argwhere(by_vector) * (1, LANES)
    filling = np.repeat(vectors[-1:], -len(vectors) % (CHUNK // LANES), axis=0)
    return plain(np.vstack([vectors, filling]).reshape(-1, CHUNK // LANES, 2), np.int64)


@helper
def describe_chunk(pyramid: Array, vectors: Array, out: Array) -> None:
    """Write the features (feature, CHUNK) of a chunk of the square whose corner lies at (MARGIN, MARGIN)."""
    for vector in range(len(vectors)):
        at = (MARGIN + vectors[vector, 0]) * pyramid.shape[2] + MARGIN + vectors[vector, 1]
        _describe(pyramid, at, out, vector * LANES)


@helper
def _put(out: Array, place: int, value: Vector) -> int:
    """Write a feature, squashed to grow like a root, and return the place of the next."""
    store(out, place, value / sqrt(abs(value) + 0.1))
    return place + CHUNK


@helper
def _describe(pyramid: Array, at: int, out: Array, place: int) -> None:
    width = pyramid.shape[2]
    fine = load(pyramid[SMOOTH], at)
    contrast = _contrast(pyramid, at, 1)
    gain = 1 / contrast
    wide_gain = 1 / _contrast(pyramid, at, 2)
    place = _put(out, place, fine)
    place = _put(out, place, load(pyramid[SMOOTH + N_LEVELS - 1], at))
    place = _put(out, place, (load(pyramid[RAW], at) - fine) * gain)

    # How the pixel lies between the extremes around it. An outline is often halfway.
    for radius in range(N_RADII):
        spread = _contrast(pyramid, at, radius)
        above_lowest = fine - load(pyramid[LOWEST + radius], at)
        place = _put(out, place, above_lowest / spread - 0.5)
        place = _put(out, place, log2(spread) * 0.25 + 0.5)
        place = _put(out, place, above_lowest * wide_gain if radius < N_RADII - 1 else above_lowest)
    for level in range(N_SLOPES):
        place = _put(out, place, load(pyramid[SLOPE + level], at) * gain)

    for level in range(N_LEVELS):
        coarser = min(level + 1, N_LEVELS - 1)
        level_gain = gain if level < 2 else wide_gain
        place = _put_shape(pyramid[SMOOTH + level], pyramid[SMOOTH + coarser], at, 1 << level, level_gain, out, place)

    for plane, radius, diagonal in _RINGS:
        ring_gain = gain if radius <= 7 else wide_gain
        place = _put_ring(pyramid[plane], at, radius, diagonal, ring_gain, out, place)

    for first in range(OTHERS, len(pyramid), N_LEVELS):
        own = load(pyramid[first], at)
        place = _put(out, place, own)
        place = _put(out, place, load(pyramid[first + N_LEVELS - 1], at))
        for level in range(1, N_LEVELS):
            difference = load(pyramid[first + level - 1], at) - load(pyramid[first + level], at)
            place = _put(out, place, difference * wide_gain * 4)
        down = load(pyramid[first], at + width) - load(pyramid[first], at - width)
        across = load(pyramid[first], at + 1) - load(pyramid[first], at - 1)
        place = _put(out, place, sqrt(down * down + across * across) * gain)


@helper
def _contrast(pyramid: Array, at: int, radius: int) -> Vector:
    return max(load(pyramid[HIGHEST + radius], at) - load(pyramid[LOWEST + radius], at), 0) + _FAINT


@helper
def _put_shape(plane: Array, coarser: Array, at: int, step: int, gain: Vector, out: Array, place: int) -> int:
    """Write the slope and the curvatures of one level, from differences over `step` pixels."""
    row = step * plane.shape[1]
    centre = load(plane, at)
    up = load(plane, at - row)
    down = load(plane, at + row)
    left = load(plane, at - step)
    right = load(plane, at + step)
    dy = down - up
    dx = right - left
    dyy = up + down - 2 * centre
    dxx = left + right - 2 * centre
    falling = load(plane, at + row + step) + load(plane, at - row - step)
    rising = load(plane, at + row - step) + load(plane, at - row + step)
    twice_dxy = (falling - rising) * 0.5
    square = dy * dy + dx * dx
    slope = sqrt(square)
    # The curvature along the gradient, less that across it. It tells the waist between two objects from a round side.
    steered = ((dxx - dyy) * (dx * dx - dy * dy) + 2 * twice_dxy * dx * dy) / (square + _TINY)
    coarser_dy = load(coarser, at + row) - load(coarser, at - row)
    coarser_dx = load(coarser, at + step) - load(coarser, at - step)

    place = _put(out, place, slope * gain)
    place = _put(out, place, (dyy + dxx) * gain * 2)
    place = _put(out, place, sqrt((dxx - dyy) * (dxx - dyy) + twice_dxy * twice_dxy) * gain * 2)
    place = _put(out, place, steered * gain * 2)
    # Whether the coarser level rises the same way. The coarsest has none, and repeats its slope.
    agreement = (coarser_dy * dy + coarser_dx * dx) / (slope + _TINY)
    return _put(out, place, agreement * gain)


@helper
def _put_ring(plane: Array, at: int, radius: int, diagonal: int, gain: Vector, out: Array, place: int) -> int:
    """Write how eight points on a ring compare with its centre: singly, and as four pairs of opposites."""
    width = plane.shape[1]
    centre = load(plane, at)
    lowest = highest = best_lower = least_higher = total = centre
    offsets = (radius, radius * width, diagonal * (width + 1), diagonal * (width - 1))
    for index in range(4):
        one = load(plane, at + offsets[index])
        other = load(plane, at - offsets[index])
        lower = min(one, other)
        higher = max(one, other)
        lowest = min(lowest, lower) if index else lower
        highest = max(highest, higher) if index else higher
        best_lower = max(best_lower, lower) if index else lower  # high in a gap between two objects
        least_higher = min(least_higher, higher) if index else higher  # low on a ridge
        total = total + one + other if index else one + other
    place = _put(out, place, (lowest - centre) * gain)
    place = _put(out, place, (highest - centre) * gain)
    place = _put(out, place, (best_lower - centre) * gain)
    place = _put(out, place, (least_higher - centre) * gain)
    return _put(out, place, (total * 0.125 - centre) * gain)
