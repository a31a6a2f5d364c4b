"""One step of the mean-shift filter: the weighted sums over the window of a path.

A *path* is the way of one pixel towards its mode. Its axes are z if the image is a volume, y, x, and then the
channels. Positions are in pixels from where it began. Values are scaled so that a pixel at offset d has the weight
w = 2**-|d|^2, where

    |d|^2 = the sum of (offset * per_pixel)^2 along each axis of position + the squared offsets in each channel.

The step is sum(w * d) / sum(w). The functions here write those sums in this order:

    [sum(w * dz)], sum(w * dy), sum(w * dx), sum(w * offset in channel 0), ..., sum(w)

They are made for one number of axes and of channels, and one radius within a slice, so that LLVM unrolls their loops
and keeps the sums in registers.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.compiler.simd import LANES, load, registers, splat, store, total, where
from modeseek.engine.compiler.vector_math import NO_DISTANCE, rough_gaussian

# The first axis of a path in a volume, and of its sums.
_Z = 0

# A window is covered by blocks of pixels, one vector each. Its side is a multiple of 4, so they fit it exactly.
# The lanes run down the columns of a block. With 8 lanes:
#
#     0 2 4 6
#     1 3 5 7
_BLOCK_WIDTH = 4
_BLOCK_HEIGHT = LANES // _BLOCK_WIDTH
_LANE_X, _LANE_Y = np.divmod(np.arange(LANES, dtype=np.float32), _BLOCK_HEIGHT)

# No-data pixels get this value, so far from any other that their weight is exactly 0. The sums need no mask.
ABSENT = np.float32(1e18)


class Slices(NamedTuple):
    """The way from a row of an `Area` to the same row of other slices."""

    height: int  # the rows of one slice
    radius: int  # how many slices a window reaches; 0 in a plane


class Area(NamedTuple):
    """The pixels that the paths of a box can reach, in two layouts. The slices of a volume lie one below the other.

    `blocks` repeats under each pixel those below it, so that a block at any place is LANES consecutive
    numbers: one load. With 8 lanes, for one channel::

        planes   a b c d e        blocks[0]   a A b B c C d D e E
                 A B C D E                        |-------------|   the block at y = 0, x = 1
    """

    planes: Array  # (channel, y, x)
    blocks: Array  # (y, channel, x, r): the pixel r rows below (y, x)


def area_of(features: Array, gain: np.float32, valid: Array, place: Box, shape: Shape, pitch: int) -> Area:
    """Lay out an area of `shape` that has the valid `features`, times `gain`, at `place`, and no-data elsewhere.

    The rows of `blocks` have room for `pitch` columns, which must be no fewer than the area's.
    """
    height = math.prod(shape[:-1])
    width = shape[-1]
    n_channels = len(features)
    # The spare rows complete the lowest blocks. The spare columns complete the last vector of `first_sums`.
    planes = np.full((n_channels, height + _BLOCK_HEIGHT, width + LANES), ABSENT)
    by_slice = planes[:, :height].reshape((n_channels, *shape[:-1], -1), copy=False)
    np.multiply(features, gain, out=by_slice[:, *place.window], where=True if valid.all() else valid)
    blocks = np.empty((height, n_channels, pitch, _BLOCK_HEIGHT), np.float32)
    _interleave(planes, width, blocks)
    return Area(planes, blocks)


@pixel_kernel
def _interleave(planes: Array, width: int, blocks: Array) -> None:
    """Fill `blocks` from `planes`, as `Area` draws it."""
    height, n_channels, _, _ = blocks.shape
    for y in range(height):
        for channel in range(n_channels):
            rows = planes[channel, y:].flat
            out = blocks[y, channel].flat
            for x in range(width):
                for below in range(_BLOCK_HEIGHT):
                    out[np.uint64(x * _BLOCK_HEIGHT + below)] = rows[np.uint64(below * planes.shape[2] + x)]


def _tap_adder(n_positions: int, n_channels: int, n_taps: int) -> Callable[..., Any]:
    """Make the helper that weighs some *taps*, which are vectors of pixels, and adds them to the channels' sums."""

    @helper
    def add_taps(pixels: Array, first: int, steps: Any, per_channel: int, centre: Any, weights: Any, sums: Any) -> None:
        """Tap i lies at `first + steps[i]` of `pixels`. `weights[i]` comes as its nearness in position."""
        # With the taps in the inner loop, no operation waits for the one before, however many channels there are.
        # Offsets are taken backwards, since a processor can load what it subtracts in the same instruction.
        for channel in range(n_channels):
            for tap in range(n_taps):
                backwards = centre[channel] - load(pixels, first + steps[tap] + channel * per_channel)
                weights[tap] -= backwards * backwards
        for tap in range(n_taps):
            weights[tap] = rough_gaussian(weights[tap])
        for channel in range(n_channels):
            for tap in range(n_taps):
                backwards = centre[channel] - load(pixels, first + steps[tap] + channel * per_channel)
                sums[n_positions + channel] -= weights[tap] * backwards

    return add_taps


