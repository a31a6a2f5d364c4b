"""Mean shift on the Gaussian density of weighted points (Megret, section 2.2).

A *path* steps towards the weighted mean of the points around it until it rests at a mode of the density.
"""

import math

import numpy as np

from modeseek.core.arrays import Array
from modeseek.engine.compiler.jit import plain
from modeseek.engine.compiler.vector_math import LOG2_E, exact_gaussian, gaussian
from modeseek.engine.scale_tree.cells import fold_axes
from modeseek.engine.scale_tree.paths import follower, summer_around_points
from modeseek.engine.scale_tree.point_tree import FAN, index_points, new_lists
from modeseek.engine.structures.containers import new_table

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
        sum_around_points(nodes, level_starts, n_points, per_unit, neglected_at_first, self._lists, sums)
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
        """Follow paths, as the kernel of `follower` takes them. Return the ends, their densities, and each path's."""
        n_axes = len(self._points)
        ends = np.empty((turns.size, n_axes + 1), np.float32)
        end_of_path = np.empty(turns.size, np.int64)
        table = new_table(_CELLS_PER_PATH * turns.size if per_cell else 0)
        crossed = table, np.empty(1 + table.size // 2, np.int64), np.zeros(1 + table.size // 2, np.uint32)
        n_ends = follower(n_axes, self._weigh)(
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
