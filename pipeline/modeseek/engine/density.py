"""Mean shift on the Gaussian density of weighted points (Megret, section 2.2).

The first two coordinates are the position, by which points are indexed.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from modeseek.engine.cells import fold, new_table, slot_of
from modeseek.engine.disjoint import flatten, union
from modeseek.engine.jit import Array, kernel
from modeseek.engine.simd import LANES, lane_numbers, load, registers, splat, total, where
from modeseek.engine.vector_math import halve

# A path has converged after a step under this share of h.
TOLERANCE = 0.005
MAX_STEPS = 500
# Rounding and the end of the window move a density by less than this share.
_DENSITY_NOISE = 2e-3


class Density:
    """Points (dimension, n), sorted by the square of side `side` that their position falls in."""

    def __init__(self, points: Array, weights: Array, side: float) -> None:
        extent = points[:2].max(axis=1)
        self._side = max(side, math.sqrt(extent.prod() / (4 * weights.size)), extent.max() / (4 * weights.size))
        n_rows, self._n_columns = (extent / self._side).astype(int) + 1
        row, column = (points[:2] / self._side).astype(np.int64)
        square = row * self._n_columns + column
        self._starts = np.concatenate([[0], np.bincount(square, minlength=n_rows * self._n_columns).cumsum()])
        self._points = np.zeros((len(points) + 1, weights.size + LANES), np.float32)
        self._points[:, : weights.size] = np.vstack([points, weights]).take(square.argsort(kind="stable"), axis=1)

    def climb(self, starts: Array, h: float, *, reach: float, shared_cell: float = 0) -> tuple[Array, Array]:
        """Move `starts` (n, dimension) uphill. Return where each ended, and whose end it shares.

        Points further than `reach` times h in position are left out. With a `shared_cell`, a path
        that enters a cell of that side which an earlier path crossed takes that path's end.
        """
        ends = np.array(starts, np.float32, order="C")
        crossed = new_table(4 * len(ends) if shared_cell else 0)
        leaders = _climber(ends.shape[1])(
            self._points, self._starts, int(self._n_columns), float(self._side),
            ends, float(h), float(min(reach * h, 1e9)), 1 / shared_cell if shared_cell else 0.0, crossed,
        )  # fmt: skip
        return ends, leaders


@cache
def _climber(n_axes: int) -> Callable[..., Any]:
    @kernel
    def climb(
        points: Array, starts: Array, n_columns: int, side: float,
        paths: Array, h: float, reach: float, per_cell: float, crossed: Array,
    ) -> Array:  # fmt: skip
        n_rows, stride, per_side = (starts.size - 1) // n_columns, points.shape[1], 1 / side
        sharpness = math.log2(math.e) / (h * h)
        centre, offset, pull = registers(n_axes), registers(n_axes), registers(n_axes)
        step = np.zeros(n_axes, np.float32)
        leaders = np.arange(len(paths))
        room = len(crossed) * 3 // 4

        for path in range(len(paths)):
            density_before = 0.0
            for _ in range(MAX_STEPS):
                if per_cell:
                    key = 1
                    for axis in range(n_axes):
                        key = fold(key, paths[path, axis] * per_cell)
                    slot = slot_of(crossed, key)
                    if 0 <= crossed[slot, 1] < path:
                        leaders[path] = leaders[crossed[slot, 1]]
                        break
                    if crossed[slot, 1] < 0 and room:
                        crossed[slot, 0], crossed[slot, 1], room = key, path, room - 1

                for axis in range(n_axes):
                    centre[axis], pull[axis] = splat(paths[path, axis]), splat(0)
                weight = splat(0)
                y, x = paths[path, 0], paths[path, 1]
                for row in range(max(int((y - reach) * per_side), 0), min(int((y + reach) * per_side) + 1, n_rows)):
                    gap = max(row * side - y, y - (row + 1) * side, 0.0)
                    half_chord = math.sqrt(max(reach * reach - gap * gap, 0.0))
                    left = min(max(int((x - half_chord) * per_side), 0), n_columns)
                    right = min(int((x + half_chord) * per_side) + 1, n_columns)
                    first, end = starts[row * n_columns + left], starts[row * n_columns + max(right, 0)]
                    remaining = splat(end - first)
                    for point in range(first, end, LANES):
                        distance = splat(0)
                        for axis in range(n_axes):
                            offset[axis] = load(points, axis * stride + point) - centre[axis]
                            distance += offset[axis] * offset[axis]
                        mass = where(lane_numbers() < remaining, load(points, n_axes * stride + point), 0)
                        w = halve(distance * sharpness) * mass
                        weight += w
                        for axis in range(n_axes):
                            pull[axis] += w * offset[axis]
                        remaining -= LANES

                density, length = total(weight), 0.0
                if density == 0:
                    break
                went_down = density < density_before * (1 - _DENSITY_NOISE)
                density_before = density_before if went_down else density
                for axis in range(n_axes):
                    # A step that lowered the density is halved, by going half of it back.
                    step[axis] = step[axis] / 2 if went_down else total(pull[axis]) / density
                    paths[path, axis] += -step[axis] if went_down else step[axis]
                    length += step[axis] * step[axis]
                if length < (TOLERANCE * h) ** 2:
                    break
        return leaders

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