def window_sums(n_positions: int, n_channels: int, radius: int, pitch: int) -> Callable[..., Any]:
    """Make the helper that sums the window of one path, wherever that has got to. `radius` must be even.

    With the area's `pitch` as a constant, all loads of a row are at fixed offsets from one address.
    """
    is_volume = n_positions == 3
    y_axis = n_positions - 2
    x_axis = n_positions - 1
    n_axes = n_positions + n_channels
    n_sums = n_axes + 1
    n_across = 2 * radius // _BLOCK_WIDTH
    add_taps = _tap_adder(n_positions, n_channels, n_across)
    block_starts = tuple(range(0, n_across * LANES, LANES))

    @helper
    def sum_window(
        blocks: Array, row: int, column: int, slices: Slices, path: Array, per_pixel: Any, out: Array, place: int
    ) -> None:
        """Sum the 2 * radius rows, columns and slices nearest to a path that began at `row` and `column` of `blocks`.

        Each sum is left spread over the lanes, in `out[sum, place]`. Adding those up is cheaper for many paths at once.
        """
        per_channel = pitch * _BLOCK_HEIGHT
        per_row = per_channel * n_channels
        # The window's corner, counted from where the path began.
        front = np.floor(path[_Z]) - np.float32(slices.radius - 1) if is_volume else np.float32(0)
        top = np.floor(path[y_axis]) - np.float32(radius - 1)
        left = np.floor(path[x_axis]) - np.float32(radius - 1)
        first_row = row + np.int64(front) * slices.height + np.int64(top)
        first_block = first_row * per_row + (column + np.int64(left)) * _BLOCK_HEIGHT

        centre = registers(n_channels)
        sums = registers(n_sums)
        weights = registers(n_across)
        nearness_in_x = registers(n_across)
        for channel in range(n_channels):
            centre[channel] = splat(path[n_positions + channel])
        for axis in range(n_sums):
            sums[axis] = splat(0)
        # What depends on x alone is the same for every row of blocks.
        last_dx = load(_LANE_X, 0) + (left - path[x_axis] + np.float32(2 * radius - _BLOCK_WIDTH))
        for across in range(n_across):
            scaled_dx = (last_dx - (n_across - 1 - across) * _BLOCK_WIDTH) * per_pixel[x_axis]
            nearness_in_x[across] = NO_DISTANCE - scaled_dx * scaled_dx

        # The weights, each times the number of blocks that follow it in its row. This needs only additions.
        weight_by_place = splat(0)
        dz = splat(front - path[_Z])
        for _ in range(2 * slices.radius if is_volume else 1):
            scaled_dz = dz * per_pixel[_Z]
            dy = load(_LANE_Y, 0) + (top - path[y_axis])
            for down in range(0, 2 * radius, _BLOCK_HEIGHT):
                squared_dy = dy * dy * per_pixel[y_axis] ** 2
                for across in range(n_across):
                    weights[across] = nearness_in_x[across] - squared_dy
                    if is_volume:
                        weights[across] -= scaled_dz * scaled_dz
                add_taps(blocks, first_block + down * per_row, block_starts, per_channel, centre, weights, sums)
                row_weight = weights[0]
                for across in range(1, n_across):
                    weight_by_place += row_weight
                    row_weight += weights[across]
                # A lane has one dy and dz all the way across, so one product serves the whole row.
                sums[y_axis] += row_weight * dy
                if is_volume:
                    sums[_Z] += row_weight * dz
                sums[n_axes] += row_weight
                dy += _BLOCK_HEIGHT
            first_block += slices.height * per_row
            dz += 1
        sums[x_axis] = sums[n_axes] * last_dx - weight_by_place * _BLOCK_WIDTH
        for axis in range(n_sums):
            store(out, (axis * LANES + place) * LANES, sums[axis])

    return sum_window


