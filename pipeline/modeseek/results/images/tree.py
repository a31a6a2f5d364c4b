"""The region trees of a result, with their leaves' pixels. What loads numba waits, so that a cut needs none."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from modeseek.config.levels import TREE_LEAVES
from modeseek.core.arrays import Array
from modeseek.core.boxes import Box, Window
from modeseek.core.errors import NotFoundError, SettingsError
from modeseek.engine.structures.grouping import label_table
from modeseek.engine.structures.hierarchy import Hierarchy
from modeseek.results.images.levels import Levels
from modeseek.results.regions.relations import adjacency
from modeseek.results.regions.table import painted
from modeseek.results.windows import WHOLE

_NODES_AT_ONCE = 2**18


def path_to_root(parent: Array, node: int) -> list[int]:
    """List a node, and then the nodes that hold it."""
    path = [node]
    while parent[path[-1]] != path[-1]:
        path.append(int(parent[path[-1]]))
    return path


class Tree:
    """A hierarchy of an image's regions, which can be cut at any height. `Result.trees` holds them.

    Children come before parents, and a root is its own parent; there can be several roots. Label k of the leaf
    level (`modes` or `patches`) is node k - 1. The pictures of a volume have (z, y, x) in place of (y, x).

    Attributes
    ----------
    name : str
        "scale" or "merge".
    parent : (node,) int64
        The node that each merges into.
    birth, death : (node,) float64
        The heights at which each node appears and merges. They are bandwidths h in the scale tree, and lie in 0..1
        in the merge tree.

    Examples
    --------
    >>> import numpy as np, modeseek
    >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
    >>> tree = modeseek.segment(squares).trees["merge"]
    >>> tree.n_leaves, len(tree)
    (4, 7)
    """

    def __init__(self, name: str, levels: Levels, lifetime: str, window: Window = WHOLE) -> None:
        self.name = name
        self.hierarchy = levels.hierarchy(name)
        self.parent, self.birth, self.death = self.hierarchy
        self._levels = levels
        self._leaves = TREE_LEAVES[name]
        self._lifetime = lifetime
        self._window = window

    def window(self, rows: slice, columns: slice, *, z: slice | None = None) -> "Tree":
        """Limit every picture of this tree to a window.

        Parameters
        ----------
        rows, columns
            Slices of the whole image. Steps give an overview.
        z
            The same for the slices of a volume. By default, all of them.

        Returns
        -------
        Tree
            The same nodes. Labels stay those of the whole image.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> tree.window(np.s_[::16], np.s_[::16]).cut(n_regions=4).tolist()
        [[1, 2], [3, 4]]
        """
        is_volume = len(self._levels.shape) == 3
        window = (z or slice(None), rows, columns) if z or is_volume else (rows, columns)
        return Tree(self.name, self._levels, self._lifetime, window)

    @cached_property
    def _leaf_labels(self) -> Array:
        return self._levels.labels(self._leaves, self._window)

    @cached_property
    def n_leaves(self) -> int:
        """The number of leaves. They are the first nodes."""
        return self.hierarchy.n_leaves

    @property
    def roots(self) -> Array:
        """The nodes that are their own parents."""
        return np.flatnonzero(self.hierarchy.is_root)

    def __len__(self) -> int:
        return self.parent.size

    def __repr__(self) -> str:
        heights = f", heights {self.birth.min():.3g} to {self.death.max():.3g}" if len(self) else ""
        return (
            f"<modeseek.Tree {self.name!r}: {self.n_leaves} leaves, {len(self)} nodes, {self.roots.size} "
            f"roots{heights}>"
        )

    def cut(
        self, height: float | None = None, *, n_regions: int | None = None, connected: bool = False, even: bool = False
    ) -> Array:
        """Cut the tree into a label image.

        Parameters
        ----------
        height
            Keep the nodes with birth <= height < death. Larger values give fewer regions.
        n_regions
            Cut to this many regions instead: fewer where merges tie, but never fewer than the roots.
        connected
            Give each connected piece its own label. A region of the scale tree may be in several pieces.
        even
            Give `n_regions` connected superpixels of about one size, as the level "merge_n200_even" does for 200.
            They follow the merge tree's strong borders, but divide large patches, so they are not nodes.

        Returns
        -------
        labels : (y, x) uint32
            Regions 1..n in raster order; 0 is no-data.

        Raises
        ------
        SettingsError
            Unless exactly one of `height` and `n_regions` is given, or if `even` is given with a height or for the
            scale tree.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> int(tree.cut(n_regions=2).max())
        2
        >>> np.unique_counts(tree.cut(n_regions=16, even=True)).counts.tolist() == [64] * 16
        True
        """
        if not even:
            return self._labels(self._selection(height, n_regions), connected)
        if self.name != "merge":
            raise SettingsError(f'The {self.name} tree has no even cut. Cut trees["merge"], or leave even out.')
        if height is not None or n_regions is None or not 1 <= n_regions < np.inf:
            raise SettingsError("An even cut is by count. Give n_regions of 1 or more, and no height.")
        return self._levels.superpixels(int(n_regions)).labels(self._window)

    def simplify(self, rule: str = "multilevel", *, lifetime: str | None = None, connected: bool = False) -> Array:
        """Keep the stable nodes, whatever their height, by one of Mégret's rules.

        Parameters
        ----------
        rule
            "multilevel", which gives the level `stable`; "top_level"; or "longest_lifetime".
        lifetime
            "linear" for death - birth, or "log" for log(death / birth), which keeps more small regions.
            By default, the result's `scale_tree.lifetime`.
        connected
            Give each connected piece its own label.

        Returns
        -------
        labels : (y, x) uint32
            Regions 1..n in raster order; 0 is no-data.

        Raises
        ------
        SettingsError
            If there is no such rule or lifetime.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> tree.simplify("top_level").shape
        (32, 32)
        """
        return self._labels(self.hierarchy.simplified(rule, lifetime or self._lifetime), connected)

    def lifetime_map(self, rule: str = "multilevel", *, lifetime: str | None = None) -> Array:
        """Paint each region of `simplify` with its lifetime.

        Parameters
        ----------
        rule
            "multilevel", which gives the level `stable`; "top_level"; or "longest_lifetime".
        lifetime
            "linear" for death - birth, or "log" for log(death / birth), which keeps more small regions.
            By default, the result's `scale_tree.lifetime`.

        Returns
        -------
        lifetimes : (y, x) float64
            NaN for no-data.

        Raises
        ------
        SettingsError
            If there is no such rule or lifetime.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> tree.lifetime_map().shape
        (32, 32)
        """
        kind = lifetime or self._lifetime
        lifetimes = self.hierarchy.lifetimes(kind)[self.hierarchy.simplified(rule, kind)]
        return np.append(np.nan, lifetimes)[self._leaf_labels]

    def boundary_strength(self, *, between_pixels: bool = False) -> Array:
        """Compute the ultrametric contour map: the height at which each boundary disappears.

        Parameters
        ----------
        between_pixels
            Give a map of (2y + 1, 2x + 1), as in BSDS, with the pixels at odd places and their sides between them.
            Otherwise each pixel has the stronger of its lower and its right side.

        Returns
        -------
        strength : (y, x) or (2y + 1, 2x + 1) float64
            0 off boundaries.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> tree.boundary_strength(between_pixels=True).shape
        (65, 65)
        """
        from modeseek.engine.measure import agreement

        top = self.death.max(initial=0)
        sides = [np.minimum(side, top) for side in agreement.boundary_strength(self.hierarchy, self._leaf_labels)]
        if not between_pixels:
            return agreement.on_pixels(*sides)
        grid = np.zeros([2 * size + 1 for size in self._leaf_labels.shape])
        for axis, side in enumerate(sides):
            grid[*(np.s_[2:-1:2] if other == axis else np.s_[1::2] for other in range(grid.ndim))] = side
        # A corner takes the strongest of the sides that meet in it, and so does the edge of a voxel.
        for axis in range(grid.ndim):
            along = np.moveaxis(grid, axis, 0)
            for between in (along[:-1:2], along[2::2]):
                np.maximum(between, along[1::2], out=between)
        return grid

    def mask(self, node: int) -> Array:
        """Mark the pixels of a node.

        Parameters
        ----------
        node
            Its number. Negative numbers count from the last node.

        Returns
        -------
        mask : (y, x) bool
            True inside the node.

        Raises
        ------
        SettingsError
            If there is no such node.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> int(tree.mask(0).sum())
        256
        """
        node = self._checked(node)
        inside = self.hierarchy.select(np.arange(len(self)) == node) == node
        return np.append(False, inside)[self._leaf_labels]

    def children(self, node: int) -> Array:
        """List the nodes that merge into a node.

        Parameters
        ----------
        node
            Its number. Negative numbers count from the last node.

        Returns
        -------
        nodes : (n,) int64
            Empty for a leaf.

        Raises
        ------
        SettingsError
            If there is no such node.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> len(tree.children(tree.roots[0]))
        2
        """
        return np.flatnonzero((self.parent == self._checked(node)) & ~self.hierarchy.is_root)

    def ancestors(self, node: int) -> Array:
        """List the nodes that hold a node.

        Parameters
        ----------
        node
            Its number. Negative numbers count from the last node.

        Returns
        -------
        nodes : (n,) int64
            From its parent up to its root.

        Raises
        ------
        SettingsError
            If there is no such node.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> int(tree.ancestors(0)[-1])
        6
        """
        return np.array(path_to_root(self.parent, self._checked(node))[1:], np.int64)

    @cached_property
    def area(self) -> Array:
        """The number of pixels of each node, (node,) int64."""
        leaves = self._levels.stored_rows(self._leaves).area[:, None]
        return self.hierarchy.accumulate(leaves)[:, 0].astype(np.int64)

    @cached_property
    def mean(self) -> Array:
        """The mean value of each node, (node, c), in the source's units."""
        leaves = self._levels.stored_rows(self._leaves)
        with np.errstate(invalid="ignore"):
            return self.hierarchy.accumulate(leaves.sums) / self.hierarchy.accumulate(leaves.n_values)

    def nodes(self, height: float | None = None, *, n_regions: int | None = None) -> Array:
        """List the nodes of a cut.

        Parameters
        ----------
        height, n_regions
            Which cut, as in `cut`. Give one of them.

        Returns
        -------
        nodes : (n,) int64
            Label k of the cut is node `nodes[k - 1]`.

        Raises
        ------
        SettingsError
            Unless exactly one of `height` and `n_regions` is given.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> tree.nodes(n_regions=4).tolist()
        [0, 1, 2, 3]
        """
        return pd.unique(self._selection(height, n_regions))

    def node_at(
        self, y: int, x: int, height: float | None = None, *, n_regions: int | None = None, z: int | None = None
    ) -> int | None:
        """Find the node under a pixel.

        Parameters
        ----------
        y, x
            The pixel's row and column in the whole image.
        height, n_regions
            Which cut, as in `cut`. With neither, the node is a leaf.
        z
            The slice, which only a volume has.

        Returns
        -------
        int or None
            None for no-data.

        Raises
        ------
        SettingsError
            If the pixel is outside the image, or both `height` and `n_regions` are given.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> tree.node_at(0, 20), tree.node_at(0, 20, n_regions=1)
        (1, 6)
        """
        shape = self._levels.shape
        place = (y, x) if z is None else (z, y, x)
        if len(place) != len(shape):
            remedy = "Give the slice too, as in node_at(y, x, z=3)." if z is None else "Leave z out."
            raise SettingsError(f"This image has the shape {shape}. {remedy}")
        if not Box.of(shape).holds(place):
            raise SettingsError(f"The pixel ({', '.join(map(str, place))}) is outside an image of the shape {shape}.")
        label = self._levels.labels(self._leaves, Box.at(place, 1).window).item()
        if not label:
            return None
        leaf = label - 1
        if height is None and n_regions is None:
            return leaf
        return int(self._selection(height, n_regions)[leaf])

    def adjacency(self, height: float | None = None, *, n_regions: int | None = None) -> pd.DataFrame:
        """List the regions of a cut that touch, in the whole image.

        Parameters
        ----------
        height, n_regions
            Which cut, as in `cut`. Give one of them.

        Returns
        -------
        pandas.DataFrame
            One row for each pair of labels `a` < `b`, with the `length` of their border in pixel sides, or in
            the faces of voxels.

        Raises
        ------
        SettingsError
            Unless exactly one of `height` and `n_regions` is given.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> tree.adjacency(n_regions=4).length.tolist()
        [16, 16, 16, 16]
        """
        table = label_table(self._selection(height, n_regions))
        return adjacency(lambda window: table[self._levels.labels(self._leaves, window)], self._levels.shape)

    def mean_color(self, height: float | None = None, *, n_regions: int | None = None) -> Array:
        """Paint each region of a cut in its mean value.

        Parameters
        ----------
        height, n_regions
            Which cut, as in `cut`. Give one of them.

        Returns
        -------
        picture : (y, x, c) float64
            In the source's units, and NaN for no-data.

        Raises
        ------
        SettingsError
            Unless exactly one of `height` and `n_regions` is given.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> tree.mean_color(n_regions=1)[0, 0].tolist()
        [120.0]
        """
        means = self.mean[self._selection(height, n_regions)]
        return painted(means, self._leaf_labels)

    def to_linkage(self) -> Array:
        """Convert the tree for `scipy.cluster.hierarchy`.

        A merge of several nodes becomes merges of two at one height. Roots join a tenth above the tree's end.

        Returns
        -------
        linkage : (n_leaves - 1, 4) float64
            SciPy's linkage matrix over the leaves.

        Examples
        --------
        >>> import numpy as np, modeseek
        >>> squares = np.kron([[0, 80], [160, 240]], np.ones((16, 16)))
        >>> tree = modeseek.segment(squares).trees["merge"]
        >>> tree.to_linkage().shape
        (3, 4)
        """
        rows: list[tuple[int, int, float, int]] = []
        above = np.where(self.hierarchy.is_root, len(self), self.parent)  # one more node holds all roots
        heights = np.append(self.birth, 1.1 * self.death.max(initial=0))
        # For each parent, SciPy's cluster of the children that were seen so far, and its number of leaves.
        joined: dict[int, tuple[int, int]] = {}
        for node in np.argsort(above, kind="stable").tolist():
            parent = int(above[node])
            cluster, size = joined.pop(node, (node, 1))
            if parent in joined:
                siblings, their_size = joined[parent]
                size += their_size
                rows.append((siblings, cluster, heights[parent], size))
                cluster = self.n_leaves + len(rows) - 1  # SciPy numbers a merge by its row
            joined[parent] = (cluster, size)
        return np.array(rows, float).reshape(-1, 4)

    def _selection(self, height: float | None, n_regions: int | None) -> Array:
        """For each leaf, the node of the cut that holds it."""
        if n_regions is None and height is not None and not np.isnan(height):
            return self.hierarchy.at_height(height)
        if height is None and n_regions is not None and n_regions >= 1:
            return self.hierarchy.with_regions(n_regions)
        raise SettingsError("Give either a height, or n_regions of 1 or more.")

    def _labels(self, selection: Array, connected: bool) -> Array:
        labels = label_table(selection)[self._leaf_labels]
        if not connected:
            return labels
        from modeseek.engine.structures.labelling import connected_pieces

        return connected_pieces(labels, labels > 0)

    def _checked(self, node: int) -> int:
        if not -len(self) <= node < len(self):
            raise SettingsError(f"The {self.name} tree has the nodes 0 to {len(self) - 1}, not {node}.")
        return int(node) % len(self)


