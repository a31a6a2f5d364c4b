"""What tracking takes and gives."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from modeseek.core.arrays import Array

NONE = -1  # in place of a row

# Given the places of two frames in their list, and the drift from the first to the second, this gives the
# intersection over union of their objects, (before, after).
OverlapReader = Callable[[int, int, Array], sparse.csr_array]


class Frame(NamedTuple):
    """The objects at one time. Lengths are in one unit along all axes."""

    time: int  # in frames, so that one which is missing leaves a hole
    centroids: Array  # (object, axis), from the field's corner
    sizes: Array  # areas or volumes
    traits: Array  # (object, trait): other values that tell objects apart, such as brightness. NaN is unknown
    is_cut: Array  # by the field's edge, so that its size says little


class Ancestry(NamedTuple):
    """A row is an object of a frame. The rows of all frames follow each other."""

    previous: Array  # the row that each continues, or NONE. Two daughters have the same one
    confidence: Array  # the chance that this is right; NaN if there is none, and around a division or a fusion
    may_have_entered: Array  # whether the row may just have come into the field
    drift: Array  # (frame, axis): how far the whole field has moved since the first frame

    @classmethod
    def of_strangers(cls, n_rows: int, n_frames: int, n_axes: int) -> Self:
        """With nothing linked."""
        return cls(np.full(n_rows, NONE), np.full(n_rows, np.nan), np.ones(n_rows, bool), np.zeros((n_frames, n_axes)))


def first_rows(frames: Sequence[Frame]) -> Array:
    """The row of each frame's first object, and last the number of all rows."""
    return np.cumsum([0, *(frame.sizes.size for frame in frames)])


def diameters(sizes: Array, n_axes: int) -> Array:
    """Those of balls of these sizes."""
    unit_ball = math.pi ** (n_axes / 2) / math.gamma(n_axes / 2 + 1)
    return 2 * (sizes / unit_ball) ** (1 / n_axes)


def squared(vectors: Array) -> Array:
    """The squared lengths along the last axis."""
    return np.einsum("...i,...i->...", vectors, vectors)
