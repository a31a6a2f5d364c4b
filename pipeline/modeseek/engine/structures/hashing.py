"""Multiplicative hashing of 64-bit keys, and a hash table that kernels can use.

Products wrap around at 64 bits. No result of the engine depends on where in a table a key lands.
"""

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper

# Odd, so that different keys have different products. Each bit of a key stirs all higher bits of its product.
MULTIPLIER = 0x5851F42D4C957F2D


@helper
def fold(key: int, cell: float) -> np.int64:
    """Extend the key of a grid cell by one more coordinate, given in cell sides."""
    mixed = (key + np.int64(np.floor(cell))) * MULTIPLIER
    return mixed ^ (mixed >> 29)  # brings the well-mixed high bits down


@helper
def pair_key(a: int, b: int) -> np.int64:
    """Pack two numbers in 0..2**31 - 1 into one key, the smaller in the high 32 bits."""
    return np.int64(min(a, b)) << 32 | np.int64(max(a, b))


@helper
def bucket_of(key: int, n_buckets: int) -> int:
    """Spread keys that are not mixed yet, such as a `pair_key`, over a power of two of buckets."""
    return (key * MULTIPLIER >> 33) & (n_buckets - 1)


def new_table(n_keys: int) -> Array:
    """Make an empty hash table that `n_keys` fill to less than two thirds.

    It has a power of two of rows. A row is (key, value), and is free while its value is negative.
    """
    return np.full((1 << (n_keys + n_keys // 2).bit_length(), 2), -1, np.int64)


@helper
def slot_of(table: Array, key: int) -> np.uint32:
    """Find the row of a `new_table` that holds the key, or else the free row where it belongs.

    The key must be mixed already, as `fold` leaves it, and the table must have a free row.
    """
    slot = np.uint32((key >> 7) & (len(table) - 1))
    while table[slot, 0] != key and table[slot, 1] >= 0:
        slot = np.uint32((slot + 1) & (len(table) - 1))
    return slot