class Disc(NamedTuple):
    """Half of the pixels that a first step sees, as offsets from its start. The others are their mirror images.

    In a volume they fill a ball.
    """

    steps: Array  # (tap,): the offsets in a flat area. Their number is even
    terms: Array  # (tap, axis + 1) float32: the offset along each axis, and last the nearness in position


def disc_of(radius: int, radii: Sequence[int], spacing: Sequence[float], per_length: float, strides: Shape) -> Disc:
    """Take the pixels of a window of `radii` that lie within `radius`, which is in a voxel's shortest sides."""
    window = np.indices([2 * reach + 1 for reach in radii]).reshape(len(radii), -1).T - radii
    half = window[len(window) // 2 + 1 :]
    squared = ((half * spacing) ** 2).sum(axis=1)
    is_tap = squared <= radius * (radius + 1)
    steps = (half @ strides)[is_tap]
    terms = np.column_stack([half, NO_DISTANCE - squared * per_length**2])[is_tap]
    n_spare = steps.size % 2  # a tap with the nearness 0 weighs nothing
    return Disc(np.pad(steps, (0, n_spare)), np.pad(terms, ((0, n_spare), (0, 0))).astype(np.float32, order="C"))


def first_sums(n_positions: int, n_channels: int, radius: int) -> Callable[..., Any]:
    """Make the helper that sums the windows of LANES neighbouring paths before their first step.

    Paths that have not moved see their windows at the same offsets. So each lane is a path of its own, and
    no sum across lanes is needed. Opposite offsets are taken together, so in an even area all sums but the
    weight are exactly 0. Such paths therefore need no sums at all.
    """
    n_axes = n_positions + n_channels
    n_sums = n_axes + 1
    add_taps = _tap_adder(n_positions, n_channels, 4)

    @helper
    def sum_first(
        planes: Array, row: int, column: int, slices: Slices, disc: Disc, out: Array, out_column: int
    ) -> None:
        """Write the sums of the paths from `column` on to `out` (sum, path), from `out_column` on."""
        per_row = planes.shape[2]
        per_channel = planes.shape[1] * per_row
        start = row * per_row + column

        centre = registers(n_channels)
        sums = registers(n_sums)
        weights = registers(4)
        for channel in range(n_channels):
            centre[channel] = load(planes, start + channel * per_channel)
        for axis in range(n_axes):
            sums[axis] = splat(0)
        sums[n_axes] = rough_gaussian(splat(NO_DISTANCE))  # the pixel itself

        if not _is_even(planes, row, column, radius, slices):
            # Two taps and their mirror images at a time give the processor enough that does not wait.
            for tap in range(0, len(disc.steps), 2):
                one = disc.steps[np.uint64(tap)]
                other = disc.steps[np.uint64(tap + 1)]
                for place in range(4):
                    weights[place] = splat(disc.terms[np.uint64(tap + place // 2), n_positions])
                add_taps(planes, start, (-one, one, -other, other), per_channel, centre, weights, sums)
                for pair in range(2):
                    pull = weights[2 * pair + 1] - weights[2 * pair]
                    for axis in range(n_positions):
                        sums[axis] += pull * disc.terms[np.uint64(tap + pair), axis]
                    sums[n_axes] += weights[2 * pair] + weights[2 * pair + 1]
        sums[n_axes] = where(centre[0] < ABSENT, sums[n_axes], 0)  # no-data does not move
        for axis in range(n_sums):
            store(out, axis * out.shape[1] + out_column, sums[axis])

    return sum_first


@helper
def _is_even(planes: Array, row: int, column: int, radius: int, slices: Slices) -> bool:
    """Tell whether all pixels in the windows of the LANES from `column` on are equal."""
    n_channels, height, width = planes.shape
    for channel in range(n_channels):
        value = planes[channel, row, column]
        differences = splat(0)
        for dz in range(-slices.radius, slices.radius + 1):
            for dy in range(-radius, radius + 1):
                start = (channel * height + row + dz * slices.height + dy) * width + column
                differences += abs(load(planes, start + radius) - value)
                for dx in range(-radius, radius, LANES):
                    differences += abs(load(planes, start + dx) - value)
                # The first row nearly always tells, and a test of each row would cost as much as its differences.
                if abs(dy) == radius and total(differences) > 0:
                    return False
    return True
