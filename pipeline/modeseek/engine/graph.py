"""The region adjacency graph of a label image, with sums over its regions and borders."""

from typing import NamedTuple

import numpy as np

from modeseek.engine.jit import Array, kernel, plain
from modeseek.engine.windows import Box

# Values are summed as multiples of this. Such sums are exact, so their order does not matter.
QUANTUM = 2.0**-16


class Contacts(NamedTuple):
    """The pairs of 4-neighbours that lie in different regions, grouped into borders."""

    ends: Array  # (border, 2): region numbers from 0, the smaller first, sorted
    border: Array  # (pair,): the border that each pair lies on
    pixels: Array  # (2, pair): flat indices, the left or upper pixel first

    def sums(self, values: Array | None = None) -> Array:
        """Sum one value a pair along each border. With no values, that is its length."""
        return np.bincount(self.border, values, len(self.ends)).astype(np.float64)


def contract(ends: Array, sums: Array, groups: Array) -> tuple[Array, Array]:
    """The borders, and their sums (border, k), that remain when region i becomes part of `groups[i]`."""
    a, b = groups[ends].astype(np.int64).T
    keys, border = np.unique((np.minimum(a, b) << 32 | np.maximum(a, b))[a != b], return_inverse=True)
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1), add_by(border, sums[a != b], keys.size)


def add_by(groups: Array, rows: Array, n_groups: int) -> Array:
    """The sum of the `rows` (n, k) in each group."""
    sums = np.zeros((n_groups, rows.shape[1]))
    _add_by(plain(groups, np.int64), plain(rows, np.float64), sums)
    return sums


@kernel
def _add_by(groups: Array, rows: Array, sums: Array) -> None:
    for row in range(groups.size):
        for column in range(rows.shape[1]):
            sums[groups[row], column] += rows[row, column]


def find_contacts(labels: Array, box: Box | None = None) -> Contacts:
    """With a box, only the pairs whose left or upper pixel is in it."""
    keys, pixels = _contacts(plain(labels, np.uint32), *box or (0, 0, *labels.shape))
    distinct, border = np.unique(keys, return_inverse=True)
    return Contacts(np.stack([distinct >> 32, distinct & 0xFFFFFFFF], axis=1) - 1, border, pixels)


@kernel
def _contacts(labels: Array, top: int, left: int, bottom: int, right: int) -> tuple[Array, Array]:
    height, width = labels.shape
    keys, pixels = np.empty(2 * labels.size + 1, np.int64), np.empty((2, 2 * labels.size + 1), np.int32)
    n_pairs = 0
    for y in range(top, bottom):
        for x in range(left, right):
            for down in range(2):
                there_y, there_x = min(y + down, height - 1), min(x + 1 - down, width - 1)
                a, b = np.int64(labels[y, x]), np.int64(labels[there_y, there_x])
                keys[n_pairs] = min(a, b) << 32 | max(a, b)
                pixels[0, n_pairs], pixels[1, n_pairs] = y * width + x, there_y * width + there_x
                n_pairs += (a != b) & (min(a, b) > 0)
    return keys[:n_pairs], pixels[:, :n_pairs]


@kernel
def region_sums(labels: Array, planes: Array, n_regions: int) -> Array:
    """For each region, its area and then the sum of each of the `planes` (c, y, x)."""
    sums = np.zeros((n_regions + 1, 1 + planes.shape[0]))
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            sums[labels[y, x], 0] += 1
            for c in range(planes.shape[0]):
                sums[labels[y, x], 1 + c] += np.rint(planes[c, y, x] * (1 / QUANTUM)) * QUANTUM
    return sums[1:]
