"""The Gaussian spatial-range mean-shift filter of Song et al.: F(s) and M(s).

Each pixel s starts a *path* in position and value. The path steps to the weighted mean of the pixels around
it, again and again, until it rests at a mode. F(s) is the value at which the path from s ends, and M(s) is the
number of paths that end at s. The paths of a row take their steps together, so that they share vectors.
`step.py` computes one step and describes the units.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners, Shape, in_3d
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES, load, splat, store, totals, where
from modeseek.engine.compiler.threads import side_by_side
from modeseek.engine.compiler.vector_math import LOG2_E
from modeseek.engine.filter.step import ABSENT, Area, Disc, Slices, area_of, disc_of, first_sums, window_sums

# These three are by the number of the image's axes.
# Pixels are filtered a box at a time, which bounds the memory of their `Area`. A box has about this many values,
_BOX_VALUES = {2: 3 * 512**2, 3: 144**3}
# but is never so small that it is mostly margin.
_LEAST_BOX_SIDE = {2: 128, 3: 24}
# The bandwidths that a path may go from its start. A block of a volume pays for its margin along three axes.
_PATH_BANDWIDTHS = {2: 8, 3: 5}
_MAX_STEPS = 100
# This many paths of a row move together: so few that their windows stay in the processor's cache. A multiple of LANES.
_N_SLOTS = 256


class Filtered(NamedTuple):
    """The results of the filter."""

    values: Array  # F, (c, ...) float32
    convergence: Array  # M, uint32
    has_moved: Array  # whether F differs from the pixel's own value


def window_radius(spatial_bandwidth: float) -> int:
    """Return how many pixels the window reaches along each axis: an even number, and 2.8 sigma or more."""
    return 2 * math.ceil(spatial_bandwidth)


def path_limit(spatial_bandwidth: float, n_axes: int) -> int:
    """Return how many pixels a path may go from its start. This bounds what a pixel's result depends on."""
    return math.ceil(_PATH_BANDWIDTHS[n_axes] * spatial_bandwidth)


def path_reach(spatial_bandwidth: float, spacing: Sequence[float]) -> list[int]:
    """Return how many pixels the `path_limit` is along each axis."""
    return [math.ceil(path_limit(spatial_bandwidth, len(spacing)) / side) for side in spacing]


def mean_shift_filter(
    features: Callable[[Box], Array],
    valid: Array,
    *,
    spatial_bandwidth: float,
    range_bandwidth: float,
    stop: float,
    starts: Box | None = None,
    spacing: Sequence[float] | None = None,
) -> Filtered:
    """Move each valid pixel to its mode in position and value.

    Positions are kept relative to a path's start, so its rounding does not depend on where the array begins.
    That is why a tile with a wide enough margin gives the same bits as the whole image.

    Parameters
    ----------
    features
        Gives the (c, ...) values of a box.
    valid : (y, x) or (z, y, x) bool
        Other pixels neither move nor attract.
    spatial_bandwidth, range_bandwidth
        The Gaussian's width in pixels and in values. Larger ones smooth more.
    stop
        A path ends after the step whose squared length, in bandwidths, is under this.
    starts
        Move only the pixels in this box. All pixels still attract.
    spacing
        A voxel's sides in units of the shortest, which is then the unit of `spatial_bandwidth`. Ones by default.

    Returns
    -------
    Filtered
        F is 0 outside `starts`.
    """
    n_positions = valid.ndim
    spacing = spacing or (1,) * n_positions
    # The window is a square within a slice, and reaches through as many slices as its bandwidth needs.
    radius = window_radius(spatial_bandwidth / min(spacing[-2:]))
    radius_in_z = math.ceil(2 * spatial_bandwidth / spacing[0]) if n_positions == 3 else 0
    radii = (radius_in_z, radius, radius)[-n_positions:]
    reach = path_reach(spatial_bandwidth, spacing)
    per_length = math.sqrt(LOG2_E) / spatial_bandwidth
    settings = _ScaledSettings(
        spacing=tuple(np.float32(side) for side in spacing),
        per_pixel=tuple(np.float32(per_length * side) for side in spacing),
        per_value=np.float32(math.sqrt(LOG2_E) / range_bandwidth),
        stop=np.float32(stop * LOG2_E),
        squared_limit=np.float32(path_limit(spatial_bandwidth, n_positions) ** 2),
    )
    valid = plain(valid, bool)
    first_pixel = Box.of((1,) * n_positions)
    n_channels = len(features(first_pixel))
    values = np.zeros((n_channels, *valid.shape), np.float32)
    by_slice = values.reshape(n_channels, *in_3d(valid.shape, 1))
    has_moved = np.zeros(valid.shape, bool)
    side = max(int((_BOX_VALUES[n_positions] / n_channels) ** (1 / n_positions)), _LEAST_BOX_SIDE[n_positions])
    # No area is wider. It goes by the widest bandwidth with this radius, so that all of those share a kernel.
    pitch = side + 2 * (max(reach[-1], path_limit(radius / 2, n_positions)) + radius) + 1
    climb = _climber(n_positions, n_channels, radius, pitch)

    def filter_box(box: Box) -> tuple[Box, Array]:
        """Fill in the box's F. Return where its paths can end, and their number at each pixel there."""
        # A path stays within the limit and, as a mean of pixels, within the image. Its window reaches further.
        reached = box.grown(reach, valid.shape)
        in_windows = reached.grown(radii)
        seen = Box(in_windows.start, in_windows.grown(1).stop)
        in_image = seen.overlap(Box.of(valid.shape))
        nearby = features(in_image)
        # F begins as the pixels' own values, and the paths add how far they move.
        own_values = nearby[:, *box.within(in_image).window]
        values[:, *box.window] = own_values
        area = area_of(nearby, settings.per_value, valid[in_image.window], in_image.within(seen), seen.shape, pitch)
        per_row = area.planes.shape[2]
        counts = np.zeros((*seen.shape[:-1], per_row), np.uint32)
        slices = Slices(height=seen.shape[-2], radius=radius_in_z)
        strides = (slices.height * per_row, per_row, 1)[-n_positions:]
        disc = disc_of(window_radius(spatial_bandwidth), radii, spacing, per_length, strides)
        work = _Work.for_axes(n_positions + n_channels)
        climb(area, in_3d(seen.start, 0), slices, strides, box.in_3d, disc, settings, work, by_slice, counts.ravel())
        has_moved[box.window] = (values[:, *box.window] != own_values).any(axis=0)
        return reached, counts[reached.within(seen).window]

    convergence = np.zeros(valid.shape, np.uint32)
    boxes = [box for box in (starts or Box.of(valid.shape)).evenly(side) if valid[box.window].any()]
    for reached, counts in side_by_side(filter_box, boxes):
        convergence[reached.window] += counts
    return Filtered(values, convergence, has_moved)


