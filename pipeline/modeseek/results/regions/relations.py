"""Which regions touch, how many pixels those of two label images share, and in which region each lies."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from modeseek.core.arrays import Array
from modeseek.core.boxes import Shape
from modeseek.results.windows import WindowReader, beside, blocks_of, read_with_ring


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
    def read(cls, first: WindowReader, second: WindowReader, shape: Shape) -> Self:
        """Compare two whole images, a block at a time."""
        return cls.summed(cls.of(first(box.window), second(box.window)) for box in blocks_of(shape))


def adjacency(read: WindowReader, shape: Shape) -> pd.DataFrame:
    """List the pairs of labels a < b that touch, with their border's length. Memory holds one block of labels."""
    parts = []
    for box in blocks_of(shape):
        ringed = read_with_ring(read, box, shape)
        own = beside(ringed)
        for step in np.eye(len(shape), dtype=int):
            other = beside(ringed, step)
            differs = own != other
            lesser, greater = np.sort([own[differs], other[differs]], axis=0)
            parts.append(Overlaps.of(lesser[lesser > 0], greater[lesser > 0]))
    a, b, length = Overlaps.summed(parts)
    return pd.DataFrame({"a": a, "b": b, "length": length})


def find_parents(labels: WindowReader, parents: WindowReader, shape: Shape) -> Array:
    """For each label but 0, in order, find the parent that has most of its pixels.

    The parent 0 competes like any other, and the lowest label wins a tie.
    """
    label, parent, pixels = Overlaps.read(labels, parents, shape)
    best_first = np.lexsort((-pixels, label))  # it is stable, and the pairs are in order of parent
    found, firsts = np.unique(label[best_first], return_index=True)
    return parent[best_first[firsts[found > 0]]].astype(np.uint32)
