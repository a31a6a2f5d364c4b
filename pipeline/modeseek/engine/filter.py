"""The Gaussian spatial-range mean-shift filter of Song et al.: F(s) and M(s)."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.engine.jit import Array, kernel
from modeseek.engine.simd import LANES, fma, halve, load, registers, splat, total, where_less
from modeseek.engine.windows import Box

MAX_STEPS = 100
# A vector covers a block of the window that is 4 pixels wide and ROWS high.
ROWS = LANES // 4
# No-data pixels get this value, so far from any other that their weight is exactly 0.
_ABSENT = 1e18
# Pixels are filtered a square at a time, which bounds the memory of the packed copy.
_SQUARE = 384
_LOG2_E = math.log2(math.e)


class Filtered(NamedTuple):
    values: Array  # F, (c, y, x) float32
    convergence: Array  # M, (y, x) uint32


def window_radius(spatial_bandwidth: float) -> int:
    """Pixels this far along an axis, 2.8 sigma or more, have no weight."""
    return 2 * math.ceil(spatial_bandwidth)


def path_limit(spatial_bandwidth: float) -> int:
    """A path stops before it is further than this from its start."""
    return math.ceil(8 * spatial_bandwidth)


def mean_shift_filter(
    features: Array,
    valid: Array,
    *,
    spatial_bandwidth: float,
    range_bandwidth: float,
    stop: float,
    starts: Box | None = None,
) -> Filtered:
    """Move each valid pixel of `features` (c, y, x) to its mode in position and value.

    A path ends after the step whose squared length, in bandwidths, is under `stop`. Positions are
    relative to the start, so a pixel's result does not depend on where the array begins.
    With `starts`, only the pixels in that box move.
    """
    n_channels, height, width = features.shape
    radius, limit = window_radius(spatial_bandwidth), path_limit(spatial_bandwidth)
    # In these units the kernel is 2**-(squared distance).
    per_value, per_pixel = (np.float32(math.sqrt(_LOG2_E) / h) for h in (range_bandwidth, spatial_bandwidth))
    shift = np.zeros(features.shape, np.float32)
    convergence = np.zeros((height, width), np.uint32)
    valid = np.ascontiguousarray(valid, bool)
    for top, left, bottom, right in (starts or Box(0, 0, height, width)).squares(_SQUARE):
        if not valid[top:bottom, left:right].any():
            continue
        origin = (max(top - limit, 0) - radius, max(left - limit, 0) - radius)
        end = (min(bottom + limit, height) + radius + 1, min(right + limit, width) + radius + 1)
        packed = np.empty((end[0] - origin[0], n_channels, end[1] - origin[1], ROWS), np.float32)
        _pack(features, valid, origin, per_value, packed)
        _climber(n_channels, radius)(
            packed, origin, (top, bottom, left, right), valid,
            limit, per_pixel, np.float32(stop * _LOG2_E), shift, convergence,
        )  # fmt: skip
    shift /= per_value
    shift += features
    return Filtered(shift, convergence)


@kernel
def _pack(features: Array, valid: Array, origin: tuple[int, int], scale: float, packed: Array) -> None:
    """Set packed[y, c, x, r] to the pixel r rows below (y, x), so that any block is one load."""
    n_rows, n_channels, n_columns, _ = packed.shape
    height, width = valid.shape
    for row in range(n_rows):
        for channel in range(n_channels):
            for below in range(ROWS):
                y = origin[0] + row + below
                for column in range(n_columns):
                    x = origin[1] + column
                    present = 0 <= y < height and 0 <= x < width and valid[y, x]
                    value = features[channel, y, x] * scale if present else np.float32(_ABSENT)
                    packed[row, channel, column, below] = value


@cache
def _climber(n_channels: int, radius: int) -> Callable[..., Any]:
    """The kernel for one number of channels and one window, whose loops LLVM then unrolls.

    A step is sum(w * d) / sum(w), with w = 2**-|d|^2, over the offsets d to the pixels of the window.
    `weight` gathers the sum of w, and the pulls that of w * d.
    """
    n_down = 2 * radius // ROWS
    group = max(size for size in range(1, 6) if n_down % size == 0)
    n_offsets = n_channels * group

    @kernel
    def climb(
        packed: Array, origin: tuple[int, int], square: tuple[int, int, int, int], valid: Array,
        limit: int, per_pixel: float, stop: float, shift: Array, convergence: Array,
    ) -> None:  # fmt: skip
        top, bottom, left, right = square
        channel_stride = packed.shape[2] * ROWS
        row_stride = n_channels * channel_stride
        lane_offsets = np.empty((2, LANES), np.float32)
        for lane in range(LANES):
            lane_offsets[0, lane], lane_offsets[1, lane] = lane % ROWS, lane // ROWS
        lane_y, lane_x = load(lane_offsets, 0), load(lane_offsets, LANES)
        spatial, edge = splat(per_pixel * per_pixel), splat(radius * radius)
        centre, pull = registers(n_channels), registers(n_channels)
        offset, w = registers(n_offsets), registers(group)
        dys, far_ys = registers(n_down), registers(n_down)
        # The paths of a row take their steps in turn, so the processor overlaps independent work.
        moving = np.empty(right - left, np.int64)
        path = np.empty((right - left, 2 + n_channels), np.float32)  # y, x and values, from the start

        for y in range(top, bottom):
            n_moving = 0
            for x in range(left, right):
                moving[n_moving] = x - left
                n_moving += valid[y, x]
                for axis in range(2 + n_channels):
                    path[x - left, axis] = 0
            for _ in range(MAX_STEPS):
                n_still_moving = 0
                for turn in range(n_moving):
                    pixel = moving[turn]
                    at_y, at_x = path[pixel, 0], path[pixel, 1]
                    row, column = y - origin[0], left + pixel - origin[1]
                    for c in range(n_channels):
                        centre[c] = splat(packed[row, c, column, 0] + path[pixel, 2 + c])
                        pull[c] = splat(0)
                    first_y, first_x = math.floor(at_y) - radius + 1, math.floor(at_x) - radius + 1
                    corner = (row + first_y) * row_stride + (column + first_x) * ROWS
                    weight, pull_y, pull_x = splat(0), splat(0), splat(0)

                    for down in range(n_down):
                        dy = splat(np.float32(first_y + down * ROWS) - at_y) + lane_y
                        dys[down] = dy
                        far_ys[down] = where_less(dy * dy, edge, dy * dy * spatial, splat(_ABSENT))

                    dx = splat(np.float32(first_x) - at_x) + lane_x
                    for across in range(0, 2 * radius, 4):
                        far_x = where_less(dx * dx, edge, dx * dx * spatial, splat(_ABSENT))
                        column_weight = splat(0)
                        for down in range(0, n_down, group):
                            # A weight is a long chain of operations, so those of a few blocks go side by side.
                            block = corner + down * ROWS * row_stride + across * ROWS
                            for b in range(group):
                                w[b] = far_ys[down + b] + far_x
                            for c in range(n_channels):
                                for b in range(group):
                                    gap = load(packed, block + b * ROWS * row_stride + c * channel_stride) - centre[c]
                                    offset[c * group + b], w[b] = gap, fma(gap, gap, w[b])
                            for b in range(group):
                                w[b] = halve(w[b])
                            for b in range(group):
                                column_weight += w[b]
                                pull_y = fma(w[b], dys[down + b], pull_y)
                                for c in range(n_channels):
                                    pull[c] = fma(w[b], offset[c * group + b], pull[c])
                        weight += column_weight
                        pull_x = fma(column_weight, dx, pull_x)
                        dx += splat(4)

                    share = np.float32(1) / total(weight)
                    step_y, step_x = total(pull_y) * share, total(pull_x) * share
                    to_y, to_x = at_y + step_y, at_x + step_x
                    if to_y * to_y + to_x * to_x <= limit * limit:  # false for NaN too
                        path[pixel, 0], path[pixel, 1] = to_y, to_x
                        length = (step_y * step_y + step_x * step_x) * per_pixel * per_pixel
                        for c in range(n_channels):
                            step = total(pull[c]) * share
                            path[pixel, 2 + c] += step
                            length += step * step
                        moving[n_still_moving] = pixel
                        n_still_moving += length >= stop
                n_moving = n_still_moving

            for x in range(left, right):
                if valid[y, x]:
                    for c in range(n_channels):
                        shift[c, y, x] = path[x - left, 2 + c]
                    end_y, end_x = y + round(path[x - left, 0]), x + round(path[x - left, 1])
                    # A path can end in a hole of the mask; it then counts where it started.
                    end_y, end_x = (end_y, end_x) if valid[end_y, end_x] else (y, x)
                    convergence[end_y, end_x] += 1

    return climb
