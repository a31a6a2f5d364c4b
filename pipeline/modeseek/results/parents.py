"""In which region of another label image each region lies."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.results.windows import BLOCK, WindowReader


def find_parents(labels: WindowReader, parents: WindowReader, shape: tuple[int, int]) -> Array:
    """For each label but 0, in order, find the parent that has most of its pixels.

    The parent 0 competes like any other, and the lowest label wins a tie.
    """
    by_block = [_overlaps(labels(box.window), parents(box.window)) for box in Box.of(shape).squares(BLOCK)]
    pairs, areas = _added(*map(np.concatenate, zip(*by_block, strict=True)))
    label = pairs >> 32
    best_first = np.lexsort((-areas, label))  # it is stable, and the pairs are in order of parent
    found, firsts = np.unique(label[best_first], return_index=True)
    return pairs[best_first[firsts[found > 0]]].astype(np.uint32)


def _overlaps(labels: Array, parents: Array) -> tuple[Array, Array]:
    """Give the pairs that occur, each with its label in the high 32 bits and its parent in the low, and their areas."""
    pairs = (labels.astype(np.uint64) << 32 | parents).ravel()
    # Neighbours are mostly of one pair, so runs are far fewer to sort than pixels.
    starts = np.flatnonzero(np.append(True, pairs[1:] != pairs[:-1]))
    return _added(pairs[starts], np.diff(starts, append=pairs.size))


def _added(pairs: Array, areas: Array) -> tuple[Array, Array]:
    distinct, places = np.unique(pairs, return_inverse=True)
    return distinct, np.bincount(places, areas)
