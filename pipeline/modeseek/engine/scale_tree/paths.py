"""Follow paths uphill. Each step takes the sums of a mean shift: w * d along each axis, and then w.

Here d is a point's offset from the place times `per_unit`, and w is its weight times `weigh` of 2**-|d|^2.
The sum of w is the density. Each function makes the code for one number of axes and one of the gaussians.

A path's *shift* leads to the weighted mean of the points around it. Its *step* is one shift, or is stretched to
several. It rests at a mode once a shift is short enough.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import helper, pixel_kernel
from modeseek.engine.compiler.simd import LANES, Vector, load, registers, splat, store, store_totals
from modeseek.engine.compiler.vector_math import GAUSSIAN_GAIN, NO_DISTANCE, NO_WEIGHT
from modeseek.engine.scale_tree.point_tree import FAN, NODES_OF_POINTS, POINTS, find_near, place_of
from modeseek.engine.structures.containers import fold, slot_of

Compiled = Callable[..., Any]

# Around a node, no point is left out that may weigh this much. So each point weighs on itself.
_NEARLY_A_PIXEL = 0.9


@helper
def _least_nearness(weight: float) -> float:
    """Give the nearness at which a point has this weight."""
    return np.log2(np.float32(max(weight, NO_WEIGHT))) + np.float32(NO_DISTANCE)


@cache
def _adder(n_axes: int, weigh: Compiled) -> Compiled:
    @helper
    def add_to(sums: Any, point: Any, nearness: Vector, centre: Any, per_unit: float) -> None:
        """Add points to the sums around centres, which are already times `per_unit`. `point` becomes the offset."""
        for axis in range(n_axes):
            point[axis] = point[axis] * per_unit - centre[axis]
            nearness -= point[axis] * point[axis]
        weight = weigh(nearness)
        sums[n_axes] += weight
        for axis in range(n_axes):
            sums[axis] += weight * point[axis]

    return add_to


@cache
def summer_around_place(n_axes: int, weigh: Compiled) -> Compiled:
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
                    point[axis] = load(nodes, node + (1 + axis) * FAN + lane)
                add_to(sums, point, load(nodes, node + lane), centre, per_unit)
        store_totals(out, sums, n_sums)

    return sum_around


@cache
def summer_around_points(n_axes: int, weigh: Compiled) -> Compiled:
    add_to = _adder(n_axes, weigh)
    n_sums = n_axes + 1

    @pixel_kernel
    def sum_around_points(
        nodes: Array, level_starts: Array, n_points: int, per_unit: float, share: float, lists: Array, out: Array
    ) -> None:
        """Write the sums around every point to the columns of `out`, in the order of the tree.

        Points that cannot add that `share` to the density are left out.
        The points of a node are the lanes of the centre, so they share one search, and no lanes are left to add up.
        """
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
                        at = place_of(level_starts, n_axes, POINTS, np.int64(lists[0, index]))
                        for axis in range(n_axes):
                            point[axis] = splat(nodes[np.uint64(at + (1 + axis) * FAN)])
                        add_to(sums, point, splat(nodes[np.uint64(at)]), centre, per_unit)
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


# A path has converged after a shift under this share of h.
TOLERANCE = 0.005
MAX_STEPS = 500
# Rounding to float32 leaves shifts of up to this share of a position. That passes the tolerance 20,000 h out.
_RESOLUTION = 2.0**-22
# A step is stretched to at most this share of h. A longer one could jump over a valley.
_LONGEST_STRETCHED = 0.3
# The quick `gaussian` and the points that are left out move a density by less than this share.
_DENSITY_NOISE = 1e-2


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
def follower(n_axes: int, weigh: Compiled) -> Compiled:
    """Make the kernel for one number of axes and one of the gaussians."""
    sum_around = summer_around_place(n_axes, weigh)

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
            for n_steps in range(MAX_STEPS):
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
