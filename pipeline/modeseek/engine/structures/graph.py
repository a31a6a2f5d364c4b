"""The region adjacency graph of a label image, with sums over its regions and borders."""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.structures.disjoint import relabel
from modeseek.engine.structures.hashing import bucket_of, pair_key

# Values are summed as multiples of this. Such sums are exact, so their order does not matter.
QUANTUM = 2.0**-16
_RECENT = 2**14


class Graph(NamedTuple):
    sums: Array  # the `region_sums` of F
    ends: Array  # (border, 2)
    borders: Array  # their `border_sums`


class Contacts(NamedTuple):
    """The pairs of 4-neighbours that lie in different regions, grouped into borders."""

    ends: Array  # (border, 2): region numbers from 0, the smaller first, sorted
    border: Array  # (pair,): the border that each pair lies on
    pixels: Array  # (pair, 2): flat indices, the left or upper pixel first


def keys_of(ends: Array) -> Array:
    """Numbers that sort as the rows of `ends` do."""
    return ends[:, 0].astype(np.int64) << 32 | ends[:, 1]


def _ends_of(keys: Array) -> Array:
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1)


def contract(ends: Array, sums: Array, groups: Array) -> tuple[Array, Array]:
    """The borders, and their sums (border, k), that remain when region i becomes part of `groups[i]`."""
    a, b = groups[ends].astype(np.int64).T
    keys, border = np.unique((np.minimum(a, b) << 32 | np.maximum(a, b))[a != b], return_inverse=True)
    return _ends_of(keys), add_by(border, sums[a != b], keys.size)


def add_by(groups: Array, rows: Array, n_groups: int) -> Array:
    """The sum of the `rows` (n, k) in each group."""
    sums = np.zeros((n_groups, rows.shape[1]))
    _add_by(plain(groups, np.int64), plain(rows, np.float64), sums)
    return sums


@pixel_kernel
def _add_by(groups: Array, rows: Array, sums: Array) -> None:
    for row in range(groups.size):
        for column in range(rows.shape[1]):
            sums[groups[row], column] += rows[row, column]


def find_contacts(labels: Array, box: Box | None = None) -> Contacts:
    """With a box, only the pairs whose left or upper pixel is in it."""
    labels, most = plain(labels, np.uint32), 2 * labels.size + 1  # pages that stay untouched cost nothing
    pixels, border, keys = np.empty((most, 2), np.uint32), np.empty(most, np.uint32), np.empty(most, np.int64)
    n_pairs = _list_pairs(labels, tuple(box or Box.of(labels.shape)), pixels)
    pixels, border = pixels[:n_pairs], border[:n_pairs]
    n_keys = _number_pairs(labels.ravel(), pixels, np.zeros((_RECENT, 2), np.int64), keys, border)
    distinct, table = np.unique(keys[:n_keys], return_inverse=True)
    return Contacts(_ends_of(distinct) - 1, relabel(table, border, out=border), pixels)


@pixel_kernel
def _list_pairs(labels: Array, box: tuple[int, int, int, int], pixels: Array) -> int:
    (height, width), (top, left, bottom, right) = labels.shape, box
    flat, n_pairs = labels.flat, 0
    for y in range(top, bottom):
        last, below = (y + 1) * width - 1, width if y + 1 < height else 0
        for here in range(y * width + left, y * width + right):
            for there in (min(here + 1, last), here + below):
                a, b, pair = flat[np.uint64(here)], flat[np.uint64(there)], np.uint64(n_pairs)
                pixels[pair, 0], pixels[pair, 1] = here, there
                n_pairs += (a != b) & (min(a, b) > 0)
    return n_pairs


@pixel_kernel
def _number_pairs(labels: Array, pixels: Array, recent: Array, keys: Array, numbers: Array) -> int:
    """Give each pair the number of its key. A key that `recent` has forgotten gets a second number."""
    n_keys = 0
    for pair in range(numbers.size):
        key = keys[np.uint64(n_keys)] = pair_key(labels[pixels[pair, 0]], labels[pixels[pair, 1]])
        slot = bucket_of(key, _RECENT)
        is_new = recent[slot, 0] != key
        numbers[pair] = recent[slot, 1] = n_keys if is_new else recent[slot, 1]
        recent[slot, 0] = key
        n_keys += is_new
    return n_keys


def region_sums(labels: Array, planes: Array, n_regions: int) -> Array:
    """For each region, its area and then the sum of each of the `planes` (c, y, x)."""
    sums = np.zeros((n_regions + 1, 1 + len(planes)))
    _region_sums(plain(labels, np.uint32), plain(planes, np.float32), sums)
    return sums[1:]


@pixel_kernel
def _region_sums(labels: Array, planes: Array, sums: Array) -> None:
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            sums[labels[y, x], 0] += 1
            for c in range(planes.shape[0]):
                sums[labels[y, x], 1 + c] += np.rint(planes[c, y, x] * (1 / QUANTUM)) * QUANTUM
