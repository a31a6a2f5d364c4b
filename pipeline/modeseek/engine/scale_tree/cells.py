"""Weighted points, binned by the cell of a grid that they fall in.

A grid of five or more axes is too large to hold, and nearly empty. So a cell is known by its *key*, a 64-bit
hash of its coordinates, and only occupied cells are kept. Two cells with one key would share a bin; among a
million cells, the chance that any do is about 1 in 40 million.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import pixel_kernel, plain
from modeseek.engine.structures.graph import QUANTUM
from modeseek.engine.structures.hashing import fold, new_table, slot_of

# The columns of a hash table's row. A negative value marks a free row.
_KEY = 0
_VALUE = 1
# The columns of a bin's sums.
_WEIGHT = 0
_FIRST_AXIS = 1


class Bins(NamedTuple):
    """The occupied cells, in the order of their first points. Bins of tiles add up exactly."""

    keys: Array  # (bin,) each cell's key
    sums: Array  # (bin, 1 + dimension): weight, then the weighted sum of each coordinate

    @property
    def weights(self) -> Array:
        """The total weight of each bin."""
        return self.sums[:, _WEIGHT]

    @property
    def centroids(self) -> Array:
        """The weighted mean of each bin's points, as (dimension, bin)."""
        return (self.sums[:, _FIRST_AXIS:] / self.weights[:, None]).T


class Cells:
    """A numbering of cells from 1, by their keys, in the order in which they come."""

    def __init__(self) -> None:
        self.count = 0
        self._table = new_table(0)  # from a key to its index in `_keys`
        self._keys = np.empty(0, np.int64)  # the first `count` are in use

    @property
    def keys(self) -> Array:
        """The keys seen so far: that of cell n is `keys[n - 1]`."""
        return self._keys[: self.count]

    def number(self, keys: Array, present: Array | None = None) -> Array:
        """Return the number of each key, giving new keys the next free ones. Keys that are not `present` get 0."""
        self._make_room(keys.size)
        if present is None:
            present = np.ones(keys.size, bool)
        numbers = np.empty(keys.size, np.uint32)
        self.count = _number_keys(plain(keys, np.int64), present, self._table, self._keys, self.count, numbers)
        return numbers

    def _make_room(self, n_new: int) -> None:
        """Make sure that `n_new` more keys fit, since the kernel cannot grow the table."""
        if self.count + n_new <= self._keys.size:
            return
        known = self.keys
        capacity = self.count + max(self.count, n_new)
        self.count = 0
        self._table = new_table(capacity)
        self._keys = np.empty(capacity, np.int64)
        self.number(known)  # in the same order, so they keep their numbers


class Binning:
    """Bins for cells with these `sides`, filled a batch of points at a time."""

    def __init__(self, sides: Array) -> None:
        self.cells = Cells()
        self._per_side = 1 / sides
        # Row n belongs to cell n. Row 0 takes the points that have no cell, which spares the kernel a test.
        self._sums = np.zeros((1, _FIRST_AXIS + sides.size))

    def add(self, points: Array, weights: Array) -> Array:
        """Add `points` (dimension, n), and return each one's bin, counted from 1.

        Points of weight 0 get 0. Points of negative weight get their bin, and add nothing to it.
        """
        points = plain(points, np.float32)
        weights = plain(weights, np.float32)
        keys = np.ones(weights.size, np.int64)
        _fold_axes(points, self._per_side, keys)
        bin_of_point = self.cells.number(keys, present=weights != 0)
        if self.cells.count >= len(self._sums):
            larger = np.zeros((2 * self.cells.count, self._sums.shape[1]))
            larger[: len(self._sums)] = self._sums
            self._sums = larger
        add_up = _adder(n_axes=len(points))
        add_up(points, weights, bin_of_point, self._sums)
        return bin_of_point

    def bins(self) -> Bins:
        """Copy out the bins as they stand."""
        return Bins(self.cells.keys.copy(), self._sums[1 : self.cells.count + 1].copy())


@pixel_kernel
def _fold_axes(points: Array, per_side: Array, keys: Array) -> None:
    """Hash the cell of each point into `keys`, which must all start with the same value."""
    for axis in range(len(points)):
        for point in range(keys.size):
            keys[point] = fold(keys[point], points[axis, point] * per_side[axis])


@pixel_kernel
def _number_keys(keys: Array, present: Array, table: Array, known: Array, n_known: int, numbers: Array) -> int:
    """Write each key's number to `numbers`, adding new keys to `table` and `known`. Return how many are now known."""
    for point in range(keys.size):
        numbers[point] = 0
        if present[point]:
            key = keys[point]
            slot = slot_of(table, key)
            if table[slot, _VALUE] < 0:
                table[slot, _KEY] = key
                table[slot, _VALUE] = n_known
                known[n_known] = key
                n_known += 1
            numbers[point] = table[slot, _VALUE] + 1
    return n_known


@cache
def _adder(n_axes: int) -> Callable[..., Any]:
    """Make the kernel that adds points to their bins, with its loop over the axes unrolled."""

    @pixel_kernel
    def add_up(points: Array, weights: Array, bin_of_point: Array, sums: Array) -> None:
        for point in range(weights.size):
            row = sums[bin_of_point[point]]
            weight = max(np.float64(weights[point]), 0.0)
            row[_WEIGHT] += weight
            for axis in range(n_axes):
                # Sums of whole quanta are exact, so neither the order of the points nor the tiling matters.
                quanta = np.rint(points[axis, point] * (1 / QUANTUM))
                row[_FIRST_AXIS + axis] += quanta * (QUANTUM * weight)

    return add_up
