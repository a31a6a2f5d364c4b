"""An index of weighted points, which finds those that weigh on a place, by colour as well as position.

The points are put in the order of a k-d tree, so that neighbours in the order are close on every axis. Each
FAN points in a row then make a *node*, which has a bounding box; each FAN of those boxes make a node of the
next level; and so on up to the root. Member m of node n is thus node `n * FAN + m` of the level below.

A node is a few rows of FAN float32, so that its members are tested as vectors::

    row 0               NO_DISTANCE + log2(weight) of each member; 0 where there is none, which weighs nothing
    1 .. d              the low corner of each member's box, or the point itself
    d + 1 .. 2 d        the high corner; nodes of points have no such rows

Taking a squared distance from row 0 gives the nearness whose `gaussian` includes the weight, at no cost.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import aligned_zeros, helper, pixel_kernel, plain
from modeseek.engine.compiler.lanes import append_lanes
from modeseek.engine.compiler.loops import one_by_one
from modeseek.engine.compiler.simd import LANES, load, splat
from modeseek.engine.compiler.vector_math import NO_DISTANCE

# A multiple of LANES on every processor, so that all of them leave out the same points.
FAN = 16
# The two lowest levels. A member of the second is a node of the first.
POINTS = 0
NODES_OF_POINTS = 1
# The axis along which a part is halved is chosen from this many of its points.
_N_SAMPLES = 16
# A part is sorted only into this many ranges, which is enough to halve it.
_N_RANGES = 256
# This keeps points that coincide from dividing by 0.
_LEAST_SPREAD = 1e-6


class PointTree(NamedTuple):
    nodes: Array  # float32, flat: the points' nodes first and the root last
    level_starts: Array  # where each level begins in `nodes`, from the points' up
    order: Array  # the index that each point had before it was sorted


def index_points(points: Array, weights: Array) -> PointTree:
    """Build the tree of one or more points (dimension, n)."""
    points = plain(points, np.float32)
    n_axes, n_points = points.shape
    order = np.arange(n_points, dtype=np.uint32)
    work = np.empty((2, n_points), np.uint32)
    _sort_as_kd_tree(points, order, work, np.empty(_N_RANGES, np.uint32))

    n_nodes = math.ceil(n_points / FAN)
    level_starts = [0, n_nodes * (1 + n_axes) * FAN]
    while n_nodes > 1 or len(level_starts) == 2:  # even a single node of points gets its box
        n_nodes = math.ceil(n_nodes / FAN)
        level_starts.append(level_starts[-1] + n_nodes * (1 + 2 * n_axes) * FAN)
    tree = PointTree(aligned_zeros((level_starts[-1],), np.float32), np.array(level_starts[:-1]), order)
    totals = weights.take(order).astype(np.float32)
    for level in range(tree.level_starts.size):
        n_below = totals.size
        if level > POINTS:
            totals = np.add.reduceat(totals, np.arange(0, n_below, FAN))
        _write_level(*tree, points, level, NO_DISTANCE + np.log2(totals), n_below)
    return tree


@pixel_kernel
def _write_level(
    nodes: Array, level_starts: Array, order: Array, points: Array, level: int, nearness: Array, n_below: int
) -> None:
    """Write the members of a level. Their boxes are those around the `n_below` members of the level below."""
    n_axes = len(points)
    to_high = n_axes * FAN
    to_high_below = to_high if level > NODES_OF_POINTS else 0
    for member in range(nearness.size):
        place = place_of(level_starts, n_axes, level, member)
        nodes[np.uint64(place)] = nearness[member]
        for axis in one_by_one(n_axes):
            row = (1 + axis) * FAN
            if level == POINTS:
                nodes[np.uint64(place + row)] = points[axis, order[member]]
                continue
            first = place_of(level_starts, n_axes, level - 1, member * FAN) + row
            low = np.float32(np.inf)
            high = -low
            for lane in one_by_one(min(FAN, n_below - member * FAN)):
                low = min(low, nodes[np.uint64(first + lane)])
                high = max(high, nodes[np.uint64(first + lane + to_high_below)])
            nodes[np.uint64(place + row)] = low
            nodes[np.uint64(place + row + to_high)] = high


@pixel_kernel
def _sort_as_kd_tree(points: Array, order: Array, work: Array, places: Array) -> None:
    """Sort `order` along its widest axis, then each half along its own, and so on down to parts of FAN points.

    Parts are powers of two long, but for the last, so that every node is a part. The sorting need not be exact:
    a point in the wrong half only makes a box larger.
    """
    unsorted = work[0]
    ranges = work[1]
    length = FAN
    while length < order.size:
        length *= 2
    while length > FAN:
        last_range = min(length, _N_RANGES) - 1
        for start in range(0, order.size - length // 2, length):
            part = order[start : start + length]
            axis, low, spread = _widest_axis(points, part)
            per_range = np.float32(last_range) / spread

            # A counting sort. `places` first counts the points of each range, then says where the next one goes.
            for index in range(last_range + 1):
                places[index] = 0
            for index in range(part.size):
                point = unsorted[index] = part[index]
                ranges[index] = min(max(np.int64((points[axis, point] - low) * per_range), 0), last_range)
                places[ranges[index]] += 1
            n_before = 0
            for index in range(last_range + 1):
                n_before, places[index] = n_before + places[index], n_before
            for index in range(part.size):
                part[places[ranges[index]]] = unsorted[index]
                places[ranges[index]] += 1
        length //= 2


@helper
def _widest_axis(points: Array, part: Array) -> tuple[int, np.float32, np.float32]:
    """Find the axis along which a sample of `part` spreads furthest. Also give its lowest value, and the spread."""
    widest = (0, np.float32(0), np.float32(_LEAST_SPREAD))
    for axis in range(len(points)):
        low = high = points[axis, part[0]]
        for sample in range(1, _N_SAMPLES):
            value = points[axis, part[np.uint64(sample * part.size // _N_SAMPLES)]]
            low = min(low, value)
            high = max(high, value)
        widest = (axis, low, high - low) if high - low > widest[2] else widest
    return widest


@helper
def place_of(level_starts: Array, n_axes: int, level: int, member: int) -> int:
    """Find row 0 of a member of a level in `nodes`. Its next rows follow at steps of FAN."""
    n_rows = 1 + 2 * n_axes if level else 1 + n_axes
    return level_starts[level] + member // FAN * (n_rows * FAN) + member % FAN


def scaled_rows(tree: PointTree, n_axes: int, per_unit: np.float32) -> Array:
    """Give a row for each point in the tree's order: its row 0, and then its place times `per_unit`."""
    by_node = tree.nodes[: tree.level_starts[NODES_OF_POINTS]].reshape(-1, 1 + n_axes, FAN)
    rows = by_node.swapaxes(1, 2).copy().reshape(-1, 1 + n_axes)[: tree.order.size]
    rows[:, 1:] *= per_unit
    return rows


