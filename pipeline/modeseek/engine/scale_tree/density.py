"""Mean shift on the Gaussian density of weighted points (Megret, section 2.2).

A *path* steps towards the weighted mean of the points around it until it rests at a mode of the density.
Its *shift* leads to that mean. Its *step* is one shift, or is stretched to several. It rests once a shift is short.

Each step takes the sums of a mean shift: w * d along each axis, and then w. Here d is a point's offset from the place
times `per_unit`, and w is its weight times `weigh` of 2**-|d|^2. The sum of w is the density. The kernels are made for
one number of axes and one of the gaussians.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel, plain
from modeseek.engine.compiler.simd import LANES, Vector, load, registers, splat, store, store_totals
from modeseek.engine.compiler.vector_math import GAUSSIAN_GAIN, LOG2_E, NO_DISTANCE, NO_WEIGHT, exact_gaussian, gaussian
from modeseek.engine.scale_tree.cells import fold_axes
from modeseek.engine.scale_tree.point_tree import (
    FAN,
    NODES_OF_POINTS,
    POINTS,
    find_near,
    index_points,
    new_lists,
    place_of,
    scaled_rows,
)
from modeseek.engine.structures.containers import fold, new_table, slot_of

Compiled = Callable[..., Any]

# Points that fill a cell evenly have the variance side**2 / 12 on each axis. Bins are taken to have half of that.
# Their centroids have lost it, so it is added to the Gaussian's.
_BIN_VARIANCE = 1 / 24
# A node of points is left out of a mean if it cannot add this share to the density, where h is the side of a bin.
# The nodes in reach grow in number about as h**3, so the share shrinks likewise.
_NEGLECTED = 5e-3
# The shift from a point covers only part of the way to the ridge nearby, along which earlier paths have run.
# So the first step is this many shifts long. It is taken in parts, after any of which the path may join another.
_FIRST_STRETCH = 2.5
_FIRST_PARTS = 3
# It goes at most this share of h past the shift. Two modes are over 1.4 h apart, so it cannot cross to another.
_FIRST_OVERSHOOT = 0.5
# Paths are followed from the densest points first. Densities within one of this many parts of a doubling count as
# equal, which keeps neighbours in the tree together, and is quick to sort.
_RANKS_PER_DOUBLING = 4
# The table of crossed cells has room for at least this many a path.
_CELLS_PER_PATH = 2
_NO_CELLS = np.empty((0, 0), np.int64)
# Around a node, no point is left out that may weigh this much. So each point weighs on itself.
_NEARLY_A_PIXEL = 0.9
# A path has converged after a shift under this share of h.
TOLERANCE = 0.005
_MAX_STEPS = 500
# Rounding to float32 leaves shifts of up to this share of a position. That passes the tolerance 20,000 h out.
_RESOLUTION = 2.0**-22
# A step is stretched to at most this share of h. A longer one could jump over a valley.
_LONGEST_STRETCHED = 0.3
# The quick `gaussian` and the points that are left out move a density by less than this share.
_DENSITY_NOISE = 1e-2


class Density:
    """The density of one or more weighted points (dimension, n). No weight is under 1.

    Parameters
    ----------
    side
        That of the cells whose bins the points are. With 0 they are the pixels themselves, and the method is the
        literal one: every point weighs, by `exact_gaussian`.
    most_stretch
        A step may be this many shifts long.
    """

    def __init__(self, points: Array, weights: Array, side: float = 0, most_stretch: float = 1) -> None:
        self._points = plain(points, np.float32)
        self._side = side
        self._most_stretch = float(most_stretch)
        self._weigh = gaussian if side else exact_gaussian
        self._tree = index_points(self._points, weights)
        self._lists = new_lists(self._tree)
        self._work = np.empty((3, len(points) + 1 + FAN), np.float32)  # `store_totals` writes whole vectors

    def climb(self, starts: Array, densities: Array, h: float) -> tuple[Array, Array]:
        """Move each of `starts` (n, dimension) uphill to a mode of the scale h. Return the ends and their densities.

        `densities` are those at the starts at any scale up to h, or 0. They only spare work.
        """
        turns = np.arange(len(starts), dtype=np.uint32)
        columns = np.empty((starts.shape[1] + 1, turns.size), np.float32)
        columns[:-1] = starts.T
        columns[-1] = densities
        ends, densities, _ = self._follow(columns, turns, h, _NO_CELLS, per_cell=0)
        return ends, densities

    def climb_from_points(self, h: float, shared_cell: float, neglected_at_first: float) -> tuple[Array, Array, Array]:
        """Move each point uphill to a mode of the scale h.

        Parameters
        ----------
        shared_cell
            A path stops on entering a cell of this side that an earlier path crossed, since it would go on to
            the same mode. With 0, every path is followed to its end.
        neglected_at_first
            In the first step, a point is left out if it cannot add this share to the density. That step
            only decides which cell comes next, so it can be rough.

        Returns
        -------
        ends : (end, dimension)
            Where the paths stopped that joined no other.
        densities : (end,)
        end_of_point : (n,)
        """
        n_axes, n_points = self._points.shape
        if not shared_cell:
            return *self.climb(self._points.T, np.zeros(n_points), h), np.arange(n_points)

        nodes, level_starts, order = self._tree
        per_unit = self._per_unit(h)
        sums = np.empty((n_axes + 1, n_points + FAN), np.float32)  # they are written for whole nodes
        sum_around_points = summer_around_points(n_axes, self._weigh)
        sum_around_points(
            nodes,
            level_starts,
            scaled_rows(self._tree, n_axes, per_unit),
            per_unit,
            neglected_at_first,
            self._lists,
            sums,
        )
        densities = sums[-1, :n_points]
        # A point weighs at least 1 on itself, unless it lies so far out that float32 rounds that away.
        np.maximum(densities, 1, out=densities)
        ranks = (np.log2(densities.max() / densities) * _RANKS_PER_DOUBLING).astype(np.uint8)
        turns = np.argsort(ranks, kind="stable").astype(np.uint32)

        part_of_step = sums[:-1, :n_points]
        part_of_step /= per_unit * densities  # the shift, for now
        lengths = np.sqrt(np.einsum("ap,ap->p", part_of_step, part_of_step))
        with np.errstate(divide="ignore"):
            safe_stretch = 1 + _FIRST_OVERSHOOT * h / lengths
        part_of_step *= np.minimum(safe_stretch, min(_FIRST_STRETCH, self._most_stretch)) / _FIRST_PARTS
        places = self._points.take(order, axis=1)
        per_cell = np.full(n_axes, 1 / shared_cell, np.float32)
        cells_before = np.ones((_FIRST_PARTS, n_points), np.int64)
        for keys in cells_before:
            fold_axes(places, per_cell, keys)
            places += part_of_step
        sums[:-1, :n_points] = places  # with the densities, they make the starts

        ends, densities, end_of_path = self._follow(sums, turns, h, cells_before, per_cell[0])
        end_of_point = np.empty_like(end_of_path)
        end_of_point[order] = end_of_path
        return ends, densities, end_of_point

    def _per_unit(self, h: float) -> np.float32:
        variance = h * h / 2 + _BIN_VARIANCE * self._side**2
        return np.float32(math.sqrt(LOG2_E / (2 * variance)))

    def _follow(
        self, starts: Array, turns: Array, h: float, cells_before: Array, per_cell: float
    ) -> tuple[Array, Array, Array]:
        """Follow paths, as the kernel of `_follower` takes them. Return the ends, their densities, and each path's."""
        n_axes = len(self._points)
        ends = np.empty((turns.size, n_axes + 1), np.float32)
        end_of_path = np.empty(turns.size, np.int64)
        table = new_table(_CELLS_PER_PATH * turns.size if per_cell else 0)
        crossed = table, np.empty(1 + table.size // 2, np.int64), np.zeros(1 + table.size // 2, np.uint32)
        n_ends = _follower(n_axes, self._weigh)(
            self._tree.nodes,
            self._tree.level_starts,
            self._lists,
            self._work,
            np.float32(h),
            self._per_unit(h),
            np.float32(_NEGLECTED * (self._side / h) ** 3),
            np.float32(self._most_stretch),
            starts,
            turns,
            cells_before,
            np.float32(per_cell),
            crossed,
            ends,
            end_of_path,
        )
        return ends[:n_ends, :n_axes], ends[:n_ends, n_axes], end_of_path


@helper
def _least_nearness(weight: float) -> float:
    """Give the nearness at which a point has this weight."""
    return np.log2(np.float32(max(weight, NO_WEIGHT))) + np.float32(NO_DISTANCE)


@cache
def _adder(n_axes: int, weigh: Compiled) -> Compiled:
    @helper
    def add_to(sums: Any, point: Any, nearness: Vector, centre: Any) -> None:
        """Add points to the sums around centres. Both are already times `per_unit`. `point` becomes the offset."""
        for axis in range(n_axes):
            point[axis] -= centre[axis]
            nearness -= point[axis] * point[axis]
        weight = weigh(nearness)
        sums[n_axes] += weight
        for axis in range(n_axes):
            sums[axis] += weight * point[axis]

    return add_to


@cache
def _summer_around_place(n_axes: int, weigh: Compiled) -> Compiled:
    add_to = _adder(n_axes, weigh)
    n_sums = n_axes + 1

    @helper
    def sum_around(
        nodes: Array, level_starts: Array, lists: Array, place: Array, per_unit: float, neglected: float, out: Array
    ) -> None:
        """Write the sums around a place to `out`, less the nodes that cannot add `neglected` to the density."""
        centre = registers(n_axes)
        point = registers(n_axes)
        sums = registers(n_sums)
        for axis in range(n_axes):
            centre[axis] = splat(place[axis])
        least = _least_nearness(neglected / GAUSSIAN_GAIN)
        n_near = find_near(nodes, level_starts, n_axes, (centre, centre), per_unit, least, NODES_OF_POINTS, lists)
        for axis in range(n_axes):
            centre[axis] *= per_unit
        for row in range(n_sums):
            sums[row] = splat(0)
        for index in range(n_near):
            node = place_of(level_starts, n_axes, POINTS, np.int64(lists[0, index]) * FAN)
            for lane in range(0, FAN, LANES):
                for axis in range(n_axes):
                    point[axis] = load(nodes, node + (1 + axis) * FAN + lane) * per_unit
                add_to(sums, point, load(nodes, node + lane), centre)
        store_totals(out, sums, n_sums)

    return sum_around


@cache
def summer_around_points(n_axes: int, weigh: Compiled) -> Compiled:
    add_to = _adder(n_axes, weigh)
    n_sums = n_axes + 1

    @pixel_kernel
    def sum_around_points(
        nodes: Array, level_starts: Array, scaled: Array, per_unit: float, share: float, lists: Array, out: Array
    ) -> None:
        """Write the sums around every point to the columns of `out`, in the order of the tree.

        A row of `scaled` is a point's nearness, and its place times `per_unit`.
        Points that cannot add that `share` to the density are left out.
        The points of a node are the lanes of the centre, so they share one search, and no lanes are left to add up.
        """
        n_points = len(scaled)
        low = registers(n_axes)
        high = registers(n_axes)
        centre = registers(n_axes)
        point = registers(n_axes)
        sums = registers(n_sums)
        for first in range(0, n_points, FAN):
            node = place_of(level_starts, n_axes, POINTS, first)
            box = place_of(level_starts, n_axes, NODES_OF_POINTS, first // FAN)
            n_near = min(FAN, n_points - first)
            for member in range(n_near):
                lists[0, member] = first + member
            # The node's own points come first. They bound its densities from below, which tells how far to look.
            for is_complete in range(2):
                for lane in range(0, FAN, LANES):
                    for axis in range(n_axes):
                        centre[axis] = load(nodes, node + (1 + axis) * FAN + lane) * per_unit
                    for row in range(n_sums):
                        sums[row] = splat(0)
                    for index in range(n_near):
                        at = np.int64(lists[0, index]) * n_sums
                        for axis in range(n_axes):
                            point[axis] = splat(scaled.flat[np.uint64(at + 1 + axis)])
                        add_to(sums, point, splat(scaled.flat[np.uint64(at)]), centre)
                    for row in range(n_sums):
                        store(out, row * out.shape[1] + first + lane, sums[row])
                if is_complete:
                    break
                least_weight = _NEARLY_A_PIXEL
                for member in range(n_near):
                    least_weight = min(least_weight, out[n_axes, first + member] * (share / GAUSSIAN_GAIN))
                for axis in range(n_axes):
                    low[axis] = splat(nodes[box + (1 + axis) * FAN])
                    high[axis] = splat(nodes[box + (1 + n_axes + axis) * FAN])
                least = _least_nearness(least_weight)
                n_near = find_near(nodes, level_starts, n_axes, (low, high), per_unit, least, POINTS, lists)

    return sum_around_points


@helper
def _stretch_after(step: Array, last_shift: Array, shift: Array, n_axes: int, last_stretch: Any) -> Any:
    """Estimate how many shifts away the mode is, from how the last step changed the shift.

    Near a mode, shifts shrink by a constant factor, which on a plateau is close to 1. This is Barzilai and
    Borwein's step: the multiple of the change that best fits the step which caused it.
    """
    along_step = squared_change = np.float32(0)
    for axis in range(n_axes):
        change = last_shift[axis] - shift[axis]
        along_step += step[axis] * change
        squared_change += change * change
    # A shift that grew along the step means that the slope is getting steeper, and no mode is near.
    return along_step / squared_change if along_step > 0 else last_stretch + last_stretch


@helper
def _first_to_cross(crossed: tuple[Array, Array, Array], key: int, path: int) -> int:
    """Find the first path that crossed the cell with this key. If none has, it is this `path`.

    `crossed` is a hash table of cells, their keys, and their paths. Entry 0 of the last counts the cells.
    Once the arrays are full, new cells are not recorded.
    """
    table, keys, path_in_cell = crossed
    slot = slot_of(table, keys, key)
    if table[slot]:
        return path_in_cell[table[slot]]
    cell = path_in_cell[0] + 1
    if cell < keys.size:
        table[slot] = path_in_cell[0] = cell
        keys[cell] = key
        path_in_cell[cell] = path
    return path


@cache
def _follower(n_axes: int, weigh: Compiled) -> Compiled:
    """Make the kernel for one number of axes and one of the gaussians."""
    sum_around = _summer_around_place(n_axes, weigh)

    @pixel_kernel
    def follow(
        nodes: Array,
        level_starts: Array,
        lists: Array,
        work: Array,
        h: np.float32,
        per_unit: np.float32,
        neglected: np.float32,
        most_stretch: np.float32,
        starts: Array,
        turns: Array,
        cells_before: Array,
        per_cell: np.float32,
        crossed: tuple[Array, Array, Array],
        ends: Array,
        end_of_path: Array,
    ) -> int:
        """Follow paths in their `turns`. Write the `ends` of those that join no earlier one, and count them.

        A column of `starts` is a place, and a density that the path will not fall below. A row of `ends` is the same.
        A column of `cells_before` has the keys of the cells that the path crossed on its way to that place.
        No path joins another if there are none, and `per_cell` is 0.
        """
        shift = work[0]  # the sums, until they are divided
        last_shift = work[1]
        step = work[2]
        n_ends = 0
        for path in turns:
            leader = np.int64(path)
            for before in range(len(cells_before)):
                leader = _first_to_cross(crossed, cells_before[before, path], path)
                if leader != path:
                    break
            if leader != path:
                end_of_path[path] = end_of_path[leader]  # an earlier path has finished
                continue

            place = ends[np.uint64(n_ends)]
            for row in range(n_axes + 1):
                place[row] = starts[row, path]
            tolerance = max(np.float32(TOLERANCE) * h, np.float32(_RESOLUTION) * max(place[0], place[1]))
            density_before = stretch = np.float32(0)
            for n_steps in range(_MAX_STEPS):
                if per_cell:
                    key = np.int64(1)
                    for axis in range(n_axes):
                        key = fold(key, place[axis] * per_cell)
                    leader = _first_to_cross(crossed, key, path)
                    if leader != path:
                        break

                sum_around(nodes, level_starts, lists, place, per_unit, neglected * place[n_axes], shift)
                density = shift[n_axes]
                if density == 0:
                    break
                squared_length = np.float32(0)
                if density < density_before * np.float32(1 - _DENSITY_NOISE):
                    # A step that lowered the density is halved, by going half of it back.
                    for axis in range(n_axes):
                        step[axis] *= np.float32(0.5)
                        place[axis] -= step[axis]
                        squared_length += step[axis] * step[axis]
                    if squared_length < tolerance * tolerance:
                        break
                    continue
                density_before = place[n_axes] = density

                for axis in range(n_axes):
                    shift[axis] /= density * per_unit
                    squared_length += shift[axis] * shift[axis]
                has_converged = squared_length < tolerance * tolerance
                one = n_shifts = np.float32(1)
                if n_steps == 0:
                    stretch = one
                elif not has_converged:
                    stretch = max(min(_stretch_after(step, last_shift, shift, n_axes, stretch), most_stretch), one)
                    n_shifts = max(min(stretch, np.float32(_LONGEST_STRETCHED) * h / np.sqrt(squared_length)), one)
                for axis in range(n_axes):
                    last_shift[axis] = shift[axis]
                    step[axis] = shift[axis] * n_shifts
                    place[axis] += step[axis]
                if has_converged:
                    break
            end_of_path[path] = n_ends if leader == path else end_of_path[leader]
            n_ends += leader == path
        return n_ends

    return follow
