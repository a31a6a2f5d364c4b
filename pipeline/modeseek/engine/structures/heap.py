"""A binary min-heap in two arrays, ordered by key and then by item, so that ties have one order."""

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper


@helper
def _before(key: float, item: int, other_key: float, other_item: int) -> bool:
    return (key < other_key) | ((key == other_key) & (item < other_item))


@helper
def push(keys: Array, items: Array, size: int, key: float, item: int) -> int:
    """Add an entry, and return the new size. The arrays must have room."""
    place = size
    while place and _before(key, item, keys[(place - 1) >> 1], items[(place - 1) >> 1]):
        above = (place - 1) >> 1
        keys[place], items[place], place = keys[above], items[above], above
    keys[place], items[place] = key, item
    return size + 1


@helper
def pop(keys: Array, items: Array, size: int) -> int:
    """Remove entry 0, the smallest, and return the new size."""
    size -= 1
    place = 0
    while 2 * place + 1 < size:  # sink the hole to the bottom, then let the last entry rise from it
        child = 2 * place + 1
        child += _before(keys[child + 1], items[child + 1], keys[child], items[child])
        keys[place], items[place], place = keys[child], items[child], child
    push(keys, items, place, keys[size], items[size])
    return size
