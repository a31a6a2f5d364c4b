"""Megret's clustering of position and colour: at one scale, and across scales as a tree.

Pixels are points, and a cluster is the points that climb to one mode of their density at the scale h. As h
grows, modes move and run together. The tree records which modes merge, and at what h.
"""

import math
from typing import NamedTuple

import numpy as np

from modeseek.config import ScaleTreeSettings
from modeseek.core.arrays import Array
from modeseek.engine.scale_tree.cells import Binning
from modeseek.engine.scale_tree.close_points import link_close
from modeseek.engine.scale_tree.density import Density
from modeseek.engine.structures.grouping import number_by_first
from modeseek.engine.structures.hierarchy import Hierarchy


class Precision(NamedTuple):
    """How far the method departs from the literal one, for speed. Lengths are shares of h."""

    cell: float  # side of the bins; 0 keeps every point
    shared_cell: float  # side of the cells in which paths join; 0 follows each to its end
    reach: float  # points further away in position are left out
    most_points: float  # a cloud with more is thinned; the limit grows with an area above _USUAL_AREA


PRECISIONS = {
    "fast": Precision(cell=1.0, shared_cell=1.0, reach=2.0, most_points=20_000),
    "balanced": Precision(cell=0.7, shared_cell=0.7, reach=2.3, most_points=40_000),
    "fine": Precision(cell=0.35, shared_cell=0.25, reach=3.0, most_points=math.inf),
    "literal": Precision(cell=0, shared_cell=0, reach=math.inf, most_points=math.inf),
}
# That of an image of 3:2, in units of its height.
_USUAL_AREA = 1.5
# Thinning stops once its cells are more than this many bins wide. Wider ones would mix what the scale tells apart.
_WIDEST_THINNING = 8
# Points are binned again each time that h has grown by this factor.
_REBIN_FACTOR = 1.9


class Cloud(NamedTuple):
    """Weighted points (dimension, n) in units of r0 and beta0, in raster order of their first pixels."""

    points: Array
    weights: Array

    def binned(self, side: float, spared: Array | None = None) -> tuple["Cloud", Array]:
        """Replace the points in each cell of that `side` by their centroid. `spared` points stay on their own.

        Return the new cloud, and the new point of each old one, counted from 1.
        """
        # One more axis, with cells of side 1, sets the spared points apart: each has its own number there.
        own_cell = np.zeros(self.weights.size, int)
        if spared is not None:
            own_cell[spared] = np.flatnonzero(spared) + 1
        binning = Binning(np.array([side] * len(self.points) + [1]))
        new_point = binning.add(np.vstack([self.points, own_cell], dtype=np.float32), self.weights)
        bins = binning.bins()
        return Cloud(bins.centroids[:-1], bins.weights), new_point

    def thinned(self, h: float, precision: Precision) -> tuple["Cloud", Array]:
        """Merge light points, to bound the cost, which is quadratic in the points of an area.

        Most bins of a large image hold rare colours and next to no pixels. They share ever wider cells, while
        the heaviest points, up to half of the number allowed, stay as they are.

        Return the new cloud, and a table from old points to new ones. Both count from 1, and 0 maps to 0.
        """
        area = self.points[:2].max(axis=1, initial=0).prod()
        most_points = precision.most_points * max(area / _USUAL_AREA, 1)
        cloud = self
        new_point = np.arange(1, self.weights.size + 1)
        side = precision.cell * h
        while cloud.weights.size > most_points:
            side *= 2
            is_heavy = self.weights > np.sort(self.weights)[-int(most_points / 2)]
            cloud, new_point = self.binned(side, spared=is_heavy)
            if side > _WIDEST_THINNING * precision.cell * h:
                break
        return cloud, np.append(0, new_point)

    def density(self, h: float, precision: Precision) -> Density:
        """Index the points for climbing at scales near h."""
        if precision.cell:
            return Density(self.points, self.weights, side=precision.cell * h)
        return Density(self.points, self.weights, side=h, exact=True)


class Modes(NamedTuple):
    """The modes of a density, each with the weight of all that climbed to it."""

    positions: Array  # (mode, dimension)
    weights: Array
    of: Array  # the mode of each of the points, or earlier modes, that these were found from


