"""Mean shift on the Gaussian density of weighted points (Megret, section 2.2).

The first two coordinates are the position, by which points are indexed.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, kernel, pixel_kernel
from modeseek.engine.compiler.simd import LANES, load, registers, splat, store_totals
from modeseek.engine.compiler.vector_math import NO_DISTANCE, exact_gaussian, gaussian
from modeseek.engine.scale_tree.cells import fold, new_table, slot_of
from modeseek.engine.structures.disjoint import flatten, union

# A path has converged after a step under this share of h.
TOLERANCE = 0.005
MAX_STEPS = 500
_LOG2_E = math.log2(math.e)
# The quick `gaussian` and the end of the window move a density by less than this share.
_DENSITY_NOISE = 1e-2


class _Points(NamedTuple):
    """Sorted by the square of a grid that their position falls in."""

    table: Array  # (dimension + 1, n): coordinates, then the nearness whose `gaussian` is the weight
    starts: Array  # the first point of each square
    n_rows: int
    n_columns: int
    side: float


class Density:
    """Weighted points (dimension, n), indexed by squares of about that `side`."""

    def __init__(self, points: Array, weights: Array, side: float, *, exact: bool = False) -> None:
        self._climb = _climber(len(points), exact_gaussian if exact else gaussian)
        extent = points[:2].max(axis=1)
        side = max(side, math.sqrt(extent.prod() / (4 * weights.size)), extent.max() / (4 * weights.size))
        n_rows, n_columns = map(int, extent / side + 1)
        row, column = (points[:2] / side).astype(np.int64)
        square = row * n_columns + column
        starts = np.append(0, np.bincount(square, minlength=n_rows * n_columns).cumsum())
        table, order = (
            np.zeros((len(points) + 1, weights.size + LANES), np.float32),
            np.argsort(square.astype(np.min_scalar_type(starts.size)), kind="stable"),
        )
        for line, values in zip(table, [*points, NO_DISTANCE + np.log2(weights)], strict=True):
            line[: weights.size] = values.take(order)
        self._points = _Points(table, starts, n_rows, n_columns, float(side))

    def climb(self, starts: Array, h: float, *, reach: float, shared_cell: float = 0) -> tuple[Array, Array]:
        """Move `starts` (n, dimension) uphill. Return where each ended, and whose end it shares.

        Points further than `reach` times h in position may be left out. With a `shared_cell`, a path
        that enters a cell of that side which an earlier path crossed takes that path's end.
        """
        ends, leaders = np.array(starts, np.float32, order="C"), np.arange(len(starts))
        crossed, per_cell = (new_table(4 * len(ends)), 1 / shared_cell) if shared_cell else (new_table(0), 0.0)
        work = np.empty((2, ends.shape[1] + LANES), np.float32)
        self._climb(self._points, ends, float(h), min(reach * h, 1e9), per_cell, crossed, work, leaders)
        return ends, leaders


@cache
def _climber(n_axes: int, weigh: Callable[..., Any]) -> Callable[..., Any]:
    n_sums = n_axes + 1

    @helper
    def sum_near(points: _Points, at: Array, per_unit: float, reach: float, out: Array) -> None:
        """Write sum(w * d) along each axis, then sum(w), for points at offsets d, with w = weight * 2**-|d|^2."""
        table, starts, n_rows, n_columns, side = points
        centre, d, sums = registers(n_axes), registers(n_axes), registers(n_sums)
        for axis in range(n_axes):
            centre[axis], sums[axis] = splat(at[axis] * per_unit), splat(0)
        sums[n_axes], y, x, point = splat(0), at[0], at[1], 0
        for row in range(max(int((y - reach) / side), 0), min(int((y + reach) / side) + 1, n_rows)):
            gap = max(row * side - y, y - (row + 1) * side, 0.0)
            half_chord = math.sqrt(max(reach * reach - gap * gap, 0.0))
            left = min(max(int((x - half_chord) * (1 / side)), 0), n_columns)
            right = min(max(int((x + half_chord) * (1 / side)) + 1, 0), n_columns)
            # A last vector may run on into further points, which the next row then does not count again.
            point, end = max(point, starts[row * n_columns + left]), starts[row * n_columns + right]
            while point < end:
                nearness = load(table, n_axes * table.shape[1] + point)
                for axis in range(n_axes):
                    d[axis] = load(table, axis * table.shape[1] + point) * per_unit - centre[axis]
                    nearness -= d[axis] * d[axis]
                w = weigh(nearness)
                sums[n_axes] += w
                for axis in range(n_axes):
                    sums[axis] += w * d[axis]
                point += LANES
        store_totals(out, sums, n_sums)

    @pixel_kernel
    def climb(
        points: _Points, paths: Array, h: float, reach: float, per_cell: float, crossed: Array, work: Array,
        leaders: Array,
    ) -> None:  # fmt: skip
        per_unit, room = np.float32(math.sqrt(_LOG2_E) / h), len(crossed) * 3 // 4
        sums, step = work[0], work[1]
        for path in range(len(paths)):
            at, density_before = paths[path], 0.0
            for _ in range(MAX_STEPS):
                if per_cell:
                    key = 1
                    for axis in range(n_axes):
                        key = fold(key, at[axis] * per_cell)
                    slot = slot_of(crossed, key)
                    if 0 <= crossed[slot, 1] < path:
                        leaders[path] = leaders[crossed[slot, 1]]
                        break
                    if crossed[slot, 1] < 0 and room:
                        crossed[slot, 0], crossed[slot, 1], room = key, path, room - 1
                sum_near(points, at, per_unit, reach, sums)
                density, length = sums[n_axes], 0.0
                if density == 0:
                    break
                went_down = density < density_before * (1 - _DENSITY_NOISE)
                density_before = density_before if went_down else density
                for axis in range(n_axes):
                    # A step that lowered the density is halved, by going half of it back.
                    step[axis] = step[axis] / 2 if went_down else sums[axis] / (density * per_unit)
                    at[axis] += -step[axis] if went_down else step[axis]
                    length += step[axis] * step[axis]
                if length < (TOLERANCE * h) ** 2:
                    break

    return climb


def link_close(points: Array, distance: float, *, separately: bool = False) -> Array:
    """For each of `points` (n, dimension), the first one that a chain of close points joins it to.

    With `separately`, the distance applies to position and to colour, each on its own.
    """
    points = np.asarray(points, np.float64)
    bands = np.floor(points[:, 0] / distance)
    order = np.lexsort((points[:, 1], bands))
    return _link_close(points[order], bands[order], order, float(distance), separately)


@kernel
def _link_close(points: Array, bands: Array, names: Array, distance: float, separately: bool) -> Array:
    n_points, limit = len(points), distance * distance
    parent = np.arange(n_points)
    below = 0  # the first point of the next band that is not too far left
    for a in range(n_points):
        while below < n_points and (bands[below], points[below, 1]) < (bands[a] + 1, points[a, 1] - distance):
            below += 1
        for b, band in ((a + 1, bands[a]), (below, bands[a] + 1)):
            while b < n_points and bands[b] == band and points[b, 1] < points[a, 1] + distance:
                position, color = (points[a, 0] - points[b, 0]) ** 2 + (points[a, 1] - points[b, 1]) ** 2, 0.0
                for axis in range(2, points.shape[1]):
                    color += (points[a, axis] - points[b, axis]) ** 2
                if (max(position, color) if separately else position + color) < limit:
                    union(parent, names[a], names[b])
                b += 1
    flatten(parent)
    return parent
