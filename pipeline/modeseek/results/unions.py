"""The rows of regions that are unions of a tree's leaves, from the leaves' rows alone."""

from typing import NamedTuple

import numpy as np

from modeseek.core.arrays import Array
from modeseek.results.contents import RegionRows
from modeseek.results.outlines import measure_outlines
from modeseek.results.windows import WindowReader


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

    def rows(self, labels: WindowReader, shape: tuple[int, int]) -> RegionRows:
        """Make the whole table. Outlines do not add up, so they come from the regions' `labels`."""
        leaves = self.leaves
        area = self.area()
        mean = self.mean()
        centroid = self._reduced(np.add, np.rint(leaves.centroid * leaves.area[:, None])) / area[:, None]
        bbox = np.hstack([self._reduced(np.minimum, leaves.bbox[:, :2]), self._reduced(np.maximum, leaves.bbox[:, 2:])])
        perimeter, moments = measure_outlines(labels, shape, bbox)
        extremes = None
        if leaves.extremes is not None:
            least = self._reduced(np.fmin, leaves.extremes[:, 0])
            greatest = self._reduced(np.fmax, leaves.extremes[:, 1])
            extremes = np.stack([least, greatest], axis=1)
        return RegionRows(
            label=np.arange(1, area.size + 1, dtype=np.uint32),
            area=area,
            centroid=centroid,
            bbox=bbox,
            perimeter=perimeter,
            mean=mean,
            std=self.std(mean),
            extremes=extremes,
            moments=moments,
            missing=self.missing(),
        )

    def _reduced(self, operation: np.ufunc, of_leaves: Array) -> Array:
        return operation.reduceat(of_leaves[self.order], self.starts)

    def _for_each_leaf(self, of_regions: Array) -> Array:
        return of_regions.repeat(np.diff(self.starts, append=self.order.size), axis=0)
