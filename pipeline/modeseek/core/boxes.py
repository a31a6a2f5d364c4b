"""Boxes of an image, and its blocks. An ordinary image is one block; the blocks of a large one are its tiles."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array

Window = tuple[slice, slice]
_BAND_VALUES = 2**17


class Box(NamedTuple):
    """Rows top..bottom and columns left..right. As in a slice, `bottom` and `right` are not included."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, shape: Sequence[int]) -> Self:
        """All of an image."""
        return cls(0, 0, shape[0], shape[1])

    @property
    def window(self) -> Window:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    @property
    def corner(self) -> tuple[int, int]:
        return self.top, self.left

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    def grown(self, margin: int, shape: Sequence[int]) -> Self:
        """With a margin on every side, as far as an image of that shape goes."""
        top, left, bottom, right = self
        return type(self)(
            max(top - margin, 0), max(left - margin, 0), min(bottom + margin, shape[0]), min(right + margin, shape[1])
        )

    def within(self, outer: "Box") -> Self:
        """This box in the coordinates of an array that covers `outer`."""
        return type(self)(
            self.top - outer.top, self.left - outer.left, self.bottom - outer.top, self.right - outer.left
        )

    def overlap(self, other: "Box") -> Self:
        """The part that both boxes cover. If they do not meet, a side of its shape is 0 or negative."""
        return type(self)(
            max(self.top, other.top),
            max(self.left, other.left),
            min(self.bottom, other.bottom),
            min(self.right, other.right),
        )

    def from_even_corner(self) -> Self:
        """Extended by at most a pixel up and to the left, so that `top` and `left` are even."""
        return type(self)(self.top - self.top % 2, self.left - self.left % 2, self.bottom, self.right)

    def bands(self, n_channels: int = 1) -> list["Box"]:
        """The box cut into rows, so few that what is computed from them stays in the processor's cache."""
        rows = max(1, _BAND_VALUES // max(n_channels * (self.right - self.left), 1))
        return [
            self._replace(top=top, bottom=min(top + rows, self.bottom)) for top in range(self.top, self.bottom, rows)
        ]

    def squares(self, side: int) -> list["Box"]:
        """The box cut up in raster order."""
        corners = product(range(self.top, self.bottom, side), range(self.left, self.right, side))
        return [Box(top, left, min(top + side, self.bottom), min(left + side, self.right)) for top, left in corners]


class Frame(NamedTuple):
    """A block's box within its image.

    A block's label images also cover a ring of one pixel around the box. So every pair of neighbours lies
    within some block, and blocks meet on pixels that both have labelled.
    """

    box: Box
    image_shape: tuple[int, int]

    @property
    def is_whole(self) -> bool:
        """Whether this is the image's only block. It then has no ring, and nothing to join."""
        return self.box == (0, 0, *self.image_shape)

    @property
    def ringed(self) -> Box:
        """The box and its ring, as far as the image goes."""
        return self.box.grown(1, self.image_shape)

    @property
    def inner(self) -> Box:
        """The box in the coordinates of the ringed box."""
        return self.box.within(self.ringed)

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
        height, width = self.ringed.shape
        inner = self.inner
        top = 2 if inner.top else 0
        left = 2 if inner.left else 0
        bottom = height - 2 if inner.bottom < height else height
        right = width - 2 if inner.right < width else width
        is_shared = valid.copy()
        is_shared[top:bottom, left:right] = False
        return np.flatnonzero(is_shared)

    def in_image(self, flat: Array) -> Array:
        """Turn flat indices in the ringed box into flat indices in the image."""
        y, x = np.divmod(flat.astype(np.int64), self.ringed.shape[1])
        return (y + self.ringed.top) * self.image_shape[1] + x + self.ringed.left


class Blocks(NamedTuple):
    """The squares of one side that cover an image, numbered in raster order."""

    shape: tuple[int, int]
    side: int

    @classmethod
    def one(cls, shape: tuple[int, int]) -> Self:
        return cls(shape, max(shape))

    @property
    def n_across(self) -> int:
        return -(-self.shape[1] // self.side)

    @property
    def n_blocks(self) -> int:
        n_down = -(-self.shape[0] // self.side)
        return n_down * self.n_across

    def frame(self, index: int) -> Frame:
        row, column = divmod(index, self.n_across)
        square = Box(row * self.side, column * self.side, (row + 1) * self.side, (column + 1) * self.side)
        return Frame(square.overlap(Box.of(self.shape)), self.shape)

    def meeting(self, box: Box) -> list[int]:
        """List the blocks that have a pixel of a box."""
        rows = range(box.top // self.side, (box.bottom - 1) // self.side + 1)
        columns = range(box.left // self.side, (box.right - 1) // self.side + 1)
        return [row * self.n_across + column for row in rows for column in columns]
