"""In which region of another label image each region lies."""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.results.overlaps import Overlaps
from modeseek.results.windows import WindowReader


def find_parents(labels: WindowReader, parents: WindowReader, shape: tuple[int, int]) -> Array:
    """For each label but 0, in order, find the parent that has most of its pixels.

    The parent 0 competes like any other, and the lowest label wins a tie.
    """
    label, parent, pixels = Overlaps.read(labels, parents, shape)
    best_first = np.lexsort((-pixels, label))  # it is stable, and the pairs are in order of parent
    found, firsts = np.unique(label[best_first], return_index=True)
    return parent[best_first[firsts[found > 0]]].astype(np.uint32)
