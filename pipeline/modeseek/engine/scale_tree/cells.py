"""Weighted points, binned by the cell of a grid that they fall in."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.structures.graph import QUANTUM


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


class Cells:
    """Numbers cells from 1, by their keys, in the order in which they come."""

    def __init__(self) -> None:
        self.count, self._table, self._keys = 0, new_table(0), np.empty(0, np.int64)

    @property
    def keys(self) -> Array:
        return self._keys[: self.count]

    def number(self, keys: Array, present: Array | None = None) -> Array:
        """Keys that are not `present` get 0."""
        if self.count + keys.size > self._keys.size:
            known, room = self.keys, self.count + max(self.count, keys.size)
            self.count, self._table, self._keys = 0, new_table(room), np.empty(room, np.int64)
            self.number(known)
        present, numbers = np.ones(keys.size, bool) if present is None else present, np.empty(keys.size, np.uint32)
        self.count = _look_up(plain(keys, np.int64), present, self._table, self._keys, self.count, numbers)
        return numbers


class Binning:
    """Bins for cells with these `sides`, filled a batch of points at a time."""

    def __init__(self, sides: Array) -> None:
        self.cells, self._per_side, self._sums = Cells(), 1 / sides, np.zeros((1, 1 + sides.size))

    def add(self, points: Array, weights: Array) -> Array:
        """Add `points` (dimension, n), and return each one's bin, counted from 1.

        Points of weight 0 get 0. Points of negative weight get their bin, and add nothing to it.
        """
        points, weights, keys = plain(points, np.float32), plain(weights, np.float32), np.ones(weights.size, np.int64)
        _fold_axes(points, self._per_side, keys)
        members = self.cells.number(keys, weights != 0)
        if self.cells.count >= len(self._sums):
            earlier, self._sums = self._sums, np.zeros((2 * self.cells.count, self._sums.shape[1]))
            self._sums[: len(earlier)] = earlier
        _summer(len(points))(points, weights, members, self._sums)
        return members

    def bins(self) -> Bins:
        return Bins(self.cells.keys.copy(), self._sums[1 : self.cells.count + 1].copy())


@pixel_kernel
def _fold_axes(points: Array, per_side: Array, keys: Array) -> None:
    for axis in range(len(points)):
        for point in range(keys.size):
            keys[point] = fold(keys[point], points[axis, point] * per_side[axis])


@pixel_kernel
def _look_up(keys: Array, present: Array, table: Array, known: Array, n_known: int, members: Array) -> int:
    for point in range(keys.size):
        members[point] = 0
        if present[point]:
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
