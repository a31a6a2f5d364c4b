"""A region tree together with its leaves' pixels."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from modeseek.engine.disjoint import label_table
from modeseek.engine.hierarchy import Hierarchy
from modeseek.errors import SettingsError

Array = NDArray[Any]


class Tree:
    """Children come before parents, and a root is its own parent. Label k of the leaf level is node k - 1."""

    def __init__(self, name: str, hierarchy: Hierarchy, leaves: Callable[[], Array], lifetime: str) -> None:
        self.name = name
        self.parent, self.birth, self.death = self.hierarchy = hierarchy
        self._read_leaves, self._lifetime = leaves, lifetime

    @cached_property
    def _leaves(self) -> Array:
        return self._read_leaves()

    @cached_property
    def n_leaves(self) -> int:
        return self.hierarchy.n_leaves

    @property
    def roots(self) -> Array:
        return np.flatnonzero(self.hierarchy.is_root)

    def __len__(self) -> int:
        return self.parent.size

    def __repr__(self) -> str:
        heights = f", heights {self.birth.min():.3g} to {self.death.max():.3g}" if len(self) else ""
        return (
            f"<modeseek.Tree {self.name!r}: {self.n_leaves} leaves, {len(self)} nodes, {self.roots.size} "
            f"roots{heights}>"
        )

    def cut(self, height: float | None = None, *, n_regions: int | None = None, connected: bool = False) -> Array:
        """Labels (y, x) of the nodes with birth <= height < death, or of a cut into `n_regions`.

        Where merges tie, that is the finest cut with no more regions.
        A region of the scale tree may be in several pieces; `connected` gives each its own label.
        """
        return self._labels(self._selection(height, n_regions), connected)

    def simplify(self, rule: str = "multilevel", *, lifetime: str | None = None, connected: bool = False) -> Array:
        """Labels (y, x) of the stable nodes, by "multilevel", "top_level" or "longest_lifetime".

        `lifetime` is "linear" or "log"; by default it is the one in the settings of the result.
        """
        return self._labels(self.hierarchy.simplified(rule, lifetime or self._lifetime), connected)

    def lifetime_map(self, rule: str = "multilevel", *, lifetime: str | None = None) -> Array:
        """The lifetime of the node that `simplify` gives each pixel, (y, x); NaN for no-data."""
        kind = lifetime or self._lifetime
        lifetimes = self.hierarchy.lifetimes(kind)[self.hierarchy.simplified(rule, kind)]
        return np.append(np.nan, lifetimes)[self._leaves]

    def boundary_strength(self, *, between_pixels: bool = False) -> Array:
        """The ultrametric contour map: the height at which each boundary disappears, and 0 off boundaries.

        Each pixel of the (y, x) map has the stronger of its lower and its right side. With
        `between_pixels` the map is (2y + 1, 2x + 1), as in BSDS, with the pixels at odd places.
        """
        from modeseek.engine import scores

        top = self.death.max(initial=0)
        below, right = (np.minimum(side, top) for side in scores.boundary_strength(self.hierarchy, self._leaves))
        if not between_pixels:
            return scores.on_pixels(below, right)
        grid = np.zeros([2 * size + 1 for size in self._leaves.shape])
        grid[2:-1:2, 1::2], grid[1::2, 2:-1:2] = below, right
        around = np.pad(grid, 1)
        grid[::2, ::2] = np.max(
            [around[1::2, :-1:2], around[1::2, 2::2], around[:-1:2, 1::2], around[2::2, 1::2]], axis=0
        )
        return grid

    def mask(self, node: int) -> Array:
        """The pixels of a node, (y, x)."""
        inside = self.hierarchy.select(np.arange(len(self)) == self._checked(node)) == self._checked(node)
        return np.append(False, inside)[self._leaves]

    def _selection(self, height: float | None, n_regions: int | None) -> Array:
        if n_regions is None and height is not None and not np.isnan(height):
            return self.hierarchy.at_height(height)
        if height is None and n_regions is not None and n_regions >= 1:
            return self.hierarchy.with_regions(n_regions)
        raise SettingsError("Give either a height, or n_regions of 1 or more.")

    def _labels(self, selection: Array, connected: bool) -> Array:
        labels = label_table(selection)[self._leaves]
        if connected:
            from modeseek.engine.presegment import connected_pieces

            return connected_pieces(labels, labels > 0)
        return labels

    def _checked(self, node: int) -> int:
        if not -len(self) <= node < len(self):
            raise SettingsError(f"The {self.name} tree has the nodes 0 to {len(self) - 1}, not {node}.")
        return int(node) % len(self)
