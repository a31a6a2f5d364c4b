"""Smoothed copies of a few planes, and their local extremes, from which the features of pixels are read.

Nothing is decimated. Each level is the one before under the taps 1 4 6 4 1, spread twice as far apart, so it costs
the same at any width, and a pixel's values do not depend on where the array begins.

The arrays are worked on as flat rows of vectors. What wraps around their sides spoils only the outer MARGIN.
"""

from itertools import count

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel
from modeseek.engine.compiler.simd import LANES, load, sqrt, store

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


def build_pyramid(planes: Array, valid: Array) -> Array:
    """Give the pyramid (plane, y, x) of `planes` (plane, y, x), leaving out the pixels that are not valid."""
    pyramid = np.zeros((OTHERS + N_LEVELS * (len(planes) - 1), *valid.shape), np.float32)
    smoother = _Smoother(valid)
    pyramid[RAW] = planes[0]
    smoother.levels(planes[0], pyramid[SMOOTH : SMOOTH + N_LEVELS])
    for first, plane in zip(count(OTHERS, N_LEVELS), planes[1:]):
        smoother.levels(plane, pyramid[first : first + N_LEVELS])

    _slope(pyramid[SMOOTH], pyramid[SLOPE])
    slopes = np.zeros((N_SLOPES, *valid.shape), np.float32)
    smoother.levels(pyramid[SLOPE], slopes)
    pyramid[SLOPE + 1 : SLOPE + N_SLOPES] = slopes[1:]

    # The lowest values are the negatives of the highest negatives.
    for first, sign in ((HIGHEST, np.float32(1)), (LOWEST, np.float32(-1))):
        highest = np.where(valid, sign * pyramid[SMOOTH], -_BEYOND_ALL)
        for radius, (spacings, rounding) in enumerate(_EXTREME_STEPS):
            for spacing in spacings:
                smoother.widen(highest, spacing)
            smoother.blur(highest, rounding, pyramid[first + radius])
            pyramid[first + radius] *= sign
    return pyramid


class _Smoother:
    def __init__(self, valid: Array) -> None:
        self._valid = valid
        self._across = np.zeros(valid.shape, np.float32)
        # With no hole near, a pixel's weight is exactly 1, so it does not matter whether the array has one elsewhere.
        self._weights = None
        if not valid.all():
            self._weights = np.zeros((N_LEVELS, *valid.shape), np.float32)
            self._cascade(valid.astype(np.float32), self._weights)
            np.maximum(self._weights, np.float32(1e-12), out=self._weights)

    def blur(self, plane: Array, spacing: int, out: Array) -> None:
        _blur_along(plane, spacing, self._across)
        _blur_along(self._across, spacing * plane.shape[1], out)

    def widen(self, plane: Array, spacing: int) -> None:
        """Replace each value by the highest of the 3 x 3 that lie `spacing` apart."""
        _highest_along(plane, spacing, self._across)
        _highest_along(self._across, spacing * plane.shape[1], plane)

    def levels(self, plane: Array, out: Array) -> None:
        if self._weights is None:
            self._cascade(np.ascontiguousarray(plane), out)
        else:
            self._cascade(plane * self._valid, out)
            out /= self._weights[: len(out)]

    def _cascade(self, plane: Array, out: Array) -> None:
        for spacing, level in zip(SPACINGS, out, strict=False):
            self.blur(plane, spacing, level)
            plane = level


@pixel_kernel
def _blur_along(plane: Array, step: int, out: Array) -> None:
    for at in range(2 * step, plane.size - 2 * step - LANES + 1, LANES):
        near = load(plane, at - step) + load(plane, at + step)
        far = load(plane, at - 2 * step) + load(plane, at + 2 * step)
        store(out, at, load(plane, at) * 0.375 + near * 0.25 + far * 0.0625)


@pixel_kernel
def _highest_along(plane: Array, step: int, out: Array) -> None:
    for at in range(step, plane.size - step - LANES + 1, LANES):
        store(out, at, max(load(plane, at), max(load(plane, at - step), load(plane, at + step))))


@pixel_kernel
def _slope(plane: Array, out: Array) -> None:
    width = plane.shape[1]
    for at in range(width, plane.size - width - LANES + 1, LANES):
        down = load(plane, at + width) - load(plane, at - width)
        across = load(plane, at + 1) - load(plane, at - 1)
        store(out, at, sqrt(down * down + across * across))
