"""A binary min-heap in two arrays, ordered by key and then by item, so that ties have one order.

Entry i is (keys[i], items[i]), and does not come after its children 2i + 1 and 2i + 2. The caller keeps the size.
"""

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper


@helper
def _before(key: float, item: int, other_key: float, other_item: int) -> bool:
    """Compare two entries, with `|` and `&` so that there is no branch to mispredict."""
    return (key < other_key) | ((key == other_key) & (item < other_item))


@helper
def push(keys: Array, items: Array, size: int, key: float, item: int) -> int:
    """Add an entry, and return the new size. The arrays must have room."""
    hole = size
    while hole:
        above = (hole - 1) >> 1
        if not _before(key, item, keys[above], items[above]):
            break
        keys[hole] = keys[above]
        items[hole] = items[above]
        hole = above
    keys[hole] = key
    items[hole] = item
    return size + 1


@helper
def pop(keys: Array, items: Array, size: int) -> int:
    """Remove entry 0, the smallest, and return the new size.

    The hole sinks to the bottom, and the last entry rises from there. That takes one comparison a level instead
    of two, and the last entry seldom rises far.
    """
    last = size - 1
    hole = 0
    while 2 * hole + 1 < last:
        child = 2 * hole + 1
        # The right child may be the last entry itself. If it moves up, its copy below stays outside the heap.
        child += _before(keys[child + 1], items[child + 1], keys[child], items[child])
        keys[hole] = keys[child]
        items[hole] = items[child]
        hole = child
    push(keys, items, hole, keys[last], items[last])  # a push lets its entry rise from the place that it is given
    return last
