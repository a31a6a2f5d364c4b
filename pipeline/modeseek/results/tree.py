"""A region tree together with its leaves' pixels."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from modeseek.config.levels import TREE_LEAVES
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.core.errors import SettingsError
from modeseek.engine.measure import agreement
from modeseek.engine.structures.graph import find_contacts
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.engine.structures.label_tables import label_table
from modeseek.engine.structures.labelling import connected_pieces
from modeseek.results.windows import BLOCK, WHOLE

if TYPE_CHECKING:
    from modeseek.results.result import Result


class Tree:
    """Children come before parents, and a root is its own parent. Label k of the leaf level is node k - 1."""

    def __init__(self, name: str, hierarchy: Hierarchy, result: "Result", window: Window = WHOLE) -> None:
        self.name = name
        self.parent, self.birth, self.death = self.hierarchy = hierarchy
        self._result, self._window, self._lifetime = result, window, result.config.scale_tree.lifetime

    def window(self, rows: slice, columns: slice) -> "Tree":
        """This tree, with every picture of it limited to a window. Slices with steps give an overview.

        Labels stay those of the whole image.
        """
        return Tree(self.name, self.hierarchy, self._result, (rows, columns))

    @cached_property
    def _leaves(self) -> Array:
        return self._result.level(TREE_LEAVES[self.name], self._window)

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
        top = self.death.max(initial=0)
        below, right = (np.minimum(side, top) for side in agreement.boundary_strength(self.hierarchy, self._leaves))
        if not between_pixels:
            return agreement.on_pixels(below, right)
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

    def children(self, node: int) -> Array:
        return np.flatnonzero((self.parent == self._checked(node)) & ~self.hierarchy.is_root)

    def ancestors(self, node: int) -> Array:
        """From the parent up to the root."""
        path = [self._checked(node)]
        while self.parent[path[-1]] != path[-1]:
            path.append(self.parent[path[-1]])
        return np.array(path[1:], np.int64)

    @cached_property
    def area(self) -> Array:
        """The pixels of each node."""
        leaves = self._result.regions(TREE_LEAVES[self.name])[["area"]].to_numpy()
        return self.hierarchy.accumulate(leaves)[:, 0].astype(np.int64)

    @cached_property
    def mean(self) -> Array:
        """(node, c), in the source's units."""
        sums = self._result.region_means(TREE_LEAVES[self.name]) * self.area[: self.n_leaves, None]
        return self.hierarchy.accumulate(sums) / self.area[:, None]

    def nodes(self, height: float | None = None, *, n_regions: int | None = None) -> Array:
        """The nodes of a `cut`: label k of it is node `nodes[k - 1]`."""
        return pd.unique(self._selection(height, n_regions))

    def node_at(self, y: int, x: int, height: float | None = None, *, n_regions: int | None = None) -> int | None:
        """The leaf under a pixel of the whole image, or the node of a cut; None for no-data."""
        if not (0 <= y < self._result.shape[0] and 0 <= x < self._result.shape[1]):
            raise SettingsError(f"The pixel ({y}, {x}) is outside an image of the shape {self._result.shape}.")
        label = int(self._result.level(TREE_LEAVES[self.name], (slice(y, y + 1), slice(x, x + 1)))[0, 0])
        if not label:
            return None
        return label - 1 if height is None and n_regions is None else int(self._selection(height, n_regions)[label - 1])

    def adjacency(self, height: float | None = None, *, n_regions: int | None = None) -> pd.DataFrame:
        """The pairs of labels a < b of a `cut` of the whole image that touch, and their border's length."""
        table, leaves = label_table(self._selection(height, n_regions)), TREE_LEAVES[self.name]
        return adjacency(lambda window: table[self._result.level(leaves, window)], self._result.shape)

    def mean_color(self, height: float | None = None, *, n_regions: int | None = None) -> Array:
        """The picture (y, x, c) in which each pixel has the mean of its node in a `cut`; NaN for no-data."""
        means = self.mean[self._selection(height, n_regions)]
        return np.vstack([np.full(means.shape[1], np.nan), means])[self._leaves]

    def to_linkage(self) -> Array:
        """SciPy's linkage matrix over the leaves.

        A merge of several nodes becomes merges of two at one height. Roots join a tenth above the tree's end.
        """
        rows = []
        above = np.where(self.hierarchy.is_root, len(self), self.parent)
        heights = np.append(self.birth, 1.1 * self.death.max(initial=0))
        joined: dict[int, tuple[int, int]] = {}
        for node in np.argsort(above, kind="stable").tolist():
            parent, part = int(above[node]), joined.pop(node, (node, 1))
            if parent in joined:
                rows.append([joined[parent][0], part[0], heights[parent], joined[parent][1] + part[1]])
                part = (self.n_leaves + len(rows) - 1, int(rows[-1][3]))
            joined[parent] = part
        return np.array(rows, float).reshape(-1, 4)

    def _selection(self, height: float | None, n_regions: int | None) -> Array:
        if n_regions is None and height is not None and not np.isnan(height):
            return self.hierarchy.at_height(height)
        if height is None and n_regions is not None and n_regions >= 1:
            return self.hierarchy.with_regions(n_regions)
        raise SettingsError("Give either a height, or n_regions of 1 or more.")

    def _labels(self, selection: Array, connected: bool) -> Array:
        labels = label_table(selection)[self._leaves]
        return connected_pieces(labels, labels > 0) if connected else labels

    def _checked(self, node: int) -> int:
        if not -len(self) <= node < len(self):
            raise SettingsError(f"The {self.name} tree has the nodes 0 to {len(self) - 1}, not {node}.")
        return int(node) % len(self)


def adjacency(read: Callable[[Window], Array], shape: tuple[int, int]) -> pd.DataFrame:
    parts = []
    for box in Box.of(shape).squares(BLOCK):
        ringed = box.grown(1, shape)
        contacts = find_contacts(read(ringed.window), box.within(ringed))
        parts.append(np.column_stack([contacts.ends + 1, np.bincount(contacts.border)]).astype(np.int64))
    return pd.DataFrame(np.vstack(parts), columns=["a", "b", "length"]).groupby(["a", "b"], as_index=False).sum()
