"""One step of the mean-shift filter: the weighted sums over the window of a path.

Lengths are scaled so that a pixel at offset d, in position and value, has the weight w = 2**-|d|^2.
The step is sum(w * d) / sum(w). A vector covers a block of pixels that is 4 wide and ROWS high.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from modeseek.engine.jit import Array, helper, pixel_kernel
from modeseek.engine.simd import LANES, Vector, load, registers, splat, store_totals, where
from modeseek.engine.vector_math import NO_DISTANCE, gaussian
from modeseek.engine.windows import Box

ROWS = LANES // 4
_LANE_X, _LANE_Y = np.divmod(np.arange(LANES, dtype=np.float32), ROWS)
# No-data pixels get this value, so far from any other that their weight is exactly 0.
_ABSENT = 1e18


def pack(features: Array, valid: Array, place: Box, shape: tuple[int, int]) -> Array:
    """Lay out an area of `shape` that has these pixels at `place`, so that any block is one load.

    packed[y, c, x, r] is the pixel r rows below (y, x).
    """
    height, width = shape
    planes = np.full((len(features), height + ROWS, width), _ABSENT, np.float32)
    planes[:, *place.window] = features if valid.all() else np.where(valid, features, _ABSENT)
    packed = np.empty((height, len(features), width, ROWS), np.float32)
    _interleave(planes, packed)
    return packed


@pixel_kernel
def _interleave(planes: Array, packed: Array) -> None:
    height, n_channels, width, _ = packed.shape
    for y in range(height):
        for c in range(n_channels):
            rows, out = planes[c, y:], packed[y, c]
            for x in range(width):
                for below in range(ROWS):
                    out.flat[x * ROWS + below] = rows[below, x]


@helper
def _spatial_distance(offset: Vector, per_pixel: float, radius: int) -> Vector:
    return where(offset * offset < radius * radius, offset * offset * (per_pixel * per_pixel), _ABSENT)


def window_sums(n_channels: int, radius: int) -> Callable[..., Any]:
    """The helper for one number of channels and one window, whose loops LLVM then unrolls."""
    n_down = 2 * radius // ROWS
    # A weight is a long chain of operations, so those of a few blocks go side by side.
    group = max(size for size in range(1, 6) if n_down % size == 0)
    n_sums, n_offsets = 3 + n_channels, n_channels * group

    @helper
    def sum_window(packed: Array, row: int, column: int, path: Array, per_pixel: float, out: Array) -> None:
        """Write sum(w * d) along y, x and each channel, then sum(w).

        The path began at `row` and `column` of `packed`, and has moved by `path` along those axes.
        """
        channel_stride = packed.shape[2] * ROWS
        block_stride = ROWS * n_channels * channel_stride
        first_y, first_x = math.floor(path[0]) - radius + 1, math.floor(path[1]) - radius + 1
        start = row * n_channels * channel_stride + column * ROWS
        corner = start + first_y * n_channels * channel_stride + first_x * ROWS
        centre, dy, near_y = registers(n_channels), registers(n_down), registers(n_down)
        sums, d, w = registers(n_sums), registers(n_offsets), registers(group)
        for c in range(n_channels):
            centre[c] = splat(packed.flat[np.uint64(start + c * channel_stride)] + path[2 + c])
        for axis in range(n_sums):
            sums[axis] = splat(-0.0)
        top = load(_LANE_Y, 0) + (np.float32(first_y) - path[0])
        for down in range(n_down):
            dy[down] = top + down * ROWS
            near_y[down] = NO_DISTANCE - _spatial_distance(dy[down], per_pixel, radius)

        dx = load(_LANE_X, 0) + (np.float32(first_x) - path[1])
        for across in range(0, 2 * radius, 4):
            far_x, column_weight = _spatial_distance(dx, per_pixel, radius), splat(-0.0)
            for down in range(0, n_down, group):
                block = corner + down * block_stride + across * ROWS
                for b in range(group):
                    w[b] = near_y[down + b] - far_x
                for c in range(n_channels):
                    for b in range(group):
                        d[c * group + b] = load(packed, block + b * block_stride + c * channel_stride) - centre[c]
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
