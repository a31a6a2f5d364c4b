"""The sums of a mean shift: w * d along each axis, and then w, over the points that weigh on a place.

Here d is a point's offset from the place times `per_unit`, and w is its weight times `weigh` of 2**-|d|^2.
The sum of w is the density. Each function makes the code for one number of axes and one of the gaussians.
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
