"""Boxes of an image, and its blocks. An ordinary image is one block; the blocks of a large one are its tiles.

All of it is by axis, in the order of an array's, for any number of axes.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise, product
from operator import add, sub
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from modeseek.core.arrays import Array

Shape = tuple[int, ...]
Window = tuple[Any, ...]  # of slices. numpy's stubs refuse any number of those after an ellipsis
# A box as a plain tuple, which numba dispatches on several times as fast as on a named one.
Corners = tuple[tuple[int, ...], ...]
# One length for every axis, or one for each.
Lengths = int | Sequence[int]
Number = TypeVar("Number", int, float)
_BAND_VALUES = 2**17


class Box(NamedTuple):
    """The pixels from `start` to `stop` along each axis. As in a slice, `stop` is not included."""

    start: tuple[int, ...]
    stop: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int]) -> Self:
        """All of an image."""
        return cls((0,) * len(shape), tuple(shape))

    @classmethod
    def at(cls, start: Sequence[int], lengths: Lengths) -> Self:
        return cls(tuple(start), tuple(map(add, start, _by_axis(lengths, len(start)))))

    @classmethod
    def spanning(cls, spans: Iterable[tuple[int, int]]) -> Self:
        """The box with a start and a stop for each axis."""
        return cls(*zip(*spans, strict=True))

    @classmethod
    def of_window(cls, window: Window) -> Self:
        """The box of slices that each have a start and a stop."""
        return cls.spanning((part.start, part.stop) for part in window)

    @classmethod
    def around(cls, boxes: Iterable["Box"]) -> Self:
        """The smallest box that holds all of these."""
        starts, stops = zip(*boxes, strict=True)
        return cls(tuple(map(min, zip(*starts, strict=True))), tuple(map(max, zip(*stops, strict=True))))

    @property
    def spans(self) -> list[tuple[int, int]]:
        return list(zip(self.start, self.stop, strict=True))

    @property
    def window(self) -> Window:
        return tuple(map(slice, self.start, self.stop))

    @property
    def shape(self) -> Shape:
        return tuple(map(sub, self.stop, self.start))

    @property
    def in_3d(self) -> Corners:
        """For a kernel that takes a plane as a volume of one slice."""
        return in_3d(self.start, 0), in_3d(self.stop, 1)

    def holds(self, point: Sequence[float]) -> bool:
        return all(start <= place < stop for place, (start, stop) in zip(point, self.spans, strict=True))

    def grown(self, margin: Lengths, shape: Sequence[int] | None = None) -> Self:
        """With a margin at both ends of each axis, but only as far as an image of `shape` goes."""
        margins = _by_axis(margin, len(self.start))
        grown = type(self)(tuple(map(sub, self.start, margins)), tuple(map(add, self.stop, margins)))
        return grown if shape is None else grown.overlap(Box.of(shape))

    def within(self, outer: "Box") -> Self:
        """This box in the coordinates of an array that covers `outer`."""
        return type(self)(tuple(map(sub, self.start, outer.start)), tuple(map(sub, self.stop, outer.start)))

    def overlap(self, other: "Box") -> Self:
        """The part that both boxes cover. If they do not meet, a side of its shape is 0 or negative."""
        return type(self)(tuple(map(max, self.start, other.start)), tuple(map(min, self.stop, other.stop)))

    def along(self, axis: int, start: int, stop: int) -> Self:
        """With another span along one axis."""
        spans = self.spans
        spans[axis] = start, stop
        return self.spanning(spans)

    def aligned(self, step: int) -> Self:
        """Extended backwards, so that it starts at a multiple of `step` along each axis."""
        return self._replace(start=tuple(start - start % step for start in self.start))

    def rims(self, width: Lengths) -> list[Self]:
        """The slabs just inside each face: the two ends of the first axis, then those of the next."""
        rims = []
        for axis, ((start, stop), depth) in enumerate(zip(self.spans, _by_axis(width, len(self.start)), strict=True)):
            rims.append(self.along(axis, start, min(start + depth, stop)))
            rims.append(self.along(axis, max(stop - depth, start), stop))
        return rims

    def bands(self, n_channels: int = 1) -> list[Self]:
        """The box cut along its first axis, so thin that the work on a band stays in the processor's cache."""
        others = [max(length, 1) for length in self.shape[1:]]
        return self.tiles((max(1, _BAND_VALUES // (n_channels * math.prod(others))), *others))

    def tiles(self, lengths: Lengths) -> list[Self]:
        """The box cut up in raster order. The last tiles along an axis may be shorter."""
        by_axis = zip(self.spans, _by_axis(lengths, len(self.start)), strict=True)
        return self._between([*range(start, stop, length), stop] for (start, stop), length in by_axis)

    def evenly(self, most: Lengths) -> list[Self]:
        """The box cut into few parts of nearly equal size, since a sliver may cost almost as much as they do."""
        edges = []
        for (start, stop), longest in zip(self.spans, _by_axis(most, len(self.start)), strict=True):
            n_parts = math.ceil((stop - start) / longest)
            edges.append([start + (stop - start) * part // n_parts for part in range(n_parts + 1)])
        return self._between(edges)

    @classmethod
    def _between(cls, edges_by_axis: Iterable[list[int]]) -> list[Self]:
        return list(map(cls.spanning, product(*map(pairwise, edges_by_axis))))


def in_3d(by_axis: Sequence[Number], along_z: Number) -> tuple[Number, ...]:
    """Give what a plane has along y and x an entry for z too. That of a volume stays as it is."""
    return tuple(by_axis) if len(by_axis) == 3 else (along_z, by_axis[0], by_axis[1])


def _by_axis(lengths: Lengths, n_axes: int) -> Sequence[int]:
    return lengths if isinstance(lengths, Sequence) else (lengths,) * n_axes


class Frame(NamedTuple):
    """A block's box within its image.

    A block's label images also cover a ring of one pixel around the box. So every pair of neighbours lies
    within some block, and blocks meet on pixels that both have labelled.
    """

    box: Box
    image_shape: Shape

    @property
    def is_whole(self) -> bool:
        """Whether this is the image's only block. It then has no ring, and nothing to join."""
        return self.box == Box.of(self.image_shape)

    @property
    def ringed(self) -> Box:
        """The box and its ring, as far as the image goes."""
        return self.box.grown(1, self.image_shape)

    @property
    def inner(self) -> Box:
        """The box in the coordinates of the ringed box."""
        return self.box.within(self.ringed)

    @property
    def ring(self) -> list[Box]:
        """The ring's slabs, in the coordinates of the ringed box. They overlap at its corners."""
        return [rim for rim in Box.of(self.ringed.shape).rims(1) if min(rim.overlap(self.inner).shape) <= 0]

    def is_inner(self) -> Array:
        """Mark the pixels of the ringed box that are the block's own."""
        inside = np.zeros(self.ringed.shape, bool)
        inside[self.inner.window] = True
        return inside

    def shared_pixels(self, valid: Array) -> Array:
        """List, as flat indices in the ringed box, the valid pixels that another block labels too.

        Those are the ring, and the block's own pixels beside the ring, which are in the other block's ring.
        """
        if self.is_whole:
            return np.empty(0, np.int64)
        is_shared = np.zeros(valid.shape, bool)
        for slab in self.ring:
            window = slab.grown(1, valid.shape).window
            is_shared[window] = valid[window]
        return np.flatnonzero(is_shared)

    def in_image(self, flat: Array) -> Array:
        """Turn flat indices in the ringed box into flat indices in the image."""
        places = np.unravel_index(flat, self.ringed.shape)
        return np.ravel_multi_index(tuple(map(add, places, self.ringed.start)), self.image_shape)


class Blocks(NamedTuple):
    """The tiles of one shape that cover an image, numbered in raster order."""

    shape: Shape
    tile: Shape

    @classmethod
    def one(cls, shape: Shape) -> Self:
        return cls(shape, shape)

    @property
    def grid(self) -> Shape:
        """How many blocks there are along each axis."""
        return tuple(math.ceil(length / side) for length, side in zip(self.shape, self.tile, strict=True))

    @property
    def n_blocks(self) -> int:
        return math.prod(self.grid)

    def frame(self, index: int) -> Frame:
        start = [int(place) * side for place, side in zip(np.unravel_index(index, self.grid), self.tile, strict=True)]
        return Frame(Box.at(start, self.tile).overlap(Box.of(self.shape)), self.shape)

    def holding(self, places: Sequence[Array]) -> Array:
        """Give the block of each pixel, from its coordinates by axis."""
        return np.ravel_multi_index([place // side for place, side in zip(places, self.tile, strict=True)], self.grid)

    def meeting(self, box: Box) -> list[int]:
        """List the blocks that have a pixel of a box."""
        by_axis = zip(box.spans, self.tile, strict=True)
        firsts = np.ix_(*(range(start - start % side, stop, side) for (start, stop), side in by_axis))
        return self.holding(firsts).ravel().tolist()