class _ScaledSettings(NamedTuple):
    """The filter's settings, for the scaled lengths of `step.py`."""

    spacing: tuple[np.float32, ...]  # a pixel's side along each axis, in units of the shortest
    per_pixel: tuple[np.float32, ...]  # the scaled length of each
    per_value: np.float32  # the scaled length of a difference of 1 in value
    stop: np.float32  # a path ends after a step whose squared scaled length is under this
    squared_limit: np.float32  # a path stays less than the root of this, in shortest sides, from its start


class _Work(NamedTuple):
    """Room for the paths that move together, since the kernel cannot allocate.

    The paths that have not ended fill the first *slots*, with no gaps.
    """

    columns: Array  # (slot,): where each began, counted from the first of them
    paths: Array  # (axis, slot): how far each has come along each axis, and its value in each channel
    sums: Array  # (sum, slot): of its window
    step_lengths: Array  # (slot,): the squared scaled length of its last step
    spread: Array  # (sum, path, lane): those of LANES paths, as `window_sums` leaves them
    ends: Array  # (axis, column): `paths`, by where they began

    @classmethod
    def for_axes(cls, n_axes: int) -> Self:
        return cls(
            columns=np.zeros(_N_SLOTS, np.uint32),
            paths=np.zeros((n_axes, _N_SLOTS), np.float32),
            sums=np.zeros((n_axes + 1, _N_SLOTS), np.float32),
            step_lengths=np.zeros(_N_SLOTS, np.float32),
            spread=np.zeros((n_axes + 1, LANES, LANES), np.float32),
            ends=np.zeros((n_axes, _N_SLOTS), np.float32),
        )


