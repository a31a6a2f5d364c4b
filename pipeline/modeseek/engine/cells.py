"""Weighted points, binned by the cell of a grid that they fall in."""

from typing import NamedTuple

import numpy as np

from modeseek.engine.graph import QUANTUM
from modeseek.engine.jit import Array, helper, kernel, plain


class Bins(NamedTuple):
    """The occupied cells, in the order of their first points. Bins of tiles add up exactly."""

    keys: Array  # (bin,) each cell's 64-bit digest
    sums: Array  # (bin, 1 + dimension): weight, then the weighted sum of each coordinate

    @property
    def weights(self) -> Array:
        return self.sums[:, 0]

    @property
    def centroids(self) -> Array:
        """(dimension, bin)"""
        return (self.sums[:, 1:] / self.sums[:, :1]).T


@helper
def fold(key: int, cell: float) -> np.int64:
    """Extend a cell's digest by one more coordinate, given in cell sides."""
    mixed = (key + np.int64(np.floor(cell))) * 0x5851F42D4C957F2D
    return mixed ^ (mixed >> 29)


@helper
def slot_of(table: Array, key: int) -> int:
    """The row of a hash table, (power of two, 2), that holds the key, or the free one for it.

    A row is (key, value), and is free while its value is negative.
    """
    slot = (key >> 7) & (len(table) - 1)
    while table[slot, 1] >= 0 and table[slot, 0] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


def new_table(n_keys: int) -> Array:
    return np.full((1 << (n_keys + n_keys // 2).bit_length(), 2), -1, np.int64)


def bin_points(points: Array, weights: Array, sides: Array, most: int) -> tuple[Bins, Array] | None:
    """Bin `points` (dimension, n) in cells with these `sides`, or give None past `most` bins.

    Also returns each point's bin, counted from 1; points of weight 0 get 0. Points of negative
    weight get their bin, and add nothing to it.
    """
    most = min(most, weights.size)
    points, weights = plain(points, np.float32), plain(weights, np.float32)
    members = np.zeros(weights.size, np.uint32)
    n_bins, keys, sums = _bin_points(points, weights, 1 / sides, new_table(most), most, members)
    return None if n_bins > most else (Bins(keys[:n_bins].copy(), sums[:n_bins].copy()), members)


@kernel
def _bin_points(
    points: Array, weights: Array, per_side: Array, table: Array, most: int, members: Array
) -> tuple[int, Array, Array]:
    n_axes = len(points)
    keys, sums = np.empty(most, np.int64), np.empty((most, 1 + n_axes))
    batch = np.empty(1024, np.int64)
    n_bins = 0
    for start in range(0, weights.size, batch.size):
        count = min(batch.size, weights.size - start)
        batch[:] = 1
        for axis in range(n_axes):
            coordinates = points[axis, start : start + count]
            for i in range(count):
                batch[i] = fold(batch[i], coordinates[i] * per_side[axis])
        for point in range(start, start + count):
            if weights[point] == 0:
                continue
            slot = slot_of(table, batch[point - start])
            if table[slot, 1] < 0:
                if n_bins == most:
                    return most + 1, keys, sums
                table[slot, 0] = keys[n_bins] = batch[point - start]
                table[slot, 1] = n_bins
                for column in range(1 + n_axes):
                    sums[n_bins, column] = 0
                n_bins += 1
            row = table[slot, 1]
            members[point] = row + 1
            if weights[point] < 0:
                continue
            sums[row, 0] += weights[point]
            for axis in range(n_axes):
                sums[row, 1 + axis] += np.rint(points[axis, point] * (1 / QUANTUM)) * QUANTUM * weights[point]
    return n_bins, keys, sums