class Trees(Mapping[str, Tree]):
    """Loads each tree when it is first asked for."""

    def __init__(self, levels: Levels, lifetime: str) -> None:
        self._names = levels.contents.tree_names
        self._levels = levels
        self._lifetime = lifetime
        self._loaded: dict[str, Tree] = {}

    def __getitem__(self, name: str) -> Tree:
        if name not in self._names:
            raise NotFoundError("tree", name, self._names)
        if name not in self._loaded:
            self._loaded[name] = Tree(name, self._levels, self._lifetime)
        return self._loaded[name]

    def crown(self, name: str, n_nodes: int) -> Hierarchy:
        """Give the top of a tree without holding the rest: its last `n_nodes`, their children, and all roots.

        The nodes keep their order, so the crown's leaves come first and its parents follow their children.
        """
        tree = self._levels.contents.tree(name)
        size = len(tree.parent)
        found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0))]
        for start in range(0, size, _NODES_AT_ONCE):
            part = slice(start, min(start + _NODES_AT_ONCE, size))
            nodes = np.arange(part.start, part.stop)
            parents = tree.parent[part]
            is_kept = (parents >= size - n_nodes) | (parents == nodes)
            if is_kept.any():
                found.append((nodes[is_kept], parents[is_kept], tree.birth[part][is_kept], tree.death[part][is_kept]))
        nodes, parents, birth, death = map(np.concatenate, zip(*found, strict=True))
        return Hierarchy(np.searchsorted(nodes, parents), birth, death)

    def __contains__(self, name: object) -> bool:
        return name in self._names  # Mapping's own would load the tree

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<trees: {', '.join(self._names) or 'none'}>"
