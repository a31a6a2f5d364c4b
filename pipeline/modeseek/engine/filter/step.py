"""One step of the mean-shift filter: the weighted sums over the window of a path.

A *path* is the way of one pixel towards its mode. Its axes are y, x and then the channels. Positions are in
pixels, and values are scaled so that a pixel at offset d from the path has the weight w = 2**-|d|^2, where

    |d|^2 = (dy^2 + dx^2) * per_pixel^2 + the squared offsets in each channel.

The step is sum(w * d) / sum(w). The functions here write those sums in this order:

    sum(w * dy), sum(w * dx), sum(w * offset in channel 0), ..., sum(w)

They are made for one number of channels and one radius, so that LLVM unrolls their loops and keeps the sums
in registers.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.compiler.simd import LANES, load, registers, splat, store, store_totals
from modeseek.engine.compiler.vector_math import NO_DISTANCE, gaussian

# The axes of a path, and of its sums.
Y = 0
X = 1
FIRST_CHANNEL = 2

# A window is covered by blocks of pixels, one vector each. Its side is a multiple of 4, so they fit it exactly.
# The lanes run down the columns of a block. With 8 lanes:
#
#     0 2 4 6
#     1 3 5 7
_BLOCK_WIDTH = 4
_BLOCK_HEIGHT = LANES // _BLOCK_WIDTH
_LANE_X, _LANE_Y = np.divmod(np.arange(LANES, dtype=np.float32), _BLOCK_HEIGHT)

# No-data pixels get this value, so far from any other that their weight is exactly 0. The sums need no mask.
_ABSENT = 1e18


class Area(NamedTuple):
    """The pixels that the paths of a square can reach, in two layouts.

    `blocks` repeats under each pixel those below it, so that a block at any place is LANES consecutive
    numbers: one load. With 8 lanes, for one channel::

        planes   a b c d e        blocks[0]   a A b B c C d D e E
                 A B C D E                        |-------------|   the block at y = 0, x = 1
    """

    planes: Array  # (channel, y, x)
    blocks: Array  # (y, channel, x, r): the pixel r rows below (y, x)


def area_of(features: Array, valid: Array, place: Box, shape: tuple[int, int]) -> Area:
    """Lay out an area of `shape` that has the valid pixels of `features` at `place`, and no-data elsewhere."""
    height, width = shape
    n_channels = len(features)
    # The spare rows complete the lowest blocks. The spare columns complete the last vector of `first_sums`.
    planes = np.full((n_channels, height + _BLOCK_HEIGHT, width + LANES), _ABSENT, np.float32)
    planes[:, *place.window] = features if valid.all() else np.where(valid, features, _ABSENT)
    blocks = np.empty((height, n_channels, width, _BLOCK_HEIGHT), np.float32)
    _interleave(planes, blocks)
    return Area(planes, blocks)


@pixel_kernel
def _interleave(planes: Array, blocks: Array) -> None:
    """Fill `blocks` from `planes`, as `Area` draws it."""
    height, n_channels, width, _ = blocks.shape
    for y in range(height):
        for channel in range(n_channels):
            rows = planes[channel, y:]
            out = blocks[y, channel]
            for x in range(width):
                for below in range(_BLOCK_HEIGHT):
                    out.flat[x * _BLOCK_HEIGHT + below] = rows[below, x]


def window_sums(n_channels: int, radius: int) -> Callable[..., Any]:
    """Make the helper that sums the window of one path, wherever that has got to. `radius` must be even."""
    n_axes = FIRST_CHANNEL + n_channels
    n_sums = n_axes + 1
    n_blocks_down = 2 * radius // _BLOCK_HEIGHT

    @helper
    def sum_window(blocks: Array, row: int, column: int, path: Array, per_pixel: float, out: Array) -> None:
        """Write the sums over the 2 * radius rows and columns nearest to a path. `out` needs LANES spare values.

        The path began at `row` and `column` of `blocks`, and has moved by `path` along each axis.
        """
        channel_stride = blocks.shape[2] * _BLOCK_HEIGHT
        row_stride = channel_stride * n_channels
        # The window's corner, counted from where the path began.
        top = math.floor(path[Y]) - radius + 1
        left = math.floor(path[X]) - radius + 1

        centre = registers(n_channels)
        offset = registers(n_channels)
        sums = registers(n_sums)
        dy = registers(n_blocks_down)
        nearness_in_y = registers(n_blocks_down)
        for channel in range(n_channels):
            start_value = blocks[np.uint64(row), channel, np.uint64(column), 0]
            centre[channel] = splat(start_value + path[FIRST_CHANNEL + channel])
        for axis in range(n_sums):
            sums[axis] = splat(0)
        # What depends on y alone is the same for every column of blocks.
        for down in range(n_blocks_down):
            dy[down] = load(_LANE_Y, 0) + (np.float32(top) - path[Y]) + down * _BLOCK_HEIGHT
            nearness_in_y[down] = NO_DISTANCE - dy[down] * dy[down] * per_pixel**2

        dx = load(_LANE_X, 0) + (np.float32(left) - path[X])
        for across in range(0, 2 * radius, _BLOCK_WIDTH):
            squared_dx = dx * dx * per_pixel**2
            # -0 + w is w for every w, even -0, so LLVM drops the first addition. It could not for +0.
            column_weight = splat(-0.0)
            for down in range(n_blocks_down):
                block = (row + top + down * _BLOCK_HEIGHT) * row_stride + (column + left + across) * _BLOCK_HEIGHT
                nearness = nearness_in_y[down] - squared_dx
                for channel in range(n_channels):
                    offset[channel] = load(blocks, block + channel * channel_stride) - centre[channel]
                    nearness -= offset[channel] * offset[channel]
                weight = gaussian(nearness)
                column_weight += weight
                sums[Y] += weight * dy[down]
                for channel in range(n_channels):
                    sums[FIRST_CHANNEL + channel] += weight * offset[channel]
            # A lane has one dx all the way down, so one product serves the whole column.
            sums[X] += column_weight * dx
            sums[n_axes] += column_weight
            dx += _BLOCK_WIDTH
        store_totals(out, sums, n_sums)

    return sum_window


def first_sums(n_channels: int, radius: int) -> Callable[..., Any]:
    """Make the helper that sums the windows of LANES neighbouring paths before their first step.

    Paths that have not moved see their windows at the same offsets. So each lane is a path of its own, and
    no sum across lanes is needed. The window is centred on the pixel, and 2 * radius - 1 wide.
    """
    n_axes = FIRST_CHANNEL + n_channels
    n_sums = n_axes + 1

    @helper
    def sum_first(planes: Array, row: int, column: int, per_pixel: float, out: Array, out_column: int) -> None:
        """Write the sums of the paths from `column` on to `out` (sum, path), from `out_column` on."""
        row_stride = planes.shape[2]
        channel_stride = planes.shape[1] * row_stride
        start = row * row_stride + column

        centre = registers(n_channels)
        offset = registers(n_channels)
        sums = registers(n_sums)
        for channel in range(n_channels):
            centre[channel] = load(planes, start + channel * channel_stride)
        for axis in range(n_sums):
            sums[axis] = splat(0)

        for dy in range(1 - radius, radius):
            nearness_in_y = NO_DISTANCE - splat(dy * dy) * per_pixel**2
            row_weight = splat(0)
            for dx in range(1 - radius, radius):
                nearness = nearness_in_y - splat(dx * dx) * per_pixel**2
                for channel in range(n_channels):
                    neighbours = load(planes, start + channel * channel_stride + dy * row_stride + dx)
                    offset[channel] = neighbours - centre[channel]
                    nearness -= offset[channel] * offset[channel]
                weight = gaussian(nearness)
                row_weight += weight
                sums[X] += weight * dx
                for channel in range(n_channels):
                    sums[FIRST_CHANNEL + channel] += weight * offset[channel]
            sums[Y] += row_weight * dy
            sums[n_axes] += row_weight
        for axis in range(n_sums):
            store(out, axis * out.shape[1] + out_column, sums[axis])

    return sum_first
