"""The Gaussian spatial-range mean-shift filter of Song et al.: F(s) and M(s)."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES
from modeseek.engine.filter.step import Area, area_of, first_sums, window_sums

MAX_STEPS = 100
# Pixels are filtered a square at a time, which bounds the memory of their `Area`. A multiple of LANES.
_SQUARE = 384
_LOG2_E = math.log2(math.e)


class Filtered(NamedTuple):
    values: Array  # F, (c, y, x) float32
    convergence: Array  # M, (y, x) uint32


class _Settings(NamedTuple):
    """In the units of `filter_step`."""

    per_pixel: np.float32
    per_value: np.float32
    stop: np.float32
    limit: int  # pixels


class _Work(NamedTuple):
    """Room for the paths of one row."""

    moving: Array  # the columns of those that go on
    paths: Array  # (column, axis): how far each has come in y, x and each channel
    firsts: Array  # (sum, column), from `first_sums`
    sums: Array  # (column, sum), from `window_sums`

    @classmethod
    def for_axes(cls, n_axes: int) -> Self:
        shapes = (_SQUARE, n_axes), (n_axes + 1, _SQUARE), (_SQUARE, n_axes + LANES)
        return cls(np.empty(_SQUARE, np.uint32), *(np.empty(shape, np.float32) for shape in shapes))


def window_radius(spatial_bandwidth: float) -> int:
    """How far the window reaches along each axis: 2.8 sigma or more."""
    return 2 * math.ceil(spatial_bandwidth)


def path_limit(spatial_bandwidth: float) -> int:
    """A path stops before it is further than this from its start."""
    return math.ceil(8 * spatial_bandwidth)


def mean_shift_filter(
    features: Callable[[Box], Array],
    valid: Array,
    *,
    spatial_bandwidth: float,
    range_bandwidth: float,
    stop: float,
    starts: Box | None = None,
) -> Filtered:
    """Move each valid pixel to its mode in position and value. `features` gives the (c, y, x) values of a box.

    A path ends after the step whose squared length, in bandwidths, is under `stop`. Positions are
    relative to the start, so a pixel's result does not depend on where the array begins.
    With `starts`, only the pixels in that box move.
    """
    radius, limit = window_radius(spatial_bandwidth), path_limit(spatial_bandwidth)
    per_pixel, per_value = (np.float32(math.sqrt(_LOG2_E) / h) for h in (spatial_bandwidth, range_bandwidth))
    settings = _Settings(per_pixel, per_value, np.float32(stop * _LOG2_E), limit)
    n_channels = len(features(Box(0, 0, 1, 1)))
    values, convergence = np.zeros((n_channels, *valid.shape), np.float32), np.zeros(valid.shape, np.uint32)
    valid, climb = plain(valid, bool), _climber(n_channels, radius)
    work = _Work.for_axes(2 + n_channels)
    for square in (starts or Box.of(valid.shape)).squares(_SQUARE):
        if valid[square.window].any():
            top, left, bottom, right = square.grown(limit, valid.shape)
            seen = Box(top - radius, left - radius, bottom + radius + 1, right + radius + 1)
            present = seen.overlap(Box.of(valid.shape))
            near = features(present)
            values[:, *square.window] = near[:, *square.within(present).window]
            area = area_of(near * per_value, valid[present.window], present.within(seen), seen.shape)
            climb(area, seen.corner, tuple(square), valid, settings, work, values, convergence)
            del area  # before the next is made
    return Filtered(values, convergence)


@cache
def _climber(n_channels: int, radius: int) -> Callable[..., Any]:
    sum_first, sum_window, n_axes = first_sums(n_channels, radius), window_sums(n_channels, radius), 2 + n_channels

    @helper
    def take_step(path: Array, sums: Array, settings: _Settings) -> bool:
        """Return whether the path goes on. A step that would go past the limit is not taken."""
        share = np.float32(1) / sums[n_axes]
        dy, dx = sums[0] * share, sums[1] * share
        if not (path[0] + dy) ** 2 + (path[1] + dx) ** 2 <= settings.limit**2:  # NaN too
            return False
        length = (dy * dy + dx * dx) * settings.per_pixel**2
        for axis in range(n_axes):
            path[axis] += sums[axis] * share
        for axis in range(2, n_axes):
            length += (sums[axis] * share) ** 2
        return length >= settings.stop

    @pixel_kernel
    def climb(
        area: Area, origin: tuple[int, int], square: tuple[int, int, int, int], valid: Array,
        settings: _Settings, work: _Work, values: Array, convergence: Array,
    ) -> None:  # fmt: skip
        (top, left, bottom, right), (moving, paths, firsts, sums) = square, work
        for y in range(top, bottom):
            n_moving, present, row, column = 0, valid[y, left:right], y - origin[0], left - origin[1]
            for x in range(0, present.size, LANES):
                sum_first(area.planes, row, column + x, settings.per_pixel, firsts, x)
            for x in range(present.size):
                for axis in range(n_axes):
                    paths[x, axis] = 0
                moving[np.uint64(n_moving)] = x
                n_moving += present[x] and take_step(paths[x], firsts[:, x], settings)
            # The paths of a row take their steps in turn, so the processor overlaps independent work.
            for _ in range(MAX_STEPS - 1):
                turns, n_moving = moving[:n_moving], 0
                for x in turns:
                    sum_window(area.blocks, row, column + x, paths[x], settings.per_pixel, sums[x])
                for x in turns:
                    moving[np.uint64(n_moving)] = x
                    n_moving += take_step(paths[x], sums[x], settings)
                if not n_moving:
                    break
            _arrive(paths[: present.size], y, left, np.float32(1) / settings.per_value, valid, values, convergence)

    return climb


@helper
def _arrive(paths: Array, y: int, left: int, unit: float, valid: Array, values: Array, convergence: Array) -> None:
    """Add the paths of a row to F and to M."""
    for c in range(len(values)):
        row = values[c, y, left:]
        for x in range(len(paths)):
            row[x] += paths[x, 2 + c] * unit
    width, is_valid, counts = valid.shape[1], valid.flat, convergence.flat
    for x in range(len(paths)):
        start = y * width + left + x
        end = start + int(np.rint(paths[x, 0])) * width + int(np.rint(paths[x, 1]))
        # A path can end in a hole of the mask; it then counts where it started.
        counts[end if is_valid[end] else start] += is_valid[start]
