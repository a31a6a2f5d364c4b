"""The region adjacency graph of a label image, with sums over its regions and borders.

Adding each pixel to its region's row is slow, since every addition waits for the one before. So a kernel walks down
a strip of WORD columns, and keeps a running sum for each column. Adding a row of pixels to those takes a few vector
instructions. A *streak* is a stretch of a column with one label. Only where it ends does its sum go to its region::

    for y in range(top, bottom + 1):
        for x in ones(streak_ends(labels, y * width + left, width, count, y == top or y == bottom)):
            ...  # hand over the sum of column x, and begin again
        ...  # add row y, unless it is `bottom`

Region r is the pixels with label r + 1; label 0 is no-data and belongs to no region. A border is all the pairs
of pixels that share a face, with one in each of two regions.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Corners, Shape, in_3d
from modeseek.engine.compiler.jit import aligned_zeros, helper, pixel_kernel, plain
from modeseek.engine.compiler.loops import WORD, Word, differing, first_bits, one_by_one, ones
from modeseek.engine.compiler.simd import prefetch
from modeseek.engine.structures.containers import bucket_of, pair_key
from modeseek.engine.structures.label_tables import relabel

# The processor does not foresee a walk down a strip, so labels are asked for this many rows ahead.
_ROWS_AHEAD = 8
_LABELS_PER_CACHE_LINE = 16

# Values are rounded to multiples of this before they are summed. In float64 such sums are exact up to 2**37, so
# their order does not matter, and the sums of tiles add up to those of the whole image.
QUANTUM = 2.0**-16

# The column of `region_sums` that counts pixels. The sums of the planes follow it.
REGION_AREA = 0

# The cache of recently seen borders: its most rows, few enough for the processor's cache, and its columns.
_MOST_RECENT = 2**14
_KEY = 0
_NUMBER = 1
# `region_sums` walks down this many words side by side, so that it reads the planes in long stretches.
_STRIP_WORDS = 16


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
    pixels: Array  # (pair, 2): flat indices, the earlier pixel first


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
    """List the pairs of pixels that share a face between two regions, and group them into borders.

    With a box, list only the pairs whose earlier pixel is in it. Boxes that tile an image then have each
    pair exactly once.
    """
    labels = plain(labels, np.uint32)
    # A pair for each axis and pixel, and a spare row that the kernel writes ahead to. Untouched pages cost nothing.
    pixels = np.empty((labels.ndim * labels.size + 1, 2), np.uint32)
    list_pairs = _pair_lister(labels.ndim)
    n_pairs = list_pairs(labels.ravel(), in_3d(labels.shape, 1), (box or Box.of(labels.shape)).in_3d, pixels)
    pixels = pixels[:n_pairs]

    numbers = np.empty(n_pairs, np.uint32)
    keys = np.empty(n_pairs, np.int64)
    recent = np.zeros((min(1 << n_pairs.bit_length(), _MOST_RECENT), 2), np.int64)  # no pair has the key 0
    n_keys = _number_pairs(labels.ravel(), pixels, recent, keys, numbers)
    distinct_keys, border_of_number = np.unique(keys[:n_keys], return_inverse=True)
    ends = _unpack(distinct_keys) - 1  # from labels to regions
    return Contacts(ends, relabel(border_of_number, numbers, out=numbers), pixels)


@cache
def _pair_lister(n_axes: int) -> Callable[..., Any]:
    """Make the kernel that writes the pairs to `pixels`, and returns their number.

    Of a pixel that differs from any later neighbour, all candidates are written to the next free row, and the count
    moves past one only if it is a pair. At the image's edge a pixel stands in for its missing neighbour.
    """

    @pixel_kernel
    def list_pairs(labels: Array, shape: Shape, box: Corners, pixels: Array) -> int:
        depth, height, width = shape
        (front, top, left), (back, bottom, right) = box
        n_pairs = 0
        for z in range(front, back):
            step_back = height * width if z + 1 < depth else 0
            for y in range(top, bottom):
                in_row = (z * height + y) * width
                last_in_row = in_row + width - 1
                step_down = width if y + 1 < height else 0
                end = in_row + right
                for start in range(in_row + left, end, WORD):
                    differs = differing(labels, start, start + 1, min(end, last_in_row) - start)
                    differs |= differing(labels, start, start + step_down, end - start)
                    if n_axes == 3:
                        differs |= differing(labels, start, start + step_back, end - start)
                    for bit in ones(differs):
                        here = start + bit
                        a = labels[np.uint64(here)]
                        neighbours = min(here + 1, last_in_row), here + step_down, here + step_back
                        for side in range(n_axes):
                            b = labels[np.uint64(neighbours[side])]
                            pixels[np.uint64(n_pairs), 0] = here
                            pixels[np.uint64(n_pairs), 1] = neighbours[side]
                            n_pairs += (a != b) & (min(a, b) > 0)
        return n_pairs

    return list_pairs


@pixel_kernel
def _number_pairs(labels: Array, pixels: Array, recent: Array, keys: Array, numbers: Array) -> int:
    """Number the pairs so that `keys[numbers[pair]]` is the key of a pair's two labels. Return the count of keys.

    This leaves far fewer keys to sort than there are pairs. `recent` remembers one key in each slot. A key that
    it has forgotten gets a second number, which the sort then finds to be the same border.
    """
    n_keys = 0
    for pair in range(numbers.size):
        key = pair_key(labels[pixels[pair, 0]], labels[pixels[pair, 1]])
        slot = np.uint64(bucket_of(key, len(recent)))
        if recent[slot, _KEY] != key:
            recent[slot, _KEY] = key
            recent[slot, _NUMBER] = n_keys
            keys[np.uint64(n_keys)] = key
            n_keys += 1
        numbers[pair] = recent[slot, _NUMBER]
    return n_keys


@helper
def streak_ends(labels: Array, start: int, width: int, count: int, ends_all: bool) -> Word:
    """Ask whether a streak ends above each of `count` pixels, from the index `start` of the flat `labels`."""
    for x in range(0, WORD + 1, _LABELS_PER_CACHE_LINE):
        prefetch(labels, start + _ROWS_AHEAD * width + x)
    return first_bits(count) if ends_all else differing(labels, start, start - width, count)


def region_sums(labels: Array, planes: Array, n_regions: int) -> Array:
    """Sum the `planes` (c, ...) over each region. A region's row is its area, then the sum of each plane."""
    by_label = np.zeros((n_regions + 1, 1 + len(planes)))
    planes = planes.reshape(len(planes), -1, planes.shape[-1])  # a streak may run on from one slice to the next
    running = aligned_zeros((_STRIP_WORDS, len(planes), WORD), np.float64)
    tops = np.empty((_STRIP_WORDS, WORD), np.int64)
    _region_sums(plain(labels, np.uint32).ravel(), plain(planes, np.float32), running, tops, by_label)
    return by_label[1:]


@pixel_kernel
def _region_sums(labels: Array, planes: Array, running: Array, tops: Array, sums: Array) -> None:
    """Sum by streaks, in quanta. `running` begins as zeros. `tops` has the row in which each streak began."""
    n_planes, height, width = planes.shape
    for strip in range(0, width, _STRIP_WORDS * WORD):
        for y in range(height + 1):
            for word in range(min(_STRIP_WORDS, (width - strip + WORD - 1) // WORD)):
                left = strip + word * WORD
                count = min(WORD, width - left)
                start = y * width + left
                begins = streak_ends(labels, start, width, count, (y == 0) | (y == height))
                for x in ones(begins):
                    if y > 0:
                        label = labels[np.uint64(start - width + x)]
                        sums[label, REGION_AREA] += y - tops[word, x]
                        for c in one_by_one(n_planes):
                            sums[label, 1 + c] += running[word, c, x] * QUANTUM
                            running[word, c, x] = 0
                    tops[word, x] = y
                for c in one_by_one(n_planes if y < height else 0):
                    for x in range(count):
                        running[word, c, x] += np.rint(planes[c, y, np.uint64(left + x)] * (1 / QUANTUM))