def scales_of(settings: ScaleTreeSettings) -> list[float]:
    """List the scales h that `scale_tree` visits, from the leaves' on. It stops sooner if one mode is left.

    The births and deaths of the tree's nodes are these very floats.
    """
    highest = settings.last_scale * (1 + 1e-9)  # so that rounding does not lose a step that lands on it
    scales = [settings.first_scale]
    while scales[-1] * settings.scale_step <= highest:
        scales.append(scales[-1] * settings.scale_step)
    return scales


def find_modes(cloud: Cloud, h: float, settings: ScaleTreeSettings) -> Modes:
    """Cluster the points by the mode that each climbs to at scale h."""
    precision = PRECISIONS[settings.precision]
    colors = cloud.points[2:]
    if cloud.weights.size == 0 or np.ptp(colors, axis=1).max() < 1e-12:
        # One colour has one mode. Paths would stall on its plateau and report many.
        return _merge_groups(cloud.points.T, cloud.weights, groups=np.zeros(cloud.weights.size, int))

    heaviest_first = np.argsort(-cloud.weights, kind="stable")  # the heavy points lay the paths that others join
    ends, leaders = cloud.density(h, precision).climb(
        cloud.points.T[heaviest_first], h, reach=precision.reach, shared_cell=precision.shared_cell * h
    )
    # Only the leaders went all the way to a mode. Every point takes the end of its leader.
    distinct_leaders, end_of_path = np.unique(leaders, return_inverse=True)
    ends = ends[distinct_leaders]
    end_of_point = np.empty_like(end_of_path)
    end_of_point[heaviest_first] = end_of_path
    group_of_end = link_close(ends, settings.merge_distance * h)
    return _merge_groups(ends[end_of_point], cloud.weights, group_of_end[end_of_point])


def group_modes(modes: Modes, h: float) -> Array:
    """Group modes as Comaniciu and Meer do: by chains of modes closer than h in position and in colour."""
    return link_close(modes.positions, h, separately=True)


def scale_tree(cloud: Cloud, settings: ScaleTreeSettings) -> tuple[Hierarchy, Array]:
    """Follow the modes as h grows. Return the tree, and the leaf of each point."""
    precision = PRECISIONS[settings.precision]
    first_scale, *later_scales = scales_of(settings)
    modes = find_modes(cloud, first_scale, settings)
    leaf_of_point = modes.of

    # Each merge joins two nodes or more, so there are fewer than twice as many nodes as leaves.
    n_leaves = len(modes.weights)
    parent = np.arange(2 * n_leaves)
    birth = np.full(2 * n_leaves, first_scale)
    n_nodes = n_leaves
    node_of_mode = np.arange(n_leaves)

    density = None
    binned_at = first_scale
    last_visited = first_scale
    for h in later_scales:
        if node_of_mode.size <= 1:
            break
        last_visited = h
        if precision.cell and h >= binned_at * _REBIN_FACTOR:
            coarser, _ = cloud.binned(precision.cell * h)
            density = coarser.density(h, precision)
            binned_at = h
        elif density is None:
            density = cloud.density(h, precision)
        moved, _ = density.climb(modes.positions, h, reach=precision.reach)
        modes = _merge_groups(moved, modes.weights, link_close(moved, settings.merge_distance * h))

        # A mode that only moved keeps its node. One that came from several gets a new node, their parent.
        earlier_nodes = node_of_mode
        is_merged = np.bincount(modes.of) > 1
        new_nodes = n_nodes + np.arange(np.count_nonzero(is_merged))
        n_nodes += new_nodes.size
        node_of_mode = np.empty(is_merged.size, int)
        node_of_mode[modes.of] = earlier_nodes
        node_of_mode[is_merged] = new_nodes
        parent[earlier_nodes] = node_of_mode[modes.of]  # a node that is kept stays its own parent
        birth[new_nodes] = h

    parent = parent[:n_nodes]
    birth = birth[:n_nodes]
    death = birth[parent]
    death[node_of_mode] = last_visited  # the roots
    return Hierarchy(parent, birth, death), leaf_of_point


def _merge_groups(positions: Array, weights: Array, groups: Array) -> Modes:
    """Make one mode of each group, at the mean of its members weighted by their pixels."""
    mode_of_member = number_by_first(groups)
    totals = np.bincount(mode_of_member, weights)
    means = [np.bincount(mode_of_member, coordinate * weights) / totals for coordinate in positions.T]
    return Modes(np.stack(means, axis=1), totals, mode_of_member)
