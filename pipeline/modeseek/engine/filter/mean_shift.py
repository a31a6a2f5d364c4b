"""The Gaussian spatial-range mean-shift filter of Song et al.: F(s) and M(s).

Each pixel s starts a *path* in position and value. The path steps to the weighted mean of the pixels around
it, again and again, until it rests at a mode. F(s) is the value at which the path from s ends, and M(s) is the
number of paths that end at s. `step.py` computes one step, and describes the units.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES
from modeseek.engine.filter.step import FIRST_CHANNEL, Area, X, Y, area_of, first_sums, window_sums

MAX_STEPS = 100
# Pixels are filtered a square at a time, which bounds the memory of their `Area`. A multiple of LANES.
_SQUARE_SIDE = 384
# The paper's weight is e**-(d / h)^2. Scaling lengths by sqrt(log2(e)) / h makes that 2**-d^2.
_LOG2_E = math.log2(math.e)


class Filtered(NamedTuple):
    """The results of the filter."""

    values: Array  # F, (c, y, x) float32
    convergence: Array  # M, (y, x) uint32


class _Settings(NamedTuple):
    """The filter's settings, for the scaled lengths of `step.py`."""

    per_pixel: np.float32  # the scaled length of a pixel's side
    per_value: np.float32  # the scaled length of a difference of 1 in value
    stop: np.float32  # a path ends after a step whose squared scaled length is under this
    limit: int  # how many pixels a path may go from its start


class _Work(NamedTuple):
    """Room for the paths of one row of a square, since the kernel cannot allocate."""

    moving: Array  # the columns of the paths that have not ended
    paths: Array  # (column, axis): how far each has come in y, x and each channel
    first_sums: Array  # (sum, column), for the first step
    sums: Array  # (column, sum), for each later step

    @classmethod
    def for_axes(cls, n_axes: int) -> Self:
        """Allocate the room for paths with that many axes."""
        return cls(
            moving=np.empty(_SQUARE_SIDE, np.uint32),
            paths=np.empty((_SQUARE_SIDE, n_axes), np.float32),
            first_sums=np.empty((n_axes + 1, _SQUARE_SIDE), np.float32),
            sums=np.empty((_SQUARE_SIDE, n_axes + LANES), np.float32),  # `store_totals` writes whole vectors
        )


def window_radius(spatial_bandwidth: float) -> int:
    """Return how many pixels the window reaches along each axis: an even number, and 2.8 sigma or more."""
    return 2 * math.ceil(spatial_bandwidth)


def path_limit(spatial_bandwidth: float) -> int:
    """Return how many pixels a path may go from its start. This bounds what a pixel's result depends on."""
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
    """Move each valid pixel to its mode in position and value.

    Positions are kept relative to a path's start, so its rounding does not depend on where the array begins.
    That is why a tile with a wide enough margin gives the same bits as the whole image.

    Parameters
    ----------
    features
        Gives the (c, y, x) values of a box.
    valid : (y, x) bool
        Other pixels neither move nor attract.
    spatial_bandwidth, range_bandwidth
        The Gaussian's width in pixels and in values. Larger ones smooth more.
    stop
        A path ends after the step whose squared length, in bandwidths, is under this.
    starts
        Move only the pixels in this box. All pixels still attract.

    Returns
    -------
    Filtered
        F, which is 0 outside `starts`, and M.
    """
    radius = window_radius(spatial_bandwidth)
    settings = _Settings(
        per_pixel=np.float32(math.sqrt(_LOG2_E) / spatial_bandwidth),
        per_value=np.float32(math.sqrt(_LOG2_E) / range_bandwidth),
        stop=np.float32(stop * _LOG2_E),
        limit=path_limit(spatial_bandwidth),
    )
    valid = plain(valid, bool)
    image = Box.of(valid.shape)
    first_pixel = Box(0, 0, 1, 1)
    n_channels = len(features(first_pixel))

    values = np.zeros((n_channels, *valid.shape), np.float32)
    convergence = np.zeros(valid.shape, np.uint32)
    climb = _climber(n_channels, radius)
    work = _Work.for_axes(FIRST_CHANNEL + n_channels)
    for square in (starts or image).squares(_SQUARE_SIDE):
        if not valid[square.window].any():
            continue
        # A path stays within the limit and, as a mean of pixels, within the image. Its window reaches further.
        top, left, bottom, right = square.grown(settings.limit, valid.shape)
        seen = Box(top - radius, left - radius, bottom + radius + 1, right + radius + 1)
        in_image = seen.overlap(image)
        nearby = features(in_image)
        # F begins as the pixels' own values, and `climb` adds how far they move.
        values[:, *square.window] = nearby[:, *square.within(in_image).window]
        area = area_of(nearby * settings.per_value, valid[in_image.window], in_image.within(seen), seen.shape)
        climb(area, seen.corner, tuple(square), valid, settings, work, values, convergence)
        del area  # before the next is made
    return Filtered(values, convergence)


