"""How many pixels the regions of two label images share."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.results.windows import BLOCK, WindowReader


class Overlaps(NamedTuple):
    """Each pair of labels that occurs, 0 included, in order of the first and then of the second."""

    first: Array
    second: Array
    pixels: Array

    @classmethod
    def of(cls, first: Array, second: Array, weights: Array | None = None) -> Self:
        """Count the pairs in two equally shaped arrays of labels below 2**32, or add up their `weights`."""
        # Two 32-bit numbers in one sort as the pair does.
        keys = (first.astype(np.uint64) << 32 | second.astype(np.uint64)).ravel()
        if weights is None:  # neighbours are mostly of one pair, so runs are far fewer to sort than pixels
            begins_run = np.ones(keys.size, bool)
            begins_run[1:] = keys[1:] != keys[:-1]
            weights = np.diff(np.flatnonzero(begins_run), append=keys.size)
            keys = keys[begins_run]
        pairs, pair_of_key = np.unique(keys, return_inverse=True)
        pixels = np.bincount(pair_of_key, weights).astype(np.int64)
        return cls((pairs >> 32).astype(np.int64), (pairs & 0xFFFFFFFF).astype(np.int64), pixels)

    @classmethod
    def summed(cls, parts: Iterable["Overlaps"]) -> Self:
        """Join those of one or more parts of the images."""
        first, second, pixels = map(np.concatenate, zip(*parts, strict=True))
        return cls.of(first, second, pixels)

    @classmethod
    def read(cls, first: WindowReader, second: WindowReader, shape: tuple[int, int]) -> Self:
        """Compare two whole images, a block at a time."""
        return cls.summed(cls.of(first(box.window), second(box.window)) for box in Box.of(shape).squares(BLOCK))
