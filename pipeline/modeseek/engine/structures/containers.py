"""A hash table of 64-bit keys, and a min-heap ordered by key and then by item, that kernels can use.

Products wrap around at 64 bits. They are unsigned, since the compiler takes it that signed ones never overflow.
No result of the engine depends on where in a table a key lands.

Entry i of a heap is (keys[i], items[i]), and does not come after its children 2i + 1 and 2i + 2.
The caller keeps the size.
"""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper

# Odd, so that different keys have different products. Each bit of a key stirs all higher bits of its product.
_MULTIPLIER = np.uint64(0x5851F42D4C957F2D)


@helper
def _stirred(key: np.uint64) -> np.int64:
    return np.int64(key * _MULTIPLIER)


@helper
def fold(key: int, cell: np.float32) -> np.int64:
    """Extend the key of a grid cell by one more coordinate, given in cell sides."""
    # The bits of the whole number stand for it, since converting it would be slow and could overflow.
    whole = np.float32(np.floor(cell) + np.float32(0))  # the sum turns -0 into 0
    mixed = _stirred(np.uint64(key) + np.uint64(whole.view(np.uint32)))
    return mixed ^ (mixed >> 29)  # brings the well-mixed high bits down


@helper
def pair_key(a: int, b: int) -> np.int64:
    """Pack two numbers in 0..2**31 - 1 into one key, the smaller in the high 32 bits."""
    return np.int64(min(a, b)) << 32 | np.int64(max(a, b))


@helper
def bucket_of(key: int, n_buckets: int) -> int:
    """Spread keys that are not mixed yet, such as a `pair_key`, over a power of two of buckets."""
    return (_stirred(np.uint64(key)) >> 33) & (n_buckets - 1)


def new_table(n_keys: int) -> Array:
    """Make an empty hash table that `n_keys` fill to at most half.

    It has a power of two of slots. Each holds the number of a key, from 1, or 0 while it is free. The keys
    themselves are in another array, at their numbers, which keeps the table small enough for the processor's cache.
    """
    return np.zeros(1 << (2 * n_keys - 1).bit_length(), np.uint32)


@helper
def slot_of(table: Array, keys: Array, key: int) -> np.uint32:
    """Find the slot of a `new_table` that holds the key's number, or else the free slot where that belongs.

    The key must be mixed already, as `fold` leaves it, and the table must have a free slot. `keys[0]` must exist.
    """
    slot = np.uint32((key >> 7) & (table.size - 1))
    # One branch for both tests is nearly always predicted, whether or not the key is new.
    while min(np.uint64(table[slot]), np.uint64(keys[table[slot]] ^ key)):
        slot = np.uint32((slot + 1) & (table.size - 1))
    return slot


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