@cache
def _climber(n_channels: int, radius: int) -> Callable[..., Any]:
    """Make the kernel that filters a square, for one number of channels and one window."""
    n_axes = FIRST_CHANNEL + n_channels
    sum_first = first_sums(n_channels, radius)
    sum_window = window_sums(n_channels, radius)

    @helper
    def take_step(path: Array, sums: Array, settings: _Settings) -> bool:
        """Move a path to the mean that `sums` give, unless that is past the limit. Return whether it goes on."""
        per_weight = np.float32(1) / sums[n_axes]
        dy = sums[Y] * per_weight
        dx = sums[X] * per_weight
        # This is false for NaN too, which a window without any weight gives.
        is_within_limit = (path[Y] + dy) ** 2 + (path[X] + dx) ** 2 <= settings.limit**2
        if not is_within_limit:
            return False
        squared_length = (dy * dy + dx * dx) * settings.per_pixel**2
        for axis in range(n_axes):
            path[axis] += sums[axis] * per_weight
        for axis in range(FIRST_CHANNEL, n_axes):
            squared_length += (sums[axis] * per_weight) ** 2
        return squared_length >= settings.stop

    @pixel_kernel
    def climb(
        area: Area,
        area_corner: tuple[int, int],
        square: tuple[int, int, int, int],
        valid: Array,
        settings: _Settings,
        work: _Work,
        values: Array,
        convergence: Array,
    ) -> None:
        """Follow the paths that start in a square, a row at a time, and add them to `values` and `convergence`."""
        top, left, bottom, right = square
        area_top, area_left = area_corner
        moving, paths, sums_at_start, sums = work
        for y in range(top, bottom):
            is_valid = valid[y, left:right]
            width = is_valid.size
            # Where the row begins in the area.
            row = y - area_top
            column = left - area_left

            # `moving[:n_moving]` lists the paths that go on. Each path is written just past the end of the list,
            # which then grows by 1 or by 0. That avoids a branch which the processor could not predict.
            n_moving = 0
            for x in range(0, width, LANES):
                sum_first(area.planes, row, column + x, settings.per_pixel, sums_at_start, x)
            for x in range(width):
                for axis in range(n_axes):
                    paths[x, axis] = 0
                moving[np.uint64(n_moving)] = x
                goes_on = is_valid[x] and take_step(paths[x], sums_at_start[:, x], settings)
                n_moving += int(goes_on)

            # The paths of a row take their steps in turn, so the processor overlaps independent work.
            for _ in range(MAX_STEPS - 1):
                were_moving = moving[:n_moving]
                for x in were_moving:
                    sum_window(area.blocks, row, column + x, paths[x], settings.per_pixel, sums[x])
                # The list is rewritten in place. That is safe, since writing never gets ahead of reading.
                n_moving = 0
                for x in were_moving:
                    moving[np.uint64(n_moving)] = x
                    goes_on = take_step(paths[x], sums[x], settings)
                    n_moving += int(goes_on)
                if n_moving == 0:
                    break

            value_unit = np.float32(1) / settings.per_value
            _record_ends(paths[:width], y, left, value_unit, valid, values, convergence)

    return climb


@helper
def _record_ends(
    paths: Array, y: int, left: int, value_unit: float, valid: Array, values: Array, convergence: Array
) -> None:
    """Add the finished paths of row `y`, from column `left` on, to F (`values`) and to M (`convergence`)."""
    for channel in range(len(values)):
        row = values[channel, y, left:]
        for x in range(len(paths)):
            row[x] += paths[x, FIRST_CHANNEL + channel] * value_unit

    width = valid.shape[1]
    is_valid = valid.flat
    counts = convergence.flat
    for x in range(len(paths)):
        start = y * width + left + x
        end = start + int(np.rint(paths[x, Y])) * width + int(np.rint(paths[x, X]))
        # A path can end in a hole of the mask; it then counts where it started.
        counted_at = end if is_valid[end] else start
        counts[counted_at] += is_valid[start]  # a no-data pixel adds 0
