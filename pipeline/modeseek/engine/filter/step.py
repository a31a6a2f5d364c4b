"""One step of the mean-shift filter: the weighted sums over the window of a path.

Lengths are scaled so that a pixel at offset d, in position and value, has the weight w = 2**-|d|^2.
The step is sum(w * d) / sum(w).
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

ROWS = LANES // 4
_LANE_X, _LANE_Y = np.divmod(np.arange(LANES, dtype=np.float32), ROWS)
# No-data pixels get this value, so far from any other that their weight is exactly 0.
_ABSENT = 1e18


class Area(NamedTuple):
    """The pixels that the paths of a square can reach, in two layouts."""

    planes: Array  # (c, y, x)
    blocks: Array  # [y, c, x, r] is the pixel r rows below (y, x), so that any block is one load


def area_of(features: Array, valid: Array, place: Box, shape: tuple[int, int]) -> Area:
    """An area of `shape` that has these pixels at `place`, and no others."""
    height, width = shape
    planes = np.full((len(features), height + ROWS, width + LANES), _ABSENT, np.float32)
    planes[:, *place.window] = features if valid.all() else np.where(valid, features, _ABSENT)
    blocks = np.empty((height, len(features), width, ROWS), np.float32)
    _interleave(planes, blocks)
    return Area(planes, blocks)


@pixel_kernel
def _interleave(planes: Array, blocks: Array) -> None:
    height, n_channels, width, _ = blocks.shape
    for y in range(height):
        for c in range(n_channels):
            rows, out = planes[c, y:], blocks[y, c]
            for x in range(width):
                for below in range(ROWS):
                    out.flat[x * ROWS + below] = rows[below, x]


def window_sums(n_channels: int, radius: int) -> Callable[..., Any]:
    """The helper for one number of channels and one window, whose loops LLVM then unrolls."""
    n_sums, n_down = 3 + n_channels, 2 * radius // ROWS

    @helper
    def sum_window(blocks: Array, row: int, column: int, path: Array, per_pixel: float, out: Array) -> None:
        """Write sum(w * d) along y, x and each channel, then sum(w). A vector is a block, 4 wide and ROWS high.

        The path began at `row` and `column` of `blocks`, and has moved by `path` along those axes.
        """
        channel_stride, row_stride = blocks.shape[2] * ROWS, blocks.shape[2] * ROWS * n_channels
        top, left = math.floor(path[0]) - radius + 1, math.floor(path[1]) - radius + 1
        centre, d, sums = registers(n_channels), registers(n_channels), registers(n_sums)
        dy, near_y = registers(n_down), registers(n_down)
        for c in range(n_channels):
            centre[c] = splat(blocks[np.uint64(row), c, np.uint64(column), 0] + path[2 + c])
        for axis in range(n_sums):
            sums[axis] = splat(0)
        for down in range(n_down):
            dy[down] = load(_LANE_Y, 0) + (np.float32(top) - path[0]) + down * ROWS
            near_y[down] = NO_DISTANCE - dy[down] * dy[down] * per_pixel**2

        dx = load(_LANE_X, 0) + (np.float32(left) - path[1])
        for across in range(0, 2 * radius, 4):
            far_x, column_weight = dx * dx * per_pixel**2, splat(-0.0)  # adding to -0 costs nothing
            for down in range(n_down):
                block = (row + top + down * ROWS) * row_stride + (column + left + across) * ROWS
                nearness = near_y[down] - far_x
                for c in range(n_channels):
                    d[c] = load(blocks, block + c * channel_stride) - centre[c]
                    nearness -= d[c] * d[c]
                w = gaussian(nearness)
                column_weight += w
                sums[0] += w * dy[down]
                for c in range(n_channels):
                    sums[2 + c] += w * d[c]
            sums[1] += column_weight * dx
            sums[n_sums - 1] += column_weight
            dx += 4
        store_totals(out, sums, n_sums)

    return sum_window


def first_sums(n_channels: int, radius: int) -> Callable[..., Any]:
    """Paths that have not moved see their windows alike, so here a vector covers the starts of a row."""
    n_sums = 3 + n_channels

    @helper
    def sum_first(planes: Array, row: int, column: int, per_pixel: float, out: Array, first: int) -> None:
        """As `sum_window`, for LANES starts from `column` on, into the columns of `out` from `first` on."""
        channel_stride, start = planes.shape[1] * planes.shape[2], row * planes.shape[2] + column
        centre, d, sums = registers(n_channels), registers(n_channels), registers(n_sums)
        for c in range(n_channels):
            centre[c] = load(planes, start + c * channel_stride)
        for axis in range(n_sums):
            sums[axis] = splat(0)
        for dy in range(1 - radius, radius):
            near_y, row_weight = NO_DISTANCE - splat(dy * dy) * per_pixel**2, splat(0)
            for dx in range(1 - radius, radius):
                nearness = near_y - splat(dx * dx) * per_pixel**2
                for c in range(n_channels):
                    d[c] = load(planes, start + c * channel_stride + dy * planes.shape[2] + dx) - centre[c]
                    nearness -= d[c] * d[c]
                w = gaussian(nearness)
                row_weight += w
                sums[1] += w * dx
                for c in range(n_channels):
                    sums[2 + c] += w * d[c]
            sums[0] += row_weight * dy
            sums[n_sums - 1] += row_weight
        for axis in range(n_sums):
            store(out, axis * out.shape[1] + first, sums[axis])

    return sum_first
