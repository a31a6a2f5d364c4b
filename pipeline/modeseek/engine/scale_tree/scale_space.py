"""Megret's clustering of position and colour: at one scale, and across scales as a tree.

Pixels are points, and a cluster is the points that climb to one mode of their density at the scale h. As h
grows, modes move and run together. The tree records which modes merge, and at what h.
"""

import math
from typing import NamedTuple

import numpy as np

from modeseek.config import ScaleTreeSettings
from modeseek.core.arrays import Array
from modeseek.engine.scale_tree.cells import Binning, link_close
from modeseek.engine.scale_tree.density import Density
from modeseek.engine.structures.graph import add_by
from modeseek.engine.structures.grouping import number_by_first
from modeseek.engine.structures.hierarchy import Hierarchy


class Precision(NamedTuple):
    """How far the method departs from the literal one, for speed. Lengths are shares of h."""

    cell: float  # side of the bins; 0 keeps every point
    shared_cell: float  # side of the cells in which paths join; 0 follows each to its end
    neglected_at_first: float  # a point is left out of the first steps if it cannot add this share to the density
    most_stretch: float  # a step may be this many shifts long
    most_points: float  # a cloud with more is thinned; the limit grows with an area above _USUAL_AREA


PRECISIONS = {
    "fast": Precision(cell=1.0, shared_cell=1.0, neglected_at_first=0.1, most_stretch=20, most_points=20_000),
    "balanced": Precision(cell=0.7, shared_cell=0.7, neglected_at_first=0.1, most_stretch=20, most_points=40_000),
    "fine": Precision(cell=0.35, shared_cell=0.25, neglected_at_first=1e-3, most_stretch=1.5, most_points=math.inf),
    "literal": Precision(cell=0, shared_cell=0, neglected_at_first=0, most_stretch=1, most_points=math.inf),
}
# That of an image of 3:2, in units of its height.
_USUAL_AREA = 1.5
# Thinning stops once its cells are more than this many bins wide. Wider ones would mix what the scale tells apart.
_WIDEST_THINNING = 8
# Points are binned again each time that h has grown by this factor.
_REBIN_FACTOR = 3


class Cloud(NamedTuple):
    """Weighted points (dimension, n) in units of r0 and beta0, in raster order of their first pixels."""

    points: Array
    weights: Array
    n_positions: int  # the first dimensions. The others are colour

    def binned(self, side: float, spared: Array | None = None) -> tuple["Cloud", Array]:
        """Replace the points in each cell of that `side` by their centroid. `spared` points stay on their own.

        Return the new cloud, and the new point of each old one, counted from 1.
        """
        binning = Binning(np.full(len(self.points), side), capacity=self.weights.size)
        new_point = binning.add(self.points, self.weights, apart=spared)
        bins = binning.bins()
        return Cloud(bins.centroids, bins.weights.copy(), self.n_positions), new_point

    def thinned(self, h: float, precision: Precision) -> tuple["Cloud", Array]:
        """Merge light points, to bound the cost, which is quadratic in the points of an area.

        Most bins of a large image hold rare colours and next to no pixels. They share ever wider cells, while
        the heaviest points, up to half of the number allowed, stay as they are.

        Return the new cloud, and a table from old points to new ones. Both count from 1, and 0 maps to 0.
        """
        area = self.points[: self.n_positions].max(axis=1, initial=0).prod()
        most_points = precision.most_points * max(area / _USUAL_AREA, 1)
        new_point = np.arange(self.weights.size + 1, dtype=np.uint32)
        if self.weights.size <= most_points:
            return self, new_point
        n_heavy = int(most_points / 2)
        heavy_points = 1 + np.flatnonzero(self.weights > np.partition(self.weights, -n_heavy)[-n_heavy])
        cloud = self
        widening = 1
        while cloud.weights.size > most_points and widening <= _WIDEST_THINNING:
            widening *= 2  # so the cells nest, and the points of the last round can stand for their members
            is_heavy = np.zeros(cloud.weights.size, bool)
            is_heavy[new_point[heavy_points] - 1] = True
            cloud, joined = cloud.binned(widening * precision.cell * h, spared=is_heavy)
            new_point = np.insert(joined, 0, 0).take(new_point)
        return cloud, new_point

    def density(self, binned_at: float, precision: Precision) -> Density:
        """Index the points, which are the bins of the scale `binned_at`."""
        return Density(self.points, self.weights, precision.cell * binned_at, precision.most_stretch)


