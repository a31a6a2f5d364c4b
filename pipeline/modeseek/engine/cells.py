"""Weighted points, binned by the cell of a grid that they fall in."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.engine.graph import QUANTUM
from modeseek.engine.jit import Array, helper, pixel_kernel, plain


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
def slot_of(table: Array, key: int) -> np.uint32:
    """The row of a hash table, (power of two, 2), that holds the key, or the free one for it.

    A row is (key, value), and is free while its value is negative.
    """
    slot = np.uint32((key >> 7) & (len(table) - 1))
    while table[slot, 0] != key and table[slot, 1] >= 0:
        slot = np.uint32((slot + 1) & (len(table) - 1))
    return slot


def new_table(n_keys: int) -> Array:
    return np.full((1 << (n_keys + n_keys // 2).bit_length(), 2), -1, np.int64)


class Binning:
    """Bins for cells with these `sides`, filled a batch of points at a time."""

    def __init__(self, sides: Array) -> None:
        self._per_side, self.count = 1 / sides, 0
        self._table, self._keys, self._sums = new_table(0), np.empty(0, np.int64), np.zeros((1, 1 + sides.size))

    def add(self, points: Array, weights: Array) -> Array:
        """Add `points` (dimension, n), and return each one's bin, counted from 1.

        Points of weight 0 get 0. Points of negative weight get their bin, and add nothing to it.
        """
        points, weights = plain(points, np.float32), plain(weights, np.float32)
        if self.count + weights.size > self._keys.size:
            self._make_room(self.count + max(self.count, weights.size))
        keys, members = np.ones(weights.size, np.int64), np.empty(weights.size, np.uint32)
        _fold_axes(points, self._per_side, keys)
        self.count = _look_up(keys, weights, self._table, self._keys, self.count, members)
        _summer(len(points))(points, weights, members, self._sums)
        return members

    def bins(self) -> Bins:
        return Bins(self._keys[: self.count].copy(), self._sums[1 : self.count + 1].copy())

    def _make_room(self, n_bins: int) -> None:
        keys, sums = self._keys[: self.count], self._sums[: self.count + 1]
        self._table, self._keys = new_table(n_bins), np.empty(n_bins, np.int64)
        self._sums = np.zeros((n_bins + 1, sums.shape[1]))
        self._sums[: len(sums)] = sums
        _look_up(keys, np.ones(keys.size, np.float32), self._table, self._keys, 0, np.empty(keys.size, np.uint32))


@pixel_kernel
def _fold_axes(points: Array, per_side: Array, keys: Array) -> None:
    for axis in range(len(points)):
        for point in range(keys.size):
            keys[point] = fold(keys[point], points[axis, point] * per_side[axis])


@pixel_kernel
def _look_up(keys: Array, weights: Array, table: Array, known: Array, n_known: int, members: Array) -> int:
    for point in range(keys.size):
        members[point] = 0
        if weights[point]:
            slot = slot_of(table, keys[point])
            if table[slot, 1] < 0:
                table[slot, 0] = known[n_known] = keys[point]
                table[slot, 1] = n_known
                n_known += 1
            members[point] = table[slot, 1] + 1
    return n_known


@cache
def _summer(n_axes: int) -> Callable[..., Any]:
    @pixel_kernel
    def add_up(points: Array, weights: Array, members: Array, sums: Array) -> None:
        for point in range(weights.size):
            row, weight = sums[members[point]], max(np.float64(weights[point]), 0.0)
            row[0] += weight
            for axis in range(n_axes):
                row[1 + axis] += np.rint(points[axis, point] * (1 / QUANTUM)) * (QUANTUM * weight)

    return add_up