def new_lists(tree: PointTree) -> Array:
    """Make the room that `find_near` needs."""
    return np.empty((2, tree.order.size + FAN), np.uint32)


@helper
def find_near(
    nodes: Array,
    level_starts: Array,
    n_axes: int,
    box: tuple[Any, Any],
    per_unit: float,
    least: float,
    last_level: int,
    lists: Array,
) -> int:
    """List in `lists[0]` the members of `last_level` that may weigh on some place in a box. Return their number.

    The box is its low and its high corner, each in `registers`. A member is left out if its nearness would be at
    most `least` even with all of its weight at its nearest edge. Lengths are multiplied by `per_unit` for that.
    `least` must not be negative, or members that do not exist would be listed.
    """
    low, high = box
    # The levels take turns with the two lists, such that the last writes to the first.
    n_levels = level_starts.size - last_level
    lists[n_levels % 2, 0] = 0  # the root
    n_found = 1
    for levels_left in range(n_levels - 1, -1, -1):
        level = last_level + levels_left
        to_high = n_axes * FAN if level else 0
        parents = lists[1 - levels_left % 2]
        found = lists[levels_left % 2]
        n_parents = n_found
        n_found = 0
        for index in range(n_parents):
            first = np.int64(parents[index]) * FAN
            node = place_of(level_starts, n_axes, level, first)
            for lane in range(0, FAN, LANES):
                squared_gap = splat(0)
                for axis in range(n_axes):
                    row = node + (1 + axis) * FAN + lane
                    gap = max(max(load(nodes, row) - high[axis], low[axis] - load(nodes, row + to_high)), 0)
                    squared_gap += gap * gap
                nearness = load(nodes, node + lane) - squared_gap * (per_unit * per_unit)
                n_found = append_lanes(found, n_found, nearness > least, first + lane)
    return n_found
