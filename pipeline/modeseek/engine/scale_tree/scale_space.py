"""Megret's clustering of position and colour: at one scale, and across scales as a tree."""

import math
from typing import NamedTuple

import numpy as np

from modeseek.config import ScaleTreeSettings
from modeseek.core.arrays import Array
from modeseek.engine.scale_tree.cells import Binning
from modeseek.engine.scale_tree.density import Density, link_close
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.structures.label_tables import number_by_first


class Precision(NamedTuple):
    """Lengths are shares of h."""

    cell: float  # side of the bins; 0 keeps every point
    shared_cell: float  # side of the cells in which paths join; 0 follows each to its end
    reach: float  # points further away in position are left out
    most: float  # points, for an image of 3:2


PRECISIONS = {
    "fast": Precision(1.0, 1.0, 2.0, 20_000),
    "balanced": Precision(0.7, 0.7, 2.3, 40_000),
    "fine": Precision(0.35, 0.25, 3.0, math.inf),
    "literal": Precision(0, 0, math.inf, math.inf),
}
# Points are binned again each time that h has grown by this factor.
_REBIN = 1.9


class Cloud(NamedTuple):
    """Weighted points (dimension, n) in units of r0 and beta0, in raster order of their first pixels."""

    points: Array
    weights: Array

    def binned(self, side: float, spared: Array | None = None) -> tuple["Cloud", Array]:
        """The centroids of cells, and the one of each point, from 1. `spared` points stay on their own."""
        own_cell = np.arange(1, self.weights.size + 1) * (False if spared is None else spared)
        binning = Binning(np.array([side] * len(self.points) + [1]))
        members = binning.add(np.vstack([self.points, own_cell], dtype=np.float32), self.weights)
        bins = binning.bins()
        return Cloud(bins.centroids[:-1], bins.weights), members

    def thinned(self, h: float, precision: Precision) -> tuple["Cloud", Array]:
        """Bound the cost, which is quadratic in the points of an area. Also returns the table to the new points.

        Most bins of a large image hold rare colours and next to no pixels. They share wider cells.
        """
        area = self.points[:2].max(axis=1, initial=0).prod()
        most, cloud, members = precision.most * max(area / 1.5, 1), self, np.arange(1, self.weights.size + 1)
        side = precision.cell * h
        while cloud.weights.size > most:
            side *= 2
            cloud, members = self.binned(side, self.weights > np.sort(self.weights)[-int(most / 2)])
            if side > 8 * precision.cell * h:  # wider cells would mix what the scale tells apart
                break
        return cloud, np.append(0, members)

    def density(self, h: float, precision: Precision) -> Density:
        return Density(self.points, self.weights, (precision.cell or 1) * h, exact=not precision.cell)


class Modes(NamedTuple):
    positions: Array  # (mode, dimension)
    weights: Array
    of: Array  # the mode of each of the points, or earlier modes, that these were found from


def find_modes(cloud: Cloud, h: float, settings: ScaleTreeSettings) -> Modes:
    """Cluster the points by the mode that each climbs to at scale h."""
    precision = PRECISIONS[settings.precision]
    if not cloud.weights.size or np.ptp(cloud.points[2:], axis=1).max() < 1e-12:
        # One colour has one mode. Paths would stall on its plateau and report many.
        return _merged(cloud.points.T, cloud.weights, np.zeros(cloud.weights.size, int))
    order = np.argsort(-cloud.weights, kind="stable")  # the heavy points lay the paths that others join
    ends, leaders = cloud.density(h, precision).climb(
        cloud.points.T[order], h, reach=precision.reach, shared_cell=precision.shared_cell * h
    )
    finished, path = np.unique(leaders, return_inverse=True)
    path_of_point = np.empty_like(path)
    path_of_point[order] = path
    linked = link_close(ends[finished], settings.merge_distance * h)
    return _merged(ends[finished][path_of_point], cloud.weights, linked[path_of_point])


def group_modes(modes: Modes, h: float) -> Array:
    """Comaniciu and Meer's groups: chains of modes closer than h in position and in colour."""
    return link_close(modes.positions, h, separately=True)


def scale_tree(cloud: Cloud, settings: ScaleTreeSettings) -> tuple[Hierarchy, Array]:
    """Follow the modes as h grows. Return the tree, and the leaf of each point."""
    precision = PRECISIONS[settings.precision]
    h = binned_at = settings.first_scale
    modes = find_modes(cloud, h, settings)
    leaf_of_point = modes.of
    density = None
    nodes = np.arange(len(modes.weights))
    parent = np.arange(2 * nodes.size)
    birth, n_nodes = np.full(parent.size, h), nodes.size
    while nodes.size > 1 and h * settings.scale_step <= settings.last_scale * (1 + 1e-9):
        h *= settings.scale_step
        if precision.cell and h >= binned_at * _REBIN:
            density, binned_at = cloud.binned(precision.cell * h)[0].density(h, precision), h
        density = density or cloud.density(h, precision)
        moved, _ = density.climb(modes.positions, h, reach=precision.reach)
        modes = _merged(moved, modes.weights, link_close(moved, settings.merge_distance * h))
        is_new = np.bincount(modes.of) > 1
        successors = np.empty(is_new.size, int)
        successors[modes.of] = nodes
        successors[is_new] = n_nodes + np.arange(np.count_nonzero(is_new))
        n_nodes += int(is_new.sum())
        parent[nodes], birth[successors[is_new]], nodes = successors[modes.of], h, successors
    parent, birth = parent[:n_nodes], birth[:n_nodes]
    death = birth[parent]
    death[nodes] = h
    return Hierarchy(parent, birth, death), leaf_of_point


def _merged(positions: Array, weights: Array, groups: Array) -> Modes:
    """One mode a group, at the mean of its members weighted by their pixels."""
    of = number_by_first(groups)
    totals = np.bincount(of, weights)
    means = [np.bincount(of, coordinate * weights) / totals for coordinate in positions.T]
    return Modes(np.stack(means, axis=1), totals, of)
