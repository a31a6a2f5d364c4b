"""The region adjacency graph of a label image, with sums over its regions and borders.

Region r is the pixels with label r + 1; label 0 is no-data and belongs to no region. A border is all the pairs
of 4-neighbours that have one pixel in each of two regions.
"""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.structures.hashing import bucket_of, pair_key
from modeseek.engine.structures.label_tables import relabel

# Values are rounded to multiples of this before they are summed. In float64 such sums are exact up to 2**37, so
# their order does not matter, and the sums of tiles add up to those of the whole image.
QUANTUM = 2.0**-16

# The column of `region_sums` that counts pixels. The sums of the planes follow it.
REGION_AREA = 0

# The cache of recently seen borders: its rows, few enough for the processor's cache, and its columns.
_N_RECENT = 2**14
_KEY = 0
_NUMBER = 1


class RegionGraph(NamedTuple):
    """Regions and the borders between them, each with a row of sums that add up when regions merge.

    Whoever makes a graph says what its columns are.
    """

    regions: Array  # (region, column)
    ends: Array  # (border, 2): the two regions of each border, the smaller first; the rows are sorted
    borders: Array  # (border, column)


class Contacts(NamedTuple):
    """The pairs of pixels that borders consist of. Sums along borders are made from them."""

    ends: Array  # (border, 2): as in a `RegionGraph`
    border: Array  # (pair,): the border that each pair lies on
    pixels: Array  # (pair, 2): flat indices, the left or upper pixel first


def keys_of(ends: Array) -> Array:
    """Pack each row of `ends` into one number, as `pair_key` does. The keys sort as the rows do."""
    return _pack(ends[:, 0], ends[:, 1])


def _pack(smaller: Array, larger: Array) -> Array:
    return (smaller.astype(np.int64, copy=False) << 32) | larger


def _unpack(keys: Array) -> Array:
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1)


def contract(ends: Array, sums: Array, groups: Array) -> tuple[Array, Array]:
    """Merge each region i into `groups[i]`, and return the `ends` and `sums` of the borders that remain.

    Borders inside a group vanish, and those between the same two groups are added up.
    """
    a, b = groups[ends].astype(np.int64).T
    remains = a != b
    keys, new_border = np.unique(_pack(np.minimum(a, b), np.maximum(a, b))[remains], return_inverse=True)
    return _unpack(keys), add_by(new_border, sums[remains], keys.size)


def add_by(groups: Array, rows: Array, n_groups: int) -> Array:
    """Add up the `rows` (n, k) of each group, in float64. Row i belongs to `groups[i]`."""
    sums = np.zeros((n_groups, rows.shape[1]))
    _add_by(plain(groups, np.int64), plain(rows, np.float64), sums)
    return sums


@pixel_kernel
def _add_by(groups: Array, rows: Array, sums: Array) -> None:
    for row in range(groups.size):
        for column in range(rows.shape[1]):
            sums[groups[row], column] += rows[row, column]


def find_contacts(labels: Array, box: Box | None = None) -> Contacts:
    """List the pairs of 4-neighbours that lie in different regions, and group them into borders.

    With a box, list only the pairs whose left or upper pixel is in it. Boxes that tile an image then have each
    pair exactly once.
    """
    labels = plain(labels, np.uint32)
    # Two pairs a pixel, and a spare row that the kernels write ahead to. Pages that stay untouched cost nothing.
    most_pairs = 2 * labels.size + 1
    pixels = np.empty((most_pairs, 2), np.uint32)
    numbers = np.empty(most_pairs, np.uint32)
    keys = np.empty(most_pairs, np.int64)

    n_pairs = _list_pairs(labels, tuple(box or Box.of(labels.shape)), pixels)
    pixels = pixels[:n_pairs]
    numbers = numbers[:n_pairs]

    recent = np.zeros((_N_RECENT, 2), np.int64)  # no pair has the key 0
    n_keys = _number_pairs(labels.ravel(), pixels, recent, keys, numbers)
    distinct_keys, border_of_number = np.unique(keys[:n_keys], return_inverse=True)
    ends = _unpack(distinct_keys) - 1  # from labels to regions
    return Contacts(ends, relabel(border_of_number, numbers, out=numbers), pixels)


@pixel_kernel
def _list_pairs(labels: Array, box: tuple[int, int, int, int], pixels: Array) -> int:
    """Write the pairs to `pixels`, and return their number.

    The loop has no branch. Every candidate is written to the next free row, and the count moves past it only if
    it is a pair. At the image's edge a pixel stands in for its missing neighbour, which never makes a pair.
    Unsigned indices spare numba's check for negative ones.
    """
    height, width = labels.shape
    top, left, bottom, right = box
    flat = labels.flat
    n_pairs = 0
    for y in range(top, bottom):
        last_in_row = (y + 1) * width - 1
        step_down = width if y + 1 < height else 0
        for here in range(y * width + left, y * width + right):
            for there in (min(here + 1, last_in_row), here + step_down):
                a = flat[np.uint64(here)]
                b = flat[np.uint64(there)]
                pixels[np.uint64(n_pairs), 0] = here
                pixels[np.uint64(n_pairs), 1] = there
                n_pairs += (a != b) & (min(a, b) > 0)
    return n_pairs


@pixel_kernel
def _number_pairs(labels: Array, pixels: Array, recent: Array, keys: Array, numbers: Array) -> int:
    """Number the pairs so that `keys[numbers[pair]]` is the key of a pair's two labels. Return the count of keys.

    This leaves far fewer keys to sort than there are pairs. `recent` remembers one key in each slot. A key that
    it has forgotten gets a second number, which the sort then finds to be the same border.
    """
    n_keys = 0
    for pair in range(numbers.size):
        key = pair_key(labels[pixels[pair, 0]], labels[pixels[pair, 1]])
        keys[np.uint64(n_keys)] = key  # stays only if the count moves past it
        slot = bucket_of(key, _N_RECENT)
        is_new = recent[slot, _KEY] != key
        number = n_keys if is_new else recent[slot, _NUMBER]
        numbers[pair] = number
        recent[slot, _NUMBER] = number
        recent[slot, _KEY] = key
        n_keys += is_new
    return n_keys


def region_sums(labels: Array, planes: Array, n_regions: int) -> Array:
    """Sum the `planes` (c, y, x) over each region. A region's row is its area, then the sum of each plane."""
    by_label = np.zeros((n_regions + 1, 1 + len(planes)))
    _region_sums(plain(labels, np.uint32), plain(planes, np.float32), by_label)
    return by_label[1:]


@pixel_kernel
def _region_sums(labels: Array, planes: Array, sums: Array) -> None:
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            sums[labels[y, x], REGION_AREA] += 1
            for c in range(planes.shape[0]):
                sums[labels[y, x], 1 + c] += np.rint(planes[c, y, x] * (1 / QUANTUM)) * QUANTUM
