"""Rasters of any size as pyramids of arrays that read only what is looked at.

They are no Dask arrays, for the reasons in `results.windows`, and since a slide's graphs would take seconds to build.
The levels of a volume all have every slice, and a viewer reads one slice of them at a time.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape, Window
from modeseek.results.windows import LazyArray, Position, WindowReader, read_window

_MOST_PLAIN_SIDE = 2048  # a larger image is a pyramid
_OVERVIEW_SIDE = 1024
# A store has no pyramid, so an overview of a result reads all of it. Beyond this size, only close views are drawn.
_MOST_OVERVIEW_PIXELS = 6000**2
_LARGEST_CLOSE_STEP = 4


class Resolution(NamedTuple):
    """One level of a pyramid. `read` gives the values (..., y, x) in a window of that level."""

    shape: Shape
    read: WindowReader


def steps_for(shape: Shape) -> list[int]:
    """How many pixels of an image one pixel of each level of its pyramid is."""
    longest = max(shape[-2:])
    if longest <= _MOST_PLAIN_SIDE:
        return [1]
    return [2**level for level in range(math.ceil(math.log2(longest / _OVERVIEW_SIDE)) + 1)]


def thinned(finer: Resolution, step: int) -> Resolution:
    """Take every n-th row and column."""

    def read(window: Window) -> Array:
        in_plane = (slice(part.start * step, part.stop * step, step) for part in window[-2:])
        return read_window(finer.read, finer.shape, (*window[:-2], *in_plane))

    return Resolution((*finer.shape[:-2], *(math.ceil(length / step) for length in finer.shape[-2:])), read)


def remembering(level: Resolution) -> Resolution:
    """Keep the latest window, which is asked for again for each channel, each cut and each thumbnail."""

    @lru_cache(maxsize=1)
    def read(box: Box) -> Array:  # slices cannot be the keys of a cache
        return level.read(box.window)

    return level._replace(read=lambda window: read(Box.of_window(window)))


def held_whole(level: Resolution) -> Resolution:
    """Read all of a small level when any of it is first asked for. A volume is never so small."""
    if len(level.shape) == 3:
        return remembering(level)
    whole = partial(remembering(level).read, Box.of(level.shape).window)
    return level._replace(read=lambda window: whole()[..., *window])


def down_to_overview(own: Sequence[Resolution]) -> list[Resolution]:
    """Add coarser levels to those that a file has, up to an overview."""
    levels = [*own[:-1], *(thinned(own[-1], step) for step in steps_for(own[-1].shape))]
    return [*map(remembering, levels[:-1]), held_whole(levels[-1])]


def has_overview(shape: Shape) -> bool:
    """Tell whether the results of an image of this size are drawn at every zoom."""
    return math.prod(shape[-2:]) <= _MOST_OVERVIEW_PIXELS


def result_pyramid(read: WindowReader, shape: Shape) -> list[Resolution]:
    """Make the pyramid of a uint32 raster of a result. For a slide, its coarse levels are 0."""
    levels = down_to_overview([Resolution(shape, read)])
    if has_overview(shape):
        return levels
    return [
        level if step <= _LARGEST_CLOSE_STEP else level._replace(read=_zeros)
        for level, step in zip(levels, steps_for(shape), strict=True)
    ]


def _zeros(window: Window) -> Array:
    return np.zeros([part.stop - part.start for part in window], np.uint32)


def as_arrays(levels: Sequence[Resolution], table: Array | None = None) -> list[LazyArray]:
    """Give the pyramid of a uint32 raster as arrays, with its values looked up in `table` if there is one."""

    def read(level: Resolution, position: Position, window: Window) -> Array:
        values = level.read(window)
        return values if table is None else table[values]

    return [LazyArray(partial(read, level), level.shape, np.uint32) for level in levels]


def nearest(levels: Sequence[Resolution], shape: Shape) -> Resolution:
    """The level of a shape. A pyramid that has none gives the nearest pixels of the next finer one."""
    finer = [level for level in levels if np.greater_equal(level.shape, shape).all()][-1]
    if finer.shape == shape:
        return finer

    def read(window: Window) -> Array:
        by_axis = [
            np.arange(part.start, part.stop) * theirs // ours
            for part, theirs, ours in zip(window, finer.shape, shape, strict=True)
        ]
        values = finer.read(tuple(slice(places[0], places[-1] + 1) for places in by_axis))
        return values[..., *np.ix_(*(places - places[0] for places in by_axis))]

    return Resolution(shape, read)