class Modes(NamedTuple):
    """The modes of a density, each with the weight of all that climbed to it."""

    positions: Array  # (mode, dimension)
    weights: Array
    densities: Array  # about those at the positions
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


def find_modes(cloud: Cloud, h: float, settings: ScaleTreeSettings) -> tuple[Modes, Density | None]:
    """Cluster the points by the mode that each climbs to at scale h. Also give the density, if one was climbed."""
    precision = PRECISIONS[settings.precision]
    n_points = cloud.weights.size
    if n_points == 0 or np.ptp(cloud.points[cloud.n_positions :], axis=1).max() < 1e-12:
        # One colour has one mode. Paths would stall on its plateau and report many.
        return _merge_groups(cloud.points.T, cloud.weights, np.zeros(n_points), np.zeros(n_points, int)), None

    density = cloud.density(h, precision)
    ends, densities, end_of_point = density.climb_from_points(
        h, shared_cell=precision.shared_cell * h, neglected_at_first=precision.neglected_at_first
    )
    mode_of_point = number_by_first(link_close(ends, settings.merge_distance * h)[end_of_point])
    mode_of_end = np.empty(len(ends), int)
    mode_of_end[end_of_point] = mode_of_point
    modes = _merge_groups(ends, np.bincount(end_of_point, cloud.weights), densities, mode_of_end)
    return modes._replace(of=mode_of_point), density


def group_modes(modes: Modes, h: float, n_positions: int) -> Array:
    """Group modes as Comaniciu and Meer do: by chains of modes closer than h in position and in colour."""
    return link_close(modes.positions, h, n_positions=n_positions)


def scale_tree(cloud: Cloud, settings: ScaleTreeSettings) -> tuple[Hierarchy, Array]:
    """Follow the modes as h grows. Return the tree, and the leaf of each point."""
    precision = PRECISIONS[settings.precision]
    first_scale, *later_scales = scales_of(settings)
    modes, density = find_modes(cloud, first_scale, settings)
    leaf_of_point = modes.of

    # Each merge joins two nodes or more, so there are fewer than twice as many nodes as leaves.
    n_leaves = len(modes.weights)
    parent = np.arange(2 * n_leaves)
    birth = np.full(2 * n_leaves, first_scale)
    n_nodes = n_leaves
    node_of_mode = np.arange(n_leaves)

    binned_at = first_scale
    last_visited = first_scale
    for h in later_scales:
        if density is None or node_of_mode.size <= 1:
            break
        last_visited = h
        if precision.cell and h >= binned_at * _REBIN_FACTOR:
            coarser, _ = cloud.binned(precision.cell * h)
            density = coarser.density(h, precision)
            binned_at = h
        moved, densities = density.climb(modes.positions, modes.densities, h)
        groups = link_close(moved, settings.merge_distance * h)
        if groups[-1] == groups.size - 1:  # each is a group of its own
            modes = Modes(moved, modes.weights, densities, groups)
            continue
        modes = _merge_groups(moved, modes.weights, densities, groups)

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


def _merge_groups(positions: Array, weights: Array, densities: Array, groups: Array) -> Modes:
    """Make one mode of each group 0..n - 1, at the mean of its members weighted by their pixels."""
    totals = np.bincount(groups, weights)
    shares = weights / totals[groups]
    means = add_by(groups, positions * shares[:, None], totals.size)
    return Modes(means, totals, np.bincount(groups, densities * shares), groups)
