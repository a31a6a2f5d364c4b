"""Points by the cells of a grid: their bins, and the groups that close neighbours chain. Position precedes colour.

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
from modeseek.engine.structures.containers import fold, new_table, slot_of
from modeseek.engine.structures.disjoint import union
from modeseek.engine.structures.graph import QUANTUM

# The columns of a bin's sums.
_WEIGHT = 0
_FIRST_AXIS = 1
# Points are taken this many at a time, so that what is made from them stays in the processor's cache.
BATCH = 2**14


class Bins(NamedTuple):
    """The occupied cells, in the order of their first points. Bins of tiles add up exactly."""

    samples: Array  # (bin, dimension) float32: a point of each, by which any grid finds its cell again
    sums: Array  # (bin, 1 + dimension): weight, then the weighted sum of each coordinate

    @property
    def weights(self) -> Array:
        """The total weight of each bin."""
        return self.sums[:, _WEIGHT]

    @property
    def centroids(self) -> Array:
        """The weighted mean of each bin's points, as (dimension, bin) float32."""
        centroids = np.empty(self.samples.T.shape, np.float32)
        for batch in _batches(self.weights.size):
            np.divide(self.sums[batch, _FIRST_AXIS:].T, self.weights[batch], out=centroids[:, batch])
        return centroids


