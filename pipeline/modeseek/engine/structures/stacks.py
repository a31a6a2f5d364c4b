"""Sum over regions by stacks: the stretches of a column that have one label.

Adding each pixel to its region's row is slow, since every addition waits for the one before. So a kernel walks down
a strip of WORD columns, and keeps a running sum for each column. Adding a row of pixels to those takes a few vector
instructions. Only where a stack ends does its sum go to its region::

    for y in range(top, bottom + 1):
        for x in ones(stack_ends(labels, y * width + left, width, count, y == top or y == bottom)):
            ...  # hand over the sum of column x, and begin again
        ...  # add row y, unless it is `bottom`
"""

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper
from modeseek.engine.compiler.simd import prefetch
from modeseek.engine.compiler.words import WORD, Word, differing, first_bits

# The processor does not foresee a walk down a strip, so labels are asked for this many rows ahead.
_ROWS_AHEAD = 8
_LABELS_PER_CACHE_LINE = 16


@helper
def stack_ends(labels: Array, start: int, width: int, count: int, ends_all: bool) -> Word:
    """Ask whether a stack ends above each of `count` pixels, from the index `start` of the flat `labels`."""
    for x in range(0, WORD + 1, _LABELS_PER_CACHE_LINE):
        prefetch(labels, start + _ROWS_AHEAD * width + x)
    return first_bits(count) if ends_all else differing(labels, start, start - width, count)
