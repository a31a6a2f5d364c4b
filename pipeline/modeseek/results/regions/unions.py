"""The rows of unions of a tree's leaves: from the leaves' rows, and the outlines from the labels.

The engine's `measure.shapes` finds the same outlines in a run. They are found here without it, since loading numba
takes about a second, where the whole table of a small image's cut takes 9 ms.
"""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Shape
from modeseek.core.directions import axis_pairs, directions, stored_moments
from modeseek.results.contents import RegionRows
from modeseek.results.windows import WindowReader, beside, blocks_of, read_with_ring


def measure_outlines(labels: WindowReader, shape: Shape, bbox: Array) -> tuple[Array, Array]:
    """Give the `perimeter` and the `moments` of `RegionRows`. Label k has the bounding box `bbox[k - 1]`."""
    n_axes = len(shape)
    corners = np.pad(bbox[:, :n_axes], ((1, 0), (0, 0))).astype(float)
    exits = np.zeros((len(directions(n_axes)), len(corners)), np.int64)
    products = np.zeros((len(axis_pairs(n_axes)), len(corners)))
    for box in blocks_of(shape):
        ringed = read_with_ring(labels, box, shape)
        own = beside(ringed)
        # A line of pixels leaves a region as often as it enters it, so each entry counts twice.
        for counts, step in zip(exits, directions(n_axes), strict=True):
            np.add.at(counts, own[own != beside(ringed, step)], 2)
        _add_products(products, own, box, corners)
    return stored_moments(products.T[1:], exits.T[1:])


def _add_products(products: Array, labels: Array, box: Box, corners: Array) -> None:
    """Add up y y, x x, x y and so on by runs, the stretches of a row that have one label."""
    begins_run = np.ones(labels.shape, bool)
    begins_run[..., 1:] = labels[..., 1:] != labels[..., :-1]
    starts = np.flatnonzero(begins_run)
    length = np.diff(starts, append=labels.size).astype(float)
    label = labels[begins_run]
    in_box = np.unravel_index(starts, labels.shape)
    middle = [place + box.start[axis] - corners[label, axis] for axis, place in enumerate(in_box)]
    along = labels.ndim - 1  # the axis of a run
    middle[along] += (length - 1) / 2
    for sums, (a, b) in zip(products, axis_pairs(labels.ndim), strict=True):
        of_runs = middle[a] * middle[b] * length
        if a == along:  # then b is too, and the run's own variance adds to the square of its middle
            of_runs += length * (length * length - 1) / 12
        np.add.at(sums, label, of_runs)


class Unions(NamedTuple):
    """Leaves, and the region that each belongs to."""

    leaves: RegionRows
    order: Array  # of the leaves, such that each region's follow one another. A leaf of no region is left out
    starts: Array  # where in that order each region begins

    @classmethod
    def of(cls, leaves: RegionRows, table: Array) -> "Unions":
        """`table[k]` is the region 1..n of the leaf with the label k, or 0 for none. Each region has a leaf."""
        regions = table[1:]
        order = np.argsort(regions, kind="stable")[np.count_nonzero(regions == 0) :]
        return cls(leaves, order, np.flatnonzero(np.diff(regions[order], prepend=0)))

    def area(self) -> Array:
        return self._reduced(np.add, self.leaves.area)

    def mean(self) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            return self._reduced(np.add, self.leaves.sums) / self._reduced(np.add, self.leaves.n_values)

    def std(self, mean: Array) -> Array:
        """A region's variance is the mean, over its values, of their leaf's variance and squared offset."""
        n_values = self.leaves.n_values[self.order]
        with np.errstate(invalid="ignore", over="ignore"):
            offset = self.leaves.mean[self.order] - self._for_each_leaf(mean)
            share = n_values / self._for_each_leaf(np.add.reduceat(n_values, self.starts))
            # hypot adds squares without forming them, which could overflow or vanish.
            parts = np.where(share == 0, 0, np.sqrt(share) * np.hypot(self.leaves.std[self.order], offset))
            return np.hypot.reduceat(parts, self.starts)

    def missing(self) -> Array | None:
        return None if self.leaves.missing is None else self._reduced(np.add, self.leaves.missing)

    def rows(self, labels: WindowReader, shape: Shape) -> RegionRows:
        """Make the whole table. Outlines do not add up, so they come from the regions' `labels`."""
        leaves = self.leaves
        area = self.area()
        mean = self.mean()
        centroid = self._reduced(np.add, np.rint(leaves.centroid * leaves.area[:, None])) / area[:, None]
        starts, stops = np.hsplit(leaves.bbox, 2)
        bbox = np.hstack([self._reduced(np.minimum, starts), self._reduced(np.maximum, stops)])
        perimeter, moments = measure_outlines(labels, shape, bbox)
        least = self._reduced(np.fmin, leaves.extremes[:, 0])
        greatest = self._reduced(np.fmax, leaves.extremes[:, 1])
        return RegionRows(
            label=np.arange(1, area.size + 1, dtype=np.uint32),
            area=area,
            centroid=centroid,
            bbox=bbox,
            perimeter=perimeter,
            mean=mean,
            std=self.std(mean),
            extremes=np.stack([least, greatest], axis=1),
            moments=moments,
            missing=self.missing(),
        )

    def _reduced(self, operation: np.ufunc, of_leaves: Array) -> Array:
        return operation.reduceat(of_leaves[self.order], self.starts)

    def _for_each_leaf(self, of_regions: Array) -> Array:
        return of_regions.repeat(np.diff(self.starts, append=self.order.size), axis=0)