class Binning:
    """Bins for cells with these `sides`, numbered from 1 in the order in which their first points come.

    There must never be more than `capacity` bins. Room that is not used costs no memory. With `is_sorted`, the caller
    promises that the first coordinate never falls from one point to the next, as the rows of an image do not.
    """

    def __init__(self, sides: Array, capacity: int, *, is_sorted: bool = False) -> None:
        self.count = 0
        self._per_side = (1 / sides).astype(np.float32)
        self._is_sorted = is_sorted
        # Entry n of these belongs to bin n. Entry 0 takes the points that have no bin, which spares a kernel a test.
        self._keys = np.empty(1 + capacity, np.int64)
        self._samples = np.empty((1 + capacity, sides.size), np.float32)
        self._sums = np.empty((1 + capacity, _FIRST_AXIS + sides.size))
        self._sums[0] = 0
        self._table = new_table(0)
        self._n_closed = 0  # the first bins, which no more points can fall in, are not in the table

    def add(self, points: Array, weights: Array, apart: Array | None = None) -> Array:
        """Add `points` (dimension, n), and return each one's bin. Those marked as `apart` each get their own.

        Points of weight 0 get 0. Points of negative weight get their bin, and add nothing to it.
        """
        add_up = _adder(n_axes=len(points))
        bin_of_point = np.empty(weights.size, np.uint32)
        for batch in _batches(weights.size):
            its_points = plain(points[:, batch], np.float32)
            its_weights = plain(weights[batch], np.float32)
            # A seed is added to the 32 bits of the first coordinate, so those of points apart differ above these.
            seeds = None if apart is None else 1 + (np.arange(batch.start + 1, batch.stop + 1) * apart[batch] << 32)
            self._number(its_points, its_weights != 0, bin_of_point[batch], seeds)
            add_up(its_points, its_weights, bin_of_point[batch], self._sums)
        return bin_of_point

    def add_bins(self, bins: Bins) -> Array:
        """Add bins whose cells each lie within one of this grid's, and return the bin that each has joined."""
        numbers = self.number(bins.samples.T)
        for batch in _batches(numbers.size):
            rows = numbers[batch].astype(np.intp)
            for totals, column in zip(self._sums.T, bins.sums[batch].T, strict=True):
                np.add.at(totals, rows, column)
        return numbers

    def number(self, points: Array) -> Array:
        """Find the bin of each point, adding nothing to it. A cell that has none yet gets an empty one."""
        return self.add(points, np.full(points.shape[1], -1, np.float32))

    def bins(self) -> Bins:
        """Give views of the bins as they stand."""
        return Bins(self._samples[1 : self.count + 1], self._sums[1 : self.count + 1])

    def _number(self, points: Array, present: Array, numbers: Array, seeds: Array | None) -> None:
        """Write the bin of each point that is `present` to `numbers`. Points with unequal `seeds` share none."""
        keys = np.ones(numbers.size, np.int64) if seeds is None else seeds
        fold_axes(points, self._per_side, keys)
        self._make_room(keys.size)
        first_points = np.empty(keys.size, np.int64)
        n_new = _number_keys(keys, present, self._table, self._keys, self.count, numbers, first_points)
        new_bins = slice(1 + self.count, 1 + self.count + n_new)
        self._samples[new_bins] = points.take(first_points[:n_new], axis=1).T
        self._sums[new_bins] = 0
        self.count += n_new

    def _make_room(self, n_new: int) -> None:
        """Make sure that `n_new` more keys fit the table, since the kernel cannot grow it."""
        if 2 * (self.count - self._n_closed + n_new) <= self._table.size:
            return
        if self._is_sorted and self.count:
            # Only the last layer of cells is open. Leaving out the others keeps the table in the processor's cache.
            layers = np.floor(self._samples[1 + self._n_closed : 1 + self.count, 0] * self._per_side[0])
            self._n_closed += int(np.searchsorted(layers, layers[-1]))
        keys = self._keys[1 + self._n_closed : 1 + self.count]
        # Room to spare puts off the next time.
        self._table = new_table(keys.size + keys.size // 2 + 2 * n_new)
        # The keys come in the same order, so they keep their numbers.
        unused = np.empty(keys.size, np.uint32), np.empty(keys.size, np.int64)
        _number_keys(keys, np.ones(keys.size, bool), self._table, self._keys, self._n_closed, *unused)


def _batches(n_points: int) -> list[slice]:
    return [slice(start, min(start + BATCH, n_points)) for start in range(0, n_points, BATCH)]


@pixel_kernel
def fold_axes(points: Array, per_side: Array, keys: Array) -> None:
    """Hash the cell of each point into `keys`, which hold the seeds."""
    for axis in range(len(points)):
        for point in range(keys.size):
            keys[point] = fold(keys[point], points[axis, point] * per_side[axis])


@pixel_kernel
def _number_keys(
    keys: Array, present: Array, table: Array, known: Array, n_known: int, numbers: Array, first_points: Array
) -> int:
    """Write each key's number to `numbers`. Add new keys to `table` and `known`, list their places, and count them."""
    n_new = 0
    for point in range(keys.size):
        numbers[point] = 0
        if present[point]:
            slot = slot_of(table, known, keys[point])
            is_new = table[slot] == 0
            first_points[np.uint64(n_new)] = point
            n_new += is_new
            number = np.uint32(table[slot] + is_new * (n_known + n_new))
            table[slot] = numbers[point] = number
            known[number] = keys[point]
    return n_new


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


# Up to this many points are sorted by position, without a look at whether that tells them apart.
_FEW = 500


def link_close(points: Array, distance: float, *, n_positions: int = 0) -> Array:
    """Group `points` (n, dimension) by chains of close ones. Groups are numbered from 0, by their first points.

    With `n_positions`, the distance applies to that many first axes and to the others, each on their own.
    """
    points = np.asarray(points, np.float64)
    # Close points are close on any two axes. Position is of no use where only colour counts, so take the widest.
    across, along = np.argsort(np.ptp(points, axis=0))[-2:].tolist() if len(points) > _FEW else (0, 1)
    bands = np.floor(points[:, across] / distance)
    order = np.lexsort((points[:, along], bands))
    groups = np.arange(len(points))
    _link_close(points.take(order, axis=0), bands[order], along, order, float(distance), n_positions, groups)
    return groups


@pixel_kernel
def _link_close(
    points: Array, bands: Array, along: int, original_index: Array, distance: float, n_positions: int, parent: Array
) -> None:
    """Link points that are sorted by band, and within a band by x, their coordinate `along` it.

    `parent` is in their original order. It comes with each point as its own parent, and leaves with its group.

    A band is `distance` high, so a close point that comes later than a lies in one of two runs::

        the band of a             a . . . .|       from a to x + distance
        the next band    |. . . . . . . . .|       from x - distance to x + distance
    """
    n_points = len(points)
    squared_limit = distance * distance
    below = 0  # where the second run begins, which only moves forward as a does
    for a in range(n_points):
        x = points[a, along]
        next_band = bands[a] + 1
        # The end of the next band stops it too, since the bands are whole numbers.
        while below < n_points and bands[below] < next_band + (points[below, along] < x - distance):
            below += 1
        for run in range(2):
            b = below if run else a + 1
            while b < n_points and bands[b] == bands[a] + run and points[b, along] < x + distance:
                in_position = in_color = 0.0
                for axis in range(points.shape[1]):
                    gap = points[a, axis] - points[b, axis]
                    if axis < n_positions:
                        in_position += gap * gap
                    else:
                        in_color += gap * gap
                if max(in_position, in_color) < squared_limit:
                    union(parent, original_index[a], original_index[b])
                b += 1
    n_groups = 0
    for point in range(n_points):
        is_first = parent[point] == point
        parent[point] = n_groups if is_first else parent[parent[point]]  # a parent comes first, so it has its group
        n_groups += is_first
