"""Mean shift on the Gaussian density of weighted points (Megret, section 2.2).

The first two coordinates are the position, by which points are indexed. The others are colour.
A *path* steps to the weighted mean of the points around it until it rests at a mode of the density.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.compiler.simd import LANES, load, registers, splat, store_totals
from modeseek.engine.compiler.vector_math import NO_DISTANCE, exact_gaussian, gaussian
from modeseek.engine.structures.hashing import fold, new_table, slot_of

# A path has converged after a step under this share of h.
TOLERANCE = 0.005
MAX_STEPS = 500
# A point's weight falls as e**-(d / h)^2. Scaling lengths by sqrt(log2(e)) / h makes that 2**-d^2.
_LOG2_E = math.log2(math.e)
# The quick `gaussian` and the end of the window move a density by less than this share.
_DENSITY_NOISE = 1e-2
# Squares widen until there are about this many a point, at most, so that the index is no larger than the points.
_SQUARES_PER_POINT = 4
# The table of crossed cells has room for at least this many a path.
_CELLS_PER_PATH = 4
# Its columns. A negative path marks a free row.
_CELL = 0
_PATH = 1
# This stands in for an infinite reach, which could not be turned into a number of squares.
_LONGEST_REACH = 1e9


class _Points(NamedTuple):
    """Points sorted by the square of a grid that their position falls in, with the squares in raster order.

    So the points in a run of squares along a row are consecutive, and can be loaded as vectors::

        table    | square 0 | square 1 | ... | the last square | LANES zeros |
        starts   0          1          2                       n_rows * n_columns

    The last row of `table` is NO_DISTANCE + log2(weight). Taking a squared distance from it gives the
    nearness whose `gaussian` includes the point's weight, at no cost. The zeros at the end weigh nothing.
    """

    table: Array  # (dimension + 1, point)
    starts: Array  # the first point of each square, and then the number of points
    n_rows: int
    n_columns: int
    side: float


def _index_points(points: Array, weights: Array, side: float) -> _Points:
    """Sort points, whose positions are not negative, into squares of at least that `side`."""
    n_points = weights.size
    positions = points[:2]
    extent = positions.max(axis=1)
    most_squares = _SQUARES_PER_POINT * n_points
    # The last term is for a long, thin extent, whose area says little about its number of squares.
    side = max(side, math.sqrt(extent.prod() / most_squares), extent.max() / most_squares)
    n_rows, n_columns = map(int, extent / side + 1)

    row, column = (positions / side).astype(np.int64)
    square = row * n_columns + column
    points_per_square = np.bincount(square, minlength=n_rows * n_columns)
    starts = np.append(0, points_per_square.cumsum())
    # numpy sorts integers of 16 bits or fewer in linear time.
    order = np.argsort(square.astype(np.min_scalar_type(starts.size)), kind="stable")

    table = np.zeros((len(points) + 1, n_points + LANES), np.float32)
    for axis, coordinates in enumerate(points):
        table[axis, :n_points] = coordinates.take(order)
    table[-1, :n_points] = (NO_DISTANCE + np.log2(weights)).take(order)
    return _Points(table, starts, n_rows, n_columns, float(side))


class Density:
    """The density of weighted points (dimension, n), which are indexed by squares of about that `side`.

    With `exact`, weights come from `exact_gaussian` in place of the quicker `gaussian`.
    """

    def __init__(self, points: Array, weights: Array, side: float, *, exact: bool = False) -> None:
        self._climb = _climber(len(points), exact_gaussian if exact else gaussian)
        self._points = _index_points(points, weights, side)

    def climb(self, starts: Array, h: float, *, reach: float, shared_cell: float = 0) -> tuple[Array, Array]:
        """Move each of `starts` uphill to a mode.

        Parameters
        ----------
        starts : (n, dimension)
            Where the paths begin.
        h
            The scale of the Gaussian.
        reach
            Points further than this many times h in position may be left out.
        shared_cell
            A path stops on entering a cell of this side that an earlier path crossed, since it would go on to
            the same mode. With 0, every path is followed to its end.

        Returns
        -------
        ends : (n, dimension) float32
            Where each path stopped.
        leaders : (n,)
            The path whose end is each one's mode: itself, unless it stopped in a shared cell.
        """
        ends = np.array(starts, np.float32, order="C")
        n_paths, n_axes = ends.shape
        leaders = np.arange(n_paths)
        if shared_cell:
            crossed = new_table(_CELLS_PER_PATH * n_paths)
            per_cell = 1 / shared_cell
        else:
            crossed = new_table(0)
            per_cell = 0.0
        work = np.empty((2, n_axes + LANES), np.float32)  # `store_totals` writes whole vectors
        self._climb(self._points, ends, float(h), min(reach * h, _LONGEST_REACH), per_cell, crossed, work, leaders)
        return ends, leaders


@cache
def _climber(n_axes: int, weigh: Callable[..., Any]) -> Callable[..., Any]:
    """Make the kernel that follows paths, for one number of axes and one of the gaussians."""
    n_sums = n_axes + 1

    @helper
    def sum_near(points: _Points, place: Array, per_unit: float, reach: float, out: Array) -> None:
        """Write sum(w * d) along each axis, then sum(w), over the squares within `reach` of a place.

        Here d is a point's offset times `per_unit`, and w is its weight times 2**-|d|^2.
        """
        table, starts, n_rows, n_columns, side = points
        stride = table.shape[1]
        centre = registers(n_axes)
        offset = registers(n_axes)
        sums = registers(n_sums)
        for axis in range(n_axes):
            centre[axis] = splat(place[axis] * per_unit)
            sums[axis] = splat(0)
        sums[n_axes] = splat(0)

        y = place[0]
        x = place[1]
        first_row = max(int((y - reach) / side), 0)
        end_row = min(int((y + reach) / side) + 1, n_rows)
        point = 0
        for row in range(first_row, end_row):
            # The columns of this row that the circle of radius `reach` touches.
            gap = max(row * side - y, y - (row + 1) * side, 0.0)
            half_chord = math.sqrt(max(reach * reach - gap * gap, 0.0))
            left = min(max(int((x - half_chord) * (1 / side)), 0), n_columns)
            right = min(max(int((x + half_chord) * (1 / side)) + 1, 0), n_columns)
            # A row's last vector may run on into further points. They count at their true distance, which does
            # no harm; and `point` never goes back, so none counts twice.
            point = max(point, starts[row * n_columns + left])
            end = starts[row * n_columns + right]
            while point < end:
                nearness = load(table, n_axes * stride + point)
                for axis in range(n_axes):
                    offset[axis] = load(table, axis * stride + point) * per_unit - centre[axis]
                    nearness -= offset[axis] * offset[axis]
                weight = weigh(nearness)
                sums[n_axes] += weight
                for axis in range(n_axes):
                    sums[axis] += weight * offset[axis]
                point += LANES
        store_totals(out, sums, n_sums)

    @pixel_kernel
    def climb(
        points: _Points,
        paths: Array,
        h: float,
        reach: float,
        per_cell: float,
        crossed: Array,
        work: Array,
        leaders: Array,
    ) -> None:
        """Move `paths` in place, one after another, and set the `leaders` of those that join an earlier one.

        `crossed` is a hash table from a cell to the first path that crossed it. It is unused if `per_cell` is 0.
        """
        per_unit = np.float32(math.sqrt(_LOG2_E) / h)
        # At three quarters full the table takes no more cells, so a search always ends at a free row.
        cells_left = len(crossed) * 3 // 4
        sums = work[0]
        step = work[1]
        for path in range(len(paths)):
            place = paths[path]
            density_before = 0.0
            for _ in range(MAX_STEPS):
                if per_cell:
                    cell = 1
                    for axis in range(n_axes):
                        cell = fold(cell, place[axis] * per_cell)
                    slot = slot_of(crossed, cell)
                    first_to_cross = crossed[slot, _PATH]
                    if 0 <= first_to_cross < path:
                        # An earlier path has finished, so its leader is final, and leads itself.
                        leaders[path] = leaders[first_to_cross]
                        break
                    if first_to_cross < 0 and cells_left > 0:
                        crossed[slot, _CELL] = cell
                        crossed[slot, _PATH] = path
                        cells_left -= 1

                sum_near(points, place, per_unit, reach, sums)
                density = sums[n_axes]
                if density == 0:
                    break
                # A step that lowered the density is halved, by going half of it back. The first turn cannot
                # do so, since `density_before` is 0; so `step` is always this path's own.
                went_down = density < density_before * (1 - _DENSITY_NOISE)
                if not went_down:
                    density_before = density
                squared_length = 0.0
                for axis in range(n_axes):
                    step[axis] = step[axis] / 2 if went_down else sums[axis] / (density * per_unit)
                    place[axis] += -step[axis] if went_down else step[axis]
                    squared_length += step[axis] * step[axis]
                if squared_length < (TOLERANCE * h) ** 2:
                    break

    return climb