@cache
def _climber(n_positions: int, n_channels: int, radius: int, pitch: int) -> Callable[..., Any]:
    """Make the kernel that follows the paths from a box of the image, for one kind of image and one window.

    It adds how far they move to `values` (c, z, y, x), and how many end at each pixel of the area to the flat `counts`.
    """
    n_axes = n_positions + n_channels
    sum_first = first_sums(n_positions, n_channels, radius)
    sum_window = window_sums(n_positions, n_channels, radius, pitch)

    @helper
    def begin(planes: Array, row: int, column: int, slices: Slices, n_paths: int, disc: Disc, work: _Work) -> None:
        """Start paths at the pixels from `row` and `column` of the area on, and sum their first windows."""
        for slot in range(n_paths):
            work.columns[slot] = slot
        for first in range(0, n_paths, LANES):
            for axis in range(n_positions):
                store(work.paths, axis * _N_SLOTS + first, splat(0))
            for channel in range(n_channels):
                own_values = load(planes[channel, row], column + first)
                store(work.paths, (n_positions + channel) * _N_SLOTS + first, own_values)
            sum_first(planes, row, column + first, slices, disc, work.sums, first)

    @helper
    def sum_windows(
        blocks: Array, row: int, column: int, slices: Slices, n_moving: int, per_pixel: Any, work: _Work
    ) -> None:
        """Sum the windows of the paths that have not ended."""
        for first in range(0, n_moving, LANES):
            for place in range(min(n_moving - first, LANES)):
                slot = np.uint64(first + place)
                own_column = column + work.columns[slot]
                sum_window(blocks, row, own_column, slices, work.paths[:, slot], per_pixel, work.spread, place)
            for axis in range(n_axes + 1):
                store(work.sums, axis * _N_SLOTS + first, totals(work.spread, axis * LANES * LANES))

    @pixel_kernel
    def climb(
        area: Area,
        area_corner: Shape,
        slices: Slices,
        strides: Shape,
        box: Corners,
        disc: Disc,
        settings: _ScaledSettings,
        work: _Work,
        values: Array,
        counts: Array,
    ) -> None:
        (front, top, left), (back, bottom, right) = box
        area_front, area_top, area_left = area_corner
        for z in range(front, back):
            for x in range(left, right, _N_SLOTS):
                n_paths = min(right - x, _N_SLOTS)
                for y in range(top, bottom):
                    row = (z - area_front) * slices.height + y - area_top
                    column = x - area_left
                    begin(area.planes, row, column, slices, n_paths, disc, work)
                    n_moving = n_paths
                    for _ in range(_MAX_STEPS):
                        for first in range(0, n_moving, LANES):
                            _take_steps(work, n_axes, first, settings)
                        n_moving = _drop_ended(work, n_axes, n_moving, settings.stop)
                        if n_moving == 0:
                            break
                        sum_windows(area.blocks, row, column, slices, n_moving, settings.per_pixel, work)

                    for channel in range(n_channels):
                        filtered = values[channel, z, y, x:]
                        starts = area.planes[channel, row, column:]
                        ends = work.ends[n_positions + channel]
                        for path in range(n_paths):
                            filtered[path] += (ends[path] - starts[path]) / settings.per_value
                    _count_ends(work.ends, n_paths, row * area.planes.shape[2] + column, strides, area.planes, counts)

    return climb


@helper
def _take_steps(work: _Work, n_axes: int, slot: int, settings: _ScaledSettings) -> None:
    """Move the LANES paths from `slot` on to their windows' means. A step past the limit gets the length 0."""
    paths = work.paths
    sums = work.sums
    per_weight = 1 / load(sums, n_axes * _N_SLOTS + slot)
    n_positions = len(settings.spacing)
    squared_distance = splat(0)
    for axis in range(n_positions):
        place = axis * _N_SLOTS + slot
        distance = (load(paths, place) + load(sums, place) * per_weight) * settings.spacing[axis]
        squared_distance += distance * distance
    # This is false for NaN and infinity too, which a window without any weight gives.
    is_within_limit = squared_distance < settings.squared_limit
    squared_length = splat(0)
    for axis in range(n_axes):
        place = axis * _N_SLOTS + slot
        step = where(is_within_limit, load(sums, place) * per_weight, 0)
        store(paths, place, load(paths, place) + step)
        scaled_step = step * settings.per_pixel[axis] if axis < n_positions else step
        squared_length += scaled_step * scaled_step
    store(work.step_lengths, slot, squared_length)


@helper
def _drop_ended(work: _Work, n_axes: int, n_moving: int, stop: float) -> int:
    """Note in `ends` where the moving paths are, close up those that go on, and return their number.

    Each path is written just past the end of the new list, which then grows by 1 or by 0. That avoids a branch which
    the processor could not predict. It is safe in place, since writing never gets ahead of reading.
    """
    n_left = 0
    for slot in range(n_moving):
        column = work.columns[slot]
        work.columns[np.uint64(n_left)] = column
        for axis in range(n_axes):
            coordinate = work.paths.flat[axis * _N_SLOTS + slot]
            work.ends.flat[axis * _N_SLOTS + column] = coordinate
            work.paths.flat[np.uint64(axis * _N_SLOTS + n_left)] = coordinate
        n_left += work.step_lengths[slot] > stop
    return n_left


@helper
def _count_ends(ends: Array, n_paths: int, first_start: int, strides: Shape, planes: Array, counts: Array) -> None:
    """Add paths to M. They began at consecutive pixels of the area, from the flat index `first_start` on."""
    for x in range(n_paths):
        start = first_start + x
        end = np.int64(start)
        for axis in range(len(strides)):
            end += int(np.rint(ends[axis, x])) * strides[axis]
        # A path can end in a hole of the mask; it then counts where it started.
        counted_at = end if planes.flat[np.uint64(end)] < ABSENT else start
        counts[np.uint64(counted_at)] += planes.flat[np.uint64(start)] < ABSENT  # a no-data pixel adds 0
