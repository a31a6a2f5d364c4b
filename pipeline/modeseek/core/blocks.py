"""How an image is cut into blocks. An ordinary image is one block; the blocks of a large one are its tiles."""

from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box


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
