"""One step of the mean-shift filter: the weighted sums over the window of a path.

Lengths are scaled so that a pixel at offset d, in position and value, has the weight w = 2**-|d|^2.
The step is sum(w * d) / sum(w). A vector covers a block of pixels that is 4 wide and ROWS high.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from modeseek.boxes import Box
from modeseek.engine.jit import Array, helper, pixel_kernel
from modeseek.engine.simd import LANES, load, registers, splat, store, store_totals
from modeseek.engine.vector_math import NO_DISTANCE, gaussian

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


def window_sums(n_channels: int, radius: int) -> Callable[..., Any]:
    """The helper for one number of channels and one window, whose loops LLVM then unrolls."""
    n_down = 2 * radius // ROWS
    # A weight is a long chain of operations, so as many blocks as fit the registers go side by side.
    group = max(size for size in range(1, 6) if n_down % size == 0 and (size - 1) * n_channels <= 16)
    n_sums, n_offsets = 3 + n_channels, n_channels * group

    @helper
    def sum_window(blocks: Array, row: int, column: int, path: Array, per_pixel: float, out: Array) -> None:
        """Write sum(w * d) along y, x and each channel, then sum(w).

        The path began at `row` and `column` of `blocks`, and has moved by `path` along those axes.
        """
        channel_stride = blocks.shape[2] * ROWS
        block_stride = ROWS * n_channels * channel_stride
        first_y, first_x = math.floor(path[0]) - radius + 1, math.floor(path[1]) - radius + 1
        start = row * n_channels * channel_stride + column * ROWS
        corner = start + first_y * n_channels * channel_stride + first_x * ROWS
        centre, dy, near_y = registers(n_channels), registers(n_down), registers(n_down)
        sums, d, w = registers(n_sums), registers(n_offsets), registers(group)
        for c in range(n_channels):
            centre[c] = splat(blocks.flat[np.uint64(start + c * channel_stride)] + path[2 + c])
        for axis in range(n_sums):
            sums[axis] = splat(-0.0)
        top = load(_LANE_Y, 0) + (np.float32(first_y) - path[0])
        for down in range(n_down):
            dy[down] = top + down * ROWS
            near_y[down] = NO_DISTANCE - dy[down] * dy[down] * per_pixel**2

        dx = load(_LANE_X, 0) + (np.float32(first_x) - path[1])
        for across in range(0, 2 * radius, 4):
            far_x, column_weight = dx * dx * per_pixel**2, splat(-0.0)
            for down in range(0, n_down, group):
                block = corner + down * block_stride + across * ROWS
                for b in range(group):
                    w[b] = near_y[down + b] - far_x
                for c in range(n_channels):
                    for b in range(group):
                        d[c * group + b] = load(blocks, block + b * block_stride + c * channel_stride) - centre[c]
                        w[b] -= d[c * group + b] * d[c * group + b]
                for b in range(group):
                    w[b] = gaussian(w[b])
                for b in range(group):
                    column_weight += w[b]
                    sums[0] += w[b] * dy[down + b]
                    for c in range(n_channels):
                        sums[2 + c] += w[b] * d[c * group + b]
            sums[1] += column_weight * dx
            sums[n_sums - 1] += column_weight
            dx += 4
        store_totals(out, sums, n_sums)

    return sum_window
